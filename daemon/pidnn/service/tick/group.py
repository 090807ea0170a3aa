"""Loops that tick together: read, one batched step, write."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.control.forms import Gains
from pidnn.control.loop import set_output
from pidnn.control.parting import safe_output_now
from pidnn.control.records import Records
from pidnn.control.sensor import MAX_GAP
from pidnn.control.step import step_all
from pidnn.interface.messages import SAMPLE
from pidnn.interface.parameters import Mode
from pidnn.links.base import Floats, Link, Port
from pidnn.links.points import PointPort
from pidnn.service.loops.loop import Loop
from pidnn.service.loops.status import CONTROLS, modes_of
from pidnn.service.tick.alarms import BAD_PV, Alarms
from pidnn.service.tick.clock import Timer, periods_passed
from pidnn.service.tick.failures import Failures
from pidnn.service.tick.setpoints import Setpoints

Flags = NDArray[np.bool_]

AUTO, MANUAL, TRACK, SAFE = int(Mode.AUTO), int(Mode.MANUAL), int(Mode.TRACK), int(Mode.SAFE)
CASCADE = int(Mode.CASCADE)
KERNEL_MODE = np.array([{Mode.CASCADE: AUTO, Mode.AUTOTUNE: MANUAL}.get(it, it) for it in Mode])

LEARNING_SHARE = 0.15  # of a period, that supervisors may take after the write
LONGEST_LEARNING = 0.005  # s, however long the period
STUCK_AFTER = 15.0  # s past its deadline; no time-out of a link is this long unless set so


class Group:
    def __init__(
        self,
        loops: Sequence[Loop],
        port: Port,
        links: Sequence[Link],
        records: Records,
        loop_named: Callable[[str], Loop],  # a reload may replace an inner loop in another group
        publish: Callable[[NDArray[Any]], None],
        stranded: set[Failures],
    ) -> None:
        self.loops, self.port, self.links, self._publish = loops, port, links, publish
        self._loop_named, self.period = loop_named, loops[0].config.period
        self.deadline = math.nan  # of the next tick
        self.ticked = asyncio.Event()
        self._connections = [link.connections for link in links]
        self._timer: Timer | None = None
        self._stopping = False
        self._next_to_attend = 0
        self._allowance = min(LEARNING_SHARE * self.period, LONGEST_LEARNING)
        self._failures = Failures(loops, port, links, stranded)
        self._points = port if isinstance(port, PointPort) else None

        self._samples = np.array([loop.sample for loop in loops], SAMPLE)
        self._controls = np.array([loop.controls for loop in loops], CONTROLS)
        for index, loop in enumerate(loops):
            loop.move_to(self._samples[index], self._controls[index])
        rows = np.array([loop.row for loop in loops])
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        self._batches = [records[run[0] : run[-1] + 1] for run in runs]
        self._rows = slice(rows[0], rows[-1] + 1) if len(runs) == 1 else rows
        self._field = {name: records[name] for name in records.dtype.names or ()}

        configs = [loop.config for loop in loops]
        self._drives = np.array([loop.drives for loop in loops])
        self._writes = any(config.authority != "observe" for config in configs)
        self._setpoints = Setpoints(loops, port, self._samples)
        self._alarms = Alarms(loops, port, self._samples)
        self._hold = np.array([loop.settings.hold_time / self.period for loop in loops])
        # A lost reply or two is a held pv. Anything longer leaves the output to the device.
        self._grace = np.minimum(self._hold, MAX_GAP)
        self._frozen = np.array([loop.frozen_pv for loop in loops])
        port.frozen[:] = self._frozen
        self._plc_gains = np.full((len(loops), 3), np.nan)
        self._outers = [(i, it, it.config.inner) for i, it in enumerate(loops) if it.config.inner]
        self._coupled = [loop for loop in loops if loop.neighbours]
        self._gain_writers = [(i, it.gain_writer) for i, it in enumerate(loops) if it.gain_writer]

    @property
    def stuck(self) -> bool:
        return time.monotonic() > self.deadline + STUCK_AFTER

    async def run(self) -> None:
        """Tick until `stop`. Ticks that are overtaken are skipped and counted, never made up."""
        self._timer = timer = Timer()
        task = asyncio.current_task()
        assert task is not None
        try:
            for link in self.links:
                while not link.tried.is_set() and not self._stopping:
                    await timer.wait_until(time.monotonic() + 0.01)
            if not self.deadline < time.monotonic() + self.period:  # none, or of a longer period
                self.deadline = time.monotonic()
            while not self._stopping:
                await timer.wait_until(self.deadline)
                if task.cancelling():  # a library's wait_for may swallow that, in Python 3.11
                    break
                if not self._stopping:
                    now = time.monotonic()
                    ticks = periods_passed(self.deadline, now, self.period)
                    self.deadline += ticks * self.period
                    await self.tick(now, ticks, now - (self.deadline - self.period))
        finally:
            timer.close()
            self._failures.clear()

    def stop(self) -> None:
        """The tick that is under way is finished first."""
        self._stopping = True
        if self._timer is not None:
            self._timer.ring()

    async def tick(self, now: float, ticks: int = 1, lateness: float = 0.0) -> None:
        """It never raises, so no fault in these loops can stop any other."""
        try:
            waiting = await self._control(now, ticks, lateness)
        except Exception as error:
            await self._failures.handle(error, now)
            return
        finally:
            self.ticked.set()
        self._failures.clear()
        try:
            self._publish(self._samples)
            for index, writer in self._gain_writers:
                writer.write_if_due(self.port, index, now)
            if waiting:
                self._attend()
        except Exception as error:  # the outputs are written, so control may go on
            for loop in self.loops:
                loop.report_fault(error, traceback=loop is self.loops[0])

    async def _control(self, now: float, ticks: int, lateness: float) -> int:
        """Returns how many supervisors want attention."""
        samples = self._samples
        if self._points is not None:
            self._points.silent_links = self._failures.silent_links
        await self.port.read(now)
        samples["time"] = time.time() - (time.monotonic() - now) - lateness
        outputs, waiting = self._step(ticks)
        if self._writes:
            unboosted = np.where(samples["mode"] == MANUAL, outputs, samples["manual_output"])
            await self.port.write(outputs, samples["working_setpoint"], now)
            self._note_writes(outputs, unboosted)
        for index, error in self._points.faults.items() if self._points else ():
            self.loops[index].fail(error)
        samples["ticks"] += 1
        samples["missed_ticks"] += ticks - 1
        samples["lateness"] = lateness
        self._alarms.update(self._field["alarms"][self._rows], self._controls, now)
        return waiting

    async def leave(self, leaves: Callable[[Loop], bool]) -> None:
        """After `stop`: give these loops' devices what the configuration says for a stop."""
        rows = [index for index, loop in enumerate(self.loops) if leaves(loop)]
        if not rows or not self._writes:
            return
        outputs = np.where(self._controls["tracking"], np.nan, self._samples["output"])
        for index in rows:
            outputs[index] = safe_output_now(self.loops[index].record)
            with self.loops[index].contained():
                outputs[index] = self.loops[index].parting_output()
            if math.isfinite(outputs[index]):
                set_output(self.loops[index].record, outputs[index])
            # A bridge then holds that output, and does not fall back.
            self.port.latched[index] |= self.loops[index].config.on_stop != "hold-if-settled"
        await self.port.write(outputs, self._samples["working_setpoint"], time.monotonic())
        await self.port.release(rows)

    def _step(self, ticks: int) -> tuple[Floats, int]:
        """Nothing is awaited in here, so a command takes effect before it or after it."""
        readings, samples, wanted = self.port.readings, self._samples, self._controls["wanted"]
        field, rows = self._field, self._rows
        was_away = (self._controls["away"] > self._grace) | (ticks > MAX_GAP)
        self._note_returns(ticks)
        self._note_frozen()
        blind = self._go_safe_blindly(ticks)
        away = (self._controls["away"] > self._grace) & ~blind
        told, plc_manual = readings["plc_auto"], self._controls["plc_manual"]
        np.copyto(plc_manual, told == 0, where=~np.isnan(told))
        tracking = ~self._drives | readings["overridden"] | away | plc_manual
        outers = [(index, loop, self._loop_named(inner)) for index, loop, inner in self._outers]
        for index, loop, inner in outers:
            try:
                tracking[index] = not self._follow_inner(index, loop, inner)
            except Exception as error:  # the inner loop would be left on a frozen setpoint
                tracking[index] = True
                loop.fail(error)
                if inner.wanted is Mode.CASCADE:
                    inner.go_safe()
        for index in np.flatnonzero(wanted == Mode.AUTOTUNE).tolist():
            with self.loops[index].contained():
                if tracking[index]:
                    self.loops[index].end_experiment("the loop lost control of its output")
                else:
                    self.loops[index].step_experiment(float(readings["pv"][index]))
        if not self._drives.all():
            self._note_plc_gains()
        modes = np.where(tracking, TRACK, KERNEL_MODE[wanted])
        modes[was_away & (modes == AUTO)] = MANUAL  # the first write is the device's own output
        running = self._running()
        self._setpoints.move(modes == AUTO, running, min(ticks, MAX_GAP))

        field["mode"][rows], field["setpoint"][rows] = modes, samples["working_setpoint"]
        for name in ("pv", "applied", "feedforward"):
            field[name][rows] = readings[name]
        field["signals"][rows], field["stopped"][rows] = readings["measured"], ~running
        self._give_neighbours()
        waiting = sum(step_all(batch, float(ticks)) for batch in self._batches)

        for index in np.flatnonzero(field["mode"][rows] != modes).tolist():
            with self.loops[index].contained():
                self.loops[index].go_safe()  # the one mode that the step chooses itself
        for index in np.flatnonzero(~np.isfinite(field["output"][rows])).tolist():
            self.loops[index].fail(ArithmeticError("the output is not a number"))
        self._show(tracking)
        self.port.manual[:], self.port.latched[:] = wanted == MANUAL, wanted == SAFE
        for index, loop, inner in outers:
            if not tracking[index]:
                inner.sample["setpoint"] = loop.record["output"]
        writable = self._drives & ((self._controls["away"] == 0) | blind)
        return np.where(writable, samples["output"], np.nan), waiting

    def _give_neighbours(self) -> None:
        """Each coupled loop has the others' last outputs as signals, whatever their periods."""
        for loop in self._coupled:
            for place, name in enumerate(loop.neighbours, loop.settings.first_neighbour):
                try:
                    sample = self._loop_named(name).sample
                except KeyError:  # a reload is under way
                    continue
                loop.record["signals"][place] = sample["output"] if sample["ticks"] else math.nan

    def _running(self) -> Flags:
        """A bad value leaves the last in force. A cascade stands still when its inner loop does."""
        running, told = self._samples["running"], self.port.readings["running"]
        np.copyto(self._controls["running"], told != 0, where=~np.isnan(told))
        running[:] = self._controls["running"]
        for index, _, inner in self._outers:
            running[index] &= self._loop_named(inner).sample["running"]
        return running

    def _note_returns(self, ticks: int) -> None:
        reachable, away = self.port.readings["reachable"], self._controls["away"]
        # A slow or stalled loop can sleep through an outage, a reboot or its device's fallback.
        connections = [link.connections for link in self.links]
        slept = connections != self._connections or ticks > MAX_GAP
        returned = reachable if slept else reachable & (away > 0)
        self._connections = connections
        for index in np.flatnonzero(returned).tolist():
            # Position feedback is never quite the demand, and may be bad when the register is not.
            held, applied = self.port.readings[index][["held", "applied"]].tolist()
            with self.loops[index].contained():
                if doubt := self.loops[index].doubt_of(held):
                    self.port.problems[index] = doubt
                    continue
                self.loops[index].take_over(held if math.isfinite(held) else applied)
            away[index] = 0.0
        away[~reachable] += ticks

    def _note_writes(self, outputs: Floats, unboosted: Floats) -> None:
        taken = np.isfinite(outputs) & ~self.port.unwritten
        np.copyto(self._controls["written"], outputs, where=taken)
        np.copyto(self._controls["unboosted"], unboosted, where=taken)

    def _note_frozen(self) -> None:
        frozen = self.port.frozen
        for index in np.flatnonzero(np.isnan(frozen) != np.isnan(self._frozen)).tolist():
            self._frozen[index] = frozen[index]
            with self.loops[index].contained():
                self.loops[index].note_frozen_pv(float(frozen[index]))

    def _go_safe_blindly(self, ticks: int) -> Flags:
        """A device that refuses our reads may still obey a write, so its hold has an end too."""
        controls, refusing = self._controls, self.port.refusing
        controls["refused"][self.port.readings["reachable"]] = 0.0
        if not refusing.any():
            return refusing
        refusing = refusing & self._drives & np.isfinite(controls["away"])
        controls["refused"] += ticks * refusing
        for index in np.flatnonzero(refusing & (controls["refused"] > self._hold)).tolist():
            if self.loops[index].wanted in (Mode.AUTO, Mode.CASCADE):
                self.loops[index].go_safe()
        return np.asarray(refusing & (controls["wanted"] == SAFE))

    def _follow_inner(self, index: int, outer: Loop, inner: Loop) -> bool:
        """Whether the inner loop obeys. If not, the outer one tracks it, ready to take over."""
        # The lowest setpoint may mean full output, so it is no safe state unless declared one.
        undeclared = outer.config.safe_output is None
        if outer.wanted is Mode.SAFE and undeclared and inner.wanted is Mode.CASCADE:
            inner.go_safe()
        setpoint, mode = float(inner.sample["setpoint"]), inner.mode
        if mode != CASCADE or math.isnan(setpoint):
            self.port.readings["applied"][index] = setpoint if mode == AUTO else inner.sample["pv"]
            return False
        if outer.mode is Mode.TRACK:
            set_output(outer.record, setpoint)
        sign = 1 if inner.settings.output_raises_pv else -1
        outer.record["blocked"] = inner.record["saturated"] or sign * inner.record["blocked"]
        return True

    def _note_plc_gains(self) -> None:
        """A loop's first gains take a millisecond, so those that do not fit wait for a tick."""
        gains, until = self.port.readings["gains"], time.monotonic() + self._allowance
        changed = (gains[:, 0] > 0) & (gains[:, 1] > 0) & (gains != self._plc_gains).any(axis=1)
        for index in np.flatnonzero(changed & ~self._drives).tolist():
            self._plc_gains[index] = gains[index]
            with self.loops[index].contained():
                self.loops[index].plc_runs(Gains(*gains[index].tolist()))
            if time.monotonic() > until:
                return

    def _show(self, tracking: Flags) -> None:
        readings, samples, field, rows = self.port.readings, self._samples, self._field, self._rows
        for name in ("output", "manual_output", "kp", "ki", "kd", "saturated", "spikes"):
            samples[name] = field[name][rows]
        samples["probe"] = field["probe_offset"][rows]
        samples["kd"] = samples["kd"].round(12)  # a logistic output leaves dust where it means 0
        if (untuned := ~self._controls["tuned"]).any():
            samples["kp"][untuned] = samples["ki"][untuned] = samples["kd"][untuned] = np.nan
        samples["pv"] = np.where(field["alarms"][rows] & BAD_PV, np.nan, readings["pv"])
        samples["applied"], samples["gains"] = readings["applied"], field["gain_set"][rows]
        self._controls["tracking"] = tracking
        samples["mode"] = modes_of(self._controls)
        if not self._drives.all():
            samples["mode"][self._controls["plc_manual"] & ~self._drives] = MANUAL
            np.copyto(samples["output"], readings["applied"], where=~self._drives)
            kp, ti, td = self._plc_gains.T
            for name, gain in (("kp", kp), ("ki", kp / ti), ("kd", kp * td)):
                np.copyto(samples[name], gain, where=~np.isnan(kp))

    def _attend(self) -> None:
        """Those that do not fit in this tick come first in the next."""
        waiting = np.flatnonzero(self._field["attention"][self._rows])
        until = time.monotonic() + self._allowance
        for index in np.roll(waiting, -np.searchsorted(waiting, self._next_to_attend)).tolist():
            if decisions := self.loops[index].learning.attend():
                self.loops[index].decided(decisions)
            self._next_to_attend = index + 1
            if time.monotonic() > until:
                return
