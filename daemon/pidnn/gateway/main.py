"""The gateway: everything that operators connect to."""

import asyncio
import contextlib
import gc
import math
import time
from typing import TYPE_CHECKING

from pidnn.config.gateway import OpcUaServerSettings, ServerSettings, WebSettings
from pidnn.errors import PidnnError
from pidnn.gateway.access.authenticator import Authenticator
from pidnn.gateway.commands import CommandGate
from pidnn.gateway.health import HealthWatch
from pidnn.gateway.history.historian import Historian
from pidnn.gateway.live import Live
from pidnn.gateway.services import Services
from pidnn.interface.client import ControlClient, GatewayStart
from pidnn.interface.messages import Description, Event, Health, Samples

if TYPE_CHECKING:
    from pidnn.gateway.opcua.server import OpcUaServer

ACCESS_CHECK, RETRY = 0.5, 3.0  # s


def _import_servers(start: GatewayStart) -> None:
    """In a thread, since it takes seconds in which samples must still be taken in."""
    if start.settings.web.enabled:
        import pidnn.gateway.web.server
    if start.settings.opcua.enabled:
        import pidnn.gateway.opcua.server  # noqa: F401


class Gateway:
    def __init__(self, start: GatewayStart, control: ControlClient) -> None:
        self._start, self._control = start, control
        self._live, self._health = Live(), HealthWatch()
        self.historian = Historian(start.state_dir, start.settings.history)
        self._opcua: OpcUaServer | None = None

    async def listen(self) -> None:
        """Until the control process stops."""
        async for message in self._control.messages():
            self._live.hear(message)
            match message:
                case Samples(rows):
                    self.historian.add(rows)
                    self._health.add(rows)
                case Description():
                    self.historian.describe(message)
                    self._health.describe(message)
                case Health():
                    self._health.digest()
                    self._live.diagnoses |= (found := self._health.diagnose())
                    self._control.diagnosed(found)
                    self._control.recorded(self.historian.take_recorded())
                case Event():
                    self.historian.record(message)
            if self._opcua is not None:
                await self._opcua.hear(message)

    async def keep_serving(self) -> None:
        """A server that cannot start is an alarm, and stops neither the other nor the historian."""
        gc.disable()  # it would search the same long-lived objects again and again
        await asyncio.to_thread(_import_servers, self._start)
        while True:
            try:
                await self._serve_until_outdated()
            except PidnnError as error:  # without the users' file, nobody is let in
                self._report(str(error))
                await asyncio.sleep(RETRY)

    def _report(self, problem: str) -> None:
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        self._control.ready(problem)

    async def _serve_until_outdated(self) -> None:
        """The servers start afresh when `pidnn expose` changes how they must listen."""
        state_dir, live, control = self._start.state_dir, self._live, self._control
        authenticator = Authenticator(state_dir, self.historian.record)
        gate = CommandGate(live, authenticator, control)
        services = Services(
            state_dir, control, live, self._health, self.historian, authenticator, gate
        )
        settings, retry_at = self._start.settings, 0.0
        sections = {"web": settings.web, "opcua": settings.opcua}
        closed = {name: section for name, section in sections.items() if section.enabled}
        async with contextlib.AsyncExitStack() as servers:
            servers.callback(setattr, self, "_opcua", None)
            while not authenticator.outdated:
                if time.monotonic() > retry_at:
                    problems = []
                    for name, section in list(closed.items()):
                        try:
                            await self._open(servers, services, section)
                            del closed[name]
                        except PidnnError as error:
                            problems.append(str(error))
                    self._report("; ".join(problems))
                    retry_at = time.monotonic() + RETRY if closed else math.inf
                await asyncio.sleep(ACCESS_CHECK)
                authenticator.refresh()
                if self._opcua is not None:
                    await self._opcua.end_lapsed_logins()

    async def _open(
        self, servers: contextlib.AsyncExitStack, services: Services, section: ServerSettings
    ) -> None:
        if isinstance(section, WebSettings):
            from pidnn.gateway.web.server import serving_web

            await servers.enter_async_context(serving_web(services, section))
        elif isinstance(section, OpcUaServerSettings):
            from pidnn.gateway.opcua.server import serving_opcua

            self._opcua = await servers.enter_async_context(serving_opcua(services, section))


async def serve(start: GatewayStart, control: ControlClient) -> None:
    """Until the control process stops."""
    gateway = Gateway(start, control)
    writing = asyncio.create_task(gateway.historian.run())
    tasks = [asyncio.create_task(it) for it in (gateway.listen(), gateway.keep_serving())]
    try:
        ended, _ = await asyncio.wait([writing, *tasks], return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        gateway.historian.close()
        await asyncio.wait([writing, *tasks])
