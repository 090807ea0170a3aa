"""What `pidnn status` is told, as JSON."""

import asyncio
import json
import math
from collections.abc import Mapping
from typing import Any

from pidnn.control.forms import Gains
from pidnn.interface.messages import Diagnosis
from pidnn.interface.parameters import PARAMETERS
from pidnn.links.plc_gains import in_plc_form
from pidnn.service.loops.loop import Loop

LOOPS_BETWEEN_YIELDS = 20  # the status of a large daemon must let ticks in between


async def status_report(
    whole: dict[str, Any],
    loops: Mapping[str, Loop],
    diagnoses: Mapping[str, Diagnosis],
    wanted: Any,
) -> str:
    parts = []
    for count, (name, running) in enumerate(list(loops.items()), 1):
        if wanted in (None, name):
            found = {"diagnosis": vars(diagnoses[name]) if name in diagnoses else None}
            parts.append(f"{json.dumps(name)}: {json.dumps(loop_status(running) | found)}")
        if count % LOOPS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
    return f'{json.dumps(whole)[:-1]}, "loops": {{{", ".join(parts)}}}}}'


def loop_status(loop: Loop) -> dict[str, Any]:
    status: dict[str, Any] = {}
    for parameter, value in zip(PARAMETERS.values(), loop.sample.item()[2:], strict=True):
        if parameter.choices:
            value = parameter.choices[value]
        status[parameter.name] = (
            None if isinstance(value, float) and not math.isfinite(value) else value
        )
    tuned, text = loop.last_experiment or (None, loop.experiment.stage if loop.experiment else "")
    if loop.config.plc_gains is not None and status["advised_ti"] is not None:
        advice = Gains(status["advised_kp"], status["advised_ti"], status["advised_td"])
        status["advised_plc_settings"] = in_plc_form(loop.config, advice)
    return status | {
        "authority": loop.config.authority,
        "period": loop.config.period,
        "units": loop.info.units,
        "last_decision": loop.learning.last_decision,
        "signals": loop.learning.signals.text,
        "group": loop.config.group,
        "autotune": {"running": loop.experiment is not None, "tuned": tuned, "text": text},
    }
