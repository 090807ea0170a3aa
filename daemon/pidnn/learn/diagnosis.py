"""Oscillations that no gains can cure, as `pidnn assess` finds them in the newest windows."""

import numpy as np

from pidnn.diagnose.classifier import probabilities
from pidnn.diagnose.recording import Cause
from pidnn.diagnose.symptoms import find_symptoms
from pidnn.learn.record import Window

MOST_WINDOWS = 5
SURE, OUTSIDE, STILL_OUTSIDE = 0.8, 0.5, 0.25  # probabilities; the last once it has been found
WIDE_SWING = 0.6  # of the drive; an unstable loop's cycle between its limits may pass for a load's
STEADY = 0.3  # the setpoint's spread, over the error's


def incurable_cause(
    windows: tuple[Window, ...], was_cycling: bool
) -> tuple[Cause | None, frozenset[int]]:
    """Stiction, or a cycle from outside, with the numbers of the windows that show it.

    A setpoint that moves shows the plant whatever else goes on.
    """
    recent = [windows[-1]]
    for window in windows[-2::-1][: MOST_WINDOWS - 1]:
        if (window.number + 1, window.dt) != (recent[0].number, recent[0].dt) or recent[0].changed:
            break
        recent.insert(0, window)
    rows = np.concatenate([it.own for it in recent])
    target, pv, drive = (rows[name].astype(float) for name in ("target", "pv", "drive"))
    if recent[-1].is_informative and target.std() < STEADY * (target - pv).std():
        # A row's pv is the mean up to its instant, and its drive the mean from then on.
        for symptoms in find_symptoms(target[1:], pv[1:], drive[:-1], most=1):
            odds, numbers = probabilities([symptoms]), frozenset(it.number for it in recent)
            if odds[Cause.STICTION][0] > SURE:
                return Cause.STICTION, numbers
            least = STILL_OUTSIDE if was_cycling else OUTSIDE
            least = max(least if symptoms.cycle else SURE, odds[Cause.AGGRESSIVE][0])
            if odds[Cause.EXTERNAL][0] > least and np.ptp(drive) < WIDE_SWING:
                return Cause.EXTERNAL, numbers
    return None, frozenset()
