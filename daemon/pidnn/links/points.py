"""The port of loops whose signals are plain registers or nodes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pidnn.config.links import Point
from pidnn.config.wiring import AnalogueOutput, CascadeOutput, ThreeStepOutput, Wiring
from pidnn.control.actuators import Actuator
from pidnn.control.forms import Gains
from pidnn.control.settings import MAX_SIGNALS
from pidnn.errors import UsageError
from pidnn.links.base import Floats, Link, Port
from pidnn.links.feedforward import LeadLag
from pidnn.links.freshness import Freshness, stale_after
from pidnn.links.plc_gains import believable, from_plc_form, gain_points, write_plc_gains
from pidnn.links.point_set import ABSENT, PointSet

HEARTBEAT_WRAP = 32768  # fits a signed 16-bit register too
LARGEST_VALUE = 1e30  # beyond any measurement; devices send the largest float for "no value"


def actuator_of(loop: Wiring) -> Actuator | None:
    """None where the controller's output needs no conversion."""
    if isinstance(loop.output, AnalogueOutput | CascadeOutput):
        return None
    return loop.output.actuator(loop.period, cools=not loop.output_raises_pv)


class PointPort(Port):
    def __init__(
        self,
        links: Mapping[str, Link],
        loops: Sequence[Wiring],
        actuators: Sequence[Actuator | None],
        heartbeats: Sequence[Point] = (),
    ) -> None:
        """The loops are placed on their links. Actuators are given so that they outlive a port."""
        super().__init__(len(loops))
        self._links, self._loops = links, loops
        self.faults: dict[int, Exception] = {}  # by row: what this tick did not expect
        self.silent_links: set[str] = set()  # set by the caller: these get no heartbeat
        self._actuators = {row: it for row, it in enumerate(actuators) if it is not None}
        self._owners: list[tuple[int, str]] = []  # of each input: its loop's row, and its key
        inputs: list[Point] = []

        def place(row: int, key: str, point: object) -> int:
            if not isinstance(point, Point):
                return ABSENT
            inputs.append(point)
            self._owners.append((row, key))
            return len(inputs) - 1

        def column(key: str) -> list[int]:
            return [place(row, key, getattr(loop, key)) for row, loop in enumerate(loops)]

        self._channels = [
            [place(row, "output", point) for point in _sensed(loop)]
            for row, loop in enumerate(loops)
        ]
        held = [
            channels[0] if _reads_back(loop) else ABSENT
            for loop, channels in zip(loops, self._channels, strict=True)
        ]
        applied = np.array(column("applied"))
        plain = ("pv", "setpoint", "feedforward", "running", "plc_auto")
        self._places = {key: np.array(column(key)) for key in plain}
        self._places["held"] = np.array(held)
        self._places["applied"] = np.where(applied == ABSENT, held, applied)
        self._places["measured"] = np.full((len(loops), MAX_SIGNALS), ABSENT)
        self._gain_places: dict[int, list[int]] = {}
        for row, loop in enumerate(loops):
            for index, signal in enumerate(loop.signals):
                self._places["measured"][row, index] = place(row, f"signals[{index}]", signal)
            if loop.plc_gains is not None:
                self._gain_places[row] = [place(row, "plc_gains", it) for it in gain_points(loop)]
        self._inputs = PointSet(links, inputs)
        self._freshness = Freshness(loops)
        self._lead_lag = LeadLag(loops) if any(loop.feedforward for loop in loops) else None
        self._last_read = math.nan
        self._unsensed = dict.fromkeys(self._actuators, 0.0)  # s since each one's last look
        self._written: dict[int, list[float]] = {}  # the channels that each was last given
        self._set_up_outputs(heartbeats)

    def inherit(self, earlier: Port) -> None:
        if not isinstance(earlier, PointPort):
            return
        self._last_read = earlier._last_read
        rows = {loop.pv: row for row, loop in enumerate(earlier._loops)}
        for row, loop in enumerate(self._loops):
            if (its_row := rows.get(loop.pv)) is None or earlier._loops[its_row] != loop:
                continue
            self._freshness.inherit(row, earlier._freshness, its_row)
            if self._lead_lag is not None and earlier._lead_lag is not None:
                self._lead_lag.lagged[row] = earlier._lead_lag.lagged[its_row]
            if row in self._actuators:
                self._unsensed[row] = earlier._unsensed[its_row]

    def _set_up_outputs(self, heartbeats: Sequence[Point]) -> None:
        channels = [
            (row, point)
            for row, loop in enumerate(self._loops)
            if loop.authority == "control"
            for point in loop.output.channels
        ]
        self._output_rows = np.array([row for row, _ in channels], dtype=int)
        self._outputs = PointSet(self._links, [*(point for _, point in channels), *heartbeats])
        self._demands = np.full(len(self._loops), np.nan)  # as last written
        self._beat, self._beat_links = 0, [point.link for point in heartbeats]

    async def read(self, now: float) -> None:
        await self._inputs.read()
        values, readings = self._inputs.values, self.readings
        elapsed, self._last_read = now - self._last_read, now
        elapsed = 0.0 if math.isnan(elapsed) else elapsed
        self.problems, self.faults = {}, {}
        readings["reachable"], self.refusing[:] = True, False
        for place, why in self._inputs.problems.items():
            row, key = self._owners[place]
            self.problems.setdefault(row, f"{key}: {why}")
            if key == "output" and place in self._channels[row][:2]:
                readings["reachable"][row] = False
                self.refusing[row] = place not in self._inputs.unanswered
        for place in np.flatnonzero(~(np.abs(values[:ABSENT]) < LARGEST_VALUE)).tolist():
            (row, key), value = self._owners[place], values[place]
            if math.isfinite(value) and key in ("pv", "output", "plc_gains"):
                continue  # each of these has a range of its own
            if key != "output":  # which our next write mends
                self.problems.setdefault(row, f"{key}: the device sends {value}")
            values[place] = np.nan
        for field, places in self._places.items():
            readings[field] = values[places]
        stamps = self._inputs.stamps[self._places["pv"]]
        stale = self._freshness.stale(readings["pv"], stamps, now, self.frozen)
        for row in np.flatnonzero(stale).tolist():
            readings["pv"][row] = np.nan
            self.problems[row] = f"pv: not updated for {stale_after(self._loops[row]):g} s"
        if self._lead_lag is not None:
            readings["feedforward"] = self._lead_lag.advance(readings["feedforward"], elapsed)
        for row, actuator in self._actuators.items():
            try:
                self._sense(row, actuator, elapsed)
            except Exception as error:
                self.faults[row] = error
        for row, gain_places in self._gain_places.items():
            self._read_gains(row, values[gain_places])

    def _sense(self, row: int, actuator: Actuator, elapsed: float) -> None:
        loop, reading = self._loops[row], self.readings[row]
        # A contact that was closed stays so while its device is away, and that time counts too.
        elapsed, self._unsensed[row] = self._unsensed[row] + elapsed, 0.0
        if not reading["reachable"]:
            if self.refusing[row] and row in self._written:  # it may still obey us
                actuator.sense(self._written[row], elapsed)
            else:
                self._unsensed[row] = elapsed
            return
        level = actuator.sense(self._inputs.values[self._channels[row]].tolist(), elapsed)
        # While we drive it, the level trails the demand by design, and is no sign of an override.
        taking_over = actuator.shows_level and math.isnan(self._demands[row])
        if loop.applied is None and (loop.authority != "control" or taking_over):
            reading["applied"] = level

    def _read_gains(self, row: int, settings: Floats) -> None:
        self.readings["gains"][row] = np.nan
        if np.isfinite(settings).all():
            try:
                gains = believable(from_plc_form(self._loops[row], settings))
                self.readings["gains"][row] = gains.kp, gains.ti, gains.td
            except UsageError as error:
                self.problems.setdefault(row, f"plc_gains: {error}")
            except Exception as error:
                self.faults[row] = error

    def _drive(self, row: int, actuator: Actuator, demand: float) -> tuple[float, ...]:
        try:
            if row not in self.faults:
                return actuator.drive(demand)
        except Exception as error:
            self.faults[row] = error
        return actuator.unattended(demand)  # nothing times its contacts now

    async def write(self, outputs: Floats, setpoints: Floats, now: float) -> None:
        self._demands = outputs.copy()
        self._beat = (self._beat + 1) % HEARTBEAT_WRAP
        # With no output to give, we must not keep the device's watchdog from acting.
        beat = float(self._beat) if np.isfinite(outputs).any() else math.nan
        values = np.full(len(self._outputs.values) - 1, beat)
        values[: len(self._output_rows)] = outputs[self._output_rows]
        for row, actuator in self._actuators.items():
            if math.isfinite(demand := float(outputs[row])):
                values[np.flatnonzero(self._output_rows == row)] = self._drive(
                    row, actuator, demand
                )
        for place, link in enumerate(self._beat_links, len(self._output_rows)):
            if link in self.silent_links:
                values[place] = math.nan
        failed = await self._outputs.write(values)
        for row in self._actuators:
            places = np.flatnonzero(self._output_rows == row)
            if math.isfinite(outputs[row]) and failed.keys().isdisjoint(places.tolist()):
                self._written[row] = values[places].tolist()
        self.unwritten[:] = False
        for place, why in failed.items():
            if place < len(self._output_rows):
                self.unwritten[self._output_rows[place]] = True
                self.problems.setdefault(int(self._output_rows[place]), f"output: {why}")
            else:
                for row in self._output_rows.tolist():
                    self.problems.setdefault(row, f"heartbeat: {why}")

    async def release(self, rows: Sequence[int]) -> None:
        values = np.full(len(self._outputs.values) - 1, np.nan)
        for row, actuator in self._actuators.items():
            places = np.flatnonzero(self._output_rows == row)
            if row in rows and math.isfinite(self._demands[row]):
                values[places] = actuator.unattended(float(self._demands[row]))
        await self._outputs.write(values)

    async def write_gains(self, row: int, gains: Gains) -> None:
        await write_plc_gains(self._links, self._loops[row], gains)


def _reads_back(loop: Wiring) -> bool:
    return isinstance(loop.output, AnalogueOutput) and loop.output.readback


def _sensed(loop: Wiring) -> tuple[Point, ...]:
    output = loop.output
    if isinstance(output, AnalogueOutput) and not output.readback:
        return ()
    if isinstance(output, ThreeStepOutput) and output.position is not None:
        return (*output.channels, output.position)
    return output.channels
