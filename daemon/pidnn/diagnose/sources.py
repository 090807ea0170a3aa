"""Loops that oscillate together, and which of them likely drives the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pidnn.diagnose.assessment import Assessment
from pidnn.diagnose.oscillation import Cycle
from pidnn.diagnose.recording import Cause, Finding
from pidnn.diagnose.words import amount, duration

SAME_PERIOD = 0.06
MOST_MISSES = 50  # loops of its period that a source is compared with in vain
IN_STEP, FEWEST_CYCLES = 0.7, 4  # the steadiness of their phase difference, over so many cycles
A_SOURCE, ITS_OWN_FAULT = 0.5, 0.95  # probabilities of a cause within a loop
SWINGING = (Cause.STICTION, Cause.AGGRESSIVE, Cause.EXTERNAL, Cause.SLUGGISH, Cause.NONE)


@dataclass(frozen=True)
class Group:
    period: float  # s
    members: tuple[str, ...]
    source: str | None  # None if it lies outside them all


def find_groups(loops: Sequence[Assessment]) -> list[Group]:
    """Each is gathered around the loop that is likeliest to be a source."""
    left = [(it, it.cycle) for it in sorted(loops, key=lambda it: -it.from_within) if it.cycle]
    groups = []
    while left:
        (first, cycle), *rest = left
        near = np.abs(np.array([it.period for _, it in rest]) / cycle.period - 1) < SAME_PERIOD
        joined, misses = [False] * len(rest), 0
        for place in np.flatnonzero(near).tolist():
            joined[place] = misses < MOST_MISSES and _in_step(cycle, rest[place][1])
            misses += not joined[place]
        left = [it for it, taken in zip(rest, joined, strict=True) if not taken]
        if names := [it.name for (it, _), taken in zip(rest, joined, strict=True) if taken]:
            source = first.name if first.from_within > A_SOURCE else None
            groups.append(Group(cycle.period, (first.name, *names), source))
    return groups


def _in_step(one: Cycle, other: Cycle) -> bool:
    """Two causes may chance on one period, but do not stay in step."""
    shared = (one.times >= other.times[0]) & (one.times <= other.times[-1])
    times = one.times[shared]
    if not len(times) or np.ptp(times) < FEWEST_CYCLES * one.period:
        return True
    apart = one.phases[shared] - np.interp(times, other.times, other.phases)
    return bool(abs(np.mean(np.exp(1j * apart))) > IN_STEP)


def with_source(loop: Assessment, group: Group | None) -> Assessment:
    """What its group adds to a loop's main finding."""
    main = loop.main
    if group is None or loop.cycle is None or main.cause not in SWINGING:
        return loop
    others = [name for name in group.members if name != loop.name]
    listed = ", ".join(others[:5]) + (f" and {len(others) - 5} more" if len(others) > 5 else "")
    if group.source == loop.name:
        main = replace(main, evidence=f"{main.evidence} It likely drives {listed}.")
    elif group.source is None or loop.from_within > ITS_OWN_FAULT:
        main = replace(main, evidence=f"{main.evidence} The same period is in {listed}.")
    else:
        swing = f"±{amount(loop.cycle.amplitude)}, once in {duration(group.period)}"
        main = Finding(
            Cause.EXTERNAL,
            max(0.8, main.confidence * (main.cause is Cause.EXTERNAL)),
            f"The pv oscillates by {swing}, in step with {group.source}, the likely source.",
            f"Do not retune this loop. Repair {group.source} first.",
            main.rows,
        )
    return replace(loop, findings=(main, *loop.findings[1:]))
