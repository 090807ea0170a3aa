"""Why a loop does badly, from its setpoint, pv and output alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pidnn.diagnose.classifier import probabilities
from pidnn.diagnose.idle import Idle, catching_up, find_idle, run_lengths
from pidnn.diagnose.noise import measure_noise, resolution
from pidnn.diagnose.oscillation import Cycle
from pidnn.diagnose.recording import Cause, Finding, Mask, Recording
from pidnn.diagnose.symptoms import FEWEST_ROWS, Symptoms, find_symptoms
from pidnn.diagnose.words import ACTIONS, LEVEL_INTEGRAL, NO_INTEGRAL, amount, duration, per_cent

MUCH_FROZEN, MUCH_MANUAL, MUCH_SATURATED = 0.1, 0.25, 0.1  # of the time
CYCLING_VISITS = 8  # an output that comes to a limit so often is part of an oscillation
SHORT_VISIT = 20  # if each visit is under this part of the record
COARSE_STEP, COARSE_KICK = 0.8, 0.002  # of the error's spread; of the output's scale
NOISY_PV, NOISY_OUTPUT = 0.01, 0.005  # of the pv's scale; of the output's, in each row
MOSTLY_NOISE = 0.6  # of the error's spread
ACCUSED_BELOW = 0.2  # the probability that nothing is wrong
BACKLASH = 0.85  # of the band: a valve that stays so far behind does not jump
LARGE_ERROR = 0.02  # of the pv's scale
MUCH_MISSING = 0.1  # of the time
OFFSET, SMALL_OFFSET = 6.0, 0.005  # of the error's median deviation; of the pv's scale
FEWEST_CYCLES = 5  # that are no operator's setpoint changes
MOSTLY_I = math.pi / 4  # at the swings' period, the integral then does more than the gain
SHOWN_PERIODS, SHOWN_STEPS = 10, 100
# How much each cause matters, where the errors are alike.
WEIGHTS = {
    Cause.FROZEN: 1.0,
    Cause.STICTION: 0.9,
    Cause.AGGRESSIVE: 0.9,
    Cause.SATURATION: 0.8,
    Cause.MANUAL: 0.7,
    Cause.EXTERNAL: 0.6,
    Cause.SLUGGISH: 0.5,
    Cause.QUANTISATION: 0.4,
    Cause.NOISE: 0.4,
}


@dataclass(frozen=True)
class Assessment:
    name: str
    findings: tuple[Finding, ...]  # the main one first
    seconds: float
    error: float  # the mean distance from the setpoint in automatic; NaN if it never was
    relative_error: float  # over the pv's span, or else over its size
    travel: float  # of the output in an hour, in its units
    noise: float
    saturated: float  # share of the time
    manual: float  # NaN if nothing shows the mode
    cycle: Cycle | None
    from_within: float  # the probability that its own valve or tuning makes it swing

    @property
    def main(self) -> Finding:
        return self.findings[0]

    @property
    def priority(self) -> float:
        """From 0 to 100: the cause's weight, its confidence, and the size of the error."""
        size = 1.0 if math.isnan(self.relative_error) else self.relative_error / LARGE_ERROR
        weight = WEIGHTS.get(self.main.cause, 0.0) * self.main.confidence
        return 100 * weight * (0.4 + 0.6 * math.sqrt(min(size, 1.0)))


def assess(loop: Recording) -> Assessment:
    error, output = loop.target - loop.pv, loop.output
    known = np.isfinite(error) & np.isfinite(output)
    noise = loop.noise if math.isfinite(loop.noise) else _noise(loop)
    idle = find_idle(loop, noise) if known.any() else Idle(known, known, known, True)
    automatic = known & ~idle.manual & ~idle.frozen
    cycling = np.sum(idle.limited[1:] & ~idle.limited[:-1]) >= CYCLING_VISITS
    cycling &= run_lengths(idle.limited)[idle.limited].max(initial=0) < len(error) / SHORT_VISIT
    free = np.flatnonzero(automatic & (cycling | ~idle.limited) & ~catching_up(idle.manual, error))
    windows = []
    if len(free) >= FEWEST_ROWS:
        windows = find_symptoms(loop.target[free], loop.pv[free], output[free])
    findings, cycle, from_within = list(_idle_findings(loop, idle, known)), None, 0.0
    if windows:
        sensor = list(_sensor_findings(loop, free, noise))
        finding, window, from_within = _weigh(loop, windows, free)
        finding = _second_look(loop, finding, window, free)
        if finding.cause is Cause.AGGRESSIVE and cycling and finding.confidence > 0.7:
            # It is the swings that reach the limits.
            findings = [finding, *(it for it in findings if it.cause is not Cause.SATURATION)]
        elif not (sensor and (finding.cause is Cause.NONE or sensor[0].cause != Cause.NOISE)):
            findings += [finding] * (finding.cause is not Cause.NONE or not findings)
        findings += sensor
        if window.cycle and window.cycle.amplitude > noise:
            cycle = window.cycle.on_clock(loop.start + free[window.rows] * loop.period)
    elif not findings:
        findings.append(_without_symptoms(loop, len(free)))
    if known.any() and (missing := 1 - known.mean()) > MUCH_MISSING:
        text = f"{findings[0].evidence} {per_cent(missing)} of the time has no good values."
        findings[0] = replace(findings[0], evidence=text)

    distance = float(np.abs(error[automatic]).mean()) if automatic.any() else math.nan
    rows, unseen = max(known.sum(), 1), idle.inferred and not idle.manual.any()
    return Assessment(
        name=loop.name,
        findings=tuple(findings),
        seconds=loop.seconds,
        error=distance,
        relative_error=distance / _scale(loop.pv[known], loop.pv_span),
        travel=float(np.abs(np.diff(output[known])).sum() / rows / loop.period * 3600),
        noise=noise,
        saturated=float(idle.limited.sum() / rows),
        manual=math.nan if unseen else float(idle.manual[known].sum() / rows),
        cycle=cycle,
        from_within=from_within,
    )


