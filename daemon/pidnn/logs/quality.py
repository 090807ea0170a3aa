"""The columns in which a historian says which of its values are bad."""

import re

import numpy as np
from numpy.typing import NDArray

from pidnn.logs.table import Table, words_of

_GOOD = re.compile(r"(?i)good.*|ok|19[2-9]|2[01]\d|")  # the numbers are OPC DA's
_VERDICT = re.compile(r"(?i)good|bad|uncertain|questionable")
_NAMES = {"quality", "qual", "q", "status", "opc", "качество"}


def _is_quality(table: Table, column: int) -> bool:
    cells = table.sampled(column)
    numbered = "192" in cells and bool(_NAMES & set(words_of(table.name(column))))
    return numbered or sum(bool(_VERDICT.match(text)) for text in cells) > len(cells) / 2


def quality_column(table: Table, column: int) -> int | None:
    """The one with this column's name in its own, or just after it, or the only one."""
    found = [it for it in range(table.width) if it != column and _is_quality(table, it)]
    name = table.name(column).casefold()
    named = [it for it in found if name in table.name(it).casefold()]
    of_the_row = len(found) == 1 and set(words_of(table.name(found[0]))) <= _NAMES
    return next((it for it in [*named, *found] if it in (*named, column + 1) or of_the_row), None)


def is_bad(cells: list[str]) -> NDArray[np.bool_]:
    bad = {text: not _GOOD.fullmatch(text.strip()) for text in set(cells)}
    return np.array([bad[text] for text in cells], bool)
