"""The low-order process model that tuning rests on."""

import cmath
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.nn.jit import Floats, kernel

TINY = 1e-30  # keeps a fading value from the slow, subnormal numbers


@dataclass(frozen=True)
class ProcessModel:
    """gain (1 + lead s) exp(-dead_time s) / (1 + lag s + inertia s^2), over s if integrating.

    `lag` is the sum of the time constants and `inertia` their product. A negative `lead` is an
    inverse response. A `third_lag` is one more 1 / (1 + third_lag s). Times are in seconds; an
    integrator's gain is per second.
    """

    gain: float
    lag: float
    dead_time: float
    inertia: float = 0.0
    lead: float = 0.0
    integrating: bool = False
    third_lag: float = 0.0

    @property
    def damping(self) -> float:
        return self.lag / (2 * math.sqrt(self.inertia)) if self.inertia else math.inf

    @property
    def time_constants(self) -> tuple[float, float]:
        """The slower and the faster lag; for an oscillation, 1 / its natural frequency, twice."""
        if self.damping < 1:
            return math.sqrt(self.inertia), math.sqrt(self.inertia)
        slower = self.lag / 2 + math.sqrt(max(0.0, self.lag**2 / 4 - self.inertia))
        return slower, self.inertia / slower

    @property
    def kind(self) -> str:
        order = "third order" if self.third_lag else "second order"
        order = "oscillatory" if self.damping < 0.7 else order
        name = "integrating" if self.integrating else order if self.inertia else "first order"
        return name + (
            " with inverse response" if self.lead < 0 else " with lead" if self.lead else ""
        )

    def first_order(self) -> tuple[float, float]:
        """(time constant, dead time) of the nearest first-order model, by the half rule."""
        fastest, faster, slower = sorted([*self.time_constants, self.third_lag])
        delay = self.dead_time + fastest + max(0.0, -self.lead)
        if self.integrating:
            return 0.0, delay + max(0.0, self.lag - max(0.0, self.lead))
        lag = slower + faster / 2
        return max(lag - max(0.0, self.lead), faster / 2), delay + faster / 2

    def response(self, frequencies: NDArray[Any]) -> NDArray[np.complex128]:
        """At s = j * frequencies, in rad/s."""
        s = 1j * frequencies
        lags = (1 + self.lag * s + self.inertia * s**2) * (s if self.integrating else 1)
        lags = lags * (1 + self.third_lag * s)
        return np.asarray(self.gain * (1 + self.lead * s) * np.exp(-self.dead_time * s) / lags)

    def poles(self) -> list[complex]:
        """Those of the lags. A double pole is split by a hair, so each has its own mode."""
        if not self.inertia:
            return [complex(-1 / self.lag)]
        root = cmath.sqrt(self.lag**2 - 4 * self.inertia)
        far = -(self.lag + (root if abs(root) > 1e-4 * self.lag else 1e-4 * self.lag)) / 2
        third = [complex(-1.0003 / self.third_lag)] if self.third_lag else []
        return [1 / far, far / self.inertia, *third]

    def modes(self) -> tuple[list[complex], list[complex]]:
        """Poles p and weights w. At unit gain a step gives sum(w (1 - exp(p t))), plus any ramp."""
        poles, weights = self.poles(), []
        for i, pole in enumerate(poles):
            weight = 1 + self.lead * pole
            for other in poles[:i] + poles[i + 1 :]:
                weight *= other / (other - pole)
            weights.append(weight / pole if self.integrating else weight)
        return poles, weights

    def step_response(self, times: Floats) -> Floats:
        elapsed = np.maximum(times - self.dead_time, 0.0)
        lagging = sum(w * np.expm1(p * elapsed) for p, w in zip(*self.modes(), strict=True))
        return np.asarray(self.gain * (self.integrating * elapsed - np.real(lagging)))

    def simulate(self, period: float, moves: Floats) -> Floats:
        """The pv's change from rest, for the output's change. A move acts after its own row."""
        poles, weights = map(np.array, self.modes())
        ramp, moves = self.integrating * float(period), np.array(moves, float)
        return self.gain * respond(poles * period, weights, ramp, self.dead_time / period, moves)


@kernel
def respond(
    poles: NDArray[Any], weights: NDArray[Any], ramp: float, delay: float, moves: Floats
) -> Floats:
    """Exact for moves that are held between rows. Times are in rows, and the delay is above -1."""
    whole = math.floor(delay)
    part, response = delay - whole, np.zeros(len(moves))
    for i in range(len(poles) + (ramp != 0)):
        # In each row the older move acts for `part` of the time, and the newer for the rest.
        kept, newer, older = 1 + 0j, ramp * (1 - part) + 0j, ramp * part + 0j
        if i < len(poles):
            kept, late = np.exp(poles[i]), np.exp(poles[i] * (1 - part))
            newer, older = weights[i] * (1 - late), weights[i] * (late - kept)
        state, before = 0j, 0.0
        for k in range(whole + 1, len(moves)):
            move = moves[k - whole - 1] + TINY
            state, before = kept * state + newer * move + older * before, move
            response[k] += state.real
    return response
