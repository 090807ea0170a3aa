"""The keys of a `[loops.*]` section that say where its signals are."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Discriminator, Field, Tag

from pidnn.config.links import (
    PRESETS,
    LinkSettings,
    Point,
    Positive,
    PositiveOrInfinite,
    Range,
    Section,
    Table,
)
from pidnn.control.actuators import Actuator, Analogue, Relay, SplitRange, ThreeStep
from pidnn.control.forms import Form, TimeUnit
from pidnn.control.settings import MAX_SIGNALS
from pidnn.errors import UsageError

Authority: TypeAlias = Literal["observe", "tune", "control"]
NotNegative: TypeAlias = Annotated[float, Field(ge=0)]
Unit: TypeAlias = Annotated[str, Field(max_length=24)]

DWELL_PERIODS = 20


class Signal(Point):
    range: Range
    unit: Unit = ""


class MeasuredLoad(Signal):
    name: Annotated[str, Field(max_length=60)] = ""


class ProcessValue(Signal):
    stale_after: PositiveOrInfinite | None = None


class Feedforward(Point):
    """Adds gain * (1 + lead s) / (1 + lag s) * signal to the output."""

    gain: float
    lead: NotNegative = 0.0
    lag: NotNegative = 0.0


class AnalogueOutput(Signal):
    kind: Literal["analogue"] = "analogue"
    unit: Unit = "%"
    readback: bool = True

    @property
    def channels(self) -> tuple[Point, ...]:
        return (self,)

    def actuator(self, period: float, cools: bool) -> Actuator:
        return Analogue(*self.range)


class _InPerCent:
    @property
    def range(self) -> tuple[float, float]:
        return 0.0, 100.0

    @property
    def unit(self) -> str:
        return "%"


class Contact(Point):
    """On or off: a coil, a bit of a register, or a register that holds `on_value` or 0."""

    table: Table = "coil"
    on_value: Positive | None = None

    @property
    def duty_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def on(self, name: str, link: LinkSettings) -> Self:
        given, keys = self.model_fields_set, dict[str, Any]()
        preset = self.preset or getattr(link, "preset", None)
        no_coils = preset is not None and PRESETS[preset].full_duty is not None
        if self.node is None and "table" not in given and (self.bit is not None or no_coils):
            keys["table"] = "holding"
        if self.on_value is not None:
            if given & {"scale", "offset"}:
                raise ValueError("give on_value, or scale and offset, but not both")
            keys["scale"] = 1 / self.on_value
        contact = Point.on(self.model_copy(update=keys), name, link)
        if contact.node is not None:
            return contact
        if contact.is_bit and self.on_value is not None:
            raise ValueError('on_value is for a whole register: set table = "holding", and no bit')
        return contact


class RelayOutput(Contact, _InPerCent):
    kind: Literal["relay"]
    cycle: Positive
    min_on: NotNegative = 0.0
    min_off: NotNegative = 0.0

    @property
    def channels(self) -> tuple[Point, ...]:
        return (self,)

    def actuator(self, period: float, cools: bool) -> Actuator:
        return Relay(self.cycle, self.min_on, self.min_off, cools)


class ThreeStepOutput(Section, _InPerCent):
    kind: Literal["three-step"]
    open: Contact
    close: Contact
    travel_time: Positive
    position: Point | None = None
    deadband: NotNegative = 0.5

    @property
    def channels(self) -> tuple[Point, ...]:
        return self.open, self.close

    def actuator(self, period: float, cools: bool) -> Actuator:
        return ThreeStep(self.travel_time, period, self.deadband)


def _kind(output: Any) -> str:
    kind = output.get("kind") if isinstance(output, dict) else getattr(output, "kind", None)
    return f"<{kind or 'analogue'}>"


def _one_of(kinds: str) -> Discriminator:
    message = f"kind must be {kinds}"
    return Discriminator(_kind, custom_error_type="output_kind", custom_error_message=message)


Side: TypeAlias = Annotated[
    Annotated[AnalogueOutput, Tag("<analogue>")] | Annotated[RelayOutput, Tag("<relay>")],
    _one_of('"analogue" or "relay"'),
]


class SplitRangeOutput(Section, _InPerCent):
    kind: Literal["split-range"]
    heat: Side
    cool: Side
    cool_strength: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    gap: NotNegative = 2.0
    dwell: NotNegative | None = None

    @property
    def range(self) -> tuple[float, float]:
        return -100 * self.cool_strength, 100.0

    @property
    def channels(self) -> tuple[Point, ...]:
        return self.heat, self.cool

    def actuator(self, period: float, cools: bool) -> Actuator:
        dwell = DWELL_PERIODS * period if self.dwell is None else self.dwell
        heat, cool = self.heat.actuator(period, cools), self.cool.actuator(period, not cools)
        return SplitRange(heat, cool, self.cool_strength, self.gap, dwell)


class CascadeOutput(Section):
    """The output is the setpoint of another loop."""

    kind: Literal["cascade"]
    loop: str

    @property
    def channels(self) -> tuple[Point, ...]:
        return ()


Output: TypeAlias = Annotated[
    Annotated[AnalogueOutput, Tag("<analogue>")]
    | Annotated[RelayOutput, Tag("<relay>")]
    | Annotated[ThreeStepOutput, Tag("<three-step>")]
    | Annotated[SplitRangeOutput, Tag("<split-range>")]
    | Annotated[CascadeOutput, Tag("<cascade>")],
    _one_of('"analogue", "relay", "three-step", "split-range" or "cascade"'),
]


def _setpoint_source(setpoint: Any) -> str:
    if setpoint == "plc":
        return "<bridge>"
    return "<point>" if isinstance(setpoint, dict | Point) else "<number>"


Setpoint: TypeAlias = Annotated[
    Annotated[float, Field(strict=True), Tag("<number>")]
    | Annotated[Point, Tag("<point>")]
    | Annotated[Literal["plc"], Tag("<bridge>")],
    Discriminator(_setpoint_source),
]


class PlcGains(Section):
    """The settings of the PLC's own PID, in its form and units."""

    form: Form
    time_unit: TimeUnit = "seconds"
    per_cent: bool | None = None
    p: Point
    i: Point
    d: Point | None = None


