"""What a loop has learned, in the terms of the PLC's PidnnController."""

import math
from dataclasses import astuple, fields
from typing import Any

import numpy as np

from pidnn.control import records, reference_model, retreat
from pidnn.control.gains import plant_sensitivity
from pidnn.control.loop import install, new_loops
from pidnn.control.schedule import ScheduleRow, gain_schedule
from pidnn.control.settings import SCHEDULING, LoopSettings
from pidnn.diagnose.noise import NOISE_BAND
from pidnn.errors import PidnnError
from pidnn.learn.aims import Aims
from pidnn.learn.block import POINTS, fed_signals, train_for_block
from pidnn.learn.snapshot import decode
from pidnn.nn.jit import Record
from pidnn_plc.export import csv_file
from pidnn_plc.learned import learned_sources

# Members of PidnnBasis and PidnnTuning that are the record's own, under the same names.
BASIS = (
    *("pv_zero", "pv_span", "output_zero", "output_span", "safe_low", "safe_high"),
    *("low", "high", "cools", "time_scale", "hold_time"),
)
SETUP = (
    *("output_low", "output_high", "rate_limit", "deadband"),
    *("least", "most", "learning_rate", "momentum"),
)
POLICY = ("pv_lag", "slope_lag", "known_low", "known_high", "fallback", "hidden", "output")
TERM = ("low", "high", "steady", "prompt", "curve", "by_pv")
PACES = ("approach", "typical_rate", "stretch", "braking", "anticipation")
DELAY_POINTS = 30  # that the block's delay line can reach back
PERIOD_TOLERANCE = 0.01  # the gains are for one period, and the PLC counts whole milliseconds


def _basis_of(loop: Record) -> dict[str, Any]:
    setup = loop["setup"]
    kp, ki = setup["start"][records.KP], setup["start"][records.KI]
    bipolar = setup["output_zero"] * (setup["output_zero"] + setup["output_span"]) < 0
    off = np.clip(0.0 if bipolar else -math.inf, setup["output_low"], setup["output_high"])
    return {
        **{name: setup[name] for name in BASIS},
        "first_output": np.clip(off, setup["safe_low"], setup["safe_high"]),
        "unheated": setup["off"],
        "start_kp": kp,
        "start_ki": ki,
        "response": loop["policy"]["response"] or (kp / ki / 4 if ki else math.inf),
    }


