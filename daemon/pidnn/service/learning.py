"""A running loop's supervisor, with its decisions told, shown and saved."""

import math
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from pidnn.errors import PidnnError
from pidnn.interface.parameters import LEARNING_STATES, AlarmKind
from pidnn.learn.decisions import Decision, Kind, State
from pidnn.learn.supervisor import Supervisor
from pidnn.service.seeds import seed
from pidnn.service.store import Store

if TYPE_CHECKING:
    from pidnn.service.loop import Loop


class Learning:
    def __init__(self, loop: "Loop", store: Store, learner: Executor) -> None:
        self._loop, self._store, self._learner = loop, store, learner
        self._file = f"{loop.name}.learning"
        self.supervisor: Supervisor | None = None
        self.last_decision = ""

    def begin(self) -> None:
        """On the loop's starting gains, and from what was saved or else from its model file."""
        loop, config = self._loop, self._loop.config
        if config.learning:
            derivative = config.plc_gains is None or config.plc_gains.d is not None
            self.supervisor = Supervisor(
                loop.record, loop.settings, self._learner, not loop.drives, derivative
            )
            self._resume(self.supervisor)
            self._seed(self.supervisor)
        self._show()

    def _resume(self, supervisor: Supervisor) -> None:
        found, shelved = self._loop.memory.load(self._file, self._loop.identity)
        if (saved := found or shelved) is not None:
            try:
                supervisor.restore(saved)
            except PidnnError as error:
                kept = self._store.set_aside(self._file, str(error))
                self._loop.notice(AlarmKind.SAVED_STATE, str(kept))

    def _seed(self, supervisor: Supervisor) -> None:
        loop = self._loop
        if loop.config.model and supervisor.status.state is State.WAITING:
            try:
                seed(supervisor, loop.config.model)
            except PidnnError as error:
                loop.journal.record(loop.name, "learner", "seed", f"Not seeded: {error}.", ok=False)

    def attend(self) -> None:
        record = self._loop.record
        record["attention"] = False
        if self.supervisor is None:
            return
        try:
            decisions = self.supervisor.attend()
        except Exception as error:  # a fault in learning must not take the loop down
            self.supervisor, record["recorder"]["wake_at"] = None, 0
            decisions = [Decision(Kind.FAILED, f"Learning stopped until a restart: {error!r}")]
        if decisions:
            self.decided(decisions)

    def decided(self, decisions: list[Decision]) -> None:
        loop = self._loop
        self._show()
        for decision in decisions:
            sound = decision.kind is not Kind.FAILED
            loop.journal.record(loop.name, "learner", decision.kind.value, decision.text, ok=sound)
            if loop.gain_writer is not None and self.supervisor is not None:
                loop.gain_writer.heed(decision, self.supervisor.status.advice)
        if self.supervisor is not None:
            self._store.save(self._file, loop.identity, self.supervisor.snapshot())

    def _show(self) -> None:
        sample = self._loop.sample
        if self.supervisor is None:
            sample["learning"] = LEARNING_STATES.index("off")
            return
        status = self.supervisor.status
        sample["learning"] = LEARNING_STATES.index(status.state.value)
        sample["promotions"], sample["benefit"] = status.promotions, status.benefit
        sample["model_error"] = status.model_error
        self.last_decision = status.last.text if status.last else ""
        advice = status.advice
        figures = (
            (advice.kp, advice.ti, advice.td, advice.error_ratio) if advice else [math.nan] * 4
        )
        for name, figure in zip(("kp", "ti", "td", "benefit"), figures, strict=True):
            sample[f"advised_{name}"] = figure
