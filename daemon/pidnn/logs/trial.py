"""Run a model on a test log, and write what it predicts."""

import csv
import io
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pidnn.errors import UsageError
from pidnn.identify.ensemble.model import Model
from pidnn.identify.records import interpolate
from pidnn.logs.reader import Log
from pidnn.nn.jit import Floats


@dataclass(frozen=True)
class Trial:
    predictions: Floats  # a row for each of the file's, in its order
    error: Floats  # root mean square after the warm-up; NaN where nothing was measured
    spread: Floats

    @property
    def relative_error(self) -> Floats:
        """NaN where the test's output does not move."""
        moves = self.spread > 1e-9 * self.error
        return np.where(moves, self.error / np.where(moves, self.spread, 1.0), np.nan)


def check_test(log: Log, inputs: int, warm_up: int) -> None:
    order = log.timeline.order
    if warm_up >= len(order):
        raise UsageError(
            f"--warm-up {warm_up} leaves none of the {len(order)} rows of {log.path.name}"
        )
    for i, name in enumerate(log.names):
        needed = order if i < inputs else order[:warm_up]
        if len(needed) and np.isnan(log.values[needed, i]).all():
            where = "" if i < inputs else " in the warm-up"
            raise UsageError(f"{log.path.name}: the column {name!r} has no numbers{where}")


def run_trial(model: Model, log: Log, warm_up: int) -> Trial:
    """One free run from the oldest row to the newest. Inputs are held across gaps."""
    count, order, places = len(model.inputs), log.timeline.order, log.timeline.places
    # Hidden before resampling, which would otherwise mix a later output into the warm-up.
    shown = log.values.copy()
    shown[order[warm_up:], count:] = np.nan
    u, y = replace(log, values=shown).record(count)
    u = pd.DataFrame(u).ffill().bfill().to_numpy(copy=True)
    rows = int(places[order[warm_up - 1]] + 0.5) + 1 if warm_up else 0
    simulated = model.simulate(u, y[:rows])
    predictions = interpolate(simulated, places)
    # After a gap or a restart the plant's state is not the model's, and only the first is given.
    scored = order[warm_up : next((it for it in log.timeline.gaps if it > warm_up), None)]
    measured = np.ma.masked_invalid(log.values[scored, count:])
    error = np.ma.sqrt(((measured - predictions[scored]) ** 2).mean(axis=0))
    return Trial(predictions, error.filled(np.nan), measured.std(axis=0).filled(np.nan))


def predictions_csv(names: tuple[str, ...], predictions: Floats) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # A spreadsheet would run a name that starts like a formula.
    writer.writerow("'" + name if name[0] in "=+-@" else name for name in names)
    writer.writerows(
        [f"{value:.9g}" if value == value else "" for value in row] for row in predictions.tolist()
    )
    return text.getvalue()
