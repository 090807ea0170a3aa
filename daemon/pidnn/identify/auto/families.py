"""Fit one named family by its own method, and choose its orders by held-back free-run error."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pidnn.errors import PidnnError, UsageError
from pidnn.identify import neural, polynomial
from pidnn.identify.auto.contest import VARIANCE_SHARE, Contest
from pidnn.identify.dataset import Mask
from pidnn.identify.ehh import ehh_seconds, fit_ehh
from pidnn.identify.lagged import LaggedModel, Lags
from pidnn.identify.linear import fit_arx
from pidnn.identify.neural import Neural
from pidnn.identify.orders import choose_lags
from pidnn.identify.pruning import PruningCurve, prune
from pidnn.identify.shooting import mean_rms
from pidnn.identify.training import TRAINERS, train_levenberg, train_with_restarts, training_seconds

POLYNOMIALS: dict[str, polynomial.Case] = {
    "narmax": "polynomial",
    "armax": "linear",
    "bilinear": "bilinear",
    "output-affine": "output-affine",
    "rational": "rational",
}
FAMILIES = ("arx", *POLYNOMIALS, *neural.FAMILIES, "ehh")
DECAYS = (1e-5, 1e-4, 1e-6)
ROW_SECONDS = 4e-4  # what each of the other trainers takes for a row, over all its passes


@dataclass(frozen=True)
class Choices:
    """What the user has settled. The rest is searched."""

    na: int | None = None
    nb: int | None = None
    nc: int | None = None
    delays: tuple[int, ...] | None = None
    units: int | None = None
    trainer: str | None = None  # of a neural family, in place of Levenberg-Marquardt


@dataclass(frozen=True)
class Outcome:
    name: str
    model: LaggedModel
    held_back_error: np.ndarray
    tried: int
    pruning: PruningCurve | None


class FamilyFit:
    def __init__(
        self, family: str, contest: Contest, choices: Choices, rng: np.random.Generator
    ) -> None:
        self.family, self.contest, self.choices, self.rng = family, contest, choices, rng
        self.data, self.budget, self.rows = contest.data, contest.budget, contest.rows

    def run(self, progress: Callable[[str], None]) -> Outcome:
        found: list[tuple[float, LaggedModel, int]] = []
        failure = f"every {self.family} model ran away in free run; try --model auto"
        for lags, variant in self._settings():
            try:
                model = self._fit(lags, variant, self.rows)
            except UsageError as error:
                failure = str(error)
                continue
            found.append((self._error(model), model, variant))
            progress(self._name(min(found, key=lambda each: each[0])[1]))
            if self.budget.used > (0.55 if isinstance(model, Neural) else 0.8):
                break
        if all(each[0] == math.inf for each in found):
            raise PidnnError(failure)
        _, model, variant = min(found, key=lambda each: each[0])
        curve = None
        if isinstance(model, Neural):
            model, curve = prune(
                model,
                self.data,
                self._error,
                self.rows,
                decay=DECAYS[variant % 3],
                share=0.08,
                should_stop=self._spent,
            )
            final: LaggedModel = train_levenberg(model, self.data, decay=1e-7, iterations=10)
        else:
            final = self._fit(model.lags, variant, None)
        errors = np.sqrt(
            np.mean((model.simulate(self.data) - self.data.y)[self.contest.held] ** 2, axis=0)
        )
        # The rows that were held back are used too, unless that spoils the free run.
        model = final if self._error(final) <= 1.1 * self._error(model) else model
        return Outcome(self._name(model), model, errors, len(found), curve)

    def _spent(self, model: Neural) -> bool:
        self.budget.charge(training_seconds(model, self.data, 30))
        return self.budget.used > 1

    def _settings(self) -> Iterator[tuple[Lags, int]]:
        given, linear = self.choices, choose_lags(self.data, self.rows, highest=4)
        orders = [(linear.na, linear.nb), (2, 2), (1, 1), (3, 3), (2, 3), (1, 2), (4, 5)]
        if self.family == "arx":
            orders += [(order, order + 1) for order in (6, 8, 12, 16, 24)]
        if self.family == "nnfir":
            orders = [(0, nb) for nb in (10, 20, 5, 40)]
        noisy = "armax" in self.family
        options = dict.fromkeys(
            Lags(
                na if given.na is None else given.na,
                nb if given.nb is None else given.nb,
                given.delays or linear.delays,
                (min(na, 2) if noisy else 0) if given.nc is None else given.nc,
            )
            for na, nb in orders
        )
        variants = 1 if self.family in ("arx", "armax", "bilinear") else 6
        return ((lags, variant) for variant, lags in itertools.product(range(variants), options))

    def _fit(self, lags: Lags, variant: int, rows: Mask | None) -> LaggedModel:
        data, outputs = self.data, self.data.y.shape[1]
        width = (lags.na + lags.nc) * outputs + lags.nb * len(lags.delays)
        if 3 * width > self.rows.sum() or width > 400:
            raise UsageError(
                f"{width} regressors are too many for {len(data)} rows; lower the orders"
            )
        if lags.nc and self.family in ("arx", "ehh"):
            raise UsageError(f"{self.family} has no residual terms, so nc must be 0")
        if self.family == "arx":
            self.budget.charge_regression(len(data), width)
            return fit_arx(data, lags, rows)
        if self.family == "ehh":
            knots = 2 + variant % 3
            nodes = knots * width + (self.choices.units or 23)
            self._afford(ehh_seconds(len(data), outputs, nodes))
            return fit_ehh(
                data, lags, np.random.default_rng(variant), rows, knots=knots, nodes=nodes
            )
        if self.family in POLYNOMIALS:
            degree, most = 2 + variant % 2, (16, 8, 30)[variant // 2]
            case = POLYNOMIALS[self.family]
            terms = len(polynomial.candidate_terms(lags, outputs, degree, case))
            self._afford(outputs * (1 + 3 * bool(lags.nc)) * len(data) * terms * 2e-8)
            return polynomial.fit_polynomial(
                data, lags, degree=degree, case=case, most_terms=most, rows=rows
            )
        family = neural.FAMILIES[neural.FAMILIES.index(self.family)]
        units = self.choices.units or 10
        start, decay = Neural.random(family, lags, outputs, units, self.rng), DECAYS[variant % 3]
        self._afford(training_seconds(start, data, 60))
        if self.choices.trainer:
            self._afford(ROW_SECONDS * len(data))
            return TRAINERS[self.choices.trainer](start, data, rows)
        return train_with_restarts(
            family, lags, data, self.rng, rows, units=units, restarts=1, decay=decay, iterations=60
        )

    def _afford(self, seconds: float) -> None:
        if seconds > max(2 * self.budget.seconds, 5):
            raise UsageError(
                f"one {self.family} model of this size needs about {seconds:.0f} s; "
                "give --seconds, lower --orders, or model fewer outputs at once"
            )
        self.budget.charge(seconds)

    def _error(self, model: LaggedModel) -> float:
        if not self.contest.stays_bounded(model.as_fit(self.data), self.family in ("arx", "armax")):
            return math.inf
        errors = model.simulate(self.data) - self.data.y
        error = mean_rms(errors[self.contest.held])
        # With feedback, a network may have a slow mode that cancels only on this record.
        if isinstance(model, Neural) and model.lags.na and error < 1e3:
            variance = self.contest.variance(model.as_fit(self.data), errors)
            error = math.sqrt(error**2 + VARIANCE_SHARE * variance.mean())
        return error

    def _name(self, model: LaggedModel) -> str:
        lags = model.lags
        orders = f"na {lags.na}, nb {lags.nb}" + (f", nc {lags.nc}" if lags.nc else "")
        return f"{self.family}({orders}, delay {' '.join(map(str, lags.delays))})"
