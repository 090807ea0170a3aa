"""How well a loop has done lately, in figures and in plain words."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pidnn.diagnose.noise import noise_from_bends
from pidnn.diagnose.oscillation import oscillation
from pidnn.diagnose.recording import Cause
from pidnn.diagnose.words import TITLES, amount, duration, per_cent
from pidnn.interface.messages import Diagnosis, LoopInfo

FEWEST_SLOTS = 30  # before anything is said
SMALLEST_SWING = 0.001  # of the pv's span
MUCH_OF_THE_TIME = 0.25
BUSY_VALVE = 0.02  # of the output's span in each tick
NOISY = 0.01  # of the pv's span
SUMS = (
    "ticks",
    "regulated",
    "error",
    "distance",
    "saturated",
    "manual",
    "travel",
    "rough",
    "moves",
    "pv",
    "output",
    "setpoint",
    "reading",  # the pv at the slot's last tick
)


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    attention: bool = False


@dataclass(frozen=True)
class Report:
    seconds: float  # that it covers
    error: float  # mean distance from the setpoint, as a share of the span; NaN if never in auto
    oscillating: bool
    saturated: float  # share of the time
    manual: float  # NaN if the mode is not known
    travel: float  # spans of the output an hour
    noise: float  # standard deviation, in the pv's unit
    findings: tuple[Finding, ...]


def _span(loop: LoopInfo, signal: str) -> float:
    return loop.ranges[signal][1] - loop.ranges[signal][0]


def summarise(
    loop: LoopInfo, slots: NDArray[np.float64], stride: int, diagnosis: Diagnosis | None
) -> Report:
    """Each slot has the SUMS of `stride` ticks."""
    each = dict(zip(SUMS, slots.T, strict=True))
    total = dict(zip(SUMS, slots.sum(axis=0).tolist(), strict=True))
    ticks, unit, span = total["ticks"], loop.units["pv"], _span(loop, "pv")
    seconds, slot_time = ticks * loop.period, stride * loop.period
    error = total["distance"] / total["regulated"] if total["regulated"] else math.nan
    saturated, manual = total["saturated"] / ticks, total["manual"] / ticks
    mode = "It was never in manual."
    if not loop.knows_mode:
        manual, mode = math.nan, "The PLC's own mode is unknown. A plc_auto point would tell it."
    travel = total["travel"] / _span(loop, "output")
    noise = noise_from_bends(each["rough"] / each["ticks"])

    swing = Finding("Oscillation", "It does not oscillate.")
    if found := oscillation(each["error"] / np.maximum(each["regulated"], 1)):
        period, amplitude = found
        # The error of a loop that follows a regular programme is regular too.
        pushed = np.count_nonzero(each["moves"][-3 * int(period) :]) in range(2, int(period) // 2)
        if amplitude > max(SMALLEST_SWING * span, noise) and not pushed:
            size, every = amount(amplitude, unit), duration(period * slot_time)
            swing = Finding("Oscillation", f"It oscillates by ±{size}, once in {every}.", True)

    def share(topic: str, part: float, never: str, sometimes: str) -> Finding:
        text = f"{sometimes} {per_cent(part)} of the time." if part > 0 else never
        return Finding(topic, text, part > MUCH_OF_THE_TIME)

    hourly, busy, noisy = travel / seconds * 3600, travel / ticks > BUSY_VALVE, noise > NOISY * span
    off = f"The pv was {amount(error, unit)} from its setpoint, on average."
    moves = f"The output travels {amount(hourly)} times its range an hour"
    hiss = f"The pv's noise is about {amount(noise, unit)}"
    findings: tuple[Finding, ...] = (
        Finding("Error", "It was not regulating." if math.isnan(error) else off),
        swing,
        share(
            "Saturation", saturated, "The output kept off its limits.", "The output was at a limit"
        ),
        share("Manual", manual, mode, "It was out of automatic"),
        Finding("Travel", moves + (", which wears a valve." if busy else "."), busy),
        Finding("Noise", hiss + (": check the sensor and its wiring." if noisy else "."), noisy),
    )
    if math.isnan(error):  # or a loop with a dead sensor would be called calm
        unknown = ("Oscillation", "Saturation", *(() if noise else ("Noise",)))
        findings = tuple(it for it in findings if it.topic not in unknown)
    if diagnosis and diagnosis.cause != Cause.UNKNOWN:
        fault, title = diagnosis.cause != Cause.NONE, TITLES[Cause(diagnosis.cause)]
        text = f"{title}. {diagnosis.evidence} {diagnosis.action}" if fault else f"{title}."
        findings = (Finding("Diagnosis", text, fault), *findings)
    return Report(
        seconds, error / span, swing.attention, saturated, manual, hourly, noise, findings
    )
