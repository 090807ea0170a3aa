"""Checks across the keys of a configuration: what would be unsafe, or could not work."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from pidnn.config.links import PRESETS, ModbusSerialSettings, OpcUaSettings, Point
from pidnn.config.schema import Config, LoopConfig
from pidnn.config.wiring import AnalogueOutput, Contact, RelayOutput, ThreeStepOutput
from pidnn.control.settings import MOST_COUPLED
from pidnn.errors import UsageError

WHOLE = 0xFFFF  # every bit of a register
RAW_LIMITS = {
    "int16": (-(2**15), 2**15 - 1),
    "uint16": (0, 2**16 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "uint32": (0, 2**32 - 1),
}


def check_consistency(config: Config) -> None:
    """Raises UsageError at the first fault."""
    for name, loop in config.loops.items():
        for check in (_cascade, _group, _bridge, _gains, _setpoint, _output):
            for key, fault in check(config, name, loop):
                raise UsageError(f"loops.{name}.{key}: {fault}")
    for name in config.loops:
        try:
            config.settings_of(name)
        except UsageError as error:
            raise UsageError(f"loops.{name}.{error}") from None
    _one_link_a_port(config)
    written = dict(_written(config))
    _no_broadcast(config, written)
    _one_link_a_mask(config, written)
    _one_writer_a_point(config, written)


Faults = Iterator[tuple[str, str]]
Cell = tuple[object, ...]


def _cascade(config: Config, name: str, loop: LoopConfig) -> Faults:
    if loop.inner is None:
        return
    if loop.inner not in config.loops:
        yield "output.loop", f"there is no [loops.{loop.inner}]"
    inner = config.loops[loop.inner]
    if loop.authority != "control" or inner.authority != "control":
        yield "authority", 'both loops of a cascade need authority = "control"'
    if inner.setpoint_from_plc:
        yield "output.loop", f"{loop.inner} already takes its setpoint from the PLC"
    if sum(other.inner == loop.inner for other in config.loops.values()) > 1:
        yield "output.loop", f"only one loop may set the setpoint of {loop.inner}"
    below: str | None = loop.inner
    for _ in config.loops:
        if below == name:
            yield "output.loop", "this cascade leads back to itself"
        if below not in config.loops:
            break
        below = config.loops[below].inner


def _group(config: Config, name: str, loop: LoopConfig) -> Faults:
    others = config.neighbours_of(name)
    if loop.group and not others:
        yield "group", f'no other loop has group = "{loop.group}"'
    if len(others) >= MOST_COUPLED:
        yield "group", f"it has {len(others) + 1} loops, and at most {MOST_COUPLED} can be coupled"
    if loop.inner in others:
        yield "group", f"{loop.inner} is this loop's inner loop: couple only one of a cascade"


def _bridge(config: Config, name: str, loop: LoopConfig) -> Faults:
    if loop.slot is None:
        if isinstance(loop.setpoint, str):
            yield (
                "setpoint",
                'give the PLC\'s setpoint as a point: { address = 4, type = "float32" }',
            )
        return
    link = config.links[loop.link]
    if isinstance(link, OpcUaSettings) and not link.node_prefix.startswith(("ns=", "nsu=")):
        example = "ns=4;s=|var|PLC210 OPC-UA.Application."
        yield "slot", f'over OPC UA the bridge needs its link\'s node_prefix, such as "{example}"'
    if getattr(link, "write_function", 16) != 16:
        yield "slot", "the bridge needs its link's write_function to be 16"
    for key in ("applied", "running", "plc_auto", "feedforward", "signals", "plc_gains"):
        if getattr(loop, key):
            yield key, "a loop on a bridge slot has the slot's signals alone: remove it"
    if isinstance(loop.setpoint, Point):
        yield "setpoint", 'on a bridge slot write a number, or "plc"'
    if not isinstance(loop.output, AnalogueOutput):
        yield "output", "a bridge slot takes a number: build any other output stage in the PLC"
    for key, signal in (("pv", loop.pv), ("output", loop.output)):
        if signal.model_fields_set - {"range", "unit", "kind"}:
            yield key, "on a bridge slot give its range and unit alone"


def _gains(config: Config, name: str, loop: LoopConfig) -> Faults:
    for key, point in loop.points():
        if loop.authority == "tune" and key.startswith("plc_gains") and point.table != "holding":
            yield f"{key}.table", 'it cannot be written: use "holding"'
    reads_gains = loop.plc_gains is not None or loop.slot is not None
    if (loop.kp is None) != (loop.ti is None):
        yield "ti" if loop.ti is None else "kp", "give both kp and ti; no integral is ti = inf"
    if loop.authority == "tune" and not reads_gains:
        yield "plc_gains", 'authority = "tune" needs to know where the PLC keeps its gains'
    if loop.authority == "control" and loop.plc_gains is not None:
        yield "plc_gains", 'under authority = "control" the PLC\'s own PID is not used: remove it'
    if loop.kp is None and loop.authority == "observe" and not reads_gains:
        yield "kp", "give the gains that the PLC runs, as kp and ti or as plc_gains"
    if loop.kp is None and loop.authority == "control" and loop.start_mode == "auto":
        yield "kp", 'give kp and ti, or start_mode = "manual" and then run `pidnn autotune`'


def _setpoint(config: Config, name: str, loop: LoopConfig) -> Faults:
    low, high = loop.setpoint_range
    if low < loop.pv.range[0] or high > loop.pv.range[1]:
        yield "setpoint_limits", f"keep them within pv.range, {list(loop.pv.range)}"
    if isinstance(loop.setpoint, float) and not low <= loop.setpoint <= high:
        yield "setpoint", f"it must be from {low:g} to {high:g}"
    if loop.setpoint is None and loop.authority != "control" and loop.slot is None:
        yield "setpoint", "give the setpoint that the PLC works to, as a point or as a number"


def _output(config: Config, name: str, loop: LoopConfig) -> Faults:
    if loop.slot is not None:
        return
    output = loop.output
    if isinstance(output, ThreeStepOutput):
        if loop.output_limits is not None and output.position is None:
            yield "output_limits", "they need output.position: a reckoned position drifts"
        if output.travel_time < 10 * loop.period:
            yield "period", "make it a tenth of output.travel_time or less"
    for point in output.channels:
        if loop.authority == "control" and point.table in ("input", "discrete"):
            yield "output.table", 'it cannot be written: use "holding" or "coil"'
        if isinstance(point, RelayOutput) and point.cycle < 2 * loop.period:
            yield "output.cycle", "make it at least two periods"
        if isinstance(point, AnalogueOutput) and point.is_bit:
            key, what = ("table", "a coil") if point.bit is None else ("bit", "one bit")
            yield f"output.{key}", f'{what} needs kind = "relay" and a cycle'
        on_value = point.on_value if isinstance(point, Contact) else None
        if on_value and point.type in RAW_LIMITS:
            most_on = RAW_LIMITS[point.type][1]
            if on_value % 1 or on_value > most_on:
                yield "output.on_value", f"{point.type} holds whole numbers up to {most_on}"
        if isinstance(point, AnalogueOutput):
            least, most = RAW_LIMITS.get(str(point.type), (-math.inf, math.inf))
            if not all(
                least <= round((x - point.offset) / point.scale) <= most for x in point.range
            ):
                yield "output.range", f"it does not fit in {point.type}: check scale and offset"


def _one_link_a_port(config: Config) -> None:
    users: dict[str, str] = {}
    for name, link in config.links.items():
        if isinstance(link, ModbusSerialSettings) and users.setdefault(link.port, name) != name:
            raise UsageError(
                f"links.{name}.port: links.{users[link.port]} has it too; "
                "use one link, and give each point its device_id"
            )


def _written(config: Config) -> Iterator[tuple[str, Point]]:
    for name in config.links:
        if heartbeat := config.heartbeat_of(name):
            yield f"links.{name}.heartbeat", heartbeat
    for name, loop in config.loops.items():
        for key, point in loop.points():
            if _is_written(loop, key, point):
                yield f"loops.{name}.{key}", point


def _is_written(loop: LoopConfig, key: str, point: Point) -> bool:
    drives = loop.authority == "control" and any(point is it for it in loop.output.channels)
    return drives or (loop.authority == "tune" and key.startswith("plc_gains"))


def _no_broadcast(config: Config, written: Mapping[str, Point]) -> None:
    """Many an Ethernet device answers to id 0, but a gateway passes it on to its whole bus."""
    to_zero = {point.link: key for key, point in written.items() if point.device_id == 0}
    for loop in config.loops.values() if to_zero else ():
        for point in (it for _, it in loop.points() if it.link in to_zero and it.device_id != 0):
            raise UsageError(
                f"{to_zero[point.link]}: links.{point.link} has several devices, and a gateway "
                "broadcasts device_id = 0 to them all; give the device's own id"
            )


def _one_link_a_mask(config: Config, written: Mapping[str, Point]) -> None:
    """Only within one link do the writers of a register's bits wait for each other."""
    users: dict[Cell, str | None] = {}
    for key, point in written.items():
        for cell, _ in _cells(config, point) if point.bit is not None else ():
            if users.setdefault(cell, point.link) != point.link:
                raise UsageError(
                    f"{key}: links.{users[cell]} writes other bits of this register; use one link"
                )


