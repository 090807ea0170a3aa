"""Trying a configuration against its devices. Nothing here writes."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence

from pidnn.config.links import Point
from pidnn.config.schema import Config, LoopConfig
from pidnn.config.wiring import Signal
from pidnn.links.base import Link
from pidnn.links.bridge import BridgePort
from pidnn.links.diagnosis import likely_fixes, needed_pause, plausible
from pidnn.links.modbus import ModbusLink
from pidnn.links.point_set import PointSet
from pidnn.links.points import actuator_of
from pidnn.links.registers import MOST_WRITTEN, merge, span_of
from pidnn.service import ports
from pidnn.service.check.review import Findings

READING_INTERVAL = 0.02  # s between the two readings of each point
MOST_DIAGNOSED = 20  # points; each costs several requests
LEAST_OF_RANGE = 0.25  # of a loop's; narrower limits on the PLC are in another unit
BUSY_LINK = 0.8  # of a period


async def try_devices(config: Config) -> dict[str, Findings]:
    """By loop."""
    loads = ports.link_loads(config)
    links = {
        name: ports.new_link(config, name, *load, call_roll=False) for name, load in loads.items()
    }
    tasks = [asyncio.create_task(link.maintain()) for link in links.values()]
    trial = _Trial(config, links)
    try:
        for link in links.values():
            await link.tried.wait()
        await asyncio.gather(*map(trial.try_link, links.values()))
        await asyncio.gather(*map(trial.try_group, ports.grouped(config)))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return trial.findings


def _with_range(loop: LoopConfig, key: str, point: Point) -> Point:
    """A setpoint is believable where the pv would be."""
    if key != "setpoint":
        return point
    return Signal.model_construct(**vars(point), range=loop.pv.range, unit=loop.pv.unit)


def _compare_limits(
    findings: Findings, loop: LoopConfig, limits: tuple[float, float] | None
) -> None:
    """The bridge's output limits, with the loop's range and limits."""
    if limits is None:
        findings.values.append("the PLC's output range is not shown")
        return
    (low, high), (first, last) = limits, (whole := loop.output.channels[0].duty_range)
    told, slack = (
        f"the PLC's output runs from {low:g} to {high:g}",
        1e-3 + 1e-6 * max(map(abs, whole)),
    )
    narrow = high - low < LEAST_OF_RANGE * (last - first) and loop.output_limits is None
    if low < first - slack or high > last + slack or narrow:
        findings.faults.append(
            f"{told}, and this loop's from {first:g} to {last:g}: "
            "make output.range and the PLC's settings agree"
        )
    elif max(abs(a - b) for a, b in zip(limits, loop.output_limits or whole, strict=True)) > slack:
        findings.warnings.append(f"{told}: set output_limits = [{low:g}, {high:g}]")
    else:
        findings.values.append(told)


class _Trial:
    def __init__(self, config: Config, links: Mapping[str, Link]) -> None:
        self._config, self._links = config, links
        self.findings = {name: Findings() for name in config.loops}
        self._diagnosed = 0

    async def try_link(self, link: Link) -> None:
        """Ask each device by itself, and find the pause that the rest of the trial needs."""
        if not isinstance(link, ModbusLink) or link.problem:
            return
        faults, warnings = [], []
        for span in ports.roll_of(self._config, link.name):
            if pause := await needed_pause(link, span):
                link.pause = pause
                faults = [
                    f"device {span.device} ignores a request that comes soon after a reply: "
                    f"set pause = {pause:g} in [links.{link.name}]"
                ]
        if link.garbles_ids:
            warnings.append(
                f"{link.settings.where} returns wrong transaction ids, so its replies are matched "
                "by their order, and each time-out costs a new connection"
            )
        for name, loop in self._config.loops.items():
            if any(it == link.name for it, _ in ports.devices_of(self._config, loop)):
                self.findings[name].faults += faults
                self.findings[name].warnings += warnings

    async def try_group(self, names: Sequence[str]) -> None:
        loops = [self._config.loops[name] for name in names]
        named = [
            (name, key, _with_range(loop, key, point))
            for name, loop in zip(names, loops, strict=True)
            for key, point in loop.points()
        ]
        points = PointSet(self._links, [point for _, _, point in named])
        await points.read()
        readings, again = [points.values.tolist()], time.monotonic() + READING_INTERVAL
        port = ports.new_port(self._links, loops, [actuator_of(loop) for loop in loops])
        began = time.monotonic()
        await port.read(began)
        took = time.monotonic() - began + await self._time_to_write(loops)
        await asyncio.sleep(again - time.monotonic())
        await points.read()
        readings.append(points.values.tolist())
        for place, (name, key, point) in enumerate(named):
            seen = [reading[place] for reading in readings]
            if place in points.unanswered:
                self.findings[name].faults.append(f"{key}: {points.problems[place]}")
            else:
                await self._judge(self.findings[name], key, point, seen, points.problems.get(place))

        for row, (name, loop) in enumerate(zip(names, loops, strict=True)):
            findings, reading = self.findings[name], port.readings[row]
            if loop.slot is not None and reading["reachable"]:
                shown = {"pv": "pv", "output": "applied", "setpoint": "setpoint"}
                findings.values += [f"{key} = {reading[it]:.6g}" for key, it in shown.items()]
                if isinstance(port, BridgePort):
                    _compare_limits(findings, loop, await port.output_limits(row))
            if reading["gains"][0] > 0:
                kp, ti, td = reading["gains"]
                findings.values.append(
                    f"the PLC's PID has kp = {kp:.4g}, ti = {ti:.4g}, td = {td:.4g}"
                )
            if row in port.problems and (loop.slot is not None or not findings.faults):
                findings.faults.append(port.problems[row])
            if took > BUSY_LINK * loop.period and not port.problems:
                findings.warnings.append(
                    f"a tick needs about {1000 * took:.0f} ms of its {1000 * loop.period:g} ms: "
                    "lengthen the period, or put the outputs in neighbouring registers"
                )

    async def _time_to_write(self, loops: Sequence[LoopConfig]) -> float:
        """Estimated from a read, since each request mostly waits for its reply."""
        driven = [
            it for loop in loops if loop.authority == "control" for it in loop.output.channels
        ]
        driven = [point for point in driven if point.address is not None]
        if not driven:
            return 0.0
        one, began = PointSet(self._links, driven[:1]), time.monotonic()
        await one.read()
        masks = {span_of(point) for point in driven if point.bit is not None}
        coils = [point for point in driven if not point.in_register]
        blocks = merge((span_of(point) for point in driven if not point.is_bit), 0, MOST_WRITTEN)
        # A mask is read before it is written.
        return (time.monotonic() - began) * (len(blocks) + len(coils) + 2 * len(masks))

    async def _judge(
        self, findings: Findings, key: str, point: Point, seen: list[float], problem: str | None
    ) -> None:
        value, signal = seen[-1], point if isinstance(point, Signal) else None
        if problem is None:
            findings.values.append(f"{key} = {value:.6g} {signal.unit if signal else ''}".rstrip())
            if signal is not None and not plausible(signal, seen):
                problem = f"{value:.6g} is not believable for a range of {list(signal.range)}"
            elif not math.isfinite(value):
                problem = "it is not a number"
        elif point.status is not None:  # a broken sensor is no mistake in the configuration
            signal = None
        if problem is None and not (key == "pv" and value == 0):
            return
        fixes = []
        if signal is not None and self._diagnosed < MOST_DIAGNOSED:
            self._diagnosed += 1
            fixes = await likely_fixes(self._links[str(point.link)], signal, value)
        told = findings.faults if problem else findings.warnings
        told.append("; ".join([f"{key}: {problem or 'exactly 0 may be a wrong address'}", *fixes]))
