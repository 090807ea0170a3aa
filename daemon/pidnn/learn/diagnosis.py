"""Oscillations that no gains can cure, as `pidnn assess` finds them in the newest windows."""

import numpy as np

from pidnn.diagnose.classifier import probabilities
from pidnn.diagnose.recording import Cause
from pidnn.diagnose.symptoms import find_symptoms
from pidnn.learn.record import Window

MOST_WINDOWS = 5
SURE = 0.85
STEADY = 0.3  # the setpoint's spread, over the error's


def incurable_cause(windows: tuple[Window, ...]) -> tuple[Cause | None, frozenset[int]]:
    """Stiction, or a cycle from outside, with the numbers of the windows that show it.

    A setpoint that moves, or a probe, shows the plant whatever else goes on.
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
        found = find_symptoms(target[1:], pv[1:], drive[:-1])
        odds = probabilities(found) if found else {}
        for cause in (Cause.STICTION, Cause.EXTERNAL) if found else ():
            if odds[cause].min() > SURE and (cause is Cause.STICTION or found[0].cycle):
                return cause, frozenset(it.number for it in recent)
    return None, frozenset()
