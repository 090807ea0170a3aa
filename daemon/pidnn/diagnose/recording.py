"""A stretch of one loop's signals, and what is found in it."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Series: TypeAlias = NDArray[np.float64]  # without numba, which the gateway has no other need of
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Recording:
    """Rows are `period` seconds apart, and NaN marks a missing value."""

    name: str
    period: float
    pv: Series
    output: Series
    setpoint: Series | None = None
    manual: Series | None = None  # the share of each row that was not in automatic
    limited: Series | None = None  # and that the output is known to have been at a limit
    start: float = 0.0  # seconds, on the clock that the loops share
    pv_span: float = math.nan
    output_span: float = math.nan
    units: tuple[str, str] = ("", "")  # the pv's and the output's
    # Where each row is the mean of many readings: one of those readings, and their noise.
    readings: Series | None = None
    noise: float = math.nan

    @property
    def seconds(self) -> float:
        return len(self.pv) * self.period

    @property
    def has_setpoint(self) -> bool:
        return self.setpoint is not None and bool(np.isfinite(self.setpoint).any())

    @property
    def target(self) -> Series:
        """With no setpoint, the pv's median stands for it."""
        if self.setpoint is not None and self.has_setpoint:
            return self.setpoint
        known = self.pv[np.isfinite(self.pv)]
        return np.full(len(self.pv), np.median(known) if len(known) else math.nan)

    def between(self, first: float, last: float) -> "Recording":
        """The rows from one time to another."""
        ends = np.clip((np.array([first, last]) - self.start) / self.period, 0, len(self.pv))
        rows = slice(*np.ceil(ends).astype(int).tolist())
        cut = {name: it[rows] for name, it in vars(self).items() if isinstance(it, np.ndarray)}
        return replace(self, start=self.start + rows.start * self.period, **cut)  # type: ignore[arg-type]


class Cause(StrEnum):
    """In the order in which they are looked for."""

    FROZEN = "frozen"
    MANUAL = "manual"
    SATURATION = "saturation"
    QUANTISATION = "quantisation"
    STICTION = "stiction"
    AGGRESSIVE = "aggressive"
    EXTERNAL = "external"
    SLUGGISH = "sluggish"
    NOISE = "noise"
    NONE = "none"
    UNKNOWN = "unknown"  # too little to judge by


@dataclass(frozen=True)
class Finding:
    cause: Cause
    confidence: float  # from 0 to 1
    evidence: str
    action: str
    rows: tuple[int, int]  # that show it best
    size: float = math.nan  # a valve's dead band, a sensor's step or noise, or a share of the time

    @property
    def sureness(self) -> str:
        return (
            "sure" if self.confidence >= 0.9 else "likely" if self.confidence >= 0.7 else "possible"
        )
