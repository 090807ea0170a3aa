"""The PC's side of PidnnSelfTest. It writes only to a slot that says it runs that program."""

import asyncio
import time

from pidnn.config.schema import Config
from pidnn.links.base import LinkError
from pidnn.links.bridge_wire import Wire, wire_on
from pidnn.service import ports
from pidnn_plc.registers import MARKER, Command, State

# In the order of the digits that the PLC publishes, the lowest first.
CHECKS = (
    *("NaN comparisons", "word order", "rounding", "retained memory", "functions"),
    *("controller block", "bridge block", "trainer block", "scan time"),
)
RESULTS = ("waiting", "pass", "FAIL")
MARK, SAME_IN_EITHER_ORDER = 0x12345678, 0x00010001
PATIENCE, POLL = 10.0, 0.05  # s


async def self_test(config: Config, name: str, after_power_cut: bool) -> tuple[dict[str, str], int]:
    """Each check's result on this link, and the longest scan in ms. Raises LinkError."""
    link = ports.new_link(config, name, 1.0, 1, call_roll=False)
    task = asyncio.create_task(link.maintain())
    try:
        await link.tried.wait()
        return await _results(wire_on(link), after_power_cut)
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _results(wire: Wire, after_power_cut: bool) -> tuple[dict[str, str], int]:
    if (status := await wire.read(0)).state != State.SELF_TEST:
        raise LinkError("slot 0 does not run PidnnSelfTest: make that the only call in PLC_PRG")
    zeros = 0.0, 0.0, 0.0, 0.0, 0.0
    await wire.write(0, Command(MARK, int(after_power_cut), MARKER, *zeros, SAME_IN_EITHER_ORDER))
    deadline, first = time.monotonic() + PATIENCE, status.clock
    while True:
        await asyncio.sleep(POLL)
        status = await wire.read(0)
        digits = (min(status.accepted // 10**it % 10, 2) for it in range(len(CHECKS)))
        results = {check: RESULTS[it] for check, it in zip(CHECKS, digits, strict=True)}
        waiting = {it for it in CHECKS if results[it] == "waiting"}
        done = waiting <= ({"retained memory"} if not after_power_cut else set())
        # The NaN comes last, and reads as failed until the scan that makes it has ended.
        if (done and results[CHECKS[0]] == "pass") or time.monotonic() > deadline:
            if status.clock == first and not done:
                raise LinkError("the PLC answers, but its program has stopped")
            return results, round(status.pv)
