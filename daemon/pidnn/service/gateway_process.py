"""Keeping the gateway's process alive and fed. Nothing that it does can hold up a tick."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.interface.channel import Channel
from pidnn.interface.client import Gateway, GatewayStart
from pidnn.interface.messages import (
    SAMPLE,
    Answer,
    Ask,
    Command,
    Detail,
    Event,
    Message,
    Pulse,
    Result,
    Samples,
)
from pidnn.interface.parameters import AlarmKind
from pidnn.service.journal import Journal

FLUSH_INTERVAL = 0.05  # s
MOST_BACKLOG = 8 << 20  # bytes that a slow gateway may leave unread
MOST_EVENTS = 10_000  # kept for a gateway that is away
PULSES_TO_STORE = 10
HUNG_AFTER, HUNG_AT_START_AFTER = 15.0, 120.0  # s without a pulse
FIRST_RESTART, SLOWEST_RESTART = 0.5, 30.0  # s
EXIT_PATIENCE = 3.0  # s


class GatewayProcess:
    def __init__(
        self,
        gateway: Gateway,
        journal: Journal,
        introduction: Callable[[], Iterable[Message]],
        answer: Callable[[Command | str], Awaitable[Result | Detail | None]],
    ) -> None:
        """`introduction` gives what a new gateway must know first."""
        self._gateway, self._journal = gateway, journal
        self._introduction, self._answer = introduction, answer
        self.pid: int | None = None
        self.tasks = 0
        self.ready = asyncio.Event()
        self._channel: Channel | None = None
        self._samples: list[bytes] = []
        self._events: deque[Event] = deque(maxlen=MOST_EVENTS)
        # What was sent in each of its last pulses, and may not be on the disk yet.
        self._sent: deque[list[Event]] = deque([[]], maxlen=PULSES_TO_STORE)

    def publish(self, samples: NDArray[Any]) -> None:
        if self._channel is not None and self._channel.backlog < MOST_BACKLOG:
            self._samples.append(samples.tobytes())

    def tell(self, message: Message) -> None:
        """Events wait for a gateway that is away. A new one is told all else afresh."""
        if isinstance(message, Event):
            self._events.append(message)
        elif self._channel is not None and self._channel.backlog < 2 * MOST_BACKLOG:
            self._flush(self._channel)  # samples must not overtake a change of description
            self._channel.send(message)

    def _flush(self, channel: Channel) -> None:
        if self._samples:
            channel.send(Samples(np.frombuffer(b"".join(self._samples), SAMPLE)))
            self._samples.clear()
        while self._events and self.ready.is_set() and channel.backlog < MOST_BACKLOG:
            self._sent[-1].append(event := self._events.popleft())
            channel.send(event)

    async def keep_running(self, start: GatewayStart) -> None:
        """Until cancelled."""
        delay = FIRST_RESTART
        while True:
            began = time.monotonic()
            try:
                reason = await self._run_once(start)
            except OSError as error:
                reason = f"its process cannot start: {error.strerror}"
            self._journal.raise_alarm(None, AlarmKind.GATEWAY, reason)
            delay = FIRST_RESTART if time.monotonic() - began > SLOWEST_RESTART else delay
            await asyncio.sleep(delay)
            delay = min(2 * delay, SLOWEST_RESTART)

    async def _run_once(self, start: GatewayStart) -> str:
        ours, theirs = socket.socketpair()
        with theirs:
            channel = await Channel.over(ours)
            command = "-P", "-m", "pidnn.interface.gateway_main", str(theirs.fileno())
            with contextlib.ExitStack() as unless_started:
                unless_started.callback(channel.close)
                process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    *command,
                    stdin=asyncio.subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
                unless_started.pop_all()
        self.pid, self._channel = process.pid, channel
        for message in ((self._gateway, start), *self._introduction()):
            channel.send(message)
        feeding = asyncio.create_task(self._feed(channel))
        try:
            return await self._listen(channel)
        except TimeoutError:
            os.kill(process.pid, signal.SIGKILL)
            self.ready.clear()
            return "its process hung, and is being replaced"
        finally:
            feeding.cancel()
            self._flush(channel)
            patience = EXIT_PATIENCE if self.ready.is_set() else 0.0
            self.pid = self._channel = None
            self.ready.clear()
            for events in reversed(self._sent):  # its successor stores those that are missing
                self._events.extendleft(reversed(events))
                events.clear()
            with contextlib.suppress(OSError, TimeoutError):
                channel.finish()
                await asyncio.wait_for(process.wait(), patience)
            channel.close()
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
                await process.wait()

    async def _feed(self, channel: Channel) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL)
            self._flush(channel)

    async def _listen(self, channel: Channel) -> str:
        """Returns why the gateway ended."""
        while True:
            try:
                async with asyncio.timeout(
                    HUNG_AFTER if self.ready.is_set() else HUNG_AT_START_AFTER
                ):
                    message: Ask | Pulse = await channel.receive()
            except EOFError:
                return "its process ended, and is being restarted"
            if isinstance(message, Ask):
                channel.send(Answer(message.number, await self._answer(message.question)))
                await asyncio.sleep(0)  # a queue of questions must let a tick in between
            elif message.failure:
                return message.failure
            elif message.ready:
                self.tasks = message.tasks
                self._sent.append([])
                self.ready.set()
                if message.problem:
                    self._journal.raise_alarm(None, AlarmKind.GATEWAY, message.problem)
                else:
                    self._journal.clear_alarm(None, AlarmKind.GATEWAY)
