"""A running loop's supervisor, with its decisions told, shown and saved."""

import math
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from pidnn.config.schema import LoopConfig
from pidnn.control.forms import Gains
from pidnn.control.loop import starting_policy
from pidnn.control.settings import LoopSettings
from pidnn.errors import PidnnError
from pidnn.interface.parameters import LEARNING_STATES, AlarmKind
from pidnn.learn.coupling import Coupling
from pidnn.learn.decisions import Advice, Decision, Kind, State
from pidnn.learn.supervisor import Supervisor
from pidnn.nn.jit import Record
from pidnn.service.loops.seeds import seed
from pidnn.service.loops.signals import SignalWords
from pidnn.service.loops.status import Status
from pidnn.service.state.store import Store

# Loading and running a model takes far longer than a tick may.
_SEEDER = ThreadPoolExecutor(1, "seeder")


class Learning:
    def __init__(
        self,
        status: Status,
        config: LoopConfig,
        record: Record,
        identity: Any,
        store: Store,
        signals: SignalWords,
    ) -> None:
        self.signals = signals
        self.coupled: tuple[Coupling, int] | None = None  # its group, and its place there
        self._status, self._config, self._record = status, config, record
        self.file, self._identity, self._store = f"{status.name}.learning", identity, store
        self.supervisor: Supervisor | None = None
        self.last_decision = ""
        self.checked: float | None = None  # when the model was last compared with the plant
        self._check: object = None
        self.seeding: Future[None] | None = None  # until it is done, nobody attends the supervisor
        self._held: dict[str, Any] | None = None
        self._failed = False

    def hold(self, saved: dict[str, Any] | None) -> None:
        """Keep what was saved until the loop has starting gains."""
        self._held = saved

    def snapshot(self) -> dict[str, Any] | None:
        return self._held if self.supervisor is None else self.supervisor.snapshot()

    @property
    def has_learned_gains(self) -> bool:
        """Whether the gain network differs from the starting gains."""
        policy, start = self._record["policy"], starting_policy(self._record["setup"])
        return bool(policy["learned"]) or not np.allclose(policy["output"], start["output"])

    def begin(self, settings: LoopSettings, learner: Executor, saved: Any) -> None:
        """On the loop's starting gains, and from a snapshot or else from its model file."""
        record, config = self._record, self._config
        self.close()
        self._held = None
        if config.learning and not self._failed:
            advise = config.authority != "control"
            derivative = config.plc_gains is None or config.plc_gains.d is not None
            self.supervisor = Supervisor(
                record, settings, learner, advise, derivative, self.signals.sources
            )
            if self.coupled and not advise:
                self.supervisor.join(*self.coupled)
            if saved is not None:
                self._resume(self.supervisor, saved)
            if config.model and self.supervisor.status.state is State.WAITING:
                self.seeding = _SEEDER.submit(seed, self.supervisor, config.model)
                self.seeding.add_done_callback(lambda _: record.__setitem__("attention", True))
        self._show()

    def running_gains(self, gains: Gains) -> Advice | None:
        """Returns the advice that still stands, now that the PLC's PID runs these."""
        if self.supervisor is None:
            return None
        self.supervisor.running_gains(gains.kp, gains.ti, gains.td)
        self._show()
        status = self.supervisor.status
        return None if status.state is State.FROZEN else status.advice

    def close(self) -> None:
        seeding, self.seeding = self.seeding, None
        if seeding is not None:
            seeding.cancel()

    def _resume(self, supervisor: Supervisor, saved: dict[str, Any]) -> None:
        try:
            supervisor.restore(saved)
        except PidnnError as error:
            kept = self._store.set_aside(self.file)
            self._status.notice(AlarmKind.SAVED_STATE, f"{error}, and is kept as {kept}")

    def attend(self) -> list[Decision]:
        """Give what it returns to `tell`."""
        status, self._record["attention"] = self._status, False
        if self.supervisor is None or (self.seeding is not None and not self.seeding.done()):
            return []
        seeding, self.seeding = self.seeding, None
        if seeding is not None and (why := seeding.exception()):
            status.journal.record(status.name, "learner", "seed", f"Not seeded: {why}.", ok=False)
        try:
            return self.supervisor.attend()
        except Exception as error:  # a fault in learning must not take the loop down
            self.supervisor, self._record["recorder"]["wake_at"], self._failed = None, 0, True
            status.report_fault(error)
            return [Decision(Kind.FAILED, f"Learning stopped until a restart: {error!r}")]

    def tell(self, decisions: list[Decision]) -> Advice | None:
        """Returns the advice that stands."""
        self._show()
        for it in decisions:
            sound = it.kind is not Kind.FAILED
            self._status.journal.record(
                self._status.name, "learner", it.kind.value, it.text, ok=sound
            )
        if self.supervisor is None:
            return None
        self._store.save(self.file, self._identity, self.supervisor.snapshot())
        return self.supervisor.status.advice

    def _show(self) -> None:
        sample = self._status.sample
        if self.supervisor is None:
            sample["learning"] = LEARNING_STATES.index("off")
            return
        status = self.supervisor.status
        sample["learning"] = LEARNING_STATES.index(status.state.value)
        sample["promotions"], sample["benefit"] = status.promotions, status.benefit
        sample["model_error"] = status.model_error
        self.last_decision = status.last.text if status.last else ""
        if self.supervisor.model_check is not self._check:
            self._check, self.checked = self.supervisor.model_check, float(sample["time"])
        if self.signals.update(status.effects):
            self._status.journal.record(self._status.name, "learner", "signals", self.signals.text)
        advice = status.advice
        figures = (
            (advice.kp, advice.ti, advice.td, advice.error_ratio) if advice else [math.nan] * 4
        )
        for name, figure in zip(("kp", "ti", "td", "benefit"), figures, strict=True):
            sample[f"advised_{name}"] = figure
