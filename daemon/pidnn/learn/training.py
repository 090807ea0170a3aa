"""Training the gain network over a horizon, through the plant model.

It minimises the trials' error plus a price for their travel. Penalties keep the peak sensitivity
under its limit on the worst likely plant, and the gains within reach of those that have run. Both
layers are trained, with the two filters and the pace of the reference model. The hidden units start
laid out: in mirrored pairs on the error and its differences, and along the operating point and the
signals.
"""

import math
from dataclasses import dataclass

import numpy as np

from pidnn.control.loop import output_sums, starting_policy
from pidnn.control.records import FIRST_SIGNAL, HIDDEN, INPUTS, KD, KI, KP, OPERATING_POINT
from pidnn.learn.trials import LARGE_ERROR, Trials
from pidnn.nn.jit import Floats, Record
from pidnn.nn.levenberg import levenberg_marquardt
from pidnn.nn.mlp import forward_rows

OUTPUT_ITERATIONS, HIDDEN_ITERATIONS = 6, 2
TOLERANCE, DIFFERENCE_STEP = 2e-3, 1e-3
REACH = 0.2  # the share of the known range by which it is trusted past its ends
PAIR_BIAS = 1.5
PAIR_ERRORS = (2.2, 7.0)  # noise deviations at which a pair of units turns over
LEAST_SPREAD = 0.02  # of a signal that is worth a unit
RELUCTANCE = 0.3  # lower fallback gains must save this share of error for each share that they lose
MARGIN_PENALTY, REACH_PENALTY = 4.0, 10.0  # on the squares of any excess, as a mean over the points
DECAY, HIDDEN_DECAY = 1e-3, 4e-3  # towards the start
ERRORS = (0.0, 4.0, 10.0, LARGE_ERROR)  # at which the penalties look
FIRST_GAINS = np.array([[1.3, 1.6, 2.5], [1, 1, 1], [1.6, 3, 4]])  # over a cautious PID's
# Two filters; the reference model's approach, braking, stretch and anticipation; the take-up.
PACES = 7
TERM_VALUES, MOST_PROMPT = 5, 3.0  # for each signal; the largest change of its first gain, in sizes
MOST_TAKE_UP = 5.0


@dataclass(frozen=True)
class Bounds:
    """On (Kp, Ki, Kd), for each size of error in ERRORS and each checked point."""

    least: Floats
    most: Floats
    sensitivity: Floats
    pv_lag: float
    reset: Floats  # the most Ki for a unit of Kp
    follows: bool  # setpoints may go through the reference model
    feeds: bool  # the signals may be fed forward

    def nearest(self, gains: Floats) -> Floats:
        within = np.clip(gains, self.least, self.most)
        within[..., KI] = np.minimum(within[..., KI], self.reset * within[..., KP])
        return np.asarray(within)


def _lay_out_units(trials: Trials) -> tuple[Floats, Floats, Floats]:
    """The hidden weights, the ways in which they are trained, and likewise the output weights."""
    hidden, features, ways = np.zeros((HIDDEN, INPUTS + 1)), list(np.eye(HIDDEN + 1)), []

    def way(units: list[int], weight: int, sizes: list[float]) -> None:
        ways.append(np.zeros_like(hidden))
        ways[-1][units, weight] = sizes

    pairs = PAIR_ERRORS[: 1 if trials.is_wide else 2]
    for pair, deviations in enumerate(pairs):
        # Mirrored, with one output weight: low while the error is small, and 0 beyond that.
        units, steep = [2 * pair, 2 * pair + 1], PAIR_BIAS / (deviations * trials.noise)
        hidden[units, KI], hidden[units, INPUTS] = [steep, -steep], -PAIR_BIAS
        features[pair] = features[pair] + features.pop(pair + 1)
        for term, size in ((KI, 0.5), (KP, trials.response / 2), (KD, trials.response / 2)):
            way(units, term, [size * steep, -size * steep])
    first = 2 * len(pairs)
    varying = np.flatnonzero(np.ptp(trials.signals, axis=0) > LEAST_SPREAD).tolist()
    along = HIDDEN - first - len(varying)
    spacing = (trials.high - trials.low) / along
    for unit in range(first, first + along) if trials.is_wide else ():
        centre = trials.low + spacing * (unit - first + 0.5)
        hidden[unit, [OPERATING_POINT, INPUTS]] = np.array([1, -centre]) / spacing
        ways.append(0.5 * hidden * (np.arange(HIDDEN) == unit)[:, np.newaxis])  # its width
        way([unit], INPUTS, [0.5])  # and its place
    for unit, signal in enumerate(varying, first + along):
        seen = trials.signals[:, signal]
        centre = (seen.min() + seen.max()) / 2
        hidden[unit, [FIRST_SIGNAL + signal, INPUTS]] = np.array([1, -centre]) / np.ptp(seen)
    used = [it for it in features if it[-1] or (it[:-1] @ np.abs(hidden)).any()]
    return hidden, np.array(ways), np.array(used)


