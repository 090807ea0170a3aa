"""The wanted signals and their times, however the table lays them out.

Most logs have one clock and a column for each signal. Historians also give each tag a clock of
its own, or stack all tags in one column of values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pidnn.errors import UsageError
from pidnn.logs import clock
from pidnn.logs.numbers import decimal_marks, parse_modes, parse_numbers, without_markers
from pidnn.logs.quality import is_bad, is_quality, quality_columns
from pidnn.logs.roles import is_mode
from pidnn.logs.rows import is_value
from pidnn.logs.table import Cells, NoSuchColumnError, Table, bare, words_of
from pidnn.logs.time_units import Times, numbers_as_seconds
from pidnn.logs.timeline import count

VALUE_WORDS = {"value", "val", "wert", "valeur", "valor", "значение"}
MOST_TAGS_NAMED = 50


@dataclass(frozen=True)
class Signals:
    names: tuple[str, ...]
    values: NDArray[np.float64]  # a column for each name; NaN for a bad cell
    times: Times | None
    time_source: str = ""
    notes: list[str] = field(default_factory=list)


class Extraction:
    def __init__(
        self, table: Table, decimal: str | None, time_unit: str | None, time: Sequence[str]
    ) -> None:
        self._table, self._unit, self._time = table, time_unit, time
        self._mark, self._forced = decimal or _decimal_mark(table), decimal is not None
        self._kinds = [clock.kind_of(table.sampled(it)) for it in range(table.width)]

    def signals(self, wanted: Sequence[str]) -> Signals:
        table = self._table
        try:
            chosen = [table.find(name) for name in wanted]
        except NoSuchColumnError:
            if stacked := self._stacked(wanted):
                return stacked
            raise
        if self.has_one_clock(chosen):
            return self._side_by_side(chosen, self._clocks(chosen))
        return self._merged([self._side_by_side([column], [column - 1]) for column in chosen])

    def has_one_clock(self, chosen: list[int]) -> bool:
        distinct = len(set(chosen)) == len(chosen)
        return bool(self._time) or not (distinct and clock.own_clocks(self._table, chosen))

    def numeric_columns(self) -> list[int]:
        """Those that may hold a signal."""
        table, clocks = self._table, self._clocks([])
        columns = [it for it, kind in enumerate(self._kinds) if kind == "number"]
        return [it for it in columns if it not in clocks and not is_quality(table, it)]

    def tags(self) -> list[str]:
        """The signals that there would be, were the rows a stack of several tags."""
        return max(map(list, self._stacks), key=len) if self._stacks else []

    def _clocks(self, chosen: list[int]) -> list[int]:
        named, found = [*map(self._table.find, self._time)], clock.find_clock(self._table, chosen)
        # A time of day brings its date along.
        return found if not named or (len(named) == 1 and named[0] in found) else named

    def _side_by_side(
        self,
        chosen: list[int],
        clocks: list[int],
        rows: NDArray[np.intp] | None = None,
        tag: str = "",
    ) -> Signals:
        table = self._table
        if twice := [column for column in chosen if (chosen + clocks).count(column) > 1]:
            raise UsageError(f"the column {table.name(twice[0])!r} is named twice")
        qualities = quality_columns(table, chosen)
        needed = (*chosen, *clocks, *(it for it in qualities if it is not None))
        chunks: Iterable[dict[int, Cells]] = (
            table.chunks(needed) if rows is None else [{i: self._cells[i][rows] for i in needed}]
        )
        kinds = [self._kinds[column] for column in clocks]
        numeric = chosen + clocks * (kinds == ["number"])
        modes = [it for it in chosen if is_mode(tag or table.name(it))]
        parts: dict[int, list[NDArray[Any]]] = {column: [] for column in needed}
        for chunk in chunks:
            for column, texts in chunk.items():
                name = f"{table.path.name}: {table.name(column)!r}"
                if column in modes:
                    parts[column].append(parse_modes(texts))
                elif column in numeric:
                    parts[column].append(parse_numbers(texts, name, self._mark, self._forced))
                else:
                    parts[column].append(texts if column in clocks else is_bad(texts))
        values, notes = np.empty((sum(map(len, parts[chosen[0]])), len(chosen)), order="F"), {}
        for place, column in enumerate(chosen):
            values[:, place] = without_markers(np.concatenate(parts.pop(column)))
        cells = {column: np.concatenate(pieces) for column, pieces in parts.items()}
        for place, quality in enumerate(qualities):
            if quality is not None and (bad := cells[quality]).any():
                if bad.all():
                    raise UsageError(
                        f"{table.path.name}: {table.name(quality)!r} calls every value of "
                        f"{table.name(chosen[place])!r} bad; delete that column if it is another's"
                    )
                values[bad, place] = np.nan
                notes[quality] = f"{table.name(quality)!r} rejects {count(int(bad.sum()), 'row')}"
        source, times = " and ".join(repr(table.name(column)) for column in clocks), None
        if kinds == ["number"]:
            times = numbers_as_seconds(cells[clocks[0]], table.labels(clocks[0]), self._unit)
        elif clocks:
            try:
                stamps, labels = [cells[it].tolist() for it in clocks], table.labels(clocks[0])
                times = clock.texts_as_seconds(kinds, stamps, labels, self._unit)
            except UsageError as error:
                raise UsageError(f"{table.path.name}: {source} {error}") from None
        return Signals(tuple(map(table.name, chosen)), values, times, source, [*notes.values()])

    @cached_property
    def _cells(self) -> dict[int, Cells]:
        return self._table.columns(range(self._table.width))

    @cached_property
    def _stacks(self) -> list[dict[str, tuple[int, NDArray[np.intp]]]]:
        """For each column that may hold tags: each signal's column and rows, by its name.

        A tag stands for its values. Where there are several columns of them, so does tag.column.
        """
        table, stacks = self._table, []
        texts = [it for it, kind in enumerate(self._kinds) if kind == "text" and table.sampled(it)]
        if not texts or not (clocks := self._clocks([])):
            return []
        others = [it for it in range(table.width) if it not in clocks and not is_quality(table, it)]
        variety = {it: _variety(self._cells[it]) for it in others}
        valued = [it for it in others if variety[it]]
        named = [it for it in valued if VALUE_WORDS & set(words_of(table.name(it)))]
        for column in (it for it in texts if it in others and it not in valued and valued):
            value = max(named or valued, key=variety.__getitem__)
            tags = pd.Series(self._cells[column]).str.strip()
            groups = tags.groupby(tags, sort=True).indices
            stack = {str(tag): (value, np.asarray(rows)) for tag, rows in groups.items() if tag}
            for tag, (_, rows) in list(stack.items()) if len(valued) > 1 and not named else ():
                stack |= {f"{tag}.{table.name(it)}": (it, rows) for it in others if it != column}
            stacks.append(stack)
        return stacks

    def _stacked(self, wanted: Sequence[str]) -> Signals | None:
        """A row for each reading, with its tag's name in one column and its value in another."""
        simple = {*map(bare, wanted)}
        stack = max(self._stacks, key=lambda it: len(simple & {*map(bare, it)}), default={})
        if not simple & {*map(bare, stack)}:
            return None
        parts = []
        for name in wanted:
            alike = [name] if name in stack else [it for it in stack if bare(it) == bare(name)]
            if len(alike) != 1:
                listed = ", ".join(map(repr, (alike or list(stack))[:MOST_TAGS_NAMED]))
                where = self._table.path.name
                raise UsageError(f"{where}: {name!r} is not one of the tags {listed}")
            value, rows = stack[alike[0]]
            found = self._side_by_side([value], self._clocks([value]), rows, alike[0])
            parts.append(replace(found, names=(alike[0],)))
        return self._merged(parts)

    def _merged(self, parts: list[Signals]) -> Signals:
        """On the clock with the most rows. Each other reading goes to the row nearest in time.

        Where that clock is silent, as one that logs only changes may be, the reading gets a row.
        """
        clocks = [part.times.seconds for part in parts if part.times]
        leader = int(np.argmax([np.isfinite(seconds).sum() for seconds in clocks]))
        notes = [note for part in parts for note in part.notes]
        names = tuple(part.names[0] for part in parts)
        if all(np.array_equal(seconds, clocks[0], equal_nan=True) for seconds in clocks):
            values = np.hstack([part.values for part in parts])
            return replace(parts[0], names=names, values=values, notes=notes)
        times = np.sort(clocks[leader][np.isfinite(clocks[leader])])
        usual = np.median(np.diff(times)) if len(times) > 1 else 0.0
        for seconds, name in zip(clocks, names, strict=True):
            if not len(times) or not ((seconds <= times[-1]).any() and (seconds >= times[0]).any()):
                raise UsageError(
                    f"{self._table.path.name}: the times of {name!r} and "
                    f"{names[leader]!r} do not overlap"
                )
            inside = seconds[(seconds > times[0]) & (seconds < times[-1])]
            lone = inside[np.abs(times[_nearest(times, inside)] - inside) > usual]
            times = np.sort(np.append(times, np.unique(lone)))
        values = np.full((len(times), len(parts)), np.nan)
        for place, (seconds, part) in enumerate(zip(clocks, parts, strict=True)):
            own = np.argsort(seconds, kind="stable")
            own = own[seconds[own] <= times[-1]]
            values[_nearest(times, seconds[own]), place] = part.values[own, 0]
        notes.append(f"each tag has its own times, and was put on those of {names[leader]!r}")
        merged = replace(parts[leader].times or Times(times), seconds=times)
        return replace(parts[leader], names=names, values=values, times=merged, notes=notes)


def _nearest(times: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.searchsorted((times[1:] + times[:-1]) / 2, others)


def _variety(cells: Cells) -> int:
    """How many numbers a column shows. 0 for text, and 1 for a row count or a second clock."""
    sample = [text for text in cells[:: 1 + len(cells) // 2000] if is_value(text)]
    if not sample or clock.kind_of(sample) != "number":
        return 0
    return 1 if clock.is_counting(sample) else 1 + len(set(sample))


def _decimal_mark(table: Table) -> str | None:
    marks = decimal_marks(text for row in table.sample[:100] for text in row)
    if not table.separator or len(marks) == 2:
        return "."
    if marks:
        return next(iter(marks))
    return "," if table.separator == ";" and "," in "".join(map("".join, table.sample)) else None
