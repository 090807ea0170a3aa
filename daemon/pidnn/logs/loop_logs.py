"""The loops in a file, found by the names of its columns or tags."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from pidnn.diagnose.recording import Recording, Series
from pidnn.errors import UsageError
from pidnn.logs.numbers import AUTOMATIC, MANUAL
from pidnn.logs.reader import Log, LogFile, Reading
from pidnn.logs.roles import loops_among, without_output


def read_loops(path: Path, reading: Reading, named: Mapping[str, str]) -> Iterator[Recording]:
    """`named` has the columns that the user gave, by role. They then make the only loop."""
    file = LogFile(path, reading)
    loops = loops_among(file.header, named)
    side_by_side = bool(loops) and not (
        len(loops) == 1 and (stacked := _by_loop_column(file, loops))
    )
    if not side_by_side:
        loops = stacked if loops else loops_among(file.layout.tags(), named)
    if not loops:
        listed = ", ".join(map(repr, file.header[:20]))
        raise UsageError(
            f"{path.name} has no loop: it needs columns or tags named like pv and output, or like "
            f"FIC101.PV and FIC101.OP. Give --pv and --output. Its columns: {listed}"
        )
    names = file.header if side_by_side else file.layout.tags()
    lacking = [] if named else [it for it in without_output(names) if it not in loops]
    columns = list(dict.fromkeys(it for loop in loops.values() for it in loop.values()))
    whole = None
    with contextlib.suppress(UsageError):
        if file.layout.has_one_clock([*map(file.table.find, columns)]):
            whole = file.read(columns)  # once, for all of a wide export's loops
    for name, loop in loops.items():
        wanted = list(loop.values())
        own = whole.only([*map(columns.index, wanted)]) if whole else None
        own = own or file.read(wanted)
        yield _recording(name if len(loops) + len(lacking) > 1 else path.stem, list(loop), own)
    for name in lacking:  # listed, so that none is lost unseen
        yield Recording(name, 1.0, np.zeros(1), np.full(1, np.nan))


def _by_loop_column(file: LogFile, loops: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Where one set of columns holds the rows of several loops, and another column names them."""
    (roles,) = loops.values()
    if not any(
        re.search(r"(?i)loop|tag|name|контур", it) for it in file.header if it not in roles.values()
    ):
        return {}
    tags, ending = file.layout.tags(), f".{roles['pv']}"
    names = [it.removesuffix(ending) for it in tags if it.endswith(ending)]
    return {name: {role: f"{name}.{it}" for role, it in roles.items()} for name in names}


def _recording(name: str, roles: list[str], log: Log) -> Recording:
    log.require_clock()
    found = {
        role: log.timeline.resample(
            values, held=role != "pv", to_the_end=role in ("setpoint", "mode")
        )
        for role, values in zip(roles, log.values.T, strict=True)
    }
    manual = None
    if "mode" in found:
        manual = _manual(found["mode"], log.names[roles.index("mode")], found["output"])
    units = [
        re.search(r"[(\[]\s*(.{1,10}?)\s*[)\]]$", log.names[roles.index(it)])
        for it in ("pv", "output")
    ]
    return Recording(
        name=name,
        period=log.period,
        pv=found["pv"],
        output=found["output"],
        setpoint=found.get("setpoint"),
        manual=manual,
        start=0.0 if log.seconds is None else float(log.seconds[log.timeline.order[0]]),
        units=(units[0][1] if units[0] else "", units[1][1] if units[1] else ""),
    )


def _manual(mode: Series, name: str, output: Series) -> Series | None:
    """Each system numbers its modes in its own way, but in manual the output mostly rests."""
    manual, moving = np.full(len(mode), np.nan), np.diff(output, prepend=np.nan) != 0
    for value in np.unique(mode[np.isfinite(mode)])[:20].tolist():
        rows = mode == value
        if value in (MANUAL, AUTOMATIC):
            manual[rows] = value == MANUAL
        elif value in (0, 1) and re.search(r"(?i)aut|man", name):
            manual[rows] = value == bool(re.search(r"(?i)man(ual)?\W*$", name))
        elif not rows.all():
            manual[rows] = moving[rows].mean() < moving[~rows].mean() / 10
    return manual if np.isfinite(manual).any() else None
