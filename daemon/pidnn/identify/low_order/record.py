"""A loop's record as the fit takes it: runs in which the output is known, with missing pv rows."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import PidnnError
from pidnn.identify.records import LEAST_ROWS, LONGEST_BRIDGE, Run, despiked
from pidnn.nn.jit import Floats

HIDDEN_MOVE = 0.1  # of the output's range; a gap that may hide a larger move ends the run
Rows: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class LoopRecord:
    """Each run's `u` has the output and then any other inputs. Its `y` has NaN for no reading."""

    period: float
    runs: list[Run]

    @staticmethod
    def of(period: float, inputs: Floats, pv: Floats, restarts: Rows) -> "LoopRecord":
        """`restarts` are the rows before which an unknown time has passed."""
        known = np.flatnonzero(np.isfinite(inputs[:, 0]))
        if len(known) < LEAST_ROWS:
            raise PidnnError(f"the record has no stretch of {LEAST_ROWS} good rows")
        runs, cuts = [], np.searchsorted(known, restarts)
        for rows in np.split(known, np.union1d(cuts, _blind_gaps(inputs[:, 0], known))):
            span = slice(rows[0], rows[-1] + 1) if len(rows) else slice(0)
            read = np.isfinite(y := pv[span].copy())
            if read.sum() >= LEAST_ROWS:
                y[read] = despiked(y[read])
                runs.append(Run(span.start, np.apply_along_axis(_filled, 0, inputs[span]), y))
        if not runs:
            raise PidnnError(f"the record has no stretch of {LEAST_ROWS} good rows")
        return LoopRecord(period, runs)

    def with_inputs(self, columns: list[int]) -> "LoopRecord":
        return replace(self, runs=[replace(run, u=run.u[:, columns]) for run in self.runs])


def _blind_gaps(output: Floats, known: Rows) -> Rows:
    """Places in `known` that follow a gap in which the output may have moved far."""
    steps, reach = np.diff(known), HIDDEN_MOVE * np.ptp(output[known])
    places = np.flatnonzero(steps > LONGEST_BRIDGE + 1)
    moved = np.abs(output[known[places + 1]] - output[known[places]])
    # What it usually does in such a time, for the nearest power of two.
    lengths = np.minimum(2 ** np.round(np.log2(steps[places])).astype(int), len(known) - 1)
    for length in np.unique(lengths):
        usual = np.quantile(np.abs(output[known[length:]] - output[known[:-length]]), 0.7)
        moved[lengths == length] = np.maximum(moved[lengths == length], usual)
    return np.asarray(places[moved > reach] + 1)


def _filled(values: Floats) -> Floats:
    rows, known = np.arange(len(values)), np.isfinite(values)
    return np.interp(rows, rows[known], values[known]) if known.any() else np.zeros(len(rows))
