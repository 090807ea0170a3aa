"""What `pidnn assess` reads: files on every core, or a daemon's history."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from pidnn.cli.moments import moment, moment_in_log
from pidnn.diagnose.recording import Recording
from pidnn.errors import PidnnError, UsageError
from pidnn.gateway.history import recordings
from pidnn.gateway.history.reader import loop_names
from pidnn.gateway.history.schema import reading as open_history
from pidnn.logs.loop_logs import read_loops
from pidnn.logs.reader import Reading
from pidnn.report.assessment_text import Result, result_of

LOG_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")
MOST_WORKERS, BYTES_FOR_A_WORKER = 4, 10_000_000


@dataclass(frozen=True)
class Selection:
    loops: tuple[str, ...]
    since: str | None
    until: str | None
    split: str | None
    band: float | None

    def has(self, name: str) -> bool:
        return not self.loops or name.casefold() in map(str.casefold, self.loops)


def logs_in(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        logs = [it for it in inside if it.suffix.lower() in LOG_ENDINGS and it.is_file()]
        if path.is_dir() and not logs:
            raise UsageError(f"{path} has no file that ends in {', '.join(LOG_ENDINGS)}")
        found += logs or [path]
    return list(dict.fromkeys(found))


def from_files(
    paths: Sequence[Path],
    earlier: Sequence[Path],
    reading: Reading,
    named: Mapping[str, str],
    selection: Selection,
) -> tuple[list[Result], list[str]]:
    """The results, and why any file was left out. One bad file does not stop a thousand."""
    work = partial(_of_file, earlier=earlier, reading=reading, named=named, selection=selection)
    size = sum(it.stat().st_size for it in paths if it.is_file())
    workers = min(len(paths), os.cpu_count() or 1, MOST_WORKERS, size // BYTES_FOR_A_WORKER)
    if workers > 1:
        with ProcessPoolExecutor(workers) as pool:
            outcomes = list(pool.map(work, paths))
    else:
        outcomes = list(map(work, paths))
    problems = [it for it in outcomes if isinstance(it, PidnnError)]
    results = [it for each in outcomes if isinstance(each, list) for it in each]
    if not results:
        raise problems[0] if problems else UsageError("no file has a loop of that name")
    counts = Counter(it.loop.name for it in results)
    for place, it in enumerate(results):
        if counts[it.loop.name] > 1:
            name = f"{it.loop.name} ({it.file})"
            results[place] = replace(it, loop=replace(it.loop, name=name))
    return results, [str(it) for it in problems]


def _of_file(
    path: Path,
    earlier: Sequence[Path],
    reading: Reading,
    named: Mapping[str, str],
    selection: Selection,
) -> list[Result] | PidnnError:
    try:
        with threadpool_limits(1):
            alike = [it for it in earlier if it.stem == path.stem] or earlier
            past = {it.name: it for each in alike for it in read_loops(each, reading, named)}
            loops = (it for it in read_loops(path, reading, named) if selection.has(it.name))
            return [_of_loop(it, past, selection, path) for it in loops]
    except PidnnError as error:
        return error if path.name in str(error) else type(error)(f"{path.name}: {error}")


def _of_loop(loop: Recording, past: dict[str, Recording], chosen: Selection, path: Path) -> Result:
    if len(loop.pv) < 2:  # it has no times to choose from
        return result_of(loop, None, chosen.band, str(path))
    span = loop.start, loop.start + loop.seconds
    first = moment_in_log("--since", chosen.since, *span, -math.inf)
    last = moment_in_log("--until", chosen.until, *span, math.inf)
    before = past.get(loop.name)
    if before is None and len(past) == 1 and loop.name == path.stem:
        (before,) = past.values()  # two files of one loop each
    if past and before is None:
        before = loop.between(0, 0)
    if chosen.split:
        middle = moment_in_log("--split", chosen.split, *span, math.nan)
        if not span[0] < middle < span[1]:
            raise UsageError(f"--split {chosen.split} is outside the times of {path.name}")
        before, first = loop.between(first, middle), middle
    return result_of(loop.between(first, last), before, chosen.band, str(path))


def from_history(folder: Path, selection: Selection) -> list[Result]:
    first, last = moment("--since", selection.since, None), moment("--until", selection.until, None)
    if first is not None and last is not None and first >= last:
        raise UsageError("--since must be earlier than --until")
    split = moment("--split", selection.split, None)
    with open_history(folder) as database, threadpool_limits(1):
        if not (names := loop_names(database)):
            raise PidnnError(f"{folder} has no samples yet")
        if not (chosen := list(filter(selection.has, names))):
            raise UsageError(f"name a loop that has history: {', '.join(names[:20])}")
        pairs = (recordings.periods(database, name, first, last, split) for name in chosen)
        return [result_of(after, before, selection.band, "") for before, after in pairs]
