"""The running sums from which each loop's health is reported.

Each loop keeps a ring of slots, and each slot sums a few ticks. The ring spans many integral
times, so it holds several cycles of any oscillation that the loop can have.
"""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.diagnose.noise import noise_from_bends
from pidnn.diagnose.recording import Recording
from pidnn.gateway.diagnoses import Diagnoses
from pidnn.gateway.health_report import FEWEST_SLOTS, SUMS, Finding, Report, summarise
from pidnn.gateway.history.extremes import run_starts
from pidnn.gateway.interaction import find_interaction
from pidnn.interface.messages import Description, Diagnosis, LoopInfo, joined
from pidnn.interface.parameters import Mode

SLOTS = 512
INTEGRAL_TIMES = 40  # in the ring
USUAL_TI = 100  # periods, where no gains are known
LONGEST_RING = 86_400.0  # s
PV, OUTPUT = SUMS.index("pv"), SUMS.index("output")  # from the pv on, a gap shows
MOST_COMPARED, INTERACTION_KEPT = 20, 30.0  # loops; s


def _stride(loop: LoopInfo) -> int:
    """Ticks in a slot."""
    ti = loop.starting_gains[1] if loop.starting_gains else math.inf
    seconds = min(INTEGRAL_TIMES * (ti if ti < math.inf else USUAL_TI * loop.period), LONGEST_RING)
    return max(2, math.ceil(seconds / loop.period / SLOTS))


