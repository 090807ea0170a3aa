"""Cells to numbers, however they were typed."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pidnn.errors import UsageError

WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
MANUAL, AUTOMATIC = -1.0, -2.0  # apart from a mode's numbers, whose meaning differs by system
MODES = {
    **dict.fromkeys(("m", "man", "manual", "manuell", "hand", "iman", "lo", "oos"), MANUAL),
    **dict.fromkeys(("safe", "autotune", "ручной"), MANUAL),
    **dict.fromkeys(("a", "aut", "auto", "automatic", "automatik", "авто"), AUTOMATIC),
    **dict.fromkeys(("c", "cas", "casc", "cascade", "rcas", "remote"), AUTOMATIC),
}
# What instruments write when they have no reading.
NO_READING = (
    888.8,
    -88.8,
    999.9,
    -999.9,
    -999.0,
    9999.0,
    -9999.0,
    3276.7,
    32767.0,
    -32768.0,
    65535.0,
)
_NUMBER = re.compile(
    r"(\()?([-+]?[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?)(-|\))? ?(\D{0,8}[23]?)"
)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


def decimal_marks(cells: Iterable[str]) -> Counter[str]:
    """How many cells prove each mark to be the decimal one. 1,234 and 1.234 prove nothing."""
    marks: Counter[str] = Counter()
    for text in cells:
        number = _NUMBER.fullmatch(_plain(text))
        found = re.findall(r"[.,]", number[2]) if number else []
        if number and found and found.count(found[-1]) == 1:
            marks[found[-1]] += not _GROUPED[found[-1]].fullmatch(number[2])
    return +marks


def parse_numbers(
    cells: NDArray[np.object_], name: str, mark: str | None, forced: bool = False
) -> NDArray[np.float64]:
    """NaN for a bad cell. `mark` is the file's decimal mark, for a column that shows none."""
    with contextlib.suppress(ValueError):  # most columns hold plain numbers and nothing else
        if mark != "," or "." not in (text := "\0".join(cells)):
            plain = np.array(text.replace(",", ".").split("\0") if mark == "," else cells, float)
            return np.where(np.abs(plain) < 1e30, plain, np.nan).reshape(len(cells))
    codes, distinct = pd.factorize(cells)
    plain = np.array(pd.to_numeric(distinct, errors="coerce"), dtype=float)
    odd = np.flatnonzero(np.isnan(plain))
    shown = decimal_marks([*distinct[odd[:300]], *distinct[:: 1 + len(distinct) // 300]])
    if shown and not forced:
        mark = shown.most_common(1)[0][0]
    if mark == ",":
        odd = np.flatnonzero(
            [np.isnan(v) or "." in t for v, t in zip(plain, distinct, strict=True)]
        )
    units = np.full(len(distinct), "", object)
    for i in odd:
        plain[i], units[i] = _parse(distinct[i], name, mark)
    values = np.where(np.abs(plain) < 1e30, plain, np.nan)[codes]
    if units.any():
        (usual, _), *others = Counter(units[codes][np.isfinite(values)]).most_common() or [("", 0)]
        if others and others[0][0] and usual and others[0][1] > 0.02 * len(values):
            raise UsageError(f"{name} mixes the units {usual!r} and {others[0][0]!r}")
        values[(units[codes] != usual) & (units[codes] != "")] = np.nan
    return values


def parse_modes(cells: NDArray[np.object_]) -> NDArray[np.float64]:
    codes, distinct = pd.factorize(cells)
    modes = [MODES.get(_plain(it).lower(), _parse(it, "", ".")[0]) for it in distinct]
    return np.array(modes, float)[codes]


def without_markers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """NaN for a no-reading marker, where it stands far from the column's other values."""
    marked = np.isin(values, NO_READING)
    others = values[~marked & np.isfinite(values)]
    if not marked.any() or not len(others) or np.ptp(others) == 0:
        return values
    reach = np.ptp(others)
    far = (values > others.max() + reach) | (values < others.min() - reach)
    return np.where(marked & far, np.nan, values)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2013", "-")
    return text.strip(" \t\u200b\ufeff'")


def _parse(text: str, name: str, mark: str | None) -> tuple[float, str]:
    number = _NUMBER.fullmatch(_plain(text))
    if number is None or bool(number[1]) != (number[3] == ")"):
        return WORDS.get(_plain(text).lower(), np.nan), ""
    digits = re.sub(r"[ '](?=\d{3}(\D|$))", "", number[2])
    if mark is None and digits.count(",") == 1 and _GROUPED[","].fullmatch(digits):
        raise UsageError(
            f"{name} has {text.strip()!r}, which may have a decimal or a thousands comma; "
            "say which with --decimal ',' or --decimal '.'"
        )
    group = "." if mark == "," else ","
    whole = digits.rpartition(mark or ".")[0] or digits
    if group in digits:
        # A lone 1,5 among points, or 1.5 among commas, can only be a decimal.
        digits = digits.replace(group, "" if _GROUPED[group].fullmatch(whole) else ".")
    try:
        return float(digits.replace(",", ".")) * (-1 if number[3] else 1), number[4].strip()
    except ValueError:
        return np.nan, ""