def _scale(values: np.ndarray, span: float) -> float:
    return span if math.isfinite(span) else float(np.abs(values).max(initial=0.0)) or 1.0


def _noise(loop: Recording) -> float:
    """The median over a few pieces, since the estimate is slow and most of a record is alike."""
    pv = loop.pv[np.isfinite(loop.pv)]
    if len(pv) < 3 or not (span := float(np.ptp(pv))):
        return 0.0
    pieces = np.array_split(pv / span, min(5, 1 + len(pv) // FEWEST_ROWS))
    return span * float(np.median([measure_noise(it[: 2 * FEWEST_ROWS]) for it in pieces]))


def _finding(cause: Cause, sure: float, text: str, rows: tuple[int, int], size: float) -> Finding:
    return Finding(cause, sure, text, ACTIONS[cause], rows, size)


def _without_symptoms(loop: Recording, rows: int) -> Finding:
    if rows >= FEWEST_ROWS:
        return _finding(Cause.NONE, 0.9, "The loop is at rest.", (0, len(loop.pv)), math.nan)
    text = f"It has {rows} good rows in automatic, and {FEWEST_ROWS} are needed."
    for name, values in (("output", loop.output), ("pv", loop.pv)):
        if len(values) and np.isnan(values).all():
            text = f"No values of its {name} were found."
            return Finding(Cause.UNKNOWN, 0.0, text, "Check that column and its name.", (0, 0))
    return _finding(Cause.UNKNOWN, 0.0, text, (0, len(loop.pv)), math.nan)


def _idle_findings(loop: Recording, idle: Idle, known: Mask) -> Iterator[Finding]:
    count, whole = known.sum(), (0, len(loop.pv))
    if count < FEWEST_ROWS // 3:
        return

    def share_and_time(rows: Mask) -> tuple[float, str]:
        share, longest = rows[known].sum() / count, run_lengths(rows)[rows].max(initial=0)
        text = f"{per_cent(share)} of the time, for up to {duration(longest * loop.period)}"
        return float(share), text

    share, text = share_and_time(idle.frozen)
    if share > MUCH_FROZEN:
        yield _finding(Cause.FROZEN, 0.9, f"The pv did not change at all {text}.", whole, share)
    share, text = share_and_time(idle.manual)
    if share > MUCH_MANUAL:
        seen = "The output stood still, as in manual," if idle.inferred else "It was in manual"
        yield _finding(
            Cause.MANUAL, 0.75 if idle.inferred else 1.0, f"{seen} {text}.", whole, share
        )
    share, text = share_and_time(idle.limited)
    if share > MUCH_SATURATED:
        there = loop.output[idle.limited]
        limits = np.array([np.nanmin(loop.output), np.nanmax(loop.output)])
        met = {*np.abs(there[:, np.newaxis] - limits).argmin(axis=1).tolist()}
        ends = " or ".join(f"{(there.min(), there.max())[it]:.4g}" for it in sorted(met))
        off = amount(float(np.nanmean(np.abs(loop.target - loop.pv)[idle.limited])), loop.units[0])
        text = f"The output was at {ends} {text}. The pv was then {off} from its setpoint."
        yield _finding(Cause.SATURATION, 0.95, text, whole, share)


def _sensor_findings(loop: Recording, free: np.ndarray, noise: float) -> Iterator[Finding]:
    readings = (loop.pv if loop.readings is None else loop.readings)[free]
    spread, unit = float(np.nanstd(loop.target[free] - readings)), loop.units[0]
    moves, scale = np.abs(np.diff(loop.output[free])), _scale(loop.output[free], loop.output_span)
    changed, step = np.diff(readings) != 0, resolution(readings)
    if step > COARSE_STEP * spread:
        # Steps that hardly move the valve do no harm.
        if (kick := float(np.mean(moves[changed]))) > COARSE_KICK * scale:
            text = (
                f"The pv moves in steps of {amount(step, unit)}, as large as its error. "
                f"Each step moves the output by {amount(kick, loop.units[1])}."
            )
            last = free[np.append(np.flatnonzero(changed), len(free) - 1)[:SHOWN_STEPS][-1]]
            yield _finding(Cause.QUANTISATION, 0.9, text, (int(free[0]), int(last) + 1), step)
    elif noise > max(MOSTLY_NOISE * spread, NOISY_PV * _scale(readings, loop.pv_span)) and (
        loop.readings is not None or moves.mean() > NOISY_OUTPUT * scale
    ):
        text = f"The pv's noise is {amount(noise, unit)}. That is most of the error."
        yield _finding(Cause.NOISE, 0.8, text, (int(free[0]), int(free[:500][-1]) + 1), noise)


def _weigh(
    loop: Recording, windows: list[Symptoms], free: np.ndarray
) -> tuple[Finding, Symptoms, float]:
    """The likeliest cause, the window that shows it, and the odds of a cause within the loop."""
    each = probabilities(windows)
    weights = np.array([it.variance for it in windows]) / sum(it.variance for it in windows)
    odds = {Cause(name): float(values @ weights) for name, values in each.items()}
    healthy = odds.pop(Cause.NONE)
    # A valve costs more to service than a loop to retune, so it must be likelier than not.
    likely = [it for it in odds if it is not Cause.STICTION or odds[it] > 0.5]
    cause = max(likely, key=odds.__getitem__) if healthy < ACCUSED_BELOW else Cause.NONE
    window = windows[int(np.argmax(each[cause] * weights))]
    rows = free[window.rows]
    shown = rows[-max(round(SHOWN_PERIODS * window.period), FEWEST_ROWS) :]
    size = window.valve.dead_band if cause is Cause.STICTION else math.nan
    text = _evidence(loop, cause, window, rows)
    finding = _finding(cause, odds.get(cause, healthy), text, (shown[0], shown[-1] + 1), size)
    return finding, window, odds[Cause.STICTION] + odds[Cause.AGGRESSIVE]


def _second_look(loop: Recording, finding: Finding, window: Symptoms, free: np.ndarray) -> Finding:
    """What the shape of the swings cannot show."""
    error, cause = (loop.target - loop.pv)[free], finding.cause
    offset, whole = float(np.median(error)), (int(free[0]), int(free[-1]) + 1)
    if not loop.has_setpoint:
        regular = window.cycle and len(free) > FEWEST_CYCLES * window.period
        if cause in (Cause.NONE, Cause.STICTION) or regular:
            text = f"{finding.evidence} There is no setpoint, so it is taken to be constant."
            return replace(finding, evidence=text, confidence=min(finding.confidence, 0.8))
        text = "The pv moves, but there is no setpoint to show whether it should."
        return Finding(Cause.UNKNOWN, 0.0, text, "Log the setpoint too.", whole)
    if cause in (Cause.NONE, Cause.SLUGGISH) and abs(offset) > max(
        OFFSET * np.median(np.abs(error - offset)),
        SMALL_OFFSET * _scale(loop.pv[free], loop.pv_span),
    ):
        side = f"{amount(abs(offset), loop.units[0])} {'below' if offset > 0 else 'above'}"
        text = f"The pv stays {side} its setpoint, and the output does not work against that."
        return Finding(Cause.SLUGGISH, 0.9, text, NO_INTEGRAL, whole)
    if cause in (Cause.EXTERNAL, Cause.SLUGGISH) and window.figures["integral_angle"] > MOSTLY_I:
        return replace(finding, action=f"{finding.action} {LEVEL_INTEGRAL}")
    return finding


def _evidence(loop: Recording, cause: Cause, window: Symptoms, rows: np.ndarray) -> str:
    period, valve, unit = duration(window.period * loop.period), window.valve, loop.units[0]
    size = amount(window.cycle.amplitude if window.cycle else math.sqrt(2 * window.variance), unit)
    regular = "oscillates" if window.cycle else "swings unevenly"
    swing = f"The pv {regular} by ±{size}, once in {period}."
    if cause is Cause.STICTION:
        kind = "has backlash" if valve.slip > BACKLASH * valve.band else "sticks and then jumps"
        gap, share = (
            amount(valve.dead_band, loop.units[1]),
            1 - math.exp(-max(valve.improvement, 0)),
        )
        return (
            f"{swing} The output must turn back by about {gap} before the pv answers. A valve "
            f"that {kind} explains {per_cent(share)} of what a free one cannot."
        )
    if cause is Cause.AGGRESSIVE:
        return f"{swing} The swings are smooth, and as quick as this controller makes them."
    if cause is Cause.EXTERNAL:
        moved = (
            np.var(loop.target[rows]) > window.variance / 2
            and window.figures["quick_setpoint"] > -1
        )
        where = (
            "Its setpoint swings too." if moved else "Neither its valve nor its tuning explains it."
        )
        return f"{swing} {where}"
    if cause is Cause.SLUGGISH:
        lasting = duration(window.period * loop.period / 2)
        return f"An error lasts about {lasting}, and the output only creeps against it meanwhile."
    return "The error is about what its disturbances and noise must cause."
