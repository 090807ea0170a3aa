"""A log as `pidnn tune` takes it: the output, the pv, and whatever else explains them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pidnn.diagnose.noise import stuck_rows
from pidnn.errors import UsageError
from pidnn.identify.low_order.other_inputs import stepped_inputs
from pidnn.learn.tuning import Refusal, Tuning, loop_record, tune
from pidnn.logs.reader import Log, LogFile
from pidnn.logs.roles import role_of
from pidnn.nn.jit import Floats

MOST_SPARE = 30  # columns that are looked at as further inputs


@dataclass(frozen=True)
class StepTest:
    names: tuple[str, ...]  # the output's, the pv's, and those of any other inputs
    signals: Floats  # a column for each
    setpoint: Floats | None
    period: float
    restarts: list[int]
    notes: list[str]

    def tune(self, **wishes: Any) -> Tuning:
        output, pv, *inputs = self.signals.T
        wishes |= {"setpoint": self.setpoint, "inputs": inputs, "restarts": self.restarts}
        return tune(self.period, output, pv, **wishes)


def read_test(
    file: LogFile, output: str, pv: str, setpoint: str | None = None, inputs: Sequence[str] = ()
) -> StepTest:
    named = [output, pv, *inputs]
    log = _with_spare_columns(file, [*named, *filter(None, [setpoint])])
    used, spare = list(range(len(named))), range(len(named) + bool(setpoint), len(log.names))
    log.only(used).require_movement()
    log.require_clock()
    # An input that is a measurement has its own gaps, but it acts through them all the same.
    even = log.even(slice(None), held=True)
    even[:, 1], notes = log.even(slice(1, 2))[:, 0], []
    if (stuck := stuck_rows(even[:, 1], even[:, 0])).any():
        even[stuck, 1] = np.nan
        notes.append(f"{log.names[1]!r} is frozen or clipped in {stuck.sum():,} rows, left out")

    roles = {it: role_of(log.names[it]) or ("", "") for it in spare}
    loop = (role_of(log.names[1]) or ("", ""))[0]
    own = [len(named)] if setpoint else [it for it in spare if roles[it] == (loop, "setpoint")]
    free = [it for it in spare if roles[it][1] not in ("setpoint", "mode")]
    restarts = log.timeline.restarts
    if free and not inputs:
        with contextlib.suppress(Refusal):  # it is refused again, with its report
            record = loop_record(log.period, even[:, [0, *free]], even[:, 1], restarts)
            used += [free[place - 1] for place in stepped_inputs(record)]
    log = log.only(used)
    notes += [f"{name!r} acts on the pv too" for name in log.names[len(named) :]]
    target = even[:, own[0]] if own else None
    return StepTest(log.names, even[:, used], target, log.period, restarts, [*log.notes, *notes])


def _with_spare_columns(file: LogFile, named: list[str]) -> Log:
    """Nothing in a column that was not asked for may stop the command."""
    with contextlib.suppress(UsageError):
        taken = [file.table.find(name) for name in named]
        spare = [it for it in file.layout.numeric_columns() if it not in taken][:MOST_SPARE]
        if spare and file.layout.has_one_clock(taken):
            return file.read([*named, *(f"column {it + 1}" for it in spare)])
    return file.read(named)
