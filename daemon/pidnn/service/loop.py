"""One running loop: its mode, its starting gains, and how it takes and leaves its output."""

import math
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from pidnn.control.forms import Gains
from pidnn.control.loop import new_loops, set_output
from pidnn.control.records import Records
from pidnn.interface.messages import SAMPLE, LoopInfo
from pidnn.interface.parameters import PARAMETERS, AlarmKind, Mode
from pidnn.links.points import actuator_of
from pidnn.service.config import Config
from pidnn.service.description import info_of
from pidnn.service.experiment import Experiment
from pidnn.service.gain_writer import GainWriter, in_words
from pidnn.service.journal import Journal
from pidnn.service.learning import Learning
from pidnn.service.memory import Memory
from pidnn.service.saved import identity_of
from pidnn.service.store import Store

SAME_OUTPUT = 0.001  # of the span: a readback this near ours differs by rounding alone
BELIEVABLE = 0.05  # of the span, by which an output may read outside its range
SETTLED = 0.1  # of the pv span

# What the tick needs of each loop, beside the controller's record and the sample.
CONTROLS = np.dtype(
    [
        ("wanted", "i8"),  # the mode that was chosen, which holds whenever the device lets it
        ("away", "f8"),  # periods for which its output's device has not answered
        ("refused", "f8"),  # those of them in which it did answer, with a refusal
        ("tuned", "?"),  # it has starting gains
        ("alarms_lately", "i8"),
        ("alarms_before", "i8"),
        ("notices", "i8"),  # alarms that stay until something clears them
    ]
)


@dataclass(frozen=True)
class Surroundings:
    records: Records  # a record never moves, so regrouping loops does not disturb their learning
    journal: Journal
    store: Store
    learner: Executor


