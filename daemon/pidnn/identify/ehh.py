"""Efficient hinging hyperplanes: a piecewise-linear network that several outputs share.

A source node is max(0, x - b) of one regressor. Each later node is the least of two earlier ones
that have no regressor in common. Every node feeds each output, and output i costs

    f_i = |y_i - Z a_i|^2 + lambda_i |a_i|_1
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import lsq_linear

from pidnn.errors import UsageError
from pidnn.identify.dataset import Dataset, Mask, ridge
from pidnn.identify.lagged import LaggedModel, Lags
from pidnn.nn.graph import ONE, Curve, Graph
from pidnn.nn.jit import Floats

Pair: TypeAlias = tuple[int, int]
MOST_ROWS = 5000  # a longer record is thinned
MOST_SWEEPS = 6


@dataclass(frozen=True)
class Ehh(LaggedModel):
    lags: Lags
    sources: tuple[tuple[int, float], ...]  # (regressor, b)
    pairs: tuple[Pair, ...]  # the two earlier nodes of each later one
    weights: Floats  # a row for each node and then the bias; a column for each output
    costs: Floats  # f_i

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.weights))

    def nodes(self, regressors: Floats) -> Floats:
        """Z, with a column for each node."""
        table = np.empty((len(self.sources) + len(self.pairs), len(regressors)))
        for i, (column, knot) in enumerate(self.sources):
            table[i] = np.maximum(regressors[:, column] - knot, 0.0)
        for i, (first, second) in enumerate(self.pairs, len(self.sources)):
            np.minimum(table[first], table[second], out=table[i])
        return table.T

    def variables(self) -> list[frozenset[int]]:
        """The regressors that each node depends on."""
        sets = [frozenset([column]) for column, _ in self.sources]
        for first, second in self.pairs:
            sets.append(sets[first] | sets[second])
        return sets

    def is_disjoint(self) -> bool:
        sets = self.variables()
        return not any(sets[first] & sets[second] for first, second in self.pairs)

    def evaluate(self, regressors: Floats) -> Floats:
        return np.asarray(self.nodes(regressors) @ self.weights[:-1] + self.weights[-1])

    def anova(self, data: Dataset) -> dict[tuple[int, ...], Floats]:
        """For each set of regressors, the standard deviation of its part of each output."""
        nodes, sets = self.nodes(self.lags.regressors(data)), self.variables()
        parts = {}
        for wanted in set(sets):
            own = [i for i, found in enumerate(sets) if found == wanted]
            parts[tuple(sorted(wanted))] = (nodes[:, own] @ self.weights[own]).std(axis=0)
        ranked = sorted(parts.items(), key=lambda part: (-part[1].sum(), part[0]))
        return {key: sizes for key, sizes in ranked if sizes.any()}

    def graph(self) -> Graph:
        draft, regressors = self.lags.draft(self.weights.shape[1])
        slots = []
        for column, knot in self.sources:
            slots.append(draft.node(Curve.RAMP))
            draft.join(regressors[column], slots[-1])
            draft.join(ONE, slots[-1], -knot)
        for first, second in self.pairs:  # min(a, b) = a - max(0, a - b)
            excess, least = draft.node(Curve.RAMP), draft.node()
            for node, taken in ((excess, slots[second]), (least, excess)):
                draft.join(slots[first], node)
                draft.join(taken, node, -1.0)
            slots.append(least)
        for output, weights in zip(draft.outputs, self.weights.T, strict=True):
            for slot, weight in zip([*slots, ONE], weights, strict=True):
                if weight:
                    draft.join(slot, output, weight, 3.0)
        return draft.finish()


def ehh_seconds(rows: int, outputs: int, nodes: int) -> float:
    """About what a fit takes."""
    return (outputs + 1) * min(rows, MOST_ROWS) * nodes**2 * 1.5e-7


def fit_ehh(
    data: Dataset,
    lags: Lags,
    rng: np.random.Generator,
    rows: Mask | None = None,
    *,
    knots: int = 3,
    nodes: int = 50,
    penalty: float = 0.05,
    method: Literal["weighted-sum", "ideal-point"] = "ideal-point",
    importance: Sequence[float] | None = None,
) -> Ehh:
    """Search the structure and solve the weights, on standardised data.

    Each regressor gets `knots` source nodes, and `nodes` counts those too. The weighted sum
    minimises importance . f. The ideal point minimises the distance from f to each output's own
    best f, measured in shares of that best, and so needs no weights.
    """
    outputs = data.y.shape[1]
    if lags.nc or method not in ("weighted-sum", "ideal-point"):
        raise UsageError("an EHH takes no residuals, and its method is weighted-sum or ideal-point")
    shares = np.ones(outputs) if importance is None else np.array(importance, float)
    if shares.shape != (outputs,) or (shares < 0).any() or not shares.any():
        raise UsageError(f"importance needs {outputs} numbers, none negative and not all 0")
    used = np.flatnonzero(lags.usable(data, rows))
    used = used[:: math.ceil(len(used) / MOST_ROWS)]
    x, y = lags.regressors(data)[used], data.y[used]
    # The lowest knot is below the data, so that a straight line goes on past its edge.
    sources = tuple(
        (column, float(knot))
        for column, values in enumerate(x.T)
        for knot in (
            values.min() - 0.5 * np.ptp(values),
            *np.quantile(values, np.arange(1, knots) / knots),
        )
    )
    model = Ehh(lags, sources, (), np.empty(0), np.empty(0))
    while len(model.sources) + len(model.pairs) < nodes and x.shape[1] > 1:
        options = _pairs(model, len(sources))
        model = replace(model, pairs=(*model.pairs, options[rng.integers(len(options))]))
    linear = np.column_stack([x, np.ones(len(x))])
    noise = (y - linear @ ridge(linear, y)).std(axis=0) + 1e-9
    penalties = penalty * noise * math.sqrt(2 * len(x) * math.log(nodes + 1))

    if method == "weighted-sum" or outputs == 1:
        return _search(model, x, y, penalties, lambda costs: costs @ shares)
    best = np.array(
        [
            _search(model, x, y[:, [i]], penalties[[i]], lambda costs: costs.sum(-1)).costs[0]
            for i in range(outputs)
        ]
    )
    return _search(
        model,
        x,
        y,
        penalties,
        lambda costs: np.linalg.norm(np.maximum(costs / best - 1, 0), axis=-1),
    )


def _pairs(model: Ehh, node: int) -> list[Pair]:
    sets = model.variables()
    return [(a, b) for a, b in itertools.combinations(range(node), 2) if not sets[a] & sets[b]]


def _search(
    model: Ehh, x: Floats, y: Floats, penalties: Floats, combine: Callable[[Floats], Floats]
) -> Ehh:
    """Visit each later node and try every pair for it, until a whole sweep gains nothing."""
    model = _solved(model, x, y, penalties)
    for _ in range(MOST_SWEEPS):
        before = combine(model.costs)
        for place in range(len(model.pairs)):
            node = len(model.sources) + place
            options = _pairs(model, node)
            estimates = combine(_costs_with(model, node, options, x, y))
            trials = (
                replace(model, pairs=(*model.pairs[:place], options[i], *model.pairs[place + 1 :]))
                for i in np.argsort(estimates)
            )
            for trial in itertools.islice(filter(Ehh.is_disjoint, trials), 2):
                if trial.pairs == model.pairs:
                    break
                trial = _solved(trial, x, y, penalties)
                if combine(trial.costs) < combine(model.costs):
                    model = trial
                    break
        if combine(model.costs) >= 0.995 * before:
            break
    return model


def _costs_with(model: Ehh, node: int, options: list[Pair], x: Floats, y: Floats) -> Floats:
    """Each pair's costs in this node's place, by least squares, with the L1 part as it stands."""
    table = model.nodes(x)
    others = np.column_stack([np.delete(table, node, axis=1), np.ones(len(x))])
    values, vectors = np.linalg.eigh(others.T @ others)
    kept = values > 1e-11 * values[-1]
    basis = others @ (vectors[:, kept] / np.sqrt(values[kept]))
    left = y - basis @ (basis.T @ y)
    first, second = np.array([*options, model.pairs[node - len(model.sources)]]).T
    columns = np.minimum(table.T[first], table.T[second])
    sizes = np.einsum("ij,ij->i", columns, columns)
    fresh = sizes - np.sum((columns @ basis) ** 2, axis=1)
    gains = (columns @ left) ** 2 / (np.abs(fresh) + 1e-6 * sizes + 1e-12)[:, None]
    return np.asarray(model.costs + gains[-1] - gains[:-1])


def _solved(model: Ehh, x: Floats, y: Floats, penalties: Floats) -> Ehh:
    table = model.nodes(x)
    weights = lasso(table, y, penalties)
    errors = y - table @ weights[:-1] - weights[-1]
    costs = np.sum(errors**2, axis=0) + penalties * np.abs(weights[:-1]).sum(axis=0)
    return replace(model, weights=weights, costs=costs)


def lasso(table: Floats, targets: Floats, penalties: Floats) -> Floats:
    """Exact L1-penalised weights, then a free bias. The dual is least squares within a box."""
    means = table.mean(axis=0)
    centred = table - means
    gram = centred.T @ centred
    lower = np.linalg.cholesky(
        gram + (1e-9 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
    )
    whiten = solve_triangular(lower, np.eye(len(gram)), lower=True)
    weights = np.zeros((len(gram), targets.shape[1]))
    for i, shared in enumerate(targets.T @ centred):
        half = penalties[i] / 2 + 1e-12
        dual = lsq_linear(
            whiten, whiten @ shared, (-half, half), method="bvls", max_iter=10 * len(gram)
        )
        weights[:, i] = cho_solve((lower, True), shared - dual.x) * (dual.active_mask != 0)
    return np.vstack([weights, targets.mean(axis=0) - means @ weights])
