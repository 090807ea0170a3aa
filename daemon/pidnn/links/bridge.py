"""Loops on the shipped Structured Text bridge, where the PLC owns the watchdog and the fallback.

Each command carries the PLC's clock as this tick read it. So nothing but a running control tick
keeps the watchdog fed, and the PLC can tell a command that arrives late.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pidnn.control.forms import Gains
from pidnn.errors import UsageError
from pidnn.links.base import NO_READING, Floats, Link, LinkError, Port
from pidnn.links.bridge_wire import wire_on
from pidnn.links.plc_gains import believable
from pidnn_plc.registers import (
    Authority,
    Command,
    Flag,
    Request,
    State,
    Status,
    shown_limit,
)

MIN_TICKS_IN_TIMEOUT = 2.0  # with fewer, ordinary jitter would trip the watchdog
STOPPED_AFTER = 1.0  # s without a scan; a PLC1xx allows none so long
LONGEST_DELIVERY = 3.0  # s for the PLC to take new gains or a last order
DELIVERY_POLL = 0.02  # s
COMMISSIONED = (0.0, 0.0, 0.0)
STATE_PROBLEMS: dict[int, str] = {
    State.MANUAL: "an operator has taken the output at the PLC",
    State.INTERLOCK: "the PLC's interlock holds the safe output",
    State.TRIPPED: "the PLC latched its safe output on a sensor fault; reset it, or go to manual",
    State.BAD_SETTINGS: "the PLC's PidnnSettings are not valid, so it holds the safe output",
    State.SELF_TEST: "the PLC runs PidnnSelfTest in place of the bridge",
}


class SlotUser(NamedTuple):
    slot: int
    authority: str
    output_raises_pv: bool


class _Order(NamedTuple):
    request: Request
    output: float = 0.0
    setpoint: float = 0.0


@dataclass
class _Slot:
    number: int
    authority: Authority
    output_raises_pv: bool
    status: Status | None = None  # this tick's, if a command may follow it
    clock: int = -1
    clock_moved: float = 0.0
    gains: tuple[float, float, float] = COMMISSIONED
    sent: _Order | None = None
    parting: _Order | None = None


class BridgePort(Port):
    def __init__(self, link: Link, loops: Sequence[SlotUser], period: float) -> None:
        super().__init__(len(loops))
        self._wire, self._period = wire_on(link), period
        self._writer = 1 + secrets.randbelow(2**32 - 1)
        self._slots = [
            _Slot(slot, Authority[authority.upper()], raises) for slot, authority, raises in loops
        ]

    def inherit(self, earlier: Port) -> None:
        """Stay the same writer across a reload, so that the PLC sees no break."""
        if isinstance(earlier, BridgePort):
            self._writer = earlier._writer
            use = attrgetter("number", "authority", "output_raises_pv")
            kept = {use(slot): slot for slot in earlier._slots}
            self._slots = [kept.get(use(slot), slot) for slot in self._slots]

    async def read(self, now: float) -> None:
        self.problems = {}
        for row, slot in enumerate(self._slots):
            slot.status = None
            try:
                status = await self._read_status(slot)
                self._check_running(slot, status, now)
            except LinkError as error:
                self.readings[row], self.problems[row] = NO_READING, str(error)
                continue
            refusal = self._refusal(slot, status)
            if not refusal:
                slot.status = status
            if problem := refusal or _trouble(slot, status):
                self.problems[row] = problem
            following = status.state == State.DAEMON_OUTPUT and status.owner == self._writer
            reading = self.readings[row]
            reading["pv"] = math.nan if status.flags & Flag.BAD_PV else status.pv
            reading["applied"], reading["setpoint"] = status.output, status.setpoint
            reading["running"] = not status.flags & Flag.NOT_RUNNING
            reading["reachable"], reading["overridden"] = True, not following
            self._screen(row, slot, status)

    def _screen(self, row: int, slot: _Slot, status: Status) -> None:
        """What cannot be true is a bad value, with its reason."""
        reading = self.readings[row]
        for field, value in (("pv", status.pv), ("applied", status.output)):
            if not math.isfinite(value):
                reading[field] = math.nan
                self.problems.setdefault(row, f"{field}: the PLC sends {value}")
        try:
            gains = believable(Gains(status.kp, status.ti or math.inf, status.td))
            reading["gains"] = gains.kp, gains.ti, gains.td
        except UsageError as error:
            reading["gains"] = math.nan
            if slot.authority != Authority.CONTROL:  # which makes no use of them
                self.problems.setdefault(row, f"the PLC's gains: {error}")

    async def write(self, outputs: Floats, setpoints: Floats, now: float) -> None:
        for row, slot in enumerate(self._slots):
            status, slot.status = slot.status, None
            order = self._order(row, float(outputs[row]), float(setpoints[row]))
            # With no reading of its own, it is the last word before a stop.
            slot.parting = order if status is None else None
            self.unwritten[row] = True
            if status is not None and order is not None:
                try:
                    await self._send(slot, order, status)
                    self.unwritten[row] = False
                except LinkError as error:
                    self.problems[row] = str(error)

    async def write_gains(self, row: int, gains: Gains) -> None:
        slot = self._slots[row]
        if slot.authority != Authority.TUNE:
            raise LinkError('only a loop with authority = "tune" sends gains')
        wanted = gains.kp, gains.ti if math.isfinite(gains.ti) else 0.0, gains.td
        before, slot.gains = slot.gains, wanted
        try:
            status = await self._deliver(slot, _Order(Request.GAINS))
            if not np.allclose((status.kp, status.ti, status.td), wanted, rtol=1e-6, atol=0.0):
                raise LinkError(
                    "the PLC refused the gains: they are further from its commissioned ones "
                    "than its gain_factor allows"
                )
        except BaseException:
            slot.gains = before
            raise

    async def release(self, rows: Sequence[int]) -> None:
        await asyncio.gather(*(self._release(self._slots[row]) for row in rows))

    async def _release(self, slot: _Slot) -> None:
        with suppress(LinkError):  # the watchdog then hands over, a little later
            # The last order goes first, or the release could overwrite it between two scans.
            if slot.sent is not None:
                status = await self._deliver(slot, slot.parting or slot.sent)
                await self._send(slot, _Order(Request.RELEASE), status)
        slot.sent = None

    def _order(self, row: int, output: float, setpoint: float) -> _Order | None:
        authority = self._slots[row].authority
        if authority == Authority.TUNE:
            return _Order(Request.GAINS)
        if authority == Authority.OBSERVE or not math.isfinite(output):
            return None
        if self.latched[row]:
            return _Order(Request.LATCHED, output, setpoint)
        return _Order(Request.MANUAL if self.manual[row] else Request.AUTO, output, setpoint)

    async def _deliver(self, slot: _Slot, order: _Order) -> Status:
        """Send an order until the PLC has taken it, and return the status from then."""
        first = status = await self._read_status(slot)
        deadline = time.monotonic() + min(first.timeout_ms / 1000, LONGEST_DELIVERY)
        # A heartbeat later than the first clock cannot belong to an earlier order.
        while not (
            status.owner == self._writer and 0 < (status.accepted - first.clock) % 2**32 < 2**31
        ):
            if refusal := self._refusal(slot, status):
                raise LinkError(refusal)
            if time.monotonic() > deadline:
                raise LinkError("the PLC did not take the command in time")
            await self._send(slot, order, status)
            await asyncio.sleep(DELIVERY_POLL)
            status = await self._read_status(slot)
        return status

    async def _read_status(self, slot: _Slot) -> Status:
        return await self._wire.read(slot.number)

    async def output_limits(self, row: int) -> tuple[float, float] | None:
        """The PLC's own. None while a daemon holds the slot, and from blocks that do not tell."""
        seen, deadline = dict[bool, float](), time.monotonic() + 2 * STOPPED_AFTER
        with suppress(LinkError):
            while len(seen) < 2 and time.monotonic() < deadline:
                if (status := await self._read_status(self._slots[row])).owner:
                    break
                seen.update([shown_limit(status)])
                await asyncio.sleep(DELIVERY_POLL * (0.5 + secrets.randbelow(100) / 100))
        return (seen[False], seen[True]) if len(seen) == 2 else None

    def _check_running(self, slot: _Slot, status: Status, now: float) -> None:
        """A stopped PLC goes on serving its last pv."""
        if status.clock != slot.clock:
            slot.clock, slot.clock_moved = status.clock, now
        elif now - slot.clock_moved > max(STOPPED_AFTER, status.timeout_ms / 1000):
            raise LinkError("the PLC answers, but its program has stopped")

    def _refusal(self, slot: _Slot, status: Status) -> str:
        """Why no command may be sent now."""
        raises = not status.flags & Flag.OUTPUT_LOWERS_PV
        if raises != slot.output_raises_pv:
            return f"the PLC has output_raises_pv {str(raises).upper()}, and this loop the opposite"
        if slot.authority == Authority.OBSERVE:
            return ""
        if status.authority < slot.authority:
            return (
                f"the PLC does not allow {slot.authority.name.lower()}: its PidnnSettings have "
                f"authority {status.authority}, and this needs {slot.authority:d}"
            )
        if status.timeout_ms < 1000 * MIN_TICKS_IN_TIMEOUT * self._period:
            return (
                f"the PLC's watchdog of {status.timeout_ms} ms is too short for a period of "
                f"{self._period:g} s: set its timeout_ms to {3000 * self._period:.0f} or more"
            )
        if status.owner not in (0, self._writer):
            return f"another writer holds slot {slot.number}, so this one only watches"
        return ""

    async def _send(self, slot: _Slot, order: _Order, status: Status) -> None:
        request, output, setpoint = order
        setpoint = setpoint if math.isfinite(setpoint) else status.setpoint
        command = Command(
            self._writer, request, output, -output, setpoint, *slot.gains, status.clock
        )
        slot.sent = order
        await self._wire.write(slot.number, command)


def _trouble(slot: _Slot, status: Status) -> str:
    """What the PLC reports that an operator should know."""
    if status.state in STATE_PROBLEMS:
        return STATE_PROBLEMS[status.state]
    if status.flags & Flag.BAD_PV:
        return "the PLC reports a sensor fault"
    if status.flags & Flag.INTRUDER:
        return f"the PLC refused a second writer on slot {slot.number}"
    if slot.sent and status.flags & Flag.MALFORMED:
        return "the PLC found a command damaged: check the cmd rows in PLC Configuration"
    return ""
