"""Put rows on an even clock, whatever their time stamps did."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import UsageError

BREAK_ROWS = 8  # of NaN between runs, which is more than the fits will bridge
GAP = 10  # usual steps; a longer silence is reported
MOST_FILLED = 3  # missing rows in a row
ON_CHANGE = 0.3  # an input with a value in fewer of the rows is logged only when it changes
LEAST_UNBROKEN = 20  # rows
MOST_GROWTH = 10  # even rows for each row of the file


@dataclass(frozen=True)
class Timeline:
    period: float
    places: NDArray[np.float64]  # of each of the file's rows, in even rows; NaN if it has no time
    order: NDArray[np.intp]  # the file's rows that have a time, oldest first
    runs: tuple[slice, ...]  # of `order`; the even rows do not show the time between them
    notes: tuple[str, ...]
    gaps: tuple[int, ...] = ()  # places in `order` that follow a silence or a restart

    @property
    def restarts(self) -> list[int]:
        """The even row at which each run but the first begins."""
        return [int(self.places[self.order[run.start]] + 0.5) for run in self.runs[1:]]

    @cached_property
    def _plain(self) -> bool:
        """Whether the file's rows are the even rows already."""
        return np.array_equal(self.places, np.arange(len(self.places)))

    @staticmethod
    def even(rows: int, period: float) -> "Timeline":
        return Timeline(
            period, np.arange(rows, dtype=float), np.arange(rows), (slice(0, rows),), ()
        )

    def resample(
        self, values: NDArray[np.float64], held: bool, to_the_end: bool = False
    ) -> NDArray[np.float64]:
        """One column on the even clock. A `held` one keeps its value, as a valve does."""
        if len(self.runs) == 1 and self._plain and np.isfinite(values).all():
            return values
        result = np.full(int(self.places[self.order[-1]] + 0.5) + 1, np.nan)
        for run in self.runs:
            rows = self.order[run][np.isfinite(values[self.order[run]])]
            if not len(rows):
                continue
            places = self.places[rows]
            # Values in every row and then none are an outage, however long it is.
            unbroken = len(rows) > LEAST_UNBROKEN and np.quantile(np.diff(places), 0.9) < 1.5
            sparse = len(rows) < ON_CHANGE * (run.stop - run.start) and not unbroken
            on_change = to_the_end or (held and sparse)
            last = self.places[self.order[run][-1]] if on_change else places[-1]
            grid = np.arange(round(places[0]), int(last + 0.5) + 1)
            before = np.maximum(np.searchsorted(places, grid + 0.499, "right") - 1, 0)
            spacing = np.diff(places, append=places[-1])
            # A column that is logged less often than the others is not full of gaps.
            silent = (spacing > max(MOST_FILLED + 1.5, 3 * np.quantile(spacing, 0.9)))[before]
            missing = silent & (grid > places[before] + 0.5) & (not on_change)
            found = values[rows][before] if held else np.interp(grid, places, values[rows])
            result[grid] = np.where(missing, np.nan, found)
        return result


