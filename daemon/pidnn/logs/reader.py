"""From a file as it was saved to columns of numbers on an even clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import PidnnError, UsageError
from pidnn.logs.layouts import Extraction, Signals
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
    findings: tuple[str, ...]  # of the clock and the layout
    doubt: str  # why the period may be wrong
    seconds: NDArray[np.float64] | None = None  # each row's time, as the file has it

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found, and what was done about it."""
        bad = zip(self.names, np.isnan(self.values)[self.timeline.order].sum(axis=0), strict=True)
        cells = (f"{count(int(n), 'bad or empty cell')} in {name!r}" for name, n in bad if n)
        return (*self.findings, *cells)

    def require_clock(self) -> None:
        if not self.timed:
            raise UsageError(
                f"{self.path.name} has no time column that could be found. Give the seconds "
                "between rows with --period, or name the column with --time"
            )
        if self.doubt:
            raise UsageError(self.doubt)

    def only(self, places: Sequence[int]) -> "Log":
        names = tuple(self.names[it] for it in places)
        return replace(self, names=names, values=self.values[:, list(places)])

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


@dataclass(frozen=True)
class Reading:
    """How to read a file, where it leaves that open.

    `time` names the time column, or a date and a time of day; by default they are found.
    `period` says that the rows are that many seconds apart, whatever any clock says.
    """

    time: Sequence[str] = ()
    period: float | None = None
    time_unit: str | None = None
    sheet: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        period, time = self.period, self.time
        if period is not None and not SHORTEST_PERIOD <= period <= LONGEST_PERIOD:
            raise UsageError(
                f"--period must be from {SHORTEST_PERIOD:g} to {LONGEST_PERIOD:g} s, not {period:g}"
            )
        if (period is not None and (time or self.time_unit)) or len(time) > 2:
            raise UsageError("give --period, or --time once, or --time twice for a date and a time")
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal must be '.' or ','")


class LogFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.table, self._period = open_table(path, reading.sheet), reading.period
        self.layout = Extraction(self.table, reading.decimal, reading.time_unit, reading.time)
        self.header = [self.table.name(column) for column in range(self.table.width)]

    def read(self, columns: Sequence[str], resample_to: float | None = None) -> Log:
        """The named or numbered columns, or tags."""
        return _on_clock(self.table, self.layout.signals(columns), self._period, resample_to)


def read_log(
    path: Path,
    columns: Sequence[str],
    *,
    resample_to: float | None = None,
    known_as: Sequence[str] = (),
    **reading: Any,
) -> Log:
    """`known_as` is the columns' names in another log, which stand if this one has them too."""
    file = LogFile(path, Reading(**reading))
    if known_as and all(file.header.count(name) == 1 for name in known_as):
        columns = known_as
    return file.read(columns, resample_to)


def _on_clock(table: Table, found: Signals, period: float | None, resample_to: float | None) -> Log:
    path = table.path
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
    timed, seconds = bool(times or period), times.seconds if times and not period else None
    spacing = f"at {timeline.period:g} s" if timed else "with no time column, taken as even"
    summary = f"{count(len(timeline.order), 'row')} {spacing}"
    return Log(path, found.names, values, timeline, timed, (summary, *notes), doubt, seconds)


def _before_summary(table: Table, rows: int) -> int:
    """With no clock to give it away, a row of totals is known by its label."""
    labelled = [i for i in range(table.width) if table.sampled(i)][:1]
    last = table.columns(labelled)[labelled[0]][-5:].tolist() if rows < 200_000 else []
    while (
        last
        and last[-1].strip()
        and not is_value(last[-1])
        and is_value(table.sampled(labelled[0])[0])
    ):
        last, rows = last[:-1], rows - 1
    return rows
