"""Polynomial NARMAX models, with terms chosen by forward orthogonal regression."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from pidnn.errors import UsageError
from pidnn.identify.dataset import Dataset, Mask, ridge, trusted_range
from pidnn.identify.lagged import LaggedModel, Lags
from pidnn.nn.draft import Draft
from pidnn.nn.graph import ONE, Curve, Graph
from pidnn.nn.jit import Floats

Term: TypeAlias = tuple[int, ...]  # the regressors that are multiplied; () is the constant
Case = Literal["polynomial", "linear", "bilinear", "output-affine", "rational"]
CASES: tuple[Case, ...] = get_args(Case)
MOST_CANDIDATES = 3000
MOST_CELLS = 8_000_000  # of the table of candidates; a longer record is thinned
NOISE_PASSES = 7


@dataclass(frozen=True)
class Sum:
    terms: tuple[Term, ...]
    weights: Floats

    def evaluate(self, regressors: Floats, clipped: Floats) -> Floats:
        table = _columns(clipped, self.terms)
        for i, term in enumerate(self.terms):
            if len(term) == 1:
                table[:, i] = regressors[:, term[0]]
        return table @ self.weights

    def add_to(self, draft: Draft, regressors: list[int], clipped: list[int], node: int) -> None:
        for term, weight in zip(self.terms, self.weights, strict=True):
            if all(factor < len(regressors) for factor in term):  # no residuals in a free run
                slots = clipped if len(term) > 1 else regressors
                factors = [slots[factor] for factor in term] or [ONE]
                draft.join(factors[0], node, weight, 3.0, times=draft.product(*factors[1:]))


@dataclass(frozen=True)
class Polynomial(LaggedModel):
    """For each output, numerator / (1 + denominator). Only the rational case has the second."""

    lags: Lags
    numerators: tuple[Sum, ...]
    denominators: tuple[Sum, ...]
    limits: Floats  # (low, high) of each regressor, where it is a factor in a product

    @property
    def size(self) -> int:
        return sum(len(part.terms) for part in self.numerators + self.denominators)

    def evaluate(self, regressors: Floats) -> Floats:
        clipped = np.clip(regressors, *self.limits.T)
        parts = zip(self.numerators, self.denominators, strict=True)
        return np.column_stack(
            [
                above.evaluate(regressors, clipped) / (1 + below.evaluate(regressors, clipped))
                for above, below in parts
            ]
        )

    def one_step(self, data: Dataset) -> Floats:
        if not self.lags.nc:
            return super().one_step(data)
        # Residuals depend on earlier residuals. Fed the measured outputs as further inputs,
        # the predictor is a graph whose states are those residuals.
        outputs, known = data.y.shape[1], replace(self.lags, nc=0).regressors(data)
        draft, slots = Lags(0, 1, (0,) * (known.shape[1] + outputs)).draft(outputs)
        newer = [draft.node() for _ in range(outputs)]
        for residual, measured, output in zip(newer, slots[-outputs:], draft.outputs, strict=True):
            draft.join(measured, residual)
            draft.join(output, residual, -1.0)
        draft.delay_lines(newer, self.lags.nc)
        graph = self._finish(draft, slots[:-outputs] + draft.states)
        inputs, zero = np.hstack([known, data.y]), np.zeros(graph.states)
        return np.concatenate([graph.run(inputs[run], zero) for run in data.runs])[:, -outputs:]

    def graph(self) -> Graph:
        return self._finish(*self.lags.draft(len(self.numerators)))

    def _finish(self, draft: Draft, regressors: list[int]) -> Graph:
        terms = [term for part in self.numerators + self.denominators for term in part.terms]
        factors = {factor for term in terms if len(term) > 1 for factor in term}
        clipped = [
            draft.clipped(slot, *self.limits[i]) if i in factors else slot
            for i, slot in enumerate(regressors)
        ]
        for output, above, below in zip(
            draft.outputs, self.numerators, self.denominators, strict=True
        ):
            if not below.terms:
                above.add_to(draft, regressors, clipped, output)
                continue
            top, bottom = draft.node(), draft.node(Curve.RECIPROCAL)
            above.add_to(draft, regressors, clipped, top)
            below.add_to(draft, regressors, clipped, bottom)
            draft.join(ONE, bottom)
            draft.join(top, output, times=bottom)
        return draft.finish()

    def equations(self, inputs: list[str], outputs: list[str]) -> list[str]:
        names = self.lags.names(inputs, outputs)

        def text(part: Sum) -> str:
            return " ".join(
                " ".join([f"{weight:+.4g}", *(names[factor] for factor in term)])
                for term, weight in zip(part.terms, part.weights, strict=True)
            )

        return [
            f"{name}(k) = "
            + (f"({text(above)}) / (1 {text(below)})" if below.terms else text(above))
            for name, above, below in zip(outputs, self.numerators, self.denominators, strict=True)
        ]


def candidate_terms(lags: Lags, outputs: int, degree: int, case: Case) -> list[Term]:
    """Every term that the case allows. Residuals enter linearly."""
    past = lags.na * outputs
    known = past + len(lags.input_taps())
    degree = {"linear": 1, "bilinear": 2}.get(case, degree)
    if math.comb(known + degree, degree) > MOST_CANDIDATES:
        raise UsageError(
            f"{known} regressors to degree {degree} make more than {MOST_CANDIDATES} terms; "
            "lower the orders or the degree"
        )

    def allowed(term: Term) -> bool:
        of_outputs = sum(factor < past for factor in term)
        if case == "bilinear":
            return len(term) < 2 or of_outputs == 1
        return case != "output-affine" or of_outputs <= 1

    terms = (
        term
        for size in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(known), size)
    )
    return [*filter(allowed, terms), *((known + i,) for i in range(lags.nc * outputs))]


def fit_polynomial(
    data: Dataset,
    lags: Lags,
    *,
    degree: int = 2,
    case: Case = "polynomial",
    most_terms: int = 30,
    rows: Mask | None = None,
) -> Polynomial:
    """Choose terms and weights by one-step error, with extended least squares for residuals."""
    if case not in CASES:
        raise UsageError(f"no case is called {case!r}; there are {', '.join(CASES)}")
    terms = candidate_terms(lags, data.y.shape[1], degree, case)
    below = [
        term for term in terms[1 : len(terms) - lags.nc * data.y.shape[1]] if case == "rational"
    ]
    used = np.flatnonzero(lags.usable(data, rows))
    used = used[:: math.ceil(len(used) * (len(terms) + len(below)) / MOST_CELLS)]
    residuals = None
    for _ in range(NOISE_PASSES if lags.nc else 1):
        regressors = lags.regressors(data, residuals)
        parts = [_fit_output(regressors[used], y, terms, below, most_terms) for y in data.y[used].T]
        limits = np.array([trusted_range(column) for column in regressors.T])
        model = Polynomial(lags, tuple(p[0] for p in parts), tuple(p[1] for p in parts), limits)
        if lags.nc:
            residuals = np.nan_to_num(data.y - model.evaluate(regressors))
    return model


def _fit_output(
    regressors: Floats, target: Floats, above: list[Term], below: list[Term], most: int
) -> tuple[Sum, Sum]:
    """y (1 + D) = N is linear in the weights of both: y = N - y D."""
    table = _columns(regressors, above)
    chosen = select_terms(table, target, most)
    if below:
        # The measured y would bring its own noise into the terms, so predictions stand in for it.
        predicted = table[:, chosen] @ ridge(table[:, chosen], target)
        divided = _columns(regressors, below)
        table = np.hstack([table, -target[:, None] * divided])
        chosen = select_terms(table, target, most)
        proxies = np.hstack([table[:, : len(above)], -predicted[:, None] * divided])[:, chosen]
        gram = proxies.T @ table[:, chosen]
        weights = np.asarray(np.linalg.lstsq(gram, proxies.T @ target)[0], np.float64)
    else:
        weights = ridge(table[:, chosen], target, 1e-12)
    on_top = np.array(chosen) < len(above)
    terms = [[*above, *below][i] for i in chosen]
    return (
        Sum(tuple(itertools.compress(terms, on_top)), weights[on_top]),
        Sum(tuple(itertools.compress(terms, ~on_top)), weights[~on_top]),
    )


def select_terms(table: Floats, target: Floats, most: int) -> list[int]:
    """Add the column that removes most error, while the Bayesian information criterion falls."""
    sizes = np.einsum("ij,ij->j", table, table)
    left, shared, error = sizes.copy(), target @ table, float(target @ target)
    price = 1 - len(target) ** (-1 / len(target))
    chosen: list[int] = []
    overlaps = np.zeros((most, table.shape[1]))  # of each orthogonalised choice with every column
    while len(chosen) < min(most, len(target) // 4):
        gains = np.where(left > 1e-10 * sizes, shared**2 / np.maximum(left, 1e-300), 0.0)
        best = int(np.argmax(gains))
        if chosen and (gains[best] <= price * error or error < 1e-13 * len(target)):
            break
        length = math.sqrt(left[best])
        overlap = (table[:, best] @ table - overlaps[:, best] @ overlaps) / length
        shared, left = shared - overlap * shared[best] / length, left - overlap**2
        overlaps[len(chosen)], error = overlap, error - gains[best]
        chosen.append(best)
    # An early choice may have stood in for terms that came later.
    while len(chosen) > 1:
        kept = table[:, chosen]
        inverse = np.linalg.pinv(kept.T @ kept, 1e-14, hermitian=True)
        losses = (inverse @ (target @ kept)) ** 2 / inverse.diagonal()
        if losses.min() > max(price * error, 1e-13 * len(target)):
            break
        del chosen[int(np.argmin(losses))]
    return chosen


def _columns(regressors: Floats, terms: "list[Term] | tuple[Term, ...]") -> Floats:
    table, factors = np.ones((len(terms), len(regressors))), np.ascontiguousarray(regressors.T)
    for column, term in zip(table, terms, strict=True):
        for factor in term:
            column *= factors[factor]
    return table.T