def _cells(config: Config, point: Point) -> list[tuple[Cell, int]]:
    """The places that a point takes, each with the bits of it."""
    where = config.links[str(point.link)].where
    if point.address is None:
        return [((where, point.node), WHOLE)]
    table = where, point.device_id, point.table
    if point.bit is not None:
        word, bit = divmod(point.bit, 16)
        word = point.width - 1 - word if point.word_order == "high-first" else word
        return [((*table, point.address + word), 1 << bit)]
    cells: list[tuple[Cell, int]] = [
        ((*table, point.address + i), WHOLE) for i in range(point.width)
    ]
    preset = PRESETS[point.preset] if point.preset else None
    if preset and preset.mask_at is not None and point.address < preset.channels:
        cells.append(((*table, preset.mask_at), 1 << point.address))  # the same relay
    return cells


def _read_cells(config: Config, key: str, point: Point, written: bool) -> list[tuple[Cell, int]]:
    """Those that no output may overwrite."""
    vital = key in ("pv", "setpoint", "running", "plc_auto") or key.startswith(
        ("output", "plc_gains")
    )
    cells = _cells(config, point) if vital and not written else []
    table = config.links[str(point.link)].where, point.device_id, point.table
    if point.status is not None:
        cells.append(((*table, point.status.address), point.status.mask))
    if point.counter is not None:
        cells.append(((*table, point.counter), WHOLE))
    return cells


def _one_writer_a_point(config: Config, written: Mapping[str, Point]) -> None:
    claims = [(key, _cells(config, point)) for key, point in written.items()]
    users: dict[Cell, dict[int, str]] = defaultdict(dict)  # by the bits that each takes
    for name, loop in config.loops.items():
        if loop.slot is not None:
            claims.append((f"loops.{name}.slot", [((loop.link, loop.slot), WHOLE)]))
        for key, point in loop.points():
            for cell, bits in _read_cells(config, key, point, f"loops.{name}.{key}" in written):
                users[cell][bits] = f"loops.{name}.{key}"
    for key, cells in claims:
        for cell, bits in cells:
            for taken, other in users[cell].items():
                if taken & bits and other != key:
                    hint = (
                        "a 32-bit value takes two registers" if bits == WHOLE else "or its own bit"
                    )
                    raise UsageError(
                        f"{key}: it would overwrite {other}; give each its own place ({hint})"
                    )
            users[cell][bits] = key
