"""A bridge slot's status and command, over Modbus or OPC UA."""

from typing import Any, Protocol

import numpy as np

from pidnn.config.links import Point
from pidnn.links.base import Link, LinkError, Reader, Writer
from pidnn.links.modbus import ModbusLink
from pidnn.links.registers import DeviceRefusedError
from pidnn_plc.registers import COMMAND, GLOBAL_LIST, MARKER, STATUS, VERSION, Command, Status

TOO_LARGE = "a value is too large for the PLC's REAL"


class Wire(Protocol):
    """Both raise LinkError."""

    async def read(self, slot: int) -> Status: ...

    async def write(self, slot: int, command: Command) -> None: ...


def wire_on(link: Link) -> Wire:
    return _Registers(link) if isinstance(link, ModbusLink) else _Nodes(link)


def _checked(status: Status, where: str, advice: str) -> Status:
    if status.marker != MARKER:
        raise LinkError(
            f"there is no pidnn bridge at {where}: check that the PLC program runs and "
            f"publishes this slot{advice}"
        )
    if status.version != VERSION:
        raise LinkError(
            f"{where} gives map version {status.version}, not {VERSION}: a row is missing from "
            "PLC Configuration, or the blocks are old and need `pidnn plc export --force`"
        )
    return status


class _Registers:
    def __init__(self, link: ModbusLink) -> None:
        self._link, self._device = link, link.settings.device_id
        self._first, self._low_first = (
            link.settings.bridge_address,
            link.settings.words == "low-first",
        )

    async def read(self, slot: int) -> Status:
        address = STATUS.address(slot, self._first)
        where = f"slot {slot} (register {address})"
        try:
            words = await self._link.read(self._device, "holding", address, STATUS.size)
        except DeviceRefusedError as error:
            raise LinkError(f"cannot read the bridge's {where}: {error}") from None
        status = STATUS.decode(words, self._low_first)
        if status.marker != MARKER and STATUS.decode(words, not self._low_first).marker == MARKER:
            order = "high-first" if self._low_first else "low-first"
            raise LinkError(f'the PLC\'s word order is the other one: set word_order = "{order}"')
        return _checked(status, where, ", and that PLC Configuration matches the register table")

    async def write(self, slot: int, command: Command) -> None:
        try:
            words = COMMAND.encode(command, self._low_first)
        except OverflowError:
            raise LinkError(TOO_LARGE) from None
        await self._link.write(self._device, "holding", COMMAND.address(slot, self._first), words)


class _Nodes:
    """The heartbeat is written last, so the PLC never looks at half a command."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._readers: dict[int, tuple[list[Point], Reader]] = {}
        self._writers: dict[int, Writer] = {}

    def _points(self, names: list[str]) -> list[Point]:
        points = (Point(node=f"{GLOBAL_LIST}.{name}") for name in names)
        return [it.on(self._link.name, self._link.settings) for it in points]

    async def read(self, slot: int) -> Status:
        if slot not in self._readers:
            points = self._points([STATUS.variable(slot, it) for it in STATUS.fields])
            self._readers[slot] = points, self._link.reader(points)
        points, reader = self._readers[slot]
        await reader.read()
        for place, problem in reader.problems.items():
            if place in reader.unanswered:
                raise LinkError(problem)
            raise LinkError(
                f"cannot read {points[place].node}: {problem}. Check node_prefix, and that the "
                f"symbol configuration publishes {GLOBAL_LIST}"
            )
        pairs = zip(STATUS.fields, reader.values.tolist(), strict=True)
        values: list[Any] = [it if field.kind.code == "f" else _whole(it) for field, it in pairs]
        return _checked(Status(*values), f"slot {slot}", "")

    async def write(self, slot: int, command: Command) -> None:
        if slot not in self._writers:
            names = [COMMAND.variable(slot, it) for it in COMMAND.fields]
            self._writers[slot] = self._link.writer(self._points(names))
        values = np.array(command, float)
        if not (np.abs(values) < np.finfo(np.float32).max).all():
            raise LinkError(TOO_LARGE)
        for place, problem in (await self._writers[slot].write(values)).items():
            raise LinkError(
                f"cannot write {COMMAND.variable(slot, COMMAND.fields[place])}: {problem}"
            )


def _whole(value: float) -> int:
    return int(value) if np.isfinite(value) else 0
