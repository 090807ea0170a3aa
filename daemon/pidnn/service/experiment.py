"""An autotune experiment on a running loop."""

from typing import TYPE_CHECKING

from pidnn.control.forms import Gains
from pidnn.control.loop import set_output
from pidnn.learn.autotune import Autotune, AutotuneLimits, Tuned

if TYPE_CHECKING:
    from pidnn.service.loop import Loop


class Experiment:
    """However it ends, the loop goes back to the mode and the output that it had."""

    def __init__(self, loop: "Loop", limits: AutotuneLimits) -> None:
        self._loop, self.mode_before = loop, loop.wanted
        self.start_output = float(loop.record["output"])
        self.reach = self.start_output, self.start_output  # its lowest and highest output so far
        self._tuner = Autotune(loop.settings, limits, self.start_output, loop.learner)

    @property
    def stage(self) -> str:
        return str(self._tuner.stage)

    def step(self, pv: float) -> None:
        output = self._loop.record["manual_output"] = self._tuner.step(pv)
        if not self.reach[0] <= output <= self.reach[1]:
            self.reach = min(self.reach[0], output), max(self.reach[1], output)
            self._loop.memory.save()
        if self._tuner.result is not None:
            self._end()

    def abort(self, reason: str) -> None:
        self._tuner.abort(reason)
        self._end()

    def _end(self) -> None:
        loop, result = self._loop, self._tuner.result
        assert result is not None
        loop.experiment, loop.wanted = None, self.mode_before
        set_output(loop.record, self.start_output)
        if loop.controls["away"] > 0:  # the device still has our test signal
            loop.unfinished_experiment = self.reach
        tuned = isinstance(result, Tuned)
        loop.last_experiment = tuned, result.text
        loop.journal.record(loop.name, "learner", "autotune", result.text, ok=tuned)
        if isinstance(result, Tuned):
            loop.adopt(Gains(result.kp, result.ti, result.td), autotuned=True)
        loop.memory.save()
