"""Causes and figures in an operator's words."""

import numpy as np

from pidnn.diagnose.recording import Cause

TITLES = {
    Cause.FROZEN: "Frozen sensor",
    Cause.MANUAL: "In manual",
    Cause.SATURATION: "Output at its limit",
    Cause.QUANTISATION: "Coarse sensor",
    Cause.STICTION: "Valve stiction or backlash",
    Cause.AGGRESSIVE: "Aggressive tuning",
    Cause.EXTERNAL: "Oscillation from outside",
    Cause.SLUGGISH: "Sluggish tuning",
    Cause.NOISE: "Noisy sensor",
    Cause.NONE: "No fault found",
    Cause.UNKNOWN: "Too little data",
}
ACTIONS = {
    Cause.FROZEN: "Check the sensor, its range and its wiring, and the link that logs it.",
    Cause.MANUAL: "Ask the operators why they take it out of automatic, and repair that.",
    Cause.SATURATION: (
        "Tuning cannot help. Check the size of the valve or heater, its supply and its limits, "
        "and whether the setpoint can be reached."
    ),
    Cause.QUANTISATION: (
        "Narrow the transmitter's range or send more digits. If only the log is so coarse, "
        "lower the historian's dead band."
    ),
    Cause.STICTION: (
        "Tuning cannot cure it. Confirm it with small steps in manual, then service the valve "
        "and its positioner."
    ),
    Cause.AGGRESSIVE: "Lower the gain by a third, or run a step test and `pidnn tune`.",
    Cause.EXTERNAL: (
        "Do not retune this loop. Look upstream, or in its utilities, for what swings at this "
        "period."
    ),
    Cause.SLUGGISH: (
        "Run a step test and `pidnn tune`, or let pidnn learn. A buffer tank may be slow on "
        "purpose."
    ),
    Cause.NOISE: "Check the sensor's mounting, shield and earth. Then filter the pv.",
    Cause.NONE: "Nothing.",
    Cause.UNKNOWN: "Record a longer time in automatic.",
}
NO_INTEGRAL = "Give the controller integral action, or check its dead band and its output limits."
LEVEL_INTEGRAL = (
    "But if it is a level, first make the integral time four times as long: too much integral "
    "makes a level swing in the same way."
)


def duration(seconds: float) -> str:
    for limit, size, unit in ((120, 1, "s"), (7200, 60, "min")):
        if seconds < limit:
            return (
                f"{seconds / size:.3g} {unit}" if seconds < 10 else f"{seconds / size:.0f} {unit}"
            )
    return f"{seconds / 3600:.0f} h"


def amount(value: float, unit: str = "") -> str:
    """To two figures."""
    return f"{np.format_float_positional(value, 2, fractional=False, trim='-')} {unit}".strip()


def per_cent(share: float) -> str:
    return amount(100 * share, "%")
