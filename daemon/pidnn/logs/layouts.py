"""The wanted signals and their times, however the table lays them out.

Most logs have one clock and a column for each signal. Historians also give each tag a clock of
its own, or stack all tags in one column of values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import UsageError
from pidnn.logs import clock
from pidnn.logs.numbers import decimal_marks, parse_numbers, without_markers
from pidnn.logs.quality import is_bad, quality_columns
from pidnn.logs.table import NoSuchColumnError, Table, bare
from pidnn.logs.time_units import Times, numbers_as_seconds
from pidnn.logs.timeline import count

VALUE_NAMES = ("value", "val", "wert", "valeur", "valor", "значение")
MOST_TAGS_NAMED = 50


@dataclass(frozen=True)
class Signals:
    names: tuple[str, ...]
    values: NDArray[np.float64]  # a column for each name; NaN for a bad cell
    times: Times | None
    time_source: str = ""
    notes: list[str] = field(default_factory=list)


class Extraction:
    def __init__(self, table: Table, decimal: str | None, time_unit: str | None) -> None:
        self._table, self._unit = table, time_unit
        self._mark, self._forced = decimal or _decimal_mark(table), decimal is not None
        self._columns = lru_cache(1)(table.columns)  # stacked tags all ask for the same ones

    def signals(self, wanted: Sequence[str], time: Sequence[str]) -> Signals:
        table = self._table
        try:
            chosen = [table.find(name) for name in wanted]
        except NoSuchColumnError:
            if stacked := self._stacked(wanted, time):
                return stacked
            raise
        if (
            not time
            and len(set(chosen)) == len(chosen)
            and (clocks := clock.own_clocks(table, chosen))
        ):
            pairs = zip(chosen, clocks, strict=True)
            return self._merged([self._side_by_side([column], [own]) for column, own in pairs])
        return self._side_by_side(chosen, self._clocks(chosen, time))

    def _clocks(self, chosen: list[int], time: Sequence[str]) -> list[int]:
        named, found = [*map(self._table.find, time)], clock.find_clock(self._table, chosen)
        # A time of day brings its date along.
        return found if not named or (len(named) == 1 and named[0] in found) else named

    def _side_by_side(
        self, chosen: list[int], clocks: list[int], rows: list[int] | None = None
    ) -> Signals:
        table = self._table
        if twice := [column for column in chosen if (chosen + clocks).count(column) > 1]:
            raise UsageError(f"the column {table.name(twice[0])!r} is named twice")
        qualities = quality_columns(table, chosen)
        needed = (*chosen, *clocks, *(it for it in qualities if it is not None))
        cells = {
            column: texts if rows is None else [texts[row] for row in rows]
            for column, texts in zip(needed, self._columns(needed), strict=True)
        }

        def numbers(column: int) -> NDArray[np.float64]:
            name = f"{table.path.name}: {table.name(column)!r}"
            return parse_numbers(cells[column], name, self._mark, self._forced)

        values, notes = np.column_stack([without_markers(numbers(it)) for it in chosen]), {}
        for place, quality in enumerate(qualities):
            if quality is not None and (bad := is_bad(cells[quality])).any():
                if bad.all():
                    raise UsageError(
                        f"{table.path.name}: {table.name(quality)!r} calls every value of "
                        f"{table.name(chosen[place])!r} bad; delete that column if it is another's"
                    )
                values[bad, place] = np.nan
                notes[quality] = f"{table.name(quality)!r} rejects {count(int(bad.sum()), 'row')}"
        source, times = " and ".join(repr(table.name(column)) for column in clocks), None
        kinds = [clock.kind_of(table.sampled(column)) for column in clocks]
        if kinds == ["number"]:
            times = numbers_as_seconds(numbers(clocks[0]), table.labels(clocks[0]), self._unit)
        elif clocks:
            try:
                texts, labels = [cells[it] for it in clocks], table.labels(clocks[0])
                times = clock.texts_as_seconds(kinds, texts, labels, self._unit)
            except UsageError as error:
                raise UsageError(f"{table.path.name}: {source} {error}") from None
        return Signals(tuple(map(table.name, chosen)), values, times, source, [*notes.values()])

    def _stacked(self, wanted: Sequence[str], time: Sequence[str]) -> Signals | None:
        """A row for each reading, with its tag's name in one column and its value in another."""
        table, columns = self._table, range(self._table.width)
        value = next((it for it in columns if bare(table.name(it)) in VALUE_NAMES), None)
        texts = [it for it in columns if clock.kind_of(table.sampled(it)) == "text"]
        if value is None or not texts or not (clocks := self._clocks([value], time)):
            return None
        tags = max(
            ([text.strip() for text in cells] for cells in table.columns(texts)),
            key=lambda cells: len({*map(bare, set(cells))} & {*map(bare, wanted)}),
        )
        known, parts = sorted(set(tags)), []
        for name in wanted:
            alike = [name] if name in known else [it for it in known if bare(it) == bare(name)]
            if len(alike) != 1:
                listed = ", ".join(map(repr, (alike or known)[:MOST_TAGS_NAMED]))
                raise UsageError(f"{table.path.name}: {name!r} is not one of the tags {listed}")
            rows = [row for row, tag in enumerate(tags) if tag == alike[0]]
            parts.append(replace(self._side_by_side([value], clocks, rows), names=(alike[0],)))
        return self._merged(parts)

    def _merged(self, parts: list[Signals]) -> Signals:
        """On the clock with the most rows. Each other reading goes to the row nearest in time."""
        clocks = [part.times.seconds for part in parts if part.times]
        leader = int(np.argmax([np.isfinite(seconds).sum() for seconds in clocks]))
        notes = [note for part in parts for note in part.notes]
        names = tuple(part.names[0] for part in parts)
        if all(np.array_equal(seconds, clocks[0], equal_nan=True) for seconds in clocks):
            values = np.hstack([part.values for part in parts])
            return replace(parts[0], names=names, values=values, notes=notes)
        order = np.argsort(clocks[leader], kind="stable")[: np.isfinite(clocks[leader]).sum()]
        times, values = clocks[leader][order], np.full((len(clocks[leader]), len(parts)), np.nan)
        for place, (seconds, part) in enumerate(zip(clocks, parts, strict=True)):
            own = np.argsort(seconds, kind="stable")
            own = own[seconds[own] <= times.max(initial=-np.inf)]
            if not len(own) or seconds[own[-1]] < times[0]:
                raise UsageError(
                    f"{self._table.path.name}: the times of {names[place]!r} and "
                    f"{names[leader]!r} do not overlap"
                )
            nearest = np.searchsorted((times[1:] + times[:-1]) / 2, seconds[own])
            values[order[nearest], place] = part.values[own, 0]
        values[:, leader] = parts[leader].values[:, 0]
        notes.append(f"each tag has its own times, and was put on those of {names[leader]!r}")
        return replace(parts[leader], names=names, values=values, notes=notes)


def _decimal_mark(table: Table) -> str | None:
    marks = decimal_marks(text for row in table.sample[:100] for text in row)
    if not table.separator or len(marks) == 2:
        return "."
    if marks:
        return next(iter(marks))
    return "," if table.separator == ";" and "," in "".join(map("".join, table.sample)) else None
