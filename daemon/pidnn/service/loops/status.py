"""A loop's mode and its lasting alarms. Its sample only shows them."""

import math
from typing import Any

import numpy as np
import structlog

from pidnn.interface.messages import SAMPLE
from pidnn.interface.parameters import PARAMETERS, AlarmKind, Mode
from pidnn.service.journal import Journal

LONGEST_CAUSE = 200  # characters of an unexpected error, in its alarm

# What the tick needs of each loop, beside the controller's record and the sample.
CONTROLS = np.dtype(
    [
        ("wanted", "i8"),  # the mode that was chosen, which holds whenever the device lets it
        ("tracking", "?"),  # the device has the output, whatever was chosen
        ("away", "f8"),  # periods for which its output's device has not answered
        ("refused", "f8"),  # those of them in which it did answer, with a refusal
        ("written", "f8"),  # the last output that the device took
        ("unboosted", "f8"),  # and what that was without the boost of a setpoint change
        ("running", "?"),  # as its own point last said
        ("plc_manual", "?"),  # likewise
        ("tuned", "?"),  # it has starting gains
        ("alarms_lately", "i8"),
        ("alarms_before", "i8"),
        ("notices", "i8"),  # alarms that stay until something clears them
    ]
)


def modes_of(controls: Any) -> Any:
    return np.where(controls["tracking"], Mode.TRACK, controls["wanted"])


class Status:
    def __init__(self, name: str, row: int, journal: Journal) -> None:
        self.name, self.journal = name, journal
        self.sample, self.controls = np.zeros(1, SAMPLE)[0], np.zeros(1, CONTROLS)[0]
        for parameter in PARAMETERS.values():
            if parameter.kind == "number":
                self.sample[parameter.name] = math.nan
        self.sample["loop"], self.controls["away"], self.controls["tracking"] = row, math.inf, True
        self.controls["running"] = self.sample["running"] = True

    def move_to(self, sample: Any, controls: Any) -> None:
        """Live in these rows of a group's arrays, so that a tick reaches all its loops at once."""
        self.sample, self.controls = sample, controls

    @property
    def wanted(self) -> Mode:
        return Mode(int(self.controls["wanted"]))

    @property
    def mode(self) -> Mode:
        return Mode(int(modes_of(self.controls)))

    def choose(self, mode: Mode) -> None:
        self.controls["wanted"] = mode
        self.sample["mode"] = self.mode

    def report_fault(self, error: Exception, traceback: bool = True) -> None:
        """Once, until it is acknowledged."""
        if not self.controls["notices"] & AlarmKind.INTERNAL:
            if traceback:
                structlog.get_logger().error("unexpected error", loop=self.name, exc_info=error)
            self.sample["alarms"] |= AlarmKind.INTERNAL  # the tick may not get as far as that
            self.notice(AlarmKind.INTERNAL, repr(error)[:LONGEST_CAUSE])

    def notice(self, kind: AlarmKind, cause: str) -> None:
        self.controls["notices"] |= kind
        self.journal.raise_alarm(self.name, kind, cause)

    def clear_notice(self, kind: AlarmKind) -> None:
        self.controls["notices"] &= ~int(kind)
        self.journal.clear_alarm(self.name, kind)