class Loop:
    def __init__(self, name: str, config: Config, row: int, around: Surroundings) -> None:
        self.name, self.row, self.config = name, row, config.loops[name]
        self.settings = config.settings_of(name)
        self._rounding = SAME_OUTPUT * self.settings.output_span
        self.identity = identity_of(config, name)
        self._info = info_of(config, name, row)
        self._around, self.journal, self.learner = around, around.journal, around.learner
        self.record = around.records[row]
        self.actuator = actuator_of(self.config)
        self.memory = Memory(self, around.store)
        self.learning = Learning(self, around.store, around.learner)
        self.experiment: Experiment | None = None
        self.gain_writer: GainWriter | None = None
        self.inner: Loop | None = None
        self.outer: Loop | None = None
        self.last_experiment: tuple[bool, str] | None = None  # its success, and its words
        self.gains: Gains | None = None  # the starting gains
        self.autotuned = self.operator_has_chosen = False
        self.frozen_pv = math.nan  # the value at which the pv was found to have stopped
        # The outputs between which an experiment that was cut off may have left the device.
        self.unfinished_experiment: tuple[float, float] | None = None
        self.sample, self.controls = np.zeros(1, SAMPLE)[0], np.zeros(1, CONTROLS)[0]
        for parameter in PARAMETERS.values():
            if parameter.kind == "number":
                self.sample[parameter.name] = math.nan
        self.sample["loop"], self.sample["mode"] = row, Mode.TRACK
        self.controls["away"] = math.inf

    @property
    def drives(self) -> bool:
        return self.config.authority == "control"

    @property
    def wanted(self) -> Mode:
        return Mode(int(self.controls["wanted"]))

    @wanted.setter
    def wanted(self, mode: Mode) -> None:
        self.controls["wanted"] = mode
        if self.sample["mode"] != Mode.TRACK:
            self.sample["mode"] = mode

    @property
    def info(self) -> LoopInfo:
        info = replace(self._info, starting_gains=astuple(self.gains) if self.gains else None)
        return replace(info, setpoint_source="cascade") if self.outer else info

    def start(self, carried: dict[str, Any] | None = None) -> None:
        """Begin from the configuration, and then from what was saved or is carried over."""
        config = self.config
        self._around.records[self.row] = new_loops([self.settings])[0]
        self.wanted = Mode[config.start_mode.upper()]
        if isinstance(config.setpoint, float):
            self.sample["setpoint"] = config.setpoint
        if config.kp is not None:
            self.gains = Gains(self.settings.kp, self.settings.ti, self.settings.td)
        if self.outer and self.wanted is Mode.AUTO:
            self.wanted = Mode.CASCADE
        unsaved = self.memory.recall(carried)
        if self.gains is None and self.wanted is not Mode.SAFE:
            self.wanted = Mode.MANUAL
        if self.wanted is Mode.CASCADE:
            self.sample["setpoint"] = math.nan  # it starts from the pv, and so does the outer loop
        if config.authority == "tune":
            self.gain_writer = GainWriter(self, self._around.store)
        if self.gains is not None:
            self._run_on(self.gains)
        if unsaved:
            self.memory.save()

    def retire(self) -> None:
        """A reload removes this loop, or replaces it."""
        self.memory.save()
        self.journal.forget(self.name)

    def _run_on(self, gains: Gains) -> None:
        output = float(self.record["output"])
        self.settings = replace(self.settings, kp=gains.kp, ti=gains.ti, td=gains.td)
        self._around.records[self.row] = new_loops([self.settings])[0]
        set_output(self.record, output)
        self.controls["tuned"] = True
        self.learning.begin()

    def adopt(self, gains: Gains, autotuned: bool) -> None:
        """Take new starting gains, bumplessly. The model is kept, and gains are learned anew."""
        self.gains, self.autotuned = gains, autotuned
        self._run_on(gains)
        self.memory.save()
        self.journal.record(
            self.name, "daemon", "starting_gains", f"The starting gains are now {in_words(gains)}."
        )

    def plc_runs(self, gains: Gains) -> None:
        """The PLC's own PID was seen with gains that differ from the last seen."""
        if self.gains is None:
            self.adopt(gains, autotuned=False)
        if self.learning.supervisor is not None:
            self.learning.supervisor.running_gains(gains.kp, gains.ti, gains.td)
        if self.gain_writer is not None:
            self.gain_writer.see(gains)

    def has_output(self, value: float) -> bool:
        return bool(abs(value - self.record["output"]) <= self._rounding)

    def doubt_of(self, held: float) -> str:
        """Why the first write must wait: with a wrong scale or address it would move the valve."""
        low, high = self.settings.output_range
        slack = BELIEVABLE * (high - low)
        first = self.controls["away"] == math.inf and not self.operator_has_chosen
        # A register that was never written holds 0, whatever its range.
        believable = held == 0 or not (held < low - slack or held > high + slack)
        if believable or self.wanted is Mode.SAFE or not (first and self.drives):
            return ""
        return (
            f"output: it reads {held:.6g}, outside its range, so nothing is written. "
            "Run `pidnn check`, or choose a mode to take it over all the same"
        )

    def take_over(self, applied: float) -> None:
        """Go on from what the device has, after a time in which we could not drive it."""
        if self.unfinished_experiment is not None:
            (low, high), self.unfinished_experiment = self.unfinished_experiment, None
            self.memory.save()
            if low - self._rounding <= applied <= high + self._rounding:
                return  # it is our test signal, so the output from before it goes back
        if math.isfinite(applied) and not self.has_output(applied):
            low, high = self.settings.limits
            set_output(self.record, min(max(applied, low), high))

    def go_safe(self) -> None:
        self.wanted = Mode.SAFE
        self.memory.save()

    def parting_output(self) -> float:
        """What to leave on the device when we stop driving it."""
        config, safe = self.config, float(self.record["setup"]["safe_output"])
        if not self.drives or self.controls["away"] == math.inf:
            return math.nan
        if config.on_stop == "safe" or self.wanted is Mode.SAFE:
            return safe
        error = abs(self.sample["working_setpoint"] - self.sample["pv"])
        settled = error <= SETTLED * self.settings.pv_span and not self.sample["saturated"]
        unsettled = self.sample["mode"] in (Mode.AUTO, Mode.CASCADE) and not settled
        if config.on_stop == "hold-if-settled" and config.slot is None and unsettled:
            return safe
        if self.sample["mode"] == Mode.TRACK:
            return math.nan
        return self.experiment.start_output if self.experiment else float(self.record["output"])

    def notice(self, kind: AlarmKind, cause: str) -> None:
        self.controls["notices"] |= kind
        self.journal.raise_alarm(self.name, kind, cause)

    def clear_notice(self, kind: AlarmKind) -> None:
        self.controls["notices"] &= ~int(kind)
        self.journal.clear_alarm(self.name, kind)
