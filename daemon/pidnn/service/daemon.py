"""The control process: it owns the links, the loops and the one way to command them."""

import asyncio
import contextlib
import gc
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pidnn.control.schedule import gain_schedule
from pidnn.errors import PidnnError
from pidnn.interface.client import Gateway, GatewayStart
from pidnn.interface.messages import (
    SAMPLE,
    Alarm,
    Command,
    Description,
    Detail,
    Event,
    Extra,
    Health,
    LinkHealth,
    Message,
    Outcome,
    Result,
    Samples,
)
from pidnn.interface.parameters import AlarmKind
from pidnn.learn.job import warm_up
from pidnn.service.commands import HANDLERS, CommandError, acknowledge, number, present_value
from pidnn.service.config import Config
from pidnn.service.gateway_process import GatewayProcess
from pidnn.service.journal import Journal
from pidnn.service.local_server import serving
from pidnn.service.loop import Loop
from pidnn.service.notify import Notifier
from pidnn.service.roster import Roster
from pidnn.service.store import Store

ExtraHandler: TypeAlias = Callable[[float | None], Awaitable[str]]

SAVE_PATIENCE = 1.0  # s that a command's answer waits for the disk
SAVE_CHANGES_EVERY = 10.0  # s
FIRST_TICK_PATIENCE = 1.0  # s that the gateway's start waits, to leave control the processor
LONGEST_AUDITED = 80  # characters of a value that a stranger typed


@dataclass(frozen=True)
class Source:
    """The configuration's file, and how to read it again."""

    path: Path
    read: Callable[[], Config]


