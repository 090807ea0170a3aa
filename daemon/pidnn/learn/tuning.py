"""From a record of a loop's output and pv to robust gains, or to the reason why there are none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pidnn.control.forms import Gains
from pidnn.control.settings import LoopSettings
from pidnn.errors import PidnnError, UsageError
from pidnn.identify.low_order.feedback import cycles_by_itself, find_feedback
from pidnn.identify.low_order.fit import ProcessFit, fit_process
from pidnn.identify.low_order.model import ProcessModel
from pidnn.identify.low_order.record import LoopRecord
from pidnn.nn.jit import Floats
from pidnn.tuning.autotune import Outcome, Refused, Tuned
from pidnn.tuning.design import DEFAULT_MS, design_pid
from pidnn.tuning.margins import FrequencyResponse, Margins, loop_phase, pid_response

LEAST_EXPLAINED = 0.5  # below it, most of the pv's movement has another cause
LEAST_EVIDENCE = 25.0  # noise alone gives a searched model up to about 15
MOST_UNCERTAINTY = 0.7  # of the response where the loop will work; a gain margin of 3 covers it
LEAST_DEAD_TIME = 0.03  # of the time constant: no record shows that a plant is quicker
WORKING_PHASE = -2.1  # rad: the plant's, near the crossover of a well-tuned PI
MS_SLACK = 1.35  # over the target, on the other models that the record allows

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
    setpoint: Floats | None = None,
    inputs: Sequence[Floats] = (),
    restarts: Sequence[int] = (),
    needs_gain: bool = True,
) -> Tuning:
    """The gains that reject loads best with a peak sensitivity of `ms`. Raises `Refusal`.

    `output[k]` is held from row k to row k + 1; rows with NaN are gaps. `derivative` of None
    takes a derivative only where it pays. `loop_period` is the controller's, if not the record's.
    `inputs` are other signals that act on the pv. `restarts` are the rows before which an unknown
    time has passed. Without `needs_gain` the record need not show where the pv settles.
    """
    loop_period = period if loop_period is None else loop_period
    if not (0 < period < math.inf and 0 < loop_period < math.inf):
        raise UsageError("the period must be above 0 seconds")
    if not 1.1 <= ms <= 2.5:
        raise UsageError(f"Ms must be from 1.1 (calm) to 2.5 (lively), not {ms:g}")
    output, pv = np.asarray(output, float), np.asarray(pv, float)
    if output.ndim != 1 or any(np.shape(it) != output.shape for it in (pv, *inputs)):
        raise UsageError("the output, the pv and any other inputs must be columns of one length")
    record = loop_record(period, np.column_stack([output, *inputs]), pv, restarts)
    known = np.zeros(0) if setpoint is None else np.asarray(setpoint)[np.isfinite(setpoint)]
    if len(known) and cycles_by_itself(np.asarray(setpoint, float), pv, output):
        raise Refusal(
            "the loop oscillates by itself in automatic, which shows one frequency and not the "
            "process; `pidnn assess` can say why it does"
        )
    fit = _trusted_fit(record, steady_setpoint=len(known) > 0 and not np.ptp(known))
    doubt = _uncertainty(fit, loop_period)
    if not doubt <= MOST_UNCERTAINTY:
        raise Refusal(f"the model's response is uncertain by {min(doubt, 9.99):.0%}", fit)

    if needs_gain and not fit.gain_is_known:
        low, high = fit.interval("gain")
        reason = f"the gain may be anything from {low:.3g} to {high:.3g}"
        raise Refusal(f"{reason}, as the pv does not settle or is disturbed", fit)

    moves = max(float(np.ptp(run.u[:, 0])) for run in record.runs)
    gains = _robust_gains(fit, loop_period, ms, derivative, moves)
    return Tuning(
        gains=gains,
        output_raises_pv=fit.model.gain > 0,
        margins=sampled(fit.model, loop_period).margins(gains),
        worst_ms=_worst_ms(fit, gains, loop_period),
        doubt=doubt,
        period=loop_period,
        fit=fit,
    )


def sampled(model: ProcessModel, period: float) -> FrequencyResponse:
    """Holding the output for a period delays it by half of one."""
    held = replace(model, gain=abs(model.gain), dead_time=model.dead_time + period / 2)
    slowest = held.lag + held.third_lag + held.dead_time + abs(held.lead) + math.sqrt(held.inertia)
    frequencies = np.geomspace(1e-3 / slowest, min(math.pi / period, 40 / held.dead_time), 700)
    return FrequencyResponse(frequencies, held.response(frequencies), period)


def closed_loop_steps(
    model: ProcessModel, gains: Gains, period: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """(times, pv and output after a unit setpoint step, pv after a unit load on the output).

    They are the inverse Laplace transforms of the loop's responses, by convolution quadrature.
    """
    crossover = sampled(model, period).margins(gains).crossover
    duration = max(25 / max(crossover, 1e-12), 4 * gains.ti if gains.ti < math.inf else 0.0)
    count, step = 1 << 15, duration / (1 << 14)
    fading = 1e-8 ** (np.arange(count) / count)  # so that the transform does not wrap round
    difference = 1 - fading[1] * np.exp(-2j * np.pi * np.fft.rfftfreq(count))
    frequencies = difference / (1j * step)
    plant = model.response(frequencies) * np.exp(-0.5j * period * frequencies)
    sign = math.copysign(1, model.gain)
    sensitivity = 1 / (1 + sign * plant * pid_response(gains, frequencies))
    output = sign * pid_response(replace(gains, td=0.0), frequencies) * sensitivity
    responses = np.fft.irfft(np.array([plant * output, output, plant * sensitivity]) / difference)
    pv, output, load = (responses / fading)[:, : count // 2 : 4]
    return 4 * step * np.arange(len(pv), dtype=np.float64), pv, output, load


def loop_record(period: float, inputs: Floats, pv: Floats, restarts: Sequence[int]) -> LoopRecord:
    """Refuses one in which the output or the pv stands still."""
    try:
        record = LoopRecord.of(period, inputs, pv, np.array(restarts, int))
    except PidnnError as error:
        raise Refusal(str(error)) from None
    if all(np.ptp(run.u[:-3, 0]) == 0 for run in record.runs):
        moves = np.nanmax(inputs[:, 0]) > np.nanmin(inputs[:, 0])
        where = "moves only in the record's gaps or last rows" if moves else "never moves"
        raise Refusal(f"the output {where}")
    if all(np.nanmin(run.y) == np.nanmax(run.y) for run in record.runs):
        raise Refusal("the pv never moves; check the sensor and the valve")
    return record


def _trusted_fit(record: LoopRecord, steady_setpoint: bool) -> ProcessFit:
    feedback = [find_feedback(run, steady_setpoint) for run in record.runs]
    if all(it.only for it in feedback):
        raise Refusal(
            "the output only follows the pv, as in automatic at one setpoint, so the record "
            "shows the controller and not the process"
        )
    fit = fit_process(record)
    if fit.evidence < LEAST_EVIDENCE:
        raise Refusal("the output's moves tell no more about the pv than its own past does", fit)
    if fit.explained < LEAST_EXPLAINED:
        raise Refusal(
            f"the output explains only {max(fit.explained, 0):.0%} of the pv's movement; "
            "the rest is noise or disturbance",
            fit,
        )
    if not fit.confirmed:
        raise Refusal(
            "the pv's quick and slow movements give different models, so a disturbance or "
            "another input moved it too",
            fit,
        )
    if {it.raises_pv for it in feedback} - {None} == {fit.model.gain < 0}:
        raise Refusal(
            "the model acts the other way from the controller that was running, so it is a "
            "model of that controller or of a disturbance",
            fit,
        )
    return fit


def _cautious(fit: ProcessFit) -> ProcessModel:
    """The model with at least the dead time that the record could have hidden."""
    time_constant, dead_time = fit.model.first_order()
    duration = float(np.nanmax(fit.times) - np.nanmin(fit.times))
    least = max(LEAST_DEAD_TIME * min(time_constant, duration / 10), fit.resolution)
    least = max(least, float(np.quantile([it.first_order()[1] for it in fit.plausible], 0.9)))
    return replace(fit.model, dead_time=fit.model.dead_time + max(0.0, least - dead_time))


def _uncertainty(fit: ProcessFit, period: float) -> float:
    if fit.model.gain == 0:  # every answer to a move fell in a gap
        return math.inf
    plant = sampled(_cautious(fit), period)
    phase = loop_phase(plant.values)
    working = plant.frequencies[[np.argmax(phase < max(WORKING_PHASE, phase.min() + 1e-9))]]
    ratios = [(m.response(working) / fit.model.response(working))[0] for m in fit.plausible]
    return 2 * float(np.sqrt(np.mean(np.abs(np.array(ratios) - 1) ** 2)))


def _worst_ms(fit: ProcessFit, gains: Gains, period: float) -> float:
    found = [sampled(model, period).margins(gains) for model in fit.plausible]
    return sorted(m.ms if m.stable else math.inf for m in found)[int(0.9 * len(found))]


def _robust_gains(
    fit: ProcessFit, period: float, ms: float, derivative: bool | None, moves: float
) -> Gains:
    model = _cautious(fit)
    gains = design_pid(sampled(model, period), ms, derivative, moves, fit.noise)
    for attempt in range(10):
        if gains is None:
            break
        # A rival shape may itself be fitted to noise, so it can halve the gain but not veto.
        rivals = [sampled(model, period).margins(gains) for model in fit.rivals if attempt < 3]
        calm = all(m.stable and m.ms <= MS_SLACK * ms for m in rivals)
        if calm and _worst_ms(fit, gains, period) <= MS_SLACK * ms:
            return gains
        gains = Gains(0.8 * gains.kp, gains.ti * (1.25 if model.integrating else 1), gains.td)
    raise Refusal("no PID is robust on all the models that the record allows", fit)


def conclude_autotune(settings: LoopSettings, outputs: Floats, pvs: Floats, advice: str) -> Outcome:
    try:
        tuning = tune(settings.period, outputs, pvs, needs_gain=False)
    except Refusal as refusal:
        return Refused(f"Autotune found no gains: {refusal.reason.rstrip('.')}. Try {advice}.")
    if tuning.output_raises_pv != settings.output_raises_pv:
        does = "raises" if tuning.output_raises_pv else "lowers"
        return Refused(f"Autotune found that the output {does} the pv. Change output_raises_pv.")
    margin = f"a peak sensitivity of {tuning.margins.ms:.2f}"
    return Tuned(tuning.gains, f"Autotune found {tuning.gains.in_words}, with {margin}.")