def _fallback(trials: Trials) -> Floats:
    """The starting gains, turned down if they have become too high for the plant."""
    policy = starting_policy(trials.setup)
    policy["pv_lag"] = trials.dt - 1

    def error(factor: float) -> float:
        policy["output"][:, -1] = output_sums(trials.setup, factor * trials.setup["start"])
        return trials.score(policy).error / math.pow(factor, RELUCTANCE)

    return np.asarray(min((1.0, 0.7, 0.5, 0.3), key=error) * trials.setup["start"])


def blank_policy(trials: Trials) -> Record:
    """With all that a learned policy has, but its weights."""
    policy = starting_policy(trials.setup)
    policy["model"], policy["response"] = trials.followed[0], trials.response
    reach = REACH * (trials.high - trials.low) + 0.02
    policy["known_low"], policy["known_high"] = trials.low - reach, trials.high + reach
    policy["learned"], policy["error_spread"] = True, trials.noise
    policy["noise"], policy["pulse"] = trials.most_noise, trials.pulse
    policy["fallback"], policy["typical_rate"] = _fallback(trials), np.median(trials.linear.slope)
    return policy


class _Candidate:
    """The trials' policy, as a function of a vector: output weights, paces, hidden weights."""

    def __init__(self, trials: Trials, bounds: Bounds) -> None:
        self._trials, self._longest_lag = trials, bounds.pv_lag
        trials.use(blank_policy(trials))
        self.policy = trials.policy
        self._hidden, self._ways, self._features = _lay_out_units(trials)
        self.policy["follows"], self.outputs = bounds.follows, 3 * len(self._features)
        self.policy["sure_backlash"] = trials.backlash
        terms = trials.terms
        self._fed = np.flatnonzero(bounds.feeds & (terms["high"] > terms["low"]))
        self.first_hidden = self.outputs + PACES + TERM_VALUES * len(self._fed)

    def near(self, gains: Floats) -> Floats:
        """The vector that comes nearest to these gains, given as `Bounds` are."""
        trials = self._trials
        basis = forward_rows(self._hidden, self._features, trials.inputs(ERRORS))
        ridge = np.diag(np.append(np.full(len(self._features) - 1, 0.1), 0.0))
        wanted = basis.T @ output_sums(trials.setup, gains.reshape(-1, 3))
        weights = np.linalg.solve(basis.T @ basis + ridge, wanted)
        times = np.log(np.array([0.15, 0.1, 0.3]) * trials.response)
        times[0] = min(times[0], math.log(0.7 * self._longest_lag))
        paces = [*times, math.log(0.3), 0.5, 0.8, 0.0]
        rest = TERM_VALUES * len(self._fed) + len(self._ways)
        return np.concatenate([weights.T.ravel(), paces, np.zeros(rest)])

    def set(self, vector: Floats) -> None:
        policy, dt = self.policy, self._trials.dt
        ends = [self.outputs, self.outputs + PACES, self.first_hidden]
        output, paces, terms, hidden = np.split(vector, ends)
        if len(terms):
            self._set_terms(*terms.reshape(TERM_VALUES, -1))
        policy["output"] = output.reshape(3, -1) @ self._features
        policy["hidden"] = self._hidden + np.tensordot(hidden, self._ways, 1)
        pv_lag, slope_lag, policy["approach"], policy["braking"] = np.exp(paces[:4])
        policy["stretch"], policy["anticipation"] = np.clip(paces[4:6], 0.0, 1.0)
        policy["take_up"] = MOST_TAKE_UP / (1 + np.exp(-paces[6]))
        pv_lag = min(pv_lag, self._longest_lag)
        # Trials see the travel that noise causes only through filters as slow as their steps.
        policy["pv_lag"], policy["slope_lag"] = dt - 1 + pv_lag, dt - 1 + slope_lag

    def _set_terms(self, *changes: Floats) -> None:
        """Each is a change from what the model asks for."""
        (steady, prompt, filtering, lag, delay), trials = changes, self._trials
        terms = trials.terms[self._fed]
        size = np.maximum(np.abs(terms["steady"]), np.abs(terms["prompt"]))
        terms["steady"] *= 1 + 0.2 * np.tanh(steady)
        terms["prompt"] += size * np.clip(prompt, -MOST_PROMPT, MOST_PROMPT)
        terms["filter"] = trials.dt - 1 + terms["filter"] * np.exp(filtering)
        terms["lag"] *= np.exp(np.clip(lag, -2.0, 1.5))
        terms["delay"] = np.maximum(terms["delay"] + 0.3 * trials.response * delay, 0.0)
        self.policy["terms"][self._fed], self.policy["longest_delay"] = terms, terms["delay"].max()


