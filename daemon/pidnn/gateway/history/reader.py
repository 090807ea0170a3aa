"""Questions to the history file. `recent` is a loop's newest rows, which may not be in it yet.

A damaged block is passed over, and its first and last time are added to `lost`.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.gateway.history.extremes import as_extremes, extremes, run_starts
from pidnn.gateway.history.schema import (
    EVENT_COLUMNS,
    EVENT_TABLES,
    HIGHS,
    LOWS,
    ROW,
    TRENDED,
    WIDTHS,
    Rows,
    unpack,
)
from pidnn.interface.messages import Event

NO_ROWS = np.zeros(0, ROW)
ROWS_AT_ONCE = 50_000
LOST = -1
_LOOP = "loop = (SELECT id FROM loops WHERE name = ?)"

Lost: TypeAlias = list[tuple[float, float]]


@dataclass(frozen=True)
class Trend:
    """The lowest and highest values in each span that has samples. NaN where none was good."""

    times: NDArray[np.float64]  # of each span's first sample or roll-up
    lows: dict[str, NDArray[np.float64]]
    highs: dict[str, NDArray[np.float64]]
    reach: NDArray[np.float64]  # the width of the roll-up that each came from, or 0
    lost: Lost


def loop_names(database: sqlite3.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM loops ORDER BY name")]


def _within(rows: Rows, start: float, end: float) -> Rows:
    rows = rows[(start <= rows["time"]) & (rows["time"] <= end)]
    times = rows["time"]
    # The wall clock may have been set back, and a new gateway is told the last row again.
    return (
        rows.take(np.unique(times, return_index=True)[1]) if (np.diff(times) <= 0).any() else rows
    )


def _block(database: sqlite3.Connection, rowid: int) -> Rows | None:
    """On its own, so that a damaged page of the file does not end the search."""
    try:
        (block,) = database.execute("SELECT rows FROM blocks WHERE rowid = ?", [rowid]).fetchone()
        return unpack(block)
    except (sqlite3.DatabaseError, zlib.error, ValueError, TypeError):
        return None


def _stored(
    database: sqlite3.Connection,
    loop: str,
    start: float,
    end: float,
    backwards: bool,
    least: int,
    lost: Lost,
) -> Iterator[Rows]:
    where = f"{_LOOP} AND time >= ? AND first <= ?"
    query = f"SELECT rowid, first, time FROM blocks WHERE {where} ORDER BY time"
    parts, count = [], 0
    for rowid, first, last in database.execute(query + " DESC" * backwards, (loop, start, end)):
        if (rows := _block(database, rowid)) is None:
            lost.append((first, last))
            continue
        parts.append(rows.data)
        count += len(parts[-1])
        if count >= least:
            yield _within(np.frombuffer(b"".join(parts), ROW), start, end)
            parts, count = [], 0
    yield _within(np.frombuffer(b"".join(parts), ROW), start, end)


def samples(
    database: sqlite3.Connection,
    loop: str,
    start: float,
    end: float,
    recent: Rows = NO_ROWS,
    backwards: bool = False,
    at_once: int = ROWS_AT_ONCE,
    lost: Lost | None = None,
) -> Iterator[Rows]:
    """Every row from start to end, both included, in batches that are never empty."""
    recent = _within(recent, start, end)
    if backwards and len(recent):
        yield recent[::-1]
    lost = [] if lost is None else lost
    for rows in _stored(database, loop, start, end, backwards, at_once, lost):
        if len(recent):
            rows = rows[~np.isin(rows["time"], recent["time"])]
        if len(rows):
            yield rows[::-1] if backwards else rows
    if not backwards and len(recent):
        yield recent


def first_samples(
    database: sqlite3.Connection,
    loop: str,
    start: float,
    end: float,
    count: int,
    backwards: bool,
    recent: Rows,
) -> Rows:
    """A damaged block stands as one row at its first time, with `ticks` of LOST."""
    found = NO_ROWS
    lost: Lost = []
    for rows in samples(database, loop, start, end, recent, backwards, count, lost):
        found = np.concatenate([found, rows])
        if len(found) >= count:
            break
    if lost:
        marks = np.zeros(len(lost), ROW)
        marks["time"], marks["ticks"] = [max(first, start) for first, _ in lost], LOST
        found = np.sort(np.concatenate([found, marks]), order="time")[:: -1 if backwards else 1]
    return found[:count]


def _oldest(database: sqlite3.Connection, loop: str, width: int, start: float) -> float:
    """Of those near or after `start`: one that a wrong clock put long ago tells nothing."""
    table, column = (f"spans_{width}", "time") if width else ("blocks", "first")
    query = f"SELECT {column} FROM {table} WHERE {_LOOP} AND time >= ? ORDER BY time LIMIT 1"
    return float((database.execute(query, [loop, start - WIDTHS[-1]]).fetchone() or [np.inf])[0])


def trend(
    database: sqlite3.Connection,
    loop: str,
    start: float,
    end: float,
    step: float,
    widest: float,
    recent: Rows = NO_ROWS,
) -> Trend:
    """In spans of `step` from `start`, out of roll-ups no wider than `widest`.

    Wider ones stand in where the finer data has been dropped.
    """
    parts = [np.zeros((0, 2 + 2 * len(TRENDED)))]  # rows of time, reach, lows and highs

    def add_rows(rows: Rows) -> None:
        if len(rows):
            starts = run_starts((rows["time"] - start) // step)
            values = extremes(as_extremes(rows), starts)
            parts.append(np.column_stack([rows["time"][starts], np.zeros(len(starts)), values]))

    finest = max(width for width in (0, *WIDTHS) if width <= widest)
    add_rows(_within(recent, start, end))
    lost: Lost = []
    if not finest:
        for rows in samples(database, loop, start, end, lost=lost):
            add_rows(rows)
    until = np.inf if finest else _oldest(database, loop, 0, start)
    columns = ", ".join([f"min({it})" for it in LOWS] + [f"max({it})" for it in HIGHS])
    for width in (width for width in WIDTHS if width >= finest):
        spans = database.execute(
            f"SELECT max(min(time), ?), {width}, {columns} FROM spans_{width} "
            f"WHERE {_LOOP} AND time > ? AND time <= ? GROUP BY CAST((time - ?) / ? AS INTEGER)",
            (start, loop, start - width, min(end, until - width), start, step),
        ).fetchall()
        if spans:
            parts.append(np.array(spans, float))
        until = min(until, _oldest(database, loop, width, start))
    table = np.concatenate(parts)
    if len(table):
        table = table[np.argsort(table[:, 0], kind="stable")]
        starts = run_starts((table[:, 0] - start) // step)
        table = np.column_stack([table[starts, :2], extremes(table[:, 2:], starts)])
    values = np.where(np.isfinite(table[:, 2:]), table[:, 2:], np.nan).T
    lows, highs = (dict(zip(TRENDED, half, strict=True)) for half in np.split(values, 2))
    return Trend(table[:, 0], lows, highs, table[:, 1], lost)


def has_words(words: Sequence[str], *texts: object) -> bool:
    whole = " ".join(map(str, filter(None, texts))).casefold()
    return all(word.casefold() in whole for word in words)


def events(
    database: sqlite3.Connection,
    loop: str | None,
    start: float,
    end: float,
    count: int,
    backwards: bool = True,
    tables: Sequence[str] = EVENT_TABLES,
    names: Sequence[str] = (),
    words: Sequence[str] = (),
) -> list[Event]:
    """Those of one loop, or with None all. Each has one of any `names`, and all the `words`."""
    where = "time BETWEEN :start AND :end" + (" AND loop = :loop" if loop else "")
    if names:
        where += " AND name IN (SELECT value FROM json_each(:names))"
    if words:  # SQLite's own LIKE knows the letter case of ASCII alone
        database.create_function("has_words", -1, lambda *cells: has_words(words, *cells))
        where += " AND has_words(loop, source, name, text, author)"
    union = " UNION ALL ".join(f"SELECT {EVENT_COLUMNS} FROM {it} WHERE {where}" for it in tables)
    found = database.execute(
        f"{union} ORDER BY time {'DESC' if backwards else ''} LIMIT :count",
        {"start": start, "end": end, "loop": loop, "count": count, "names": json.dumps(names)},
    )
    return [Event(*row[:-1], ok=bool(row[-1])) for row in found]  # type: ignore[misc]
