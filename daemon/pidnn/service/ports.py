"""From a configuration to its links and ports."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from pidnn.config.links import ModbusSettings, OpcUaSettings, Point
from pidnn.config.schema import Config, LoopConfig
from pidnn.control.actuators import Actuator
from pidnn.links.base import Link, Port
from pidnn.links.modbus import ModbusLink
from pidnn.links.points import PointPort
from pidnn.links.registers import Span, span_of


def devices_of(config: Config, loop: LoopConfig) -> frozenset[tuple[str, int | None]]:
    """Each as its link's name and its id on that link."""
    link = config.links[loop.link]
    if loop.slot is not None:
        return frozenset({(loop.link, getattr(link, "device_id", None))})
    return frozenset((str(point.link), point.device_id) for _, point in loop.points())


def grouped(config: Config) -> list[tuple[str, ...]]:
    """Loops tick together when they share a period and devices, so a dead device holds up no
    loop that does not need it."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, loop in config.loops.items():
        groups[loop.period, loop.slot is None, devices_of(config, loop)].append(name)
    return [tuple(names) for names in groups.values()]


def link_loads(config: Config) -> dict[str, tuple[float, int]]:
    """For each link that a loop uses: its shortest period, and its number of devices."""
    periods: dict[str, float] = {}
    devices: dict[str, set[int | None]] = defaultdict(set)
    for loop in config.loops.values():
        for link, device in devices_of(config, loop):
            periods[link] = min(periods.get(link, loop.period), loop.period)
            devices[link].add(device)
    return {link: (period, len(devices[link])) for link, period in periods.items()}


def roll_of(config: Config, name: str) -> list[Span]:
    """For each device on a Modbus link, something that a loop reads from it."""
    settings, spans = config.links[name], dict[int, Span]()
    assert isinstance(settings, ModbusSettings)
    bridge = Span(settings.device_id, "holding", settings.bridge_address, 2)
    for loop in config.loops.values():
        if loop.slot is not None and loop.link == name:
            spans.setdefault(bridge.device, bridge)
        for span in (span_of(point) for _, point in loop.points() if point.link == name):
            spans.setdefault(span.device, span)
    return list(spans.values())


def new_link(
    config: Config, name: str, period: float, devices: int, call_roll: bool = True
) -> Link:
    settings = config.links[name]
    if isinstance(settings, OpcUaSettings):
        from pidnn.links.opcua import OpcUaLink

        return OpcUaLink(name, settings, period, devices)
    roll = roll_of(config, name) if call_roll and devices > 1 else ()
    return ModbusLink(name, settings, period, devices, roll)


def heartbeats_by_loop(config: Config) -> dict[str, list[Point]]:
    """Each link's heartbeat goes out with the fastest loop that drives an output on that link."""
    heartbeats: dict[str, list[Point]] = defaultdict(list)
    for link in config.links:
        if heartbeat := config.heartbeat_of(link):
            drivers = [
                (loop.period, name)
                for name, loop in config.loops.items()
                if loop.authority == "control" and any(p.link == link for p in loop.output.channels)
            ]
            if drivers:
                heartbeats[min(drivers)[1]].append(heartbeat)
    return heartbeats


def new_port(
    links: Mapping[str, Link],
    loops: Sequence[LoopConfig],
    actuators: Sequence[Actuator | None],
    heartbeats: Sequence[Point] = (),
) -> Port:
    if loops[0].slot is None:
        return PointPort(links, loops, actuators, heartbeats)
    from pidnn.links.bridge import BridgePort, SlotUser

    users = [SlotUser(it.slot or 0, it.authority, it.output_raises_pv) for it in loops]
    return BridgePort(links[loops[0].link], users, loops[0].period)