def build_timeline(seconds: NDArray[np.float64], period: float | None = None) -> Timeline:
    """`period`, if given, is the one to resample to."""
    order, notes = np.flatnonzero(np.isfinite(seconds)), []
    if len(order) < len(seconds):
        notes.append(f"{count(len(seconds) - len(order), 'row')} with no readable time left out")
    steps = np.diff(seconds[order])
    if not steps.any():
        raise UsageError(
            "the time column never changes; name another with --time, or give --period"
        )
    if np.sum(steps < 0) > np.sum(steps > 0):
        order = order[::-1]
        notes.append("the newest row is first, so the rows were read in reverse")
    order = _sorted_if_jumbled(seconds, order, notes)
    times = seconds[order] - seconds[order[0]]
    restarts = np.flatnonzero(np.diff(times) < 0) + 1
    if len(restarts):
        notes.append(f"time restarts {count(len(restarts), 'time')}; each run is kept apart")
    if repeats := int(np.sum(np.diff(times) == 0)):
        notes.append(f"{count(repeats, 'time stamp')} repeated")
        times = np.concatenate([_spread(part) for part in np.split(times, restarts)])

    steps = np.diff(times)
    usual = float(np.median(steps[steps > 0]))
    gaps = np.flatnonzero(steps > max(GAP * usual, 3 * np.quantile(steps, 0.95))) + 1
    if len(gaps):
        notes.append(f"{count(len(gaps), 'gap')} in time, the longest {steps.max():.6g} s")
    # A gap keeps its length, unless the gaps would then outweigh the rows.
    lengths = steps[gaps - 1] / usual
    ranked = np.argsort(lengths)
    vast = gaps[ranked[np.cumsum(lengths[ranked]) > len(times)]]
    cuts = [0, *np.union1d(restarts, vast).tolist(), len(times)]
    runs = tuple(itertools.starmap(slice, itertools.pairwise(cuts)))
    gaps = np.union1d(restarts, gaps)
    inside = np.delete(steps, gaps - 1)
    regular = np.abs(inside / usual - 1) < 0.5
    own = max(
        float(inside[regular].mean()) if regular.any() else usual, inside.mean() / MOST_GROWTH
    )
    own = float(f"{own:.2g}") if abs(float(f"{own:.2g}") / own - 1) < 0.003 else float(f"{own:.4g}")
    period = own if period is None or abs(period / own - 1) < 0.01 else period
    if inside.sum() / period > max(1e6, 2 * MOST_GROWTH * len(times)):
        raise UsageError(f"rows {own:g} s apart cannot be resampled to {period:g} s")
    if period != own:
        notes.append(f"rows {own:g} s apart were resampled to {period:g} s")
    elif np.abs(inside / own - 1).max() > 0.05:
        notes.append(f"uneven time steps, from {inside.min():.4g} to {inside.max():.4g} s")

    places, start = np.full(len(seconds), np.nan), 0
    for run in runs:
        elapsed = (times[run] - times[run.start]) / period
        # Jitter is the logger's and not the plant's: such rows keep their values, unmixed.
        whole = np.append(0, np.cumsum(np.round(np.diff(elapsed))))
        jitter = (np.diff(whole) > 0).all() and (
            np.abs(whole - elapsed) < 0.5 + 0.004 * whole
        ).all()
        places[order[run]] = start + (whole if jitter else elapsed)
        start = int(places[order[run.stop - 1]] + 0.5) + 1 + BREAK_ROWS
    return Timeline(period, places, order, runs, tuple(notes), tuple(gaps.tolist()))


def _sorted_if_jumbled(
    seconds: NDArray[np.float64], order: NDArray[np.intp], notes: list[str]
) -> NDArray[np.intp]:
    """Rows that are merely out of place sort into an even clock. Runs that overlap would not."""
    steps = np.diff(seconds[order])
    if not (steps < 0).any():
        return order
    ranked = order[np.argsort(seconds[order], kind="stable")]
    after = np.diff(seconds[ranked])
    shuffled = np.mean(steps < 0) > 0.2
    close = 0.6 * np.median(after[after > 0] if shuffled else steps[steps > 0])
    allowed = 0.1 * len(steps) if shuffled else np.sum(np.abs(steps) < close)
    if np.sum(after < close) > allowed:
        return order
    notes.append("rows that were out of order were sorted by time")
    return ranked


def _spread(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give rows that share a time stamp times of their own."""
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    if len(stamps) < 2:
        return times + 1e-6 * np.arange(len(times))
    steps, rank = np.diff(stamps), np.arange(len(times)) - np.repeat(firsts, counts)
    tick = np.median(steps)
    if np.mean(counts > 1) > 0.3:  # the clock is coarser than the logging
        room = np.minimum(np.append(steps, tick), 1.5 * tick) / counts
        room[[0, -1]] = np.minimum(room[[0, -1]], np.median(room))
        result = times + rank * np.repeat(room, counts)
        result[: counts[0]] += max(0.0, min(steps[0], tick) - counts[0] * room[0])
        return np.asarray(result)
    # A value before and after a move. The later stands; at the very start the earlier is all
    # that shows where the move began, so it gets a row of its own.
    room = np.append(tick, 1e-3 * steps / counts[1:])
    return np.asarray(times - (np.repeat(counts, counts) - 1 - rank) * np.repeat(room, counts))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"
