"""Times as they are typed on the command line."""

import re
import time
from datetime import UTC, date, datetime
from typing import TypeVar

from pidnn.errors import UsageError

SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
DAY = SECONDS_IN["d"]
Default = TypeVar("Default", float, None)


def moment(option: str, text: str | None, otherwise: Default) -> float | Default:
    """A local time, or how long ago."""
    if text is None:
        return otherwise
    length = _length(text)
    return (
        _typed(option, text, date.today()).timestamp() if length is None else time.time() - length
    )


def moment_in_log(
    option: str, text: str | None, start: float, end: float, otherwise: float
) -> float:
    """A time as the log writes it, a number of its seconds, or how long before its end."""
    if text is None:
        return otherwise
    if re.fullmatch(r"\d+(\.\d+)?", text.strip()):
        return float(text)
    if (length := _length(text)) is not None:
        return end - length
    typed = _typed(option, text, date(1970, 1, 1))
    seconds = (typed if typed.tzinfo else typed.replace(tzinfo=UTC)).timestamp()
    return seconds if seconds > DAY else start + (seconds - start) % DAY


def _length(text: str) -> float | None:
    found = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?([a-z]+)", text.strip().lower())
    if found and found[2] in SECONDS_IN:
        return float(found[1].replace(",", ".")) * SECONDS_IN[found[2]]
    return None


def _typed(option: str, text: str, today: date) -> datetime:
    try:
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text := text.strip()):
            text = f"{today} {'0' * (text[1] == ':')}{text}"
        found = datetime.fromisoformat(text.upper())
        found.timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} takes a time such as 2027-01-31 14:00, or how long ago: 30m, 8h, 7d"
        ) from None
    return found
