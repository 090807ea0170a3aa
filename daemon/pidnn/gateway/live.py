"""The present state of every loop."""

import asyncio
import contextlib
import math
import time
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from pidnn.interface.messages import (
    SAMPLE,
    Alarm,
    Description,
    Diagnosis,
    Event,
    Extra,
    Health,
    LoopInfo,
    Message,
    Samples,
)
from pidnn.interface.parameters import AlarmKind, Mode

SILENCE = 3.0  # s without news, after which values are stale
LATE_PERIODS = 2  # that a slow loop gets on top of that
ECHO_TIMEOUT = 0.5  # s
FIELDS = tuple(SAMPLE.names or ())
FROM_THE_DEVICE = ("pv", "applied", "output")

Sample: TypeAlias = dict[str, Any]


class Quality(StrEnum):
    GOOD = "good"
    OVER_RANGE = "over_range"
    UNKNOWN = "unknown"  # there is no such value yet, as of a model before the first move
    SENSOR = "sensor"
    LINK = "link"
    STALE = "stale"


def quality(sample: Sample, name: str) -> Quality:
    """Of one value in a sample that is not stale."""
    no_pv, alarms = math.isnan(sample["pv"]), sample["alarms"]
    # The alarm lingers a little after the link is back.
    if name in FROM_THE_DEVICE and no_pv and alarms & AlarmKind.LINK.value:
        return Quality.LINK
    if math.isnan(sample[name]):
        return Quality.SENSOR if name == "pv" else Quality.UNKNOWN
    if name == "pv" and alarms & AlarmKind.OVER_RANGE.value:
        return Quality.OVER_RANGE
    return Quality.GOOD


class Live:
    def __init__(self) -> None:
        self.loops: dict[str, LoopInfo] = {}
        self.signals: dict[str, str] = {}  # what each loop has learned of them, in words
        self.diagnoses: dict[str, Diagnosis] = {}
        self.extras: tuple[Extra, ...] = ()
        self.alarms: dict[str | None, dict[AlarmKind, Alarm]] = {}  # active or unacknowledged
        self.health: Health | None = None
        self._newest = np.zeros(0, SAMPLE)
        self._sampled = np.zeros(0)  # when each row arrived, on the monotonic clock
        self._heard = time.monotonic()
        self._last_command = 0.0
        self._commanded = asyncio.Event()

    def hear(self, message: Message) -> None:
        self._heard = time.monotonic()
        match message:
            case Samples(rows):
                self._newest[rows["loop"]] = rows  # of equal rows, the last is kept
                self._sampled[rows["loop"]] = self._heard
            case Description():
                self._describe(message)
            case Alarm():
                alarms = self.alarms.setdefault(message.loop, {})
                alarms[message.kind] = message
                if message.acknowledged and not message.active:
                    del alarms[message.kind]
            case Health():
                self.health = message
            case Event(source="command"):
                self._echo(message)
            case Event(source="learner", name="signals", loop=str(name)):
                self.signals[name] = message.text

    def _describe(self, description: Description) -> None:
        size = max((loop.row for loop in description.loops), default=0) + 1
        newest, sampled = np.zeros(size, SAMPLE), np.full(size, -np.inf)
        for loop in description.loops:
            if before := self.loops.get(loop.name):
                newest[loop.row] = self._newest[before.row]
                sampled[loop.row] = self._sampled[before.row]
        self._newest, self._sampled, self.extras = newest, sampled, description.extras
        self.loops = {loop.name: loop for loop in description.loops}
        self.signals = dict(description.signals)
        self.diagnoses = {name: it for name, it in self.diagnoses.items() if name in self.loops}

    def _echo(self, event: Event) -> None:
        """A slow loop must show a new value before its next tick."""
        if event.ok and (loop := self.loops.get(event.loop or "")):
            newest = self._newest[loop.row]
            if event.time > newest["time"]:
                if event.name in ("setpoint", "manual_output") and isinstance(event.new, float):
                    newest[event.name] = event.new
                elif event.name == "mode" and newest["mode"] != Mode.TRACK:
                    newest["mode"] = Mode[str(event.new).upper()]
        self._last_command = event.time
        self._commanded.set()

    async def caught_up(self, sent: float) -> None:
        """Until a command that was sent at that time shows in what is read."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ECHO_TIMEOUT):
                while self._last_command < sent:
                    self._commanded.clear()
                    await self._commanded.wait()

    @property
    def silent(self) -> bool:
        """The control process is gone or stuck."""
        return time.monotonic() - self._heard > SILENCE

    def stale(self, loop: LoopInfo) -> bool:
        age = time.monotonic() - float(self._sampled[loop.row])
        return age > SILENCE + LATE_PERIODS * loop.period or self.silent

    def sample(self, loop: LoopInfo) -> Sample | None:
        """The newest, however old. None before the first."""
        if self._sampled[loop.row] == -np.inf:
            return None
        return dict(zip(FIELDS, self._newest[loop.row].item(), strict=True))

    def alarms_of(self, loop: str | None) -> list[Alarm]:
        return list(self.alarms.get(loop, {}).values())
