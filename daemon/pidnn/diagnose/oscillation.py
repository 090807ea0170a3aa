"""Whether a recorded error oscillates."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FEWEST_ROWS = 30
SHORTEST_PERIOD, LONG_RECORD = 4, 20_000  # rows
REGULAR = 0.45  # autocorrelation, half a cycle and one cycle away, of a sustained oscillation
LASTING = 0.6  # its last two cycles are at least this share of its usual size


@dataclass(frozen=True)
class Cycle:
    """A regular oscillation, and its phase in radians at some times."""

    period: float
    amplitude: float
    times: NDArray[np.float64]
    phases: NDArray[np.float64]

    def on_clock(self, clock: NDArray[np.float64]) -> "Cycle":
        """From rows to the times that `clock` has for them."""
        times = np.interp(self.times, np.arange(len(clock)), clock)
        period = self.period * float(np.median(np.diff(clock)))
        return Cycle(period, self.amplitude, times, self.phases)


def _autocovariance(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    power = np.abs(np.fft.rfft(signal, 2 * len(signal))) ** 2
    return np.fft.irfft(power)[: len(signal) // 3] / len(signal)


def persistence(error: NDArray[np.float64], noise: float) -> float:
    """The rows after which its autocorrelation has halved. 0 if it is mostly noise."""
    covariance = _autocovariance(error)
    if not covariance[1] > noise**2:
        return 0.0
    return float(np.argmax(np.append(covariance < covariance[1] / 2, True)))


def main_period(error: NDArray[np.float64]) -> float:
    """In rows: where the error has the most variance in an octave, beyond that of white noise."""
    rows = len(error)
    size = 1 << (2 * rows).bit_length() if rows < LONG_RECORD else rows
    power = np.abs(np.fft.rfft(error - error.mean(), size)) ** 2
    frequencies = np.fft.rfftfreq(size)
    total = np.cumsum(power - np.median(power[len(power) // 2 :]) / math.log(2))
    centre = np.geomspace(2 / rows, 1 / SHORTEST_PERIOD, 150)
    for width in (1.35, 1.1, 1.02):  # closing in on the peak
        shares = np.interp(centre * width, frequencies, total)
        shares -= np.interp(centre / width, frequencies, total)
        centre = np.clip(centre[shares.argmax()] * np.geomspace(1 / width, width, 41), 0, 0.4)
    return float(1 / centre[20])


def without_sine(signal: NDArray[np.float64], shortest: float) -> float:
    """The sum of squares that is left by the best sine wave, which may begin or end part way."""
    count, times = len(signal), np.arange(len(signal))
    frequencies = np.arange(2 * np.pi / count, 2 * np.pi / shortest, 0.25 / count)[:, np.newaxis]
    waves = np.exp(-1j * frequencies * times)
    heads = np.cumsum(signal * waves, axis=1), np.cumsum(waves**2, axis=1), times + 1.0
    best = 0.0
    for along, twice, rows in (heads, [it[..., -1:] - it[..., :-1] for it in heads]):
        with np.errstate(all="ignore"):  # least squares on the sine and the cosine
            size = rows * np.abs(along) ** 2 - (along**2 * twice.conj()).real
            explained = 2 * size / (rows**2 - np.abs(twice) ** 2)
        best = max(best, explained[frequencies * rows > 2 * np.pi].max(initial=0.0))
    return float(signal @ signal - best)


def oscillation(error: NDArray[np.float64]) -> tuple[float, float] | None:
    """The period in rows and the amplitude, if the error swings regularly and still does."""
    for length in (len(error), len(error) // 2, len(error) // 4):  # it may have begun lately
        swing = error[-length:] - error[-length:].mean()
        if length < FEWEST_ROWS or not swing.any():
            break
        correlation = _autocovariance(swing)
        correlation /= correlation[0]
        crossings = np.flatnonzero(np.diff(correlation > 0)) + 1
        if len(crossings) < 2:
            continue
        fall, rise, end = [*crossings, len(correlation)][:3]
        period = rise + int(correlation[rise:end].argmax())
        regular = min(-correlation[fall:rise].min(), correlation[period]) > REGULAR
        if regular and (lately := swing[-2 * period :].std()) > LASTING * swing.std():
            return float(period), math.sqrt(2) * float(lately)
    return None
