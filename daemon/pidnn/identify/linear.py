"""Linear models: ARX, and state-space starts for the free-run fit."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import schur
from scipy.signal import lfilter

from pidnn.identify.dataset import Dataset, Mask, ridge
from pidnn.identify.lagged import LaggedModel, Lags
from pidnn.nn.draft import Draft
from pidnn.nn.graph import ONE, Graph
from pidnn.nn.jit import Floats

LOOSE = 10.0  # the scale of a linear weight: decay should steady it and no more


@dataclass(frozen=True)
class Arx(LaggedModel):
    lags: Lags
    weights: Floats  # a row for each regressor and then the bias; a column for each output

    def evaluate(self, regressors: Floats) -> Floats:
        return np.asarray(regressors @ self.weights[:-1] + self.weights[-1])

    @property
    def size(self) -> int:
        return self.weights.size

    def graph(self) -> Graph:
        draft, regressors = self.lags.draft(self.weights.shape[1])
        for output, weights in zip(draft.outputs, self.weights.T, strict=True):
            for source, weight in zip([*regressors, ONE], weights, strict=True):
                draft.join(source, output, weight, LOOSE)
        return draft.finish()

    def state_space(self) -> "StateSpace":
        """In observer form, whose size does not grow with the number of inputs."""
        lags, outputs, inputs = self.lags, self.weights.shape[1], len(self.lags.delays)
        order = max(lags.na, lags.nb - 1, 1) * outputs
        past, moves = np.zeros((order, outputs)), np.zeros((order + outputs, inputs))
        for lag in range(lags.na):
            rows = slice(lag * outputs, (lag + 1) * outputs)
            past[rows] = self.weights[rows].T
        for lag, weights in enumerate(np.split(self.weights[lags.na * outputs : -1], lags.nb)):
            moves[lag * outputs : (lag + 1) * outputs] = weights.T
        a = np.eye(order, k=outputs)
        a[:, :outputs] = past
        d = moves[:outputs]
        return StateSpace(a, moves[outputs:] + past @ d, np.eye(outputs, order), d, lags.delays)


def fit_arx(data: Dataset, lags: Lags, rows: Mask | None = None, decay: float = 1e-11) -> Arx:
    rows = lags.usable(data, rows)
    terms = np.column_stack([lags.regressors(data), np.ones(len(data))])
    return Arx(lags, ridge(terms[rows], data.y[rows], decay))


@dataclass(frozen=True)
class StateSpace:
    """x(k+1) = a x + b u and y = c x + d u, with each input delayed."""

    a: Floats
    b: Floats
    c: Floats
    d: Floats
    delays: tuple[int, ...]

    @staticmethod
    def of(graph: Graph) -> "StateSpace":
        """The matrices of a graph that is linear and has one tap for each input."""
        states = graph.states
        by_input, by_state = np.split(_sink_matrix(graph)[:, 1:], [len(graph.taps)], axis=1)
        delays = tuple(lag for _, lag in graph.taps)
        a, b, c, d = by_state[:states], by_input[:states], by_state[states:], by_input[states:]
        return StateSpace(a, b, c, d, delays)

    def graph(self, integrating: bool = False) -> Graph:
        """With `integrating`, the slowest mode becomes the first state, and an exact integrator."""
        model = self._slowest_first() if integrating else self
        draft = Draft()
        inputs = [draft.input(*tap) for tap in enumerate(self.delays)]
        following = [draft.state()[1] for _ in self.a]
        outputs = [draft.output() for _ in self.c]
        matrix = np.block([[model.a, model.b], [model.c, model.d]])
        for i, (node, row) in enumerate(zip(following + outputs, matrix, strict=True)):
            for j, (source, weight) in enumerate(zip(draft.states + inputs, row, strict=True)):
                if not (integrating and j == 0 and i < len(following)):
                    draft.join(source, node, weight, LOOSE)
            draft.join(ONE, node, 0.0, LOOSE)
        if integrating:
            draft.join(draft.states[0], following[0])
            draft.passive = (0,)
        return draft.finish()

    def _slowest_first(self) -> "StateSpace":
        poles = np.linalg.eigvals(self.a)
        nearest = np.abs(poles - 1).min() * (1 + 1e-6) + 1e-12
        _, basis, _ = schur(self.a, sort=lambda re, im: abs(complex(re, im) - 1) <= nearest)
        return self._projected(basis.T, basis)

    def _projected(self, left: Floats, right: Floats) -> "StateSpace":
        return StateSpace(left @ self.a @ right, left @ self.b, self.c @ right, self.d, self.delays)

    def stabilised(self, margin: float) -> "StateSpace":
        """With each unstable pole mirrored into the unit circle."""
        poles, modes = np.linalg.eig(self.a)
        if np.abs(poles).max() <= 1 - margin:
            return self
        sizes = np.maximum(np.abs(poles), 1e-12)
        moved = poles * np.minimum(np.minimum(sizes, 1 / sizes), 1 - margin) / sizes
        a = self.a + ((modes * (moved - poles)) @ np.linalg.pinv(modes)).real
        return StateSpace(a, self.b, self.c, self.d, self.delays)

    def balanced(self, states: Floats) -> "StateSpace":
        """In states of unit variance on this trajectory, those that the outputs show most first."""
        values, vectors = np.linalg.eigh(states.T @ states / len(states))
        kept = values > 1e-13 * values[-1]
        root = vectors[:, kept] * np.sqrt(values[kept])
        seen, power = self.c.T @ self.c, self.a
        for _ in range(int(np.log2(len(states))) - 1):  # each pass doubles the horizon
            seen, power = seen + power.T @ seen @ power, power @ power
        right = root @ np.linalg.eigh(root.T @ seen @ root)[1][:, ::-1]
        return self._projected(np.linalg.pinv(right), right)

    def truncated(self, order: int) -> "StateSpace":
        keep = np.eye(order, len(self.a))
        return self._projected(keep, keep.T)

    def with_pole(self, pole: float, rng: np.random.Generator) -> "StateSpace":
        """One more state, which the outputs do not yet read."""
        a = np.pad(self.a, (0, 1))
        a[-1] = np.append((1 - pole) * 0.5 * rng.standard_normal(len(self.a)), pole)
        b = np.vstack([self.b, (1 - pole) * rng.choice([-1.0, 1.0], self.b.shape[1])])
        return StateSpace(a, b, np.pad(self.c, ((0, 0), (0, 1))), self.d, self.delays)


def _sink_matrix(graph: Graph) -> Floats:
    """A linear graph's sinks, as weights on the constant, the inputs and the states."""
    nodes, given = len(graph.nodes), 1 + len(graph.taps) + graph.states
    weights = np.zeros((nodes, given + nodes))
    targets = np.repeat(np.arange(nodes), graph.nodes["end"] - graph.nodes["begin"])
    np.add.at(weights, (targets, graph.edges["first"]), graph.edges["weight"])
    direct = np.linalg.solve(np.eye(nodes) - weights[:, given:], weights[:, :given])
    return np.asarray(direct[graph.sinks - given], dtype=float)


