"""The loops as the page shows them, ready for JSON."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.gateway.health_report import Report
from pidnn.gateway.history.reader import Trend
from pidnn.gateway.live import Quality, Sample, quality
from pidnn.gateway.services import Services
from pidnn.interface.messages import Alarm, LoopInfo, finite
from pidnn.interface.parameters import PARAMETERS, Mode

IN_THE_OVERVIEW = ("pv", "setpoint", "output", "mode", "learning", "benefit")
# A trend's line breaks where this many spans, or periods, have no sample.
GAP = 3
NOTHING, NOTICE, WARNING, ALARM = range(4)


def alarm_view(alarm: Alarm) -> dict[str, Any]:
    return vars(alarm) | {"kind": alarm.name}


def most_urgent_first(alarm: Alarm) -> tuple[Any, ...]:
    return alarm.acknowledged, not alarm.active, alarm.severity != "alarm", -alarm.since


def _value(sample: Sample | None, name: str) -> Any:
    if sample is None or quality(sample, name) not in (Quality.GOOD, Quality.OVER_RANGE):
        return None
    choices = PARAMETERS[name].choices
    return choices[sample[name]] if choices else sample[name]


def _trouble(
    sample: Sample | None, stale: bool, alarms: list[Alarm], report: Report | None
) -> tuple[int, str]:
    """The worst thing about a loop: its level, and words."""
    if stale or sample is None:
        return ALARM, "No new data."
    if active := [alarm for alarm in alarms if alarm.active]:
        worst = max(active, key=lambda it: (it.severity == "alarm", it.since))
        return ALARM if worst.severity == "alarm" else WARNING, worst.text
    if alarms:
        return WARNING, f"Over, but not acknowledged: {alarms[0].text}"
    if sample["learning"] == PARAMETERS["learning"].choices.index("retreated"):
        return NOTICE, "The learned gains were withdrawn."
    if not sample["running"]:
        return NOTICE, "The plant is not running."
    if sample["mode"] == Mode.MANUAL:
        return NOTICE, "It is in manual."
    findings = [it.text for it in report.findings if it.attention] if report else []
    return (NOTICE, findings[0]) if findings else (NOTHING, "")


def summary(services: Services, loop: LoopInfo) -> dict[str, Any]:
    live, report = services.live, services.health.report(loop)
    sample, stale, alarms = live.sample(loop), live.stale(loop), live.alarms_of(loop.name)
    level, trouble = _trouble(sample, stale, alarms, report)
    return {
        "name": loop.name,
        "description": loop.description,
        "units": loop.units,
        "ranges": loop.ranges,
        "stale": stale,
        "level": level,
        "trouble": trouble,
        "unacknowledged": sum(not alarm.acknowledged for alarm in alarms),
        "diagnosis": vars(live.diagnoses[loop.name]) if loop.name in live.diagnoses else None,
        "error": finite(report.error) if report else None,
        "values": {name: finite(_value(sample, name)) for name in IN_THE_OVERVIEW},
    }


def worst_first(view: dict[str, Any]) -> tuple[Any, ...]:
    """The error counts in coarse steps, or healthy loops would change places under the pointer."""
    error = math.floor(math.log2(max(view["error"] or 0.0, 0.002)))
    return -view["level"], not view["unacknowledged"], -error, view["name"]


def whole(services: Services, loop: LoopInfo) -> dict[str, Any]:
    live, report = services.live, services.health.report(loop)
    sample = live.sample(loop)
    if report and (interaction := services.health.interaction(loop)):
        report = replace(report, findings=(*report.findings, interaction))
    more = {
        "values": {name: _value(sample, name) for name in PARAMETERS},
        "sampled": sample and sample["time"],
        "alarms": [alarm_view(alarm) for alarm in live.alarms_of(loop.name)],
        "health": report and asdict(report),
        "signals": live.signals.get(loop.name, ""),
        "extras": [vars(extra) for extra in live.extras if extra.loop == loop.name],
    }
    view: dict[str, Any] = finite(vars(loop) | summary(services, loop) | more)
    return view


def trend_view(trend: Trend, step: float, period: float) -> dict[str, Any]:
    """With a row of nulls in each gap."""
    allowed = GAP * np.maximum(max(step, period), trend.reach[:-1])
    gaps = np.flatnonzero(np.diff(trend.times) > allowed) + 1

    def listed(values: NDArray[np.float64]) -> list[float | None]:
        spaced = np.insert(values, gaps, np.nan).tolist()
        return [float(f"{it:.7g}") if it == it else None for it in spaced]

    times = np.insert(trend.times, gaps, trend.times[gaps - 1] + step)
    return {
        "step": step,
        "damaged": trend.lost,
        "time": times.round(4).tolist(),
        "low": {name: listed(values) for name, values in trend.lows.items()},
        "high": {name: listed(values) for name, values in trend.highs.items()},
    }
