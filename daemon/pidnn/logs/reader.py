"""From a file as it was saved to columns of numbers on an even clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import PidnnError, UsageError
from pidnn.logs.layouts import Extraction
from pidnn.logs.numbers import NO_READING
from pidnn.logs.rows import is_value
from pidnn.logs.table import Table, open_table
from pidnn.logs.timeline import Timeline, build_timeline, count

SHORTEST_PERIOD, LONGEST_PERIOD = 1e-9, 1e8  # s


@dataclass(frozen=True)
class Log:
    path: Path
    names: tuple[str, ...]  # as the file spells them
    values: NDArray[np.float64]  # a row for each of the file's, in its order; NaN for a bad cell
    timeline: Timeline
    timed: bool  # False if the period is unknown, and so counted as 1
    notes: tuple[str, ...]  # what was found and what was done about it
    doubt: str  # why the period may be wrong

    @property
    def period(self) -> float:
        return self.timeline.period

    def even(self, columns: slice, held: bool = False) -> NDArray[np.float64]:
        """These columns on the even clock, with rows of NaN for gaps and between runs."""
        return np.column_stack([self.timeline.resample(v, held) for v in self.values.T[columns]])

    def record(self, inputs: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The first columns as inputs, which are held, and the rest as outputs."""
        return self.even(slice(inputs), held=True), self.even(slice(inputs, None))

    def require_movement(self) -> None:
        for name, values in zip(self.names, self.values.T, strict=True):
            known = values[np.isfinite(values)]
            if not len(known):
                raise UsageError(f"{self.path.name}: the column {name!r} has no numbers")
            if np.ptp(known) == 0:
                marker = ", which instruments write for no sensor" if known[0] in NO_READING else ""
                raise PidnnError(
                    f"{self.path.name}: the column {name!r} is constant at {known[0]:g}{marker}. "
                    "Pick another column, or record a step test in which it moves"
                )


def read_log(
    path: Path,
    columns: Sequence[str],
    *,
    time: Sequence[str] = (),
    period: float | None = None,
    time_unit: str | None = None,
    resample_to: float | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    known_as: Sequence[str] = (),
) -> Log:
    """Read the named or numbered columns.

    `time` names the time column, or a date and a time of day; by default they are found.
    `period` says that the rows are that many seconds apart, whatever any clock says.
    `known_as` is the columns' names in another log, which stand if this one has them too.
    """
    if period is not None and not SHORTEST_PERIOD <= period <= LONGEST_PERIOD:
        raise UsageError(
            f"--period must be from {SHORTEST_PERIOD:g} to {LONGEST_PERIOD:g} s, not {period:g}"
        )
    if (period is not None and (time or time_unit)) or len(time) > 2:
        raise UsageError("give --period, or --time once, or --time twice for a date and a time")
    if decimal not in (None, ".", ","):
        raise UsageError("--decimal must be '.' or ','")
    table = open_table(path, sheet)
    header = [table.name(column) for column in range(table.width)]
    if known_as and all(header.count(name) == 1 for name in known_as):
        columns = known_as
    found = Extraction(table, decimal, time_unit).signals(columns, time)
    values, times, notes, doubt = found.values, found.times, [], ""
    if times and not period:
        where = f"{path.name}: {found.time_source}"
        if np.isnan(times.seconds).mean() > 0.5:
            raise UsageError(f"{where} is mostly unreadable; give --time or --period")
        timeline = build_timeline(times.seconds, resample_to)
        if not SHORTEST_PERIOD <= timeline.period <= LONGEST_PERIOD:
            raise UsageError(f"{where} has rows {timeline.period:g} s apart; give --time-unit")
        reading = f", read as {times.reading}" if times.reading else ""
        notes += [f"time is {found.time_source}{reading}", *timeline.notes]
        doubt = times.doubt and f"{where} {times.doubt}; give --time-unit or --period"
    else:
        rows = _before_summary(table, len(values))
        values, timeline = values[:rows], Timeline.even(rows, period or 1.0)
        if times and np.sum(np.diff(times.seconds) < 0) > np.sum(np.diff(times.seconds) > 0):
            timeline = replace(timeline, places=timeline.places[::-1], order=timeline.order[::-1])
    notes += found.notes
    for name, bad in zip(found.names, np.isnan(values[timeline.order]).sum(axis=0), strict=True):
        if bad:
            notes.append(f"{count(int(bad), 'bad or empty cell')} in {name!r}")
    timed = bool(times or period)
    spacing = f"at {timeline.period:g} s" if timed else "with no time column, taken as even"
    summary = f"{count(len(timeline.order), 'row')} {spacing}"
    return Log(path, found.names, values, timeline, timed, (summary, *notes), doubt)


def _before_summary(table: Table, rows: int) -> int:
    """With no clock to give it away, a row of totals is known by its label."""
    labelled = [i for i in range(table.width) if table.sampled(i)][:1]
    last = table.columns(labelled)[0][-5:] if rows < 200_000 else []
    while (
        last
        and last[-1].strip()
        and not is_value(last[-1])
        and is_value(table.sampled(labelled[0])[0])
    ):
        last, rows = last[:-1], rows - 1
    return rows
