"""Tags that are stacked in blocks, each under a row that names it, as in a CODESYS trace."""

import functools
import itertools
import re
from collections.abc import Iterator

from pidnn.logs.rows import SAMPLE_ROWS, Row, Rows, is_value

_NAMING_KEY = re.compile(r"(?i)(\d+\.)?(variable|tag ?(name)?|signal|channel):?")
MICROSECONDS = 0x20  # of a CODESYS trace's flags; without it the stamps count milliseconds


def as_stacked(rows: Rows) -> Rows:
    """A table of tag, time and value if these are such blocks; otherwise the rows as they are."""
    top = [_filled(row) for row in itertools.islice(rows(), SAMPLE_ROWS)]
    if not any(map(_names_a_block, top)):
        return rows
    named = (cells for row in rows() if _names_a_block(cells := _filled(row)))
    if len(list(itertools.islice(named, 2))) < 2:
        return rows
    keys, unit = {row[0].lower(): row[1] for row in top if len(row) == 2}, ""
    if "0.variable" in keys:
        flags = keys.get("flags", "")
        unit = " [us]" if flags.isdecimal() and int(flags[:20]) & MICROSECONDS else " [ms]"
    return functools.partial(_stacked, rows, f"time{unit}")


def _filled(row: Row) -> Row:
    return [text for cell in row if (text := cell.strip())]


def _names_a_block(cells: Row) -> bool:
    return len(cells) == 2 and bool(_NAMING_KEY.fullmatch(cells[0])) and not is_value(cells[1])


def _stacked(rows: Rows, clock: str) -> Iterator[Row]:
    yield ["tag", clock, "value"]
    name = ""
    for cells in map(_filled, rows()):
        if _names_a_block(cells):
            name = cells[1]
        elif name and len(cells) == 2 and cells[0][-1].isdigit() and is_value(cells[0]):
            yield [name, *cells]
