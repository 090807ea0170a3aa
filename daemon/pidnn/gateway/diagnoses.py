"""Each running loop's diagnosis, worked out in turn in a small share of the gateway's time."""

import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pidnn.diagnose.assessment import Assessment, assess
from pidnn.diagnose.recording import Recording
from pidnn.diagnose.sources import Group, find_groups, with_source
from pidnn.diagnose.symptoms import FEWEST_ROWS
from pidnn.interface.messages import Diagnosis, LoopInfo

WORK = 0.03  # s, in each call
NEW_SLOTS = 8  # before a loop is looked at again


class Diagnoses:
    def __init__(self, recording: Callable[[LoopInfo], Recording]) -> None:
        self._recording = recording
        self.latest: dict[str, Diagnosis] = {}
        self._assessed: dict[str, tuple[int, Assessment]] = {}  # with its count of slots then
        self._groups: dict[str, Group] = {}
        self._loops: Sequence[LoopInfo] = ()
        self._waiting: deque[LoopInfo] = deque()

    def describe(self, loops: Sequence[LoopInfo]) -> None:
        self._loops, names = loops, {it.name for it in loops}
        self._assessed = {name: it for name, it in self._assessed.items() if name in names}
        self.latest = {name: it for name, it in self.latest.items() if name in names}
        self._waiting.clear()

    def advance(self, slots: NDArray[np.int_]) -> dict[str, Diagnosis]:
        """`slots` counts, by row, those that each loop has filled."""
        until, changed = time.monotonic() + WORK, {}
        if not self._waiting:
            self._waiting.extend(it for it in self._loops if self._is_due(it, slots[it.row]))
            if self._waiting:
                groups = find_groups([it for _, it in self._assessed.values()])
                self._groups = {name: it for it in groups for name in it.members}
        while self._waiting and time.monotonic() < until:
            loop = self._waiting.popleft()
            with np.errstate(all="ignore"):
                found = assess(self._recording(loop))
            self._assessed[loop.name] = int(slots[loop.row]), found
            main = with_source(found, self._groups.get(loop.name)).main
            changed[loop.name] = Diagnosis(
                main.cause.value, round(main.confidence, 2), main.evidence, main.action
            )
        changed = {name: it for name, it in changed.items() if it != self.latest.get(name)}
        self.latest |= changed
        return changed

    def _is_due(self, loop: LoopInfo, slots: int) -> bool:
        then = self._assessed[loop.name][0] if loop.name in self._assessed else 0
        return slots >= FEWEST_ROWS and abs(slots - then) >= NEW_SLOTS
