"""Records as plants give them: in runs, with gaps and spikes, and often far longer than needed."""

from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, which keeps them out of the control process

from pidnn.errors import PidnnError
from pidnn.nn.jit import Floats

LEAST_ROWS = 20
LONGEST_BRIDGE = 3  # rows; a longer gap ends the run


@dataclass(frozen=True)
class Run:
    """Evenly spaced rows with no gap, from row `start` of the record."""

    start: int
    u: Floats
    y: Floats

    def cut(self, first: int, last: int) -> "Run":
        return Run(self.start + first, self.u[first:last], self.y[first:last])


def split_runs(u: Floats, y: Floats) -> list[Run]:
    """Bridge the short gaps, holding u and interpolating y, and split at the long ones."""
    good = np.flatnonzero(np.isfinite(np.column_stack([u, y])).all(axis=1))
    given, runs = np.flatnonzero(np.isfinite(u).reshape(len(u), -1).all(axis=1)), []
    for rows in np.split(good, np.flatnonzero(np.diff(good) > LONGEST_BRIDGE + 1) + 1):
        if len(rows) >= LEAST_ROWS:
            every = np.arange(rows[0], rows[-1] + 1)
            held = given[np.searchsorted(given, every, "right") - 1]
            columns = [np.interp(every, rows, column) for column in np.atleast_2d(y[rows].T)]
            filled = np.column_stack(columns) if y.ndim == 2 else columns[0]
            runs.append(Run(int(rows[0]), u[held], filled))
    if not runs:
        raise PidnnError(f"the record has no stretch of {LEAST_ROWS} good rows in a row")
    return runs


def despiked(values: Floats) -> Floats:
    """Replace one or two rows that leap away and back, by far more than the signal ever moves."""
    median = scipy.ndimage.median_filter(values, 5, mode="mirror")
    usual = np.quantile(np.abs(np.diff(values)), 0.8)
    return np.where(np.abs(values - median) > max(6 * usual, 0.05 * np.ptp(median)), median, values)


def without_wild_values(values: Floats) -> Floats:
    """Gentler than `despiked`, for signals that may be quick: only leaps of twice their range."""
    median = scipy.ndimage.median_filter(values, (5, 1), mode="mirror")
    reach = np.maximum(
        np.ptp(median, axis=0), np.ptp(np.quantile(values, [0.01, 0.99], axis=0), axis=0)
    )
    return np.where((np.abs(values - median) > 2 * reach) & (reach > 0), median, values)


def block_means(values: Floats, stride: int) -> Floats:
    blocks = len(values) // stride
    return np.asarray(values[: blocks * stride].reshape(blocks, stride, *values.shape[1:]).mean(1))


def busiest(runs: list[Run], rows: int, shortest: int, most: int = 12) -> list[Run]:
    """The stretches in which the input moves most, `rows` in all, in their order."""
    length = rows if sum(len(run.u) for run in runs) <= rows else rows // 2
    pieces = []
    for run in runs:
        # Overlapping, so that a move on a boundary is in the middle of another piece.
        last = max(0, len(run.u) - length)
        pieces += [run.cut(first, first + length) for first in {*range(0, last, length // 2), last}]
    chosen: list[Run] = []
    for piece in sorted(pieces, key=lambda piece: -float(piece.u.var(axis=0).sum()) * len(piece.u)):
        apart = all(
            piece.start >= other.start + len(other.u) or other.start >= piece.start + len(piece.u)
            for other in chosen
        )
        if apart and shortest <= len(piece.u) <= rows and len(chosen) < most:
            chosen.append(piece)
            rows -= len(piece.u)
    return sorted(chosen, key=lambda piece: piece.start)


def interpolate(table: Floats, places: Floats) -> Floats:
    """The rows of a table at fractional row numbers."""
    rows = np.arange(len(table))
    return np.column_stack([np.interp(places, rows, column) for column in table.T])


def lossless_stride(runs: list[Run], least_steps: int = 2000) -> int:
    """How many rows can be merged into a step before more than noise is lost from the outputs."""
    run = max(runs, key=lambda run: len(run.y))
    most = min(sum(len(run.y) for run in runs) // least_steps, len(run.y) // 100)
    noise = np.mean(np.diff(run.y, 3, axis=0) ** 2, axis=0) / 20  # as if it were white
    best, stride = 1, 3
    while stride <= most:
        steps = thinned(run, stride).y
        rows = np.arange((len(steps) - 1) * stride)
        lost = np.mean((interpolate(steps, rows / stride) - run.y[rows]) ** 2, axis=0)
        if (lost > 1.1 * noise + 1e-6 * run.y.var(axis=0)).any():
            break
        best, stride = stride, int(1.3 * stride + 1) | 1
    return best


def thinned(run: Run, stride: int) -> Run:
    """Inputs are averaged over the step that they act in, and outputs around its start."""
    u = block_means(run.u, stride)
    y = (
        scipy.ndimage.uniform_filter1d(run.y, stride, axis=0, mode="nearest")
        if stride > 1
        else run.y
    )
    return Run(run.start // stride, u, y[::stride][: len(u)])
