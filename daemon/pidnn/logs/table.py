"""Find the table among a file's rows: its header, its first row and its columns."""

import difflib
import functools
import itertools
import re
import statistics
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.errors import UsageError
from pidnn.logs.blocks import as_stacked
from pidnn.logs.rows import SAMPLE_ROWS, Row, Rows, count_values, is_value, readings

MOST_ROWS = 5_000_000
CHUNK_CELLS = 1_000_000  # are held as text at one time
Cells: TypeAlias = NDArray[np.object_]


class NoSuchColumnError(UsageError):
    pass


@dataclass(frozen=True)
class Table:
    path: Path
    headers: list[Row]  # the names first, then any rows of units or descriptions
    sample: list[Row]  # the first rows of data
    separator: str  # empty for a workbook
    first_row: int
    all_rows: Rows

    @functools.cached_property
    def width(self) -> int:
        return max(_usual_width(self.sample), *map(_filled_width, self.headers[:1]), 0)

    def name(self, column: int) -> str:
        return (cell(self.headers[0], column) if self.headers else "") or f"column {column + 1}"

    def labels(self, column: int) -> list[str]:
        return [cell(header, column) for header in self.headers]

    def sampled(self, column: int) -> list[str]:
        return [text for row in self.sample if (text := cell(row, column))]

    def find(self, wanted: str) -> int:
        """A column by its name in any case, with or without its unit, or by its number from 1."""
        columns = range(self.width)
        for simplify in (str.strip, _folded, bare):
            for header in self.headers:
                found = [i for i in columns if simplify(cell(header, i)) == simplify(wanted) != ""]
                if len(found) > 1:
                    numbers = " and ".join(str(i + 1) for i in found)
                    raise UsageError(
                        f"{self.path.name}: {wanted!r} could be column {numbers}; give the number"
                    )
                if found:
                    return found[0]
        number = re.fullmatch(r"(?:column )?(\d{1,6})", wanted.strip().lower())
        if number and 1 <= int(number[1]) <= self.width:
            return int(number[1]) - 1
        if not self.headers:
            raise NoSuchColumnError(
                f"{self.path.name} has no column {wanted!r}. It has no header, "
                f"so give a column's number, from 1 to {self.width}"
            )
        names = [self.name(i) for i in columns]
        folded = list(map(_folded, names))
        close = difflib.get_close_matches(_folded(wanted), folded, 1)
        listed = ", ".join(f"{i + 1} {name!r}" for i, name in enumerate(names[:200]))
        hint = f" Did you mean {names[folded.index(close[0])]!r}?" if close else ""
        raise NoSuchColumnError(
            f"{self.path.name} has no column {wanted!r}.{hint} Its columns: {listed}"
        )

    def chunks(self, wanted: Sequence[int]) -> Iterator[dict[int, Cells]]:
        """These columns, some rows at a time. Empty rows, comments and headers are left out."""
        rows, count = self._rows(), 0
        while block := list(itertools.islice(rows, max(100, CHUNK_CELLS // self.width))):
            if (count := count + len(block)) > MOST_ROWS:
                raise UsageError(f"{self.path.name} has more than {MOST_ROWS:,} rows; export less")
            cells = np.fromiter(itertools.chain.from_iterable(block), object)
            yield {column: cells[column :: self.width].copy() for column in wanted}

    def columns(self, wanted: Sequence[int]) -> dict[int, Cells]:
        parts = list(self.chunks(wanted))
        return {column: np.concatenate([part[column] for part in parts]) for column in wanted}

    def _rows(self) -> Iterator[Row]:
        width, headers = self.width, [[text.strip() for text in row] for row in self.headers]
        starts = {cell(header, 0) for header in headers}
        for row in itertools.islice(self.all_rows(), self.first_row, None):
            if not (row and row[0][:1].isdigit()) and (
                _is_blank(row) or (cell(row, 0) in starts and [*map(str.strip, row)] in headers)
            ):
                continue
            if len(row) != width:
                shifted = _filled_width(row) > width and is_value(row[width])  # a stray separator
                row = ([] if shifted else row[:width]) + [""] * (width - len(row) * (not shifted))
            yield row


def open_table(path: Path, sheet: str | None = None) -> Table:
    for separator, rows in readings(path, sheet):
        rows = as_stacked(rows)
        top = list(itertools.islice(rows(), SAMPLE_ROWS))
        first = _first_data_row(top)
        if first is None:
            continue
        sample = [row for row in top[first:] if _is_data(row)]
        margin = min(i for row in sample for i, text in enumerate(row) if text.strip())
        if margin and not any(cell(row, i) for row in top for i in range(margin)):
            # Columns are counted from the table's edge, wherever it was put on the sheet.
            rows = functools.partial(_without_margin, rows, margin)
            top, sample = [row[margin:] for row in top], [row[margin:] for row in sample]
        headers, last = _headers(path, top[:first], _usual_width(sample), separator)
        if headers:  # rows with bad cells may come before the first good one
            first = next(i for i in range(last + 1, first + 1) if _is_data(top[i]))
        elif top[first] == [str(i) for i in range(len(top[first]))]:
            first, sample = first + 1, sample[1:]  # the names that pandas gives to bare columns
        return Table(path, headers, sample, separator, first, rows)
    raise UsageError(
        f"{path.name} has no table: none of its first {SAMPLE_ROWS} rows has two or more numbers. "
        "If the table begins later, delete the rows above it"
    )


def _without_margin(rows: Rows, margin: int) -> Iterator[Row]:
    return (row[margin:] for row in rows())


def cell(row: Row, column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _is_blank(row: Row) -> bool:
    """Empty, a comment, or a ruled line."""
    text = "".join(row).strip()
    return not text.strip("-=_") or (
        text.startswith(("#", "%", "//")) and not re.match(r"#[A-Z/0]+[!?]|#N/A", text)
    )


def _filled_width(row: Row) -> int:
    return max((i + 1 for i, text in enumerate(row) if text.strip()), default=0)


def _usual_width(rows: list[Row]) -> int:
    return statistics.mode(map(_filled_width, rows)) if rows else 0


def _is_data(row: Row) -> bool:
    return count_values(row) > 0 and not _is_blank(row)


def _is_name(text: str) -> bool:
    """A tag such as 101PV passes too, though it could be a number and its unit."""
    return bool(text) and (not is_value(text) or (text[-1].isalpha() and ":" not in text))


def _first_data_row(rows: list[Row]) -> int | None:
    """The first that is mostly values, and is like the next few."""
    filled = [(i, row) for i, row in enumerate(rows) if not _is_blank(row)]
    counts = [count_values(row) for _, row in filled]
    if max(counts, default=0) < 2:
        return None
    least = max(2, 0.6 * statistics.mode(count for count in counts if count >= 2))
    for place, (i, row) in enumerate(filled):
        following = filled[min(place + 1, len(filled) - 1)][1]
        names = [all(_is_name(t.strip()) for t in each if t.strip()) for each in (row, following)]
        if counts[place] >= least and all(counts[place : place + 3]) and names != [True, False]:
            return i
    return None


def _unmarked(row: Row, width: int, separator: str) -> Row:
    """A header behind a comment mark, which need not use the data's separator."""
    mark = re.match(r"\s*(#+|%|//)\s*", row[0]) if row else None
    if mark is None:
        return row
    first = row[0][mark.end() :]
    if first:
        row = [first, *row[1:]]
    elif len(row) > width:  # otherwise the mark is itself the name of a column of row numbers
        row = row[1:]
    line = " ".join(row)
    if len(row) == 1 or (separator == " " and "," in line):
        return re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else line.split()
    return row


def _headers(path: Path, above: list[Row], width: int, separator: str) -> tuple[list[Row], int]:
    """The rows that label the columns, the names first; and the place of the lowest."""
    found: list[tuple[int, int, Row]] = []
    parted = False
    for place, row in enumerate(_unmarked(row, width, separator) for row in above):
        names = {text.strip() for text in row[:width] if _is_name(text.strip())}
        if len(names) >= max(2, width / 2) and sum("=" in name for name in names) < len(names) / 2:
            found = [*([] if parted else found), (len(names), place, row)]
            parted = False
        parted = parted or not "".join(row).strip()  # what is above an empty row is a title
    if not found:
        return [], -1
    # Names are more varied than a group's heading, and stand above units and descriptions.
    ranked = sorted(found, key=lambda each: (len(each[2]) < width, -each[0], each[1]))
    headers, last = [row for _, _, row in ranked], found[-1][1]
    too_few = _filled_width(headers[0]) < width and (parted or len(headers[0]) < width)
    if too_few and (parted or separator not in (",", " ")):
        return [], -1  # details of the export, above a table that has no header
    if too_few or (separator == " " and len(headers[0]) > width and above[last][0][0] != "#"):
        raise UsageError(
            f"{path.name}: the header has {len(headers[0])} names but the rows have {width} "
            "cells; look for a decimal comma, or a space in a name or a date"
        )
    return headers, last


def words_of(label: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).lower())


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def bare(name: str) -> str:
    """Without a unit in brackets or after a comma, accents or punctuation."""
    name = unicodedata.normalize("NFKD", re.sub(r"[(\[].*[)\]]|, \S{1,8}$", "", _folded(name)))
    return "".join(letter for letter in name if letter.isalnum())
