"""The control process: it owns the links, the loops and the one way to command them."""

import asyncio
import contextlib
import gc
import json
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import structlog
from numpy.typing import NDArray

from pidnn.config.schema import Config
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
    joined,
)
from pidnn.interface.parameters import AlarmKind
from pidnn.learn.job import warm_up
from pidnn.service.children.gateway_process import GatewayProcess
from pidnn.service.commands import HANDLERS, CommandError, acknowledge, number, present_value
from pidnn.service.journal import Journal
from pidnn.service.local_server import serving
from pidnn.service.loops.loop import Loop
from pidnn.service.notify import Notifier
from pidnn.service.roster import Roster
from pidnn.service.state.edits import take_edits
from pidnn.service.state.kept_alarms import keep_alarms
from pidnn.service.state.store import DAEMON, Store
from pidnn.service.status_report import status_report

ExtraHandler: TypeAlias = Callable[[float | None], Awaitable[str]]

SAVE_TIMEOUT = 3.0  # s that a command's answer waits for the disk
LAST_SAVE_TIMEOUT = 5.0  # s that a stop does
SAVE_CHANGES_EVERY = 10.0  # s
FIRST_TICK_TIMEOUT = 1.0  # s that the gateway's start waits, to leave control the processor
LONGEST_AUDITED = 80  # characters of a value that a stranger typed
EDITS_BETWEEN_YIELDS = 20  # the audit rows of a large reload must let ticks in between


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
        self._start_audited = False
        self._tasks: set[asyncio.Task[None]] = set()
        self.gateway = gateway and GatewayProcess(
            gateway, self.journal, self._introduce, self._answer, store.recorded
        )
        self._gateway_task: asyncio.Task[None] | None = None
        self.roster = Roster(self.journal, store, learner, self.spawn)
        self.journal.listeners += [self._keep_audit, self._tell_gateway]
        keep_alarms(self.journal, store, config.loops)
        if store.marks.crashed:
            self.journal.raise_alarm(None, AlarmKind.CRASH)
        store.marks.set_running(True)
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

    async def ask_to_stop(self, author: str) -> Result:
        """As `stop`, once it is on record."""
        text = "The daemon stops."
        self.journal.record(None, "command", "stop", text, author=author)
        text = await self._once_saved(None, text)
        self.stop()
        return Result(Outcome.DONE, text)

    async def run(self) -> None:
        """Until `stop`."""
        in_order = False
        try:
            await self.roster.arrange(self.config)
            self._tell_gateway(self._description())
            async with serving(self._reply, self._store.folder):
                self.spawn(self._keep_house())
                await self._ended
            in_order = True
        except PidnnError:  # it could not start, and says why
            in_order = not self.ready.is_set()
            raise
        finally:
            await self.shut_down(in_order)

    async def shut_down(self, in_order: bool) -> None:
        """Unless it is `in_order`, the next start raises an alarm."""
        self._notifier.send("STOPPING=1")
        async with self._reloading:
            await self.roster.dismiss()
        saved = await self._store.flushed(LAST_SAVE_TIMEOUT)
        # On a full disk, the mark is all that can carry an earlier crash's alarm to the next start.
        if in_order and (saved or not self.journal.is_active(None, AlarmKind.CRASH)):
            self._store.marks.set_running(False)
        self.journal.record(None, "daemon", "stop", "Stopped.")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def reload(self, author: str = "SIGHUP") -> Result:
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
                result = Result(Outcome.DONE, await self._adopt(config, author))
                self.configured_at = began
            self._notifier.send("READY=1")
            text = result.text if result.ok else f"Refused: {result.text}."
            self.journal.record(None, "command", "reload", text, author=author, ok=result.ok)
        return Result(result.outcome, await self._once_saved(None, text)) if result.ok else result

    async def _audit_edits(self, name: str, author: str) -> None:
        edits = await asyncio.to_thread(take_edits, self.config, self._store)
        for count, edit in enumerate(edits, 1):
            change = {"author": author, "old": edit.old, "new": edit.new}
            self.journal.record(edit.loop, "command", name, edit.text, **change)
            if count % EDITS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)

    async def _audit_edits_at_start(self) -> None:
        """Once, and before the first reload, which is compared with what this one keeps."""
        if not self._start_audited:
            self._start_audited = True
            await self._audit_edits("edit", "an edit before the start")

    async def _adopt(self, config: Config, author: str) -> str:
        await self._audit_edits_at_start()
        before, self.config = self.config, config
        text = f"Reloaded: {await self.roster.arrange(config)}."
        self._tell_gateway(self._description())
        self.journal.clear_alarm(None, AlarmKind.CONFIGURATION)
        await self._audit_edits("reload", author)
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
            async with asyncio.timeout(FIRST_TICK_TIMEOUT):
                for group in self.roster.groups:
                    await group.ticked.wait()
        gc.freeze()  # a full collection over all that was imported would cost several ticks
        self.journal.record(None, "daemon", "start", f"Running {', '.join(self.loops)[:200]}.")
        self._notifier.send("READY=1", f"STATUS=Loops running: {len(self.loops)}")
        self.ready.set()
        self._start_gateway()
        if any(loop.learning for loop in self.config.loops.values()):
            self.spawn(self._warm_up_learner())
        async with self._reloading:
            await self._audit_edits_at_start()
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
                    try:
                        loop.save_if_changed()
                    except Exception as error:
                        loop.report_fault(error)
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
        words = ((name, loop.learning.signals.text) for name, loop in self.loops.items())
        signals = {name: text for name, text in words if text}
        return Description(loops, tuple(self.extras), self._started, signals)

    def _introduce(self, missed: NDArray[Any]) -> Iterator[Message]:
        """The historian passes over the rows and samples that it has already."""
        yield self._description()
        yield from self._store.audit.rows
        # A slow loop's next sample may be minutes away.
        if latest := [loop.sample for loop in self.loops.values() if loop.sample["ticks"]]:
            yield Samples(joined([missed, np.array(latest, SAMPLE)]))
        yield from self.journal.alarms.values()

    def _keep_audit(self, message: Event | Alarm) -> None:
        if isinstance(message, Event) and message.source == "command":
            self._store.record(message)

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
        in_upset, at_rest = (
            tuple(map(astuple, gain_schedule(loop.record, error=it))) if loop.gains else ()
            for it in (0.1, 0.0)
        )
        return Detail(
            loop.name,
            loop.learning.last_decision,
            loop.experiment.stage if loop.experiment else "",
            in_upset,
            {name: values.tolist() for name, values in vars(check).items()} if check else {},
            loop.learning.checked,
            at_rest,
        )

    async def _reply(self, request: dict[str, Any], author: str) -> str:
        """To the command line."""
        wanted = None if request.get("loop") is None else str(request["loop"])
        if "reload" in request:  # a client that gives up must not leave it half done
            return json.dumps(asdict(await asyncio.shield(self.spawn(self.reload(author)))))
        if "stop" in request:
            return json.dumps(asdict(await self.ask_to_stop(author)))
        if "command" in request:
            command = Command(wanted, str(request["command"]), request.get("value"), author)
            return json.dumps(asdict(await self.submit(command)))
        shown = (
            it for it in self.journal.alarms.values() if not wanted or it.loop in (None, wanted)
        )
        whole = asdict(self.health()) | {"ticking": self.ticking}
        whole["alarms"] = [vars(alarm) | {"kind": alarm.name} for alarm in shown]
        if self.source is not None:
            whole["configuration"] = {"path": str(self.source.path), "read": self.configured_at}
        diagnoses = self.gateway.diagnoses if self.gateway else {}
        return await status_report(whole, self.loops, diagnoses, wanted)

    async def submit(self, command: Command) -> Result:
        """Check a command, apply it between two steps, and put it on record with its author.

        It is answered once a restart would lose neither it nor its record, or else says so.
        """
        loop = await self.roster.current(command.loop or "")
        old = present_value(loop, command.name) if loop else None
        try:
            result = Result(Outcome.DONE, await self._apply(command, loop))
        except CommandError as error:
            result = Result(error.outcome, str(error))
        except Exception as error:  # no command may stop the daemon
            structlog.get_logger().exception("unexpected error", loop=command.loop)
            result = Result(Outcome.REFUSED, f"pidnn itself failed: {error!r}")
        new = present_value(loop, command.name) if loop and result.ok else None
        if new is None and command.value is not None:
            new = str(command.value)[:LONGEST_AUDITED]
        text = result.text if result.ok else f"Refused: {result.text}."
        details = {"author": command.author, "old": old, "new": new, "ok": result.ok}
        name = command.name[:LONGEST_AUDITED]
        self.journal.record(loop.name if loop else None, "command", name, text, **details)
        if not result.ok:
            return result
        if loop is not None and command.name != "acknowledge":
            loop.save(vital=True)
        return Result(Outcome.DONE, await self._once_saved(loop.name if loop else None, text))

    async def _once_saved(self, loop: str | None, answer: str) -> str:
        if why := await self._store.why_unsaved(loop or DAEMON, SAVE_TIMEOUT):
            answer += f" It is in force, but it is not saved ({why})."
            self.journal.record(loop, "daemon", "not_saved", answer, ok=False)
        return answer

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
