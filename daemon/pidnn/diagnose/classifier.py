"""A small network that weighs a loop's symptoms. `python -m benchmarks.causes` trains it."""

import functools
import json
from collections.abc import Sequence
from importlib import resources

import numpy as np

from pidnn.diagnose.recording import Series
from pidnn.diagnose.symptoms import Symptoms

WEIGHTS = "classifier.json"


@functools.cache
def _network() -> tuple[list[str], list[str], list[Series]]:
    saved = json.loads(resources.files(__package__).joinpath(WEIGHTS).read_text())
    return saved["symptoms"], saved["causes"], [np.array(it) for it in saved["layers"]]


def forward(layers: Sequence[Series], inputs: Series) -> list[Series]:
    """Each layer's values; the last are probabilities. A layer's last row is its bias."""
    values = [inputs]
    for layer in layers[:-1]:
        values.append(np.maximum(values[-1] @ layer[:-1] + layer[-1], 0.0))
    sums = values[-1] @ layers[-1][:-1] + layers[-1][-1]
    odds = np.exp(sums - sums.max(axis=1, keepdims=True))
    return [*values, odds / odds.sum(axis=1, keepdims=True)]


def probabilities(windows: Sequence[Symptoms]) -> dict[str, Series]:
    """For each cause, in each window."""
    names, causes, layers = _network()
    figures = np.array([[it.figures[name] for name in names] for it in windows])
    return dict(zip(causes, forward(layers, figures)[-1].T, strict=True))
