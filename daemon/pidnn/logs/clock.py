"""Find a log's time column, and read it as seconds."""

import re
import warnings
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from pidnn.errors import UsageError
from pidnn.logs.rows import NAMED_DATE, is_value
from pidnn.logs.table import Table, words_of
from pidnn.logs.time_units import DAY, UNITS, Times, numbers_as_seconds, since_1970

TIME_WORDS = {
    *("t", "ts", "time", "times", "timestamp", "datetime", "date", "clock", "elapsed", "epoch"),
    *("sec", "secs", "seconds", "millis", "minutes", "hours", "zeit", "zeitstempel", "temps"),
    *("tempo", "tiempo", "tijd", "czas", "datahora", "время", "时间", "時間"),
}
ZONE_STEP = 900  # s
SLOW_CLOCK = 0.1  # of the changes of the quickest one
_DATE = re.compile(rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?!\d*\.\d)|{NAMED_DATE}|^\d{{8}}[T ]\d")
_AXIS = re.compile(r"(?i)x? ?[(\[][mnuµ]?s[)\]]")  # a trace's, as in "X(ms)"
_DOTTED = re.compile(r"([012]?\d)\.([0-5]\d)\.([0-5]\d)")
_PAIR = re.compile(r"\s*\d+:\d\d?\s*")
_CLOCK = re.compile(r"(\d+):(\d{1,2})(?::(\d{1,2}))?([.,:]\d+)? ?([AaPp][Mm])?")


def find_clock(table: Table, taken: Collection[int]) -> list[int]:
    """One column of time stamps or seconds, or a date and a time of day, or none."""
    free = [column for column in range(table.width) if column not in taken]
    kinds = {column: kind_of(table.sampled(column)) for column in free}
    first = {kind: column for column, kind in reversed(kinds.items())}
    variety = {column: len(set(table.sampled(column))) for column in free}
    moving = [column for column in free if variety[column] > 1]
    # The start of a batch, say, changes far less often than a clock beside it.
    most = max((variety[it] for it in free if _is_clock(table, it)), default=0)
    for column in (it for it in moving if variety[it] > SLOW_CLOCK * most):
        if kinds[column] == "stamp" and not all(" 00:00:00" in t for t in table.sampled(column)):
            return [column]
    date = first.get("date", first.get("stamp"))
    if first.get("clock") in moving:
        return [first["clock"]] if date is None else [date, first["clock"]]
    numeric = [column for column in moving if kinds[column] == "number"]
    for column in numeric:
        if any(label.lower() in ("time", "timestamp") for label in table.labels(column)):
            return [column]
    for column in numeric:
        labels, values = table.labels(column), _roughly(table.sampled(column))
        leads = column == moving[0] and (
            not labels or numbers_as_seconds(values, [], None).reading != "seconds"
        )
        if (leads or any(map(_names_time, labels))) and is_counting(table.sampled(column)):
            return [column]
    if date in moving:
        return [date]
    counting = (it for it in numeric if is_counting(table.sampled(it)))
    return [it for it in counting if _AXIS.match(table.name(it))][:1]


def _is_clock(table: Table, column: int) -> bool:
    kind = kind_of(table.sampled(column))
    named = kind == "number" and any(map(_names_time, table.labels(column)))
    return kind in ("stamp", "clock") or (named and is_counting(table.sampled(column)))


def own_clocks(table: Table, chosen: list[int]) -> list[int]:
    """Where a historian has put each tag's own time column before it, those; else none."""
    clocks = [column - 1 for column in chosen]
    if len(chosen) < 2 or any(it < 0 or it in chosen or not _is_clock(table, it) for it in clocks):
        return []
    samples = [table.sampled(column) for column in clocks]
    kinds = set(map(kind_of, samples))
    if len(kinds) > 1 or any(len(set(cells)) <= len(cells) / 2 for cells in samples):
        return []  # one that mostly stands still is the time of some event
    if kinds != {"number"}:
        return [] if _are_time_zones(samples) else clocks
    # What is left of their names without the tags' is alike; "time" and "run time" are not.
    names = {
        frozenset(words_of(table.name(it))) - set(words_of(table.name(it + 1))) for it in clocks
    }
    return clocks if len(names) == 1 else []


