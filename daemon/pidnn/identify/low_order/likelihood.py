"""How likely a record is, under a process model and a model of what disturbs the pv.

    pv = G output + sum(H other input) + level + start + load + ripple + white noise

The load is a random walk seen through the plant's lag, and the ripple is any quicker
disturbance. A Kalman filter whitens them and steps over missing rows, so a gap loses its own
readings and no more. All runs share the level, which is what shows the gain. Gains, level and
starts are linear, and are solved exactly.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.diagnose.noise import resolution
from pidnn.identify.low_order.model import TINY, ProcessModel, respond
from pidnn.identify.low_order.record import LoopRecord, fresh_readings
from pidnn.identify.records import block_means, busiest
from pidnn.nn.jit import Floats, kernel

MOST_ROWS = 8000  # of a longer record, the busiest stretches are taken
FIRST_MOVE = 0.1  # of the output's range
NOISE_FLOOR = 0.007  # of the pv's spread: no model of this order is trusted more closely
SMALL_LOAD, LOAD_PRIOR = 0.05, 2.0  # of the spread; the deviance for each e-fold of variance beyond
VAST_LOAD_PRIOR = 0.05  # and for each row and e-fold, beyond the whole spread
PER_RUN = 4  # unknowns of each run: its offset, and three for a start in motion
FIXED = 1e12  # the precision of an unknown that is known to be 0


@dataclass(frozen=True)
class Disturbance:
    """Variances are over that of the white noise."""

    ripple: float = 0.0
    ripple_time: float = 1.0  # s
    load: float = 0.0  # the variance that it gains over the record
    apart: float = 0.0  # of the runs' levels


@dataclass(frozen=True)
class Hypothesis:
    """The models have unit gains."""

    model: ProcessModel
    at_rest: bool  # when the record begins
    others: tuple[ProcessModel, ...] = ()
    disturbance: Disturbance = Disturbance()
    driven: bool = True  # False if the output does nothing


@dataclass(frozen=True)
class Explanation:
    residuals: Floats  # whitened, and scaled so that the least squares are the most likely
    scale: float  # by which they were multiplied
    gains: Floats  # of the output, and of each other input
    gain_error: float  # the first one's standard deviation, were the dynamics known


class Likelihood:
    """The record in block means of `stride` rows."""

    def __init__(self, record: LoopRecord, stride: int) -> None:
        runs = busiest(record.runs, MOST_ROWS * stride, 2 * stride)
        self.step, self.early = record.period * stride, record.period * (stride - 1) / 2
        inputs = [block_means(run.u - runs[0].u[0], stride) for run in runs]
        self.inputs = np.ascontiguousarray(np.concatenate(inputs).T)
        self.resting = np.array([run.u[0] - runs[0].u[0] for run in runs]).T.copy()
        self.resolution = resolution(np.concatenate([run.y for run in runs]))
        readings = [fresh_readings(run.y, self.resolution) for run in runs]
        self.pv = np.concatenate([_known_means(it, stride) for it in readings])
        # In each run, the rows before the output first moves.
        reach = FIRST_MOVE * np.ptp(self.inputs[0])
        moved = [np.append(np.abs(u[:, 0] - u[0, 0]) > reach, True) for u in inputs]
        self.quiet = np.array([it.argmax() for it in moved])
        self.edges = np.cumsum([0, *map(len, inputs)])
        self.times = self.early + np.concatenate(
            [
                run.start * record.period + self.step * np.arange(len(u))
                for run, u in zip(runs, inputs, strict=True)
            ]
        )
        self.known = np.isfinite(self.pv)
        self.rows, self.span = int(self.known.sum()), self.step * np.diff(self.edges).max()
        read = self.pv[self.known]
        self.centred, self.spread = np.nan_to_num(self.pv - read.mean()), float(read.std())
        averaged = max(1.0, sum(np.isfinite(it).sum() for it in readings) / self.rows)
        self.floor = (NOISE_FLOOR * self.spread) ** 2 + self.resolution**2 / 12 / averaged
        # Of a level or a start that may be anywhere in the pv's range, over that of the noise.
        self.vague = (np.mean(np.diff(read, 2) ** 2) / 6 + self.floor) / (np.ptp(read) ** 2 + TINY)

    def explain(self, hypothesis: Hypothesis) -> Explanation:
        table = self._table(hypothesis)
        table[1] *= hypothesis.driven
        return self._solve(table, hypothesis, hypothesis.disturbance)

    def deviance(self, explanation: Explanation) -> float:
        """Twice the negative log likelihood, but for a constant."""
        return self.rows * math.log(explanation.residuals @ explanation.residuals + 1e-300)

    def free_run_errors(self, hypothesis: Hypothesis, gains: Floats) -> Floats:
        """What the inputs, the level and the starts leave of the pv. NaN for no reading."""
        table, responses = self._table(hypothesis), slice(1, 1 + len(gains))
        table[0] -= gains @ table[responses]
        table[responses] = 0.0
        found = self._solve(table, hypothesis, Disturbance(apart=hypothesis.disturbance.apart))
        return np.where(self.known, found.residuals[: len(self.pv)] / found.scale, np.nan)

    def _table(self, hypothesis: Hypothesis) -> Floats:
        """The pv; each input's response; the level and any slope; and each run's unknowns."""
        model, count = hypothesis.model, len(self.inputs)
        moving = len(self.edges) > 2 or not hypothesis.at_rest
        table = np.zeros((count + 2 + model.integrating + PER_RUN * moving, len(self.pv)))
        table[0], table[count + 1] = self.centred, 1.0
        for i, path in enumerate((model, *hypothesis.others)):
            poles, weights = map(np.array, path.modes())
            delay = (path.dead_time - self.early) / self.step
            form = poles * self.step, weights, self.step * path.integrating, delay
            _responses(table[i + 1], *form, self.inputs[i], self.resting[i], self.edges)
            if i == 0 and (moving or model.integrating):
                _starts(table[count + 2 :], *form, self.quiet, self.edges)
        return table

    def _solve(self, table: Floats, hypothesis: Hypothesis, upset: Disturbance) -> Explanation:
        model, count, step = hypothesis.model, len(self.inputs), self.step
        shared = count + 2 + model.integrating
        own = np.full((len(self.edges) - 1, len(table) - shared), self.vague)
        if own.size:
            own[:, 0] = self.vague if model.integrating else 1 / (upset.apart + 1 / FIXED)
            own[0, 1:] = FIXED if hypothesis.at_rest else self.vague
        common = np.zeros(shared)
        common[count + 1 :] = self.vague / 10
        if model.integrating and hypothesis.at_rest:
            common[-1] = FIXED

        ripple_pole, rows = math.exp(-step / upset.ripple_time), self.span / step
        lag = math.inf if model.integrating else (model.lag + model.third_lag) / step
        load_pole, load = math.exp(-1 / lag), upset.load / (rows * min(1 + lag, rows / 2) ** 2)
        ripple = upset.ripple * (1 - ripple_pole**2)
        noise = np.array([1, upset.ripple, ripple, load]) / (1 + ripple + load)
        residuals, scale, gains, information = _explain(
            table, self.known, self.edges, own, common, noise, ripple_pole, load_pole, self.floor
        )
        spread = math.sqrt(residuals @ residuals / self.rows / (information + TINY)) / scale
        # The slow disturbances' variance, which is seldom as large as what the output did.
        slow = (upset.load + upset.ripple * ripple_pole ** (rows / 50)) * noise[0]
        slow *= residuals @ residuals / self.rows / scale**2 / (SMALL_LOAD * self.spread) ** 2
        slow *= not model.integrating
        prior = (1 + slow) ** (LOAD_PRIOR / 2 / self.rows)
        prior *= (1 + slow * SMALL_LOAD**2) ** (VAST_LOAD_PRIOR / 2)
        return Explanation(residuals * prior, scale * prior, gains[1 : count + 1], spread)


def _known_means(values: Floats, stride: int) -> Floats:
    known = np.isfinite(values)
    rows = np.arange(len(values))
    means = block_means(np.interp(rows, rows[known], values[known]), stride)
    return np.where(block_means(known.astype(float), stride) > 0, means, np.nan)


@kernel
def _responses(
    out: Floats,
    poles: NDArray[Any],
    weights: NDArray[Any],
    ramp: float,
    delay: float,
    moves: Floats,
    resting: Floats,
    edges: NDArray[Any],
) -> None:
    """Each run starts at rest with its own first move."""
    for run in range(len(resting)):
        first, last = edges[run], edges[run + 1]
        own = np.empty(last - first)
        for k in range(len(own)):
            own[k] = moves[first + k] - resting[run]
        own = respond(poles, weights, ramp, delay, own)
        for k in range(len(own)):
            out[first + k] = own[k] + resting[run] * (ramp * k if ramp else 1.0)


@kernel
def _starts(
    out: Floats,
    poles: NDArray[Any],
    weights: NDArray[Any],
    ramp: float,
    delay: float,
    quiet: NDArray[Any],
    edges: NDArray[Any],
) -> None:
    """An integrator's slope; then an offset, and the ways in which earlier moves fade out.

    A move from before the run must show before the run's own first, or it could stand in for it.
    """
    longest, place = 0, int(ramp != 0)
    for run in range(len(edges) - 1):
        longest = max(longest, edges[run + 1] - edges[run])
    late = respond(poles, weights, ramp, delay, np.ones(longest))
    early = respond(poles, weights, ramp, 0.0, np.ones(longest))
    size, fading = (ramp * (abs(delay) + 1 - 1 / poles[0].real) if ramp else 1.0), np.exp(poles[0])
    for run in range(len(edges) - 1):
        mode, shown = 1 + 0j, min(1.0, max(0.0, 4 * (1 - delay / (quiet[run] + 1)) - 1))
        for k in range(edges[run + 1] - edges[run]):
            row, settled = edges[run] + k, ramp * k if ramp else 1.0
            if ramp:
                out[0, row] = k / longest
            if len(out) > 1:
                out[place, row], out[place + 1, row] = 1.0, mode.real
                out[place + 2, row] = shown * (settled - late[k]) / size
                out[place + 3, row] = (settled - early[k]) / size
            mode = mode * fading + TINY


@kernel
def _whiten(
    table: Floats,
    out: Floats,
    known: NDArray[Any],
    first: int,
    last: int,
    noise: Floats,
    ripple_pole: float,
    load_pole: float,
) -> tuple[float, float]:
    """Each column's scaled innovations. Returns the sums of log F and 1 / F, their variance."""
    white, ripple_drive, load_drive = noise[0], noise[2], noise[3]
    # The states are the ripple r, the load's effect d and its rate v; p is their covariance.
    prr, prd, prv, pdd, pdv, pvv = noise[1], 0.0, 0.0, 0.0, 0.0, load_drive
    r, d, v = np.zeros(len(table)), np.zeros(len(table)), np.zeros(len(table))
    logs, product, weights = 0.0, 1.0, 0.0
    for k in range(first, last):
        sr, sd, sv = prr + prd, prd + pdd, prv + pdv
        weight = known[k] / (white + sr + sd)
        kr, kd, kv, scale = sr * weight, sd * weight, sv * weight, math.sqrt(weight)
        for c in range(len(table)):
            surprise = table[c, k] - r[c] - d[c] + TINY
            out[c, k], rate = surprise * scale, v[c] + kv * surprise
            r[c] = ripple_pole * (r[c] + kr * surprise)
            d[c], v[c] = d[c] + kd * surprise + rate, load_pole * rate
        prr, prd, prv = prr - kr * sr, prd - kr * sd, prv - kr * sv
        pdd, pdv, pvv = pdd - kd * sd, pdv - kd * sv, pvv - kv * sv
        prr = ripple_pole**2 * prr + ripple_drive
        prd, prv = ripple_pole * (prd + prv), ripple_pole * load_pole * prv
        pdd, pdv = pdd + 2 * pdv + pvv, load_pole * (pdv + pvv)
        pvv = load_pole**2 * pvv + load_drive
        if known[k]:
            product, weights = product * weight, weights + weight
            if not 1e-100 < product < 1e100:
                logs, product = logs - math.log(product), 1.0
    return logs - math.log(product), weights