def train(trials: Trials, bounds: Bounds, previous: Floats | None) -> tuple[Record, Floats]:
    """The best policy found, and its trained values, from which the next training can start."""
    candidate, setup = _Candidate(trials, bounds), trials.setup
    starts = []
    for factors in FIRST_GAINS:
        gains = np.clip(factors * trials.worst.cautious_gains(), bounds.least, bounds.most / 1.05)
        starts.append(
            candidate.near(
                np.clip(bounds.nearest(gains), 1.5 * setup["least"], 0.9 * setup["most"])
            )
        )
    start = cautious = starts[0]
    first_hidden, points = candidate.first_hidden, bounds.sensitivity.size
    counts = points, 3 * points, first_hidden, len(start) - first_hidden
    shares = MARGIN_PENALTY / math.sqrt(points), REACH_PENALTY / math.sqrt(points)
    squared = np.repeat([*shares, DECAY, HIDDEN_DECAY], counts)
    corners = np.array([[0.3], [0.02 / trials.dt]]) * trials.noise

    def residuals(vector: Floats) -> Floats:
        candidate.set(vector)
        gains, *lags = trials.frozen(ERRORS)
        excess = np.maximum(trials.worst.closeness(gains, *lags) - bounds.sensitivity, 0.0)
        beyond = np.log((gains + 1e-12) / (bounds.nearest(gains) + 1e-12))
        parts = trials.run(), excess, beyond, vector - cautious
        return np.concatenate([part.ravel() for part in parts])

    def sizes(r: Floats) -> Floats:
        """Of the errors and of the moves, with the corner of abs() rounded off."""
        return np.asarray(np.sqrt(r[: -len(squared)].reshape(2, -1) ** 2 + corners**2))

    def cost(vector: Floats) -> float:
        r = residuals(vector)
        if not np.isfinite(trials.linear.sensitivity(*trials.frozen(ERRORS))).all():
            return math.inf
        total = trials.cost(trials.totals(sizes(r))) * np.exp(squared @ r[-len(squared) :] ** 2)
        return float(total) if math.isfinite(total) else math.inf

    def improve(vector: Floats, count: int, iterations: int) -> Floats:
        """The first so many values."""

        def normal_equations(values: Floats) -> tuple[Floats, Floats]:
            # For the cost's logarithm, with its absolute values as reweighted squares.
            whole = np.append(values, vector[count:])
            r = residuals(whole)
            points = whole + DIFFERENCE_STEP * np.eye(count, len(whole))
            jacobian = (np.array([residuals(point) for point in points]) - r) / DIFFERENCE_STEP
            size = sizes(r)
            weighted = jacobian * np.append(
                0.5 * trials.slopes(trials.totals(size)) / size, squared
            )
            return weighted @ jacobian.T, weighted @ r

        found = levenberg_marquardt(
            lambda values: cost(np.append(values, vector[count:])),
            normal_equations,
            vector[:count],
            iterations=iterations,
            tolerance=TOLERANCE,
            damping=1e-2,
        )
        return np.append(found.weights, vector[count:])

    if previous is not None and previous.shape == cautious.shape:
        starts.append(previous)
    start = min(starts, key=cost)
    found = improve(start, first_hidden, 3 if start is previous else OUTPUT_ITERATIONS)
    found = improve(found, len(found), HIDDEN_ITERATIONS)
    candidate.set(found)
    candidate.policy["error_spread"] = trials.error_spread()
    return candidate.policy.copy(), found
