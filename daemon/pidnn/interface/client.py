"""The gateway's end of its channel to the control process."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pidnn.config.gateway import GatewaySettings
from pidnn.interface.channel import Channel
from pidnn.interface.messages import (
    Answer,
    Ask,
    Command,
    Detail,
    Diagnosed,
    Diagnosis,
    EventKey,
    Message,
    Outcome,
    Pulse,
    Recorded,
    Result,
)

ANSWER_TIMEOUT = 10.0  # s
MOST_OPEN_QUESTIONS = 16  # more wait here, so that no crowd of clients can crowd out the tick


@dataclass(frozen=True)
class GatewayStart:
    settings: GatewaySettings
    state_dir: Path


class ControlClient:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[Any]] = {}
        self._room = asyncio.Semaphore(MOST_OPEN_QUESTIONS)
        self._ready, self._problem = False, ""

    async def messages(self) -> AsyncIterator[Message]:
        """Ends when the daemon stops. Answers arrive only while somebody iterates this."""
        while True:
            try:
                message = await self._channel.receive()
            except EOFError:
                return
            if not isinstance(message, Answer):
                yield message
            elif (waiting := self._open.get(message.number)) and not waiting.done():
                waiting.set_result(message.answer)

    def ready(self, problem: str = "") -> None:
        """Call it once the servers listen. A problem is an alarm until a call without one."""
        self._ready, self._problem = True, problem
        self._send_pulse()

    def _send_pulse(self) -> None:
        self._channel.send(Pulse(self._ready, len(asyncio.all_tasks()), self._problem))

    def recorded(self, keys: tuple[EventKey, ...]) -> None:
        """The control process keeps each row of the audit trail until it hears this."""
        if keys:
            self._channel.send(Recorded(keys))

    def diagnosed(self, diagnoses: dict[str, Diagnosis]) -> None:
        if diagnoses:
            self._channel.send(Diagnosed(diagnoses))

    async def submit(self, command: Command) -> Result:
        result: Result | None = await self._ask(command)
        return result or Result(Outcome.UNAVAILABLE, "the control process did not answer")

    async def detail(self, loop: str) -> Detail | None:
        detail: Detail | None = await self._ask(loop)
        return detail

    async def _ask(self, question: Command | str) -> Any:
        number = next(self._numbers)
        self._open[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT), self._room:
                self._channel.send(Ask(number, question))
                return await self._open[number]
        except TimeoutError:
            return None
        finally:
            del self._open[number]

    async def pulse(self) -> None:
        while True:
            self._send_pulse()
            await asyncio.sleep(1)


# It serves until `messages()` ends. A PidnnError that it raises becomes the text of an alarm.
Gateway: TypeAlias = Callable[[GatewayStart, ControlClient], Awaitable[None]]
