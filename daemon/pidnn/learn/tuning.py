"""From a record of a loop's output and pv to robust gains, or to the reason why there are none."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import scipy  # its parts load on first use, which keeps them out of the control process
from numpy.typing import NDArray

from pidnn.control.forms import Gains
from pidnn.control.margins import DERIVATIVE_FILTER, Margins, loop_phase, margins, pid_response
from pidnn.errors import PidnnError, UsageError
from pidnn.identify.process import ProcessFit, fit_process
from pidnn.identify.records import Run, split_runs
from pidnn.identify.transfer import ProcessModel
from pidnn.nn.jit import Floats

DEFAULT_MS = 1.5
LEAST_EXPLAINED = 0.5  # below it, most of the pv's movement has another cause
LEAST_EVIDENCE = 25.0  # noise alone gives a searched model up to about 15
MOST_DOUBT = 0.5  # of the response where the loop will work; a gain margin of 3 covers it
LEAST_DEAD_TIME = 0.03  # of the time constant: no record shows that a plant is quicker
DERIVATIVE_WORTH = 1.7  # a derivative wears the valve, so it must raise ki by this factor
NOISE_SHARE = 0.15  # of the output's moves in the record, that the pv's noise may cause

STEP_TEST = (
    "Run a step test: put the loop in manual, wait for the pv to settle, step the output far "
    "enough to move the pv by ten times its noise, hold it until the pv settles or ramps "
    "steadily, and step it back. If the loop must stay in automatic, step the setpoint up and down."
)


class Refusal(PidnnError):
    """The record cannot support gains. `fit` is the model that was not trusted, if any."""

    def __init__(self, reason: str, fit: ProcessFit | None = None) -> None:
        super().__init__(f"no gains: {reason}. {STEP_TEST}")
        self.reason, self.fit = reason, fit

    def __reduce__(self) -> tuple[type["Refusal"], tuple[str, ProcessFit | None]]:
        return Refusal, (self.reason, self.fit)


@dataclass(frozen=True)
class Tuning:
    gains: Gains
    output_raises_pv: bool
    margins: Margins  # on the model, sampled at `period`
    worst_ms: float  # over nine in ten of the models that the record allows
    doubt: float  # 95 % bound on the model's relative error where the loop works
    period: float
    fit: ProcessFit


def tune(
    period: float,
    output: Floats,
    pv: Floats,
    *,
    ms: float = DEFAULT_MS,
    derivative: bool | None = None,
    loop_period: float | None = None,
) -> Tuning:
    """The gains that reject loads best with a peak sensitivity of `ms`. Raises `Refusal`.

    `output[k]` is held from row k to row k + 1; rows with NaN are gaps. `derivative` of None
    takes a derivative only where it pays. `loop_period` is the controller's, if not the record's.
    """
    loop_period = period if loop_period is None else loop_period
    if not (0 < period < math.inf and 0 < loop_period < math.inf):
        raise UsageError("the period must be above 0 seconds")
    if not 1.1 <= ms <= 2.5:
        raise UsageError(f"Ms must be from 1.1 (calm) to 2.5 (lively), not {ms:g}")
    output, pv = np.asarray(output, float), np.asarray(pv, float)
    if output.ndim != 1 or output.shape != pv.shape:
        raise UsageError("the output and the pv must be two columns of one length")
    runs = _moving_runs(output, pv)
    fit = fit_process(period, output, pv)
    if fit.evidence < LEAST_EVIDENCE:
        raise Refusal("the output's moves tell no more about the pv than its own past does", fit)
    if fit.explained < LEAST_EXPLAINED:
        raise Refusal(
            f"the output explains only {max(fit.explained, 0):.0%} of the pv's movement; "
            "the rest is noise or disturbance",
            fit,
        )
    doubt = _doubt(fit, loop_period)
    if not doubt <= MOST_DOUBT:
        raise Refusal(f"the model's response is uncertain by {min(doubt, 9.99):.0%}", fit)

    moves = max(float(np.ptp(run.u)) for run in runs)
    highest_gain = NOISE_SHARE * moves / max(fit.noise, 1e-300)
    gains = _robust_gains(fit, loop_period, ms, derivative, highest_gain)
    return Tuning(
        gains=gains,
        output_raises_pv=fit.model.gain > 0,
        margins=loop_margins(fit.model, gains, loop_period),
        worst_ms=_worst_ms(fit, gains, loop_period),
        doubt=doubt,
        period=loop_period,
        fit=fit,
    )


def loop_margins(model: ProcessModel, gains: Gains, period: float) -> Margins:
    """The margins of these gains on a model, with the loop's direction set to suit it."""
    frequencies = _frequencies(model, period)
    return margins(
        frequencies, pid_response(gains, frequencies) * _plant(model, frequencies, period)
    )