class Daemon:
    def __init__(
        self, config: Config, store: Store, learner: Executor, gateway: Gateway | None
    ) -> None:
        self.config, self.journal = config, Journal()
        self.extras: dict[Extra, ExtraHandler] = {}
        self.ready = asyncio.Event()
        self._store, self.learner = store, learner
        self._started = self.configured_at = time.time()
        self.source: Source | None = None
        self._notifier = Notifier()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reloading = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self.gateway = gateway and GatewayProcess(
            gateway, self.journal, self._introduce, self._answer
        )
        self._gateway_task: asyncio.Task[None] | None = None
        self.roster = Roster(self.journal, store, learner, self.spawn)
        self.journal.listeners.append(self._tell_gateway)
        if self.gateway is not None:
            self.roster.watchers.append(self.gateway.publish)

    @property
    def loops(self) -> Mapping[str, Loop]:
        return self.roster.loops

    @property
    def ticking(self) -> bool:
        return not any(group.stuck for group in self.roster.groups)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task whose failure stops the daemon in good order, for its supervisor to restart."""

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._ended.done():
                self._ended.set_exception(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    async def run(self) -> None:
        """Until `stop`."""
        try:
            await self.roster.arrange(self.config)
            async with serving(self, self._store.folder):
                self.spawn(self._keep_house())
                await self._ended
        finally:
            self._notifier.send("STOPPING=1")
            async with self._reloading:
                await self.roster.dismiss()
            await self._store.flushed(5 * SAVE_PATIENCE)
            self.journal.record(None, "daemon", "stop", "Stopped.")
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def reload(self) -> Result:
        """Loops whose configuration is unchanged go on as they were."""
        async with self._reloading:
            if self._ended.done() or self.source is None:
                return Result(Outcome.UNAVAILABLE, "this daemon cannot reload now")
            self._notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            began = time.time()
            try:
                config = await asyncio.to_thread(self.source.read)
                for key in ("state_dir", "learner"):
                    if getattr(config, key) != getattr(self.config, key):
                        raise PidnnError(f"a change of {key} needs a restart")
            except Exception as error:  # nothing in a file may stop the loops that run
                self.journal.raise_alarm(None, AlarmKind.CONFIGURATION, str(error))
                result = Result(Outcome.REFUSED, f"nothing has changed: {error}")
            else:
                result, self.configured_at = Result(Outcome.DONE, await self._adopt(config)), began
            self._notifier.send("READY=1")
            return result

    async def _adopt(self, config: Config) -> str:
        before, self.config = self.config, config
        text = f"Reloaded: {await self.roster.arrange(config)}."
        self._tell_gateway(self._description())
        self.journal.clear_alarm(None, AlarmKind.CONFIGURATION)
        self.journal.record(None, "daemon", "reload", text)
        if config.gateway != before.gateway and self._gateway_task is not None:
            self._gateway_task.cancel()
            await asyncio.wait([self._gateway_task])
            self._start_gateway()
        return text

    def _start_gateway(self) -> None:
        if self.gateway is not None:
            start = GatewayStart(self.config.gateway, self._store.folder)
            self._gateway_task = self.spawn(self.gateway.keep_running(start))

    async def _keep_house(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_TICK_PATIENCE):
                for group in self.roster.groups:
                    await group.ticked.wait()
        gc.freeze()  # a full collection over all that was imported would cost several ticks
        self.journal.record(None, "daemon", "start", f"Running {', '.join(self.loops)[:200]}.")
        self._notifier.send("READY=1", f"STATUS=Loops running: {len(self.loops)}")
        self.ready.set()
        self._start_gateway()
        if any(loop.learning for loop in self.config.loops.values()):
            self.spawn(self._warm_up_learner())
        save_changes_at = 0.0
        while True:
            if self._notifier.watchdog_time and self.ticking:
                self._notifier.send("WATCHDOG=1")
            for kind, part in ((AlarmKind.DISK, self._store), (AlarmKind.CLUSTER, self.learner)):
                if problem := getattr(part, "problem", ""):
                    self.journal.raise_alarm(None, kind, problem)
                else:
                    self.journal.clear_alarm(None, kind)
            if time.monotonic() > save_changes_at:
                save_changes_at = time.monotonic() + SAVE_CHANGES_EVERY
                for loop in self.loops.values():
                    loop.memory.save_if_changed()
            self._tell_gateway(self.health())
            await asyncio.sleep(min(1.0, self._notifier.watchdog_time / 3 or 1.0))

    async def _warm_up_learner(self) -> None:
        try:
            await asyncio.wrap_future(self.learner.submit(warm_up))
        except Exception as error:  # each later job tries again
            self.journal.record(
                None, "daemon", "learner", f"The learner failed: {error}.", ok=False
            )
        else:
            self.journal.record(None, "daemon", "learner", "The learner is ready.")

    def health(self) -> Health:
        links = self.roster.links.values()
        pids = {"control": os.getpid(), "gateway": self.gateway.pid if self.gateway else None}
        return Health(
            time.time(),
            tuple(LinkHealth(link.name, link.problem, link.connections) for link in links),
            getattr(self.learner, "backlog", 0),
            pids | {"learner": getattr(self.learner, "pid", None)},
            {
                "control": len(asyncio.all_tasks()),
                "gateway": self.gateway.tasks if self.gateway else 0,
            },
        )

    def _description(self) -> Description:
        loops = tuple(loop.info for loop in self.loops.values())
        return Description(loops, tuple(self.extras), self._started)

    def _introduce(self) -> Iterator[Message]:
        yield self._description()
        if latest := [loop.sample for loop in self.loops.values() if loop.sample["ticks"]]:
            yield Samples(np.array(latest, SAMPLE))  # a slow loop's next one may be minutes away
        yield from self.journal.alarms.values()

    def _tell_gateway(self, message: Event | Alarm | Health | Description) -> None:
        if self.gateway is not None:
            self.gateway.tell(message)
            if isinstance(message, Event) and message.name == "starting_gains":
                self.gateway.tell(self._description())

    async def _answer(self, question: Command | str) -> Result | Detail | None:
        if isinstance(question, Command):
            return await self.submit(question)
        if (loop := self.loops.get(question)) is None:
            return None
        supervisor = loop.learning.supervisor
        check = supervisor.model_check if supervisor else None
        return Detail(
            loop.name,
            loop.learning.last_decision,
            loop.experiment.stage if loop.experiment else "",
            tuple(astuple(row) for row in gain_schedule(loop.record)) if loop.gains else (),
            {name: values.tolist() for name, values in vars(check).items()} if check else {},
        )

    async def submit(self, command: Command) -> Result:
        """Check a command, apply it between two steps, and put it on record with its author.

        It is answered once a restart would not lose it.
        """
        loop = self.loops.get(command.loop or "")
        old = present_value(loop, command.name) if loop else None
        try:
            result = Result(Outcome.DONE, await self._apply(command, loop))
        except CommandError as error:
            result = Result(error.outcome, str(error))
        new = present_value(loop, command.name) if loop and result.ok else None
        if new is None and command.value is not None:
            new = str(command.value)[:LONGEST_AUDITED]
        text = result.text if result.ok else f"Refused: {result.text}."
        details = {"author": command.author, "old": old, "new": new, "ok": result.ok}
        name = command.name[:LONGEST_AUDITED]
        self.journal.record(loop.name if loop else None, "command", name, text, **details)
        if result.ok and loop is not None:
            loop.memory.save()
            await self._store.flushed(SAVE_PATIENCE)
        return result

    async def _apply(self, command: Command, loop: Loop | None) -> str:
        if self._ended.done():
            raise CommandError(Outcome.UNAVAILABLE, "the daemon is stopping")
        if command.loop is None and command.name == "acknowledge":
            return acknowledge(self.journal, None, command.value)
        if loop is None:
            known = ", ".join(list(self.loops)[:20])
            raise CommandError(Outcome.UNKNOWN, f"there is no such loop; there is {known}")
        if command.name in HANDLERS:
            return HANDLERS[command.name](loop, command.value)
        for extra, handler in self.extras.items():
            if (extra.loop, extra.name) == (loop.name, command.name):
                return await handler(extra.range and number(extra.name, command.value, extra.range))
        known = ", ".join(HANDLERS).replace("_", "-")
        raise CommandError(Outcome.UNKNOWN, f"the commands are {known}")
