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
    Description,
    Detail,
    Diagnosed,
    Diagnosis,
    Event,
    EventKey,
    Message,
    Pulse,
    Recorded,
    Result,
    Samples,
)
from pidnn.interface.parameters import AlarmKind
from pidnn.service.children.backlog import PULSES_TO_STORE, SampleBacklog
from pidnn.service.journal import Journal

FLUSH_INTERVAL = 0.05  # s
MOST_BACKLOG = 8 << 20  # bytes that a slow gateway may leave unread
MOST_EVENTS = 10_000  # kept for a gateway that is away
HUNG_AFTER, HUNG_AT_START_AFTER = 15.0, 120.0  # s without a pulse
FIRST_RESTART, SLOWEST_RESTART = 0.5, 30.0  # s
EXIT_TIMEOUT = 3.0  # s


class GatewayProcess:
    def __init__(
        self,
        gateway: Gateway,
        journal: Journal,
        introduction: Callable[[NDArray[Any]], Iterable[Message]],
        answer: Callable[[Command | str], Awaitable[Result | Detail | None]],
        recorded: Callable[[Iterable[EventKey]], None],
    ) -> None:
        """`introduction` gives what a new gateway must know first, from the samples it missed."""
        self._gateway, self._journal = gateway, journal
        self._introduction, self._answer, self._recorded = introduction, answer, recorded
        self.pid: int | None = None
        self.tasks = 0
        self.diagnoses: dict[str, Diagnosis] = {}
        self.ready = asyncio.Event()
        self._channel: Channel | None = None
        self._samples: list[bytes] = []
        self._backlog = SampleBacklog()
        self._rows: dict[int, str] = {}  # the loops that the backlog's rows stand for
        self._replies: set[asyncio.Task[None]] = set()
        self._events: deque[Event] = deque(maxlen=MOST_EVENTS)
        # What was sent in each of its last pulses, and may not be on the disk yet.
        self._sent: deque[list[Event]] = deque([[]], maxlen=PULSES_TO_STORE)

    def publish(self, samples: NDArray[Any]) -> None:
        self._backlog.add(batch := samples.tobytes())
        if self._channel is not None and self._channel.backlog < MOST_BACKLOG:
            self._samples.append(batch)

    def tell(self, message: Message) -> None:
        """Events wait for a gateway that is away. A new one is told all else afresh."""
        if isinstance(message, Description):
            rows = {loop.row: loop.name for loop in message.loops}
            if not self._rows.items() <= rows.items():
                self._backlog = SampleBacklog()
            self._rows, names = rows, set(rows.values())
            self.diagnoses = {name: it for name, it in self.diagnoses.items() if name in names}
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
        missed = np.frombuffer(self._backlog.joined(), SAMPLE)
        for message in ((self._gateway, start), *self._introduction(missed)):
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
            timeout = EXIT_TIMEOUT if self.ready.is_set() else 0.0
            self.pid = self._channel = None
            self.diagnoses = {}
            self.ready.clear()
            for events in reversed(self._sent):  # its successor stores those that are missing
                self._events.extendleft(reversed(events))
                events.clear()
            with contextlib.suppress(OSError, TimeoutError):
                channel.finish()
                await asyncio.wait_for(process.wait(), timeout)
            channel.close()
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
                await process.wait()

    async def _feed(self, channel: Channel) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL)
            self._flush(channel)

    async def _reply(self, channel: Channel, ask: Ask) -> None:
        channel.send(Answer(ask.number, await self._answer(ask.question)))

    async def _listen(self, channel: Channel) -> str:
        """Returns why the gateway ended."""
        while True:
            try:
                async with asyncio.timeout(
                    HUNG_AFTER if self.ready.is_set() else HUNG_AT_START_AFTER
                ):
                    message: Ask | Pulse | Recorded | Diagnosed = await channel.receive()
            except EOFError:
                return "its process ended, and is being restarted"
            if isinstance(message, Ask):
                # An answer that waits for the disk must not hold up the next command.
                self._replies.add(reply := asyncio.create_task(self._reply(channel, message)))
                reply.add_done_callback(self._replies.discard)
                await asyncio.sleep(0)  # a queue of questions must let a tick in between
            elif isinstance(message, Recorded):
                self._recorded(message.keys)
            elif isinstance(message, Diagnosed):
                self.diagnoses |= message.diagnoses
            elif message.failure:
                return message.failure
            elif message.ready:
                self.tasks = message.tasks
                self._sent.append([])
                self._backlog.pulse()
                self.ready.set()
                if message.problem:
                    self._journal.raise_alarm(None, AlarmKind.GATEWAY, message.problem)
                else:
                    self._journal.clear_alarm(None, AlarmKind.GATEWAY)
