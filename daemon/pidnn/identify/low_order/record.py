"""A loop's record as the fit takes it: runs in which the output is known, with missing pv rows."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import PidnnError
from pidnn.identify.records import LEAST_ROWS, LONGEST_BRIDGE, Run, despiked
from pidnn.nn.jit import Floats

SHORT_GAP = 8  # rows, across which the output is taken to move evenly
LEAST_READINGS = 4  # in a run; even a short one shows a level
HIDDEN_MOVE = 0.1  # of the output's range; a gap that may hide a larger move ends the run
PLATEAU_ROWS = 60  # readings that a coarse sensor gives in a record, if it never changed
FEWEST_PLATEAUS = 10  # with fewer, the leaps may be all that a quick process does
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
        runs, cuts = [], np.searchsorted(known, restarts)
        blind = _blind_gaps(inputs[:, 0], known) if len(known) else cuts
        for rows in np.split(known, np.union1d(cuts, blind)):
            span = slice(rows[0], rows[-1] + 1) if len(rows) else slice(0)
            read = np.isfinite(y := pv[span].copy())
            if read.sum() >= LEAST_READINGS:
                y[read] = despiked(y[read])
                runs.append(Run(span.start, np.apply_along_axis(_filled, 0, inputs[span]), y))
        if max((np.isfinite(run.y).sum() for run in runs), default=0) < LEAST_ROWS:
            raise PidnnError(f"the record has no stretch of {LEAST_ROWS} good rows")
        return LoopRecord(period, runs)

    def with_inputs(self, columns: list[int]) -> "LoopRecord":
        return replace(self, runs=[replace(run, u=run.u[:, columns]) for run in self.runs])


def fresh_readings(pv: Floats, resolution: float) -> Floats:
    """NaN for the rows of a plateau that only repeat what another says.

    A reading that ends in a leap was held: by a slow sensor, or a frozen one. A coarse sensor
    is right in the middle of each plateau, and its error changes too slowly to average out.
    """
    rows = np.flatnonzero(np.isfinite(pv))
    firsts = np.flatnonzero(np.diff(pv[rows], prepend=np.nan) != 0)
    lengths, leaps = np.diff(firsts, append=len(rows)), np.abs(np.diff(pv[rows[firsts]]))
    usual, spacing = np.median(lengths), max(np.median(lengths), len(rows) / PLATEAU_ROWS)
    spacing = np.append(spacing / 4, np.full(len(firsts) - 1, spacing))  # the rest shows the delay
    pace = np.append(leaps[1:], [np.inf, np.inf])[: len(firsts)] / np.append(lengths[1:], 1)
    held = (np.append(leaps, 0.0) > np.maximum(1.5 * resolution, 2 * pace)) & (lengths > 1)
    held &= len(firsts) > FEWEST_PLATEAUS
    rounded = ~held & (lengths > LONGEST_BRIDGE) & (resolution > 0)
    # Rows in each plateau for one reading. A slow sensor's delay is part of the process.
    every = np.where(rounded, lengths / np.ceil(lengths / spacing), np.where(held, lengths, 1))
    lead = np.where(held, (np.minimum(lengths, usual) - 1) // 2, (every - 1) / 2)
    own, every, lead = (np.repeat(it, lengths) for it in (firsts, every, lead))
    fresh = pv.copy()
    fresh[rows[(np.arange(len(rows)) - own - lead + 0.5) % every >= 1]] = np.nan
    return fresh


def _blind_gaps(output: Floats, known: Rows) -> Rows:
    """Places in `known` that follow a gap in which the output may have moved far."""
    steps, reach = np.diff(known), HIDDEN_MOVE * np.ptp(output[known])
    places = np.flatnonzero(steps > SHORT_GAP + 1)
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