def _model_of(loop: Record) -> dict[str, Any]:
    policy, model, setup = loop["policy"], loop["policy"]["model"], loop["setup"]
    if not policy["follows"]:
        return {"follows": False}
    every, delay = (records.TABLE - 1) // (POINTS - 1), model["condition"]["delay"]
    known = np.linspace(policy["known_low"], policy["known_high"], 9)[1:-1]
    rates = np.interp(
        (known - model["low"]) * model["density"], range(records.TABLE), model["rate"]
    )
    well_tuned = reference_model.KICK / (rates.max() * policy["response"])
    return {
        "follows": True,
        **{name: model[name] for name in ("low", "lead", "valve_lag")},
        **{name: model[name][::every] for name in ("rate", "balance", "distance")},
        **{name: policy[name] for name in PACES},
        "density": model["density"] / every,
        "lag": model["lag"][0],
        "delay": delay,
        "spacing": float(1 + delay // DELAY_POINTS),
        "reach": min(1 / model["stroke"], setup["rate_limit"], 1e3),
        "boost": setup["boost"],
        "kick": max(well_tuned, setup["start"][records.KP] + setup["start"][records.KI] * delay),
    }


def _load_of(loop: Record, signal: int, every: int) -> dict[str, Any]:
    """It acts once in `every` periods."""
    term, setup = loop["policy"]["terms"][signal], loop["setup"]
    delay = max(term["delay"] - (every - 1) / 2, 0.0) / every
    return {
        **{name: term[name] for name in TERM},
        "middle": setup["signal_middle"][signal],
        "gain": setup["signal_scale"][signal],
        "fast_share": every / (every + term["filter"]),
        "slow_share": every / (every + term["lag"]),
        "delay": delay,
        "spacing": float(1 + delay // DELAY_POINTS),
        "patience": loop["policy"]["response"] / 2 / every,
        "middle_pv": term["middle"],
    }


def tuning_of(loop: Record) -> dict[str, Any]:
    """The members of a PidnnTuning."""
    setup, policy = loop["setup"], loop["policy"]
    period_ms = round(1000 * setup["period"])
    if not math.isclose(period_ms, 1000 * setup["period"], rel_tol=PERIOD_TOLERANCE):
        raise PidnnError(
            f"the PLC counts whole milliseconds, and the period is {setup['period']} s"
        )
    sensitivity = 1.0
    if setup["sensitivity"] == records.NNI:
        probe = np.array([loop])[0]
        probe["law"]["pv"] = (policy["known_low"] + policy["known_high"]) / 2
        sensitivity = plant_sensitivity(probe, 0.0)
    fed = fed_signals(policy)
    loads = [_load_of(loop, it, every=1 + (len(fed) > 2)) for it in fed]
    response = policy["response"] or setup["time_scale"] / 2
    most_noise = max(retreat.MORE_NOISE * policy["noise"], retreat.LEAST_NOISE)
    return {
        "period_ms": period_ms,
        "basis": _basis_of(loop),
        **{name: setup[name] for name in SETUP},
        **{name: setup[name][:SCHEDULING] for name in ("signal_middle", "signal_scale")},
        **{name: policy[name] for name in POLICY},
        "model": _model_of(loop),
        "load_count": len(loads),
        "loads": loads,
        "ring_time": retreat.SLOWEST_RINGING * response + policy["model"]["stroke"],
        "error_band": NOISE_BAND * policy["error_spread"],
        "most_noise_band": NOISE_BAND * most_noise if policy["noise"] else 0.0,
        "fallback_slope_lag": setup["slope_lag"],
        "sensitivity": sensitivity,
        "quotient": setup["sensitivity"] == records.QUOTIENT,
    }


class LearnedLoop:
    """Gains that are trained anew for the block, through the loop's saved model."""

    def __init__(
        self, name: str, settings: LoopSettings, snapshot: dict[str, Any], advise: bool = False
    ) -> None:
        self._name, self._settings = name, settings
        loops, learned = new_loops([settings]), decode(snapshot, settings, advise)
        self.loop, policy = loops[0], None if advise else learned.policy
        if learned.retreat:
            raise PidnnError(
                f"loop {name} has retreated from its learned gains: let it learn again"
            )
        if policy is not None and settings.rule == "horizon" and not learned.evidence.passed:
            policy = learned.proven
        self._proven = policy is not None and bool(policy["learned"])
        if policy is not None and self._proven:
            install(self.loop, policy)
        self._pulses = bool(self.loop["policy"]["pulse"] or self.loop["policy"]["sure_backlash"])
        self.trained = None
        if learned.knowledge.nni is not None:
            aims = Aims.of(settings, advise=False)
            self.trained = train_for_block(loops, learned.knowledge, aims, learned.failure)
            if self.trained.refusal:
                raise PidnnError(f"loop {name} is not exported: {self.trained.refusal}")
            install(self.loop, self.trained.policy)
        elif not self._proven:
            raise PidnnError(f"loop {name} still runs its starting gains: it has learned none yet")

    def sources(self) -> dict[str, str]:
        tuning = tuning_of(self.loop)
        return learned_sources(self._name, tuning, fed_signals(self.loop["policy"]))

    def prediction(self) -> list[list[str]]:
        """In the plant's units, on the loads and setpoints of the loop's own record."""
        if self.trained is None:
            return []
        before, after, settings = self.trained.starting, self.trained.score, self._settings
        hourly = settings.output_span * 3600 / settings.period
        rows = {"mean error": ("error", settings.pv_span), "travel an hour": ("travel", hourly)}
        table = [["predicted", "starting gains", "on the PLC", "ratio"]]
        for label, (name, unit) in rows.items():
            old, new = getattr(before, name), getattr(after, name)
            table.append([label, f"{old * unit:.3g}", f"{new * unit:.3g}", f"{new / old:.2f}"])
        return table

    def schedule_csv(self) -> bytes:
        rows = ([f"{value:.5g}" for value in astuple(row)] for row in gain_schedule(self.loop))
        return csv_file([field.name for field in fields(ScheduleRow)], rows)

    def left_out(self) -> list[str]:
        """How the PLC block differs from the daemon, for this loop."""
        notes = [
            "The supervisor: nothing retrains the gains when the plant changes. The block goes "
            "back to the starting gains if the loop rings.",
            "The alarms for no response and wrong direction.",
            "Setpoint limits and ramps, cascade, tracking of the applied output, and relay, "
            "3-step and split-range outputs.",
        ]
        if self.trained:
            near = "those that passed probation" if self._proven else "the starting gains"
            notes.append(
                "A trial on the plant. These gains were trained for the block, within reach of "
                f"{near}. Watch the first setpoint changes."
            )
        if self.trained and self.trained.dropped:
            numbers = ", ".join(str(it + 1) for it in self.trained.dropped)
            notes.append(f"The feedforward from signals {numbers}: the block has room for four.")
        if self._pulses:
            notes.append("The quick crossing of backlash, and the pulses for a sticky valve.")
        if self._settings.rule == "per-sample":
            notes.append("Per-sample learning, until you set the block's learn input.")
        return notes
