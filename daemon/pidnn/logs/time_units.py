"""What a time column of plain numbers counts."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pidnn.logs.table import words_of

DAY = 86400.0
UNITS = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds", "мс"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek", "sekunden"), 1.0),
    **dict.fromkeys(("с", "сек", "секунды", "秒"), 1.0),  # noqa: RUF001
    **dict.fromkeys(("min", "mins", "minute", "minutes", "minuten", "minutos", "minuti"), 60.0),
    **dict.fromkeys(("мин", "минуты", "минут", "分", "分钟"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "std", "stunden", "heures"), 3600.0),
    **dict.fromkeys(("horas", "ч", "час", "часы", "小时"), 3600.0),
    **dict.fromkeys(("d", "day", "days", "tage", "сут"), DAY),
}
NO_UNIT = {"elapsed", "relative", "rel", "utc", "local"}
PACKED_STAMPS = {12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their number of digits
UNIX_TIME = 1e9  # s
QUICKEST_LOGGER = 1e-3  # s; rows that seem closer are more often fractions of a day


@dataclass(frozen=True)
class Times:
    seconds: NDArray[np.float64]
    reading: str = ""  # how the cells were taken, where there was a choice
    doubt: str = ""  # why they may count something else


def numbers_as_seconds(values: NDArray[np.float64], labels: list[str], unit: str | None) -> Times:
    """Plain numbers are seconds, unless the user, the header or their size says otherwise."""
    known = values[np.isfinite(values)]
    steps = np.abs(np.diff(known))
    if not steps.any():
        return Times(values, "seconds")
    if unit := unit or _unit_in(labels):
        return Times(values * UNITS[unit], unit)
    size, step = float(np.median(known)), float(np.median(steps[steps > 0]))
    if packed := _packed_stamps(values, size) or _packed_times_of_day(values, known):
        return packed
    for least, unit in ((1e17, "ns"), (1e14, "us"), (1e11, "ms")):
        if size > least:
            return Times(values * UNITS[unit], f"{unit} since 1970")
    doubt = ""
    if 30_000 < size < 80_000 and step < 0.05:
        # A spreadsheet counts days from 1900, in steps that are round only as seconds.
        if abs(step / 1e-4 - round(step / 1e-4)) > 1e-3:
            return Times(np.round(values * DAY, 3), "spreadsheet days")
        doubt = "may be seconds or a spreadsheet's days"
    elif step < 0.9 * QUICKEST_LOGGER:
        doubt = f"goes in steps of {step:.3g}, which may not be seconds"
    elif size < UNIX_TIME and labels and (named := _unclear_unit(labels[0])):
        doubt = f"has the unit {named!r}, which is not a known one"
    return Times(values, "seconds", doubt)


def _unclear_unit(name: str) -> str | None:
    """Such as "[m]", or "10 ms", which may be the unit or only the spacing of the rows."""
    found = re.findall(r"[(\[](.+)[)\]]", name)
    found += [it[0] for it in re.finditer(r"\d+ ?(\w+)", name) if UNITS.get(it[1].lower(), 1) != 1]
    return next((it for it in found if it.lower() not in NO_UNIT), None)


def _unit_in(labels: list[str]) -> str | None:
    """In "scan every 5 min" the unit is not the column's. In "[1 min]" it is."""
    plain = (re.sub(r"\b\d+ ?\w+", "", re.sub(r"(?<=[(\[])1(?!\d)", "", it)) for it in labels)
    words = (word for label in plain for word in reversed(words_of(label)))
    return next((word for word in words if word in UNITS), None)


def since_1970(stamps: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
    return np.array((stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=float)


def _packed_stamps(values: NDArray[np.float64], size: float) -> Times | None:
    """Such as 20240305080000."""
    digits = f"{size:.0f}"
    if len(digits) not in PACKED_STAMPS or not digits.startswith(("19", "20")):
        return None
    texts, form = pd.Series(values).map("{:.0f}".format), PACKED_STAMPS[len(digits)]
    seconds = since_1970(pd.to_datetime(texts, format=form, errors="coerce", utc=True))
    return Times(seconds, "dates and times") if np.isnan(seconds).mean() < 0.1 else None


def _packed_times_of_day(values: NDArray[np.float64], known: NDArray[np.float64]) -> Times | None:
    """Such as 080000, which leaps from 59 to 100 where a count of seconds would not."""
    hours, minutes, seconds = values // 10_000, values // 100 % 100, values % 100
    if (known % 1).any() or (hours > 23).any() or (minutes > 59).any() or (seconds > 59).any():
        return None
    total = 3600 * hours + 60 * minutes + seconds
    steps, plain = np.diff(total[np.isfinite(total)]) % DAY, np.diff(known)
    even = np.median(steps) * 1.5 >= steps.max() and np.ptp(plain) >= 40 + np.ptp(steps)
    if not even:
        return None
    total[np.isfinite(total)] = total[np.isfinite(total)][0] + np.append(0, np.cumsum(steps))
    return Times(total, "hhmmss")
