"""What a strategy is given, and what it gives back."""

import math
from dataclasses import dataclass

import numpy as np

from pidnn.control.loop import output_sums, starting_policy
from pidnn.control.records import KI, KP, NO_RETREAT
from pidnn.control.schedule import usual_kp
from pidnn.learn.decisions import Advice, Decision
from pidnn.learn.evidence import Failure
from pidnn.learn.trials import Score, Trials
from pidnn.nn.jit import Floats, Record

SMALL_STEP, LARGE_STEP = 1.45, 6.0  # factors by which gains may rise at once
STEP_ERROR = 0.09  # the uncertainty at which they may rise e times
UNSURE = 0.25  # the uncertainty above which the model cannot be trusted with their shape
BELOW_FAILURE = 0.8  # of a kp that failed
OUT_OF_REACH = 1.15
SLOW_ERROR = 0.5  # of ti
TO_FOLLOW = 0.45  # the uncertainty below which setpoints first go through the model
DETUNED, SURE_TO_DETUNE = 0.75, 0.21  # of the starting kp; the uncertainty that allows less
RINGS = 2.8  # the peak sensitivity at which starting gains no longer suit the plant
WELL_TUNED, MOST_ALLOWANCE = 1.9, 1.6  # a peak sensitivity; a factor on the error
MIN_ADVISED_GAIN = 0.1  # nor, if someone has to write it to a PLC, is one that saves less than this
UNSAFE = 1.3  # gains this far over the limit on Ms are replaced, even by slower ones


@dataclass(frozen=True)
class Case:
    """What a strategy is given."""

    trials: Trials
    loop: Record  # as it runs
    uncertainty: float
    swing: float  # of the drive, in the record
    trained: Floats | None  # where training starts
    failure: Failure | None
    integrates: bool
    error_time: float  # periods for which the measured error persists
    may_feed: bool  # the record is long enough to tell a load from an echo
    sticks: bool = False  # the error comes from the valve, so higher gains would only wear it

    @property
    def wants_kp(self) -> bool:
        """An error that is slow beside ti comes from loads or from Ki, and more Kp calms both."""
        start = self.trials.setup["start"]
        return not self.sticks and bool(self.error_time > SLOW_ERROR * start[KP] / start[KI])

    @property
    def is_sure(self) -> bool:
        return self.uncertainty < UNSURE and self.failure is None

    @property
    def ceiling(self) -> float:
        """On kp. Only gains above the starting ones can have failed by being too high."""
        start = float(self.trials.setup["start"][KP])
        too_high = self.failure is not None and self.failure.kp > OUT_OF_REACH * start
        return (
            max(BELOW_FAILURE * self.failure.kp, start) if self.failure and too_high else math.inf
        )


@dataclass(frozen=True)
class Proposal:
    decision: Decision
    policy: Record | None = None  # to install
    advice: Advice | None = None
    trained: Floats | None = None
    travel: float = math.inf  # predicted, in a period
    gain: float = 0.0  # the share of the cost that it is predicted to save


def running_policy(case: Case) -> Record:
    loop, policy = case.loop, starting_policy(case.trials.setup)
    if loop["watch"]["retreat"] == NO_RETREAT:
        return loop["policy"]
    gains = loop["policy"]["fallback"] * (1 - loop["watch"]["backoff"])
    policy["output"][:, -1] = output_sums(case.trials.setup, gains)
    return policy


def is_sound(starting: Score, uncertainty: float) -> bool:
    """Unless the model is sure that the starting gains now ring."""
    return uncertainty > UNSURE or starting.sensitivity < RINGS * (1 + uncertainty)


def allowance_for(starting: Score, uncertainty: float) -> float:
    """Starting gains that have lost their margin since they were measured have more error too."""
    lost = starting.sensitivity / (WELL_TUNED * (1 + uncertainty)) if uncertainty < UNSURE else 1.0
    return float(np.clip(lost, 1.0, MOST_ALLOWANCE))


def is_detuned(loop: Record) -> bool:
    learned = loop["policy"]["learned"] and loop["watch"]["retreat"] == NO_RETREAT
    return bool(learned and usual_kp(loop) < DETUNED * loop["setup"]["start"][KP])


def step_for(uncertainty: float) -> float:
    return float(np.clip(math.exp(min(STEP_ERROR / uncertainty, 9.0)), SMALL_STEP, LARGE_STEP))


def in_words(candidate: Score, running: Score) -> str:
    def change(ratio: float) -> str:
        if abs(ratio - 1) < 0.01:
            return "the same"
        return f"{min(abs(ratio - 1), 9.99):.0%} {'less' if ratio < 1 else 'more'}"

    return (
        f"the model predicts {change(candidate.error / running.error)} error and "
        f"{change(candidate.travel / running.travel)} travel, "
        f"with a peak sensitivity of {candidate.sensitivity:.1f}"
    )