def closed_loop_steps(
    model: ProcessModel, gains: Gains, period: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """(times, pv and output after a unit setpoint step, pv after a unit load on the output)."""
    crossover = loop_margins(model, gains, period).crossover
    duration = max(25 / max(crossover, 1e-12), 4 * gains.ti if gains.ti < math.inf else 0.0)
    step = max(period, duration / 4000)
    late = model.dead_time - (step - period) / 2
    b, a, delay = replace(model, gain=abs(model.gain), dead_time=max(late, 0.0)).sampled(step)
    b = np.append(np.zeros(delay), b)
    keep = gains.td / (gains.td + DERIVATIVE_FILTER * step)
    below = np.convolve([1, -1], [1, -keep])
    on_error = gains.kp * np.convolve([1 + step / gains.ti, -1], [1, -keep])
    on_pv = on_error + gains.kd * (1 - keep) / step * np.array([1, -2, 1])
    closed = np.polynomial.polynomial.polyadd(np.convolve(a, below), np.convolve(b, on_pv))
    ones, sign = np.ones(int(duration / step) + 2), math.copysign(1, model.gain)
    pv, output, load = (
        np.asarray(scipy.signal.lfilter(np.convolve(*above), closed, ones))
        for above in ((b, on_error), (a, on_error), (b, below))
    )
    return np.arange(len(ones), dtype=np.float64) * step, pv, sign * output, sign * load


def _moving_runs(output: Floats, pv: Floats) -> list[Run]:
    try:
        runs = split_runs(output, pv)
    except PidnnError as error:
        raise Refusal(str(error)) from None
    if all(np.ptp(run.u[:-3]) == 0 for run in runs):
        moves = np.nanmax(output) > np.nanmin(output)
        where = "moves only in the record's gaps or last rows" if moves else "never moves"
        raise Refusal(f"the output {where}")
    if all(np.ptp(run.y) == 0 for run in runs):
        raise Refusal("the pv never moves; check the sensor and the valve")
    if all(_only_feedback(run) for run in runs):
        raise Refusal(
            "the output only follows the pv, as in automatic at one setpoint, so the record "
            "shows the controller and not the process"
        )
    return runs


def _only_feedback(run: Run) -> bool:
    """Whether a PID at one setpoint explains both the output and its every change."""
    if np.ptp(run.u) == 0:
        return True
    y = (run.y - run.y.mean()) / (run.y.std() or 1.0)
    lags = [y[4 - lag : len(y) - lag] for lag in range(5)]
    terms = np.column_stack([*lags, np.cumsum(y)[4:], np.linspace(0, 1, len(y) - 4)])

    def left_over(terms: Floats, target: Floats) -> float:
        terms, target = terms - terms.mean(axis=0), target - target.mean()
        errors = target - terms @ np.linalg.lstsq(terms, target)[0]
        return float(errors @ errors / (target @ target)) if target.any() else 1.0

    return left_over(terms, run.u[4:]) < 0.002 and left_over(terms, np.diff(run.u)[3:]) < 0.3


def _frequencies(model: ProcessModel, period: float) -> Floats:
    delay = model.dead_time + period / 2
    slowest = model.lag + model.third_lag + delay + abs(model.lead) + math.sqrt(model.inertia)
    return np.geomspace(1e-3 / slowest, min(math.pi / period, 40 / delay), 700)


def _plant(model: ProcessModel, frequencies: Floats, period: float) -> NDArray[np.complex128]:
    """Holding the output for a period delays it by half of one."""
    held = replace(model, gain=abs(model.gain), dead_time=model.dead_time + period / 2)
    return held.response(frequencies)


def _cautious(fit: ProcessFit) -> ProcessModel:
    """The model with at least the dead time that the record could have hidden."""
    time_constant, dead_time = fit.model.first_order()
    duration = float(np.nanmax(fit.times) - np.nanmin(fit.times))
    least = max(LEAST_DEAD_TIME * min(time_constant, duration / 10), fit.resolution)
    return replace(fit.model, dead_time=fit.model.dead_time + max(0.0, least - dead_time))


def _doubt(fit: ProcessFit, period: float) -> float:
    if fit.model.gain == 0:  # every answer to a move fell in a gap
        return math.inf
    frequencies = _frequencies(fit.model, period)
    phase = loop_phase(_plant(_cautious(fit), frequencies, period))
    working = frequencies[[np.argmax(phase < max(-2.1, phase.min() + 1e-9))]]
    ratios = [(m.response(working) / fit.model.response(working))[0] for m in fit.plausible]
    return 2 * float(np.sqrt(np.mean(np.abs(np.array(ratios) - 1) ** 2)))


def _worst_ms(fit: ProcessFit, gains: Gains, period: float) -> float:
    found = [loop_margins(model, gains, period) for model in fit.plausible]
    return sorted(m.ms if m.stable else math.inf for m in found)[int(0.9 * len(found))]


def _robust_gains(
    fit: ProcessFit, period: float, ms: float, derivative: bool | None, highest_gain: float
) -> Gains:
    model = _cautious(fit)
    pi, pid = (_strongest(model, period, ms, wanted, highest_gain) for wanted in (False, True))
    pays = pid is not None and (pi is None or pid.ki > DERIVATIVE_WORTH * pi.ki)
    gains = (pid or pi) if derivative or (derivative is None and pays) else pi
    for attempt in range(10):
        if gains is None:
            break
        # A rival shape may itself be fitted to noise, so it can halve the gain but not veto.
        rivals = [loop_margins(model, gains, period) for model in fit.rivals if attempt < 3]
        calm = all(m.stable and m.ms <= 1.35 * ms for m in rivals)
        if calm and _worst_ms(fit, gains, period) <= 1.35 * ms:
            return gains
        gains = Gains(0.8 * gains.kp, gains.ti * (1.25 if model.integrating else 1), gains.td)
    raise Refusal("no PID is robust on all the models that the record allows", fit)


def _strongest(
    model: ProcessModel, period: float, ms: float, derivative: bool, highest_gain: float
) -> Gains | None:
    """The largest ki, which is the least error after a load, within the limits on Ms and Mt."""
    frequencies = _frequencies(model, period)
    plant = _plant(model, frequencies, period)
    time_constant, delay = model.first_order()
    delay += period / 2
    mt = 1 + 0.6 * (ms - 1)  # Ms alone would allow a slow swing in lag-dominant loops
    # A shorter integral time moves the crossover down, to where a record shows the least.
    half_turn = frequencies[np.argmax(loop_phase(plant) <= -np.pi) or -1]
    times = np.geomspace(1.2 / half_turn, 100 * delay + 2 * time_constant, 48)
    best = None
    for ti, share in itertools.product(times, (0.05, 0.1, 0.17, 0.25) if derivative else (0.0,)):
        shape = Gains(1.0, float(ti), float(share * ti))
        loop = pid_response(shape, frequencies) * plant
        past_half_turn = np.abs(loop[loop_phase(loop) <= -np.pi]).max(initial=abs(loop[-1]))
        noise_gain = 1 + shape.td / (shape.td / DERIVATIVE_FILTER + period)
        top = min((1 - 1 / ms) / past_half_turn, highest_gain / noise_gain)
        kp = top * np.geomspace(1, 0.01, 120)[:, None]
        size = np.abs(loop[::2]) ** 2 * kp**2
        distance = 1 + 2 * kp * loop[::2].real + size
        robust = (distance.min(axis=1) >= ms**-2) & ((size / distance).max(axis=1) <= mt**2)
        if robust.any():
            found = replace(shape, kp=float(kp[np.argmax(robust), 0]))
            best = found if best is None or found.ki > best.ki else best
    return best
