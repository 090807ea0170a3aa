"""What the families that predict from past inputs, outputs and residuals have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pidnn.errors import UsageError
from pidnn.identify.dataset import Dataset, Mask
from pidnn.identify.shooting import Fit
from pidnn.nn.draft import Draft
from pidnn.nn.graph import Graph
from pidnn.nn.jit import Floats


@dataclass(frozen=True)
class Lags:
    """The regressors: y(k-1..k-na), then u(k-d..k-d-nb+1), then e(k-1..k-nc), of every column.

    `delays` holds d for each input. A delay of 0 lets u(k) act on y(k).
    """

    na: int
    nb: int
    delays: tuple[int, ...]
    nc: int = 0

    def __post_init__(self) -> None:
        if min(self.na, self.nb - 1, self.nc, *self.delays) < 0:
            raise UsageError("orders and delays cannot be negative, and nb must be at least 1")

    def output_taps(self, outputs: int) -> list[tuple[int, int]]:
        return [(column, lag + 1) for lag in range(self.na) for column in range(outputs)]

    def input_taps(self) -> list[tuple[int, int]]:
        return [(i, delay + lag) for lag in range(self.nb) for i, delay in enumerate(self.delays)]

    def residual_taps(self, outputs: int) -> list[tuple[int, int]]:
        return [(column, lag + 1) for lag in range(self.nc) for column in range(outputs)]

    def regressors(self, data: Dataset, residuals: Floats | None = None) -> Floats:
        if data.u.shape[1] != len(self.delays):
            raise UsageError(f"{len(self.delays)} delays were given for {data.u.shape[1]} inputs")
        outputs = data.y.shape[1]
        residuals = np.zeros_like(data.y) if residuals is None else residuals
        return np.hstack(
            [
                data.lagged(data.y, self.output_taps(outputs)),
                data.lagged(data.u, self.input_taps()),
                data.lagged(residuals, self.residual_taps(outputs)),
            ]
        )

    def usable(self, data: Dataset, rows: Mask | None = None) -> Mask:
        """Those of the rows that have all their past outputs, and within reason their inputs."""
        reach = min(self.nb - 1 + max(self.delays), len(data) // len(data.firsts) // 10)
        return (data.age >= max(self.na, self.nc, reach)) & (True if rows is None else rows)

    def names(self, inputs: list[str], outputs: list[str]) -> list[str]:
        return [
            f"{names[column]}(k-{lag})" if lag else f"{names[column]}(k)"
            for names, taps in (
                (outputs, self.output_taps(len(outputs))),
                (inputs, self.input_taps()),
                ([f"e_{name}" for name in outputs], self.residual_taps(len(outputs))),
            )
            for column, lag in taps
        ]

    def draft(self, outputs: int) -> tuple[Draft, list[int]]:
        """A graph whose states are its own past outputs, and the slots of the regressors.

        A free run has no residuals, so theirs are left off.
        """
        draft = Draft()
        draft.delay_lines([draft.output() for _ in range(outputs)], self.na)
        return draft, [*draft.states, *(draft.input(*tap) for tap in self.input_taps())]


class LaggedModel(ABC):
    """y(k) = f(regressors) + e(k)."""

    lags: Lags

    @abstractmethod
    def evaluate(self, regressors: Floats) -> Floats:
        """f, for each row."""

    @abstractmethod
    def graph(self) -> Graph:
        """The free-running form."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of weights in use."""

    def one_step(self, data: Dataset) -> Floats:
        return self.evaluate(self.lags.regressors(data))

    def predict(self, data: Dataset, steps: int = 1) -> Floats:
        """Each output, from measured outputs up to `steps` rows before it."""
        outputs = data.y.shape[1]
        ahead = [self.one_step(data)]
        measured = self.lags.regressors(data, data.y - ahead[0])
        past_residuals = measured.shape[1] - self.lags.nc * outputs
        for step in range(2, steps + 1):
            regressors = measured.copy()
            for i, (column, lag) in enumerate(self.lags.output_taps(outputs)):
                if lag < step:
                    regressors[:, i] = data.lagged(ahead[step - lag - 1], [(column, lag)])[:, 0]
            regressors[:, past_residuals : past_residuals + (step - 1) * outputs] = 0.0
            ahead.append(self.evaluate(regressors))
        return ahead[-1]

    def as_fit(self, data: Dataset) -> Fit:
        """The graph, started on each run as if its first outputs had lasted."""
        return Fit(self.graph(), np.tile(data.y[list(data.firsts)], self.lags.na))

    def simulate(self, data: Dataset) -> Floats:
        """The free run of each run, which reads only its first `na` outputs."""
        graph, result = self.graph(), data.y.copy()
        inputs = data.lagged(data.u, graph.taps)
        for run in data.runs:
            rest = slice(run.start + self.lags.na, run.stop)
            start = data.y[run.start : rest.start][::-1].ravel()
            result[rest] = graph.run(inputs[rest], start)[:, graph.states :]
        return result