class HealthWatch:
    def __init__(self) -> None:
        self._loops: dict[str, LoopInfo] = {}
        self._batches: list[NDArray[Any]] = []
        self._diagnoses = Diagnoses(self._recording)
        self._reports: dict[str, tuple[float, Report | None]] = {}
        self.describe(Description(()))

    def describe(self, description: Description) -> None:
        self.digest()
        size = max((loop.row for loop in description.loops), default=0) + 1
        rings, counts = np.zeros((size, SLOTS, len(SUMS)), np.float32), np.zeros(size, int)
        self._strides, self._drives = np.ones(size, int), np.zeros(size, bool)
        self._limits = np.zeros((2, size))
        for loop in description.loops:
            self._strides[loop.row] = _stride(loop)
            self._drives[loop.row] = loop.authority == "control"
            self._limits[:, loop.row] = loop.ranges.get("manual_output", loop.ranges["output"])
            if self._loops.get(loop.name) == loop:
                rings[loop.row], counts[loop.row] = self._rings[loop.row], self._counts[loop.row]
        self._rings: NDArray[np.float32] = rings
        self._counts: NDArray[np.int_] = counts  # ticks so far
        self._last = np.full((4, size), np.nan)  # pv, its change, output and setpoint
        self._loops, self._reports = {loop.name: loop for loop in description.loops}, {}
        self._diagnoses.describe(description.loops)
        self._times = np.zeros(size)  # of the newest samples
        self._interactions: dict[str, tuple[float, Finding | None]] = {}

    def add(self, samples: NDArray[Any]) -> None:
        self._batches.append(samples)

    def digest(self) -> None:
        """Call it about once a second."""
        if not self._batches:
            return
        samples, self._batches = joined(self._batches), []
        samples = samples.take(np.argsort(samples["loop"], kind="stable"))
        rows = samples["loop"]
        firsts = run_starts(rows)
        lengths = np.diff(firsts, append=len(rows))

        def change(which: int, values: NDArray[np.float64]) -> NDArray[np.float64]:
            before = np.roll(values, 1)
            before[firsts] = self._last[which, rows[firsts]]
            self._last[which, rows[firsts]] = values[firsts + lengths - 1]
            return values - before

        mode, error = samples["mode"], samples["working_setpoint"] - samples["pv"]
        pv, output = np.where(samples["running"], samples["pv"], np.nan), samples["output"]
        tracking = (mode == Mode.TRACK) & self._drives[rows] & ~np.isnan(error)
        manual = (mode == Mode.MANUAL) | (mode == Mode.SAFE) | tracking
        regulated = ~manual & (mode != Mode.AUTOTUNE) & ~np.isnan(error) & samples["running"]
        low, high = self._limits[:, rows]  # a PLC's own controller does not say that it is at one
        limited = samples["saturated"] | (
            ~self._drives[rows] & ((output <= low) | (output >= high))
        )
        numbers = self._counts[rows] + np.arange(len(rows)) - np.repeat(firsts, lengths)
        slots, within = np.divmod(numbers, self._strides[rows])
        error = np.where(regulated, error, 0.0)
        terms = {
            "ticks": np.ones(len(rows)),
            "regulated": regulated,
            "error": error,
            "distance": np.abs(error),
            "saturated": limited & regulated,
            "manual": manual,
            "travel": np.abs(change(2, samples["output"])),
            "rough": np.abs(change(1, change(0, samples["pv"]))),
            "moves": np.abs(change(3, samples["setpoint"])) > 0,
            "pv": np.where(mode == Mode.AUTOTUNE, np.nan, pv),
            "output": output,
            "setpoint": samples["working_setpoint"],
            "reading": np.where(within == self._strides[rows] - 1, pv, 0.0),
        }
        values = np.column_stack([terms[name] for name in SUMS])
        np.nan_to_num(values[:, :PV], copy=False, posinf=0.0)  # a gap in pv or output must show
        self._counts[rows[firsts]] += lengths
        self._times[rows] = samples["time"]
        starts = run_starts(rows, slots)
        places, begun = (rows[starts], slots[starts] % SLOTS), within[starts, None] > 0
        self._rings[places] = np.where(begun, self._rings[places], 0.0) + np.add.reduceat(
            values, starts
        )

    def _ring(self, loop: LoopInfo) -> NDArray[np.float64]:
        """Its whole slots, oldest first."""
        whole = int(self._counts[loop.row] // self._strides[loop.row])
        slots = np.arange(max(0, whole - SLOTS + 1), whole) % SLOTS
        return np.asarray(self._rings[loop.row, slots], float)

    def _means(self, loop: LoopInfo, which: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The seconds from now to the end of each slot that has this value, and its mean there."""
        ring, stride = self._ring(loop), self._strides[loop.row]
        ticks = stride * np.arange(1 - len(ring), 1) - self._counts[loop.row] % stride
        good = np.isfinite(ring[:, which])
        return ticks[good] * loop.period, ring[good, which] / stride

    def _recording(self, loop: LoopInfo) -> Recording:
        stride = int(self._strides[loop.row])
        each = dict(zip(SUMS, self._ring(loop).T / stride, strict=True))
        ticks = len(each["pv"]) * stride + self._counts[loop.row] % stride
        return Recording(
            name=loop.name,
            period=stride * loop.period,
            pv=each["pv"],
            output=each["output"],
            setpoint=each["setpoint"],
            manual=each["manual"] if loop.knows_mode else None,
            limited=each["saturated"],
            start=float(self._times[loop.row] - ticks * loop.period),
            pv_span=float(np.ptp(loop.ranges["pv"])),
            output_span=float(np.ptp(loop.ranges["output"])),
            units=(loop.units["pv"], loop.units.get("output", "")),
            readings=each["reading"] * stride,
            noise=noise_from_bends(each["rough"]) if len(each["pv"]) else 0.0,
        )

    def diagnose(self) -> dict[str, Diagnosis]:
        """Call it about once a second. It takes the loops in turn, and returns what has changed."""
        changed = self._diagnoses.advance(self._counts // self._strides)
        for name in changed:
            self._reports.pop(name, None)
        return changed

    def interaction(self, loop: LoopInfo) -> Finding | None:
        """With the loops that are nearest in the configuration. It takes some milliseconds."""
        due, finding = self._interactions.get(loop.name, (0.0, None))
        if time.monotonic() < due:
            return finding
        others = [
            it
            for it in self._loops.values()
            if it.name != loop.name
            and not (it.group and it.group == loop.group)
            and "cascade" not in (it.setpoint_source, loop.setpoint_source)
        ]
        others = sorted(others, key=lambda it: abs(it.row - loop.row))[:MOST_COMPARED]
        (times, pv), outputs = self._means(loop, PV), {}
        for other in (loop, *others):
            if len((found := self._means(other, OUTPUT))[0]):
                outputs[other.name] = np.interp(times, *found)
        own = outputs.pop(loop.name, None)
        finding = None if own is None else find_interaction(pv, own, outputs)
        self._interactions[loop.name] = time.monotonic() + INTERACTION_KEPT, finding
        return finding

    def report(self, loop: LoopInfo) -> Report | None:
        """None until there is enough to judge."""
        due, report = self._reports.get(loop.name, (0.0, None))
        if time.monotonic() >= due:
            ring, found = self._ring(loop), self._diagnoses.latest.get(loop.name)
            enough = len(ring) >= FEWEST_SLOTS
            report = summarise(loop, ring, _stride(loop), found) if enough else None
            # Spread out, so that a large daemon's reports do not all fall due together.
            keep = max(1.0, len(self._loops) / 50 * (1 + loop.row % 10 / 10))
            self._reports[loop.name] = time.monotonic() + keep, report
        return report
