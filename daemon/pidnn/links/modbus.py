"""A Modbus TCP, RTU or ASCII connection, with pymodbus's unsafe habits fenced off.

Nothing is retried: the next tick sends newer values. A device that does not answer is asked less
and less often, so that it cannot take the bus from the others.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pymodbus import FramerType, ModbusException
from pymodbus.client import AsyncModbusSerialClient, AsyncModbusTcpClient
from pymodbus.pdu import ModbusPdu, PDUexception

from pidnn.links.base import (
    CONNECT_TIMEOUT,
    HALF_OPEN_AFTER,
    SLOWEST_RETRY,
    Link,
    LinkError,
    Reader,
    Writer,
)
from pidnn.links.registers import DeviceRefusedError, RegisterReader, RegisterWriter
from pidnn.links.settings import ModbusSerialSettings, ModbusTcpSettings, Point, Table

# Every failure is reported once by us, where pymodbus would log it at each tick.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)

SERIAL_OVERHEAD = 16  # bytes of a request and its reply, beside the data
EXCEPTIONS = {
    1: "it does not have this function",
    2: "it has no such address",
    3: "it does not take this value or count",
    4: "it has failed",
    6: "it is busy",
    10: "the gateway has no path to it",
    11: "it does not answer its gateway",
}
GATEWAY_EXCEPTIONS = (10, 11)


@dataclass
class _Silence:
    """A device that has stopped answering."""

    timeouts: int = 0
    next_try: float = 0.0


class ModbusLink(Link):
    settings: ModbusTcpSettings | ModbusSerialSettings

    def __init__(
        self,
        name: str,
        settings: ModbusTcpSettings | ModbusSerialSettings,
        period: float,
        devices: int = 1,
    ) -> None:
        super().__init__(name, settings, period, devices)
        self._serial = isinstance(settings, ModbusSerialSettings)
        self._client: AsyncModbusTcpClient | AsyncModbusSerialClient | None = None
        self._bus = asyncio.Lock()
        self._silent: dict[int, _Silence] = {}
        self._heard_from: set[int] = set()
        self._timeouts_in_a_row = 0
        self._next_probe = 0.0

    def reader(self, points: Sequence[Point]) -> Reader:
        return RegisterReader(self.read, points, self.settings.max_gap)

    def writer(self, points: Sequence[Point]) -> Writer:
        return RegisterWriter(self.write, points, self.settings.write_function == 6)

    async def read(self, device: int, table: Table, address: int, count: int) -> list[int]:
        """Exactly `count` registers or bits, in one request. Raises LinkError."""
        client = self._connected()
        function = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[table]
        request = partial(function, address, count=count, device_id=device)
        if self._serial and device in self._silent:
            # A serial reply does not say which request it answers, and this one may be an old
            # one. So it is thrown away, and the true one has time to follow it.
            await self._exchange(device, request, count, then_pause=True)
        reply = await self._exchange(device, request, count)
        bits = table in ("coil", "discrete")
        values = [int(bit) for bit in reply.bits] if bits else list(reply.registers)
        if len(values) != (count + -count % 8 if bits else count):
            raise DeviceRefusedError(f"device {device} sent {len(values)} values, not {count}")
        return values[:count]

    async def write(self, device: int, table: Table, address: int, values: list[int]) -> None:
        """Registers in one request, or one coil. Raises LinkError."""
        client = self._connected()
        if table == "coil":
            request = partial(client.write_coil, address, bool(values[0]), device_id=device)
        elif len(values) == 1 and self.settings.write_function == 6:
            request = partial(client.write_register, address, values[0], device_id=device)
        else:
            request = partial(client.write_registers, address, values, device_id=device)
        reply = await self._exchange(device, request, len(values))
        if reply.address != address:
            raise LinkError(f"device {device} confirmed a write to {reply.address}, not {address}")

    def _connected(self) -> AsyncModbusTcpClient | AsyncModbusSerialClient:
        if self.problem or self._client is None:
            raise LinkError(self.problem)
        return self._client

    async def _exchange(
        self,
        device: int,
        request: Callable[[], Awaitable[ModbusPdu]],
        registers: int,
        then_pause: bool = False,
    ) -> ModbusPdu:
        self._wait_turn_if_silent(device)
        async with self._bus:
            timeout = self.timeout + self._wire_time(SERIAL_OVERHEAD + 2 * registers)
            self._connected().ctx.comm_params.timeout_connect = timeout
            try:
                reply = await request()
            except (ModbusException, OSError):
                raise await self._no_answer(device, timeout) from None
            self._timeouts_in_a_row = 0
            self._heard_from.add(device)
            if self._serial:  # a frame ends with three and a half characters of silence
                await asyncio.sleep(self.timeout if then_pause else self._wire_time(3.5))
        if isinstance(reply, PDUexception):
            code = int(reply.exception_code)
            message = f"device {device} refused: {EXCEPTIONS.get(code, f'exception {code}')}"
            if code in GATEWAY_EXCEPTIONS:
                self._note_silence(device)
                raise LinkError(message)
            self._silent.pop(device, None)
            raise DeviceRefusedError(message, code)
        self._silent.pop(device, None)
        return reply

    def _wait_turn_if_silent(self, device: int) -> None:
        """However many devices are dead, at most one is tried in a period."""
        if silence := self._silent.get(device):
            now = time.monotonic()
            due = min(self._silent.values(), key=lambda other: other.next_try)
            long_due = now > silence.next_try + SLOWEST_RETRY
            if now < max(silence.next_try, self._next_probe) or not (silence is due or long_due):
                raise LinkError(f"device {device} does not answer")
            if self._devices > 1:
                self._next_probe = now + self._period

    def _note_silence(self, device: int) -> None:
        silence = self._silent.setdefault(device, _Silence())
        rest = min(self.timeout * (2 ** min(silence.timeouts, 10) - 1), SLOWEST_RETRY)
        silence.timeouts += 1
        silence.next_try = time.monotonic() + rest

    async def _no_answer(self, device: int, waited: float) -> LinkError:
        if self.problem:
            return LinkError(self.problem)
        self._note_silence(device)
        self._timeouts_in_a_row += 1
        if self._serial:  # a late reply must not collide with the next request
            await asyncio.sleep(self.timeout)
        elif self._timeouts_in_a_row >= HALF_OPEN_AFTER and len(self._silent) >= self._devices:
            self.drop(f"{self.settings.where} does not answer")
        hint = "" if device in self._heard_from else "; it never has, so check device_id"
        return LinkError(f"device {device} did not answer within {1000 * waited:.0f} ms{hint}")

    def _wire_time(self, characters: float) -> float:
        if not isinstance(self.settings, ModbusSerialSettings):
            return 0.0
        doubled = 2 if self.settings.protocol == "modbus-ascii" else 1
        return 11 * characters * doubled / self.settings.baudrate

    def _on_connection_change(self, connected: bool) -> None:
        if not connected:
            self.drop(f"{self.settings.where} closed the connection")
            # Left alone, a request that is under way would wait out its time-out.
            if self._client and self._bus.locked() and not self._client.ctx.response_future.done():
                self._client.ctx.response_future.set_exception(ConnectionResetError())

    async def _connect(self) -> None:
        settings = self.settings
        if isinstance(settings, ModbusTcpSettings):
            self._client = AsyncModbusTcpClient(
                settings.host,
                port=settings.port,
                timeout=CONNECT_TIMEOUT,
                retries=0,
                reconnect_delay=0,
                trace_connect=self._on_connection_change,
            )
            advice = "check the host and port, and that no other client holds it"
        else:
            self._client = AsyncModbusSerialClient(
                settings.port,
                framer=FramerType.RTU if settings.protocol == "modbus-rtu" else FramerType.ASCII,
                baudrate=settings.baudrate,
                bytesize=settings.data_bits,
                parity=settings.parity,
                stopbits=settings.stop_bits,
                handle_local_echo=settings.local_echo,
                timeout=CONNECT_TIMEOUT,
                retries=0,
                reconnect_delay=0,
                trace_connect=self._on_connection_change,
            )
            advice = "check that it exists, that we may open it, and that nothing else has"
        try:
            connected = await self._client.connect()
        except Exception as error:  # a serial driver refuses settings with errors of its own
            connected, advice = False, str(error)
        if not connected:
            raise LinkError(f"cannot connect to {settings.where}: {advice}")
        self._timeouts_in_a_row = 0
        if not self._serial:
            self._silent.clear()

    async def _disconnect(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None
