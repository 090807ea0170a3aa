"""A signal's noise, from its second differences, which smooth movement hardly shows in."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

NOISE_FLOOR = 5e-5  # of the span: a quantised pv can stand quite still
NOISE_BAND = 5.0  # standard deviations that noise alone does not reach
MEAN_BEND = 1.95  # the mean size of white noise's second difference, in standard deviations
TRIMMED_VARIANCE = 6 * 0.623  # and its mean square, without the largest tenth
COARSE = 0.2  # a sensor that stands still for this share of its readings is rounding them
WHOLE = 0.1  # of a step, by which a coarse sensor's move may seem to differ from whole steps
LEAST_STUCK = 8  # rows
SLOW, FEWEST_READINGS = 0.6, 10  # the share of them that are new; how many it takes to tell


def measure_noise(pv: NDArray[np.floating[Any]]) -> float:
    """The standard deviation. The largest second differences hold real moves, and are left out.

    It is written in loops, so that the record can compile it.
    """
    count, fresh, step, changes = len(pv) - 1, np.empty(len(pv)), math.inf, 0
    fresh[0] = pv[0]
    for i in range(count):
        if pv[i + 1] != pv[i]:
            changes, step = changes + 1, min(step, abs(pv[i + 1] - pv[i]))
            fresh[changes] = pv[i + 1]
    # A slow sensor repeats each reading. A coarse one does too, but moves by whole steps.
    slow = False
    for i in range(changes if FEWEST_READINGS < changes < SLOW * count else 0):
        slow = slow or abs(abs(fresh[i + 1] - fresh[i]) / step % 1.0 - 0.5) < 0.5 - WHOLE
    if slow:
        count = changes
    else:
        for i in range(len(pv)):
            fresh[i] = pv[i]
    bends, low, high = np.empty(count - 1), NOISE_FLOOR**2, 16.0
    for i in range(count - 1):
        bends[i] = (fresh[i + 2] - 2 * fresh[i + 1] + fresh[i]) ** 2
    left_out = len(bends) // 10
    for _ in range(16):  # bisection, for the size from which they are left out
        limit, larger = math.sqrt(low * high), 0
        for i in range(len(bends)):
            larger += bends[i] > limit
        low, high = (limit, high) if larger > left_out else (low, limit)
    kept = -left_out * high
    for i in range(len(bends)):
        kept += min(bends[i], high)
    variance = max(kept, 0.0) / (len(bends) - left_out) / TRIMMED_VARIANCE
    rounding = step / math.sqrt(12) if 0 < changes < (1 - COARSE) * count else 0.0
    return max(math.sqrt(variance), rounding, NOISE_FLOOR)


def resolution(values: NDArray[np.float64]) -> float:
    """The step to which a coarse sensor rounds its readings; 0 if it does not. NaN is left out."""
    moves = np.abs(np.diff(values[np.isfinite(values)]))
    moved = moves[moves > 0]
    if not len(moved) or len(moved) > (1 - COARSE) * len(moves):
        return 0.0
    # Resampling leaves a few moves of part of a step, so the smallest would not do.
    step = float(np.quantile(moved, 0.4, method="lower"))
    steps = moved / step
    return step if np.mean(np.abs(steps - steps.round()) < WHOLE) > 0.6 else 0.0


def stuck_rows(values: NDArray[np.float64], cause: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Where a signal that is noisy everywhere else stands quite still: frozen, or clipped."""
    changes = np.diff(values, prepend=np.nan)
    plateaus = np.cumsum(changes != 0)
    stuck = np.bincount(plateaus)[plateaus] >= LEAST_STUCK
    live, opening = changes[~stuck & np.isfinite(changes)], plateaus == 1
    if np.count_nonzero(np.diff(cause[opening])) <= 1:
        stuck &= ~opening  # at rest before the first move, as the flow through a shut valve is
    if not stuck.any() or len(live) < 2 * FEWEST_READINGS or np.mean(live == 0) > 0.05:
        return np.zeros(len(values), bool)
    # Noise bends to and fro, and by more than the rounding of a smooth curve would.
    bends, resolution = np.diff(live), np.diff(np.unique(values[np.isfinite(values)])).min()
    noisy = np.mean(bends[1:] * bends[:-1] < 0) > 0.5 and np.median(np.abs(bends)) > 3 * resolution
    return np.asarray(stuck & noisy)


def noise_from_bends(bends: NDArray[np.float64]) -> float:
    """The same, where only the mean size of second differences in each stretch was kept."""
    return float(np.minimum(bends, NOISE_BAND * np.median(bends) or np.inf).mean()) / MEAN_BEND
