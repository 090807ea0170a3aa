"""What a loop in automatic looks like, as figures that depend on no unit and no time scale."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pidnn.diagnose.oscillation import Cycle, main_period, oscillation
from pidnn.diagnose.recording import Series
from pidnn.diagnose.valve import ValveFit, fit_valve

ROWS_IN_A_PERIOD = 30  # quicker rows are averaged
WINDOW, MOST_WINDOWS = 1500, 5  # rows after that, which are judged together
FEWEST_ROWS = 100
SAME_CYCLE = 0.3  # by which the periods of the spectrum and the autocorrelation may differ
OCTAVES = 2.0 ** np.arange(-3.5, 4)  # edges of the bands around the main frequency


@dataclass(frozen=True)
class Symptoms:
    figures: dict[str, float]
    rows: slice  # of the record
    period: float  # rows, of the error's main movement
    variance: float  # of the error
    valve: ValveFit  # in the output's units
    cycle: Cycle | None  # in rows from the first


def find_symptoms(
    setpoint: Series, pv: Series, output: Series, most: int = MOST_WINDOWS
) -> list[Symptoms]:
    """For each of a few windows; in a long record, those with the most error."""
    error = setpoint - pv
    stride = round(main_period(error) / ROWS_IN_A_PERIOD)
    stride = max(1, min(stride, len(pv) // (2 * FEWEST_ROWS)))
    count = max(1, round(len(pv) / stride / WINDOW))
    length = len(pv) // stride // count * stride
    windows = [slice(len(pv) - (i + 1) * length, len(pv) - i * length) for i in range(count)]
    windows.sort(key=lambda rows: -float(np.median(np.abs(error[rows] - error[rows].mean()))))
    found = []
    for rows in windows[:most]:
        signals = (it[rows].reshape(-1, stride).mean(axis=1) for it in (setpoint, pv, output))
        if symptoms := _of_window(*signals, rows=rows, stride=stride):
            found.append(symptoms)
    return found


def _of_window(
    setpoint: Series, pv: Series, output: Series, *, rows: slice, stride: int
) -> Symptoms | None:
    size, reach = float((setpoint - pv).std()), float(output.std())
    if not (size and reach and pv.std()):
        return None
    setpoint, pv = ((it - it.mean()) / size for it in (setpoint, pv))
    error, output = setpoint - pv, (output - output.mean()) / reach
    period = main_period(error)
    proportional, integral, explained = _controller(error, setpoint, output)
    sign = 1.0 if proportional + integral * period / (2 * math.pi) >= 0 else -1.0
    output, proportional, integral = sign * output, sign * proportional, sign * integral
    quick_error, quick_output, quick_pv = (_quick(it, period) for it in (error, output, pv))
    swing = float(np.ptp(np.quantile(quick_output, [0.02, 0.98]))) + 1e-9
    valve = fit_valve(output, pv, setpoint, swing)
    figures = {
        "cycles": math.log(len(pv) / period),
        "rows": math.log(min(period, ROWS_IN_A_PERIOD)),
        "controller": explained,
        "integral_angle": math.atan2(integral * period / (2 * math.pi), proportional),
        "proportional_share": _log(proportional**2),
        "slow_output": _log(quick_output.var()),
        "slow_error": _log(quick_error.var()),
        "setpoint_size": _log(setpoint.var() + 0.01),
        "quick_setpoint": _log(_quick(setpoint, period).var() + 0.01),
        "quick_pv": _log(quick_pv.var()),
        "valve": _log(max(valve.improvement, 0) + 0.01),
        "valve_typical": _log(max(valve.typical, 0) + 0.01),
        "valve_sureness": _log(max(valve.improvement, 0) * len(pv) + 1),
        "valve_band": _log(valve.band / swing),
        "valve_slip": valve.slip / valve.band,
        "valve_agreement": valve.agreement,
        **_spectrum(error, period),
        **_waveform(quick_error, quick_output, quick_pv, period),
        **_jumps(valve.surprises, quick_error, quick_output, quick_pv, period),
    }
    valve = replace(valve, band=valve.band * reach, slip=valve.slip * reach)
    cycle = None
    if (found := oscillation(quick_error)) and abs(found[0] / period - 1) < SAME_CYCLE:
        phases = np.unwrap(np.angle(_filtered(quick_error, _near(len(pv), period))))
        kept = np.arange(0, len(pv), max(1, round(period / 2)))
        cycle = Cycle(period * stride, found[1] * size, (kept + 0.5) * stride, phases[kept])
    return Symptoms(figures, rows, period * stride, size**2, valve, cycle)


def _log(value: float) -> float:
    return math.log(min(max(value, 1e-4), 1e4))


def _controller(error: Series, setpoint: Series, output: Series) -> tuple[float, float, float]:
    """A PI's gains, and the share of the output's changes that it explains."""
    middle, moves = (error[1:] + error[:-1]) / 2, np.diff(output)
    # Averaged over three rows, which forgives a filter, a derivative or a late logger.
    terms = np.array([np.diff(error), middle, np.diff(setpoint), np.ones(len(moves)), moves])
    terms = (terms[:, 2:] + terms[:, 1:-1] + terms[:, :-2]).T
    weights = np.linalg.lstsq(terms[:, :-1], terms[:, -1])[0]
    left = np.var(terms[:, -1] - terms[:, :-1] @ weights) / (terms[:, -1].var() + 1e-12)
    return float(weights[0]), float(weights[1]), float(1 - left)


def _filtered(values: Series, gain: Series) -> NDArray[np.complex128]:
    """The analytic signal, with each frequency scaled. It is mirrored, so that its ends meet."""
    spectrum = np.fft.rfft(np.append(values, values[::-1]))
    return np.asarray(2 * np.fft.ifft(spectrum * gain, 2 * len(values))[: len(values)])


def _near(rows: int, period: float) -> Series:
    """The gains that pass the main movement alone."""
    return np.asarray(np.exp(-(np.log(np.fft.rfftfreq(2 * rows) * period + 1e-9) ** 2) / 0.18))


def _quick(values: Series, period: float) -> Series:
    """Without what is far slower than the main movement."""
    ratio = np.fft.rfftfreq(2 * len(values)) * period * 3
    return np.asarray(_filtered(values, ratio**4 / (1 + ratio**4)).real)


def _spectrum(error: Series, period: float) -> dict[str, float]:
    power = np.abs(np.fft.rfft(error, 4 * len(error))) ** 2
    ratio, total = np.fft.rfftfreq(4 * len(error)) * period, np.cumsum(power) / power.sum()
    bands = np.diff(np.interp(OCTAVES, ratio, total), prepend=0, append=1)
    figures = {f"octave_{i}": _log(share + 0.002) for i, share in enumerate(bands)}
    for width in (0.02, 0.06, 0.2):
        figures[f"peak_{width}"] = float(np.ptp(np.interp([1 - width, 1 + width], ratio, total)))
    correlation = np.fft.irfft(power)[: len(error)] / (error @ error)
    for first, last in ((0.25, 0.75), (0.75, 1.25), (1.75, 2.25), (3.5, 4.5)):
        part = correlation[int(first * period) : int(last * period) + 2]
        extreme = part.min(initial=1) if last < 1 else part.max(initial=-1 if len(part) else 0)
        figures[f"correlation_{last}"] = float(extreme)
    return figures


def _waveform(error: Series, output: Series, pv: Series, period: float) -> dict[str, float]:
    """The mean cycle's harmonics. A square's third is -1/3 of its first, and a triangle's 1/9."""
    near = _near(len(error), period)
    wave, figures = _filtered(error, near), {}
    size = np.abs(wave) + 1e-12
    turn = wave.conj() / size
    for name, values in (("error", error), ("output", output), ("pv", pv)):
        first, second, third, fifth = (np.mean(values * size * turn**n) for n in (1, 2, 3, 5))
        own = abs(first) / (first + 1e-12)
        third, fifth = (it * own**n / (abs(first) + 1e-9) for n, it in ((3, third), (5, fifth)))
        figures[f"{name}_second"] = math.tanh(3 * abs(second) / (abs(first) + 1e-9))
        figures[f"{name}_third"] = math.tanh(5 * third.real)
        figures[f"{name}_third_skew"] = math.tanh(5 * third.imag)
        figures[f"{name}_fifth"] = math.tanh(8 * fifth.real)
        figures[f"{name}_fifth_skew"] = math.tanh(8 * fifth.imag)
    drive, answer = _filtered(output, near), _filtered(pv, near)
    lag = np.vdot(drive, answer) / (np.linalg.norm(drive) * np.linalg.norm(answer) + 1e-12)
    pace = np.angle(wave[1:] * wave[:-1].conj()) * period / (2 * math.pi)
    return figures | {
        "pv_in_phase": lag.real,
        "pv_in_quadrature": lag.imag,
        "unsteady_size": _log(size.std() / size.mean() + 0.03),
        "unsteady_period": _log(math.sqrt(np.average((pace - 1) ** 2, weights=size[1:])) + 0.02),
    }


def _jumps(
    surprises: Series, error: Series, output: Series, pv: Series, period: float
) -> dict[str, float]:
    """A valve that breaks free throws the pv the way the output has been going."""
    reach, figures = max(1, round(period / 12)), {}
    changes = {
        name: values[reach:] - values[:-reach] for name, values in (("pv", pv), ("output", output))
    }
    for name, values in {"error": error, "surprise": surprises, **changes}.items():
        values = values / (values.std() + 1e-12)
        figures[f"{name}_kurtosis"] = _log(np.mean(values**4))
        figures[f"{name}_bulk"] = float(np.median(np.abs(values)))
    large = surprises**3 / (np.linalg.norm(surprises**3) + 1e-30)
    for name, values in (("output", output), ("error", error)):
        before = values[-len(surprises) - 1 : -1]
        figures[f"jump_with_{name}"] = float(
            large @ np.tanh(before / (values.std() + 1e-12)) / (np.abs(large).sum() + 1e-12)
        )
    moves, turns = (it / (it.std() + 1e-12) for it in changes.values())
    figures["moves_together"] = _log(np.mean(moves**2 * turns**2))
    figures["moves_as_output_goes"] = math.tanh(np.mean(moves**3 * turns) / 3)
    return figures
