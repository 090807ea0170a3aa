"""Prune a trained network down to the size that validates best."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pidnn.identify.dataset import Dataset, Mask
from pidnn.identify.neural import Neural, Predictor
from pidnn.identify.shooting import Fit, Shooter
from pidnn.identify.training import train_levenberg
from pidnn.nn.draft import Draft
from pidnn.nn.surgeon import remove_weights

RESTRAINTS = (1e-10, 1e-4, 1e-3, 1e-2)
TOLERANCE = 0.005  # validation errors this close are a tie, which the smaller network wins


@dataclass(frozen=True)
class PruningCurve:
    sizes: tuple[int, ...]
    training_errors: tuple[float, ...]
    validation_errors: tuple[float, ...]

    @property
    def best(self) -> int:
        """The place of the smallest size that ties with the least validation error."""
        limit = (1 + TOLERANCE) * min(self.validation_errors)
        return max(i for i, error in enumerate(self.validation_errors) if error <= limit)


def prune(
    model: Neural,
    data: Dataset,
    validation_error: Callable[[Neural], float],
    rows: Mask | None = None,
    *,
    decay: float = 1e-5,
    share: float = 0.05,
    should_stop: Callable[[Neural], bool] | None = None,
) -> tuple[Neural, PruningCurve]:
    """Remove a share of the weights at a time and retrain. The best size is retrained without
    decay, and that is kept unless it validates worse.
    """
    predictor, models = Predictor(model, data, rows), [model]
    while model.size > 3 and not (should_stop and should_stop(model)):
        trials = [
            train_levenberg(trial, data, rows, decay=decay, iterations=3)
            for trial in _operated(model, predictor, decay, math.ceil(share * model.size))
        ]
        if not trials:
            break
        model = min(trials, key=lambda each: predictor.mean_square(each.weights))
        model = train_levenberg(model, data, rows, decay=decay, iterations=20)
        models.append(model)
    curve = PruningCurve(
        tuple(each.size for each in models),
        tuple(math.sqrt(predictor.mean_square(each.weights)) for each in models),
        tuple(map(validation_error, models)),
    )
    best = models[curve.best]
    return min(
        (train_levenberg(best, data, rows, iterations=40), best), key=validation_error
    ), curve


def _operated(model: Neural, predictor: Predictor, decay: float, count: int) -> Iterator[Neural]:
    """The surgeon trusts a quadratic that holds only nearby, so it also tries shorter moves."""
    live = np.flatnonzero(model.weights)
    curvature = predictor.normal_equations(model.weights)[0][np.ix_(live, live)]
    for restraint in RESTRAINTS if np.isfinite(curvature).all() else ():
        weights, decays = model.weights.copy(), np.full(len(live), decay)
        stiffened = curvature + np.diag(decays + restraint)
        weights[live] = remove_weights(weights[live], stiffened, decays, count)
        if (trial := _without_idle_units(replace(model, weights=weights))).size:
            yield trial


def _without_idle_units(model: Neural) -> Neural:
    """A unit that feeds nothing needs no inputs."""
    weights = model.weights.copy()
    hidden, output, _ = model.layers(weights)
    hidden[~output[:, :-1].any(axis=0)] = 0.0
    return replace(model, weights=weights)


def pruned_fit(fit: Fit, shooter: Shooter, rows: Mask, share: float) -> Fit:
    """One step of the same surgery on a graph that was fitted to its free-run error."""
    graph, count = fit.graph, len(fit.graph.free)
    point, curvature, decay, centre = shooter.quadratic(fit, rows)
    if not np.isfinite(curvature).all():
        return fit
    removable, removed, trials = np.arange(len(point)) < count, math.ceil(share * count), []
    for restraint in (1e-7, 1e-5, 1e-3):
        stiffened = curvature + restraint * np.diag(curvature.diagonal())
        moved = remove_weights(point, stiffened, decay, removed, centre, removable)
        shooter.budget.charge(removed * (3e-5 + 1e-8 * count**2))
        starts = moved[count:].reshape(fit.starts.shape)
        trials.append(replace(fit, graph=graph.with_weights(moved[:count]), starts=starts))
    best = min(trials, key=lambda trial: shooter.error(trial, rows))
    draft = Draft(best.graph)
    draft.drop_zeros()
    return replace(best, graph=draft.finish())


def pruning_curve(fit: Fit, shooter: Shooter, rows: Mask, until: float) -> PruningCurve:
    """What a graph's errors would be with fewer weights, as far as the budget allows."""
    fits = [fit]
    while len(fit.graph.free) > 4 and (len(fits) < 3 or shooter.budget.used < until):
        fit = shooter.train(pruned_fit(fit, shooter, rows, 0.12), rows, 3)
        if len(fit.graph.free) == len(fits[-1].graph.free) or shooter.error(fit, rows) > 2:
            break
        fits.append(fit)
    return PruningCurve(
        tuple(len(each.graph.free) for each in fits),
        tuple(shooter.error(each, rows) for each in fits),
        tuple(shooter.error(each, ~rows) for each in fits),
    )
