"""The columns in which a historian says which of its values are bad."""

import re

import numpy as np
from numpy.typing import NDArray

from pidnn.logs.table import Table, words_of

_GOOD = re.compile(r"(?i)good.*|ok|19[2-9]|2[01]\d|")  # the numbers are OPC DA's
_VERDICT = re.compile(r"(?i:good|bad|uncertain|questionable)(?![a-z])")
_NAMES = {
    *("quality", "qual", "q", "status", "state", "code", "flag", "validity", "opc", "data"),
    *("qualität", "qualité", "qualidade", "calidad", "güte", "качество", "статус", "质量"),
}


def _subject(table: Table, column: int) -> set[str]:
    """The words of its name, less its unit and those that only say "quality"."""
    name = re.sub(r"[(\[].*[)\]]|(?<=[a-z\d])(?=[A-Z][a-z])", " ", table.name(column))
    return set(re.findall(r"[^\W_]+", name.casefold())) - _NAMES if table.headers else set()


def is_quality(table: Table, column: int) -> bool:
    cells = table.sampled(column)
    numbered = "192" in cells and bool(_NAMES & set(words_of(table.name(column))))
    return numbered or sum(bool(_VERDICT.match(text)) for text in cells) > len(cells) / 2


def quality_columns(table: Table, chosen: list[int]) -> list[int | None]:
    """One for each chosen column, or None."""
    subjects = {it: _subject(table, it) for it in range(table.width) if is_quality(table, it)}
    return [_quality_of(column, _subject(table, column), subjects) for column in chosen]


def _quality_of(column: int, own: set[str], subjects: dict[int, set[str]]) -> int | None:
    """The one that is named after this column; or else one just after it, or the only one."""
    found = {it: subject for it, subject in subjects.items() if it != column}
    named = [it for it, subject in found.items() if subject == own and own]
    # Numbers tell repeated names apart, as in "Quality 2".
    follows = column + 1 in found and all(map(str.isdigit, found[column + 1] - own))
    if follows and (column + 1 in named or not named):
        return column + 1
    of_the_row = [it for it, subject in found.items() if len(found) == 1 and not subject]
    return next(iter(named + of_the_row), None)


def is_bad(cells: NDArray[np.object_]) -> NDArray[np.bool_]:
    bad = {text: not _GOOD.fullmatch(text.strip()) for text in set(cells)}
    return np.array([bad[text] for text in cells], bool)
