"""The rows that a model is fitted to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.identify.records import Run
from pidnn.nn.jit import Floats

Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Dataset:
    """Inputs and outputs, a column each, of one or more runs laid end to end."""

    u: Floats
    y: Floats
    firsts: tuple[int, ...] = (0,)  # the row at which each run starts

    @staticmethod
    def of(u: Floats, y: Floats) -> "Dataset":
        """One run. A single input or output may be a flat array."""
        u, y = (np.asarray(values, float).reshape(len(values), -1) for values in (u, y))
        return Dataset(u, y)

    @staticmethod
    def joined(runs: Sequence[Run]) -> "Dataset":
        firsts = np.cumsum([0, *(len(run.y) for run in runs[:-1])])
        u, y = np.concatenate([run.u for run in runs]), np.concatenate([run.y for run in runs])
        return Dataset(u, y, tuple(firsts.tolist()))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def runs(self) -> list[slice]:
        return list(map(slice, self.firsts, [*self.firsts[1:], len(self)]))

    @cached_property
    def age(self) -> NDArray[np.intp]:
        """How many rows of its own run come before each row."""
        return np.concatenate([np.arange(run.stop - run.start) for run in self.runs])

    def only(self, outputs: Sequence[int]) -> "Dataset":
        return replace(self, y=np.ascontiguousarray(self.y[:, list(outputs)]))

    def lagged(self, values: Floats, taps: Iterable[tuple[int, int]]) -> Floats:
        """A column for each (column, lag). Before a run starts, its first value is taken."""
        taps = list(taps)
        table = np.empty((len(self), len(taps)))
        for run in self.runs:
            for i, (column, lag) in enumerate(taps):
                source, shifted = values[run, column], table[run, i]
                shifted[:lag], shifted[lag:] = source[0], source[: max(0, len(source) - lag)]
        return table


@dataclass(frozen=True)
class Scaling:
    """To and from zero mean and unit spread, column by column."""

    mean: Floats
    spread: Floats

    @staticmethod
    def of(values: Floats) -> "Scaling":
        spread = values.std(axis=0)
        return Scaling(values.mean(axis=0), np.where(spread > 0, spread, 1.0))

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.spread

    def undo(self, values: Floats) -> Floats:
        return values * self.spread + self.mean


def trusted_range(values: Floats) -> tuple[float, float]:
    """A little more than was seen. A polynomial's factors stop there, or it would soon explode."""
    margin = 0.1 * float(np.ptp(values))
    return float(values.min()) - margin, float(values.max()) + margin


def ridge(terms: Floats, targets: Floats, decay: float = 1e-10) -> Floats:
    """Least squares. The decay is relative to each term's own sum of squares."""
    gram = terms.T @ terms
    gram[np.diag_indices_from(gram)] += decay * gram.diagonal() + 1e-12
    return np.asarray(np.linalg.solve(gram, terms.T @ targets), dtype=float)
