"""The rows in which a loop was not in control: a frozen pv, manual, or the output at a limit."""

from dataclasses import dataclass

import numpy as np

from pidnn.diagnose.noise import resolution, stuck_rows
from pidnn.diagnose.recording import Mask, Recording, Series

LONG, LONG_ROWS = 0.02, 20  # of the record, and rows, for which a still signal means something
VERY_LONG = 0.2  # the same, for a coarse sensor, which rests in the normal way
AT_THE_END, NEAR = 1e-4, 0.1  # of the output's movement
FEWEST_AT_LIMIT, FEWEST_STEPS = 5, 10  # rows in a row; changes that show a coarse output
CATCHING_UP = 0.25  # of a stretch in automatic, at most
USUAL_LIMITS = (0.0, 1.0, 4.0, 20.0, 100.0, -100.0)


@dataclass(frozen=True)
class Idle:
    frozen: Mask
    manual: Mask
    limited: Mask
    inferred: bool  # manual is judged from an output that stands still


def run_lengths(values: Series | Mask) -> Series:
    """For each row, how many equal values stand in a row with it."""
    runs = np.cumsum(np.append(False, values[1:] != values[:-1]))
    return np.asarray(np.bincount(runs)[runs], float)


def find_idle(loop: Recording, noise: float) -> Idle:
    output, error, rows = loop.output, loop.target - loop.pv, len(loop.pv)
    still, long = run_lengths(output), max(LONG * rows, LONG_ROWS)
    known = np.isfinite(error) & np.isfinite(output)
    told = loop.manual is not None and bool(np.isfinite(loop.manual).any())
    manual = loop.manual > 0.5 if loop.manual is not None else np.zeros(rows, bool)
    limited = _at_a_limit(output, error, known & ~manual, noise)
    if loop.limited is not None:
        limited |= (loop.limited > 0.5) & ~manual
    readings = loop.pv if loop.readings is None else loop.readings
    # A flow reads a steady zero behind a shut valve, and is none the worse.
    frozen = _frozen(readings, output, error, long) & ~((readings == 0) & (still >= long))
    if not told and not (resolution(output) and np.sum(np.diff(output) != 0) > FEWEST_STEPS):
        resting = (still >= long) & known & ~limited & ~frozen
        # A controller with a dead band, or a coarse pv, also rests: but only at its setpoint.
        off = np.abs(error[resting]).mean() if resting.any() else 0.0
        manual = resting & bool(off > max(noise / 2, resolution(readings)) or resting.mean() > 0.9)
    return Idle(frozen, manual, limited & ~frozen, not told)


def catching_up(manual: Mask, error: Series) -> Mask:
    """The rows after each return to automatic, in which the loop removes what manual left."""
    found = np.zeros(len(manual), bool)
    lengths = run_lengths(manual)
    for first in np.flatnonzero(manual[:-1] & ~manual[1:]) + 1:
        stretch = error[first : first + int(lengths[first] * CATCHING_UP)]
        crossed = np.flatnonzero(stretch * error[first] < 0)
        rows = min(3 * crossed[0], len(stretch)) if len(crossed) else 0
        found[first : first + rows] = True
    return found


def _at_a_limit(output: Series, error: Series, rows: Mask, noise: float) -> Mask:
    """At an end of its movement, where it came to by itself or which is a usual limit."""
    found, moves = np.zeros(len(output), bool), np.abs(np.diff(output, prepend=np.nan))
    if not rows.any():
        return found
    low, high = output[rows].min(), output[rows].max()
    for end in {low, high}:
        exactly = rows & (np.abs(output - end) <= AT_THE_END * (high - low))
        if exactly.sum() < FEWEST_AT_LIMIT:
            continue
        # Noise kicks an output off its limit for a moment, again and again.
        kicks = moves[1:][exactly[:-1] & ~exactly[1:]]
        reach = 5 * np.nanmedian(kicks) if len(kicks) > LONG_ROWS else 0.0
        there = exactly | (rows & (np.abs(output - end) < min(reach, NEAR * (high - low))))
        there &= run_lengths(there) >= FEWEST_AT_LIMIT
        # At a limit the error keeps its sign, since the other one would bring the output back.
        low_error, high_error = np.quantile(error[there], [0.1, 0.9]) if there.any() else (0, 0)
        off = (low_error > -2 * noise or high_error < 2 * noise) and there.any()
        off = off and abs(error[there].mean()) > noise
        if off and (end in USUAL_LIMITS or _came_by_itself(there, moves, output)):
            found |= there
    return found


def _came_by_itself(there: Mask, moves: Series, output: Series) -> bool:
    """An operator leaves a valve anywhere, but a controller meets the same limit again."""
    entries = np.flatnonzero(there[1:] & ~there[:-1]) + 1
    moving = np.mean(moves[~there] > 0) > 0.3 if not there.all() else False
    if not len(entries) or not moving:
        return False
    before = output[max(0, entries[0] - LONG_ROWS) : entries[0]]
    pushed = abs(output[entries[0]] - np.nanmean(before)) > 2 * np.nanmedian(moves[~there])
    return len(entries) > 1 or bool(pushed and moves[entries[0]] < np.nanstd(output))


def _frozen(readings: Series, output: Series, error: Series, long: float) -> Mask:
    same = run_lengths(readings)
    if not (same >= long).any():
        return np.zeros(len(readings), bool)
    dead = (same >= VERY_LONG * len(readings)) & np.isfinite(output) & np.isfinite(error)
    if dead.any() and (dead.mean() < 0.9):
        # Only if the controller saw an error and pushed in vain.
        pushed = np.ptp(output[dead]) > np.nanstd(output)
        dead &= bool(pushed and np.abs(error[dead]).mean() > resolution(readings))
    return dead | (stuck_rows(readings, output) & (same >= long))
