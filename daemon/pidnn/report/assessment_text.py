"""Assessed loops in words and tables, for the terminal, the report and JSON alike."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pidnn.diagnose.assessment import Assessment, assess
from pidnn.diagnose.comparison import Comparison, Period, compare
from pidnn.diagnose.recording import Cause, Finding, Recording, Series
from pidnn.diagnose.sources import Group, find_groups, with_source
from pidnn.diagnose.words import TITLES, amount, duration

PLOTTED_POINTS = 700


@dataclass(frozen=True)
class Result:
    """Small, so that a thousand can be kept."""

    loop: Assessment
    excerpts: tuple[Series, ...]  # for each finding: rows of seconds, setpoint, pv and output
    units: tuple[str, str]
    comparison: Comparison | None = None
    group: Group | None = None
    file: str = ""


def result_of(loop: Recording, before: Recording | None, band: float | None, file: str) -> Result:
    found = assess(loop)
    excerpts = tuple(_excerpt(loop, *it.rows) for it in found.findings)
    return Result(
        found, excerpts, loop.units, compare(before, loop, band) if before else None, file=file
    )


def _excerpt(loop: Recording, first: int, last: int) -> Series:
    rows = np.arange(first, last, 1 + (last - first) // PLOTTED_POINTS)
    return np.array([rows * loop.period, loop.target[rows], loop.pv[rows], loop.output[rows]])


def ranked(results: Sequence[Result]) -> list[Result]:
    """The worst first, each with what the others say of it."""
    groups = {name: it for it in find_groups([it.loop for it in results]) for name in it.members}
    joined = [
        replace(it, loop=with_source(it.loop, group), group=group)
        for it in results
        for group in [groups.get(it.loop.name)]
    ]

    def order(result: Result) -> tuple[float, float, str]:
        loop, group = result.loop, result.group
        # To repair a source is to repair its whole group.
        own = group and group.source == loop.name
        others = [it.loop.priority for it in joined if it.group is group] if own else []
        worst = max(others) + 1 if others else loop.priority
        return -worst, -float(np.nan_to_num(loop.relative_error)), loop.name

    return sorted(joined, key=order)


def needs_work(result: Result) -> bool:
    return result.loop.main.cause not in (Cause.NONE, Cause.UNKNOWN)


def summary(results: Sequence[Result]) -> str:
    causes = [it.loop.main.cause for it in results if needs_work(it)]
    kinds = ", ".join(f"{TITLES[it].lower()} ({causes.count(it)})" for it in dict.fromkeys(causes))
    unknown = sum(it.loop.main.cause is Cause.UNKNOWN for it in results)
    judged = len(results) - unknown
    loops = f"{judged} loop{'s' * (judged != 1)}"
    text = f"{len(causes)} of {loops} need{'s' * (len(causes) == 1)} work: {kinds}."
    text = text if causes else f"No fault was found in {loops}." * bool(judged)
    return (text + f" {unknown} had too little data to judge." * bool(unknown)).strip()


def _figure(value: float, unit: str = "") -> str:
    return amount(value, unit) if math.isfinite(value) else "-"


def table(results: Sequence[Result]) -> list[list[str]]:
    rows = [["rank", "loop", "cause", "how sure", "mean error", "travel an hour", "period"]]
    for rank, result in enumerate(results, 1):
        loop, (pv, output) = result.loop, result.units
        sure = "" if loop.main.cause is Cause.UNKNOWN else loop.main.sureness
        sure = "unsure" if (loop.main.cause, sure) == (Cause.NONE, "possible") else sure
        figures = _figure(loop.error, pv), _figure(loop.travel, output)
        period = duration(loop.cycle.period) if loop.cycle else ""
        rows.append([str(rank), loop.name, TITLES[loop.main.cause], sure, *figures, period])
    return rows


def group_lines(results: Sequence[Result]) -> list[str]:
    return [
        f"{', '.join(it.members)} oscillate together, once in {duration(it.period)}. "
        + (f"The likely source is {it.source}." if it.source else "The source is none of them.")
        for it in dict.fromkeys(it.group for it in results if it.group)
    ]


def comparison_table(results: Sequence[Result]) -> list[list[str]]:
    """Empty if nothing was compared."""
    rows = []
    for result in results:
        if found := result.comparison:
            cells = ["-"] * 3
            if found.before and found.after:
                pairs = zip(*map(_period_cells, (found.before, found.after)), strict=True)
                cells = [" to ".join(pair) for pair in pairs]
                cells[2] += f" (±{amount(found.band, result.units[0])})"
            rows.append([result.loop.name, found.verdict, *cells, found.reason])
    return rows and [["loop", "verdict", "mean error", "travel an hour", "in band", "why"], *rows]


def _period_cells(period: Period) -> list[str]:
    return [amount(period.error), amount(period.travel), f"{100 * period.in_band:.0f} %"]


def _finding(finding: Finding) -> dict[str, Any]:
    fields = ("cause", "confidence", "sureness", "evidence", "action", "size")
    return {name: getattr(finding, name) for name in fields}


def as_json(results: Sequence[Result]) -> list[dict[str, Any]]:
    figures = ("priority", "seconds", "error", "travel", "noise", "saturated", "manual")
    return [
        {
            "name": it.loop.name,
            "file": it.file or None,
            "rank": rank,
            **_finding(it.loop.main),
            "also": [*map(_finding, it.loop.findings[1:])],
            **{name: getattr(it.loop, name) for name in figures},
            "period": it.loop.cycle and it.loop.cycle.period,
            "amplitude": it.loop.cycle and it.loop.cycle.amplitude,
            "group": it.group and asdict(it.group),
            "comparison": it.comparison and asdict(it.comparison),
        }
        for rank, it in enumerate(results, 1)
    ]