def spectral_radius(graph: Graph) -> float:
    """The size of a linear graph's largest pole."""
    a = _sink_matrix(graph)[: graph.states, 1 + len(graph.taps) :]
    return float(np.abs(np.linalg.eigvals(a)).max(initial=0)) if np.isfinite(a).all() else np.inf


def is_stable(graph: Graph) -> bool:
    """Whether no pole is outside the unit circle. An integrator passes."""
    return spectral_radius(graph) <= 1 + 1e-9


def random_state_space(
    order: int, delays: tuple[int, ...], data: Dataset, rng: np.random.Generator
) -> StateSpace:
    """Lags and resonances in series, about as quick as the outputs."""
    pace = min(1.0, float(np.diff(data.y, axis=0).std()))
    a, b = np.zeros((order, order)), np.zeros((order, len(delays)))
    for i in range(order):
        rate = min(0.9, pace * np.exp(rng.uniform(-1.5, 1)))
        a[i, i] = 1 - rate
        (a[i, i - 1 : i] if i else b[0])[:] = rate
    if rng.random() < 0.7:
        angle = min(2.5, pace * np.exp(rng.uniform(-0.5, 1.2)))
        size = 1 - pace * rng.uniform(0.05, 0.5)
        a[-2:, -2:] = size * np.array(
            [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        )
    c = np.tile(np.eye(order)[-1], (data.y.shape[1], 1)) * rng.choice([-1, 1]) * rng.uniform(1, 3)
    return StateSpace(a, b, c, np.zeros((len(c), len(delays))), delays)


def lag_response(data: Dataset, values: Floats, pole: float) -> Floats:
    """Each column through a first-order lag of unit gain, run by run, from zero."""
    return np.concatenate([lfilter([0, 1 - pole], [1, -pole], values[run], 0) for run in data.runs])


def fit_lag_bank(data: Dataset, delays: tuple[int, ...], rows: Mask) -> StateSpace:
    """Regress on lags of every speed: unlike ARX, neither noise nor fast sampling biases it."""
    inputs = data.lagged(data.u, enumerate(delays))
    poles = np.exp(-1 / np.geomspace(0.7, len(data) / len(data.firsts) / 3, 7))
    bank = [lag_response(data, inputs, pole) for pole in poles]
    starts = [pole ** data.age[:, None] for pole in poles[2::2]] if len(data.firsts) == 1 else []
    terms = np.hstack([*bank, inputs, *starts, np.ones((len(data), 1))])
    weights, count = ridge(terms[rows], data.y[rows], 1e-5).T, len(poles) * len(delays)
    a, b = np.diag(np.repeat(poles, len(delays))), np.kron(1 - poles[:, None], np.eye(len(delays)))
    return StateSpace(a, b, weights[:, :count], weights[:, count : count + len(delays)], delays)
