"""What a record shows of the controller that was running, if one was."""

from dataclasses import dataclass

import numpy as np

from pidnn.diagnose.symptoms import FEWEST_ROWS, find_symptoms
from pidnn.identify.records import Run
from pidnn.nn.jit import Floats

LAGS = 4  # rows of the pv that a PID's move may depend on
# Shares of the output and of its changes that are left when a PID at one setpoint explains them.
ONLY_LEVEL, ONLY_CHANGE = 0.02, 0.5
STEADY_LEVEL = 0.3  # where the setpoint is known to have stood still
MOSTLY_MOVING = 0.3  # of the rows; a controller's output seldom rests
FEW_STEPS = 4  # cycles for each step of the setpoint
STICKS = 0.2  # the improvement by a valve that does
CLEAR_SIGN = 6.0  # standard errors


@dataclass(frozen=True)
class Feedback:
    only: bool  # the output has no moves of its own
    raises_pv: bool | None  # the direction for which the controller was set, if that is clear


def find_feedback(run: Run, steady_setpoint: bool) -> Feedback:
    """Regress the output's changes on the pv. Rows at a limit of the output are left out."""
    u, y = run.u[:, 0], (run.y - np.nanmean(run.y)) / (np.nanstd(run.y) or 1.0)
    moves = np.diff(u)[LAGS - 1 :]
    past = np.column_stack([y[LAGS - lag : len(y) - lag] for lag in range(LAGS + 1)])
    free = (u > u.min()) & (u < u.max())
    used = free[LAGS:] & free[LAGS - 1 : -1] & np.isfinite(past).all(axis=1)
    if not np.ptp(u) or np.count_nonzero(moves[used]) < max(MOSTLY_MOVING * used.sum(), 3 * LAGS):
        return Feedback(not np.ptp(u), None)
    terms = np.column_stack([past[:, 0], -np.diff(past), np.ones(len(past))])[used]
    change, weights = _left_over(terms, moves[used])
    # Summed up again, each free stretch from a level of its own.
    stretch = np.cumsum(~used)[used]
    sums = np.cumsum(np.column_stack([terms, moves[used]]), axis=0)
    for column in sums.T:
        column -= (np.bincount(stretch, column) / np.maximum(np.bincount(stretch), 1))[stretch]
    level, _ = _left_over(sums[:, :-1], sums[:, -1])
    only = level < (STEADY_LEVEL if steady_setpoint else ONLY_LEVEL) and change < ONLY_CHANGE
    only |= steady_setpoint and level < ONLY_LEVEL
    # Proportional and integral action both oppose the pv.
    error = np.sqrt(change * moves[used].var() * np.linalg.pinv(terms.T @ terms).diagonal()[:2])
    clear = change < ONLY_CHANGE and (np.abs(weights[:2]) > CLEAR_SIGN * error).all()
    return Feedback(only, bool(weights[0] < 0) if clear and weights[0] * weights[1] > 0 else None)


def cycles_by_itself(setpoint: Floats, pv: Floats, output: Floats) -> bool:
    """Whether a controller's error oscillates, and not because its setpoint is stepped."""
    known = np.isfinite([setpoint, pv, output]).all(axis=0)
    if known.sum() < FEWEST_ROWS or np.mean(np.diff(output[known]) != 0) < MOSTLY_MOVING:
        return False
    setpoint, pv, output = setpoint[known], pv[known], output[known]
    for window in find_symptoms(setpoint, pv, output, most=1):
        moves = np.abs(np.diff(setpoint[window.rows]))
        steps = np.sum(moves > np.sqrt(window.variance) / 2)
        follows = window.figures["controller"] > 1 - ONLY_CHANGE
        # A smooth setpoint that swings is a test signal, unless the valve sticks as well.
        driven = window.figures["quick_setpoint"] > 0 and window.valve.improvement < STICKS
        if window.cycle and follows and not driven:
            return bool(steps < len(moves) / window.period / FEW_STEPS)
    return False


def _left_over(terms: Floats, target: Floats) -> tuple[float, Floats]:
    weights = np.asarray(np.linalg.lstsq(terms, target)[0], float)
    return float(np.var(target - terms @ weights) / (target.var() + 1e-300)), weights
