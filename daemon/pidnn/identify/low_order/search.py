"""The most likely model of each shape: starts on a grid, and then Levenberg-Marquardt."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from pidnn.identify.low_order.likelihood import Disturbance, Hypothesis, Likelihood
from pidnn.identify.low_order.model import ProcessModel
from pidnn.nn.jit import Floats
from pidnn.nn.levenberg import difference_jacobian, levenberg_marquardt

LEAST_LOG, MOST_LOG = -6.0, 16.0  # of a disturbance's variance, over the white noise's
LONGEST_LAG = 20  # records


class Coordinates:
    """Hypotheses of one shape as points, in logarithms and rows. With `calm`, noise is white."""

    def __init__(self, likelihood: Likelihood, like: Hypothesis, calm: bool = False) -> None:
        self._like, self._calm, self._step = like, calm, likelihood.step
        step, span, model = likelihood.step, likelihood.span, like.model
        time = math.log(step / 20), math.log(LONGEST_LAG * span)
        rows, variance = (-span / step / 2, span / step / 2), (LEAST_LOG, MOST_LOG)
        axes = [(math.log(model.lag), time), (max(model.dead_time / step, 0.05), rows)]
        axes += [(math.log(model.inertia) / 2, time)] if model.inertia else []
        axes += [(math.log(model.third_lag), time)] if model.third_lag else []
        axes += [(model.lead / step, (rows[0], 4 * rows[1]))] if model.lead else []
        for other in like.others:
            axes += [(math.log(other.lag), time), (max(other.dead_time / step, 0.05), rows)]
        if not calm:
            upset, least = like.disturbance, math.exp(LEAST_LOG)
            sizes = [upset.ripple, upset.load, *[upset.apart] * (len(likelihood.edges) > 2)]
            axes += [(math.log(upset.ripple_time), (math.log(step / 2), math.log(span / 2)))]
            axes += [(math.log(max(size, least)), variance) for size in sizes]
        self.low, self.high = np.array([limits for _, limits in axes]).T
        self.start = np.clip([value for value, _ in axes], self.low, self.high)

    def hypothesis(self, point: Floats) -> Hypothesis:
        take = iter(np.minimum(np.maximum(point, self.low), self.high).tolist()).__next__
        like, step, exp = self._like.model, self._step, math.exp
        lag, dead_time = exp(take()), abs(take()) * step
        inertia = min(exp(2 * take()), 2500 * lag**2) if like.inertia else 0.0
        third = exp(take()) if like.third_lag else 0.0
        lead = (take() or 1e-9) * step if like.lead else 0.0
        model = ProcessModel(1.0, lag, dead_time, inertia, lead, like.integrating, third)
        others = tuple(
            ProcessModel(1.0, exp(take()), abs(take()) * step, integrating=like.integrating)
            for _ in self._like.others
        )
        upset = self._like.disturbance
        if not self._calm:
            time, ripple, load = exp(take()), exp(take()), exp(take())
            upset = Disturbance(ripple, time, load, exp(take()) if upset.apart else 0.0)
        return Hypothesis(model, self._like.at_rest, others, upset, self._like.driven)


@dataclass(frozen=True)
class Estimate:
    hypothesis: Hypothesis
    gains: Floats
    deviance: float

    @property
    def model(self) -> ProcessModel:
        return replace(self.hypothesis.model, gain=float(self.gains[0]))


class Search:
    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, self._step, self._span = likelihood, likelihood.step, likelihood.span
        self._delays = [0.0, *np.geomspace(self._step, self._span / 3, 16)]
        self._apart = float(len(likelihood.edges) > 2)

    def estimate(self, hypothesis: Hypothesis) -> Estimate:
        found = self._likelihood.explain(hypothesis)
        return Estimate(hypothesis, found.gains, self._likelihood.deviance(found))

    def descend(self, start: Hypothesis, calm: bool = False) -> Estimate:
        axes = Coordinates(self._likelihood, start, calm)

        def residuals(point: Floats) -> Floats:
            return self._likelihood.explain(axes.hypothesis(point)).residuals

        def normal_equations(point: Floats) -> tuple[Floats, Floats]:
            jacobian, errors = difference_jacobian(residuals, point, 1e-4)
            # Where the record says little, a step of many e-folds would run into a limit.
            caution = np.eye(len(point)) * 0.1 * (errors @ errors) / self._likelihood.rows
            return jacobian.T @ jacobian + caution, jacobian.T @ errors

        best = levenberg_marquardt(
            lambda point: float(np.sum(residuals(point) ** 2)),
            normal_equations,
            np.minimum(axes.start, axes.high - 1e-3),
            iterations=25,
            tolerance=0.1 / self._likelihood.rows,
        )
        return self.estimate(axes.hypothesis(best.weights))

    def best_of(self, starts: list[Hypothesis], calm: bool = False, tries: int = 1) -> Estimate:
        """Each further try is from another dead time, since each row makes a valley of its own."""
        ranked = sorted(starts, key=lambda it: self.estimate(it).deviance)
        found: list[Estimate] = []
        while ranked and len(found) < tries:
            found.append(self.descend(ranked[0], calm))
            delay = found[-1].model.dead_time
            near = 2 * self._step + delay / 3
            ranked = [it for it in ranked[1:] if abs(it.model.dead_time - delay) > near]
        return min(found, key=lambda it: it.deviance)

    def plain(self, at_rest: bool, integrating: bool, earlier: list[ProcessModel]) -> Estimate:
        """One lag and a dead time, by the least error in a free run."""
        like = Hypothesis(ProcessModel(1.0, 1.0, 0.0), at_rest, (), Disturbance(apart=self._apart))
        grid, count = self._grid(integrating, earlier), len(self._likelihood.inputs) - 1
        guess = ProcessModel(1.0, self._span / 10, 0.0, integrating=integrating)
        like = replace(like, others=(guess,) * count)
        found = self.best_of([replace(like, model=it) for it in grid], calm=True, tries=3)
        for i in range(count):
            like = found.hypothesis
            starts = [(*like.others[:i], it, *like.others[i + 1 :]) for it in grid]
            found = self.best_of([like, *(replace(like, others=it) for it in starts)], calm=True)
        return found

    def disturbed(self, plain: Estimate, earlier: list[ProcessModel]) -> Estimate:
        """The same shape among disturbances: from the plain fit, and from the quick moves."""
        like, step, apart = plain.hypothesis, self._step, self._apart
        upsets = [
            Disturbance(ripple, time * step, load, apart)
            for (ripple, time), load in itertools.product(
                ((0.3, 3), (10, 3), (10, 20)), (1, 100, 1e4, 1e6)
            )
        ]
        near = self.best_of([replace(like, disturbance=it) for it in upsets])
        rough = replace(like, disturbance=Disturbance(30, 10 * step, 1e3, apart))
        grid = self._grid(like.model.integrating, earlier)
        far = self.best_of([replace(rough, model=it) for it in grid])
        return min(near, far, key=lambda it: it.deviance)

    def undriven(self, like: Estimate) -> Estimate:
        """The best that disturbances alone can do."""
        start, step = replace(like.hypothesis, driven=False), self._step
        rough = [Disturbance(size, 10 * step, 100 * size, self._apart) for size in (1, 100, 1e4)]
        return self.best_of([start, *(replace(start, disturbance=it) for it in rough)])

    def _grid(self, integrating: bool, earlier: list[ProcessModel]) -> list[ProcessModel]:
        lags = np.geomspace(self._step / 2, self._span, 7)
        pairs = [*itertools.product(lags, self._delays)]
        if integrating:
            pairs = [(s * it, (1 - s) * it) for it in self._delays[1:] for s in (0.2, 0.8)]
        pairs += [(max(it.lag, self._step), it.dead_time) for it in earlier]
        return [ProcessModel(1.0, float(a), float(b), integrating=integrating) for a, b in pairs]

    def _grown(self, base: Estimate, models: list[ProcessModel]) -> Estimate:
        return self.best_of([replace(base.hypothesis, model=it) for it in models])

    def second_order(self, first: Estimate, earlier: list[ProcessModel]) -> Estimate:
        lag, delay = first.model.lag, first.model.dead_time
        split = [
            ProcessModel(1.0, lag + s * delay, (1 - s) * delay, lag * s * delay + self._step**2 / 9)
            for s in (0.1, 0.4, 0.8)
        ]
        ringing = [
            ProcessModel(1.0, 2 * damping * time, share * delay, time**2)
            for time in np.geomspace(self._step, self._span / 8, 16).tolist()
            for damping, share in itertools.product((0.15, 0.6, 1.1), (0.1, 0.6))
        ]
        known = [replace(it, gain=1.0, lead=0.0, third_lag=0.0) for it in earlier if it.inertia]
        return self._grown(first, split + ringing + known)

    def richer(self, first: Estimate, second: Estimate) -> list[Estimate]:
        """With a third lag, a lead, or both."""
        slow, delay = second.model.time_constants[0], second.model.dead_time
        cubic = [
            ProcessModel(1.0, 1.8 * fast, share * delay, fast**2, third_lag=size * slow)
            for fast, size, share in itertools.product(
                (0.3 * slow, 0.6 * slow, slow), (0.3, 1, 3), (0.2, 0.7)
            )
        ]
        third = self._grown(second, cubic)
        inverse = [it for each in (third.model, *cubic[1::2]) for it in self._with_leads(each)]
        wrong_way = [
            ProcessModel(1.0, 2 * time, share * time, time**2, -size * time)
            for time in np.geomspace(self._step, self._span / 8, 12).tolist()
            for size, share in itertools.product((0.7, 2), (0.1, 0.5))
        ]
        lag, delay = first.model.lag, first.model.dead_time
        tail = [ProcessModel(1.0, lag * (1 + n), delay, n * lag**2, 0.8 * n * lag) for n in (2, 6)]
        leading = self._with_leads(second.model) + tail + wrong_way
        return [third, self._grown(third, inverse), self._grown(second, leading)]

    def with_lead(self, base: Estimate) -> Estimate:
        return self._grown(base, self._with_leads(base.model))

    def _with_leads(self, model: ProcessModel) -> list[ProcessModel]:
        """Starts in which an inverse response takes the place of some dead time."""
        delay = model.dead_time + self._step / 10
        return [
            replace(model, gain=1.0, dead_time=delay * (1 - share), lead=-delay * share * size)
            for share, size in itertools.product((0.05, 0.5, 0.9), (0.5, 1.0))
        ]