def _are_time_zones(samples: list[list[str]]) -> bool:
    rows = min(map(len, samples))
    times = [texts_as_seconds([kind_of(it)], [it[:rows]], [], None).seconds for it in samples]
    apart = np.ptp(times, axis=0)
    return bool(apart[0] and apart[0] % ZONE_STEP == 0 and np.mean(apart == apart[0]) > 0.5)


def kind_of(cells: list[str]) -> str:
    def mostly(test: Callable[[str], object]) -> bool:
        return sum(bool(test(text)) for text in cells[:50]) > len(cells[:50]) / 2

    if _has_dotted_times(cells):
        return "clock"
    if mostly(_DATE.search) and mostly(is_value):
        return "stamp" if mostly(re.compile(r"[:T]|\d\d \d\d?\.\d\d\.\d\d$").search) else "date"
    return "clock" if mostly(_CLOCK.fullmatch) else "number" if mostly(is_value) else "text"


def _has_dotted_times(cells: list[str]) -> bool:
    """08.00.59 is a time, where 08.01.24 and 03.17.24 are dates."""
    found = [[*map(int, parts.groups())] for text in cells if (parts := _DOTTED.fullmatch(text))]
    if len(found) <= len(cells) / 2:
        return False
    day_first = all(1 <= month <= 12 for _, month, _ in found)
    month_first = all(1 <= month <= 12 and 1 <= day <= 31 for month, day, _ in found)
    return not (day_first or (month_first and len({year for _, _, year in found}) <= 2))


def _names_time(label: str) -> bool:
    """Not T1 or T [C], which are temperatures, nor the seconds that a pump has run."""
    words = words_of(label)
    if "t" in words or "ts" in words:
        return not re.search(r"\d", label) and set(words[1:]) <= set(UNITS) and label[0] == "t"
    return bool(words) and (words[0] in TIME_WORDS or "time" in words or set(words) <= {"s", "ms"})


def _roughly(cells: list[str]) -> NDArray[np.float64]:
    pointed = (text.replace(",", "" if "." in text else ".") for text in cells)
    digits = [re.sub(r"[^\d.eE+-]", "", text) for text in pointed]
    return np.array(pd.to_numeric(digits, errors="coerce"), float)


def is_counting(cells: list[str]) -> bool:
    """Whether these numbers run one way."""
    steps = np.diff(_roughly(cells))
    rising, falling = np.sum(steps > 0), np.sum(steps < 0)
    return bool(
        min(rising, falling) <= 0.1 * max(rising, falling) and rising + falling > 0.05 * len(steps)
    )


def texts_as_seconds(
    kinds: list[str], cells: list[list[str]], labels: list[str], unit: str | None
) -> Times:
    """A column of dates, stamps or times of day, or a date and a time of day."""
    if kinds == ["clock"]:
        return _lone_clock(cells[0], " ".join(labels).lower(), unit)
    if kinds in (["stamp"], ["date"]):
        return Times(_stamps_as_seconds(cells[0]))
    if len(kinds) == 2 and "clock" in kinds and {"date", "stamp"} & set(kinds):
        of_day = kinds.index("clock")
        days = _stamps_as_seconds(cells[1 - of_day]) // DAY * DAY
        return Times(days + _clock_as_seconds(cells[of_day], wraps=False))
    raise UsageError("holds no times; name another column with --time, or give --period")