@kernel
def _project(table: Floats, column: int, parts: NDArray[Any], shares: Floats) -> float:
    """Take one column out of those before it, over some ranges of rows. Returns its square."""
    for c in range(column + 1):
        shares[c] = 0.0
        for first, last in parts:
            shares[c] += np.dot(table[c, first:last], table[column, first:last])
    square = shares[column] + 1e-300
    for c in range(column):
        shares[c] = shares[c] / square if square > TINY else 0.0
        for first, last in parts:
            for k in range(first, last):
                table[c, k] -= shares[c] * table[column, k]
    return float(square)


@kernel
def _explain(
    table: Floats,
    known: NDArray[Any],
    edges: NDArray[Any],
    own: Floats,
    common: Floats,
    noise: Floats,
    ripple_pole: float,
    load_pole: float,
    floor: float,
) -> tuple[Floats, float, Floats, float]:
    """Regress the first column on the others. `own` and `common` are their prior precisions.

    A prior is one more row. Returns the residuals, their scale, the common columns'
    coefficients, and the information on the first of these.
    """
    rows, shared, (runs, each) = table.shape[1], len(common), own.shape
    white = np.zeros((len(table), rows + runs * each + shared))
    shares, parts = np.zeros((len(table), len(table))), np.zeros((2, 2), np.int64)
    logs = weights = 0.0
    for run in range(runs):
        first, last, extra = edges[run], edges[run + 1], rows + run * each
        more = _whiten(table, white, known, first, last, noise, ripple_pole, load_pole)
        logs, weights = logs + more[0], weights + more[1]
        parts[0, 0], parts[0, 1], parts[1, 0], parts[1, 1] = first, last, extra, extra + each
        for i in range(each):
            white[shared + i, extra + i] = math.sqrt(own[run, i])
        for i in range(each - 1, -1, -1):
            logs += math.log(_project(white, shared + i, parts, shares[0]) / own[run, i])
    parts[0, 0], parts[0, 1], square = 0, white.shape[1], 0.0
    for c in range(shared - 1, 0, -1):
        white[c, -c] = math.sqrt(common[c])
        square = _project(white, c, parts[:1], shares[c])
        logs += math.log(square / common[c]) if common[c] else 0.0
    found, count = np.zeros(shared), 0
    for c in range(1, shared):
        found[c] = shares[c, 0]
        for earlier in range(1, c):
            found[c] -= shares[c, earlier] * found[earlier]
    for k in range(rows):
        count += known[k]
    scale = math.exp(logs / count / 2)
    white[0, -shared] = math.sqrt(floor * weights)  # as if white noise of the floor were added
    return white[0] * scale, scale, found, square
