"""What passes between the control process and those who watch or command it.

Times are seconds since 1970. They label what happened; control itself runs on the monotonic clock.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.interface.parameters import PARAMETERS, AlarmKind, Role, Severity

_STORAGE = {"number": "f8", "integer": "i8", "choice": "u1", "flag": "?"}
# One loop at one tick. `loop` is its `LoopInfo.row`.
SAMPLE = np.dtype(
    [("loop", "i4"), ("time", "f8")]
    + [(name, _STORAGE[parameter.kind]) for name, parameter in PARAMETERS.items()],
    align=True,
)


@dataclass(frozen=True)
class LoopInfo:
    name: str
    row: int
    description: str
    link: str
    period: float
    authority: str
    units: Mapping[str, str]  # "pv" and "output": `Parameter.unit.format(**units)`
    ranges: Mapping[str, tuple[float, float]]  # by `Parameter.range`
    output_raises_pv: bool
    starting_gains: tuple[float, float, float] | None  # kp, ti, td; None until it is tuned
    setpoint_source: Literal["operator", "plc", "cascade"]
    group: str | None = None  # of the loops that it is coupled to
    knows_mode: bool = True  # False where the PLC has the output and does not tell its mode


@dataclass(frozen=True)
class Extra:
    """A command that this daemon has beside the table's, such as the demo's upsets."""

    name: str
    loop: str
    description: str
    range: tuple[float, float] | None = None  # of its value, if it takes one
    role: Role = Role.OPERATOR


@dataclass(frozen=True)
class Description:
    """The first message, sent again whenever it changes. A row may then name another loop."""

    loops: tuple[LoopInfo, ...]
    extras: tuple[Extra, ...] = ()
    started: float = 0.0
    # By loop, what it has learned of its signals. Each event named "signals" replaces one.
    signals: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Samples:
    """Every tick since the last such message, oldest first. A gateway that lags loses some."""

    rows: NDArray[Any]  # of SAMPLE


@dataclass(frozen=True)
class Alarm:
    """An alarm's whole state, sent at each change. It is over once inactive and acknowledged."""

    loop: str | None  # None for the daemon's own
    kind: AlarmKind
    severity: Severity
    text: str
    active: bool
    acknowledged: bool
    since: float

    @property
    def name(self) -> str:
        return str(self.kind.name).lower()


EventKey: TypeAlias = tuple[float, str | None, str]


@dataclass(frozen=True)
class Event:
    """One line of the record. Those of source "command" are the audit trail, refusals included."""

    time: float
    loop: str | None
    source: Literal["command", "learner", "alarm", "daemon"]
    name: str  # of the command, the decision's kind or the alarm
    text: str
    author: str = ""
    old: float | str | None = None
    new: float | str | None = None
    ok: bool = True

    @property
    def key(self) -> EventKey:
        """The same in a copy that was sent twice or read from the history."""
        return self.time, self.loop, self.text.encode(errors="replace").decode()


@dataclass(frozen=True)
class LinkHealth:
    name: str
    problem: str  # empty while it is connected
    connections: int


@dataclass(frozen=True)
class Health:
    """Sent every second, so its absence means that the control process is gone or stuck."""

    time: float
    links: tuple[LinkHealth, ...]
    learner_backlog: int
    pids: Mapping[str, int | None]  # control, gateway, learner
    tasks: Mapping[str, int]  # of asyncio: control, gateway


Value: TypeAlias = float | str | Mapping[str, float] | None


@dataclass(frozen=True)
class Command:
    """Writes a parameter or calls an action. Its sender has checked the author's role."""

    loop: str | None  # None only to acknowledge the daemon's own alarms
    name: str
    value: Value = None  # a choice by its name or its index
    author: str = ""


class Outcome(StrEnum):
    DONE = "done"
    UNKNOWN = "unknown"  # no such loop or command
    WRONG_TYPE = "wrong_type"
    OUT_OF_RANGE = "out_of_range"
    REFUSED = "refused"  # not in this mode, authority or state
    UNAVAILABLE = "unavailable"  # the control process did not answer


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    text: str

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.DONE


@dataclass(frozen=True)
class Detail:
    """What is too large or too slow to send with every sample."""

    loop: str
    last_decision: str
    autotune: str  # the stage of one that is running, else empty
    schedule: tuple[tuple[float, float, float, float], ...]  # pv, kp, ti, td
    # The last move beside the model's prediction: seconds, measured, predicted, output.
    model_check: Mapping[str, list[float]] = field(default_factory=dict)
    checked: float | None = None  # when
    schedule_at_rest: tuple[tuple[float, float, float, float], ...] = ()  # with no error


@dataclass(frozen=True)
class Ask:
    """From the gateway: a command, or the name of a loop whose `Detail` is wanted."""

    number: int
    question: Command | str


@dataclass(frozen=True)
class Answer:
    number: int
    answer: Result | Detail | None


@dataclass(frozen=True)
class Pulse:
    """From the gateway, every second. One that falls silent is replaced."""

    ready: bool
    tasks: int = 0
    problem: str = ""  # what it goes on without
    failure: str = ""  # why it is about to exit


@dataclass(frozen=True)
class Recorded:
    """From the gateway: these rows of the audit trail are on the disk."""

    keys: tuple[EventKey, ...]


@dataclass(frozen=True)
class Diagnosis:
    """What `pidnn assess` would say of a loop's last hours."""

    cause: str
    confidence: float
    evidence: str
    action: str


@dataclass(frozen=True)
class Diagnosed:
    """From the gateway, for `pidnn status`: those that it has just worked out, by loop."""

    diagnoses: Mapping[str, Diagnosis]


Message: TypeAlias = Description | Samples | Alarm | Event | Health


def finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: finite(it) for key, it in value.items()}
    return [finite(it) for it in value] if isinstance(value, list | tuple) else value


def joined(batches: list[NDArray[Any]]) -> NDArray[Any]:
    """Samples end to end. np.concatenate is slow, since it compares fields for each batch."""
    return np.frombuffer(b"".join(batch.view(np.uint8).data for batch in batches), SAMPLE)
