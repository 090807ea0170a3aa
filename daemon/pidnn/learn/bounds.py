"""How far training may take the gains, given what the model does not know."""

import numpy as np

from pidnn.control.records import KD, KI, KP, NO_RETREAT
from pidnn.learn.case import SURE_TO_DETUNE, TO_FOLLOW, Case, running_policy, step_for
from pidnn.learn.training import ERRORS, Bounds
from pidnn.nn.jit import Floats

# Ki that runs ahead of Kp makes a long lag swing, and a valve with backlash hunt.
KI_AHEAD, CLUELESS = 1.3, 0.6  # by how much it may; the uncertainty from which it may not
AT_MOST = 1.02  # times the gains that run, while the valve sticks; training needs some room
LEAST_KI = 0.9  # of the starting one
LEAST_CALM = (0.65, 0.95, 0.0)  # of the starting gains: the plant may lose gain unnoticed


def bounds_for(case: Case, limit: Floats, start_is_sound: bool) -> Bounds:
    """An unsure model may only turn the gains up a little, which shows the plant better."""
    trials, step = case.trials, step_for(case.uncertainty)
    trials.use(running_policy(case))
    gains, pv_lag, slope_lag = trials.frozen(ERRORS)
    most = step * np.broadcast_to(gains.max(axis=0), gains.shape)
    ti = float(np.median(most[..., KP] / most[..., KI]))
    sure = (case.is_sure and case.uncertainty < SURE_TO_DETUNE) or case.loop["watch"][
        "retreat"
    ] != NO_RETREAT
    more_lag = 0.4 * trials.response if sure else min(0.1 * trials.response, 0.03 * ti)
    most[..., KD] = np.maximum(most[..., KD], most[..., KP] * more_lag)
    reset = np.full_like(gains[..., KP], np.inf)
    if not sure:
        start, ahead = trials.setup["start"], KI_AHEAD if case.uncertainty < CLUELESS else 1.0
        reset = np.maximum(ahead * start[KI] / start[KP], gains[..., KI] / gains[..., KP])
    most *= min(1.0, case.ceiling / np.median(most[..., KP]))
    if case.sticks:
        most = np.minimum(most, np.maximum(AT_MOST * gains.max(axis=0), most * [0, 0, 1]))
    least = np.minimum(gains, most / step) / (step**2 if sure else 1.0) * [1, 1, 0]
    if start_is_sound:  # the error after a load is at least the load over Ki
        least[2:, :, KI] = np.clip(
            LEAST_KI * trials.setup["start"][KI], least[2:, :, KI], most[2:, :, KI] / 1.2
        )
    least[0] /= (
        3 if sure else 1.0 if case.wants_kp else 1.2
    )  # within the noise, low gains do little harm
    usual = np.minimum(gains[-1], trials.setup["start"])
    least[:2] = np.maximum(least[:2], np.minimum(usual * LEAST_CALM, most[:2] / 1.2))
    # Not knowing is no reason to turn down gains that the model itself finds sound.
    sound = (trials.linear.sensitivity(gains, pv_lag, slope_lag) < limit) | (not sure)
    peaks = np.maximum(limit, sound * trials.worst.closeness(gains, pv_lag, slope_lag))
    # What a wrong model feeds forward is a load of its own making.
    known, running = case.uncertainty < TO_FOLLOW, running_policy(case)
    follows = trials.aims.follows and bool(known or running["follows"])
    feeds = case.may_feed and not (case.failure and case.failure.fed)
    pv_lag = max(pv_lag - trials.dt + 1, 0.0) + more_lag
    return Bounds(least, most, peaks, pv_lag, reset, follows, feeds)
