"""Whether a loop did better in one period than in another, and whether that can be told."""

import math
from dataclasses import dataclass

import numpy as np

from pidnn.diagnose.idle import find_idle
from pidnn.diagnose.oscillation import main_period
from pidnn.diagnose.recording import Recording, Series
from pidnn.diagnose.symptoms import FEWEST_ROWS

BLOCKS = 12  # of each period, whose scatter gives the uncertainty
STANDARD_ERRORS, SMALL_CHANGE = 2.2, 1.1
ALIKE = 1.5  # times, for the loads and for the setpoint's movement
BAND_SHARE = 0.8  # of the first period lies within the band, unless one is given
FEWEST_LOADS = 8  # stretches that are long enough for the output to have met the load


@dataclass(frozen=True)
class Period:
    seconds: float  # in automatic
    error: float  # the mean distance from the setpoint
    travel: float  # of the output in an hour
    in_band: float  # share of the time
    load: float  # how far the output had to move from one stretch to the next
    setpoint_travel: float  # in an hour


@dataclass(frozen=True)
class Comparison:
    verdict: str  # "better", "worse", "same" or "cannot tell"
    reason: str
    band: float = math.nan
    before: Period | None = None
    after: Period | None = None


def compare(before: Recording, after: Recording, band: float | None = None) -> Comparison:
    loops = before, after
    signals = [_in_automatic(it) for it in loops]
    if min(it.shape[1] for it in signals) < FEWEST_ROWS:
        return Comparison("cannot tell", "One period has too few rows in automatic.")
    errors = [setpoint - pv for setpoint, pv, _ in signals]
    band = float(np.quantile(np.abs(errors[0]), BAND_SHARE)) if band is None else band
    # Any tuning has met a load in this time, so the output's mean then shows the load alone.
    settling = max(main_period(it) * loop.period for it, loop in zip(errors, loops, strict=True))
    shortest = min(len(it) * loop.period for it, loop in zip(errors, loops, strict=True))
    stretch = min(settling, shortest / FEWEST_LOADS)
    first, second = (
        _period(it, loop.period, band, stretch) for it, loop in zip(signals, loops, strict=True)
    )
    return Comparison(*_verdict(first, second, errors), band, first, second)


def _in_automatic(loop: Recording) -> Series:
    signals = np.array([loop.target, loop.pv, loop.output])
    known = np.isfinite(signals).all(axis=0)
    if known.sum() < FEWEST_ROWS:
        return np.asarray(signals[:, known])
    idle = find_idle(loop, 0.0)
    return np.asarray(signals[:, known & ~idle.manual & ~idle.frozen])


def _period(signals: Series, period: float, band: float, stretch: float) -> Period:
    setpoint, pv, output = signals
    hours, rows = len(pv) * period / 3600, max(1, round(stretch / period))
    sums = np.cumsum([setpoint, output], axis=1)
    means = (sums[:, rows:] - sums[:, :-rows]) / rows
    asked, moved = means[:, rows:] - means[:, :-rows]
    if asked.std() > 1e-9 * np.abs(setpoint).max():  # what the setpoint asked for is no load
        moved = moved - asked * (asked @ moved) / (asked @ asked)
    return Period(
        seconds=len(pv) * period,
        error=float(np.abs(setpoint - pv).mean()),
        travel=float(np.abs(np.diff(output)).sum() / hours),
        in_band=float(np.mean(np.abs(setpoint - pv) <= band)),
        load=float(np.abs(moved).mean()),
        setpoint_travel=float(np.abs(np.diff(setpoint)).sum() / hours),
    )


def _verdict(first: Period, second: Period, errors: list[Series]) -> tuple[str, str]:
    ratio = _ratio(second.error, first.error)
    blocks = [
        np.array([np.abs(it).mean() for it in np.array_split(each, BLOCKS)]) for each in errors
    ]
    scatter = math.sqrt(sum(it.var(ddof=1) / (it.mean() ** 2 + 1e-300) for it in blocks) / BLOCKS)
    measured = f"The error is {ratio:.2f} times what it was"
    # Setpoint moves that are small beside the error say nothing of the duty.
    slight = first.error * 3600 / min(first.seconds, second.seconds) * BLOCKS
    duties = {
        "the loads were": _ratio(second.load, first.load),
        "the setpoint's moves were": _ratio(
            second.setpoint_travel + slight, first.setpoint_travel + slight
        ),
    }
    clear = abs(math.log(ratio)) > max(STANDARD_ERRORS * scatter, math.log(SMALL_CHANGE))
    for what, change in duties.items():
        # Less error under harder duty is still better, and so is far less than the duty explains.
        explains = (change > 1) == (ratio > 1) or not clear
        beyond = abs(math.log(ratio)) - abs(math.log(change)) > max(
            STANDARD_ERRORS * scatter, math.log(ALIKE)
        )
        if not 1 / ALIKE < change < ALIKE and explains and not beyond:
            return "cannot tell", f"{measured}, but {what} {change:.2g} times as large."
    if clear:
        return "better" if ratio < 1 else "worse", f"{measured}, which the loads do not explain."
    if STANDARD_ERRORS * scatter > math.log(ALIKE):
        return "cannot tell", f"{measured}, but it varies too much. Record longer periods."
    return "same", f"{measured}, which is within its usual scatter."


def _ratio(new: float, old: float) -> float:
    return 1.0 if new == old else min(max(new / (old + 1e-300), 1e-3), 1e3)
