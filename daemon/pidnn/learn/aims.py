"""What learning is to achieve for one loop."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pidnn.control.settings import LoopSettings, Objective

Strategy: TypeAlias = Literal["control", "advice", "per-sample"]


@dataclass(frozen=True)
class Aims:
    strategy: Strategy = "control"
    robustness: float = 0.5
    follows: bool = True  # setpoint changes go through the reference model
    derivative: bool = True
    objective: Objective = "auto"
    band: float = 0.0  # of the span, for averaging
    pulses: bool = False  # a sticky valve may be moved by pulses
    probes: bool = False  # a test signal is allowed

    @classmethod
    def of(cls, settings: LoopSettings, advise: bool, derivative: bool = True) -> "Aims":
        own: Strategy = "per-sample" if settings.rule == "per-sample" else "control"
        follows = settings.setpoint_path and not advise
        band = (settings.band or 0.0) / settings.pv_span
        strategy: Strategy = "advice" if advise else own
        # Nobody lets a loop be probed in order to keep it slack.
        objective = (
            "tight" if settings.probe and settings.objective == "auto" else settings.objective
        )
        direct = settings.output_kind == "single" and settings.rate_limit == math.inf
        pulses = settings.stiction_pulses and direct and strategy == "control" and not band
        tuning = settings.robustness, follows, derivative, objective, band
        return cls(strategy, *tuning, pulses, probes=settings.probe > 0)

    @property
    def max_sensitivity(self) -> float:
        return 2.6 - 1.2 * self.robustness

    @property
    def travel_price(self) -> float:
        """The error that is worth 1 % of the output's travel in each response time, in per cent."""
        return float(0.05 * 4 ** (2 * self.robustness - 1))

    @property
    def calm_allowance(self) -> float:
        """The error in the calmest windows, over the starting gains'."""
        return 1.02 + max(self.robustness - 0.5, 0.0)

    @property
    def wear_price(self) -> float:
        """The share of the cost that must be saved for each further share of travel."""
        return 0.24 * self.robustness
