"""The lowest and highest values in runs of rows."""

import numpy as np
from numpy.typing import NDArray

from pidnn.gateway.history.schema import (
    TRENDED,
    Rows,
)


def extremes(values: NDArray[np.float64], starts: NDArray[np.intp]) -> NDArray[np.float64]:
    """The lows and then the highs of each run of rows, for rows of lows and highs."""
    half = values.shape[1] // 2
    lows, highs = values[:, :half], values[:, half:]
    return np.hstack([np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)])


def as_extremes(rows: Rows) -> NDArray[np.float64]:
    values = np.column_stack([rows[name] for name in TRENDED]).astype(float)
    good = np.isfinite(values)
    return np.hstack([np.where(good, values, np.inf), np.where(good, values, -np.inf)])


def run_starts(*keys: NDArray[np.generic]) -> NDArray[np.intp]:
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes]))
