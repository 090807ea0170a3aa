"""The models that a record allows, drawn by Metropolis's method.

A covariance is a straight-line guess. It is far too narrow where the record ends before the pv
has settled, and it takes the disturbances' sizes as known.
"""

import math
from dataclasses import replace

import numpy as np

from pidnn.identify.low_order.likelihood import Likelihood
from pidnn.identify.low_order.model import ProcessModel
from pidnn.identify.low_order.search import Coordinates, Estimate
from pidnn.nn.jit import Floats
from pidnn.nn.levenberg import difference_jacobian

INFLATION = 1.7  # of every variance, since no real disturbance is just as it is modelled
ROUNDS, STEPS = 4, 300  # the proposals are shaped anew for each round
WANTED_ACCEPTANCE = 0.25


def draw_models(likelihood: Likelihood, estimate: Estimate) -> list[ProcessModel]:
    axes = Coordinates(likelihood, estimate.hypothesis)
    rng = np.random.default_rng(0)  # fixed, so that one record always gives the same gains

    def residuals(point: Floats) -> Floats:
        return likelihood.explain(axes.hypothesis(point)).residuals

    point = np.minimum(axes.start, axes.high - 1e-3)
    jacobian, errors = difference_jacobian(residuals, point, 1e-4)
    information = jacobian.T @ jacobian * likelihood.rows / (INFLATION * errors @ errors + 1e-300)
    covariance = np.linalg.inv(information + np.eye(len(point)) / 4)
    hypothesis = axes.hypothesis(point)
    found = likelihood.explain(hypothesis)
    deviance, size = likelihood.deviance(found), 2 / math.sqrt(len(point))
    points, models = [], []
    for _ in range(ROUNDS):
        for shift in rng.multivariate_normal(0 * point, covariance, STEPS, check_valid="ignore"):
            moved, accepted = point + size * shift, False
            if (axes.low <= moved).all() and (moved <= axes.high).all():
                trial = likelihood.explain(other := axes.hypothesis(moved))
                worse = likelihood.deviance(trial) - deviance
                if accepted := worse < 2 * INFLATION * rng.exponential():
                    point, hypothesis, found, deviance = moved, other, trial, deviance + worse
            size *= math.exp(0.1 * (accepted - WANTED_ACCEPTANCE))
            gain = found.gains[0] + math.sqrt(INFLATION) * found.gain_error * rng.normal()
            points.append(point)
            models.append(replace(hypothesis.model, gain=float(gain)))
        covariance = 0.7 * np.cov(points, rowvar=False) + 0.3 * covariance
    return models[STEPS // 3 :]
