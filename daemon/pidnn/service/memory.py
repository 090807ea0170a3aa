"""What of a loop outlives the process: its mode, setpoint, output and starting gains."""

import math
from typing import TYPE_CHECKING, Any

from pidnn.control.actuators import ThreeStep
from pidnn.control.forms import Gains
from pidnn.control.loop import set_output
from pidnn.interface.parameters import AlarmKind, Mode
from pidnn.service.saved import StateError
from pidnn.service.store import Store

if TYPE_CHECKING:
    from pidnn.service.loop import Loop


class Memory:
    def __init__(self, loop: "Loop", store: Store) -> None:
        self._loop, self._store = loop, store
        self.saved: dict[str, Any] | None = None

    def load(self, name: str, identity: dict[str, Any]) -> tuple[Any, Any]:
        """One of the loop's files, or else what an edit that is now undone had set aside.

        A file that cannot be used is an alarm.
        """
        loop, content, problem = self._loop, None, None
        try:
            content = self._store.load(name, identity)
        except StateError as error:
            problem = str(error)
        shelved = None if content else self._store.take_back(name, identity)
        if problem and not shelved:
            loop.notice(AlarmKind.SAVED_STATE, problem)
        return content, shelved

    def recall(self, carried: dict[str, Any] | None) -> bool:
        """Go on from what a reload carries over, or else from the disk. True if it needs saving."""
        loop = self._loop
        if saved := carried or self._store.peek(loop.name, loop.identity):
            self._resume(saved)
            return bool(carried) or saved["configured"] != self._configured()
        earlier = self._store.peek(loop.name, {})
        # Nothing in this file depends on the period.
        same_but_period = self._store.peek(loop.name, _without(loop.identity, "period"))
        found, shelved = self.load(loop.name, loop.identity)
        if saved := found or same_but_period:
            self._resume(saved)
        else:
            self._begin_anew(earlier or shelved, shelved)
        return bool(earlier or shelved)  # the file that held its mode has been set aside

    def _begin_anew(self, earlier: dict[str, Any] | None, shelved: dict[str, Any] | None) -> None:
        """No edit may put the loop in auto behind an operator, or undo an operator's setpoint."""
        loop, configured = self._loop, self._configured()
        if shelved and shelved["gains"] and shelved["configured"]["gains"] == configured["gains"]:
            loop.gains, loop.autotuned = Gains(*shelved["gains"]), shelved["autotuned"]
        if not earlier:
            return
        setpoints = configured["setpoint"], earlier["configured"]["setpoint"], earlier["setpoint"]
        jumps = None not in setpoints and setpoints[0] == setpoints[1] != setpoints[2]
        if earlier["mode"] in ("safe", "manual"):
            loop.wanted = Mode[earlier["mode"].upper()]
        elif jumps and earlier["mode"] == "auto" and loop.drives:
            loop.wanted = Mode.MANUAL
            text = f"It is in manual, since the setpoint was {setpoints[2]:g} before this edit."
            loop.journal.record(loop.name, "daemon", "mode", text, ok=False)

    def _configured(self) -> dict[str, Any]:
        config = self._loop.config
        return {
            "setpoint": config.setpoint if isinstance(config.setpoint, float) else None,
            "mode": [config.start_mode, config.authority, self._loop.outer is not None],
            "gains": [config.kp, config.ti, config.td],
        }

    def _resume(self, saved: dict[str, Any]) -> None:
        """What was edited in the configuration since then takes the place of what was saved."""
        loop, self.saved = self._loop, saved
        unedited = {key for key, it in self._configured().items() if saved["configured"][key] == it}
        low, high = loop.config.setpoint_range
        if "setpoint" in unedited and saved["setpoint"] is not None:
            loop.sample["setpoint"] = min(max(saved["setpoint"], low), high)
        if "gains" in unedited and saved["gains"] is not None:
            loop.gains, loop.autotuned = Gains(*saved["gains"]), saved["autotuned"]
        if "mode" in unedited:
            loop.wanted = Mode[saved["mode"].upper()]
        set_output(loop.record, saved["output"])
        if isinstance(loop.actuator, ThreeStep):
            loop.actuator.position = saved["output"]
        loop.unfinished_experiment = saved["experiment"]
        loop.frozen_pv = math.nan if saved["frozen_pv"] is None else saved["frozen_pv"]

    def save(self) -> None:
        loop = self._loop
        experiment, setpoint = loop.experiment, float(loop.sample["setpoint"])
        # Gains that the configuration does not give came from an experiment or from the PLC.
        found = loop.gains if loop.autotuned or loop.config.kp is None else None
        self.saved = {
            "configured": self._configured(),
            "mode": (experiment.mode_before if experiment else loop.wanted).name.lower(),
            "setpoint": None if math.isnan(setpoint) else setpoint,
            "output": experiment.start_output if experiment else float(loop.record["output"]),
            "experiment": experiment.reach if experiment else loop.unfinished_experiment,
            "gains": [found.kp, found.ti, found.td] if found else None,
            "autotuned": loop.autotuned,
            "frozen_pv": None if math.isnan(loop.frozen_pv) else loop.frozen_pv,
        }
        self._store.save(loop.name, loop.identity, self.saved)

    def save_if_changed(self) -> None:
        """Commands save at once. This is for what changes unasked, and cannot be read again."""
        loop, saved, config = self._loop, self.saved, self._loop.config
        # A device that cannot tell its output leaves a restart only our own note to go by.
        unreadable = loop.actuator is not None or not getattr(config.output, "readback", True)
        own_setpoint = not config.setpoint_from_plc and loop.wanted is not Mode.CASCADE
        has_setpoint = math.isfinite(loop.sample["setpoint"])
        if (
            saved is None
            or (own_setpoint and has_setpoint and saved["setpoint"] is None)
            or (loop.drives and unreadable and not loop.has_output(saved["output"]))
        ):
            self.save()


def _without(identity: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: it for name, it in identity.items() if name != key}