def _lone_clock(cells: list[str], label: str, unit: str | None) -> Times:
    """Two fields are a time of day, unless they look like a stopwatch's."""
    pairs = [text.strip() for text in cells if _PAIR.fullmatch(text)]
    if len(pairs) <= len(cells) / 2:
        return Times(_clock_as_seconds(cells))
    if unit == "s" or (unit is None and re.search(r"(?<![h:])\bm+(in)?:s", label)):
        return Times(_clock_as_seconds(cells, stopwatch=True), "minutes:seconds")
    firsts = [int(text.partition(":")[0]) for text in pairs]
    told = unit == "min" or re.search(r"\bh+:m", label)
    doubt = not told and (firsts[0] == 0 or max(firsts) > 24)
    words = "may be hours:minutes or minutes:seconds"
    return Times(_clock_as_seconds(cells), "hours:minutes", words if doubt else "")


def _clock_as_seconds(
    cells: list[str], wraps: bool = True, stopwatch: bool = False
) -> NDArray[np.float64]:
    """Times of day, or elapsed times such as 26:10:05 and 59:58.5."""
    seconds, turn = np.full(len(cells), np.nan), DAY
    for i, text in enumerate(cells):
        text = text if ":" in text else text.replace(".", ":", 2)
        if parts := _CLOCK.fullmatch(text.strip()):
            first, second, third, fraction, half = parts.groups()
            rest = float("." + fraction[1:]) if fraction else 0.0
            if (fraction or stopwatch) and third is None:
                seconds[i], turn = 60 * int(first) + int(second) + rest, 3600.0
            else:
                hours = int(first) % 12 + 12 * (half.lower() == "pm") if half else int(first)
                seconds[i] = 3600 * hours + 60 * int(second) + int(third or 0) + rest
    known = np.flatnonzero(np.isfinite(seconds))
    if wraps and len(known):
        jumps = np.diff(seconds[known], prepend=seconds[known[0]])
        seconds[known] -= turn * np.cumsum(
            np.sign(jumps) * (np.abs(np.abs(jumps) - turn) < 0.1 * turn)
        )
    return seconds


def _stamps_as_seconds(cells: list[str]) -> NDArray[np.float64]:
    """Of day-first and month-first, the one that leaves no leaps between rows is right."""
    codes, distinct = pd.factorize(np.array(cells, dtype=object))
    texts = pd.Series(distinct, dtype=object).str.strip()
    examples = [text for text in texts[:50] if _DATE.search(text)]
    if examples and re.search(r":\d\d,\d", examples[-1]):
        texts = texts.str.replace(r"(?<=:\d\d),", ".", regex=True)
        examples = [text for text in texts[:50] if _DATE.search(text)]
    if examples and re.search(r" \d\d?\.\d\d\.\d\d$", examples[-1]):
        texts = texts.str.replace(r"\.(\d\d)\.(\d\d)$", r":\1:\2", regex=True)
        examples = [text for text in texts[:50] if _DATE.search(text)]
    readings = []
    with warnings.catch_warnings(action="ignore"):
        iso = bool(examples) and re.match(r"\d{4}", examples[-1]) is not None
        for day_first in (False,) if iso else (True, False):
            guess = guess_datetime_format(examples[-1], day_first) if examples else None
            form = "ISO8601" if iso and "-" in examples[-1][:5] else guess or "mixed"
            seconds = since_1970(
                pd.to_datetime(texts, format=form, dayfirst=day_first, errors="coerce", utc=True)
            )
            strict = int(np.isnan(seconds).sum())
            # Spreadsheets leave the time off midnight, and a few rows may be typed otherwise.
            missed = np.flatnonzero(np.isnan(seconds))[:20_000]
            again = pd.to_datetime(
                texts.iloc[missed], format="mixed", dayfirst=day_first, errors="coerce", utc=True
            )
            seconds[missed] = since_1970(again)
            known = seconds[np.isfinite(seconds)]
            readings.append((strict, float(np.abs(np.diff(known)).sum()), seconds))
    return np.asarray(min(readings, key=lambda reading: reading[:2])[2][codes])