class Wiring(Section):
    link: str
    period: Annotated[float, Field(ge=0.001, le=3600, strict=True)]
    authority: Authority = "observe"
    output_raises_pv: bool = True
    slot: Annotated[int, Field(ge=0, le=31, strict=True)] | None = None
    pv: ProcessValue
    output: Output = AnalogueOutput.model_construct(range=(0.0, 100.0))
    applied: Point | None = None
    running: Point | None = None
    plc_auto: Point | None = None
    setpoint: Setpoint | None = None
    feedforward: Feedforward | None = None
    signals: Annotated[tuple[MeasuredLoad, ...], Field(max_length=MAX_SIGNALS)] = ()
    plc_gains: PlcGains | None = None

    @property
    def setpoint_from_plc(self) -> bool:
        by_default = self.setpoint is None and self.slot is not None and self.authority != "control"
        return by_default or isinstance(self.setpoint, Point | str)

    def points(self) -> Iterator[tuple[str, Point]]:
        """Every point, with its key. A bridge slot has none."""
        return iter(()) if self.slot is not None else _points(self, "")

    def placed(self, links: Mapping[str, LinkSettings], key: str) -> Self:
        """This loop with the defaults of links and presets in every point. Raises UsageError."""
        if self.link not in links:
            raise UsageError(f"{key}.link: {_no_such_link(self.link, links)}")
        if self.slot is None and "output" not in self.model_fields_set:
            example = '{ address = 2, type = "float32", range = [0, 100] }'
            raise UsageError(f"{key}.output is missing: add it, such as output = {example}")
        placed: Self = self if self.slot is not None else _placed(self, key, self.link, links)
        return placed


_NESTED = Section, tuple


def _no_such_link(name: str, links: Mapping[str, LinkSettings]) -> str:
    return f"there is no [links.{name}]; there is {', '.join(links) or 'none at all'}"


def _points(value: Any, key: str) -> Iterator[tuple[str, Point]]:
    if isinstance(value, Point):
        yield key, value
    elif isinstance(value, Section):
        for name, part in value.__dict__.items():
            if part and isinstance(part, _NESTED):
                yield from _points(part, f"{key}.{name}".lstrip("."))
    elif isinstance(value, tuple):
        for index, part in enumerate(value):
            yield from _points(part, f"{key}[{index}]")


def _placed(value: Any, key: str, link: str, links: Mapping[str, LinkSettings]) -> Any:
    if isinstance(value, Point):
        link = value.link or link
        if link not in links:
            raise UsageError(f"{key}.link: {_no_such_link(link, links)}")
        try:
            return value.on(link, links[link])
        except ValueError as error:
            raise UsageError(f"{key}: {error}") from None
    if isinstance(value, Section):
        parts = {
            name: _placed(part, f"{key}.{name}", link, links)
            for name, part in value.__dict__.items()
            if part and isinstance(part, _NESTED)
        }
        return value.model_copy(update=parts)
    if isinstance(value, tuple):
        return tuple(_placed(part, f"{key}[{i}]", link, links) for i, part in enumerate(value))
    return value
