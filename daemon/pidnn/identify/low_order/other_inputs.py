"""Which of a log's other columns drove the pv too."""

import numpy as np

from pidnn.identify.low_order.fit import plain_misfit
from pidnn.identify.low_order.record import LoopRecord
from pidnn.nn.jit import Floats

MOST_MOVING = 0.05  # of the rows, in which a column that somebody steps may change
LEAST_STEP = 0.15  # of its range; a coarse sensor creeps by smaller ones
TOGETHER = 2  # rows within which two moves cannot be told apart
WORTH_AN_INPUT = 0.5  # of the free-run variance is left, at most
MOST_TRIED, MOST_INPUTS = 8, 3


def stepped_inputs(record: LoopRecord) -> list[int]:
    """Places in the runs' `u`. Only a column that was stepped is sure not to be an effect."""
    table = np.concatenate([run.u for run in record.runs])
    places = [i for i in range(1, table.shape[1]) if _is_stepped(table[:, i], table[:, 0])]
    chosen: list[int] = []
    left = plain_misfit(record.with_inputs([0])) if places else 0.0
    for place in places[:MOST_TRIED]:
        if len(chosen) < MOST_INPUTS:
            misfit = plain_misfit(record.with_inputs([0, *chosen, place]))
            if misfit < WORTH_AN_INPUT * left:
                chosen, left = [*chosen, place], misfit
    return chosen


def _is_stepped(values: Floats, output: Floats) -> bool:
    """A setpoint or a mode is stepped too, but the output then jumps with it."""
    moves, jumps = np.abs(np.diff(values)), np.abs(np.diff(output))
    rows = np.flatnonzero(moves)
    if not 0 < len(rows) <= MOST_MOVING * len(values):
        return False
    jumped = np.convolve(jumps > 5 * np.quantile(jumps, 0.8), np.ones(2 * TOGETHER + 1), "same")
    return bool(np.median(moves[rows]) > LEAST_STEP * np.ptp(values) and not jumped[rows].all())
