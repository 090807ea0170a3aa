"""A loop's history as a recording to assess."""

import math
import sqlite3

import numpy as np

from pidnn.diagnose.recording import Recording
from pidnn.gateway.history import reader
from pidnn.interface.parameters import Mode
from pidnn.learn.decisions import Kind

FIELDS = ("time", "working_setpoint", "pv", "output", "mode", "saturated", "running")
DAY = 86_400.0
MOST_ROWS = 2_000_000  # of a longer history, the newest
NOT_AUTOMATIC = (Mode.MANUAL, Mode.SAFE, Mode.AUTOTUNE)


def periods(
    database: sqlite3.Connection,
    loop: str,
    start: float | None = None,
    end: float | None = None,
    split: float | None = None,
) -> tuple[Recording | None, Recording]:
    """The period to compare with, and that to assess.

    By default they are the day before the first learned gains, and the newest day.
    """
    end = _newest_time(database, loop, math.inf if end is None else end)
    learned = _first_learning(database, loop) if split is None else None
    middle = learned if learned is not None and (start or -math.inf) < learned < end else split
    if middle is None:
        return None, recording(database, loop, end - DAY if start is None else start, end)
    first = middle - DAY if start is None else start
    later = max(middle, end - DAY) if start is None and split is None else middle
    return recording(database, loop, first, middle), recording(database, loop, later, end)


def _newest_time(database: sqlite3.Connection, loop: str, end: float) -> float:
    rows = next(reader.samples(database, loop, -math.inf, end, backwards=True, at_once=1), None)
    return 0.0 if rows is None else float(rows["time"].max())


def _first_learning(database: sqlite3.Connection, loop: str) -> float | None:
    """When it first ran learned gains, since it last forgot them."""
    first = None
    for event in reader.events(database, loop, -math.inf, math.inf, -1):
        if event.source == "command" and event.name == "reset" and event.ok:
            break
        if event.source == "learner" and event.name == Kind.PROMOTED.value:
            first = event.time
    return first


def recording(database: sqlite3.Connection, loop: str, start: float, end: float) -> Recording:
    batches, count = [np.zeros((len(FIELDS), 0))], 0
    for rows in reader.samples(database, loop, start, end, backwards=True):
        batches.append(np.array([rows[name] for name in FIELDS], float))
        if (count := count + len(rows)) > MOST_ROWS:
            break
    table = np.concatenate(batches, axis=1)
    table = table[:, np.argsort(table[0], kind="stable")]
    steps = np.diff(table[0])
    period = float(f"{np.median(steps):.3g}") if len(steps) and np.median(steps) > 0 else 1.0
    # A stop of the daemon keeps its length, unless it outweighs the samples.
    places = np.append(0, np.cumsum(np.clip(np.round(steps / period), 1, count)))
    if places[-1] > 3 * count:
        places = np.arange(count)
    even = np.full((len(FIELDS), int(places[-1]) + 1 if count else 0), np.nan)
    even[:, places[:count].astype(int)] = table
    _, setpoint, pv, output, mode, saturated, running = even
    # Where pidnn never had the output, the PLC's own controller runs while the loop tracks.
    drives = np.isin(mode, (Mode.AUTO, Mode.CASCADE)).any()
    manual = np.isin(mode, NOT_AUTOMATIC) | (drives & (mode == Mode.TRACK))
    return Recording(
        name=loop,
        period=period,
        pv=np.where(running == 1, pv, np.nan),
        output=output,
        setpoint=setpoint,
        manual=manual.astype(float) if drives or manual.any() else None,
        limited=saturated,
        start=float(table[0, 0]) if count else 0.0,
    )
