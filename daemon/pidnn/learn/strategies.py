"""From a model to a proposal: the strategy for each kind of loop, and that of control."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pidnn.control.loop import output_sums, starting_policy
from pidnn.control.records import KP, NO_RETREAT
from pidnn.control.schedule import usual_kp
from pidnn.learn.advice import advice
from pidnn.learn.aims import Strategy
from pidnn.learn.bounds import bounds_for
from pidnn.learn.case import (
    OUT_OF_REACH,
    RINGS,
    SMALL_STEP,
    SURE_TO_DETUNE,
    TO_FOLLOW,
    UNSAFE,
    Case,
    Proposal,
    in_words,
    is_detuned,
    is_sound,
    running_policy,
)
from pidnn.learn.decisions import Decision, Kind
from pidnn.learn.levels import is_slack_on_purpose, leave_slack, smooth
from pidnn.learn.training import ERRORS, blank_policy, train
from pidnn.learn.trials import AFTER_LOADS, CALM, WHOLE, Score

STUCK = 0.3  # the uncertainty above which a slow error outweighs the model
LIVELY = 1.7
WITH_BACKLASH = 0.9  # of the peak sensitivity beyond 1: the gap is a lag that Ms does not count
MS_SLACK = 1.12  # the limit is a penalty, so it is passed a little
LOAD_SLACK = 1.1  # error after loads, over the starting gains', that a candidate may have
ERROR_ALLOWANCE = 0.95  # of their whole error: less travel must not be paid for with more
USUAL_TRAVEL = 0.65  # of theirs, much of which is noise that a filter takes out for free
LEAST_TRAVEL = 1e-6  # in a period; less wears nothing
MIN_GAIN = 0.02  # a candidate that saves less of the cost is not worth a change


def standards(case: Case) -> tuple[Score, Score]:
    """The starting gains' score, and that of the gains that run."""
    trials = case.trials
    starting = trials.score(starting_policy(trials.setup))
    trials.allowances[WHOLE] = ERROR_ALLOWANCE * starting.error
    trials.allowances[CALM] = trials.aims.calm_allowance * max(
        starting.calm_error, trials.calm_floor
    )
    trials.usual_travel[[WHOLE, CALM]] = starting.travel, starting.calm_travel
    trials.usual_travel = USUAL_TRAVEL * np.maximum(trials.usual_travel, LEAST_TRAVEL)
    if starting.sensitivity <= trials.aims.max_sensitivity:  # or they set no standard
        trials.allowances[AFTER_LOADS] = starting.load_error
    return starting, trials.score(running_policy(case))


def _try_more_kp(case: Case) -> Proposal | None:
    """A model that learns nothing from gentle control may be wrong in forbidding firmer control."""
    trials, start = case.trials, case.trials.setup["start"]
    stuck = case.uncertainty > STUCK and case.wants_kp and case.failure is None
    if not stuck or case.loop["watch"]["retreat"] != NO_RETREAT:
        return None
    if usual_kp(case.loop) > OUT_OF_REACH * start[KP]:
        return None
    policy = blank_policy(trials)
    policy["output"][:, -1] = output_sums(trials.setup, start * [SMALL_STEP, 1, 1])
    policy["error_spread"] = trials.error_spread()
    text = (
        "New gains are on probation: the error is slow and the model unsure, so more kp is tried."
    )
    return Proposal(Decision(Kind.PROMOTED, text), policy, gain=1.0)


def _with_other_pulses(case: Case) -> Proposal | None:
    """The gains that run, with the pulses that are now wanted."""
    trials, policy = case.trials, case.loop["policy"].copy()
    if case.loop["watch"]["retreat"] != NO_RETREAT:
        return None
    if not policy["learned"]:
        policy = blank_policy(trials)
    policy["pulse"], policy["sure_backlash"] = trials.pulse, trials.backlash
    policy["model"]["backlash"] = trials.model["backlash"][0]
    text = "The gains stay." if trials.pulse else "The gains stay, and the pulses end."
    return Proposal(Decision(Kind.PROMOTED, text), policy)


def control(case: Case) -> Proposal:
    proposal = _trained(case)
    if proposal.policy is None and case.trials.pulse != case.loop["policy"]["pulse"]:
        return _with_other_pulses(case) or proposal
    if proposal.policy is not None and proposal.policy["learned"]:
        kp = case.trials.kp_of(proposal.policy)
        if kp > OUT_OF_REACH * case.trials.setup["start"][KP]:
            return proposal
    return _try_more_kp(case) or proposal


def _trained(case: Case) -> Proposal:
    trials = case.trials
    if is_detuned(case.loop) and case.uncertainty > SURE_TO_DETUNE and case.failure is None:
        text = "The starting gains run again: the model is no longer sure that they are too high."
        return Proposal(Decision(Kind.KEPT, text), starting_policy(trials.setup))
    starting, running = standards(case)
    unsure = case.uncertainty > TO_FOLLOW and running_policy(case)["follows"]
    if unsure and running.sensitivity < RINGS:
        text = "The gains stay: the model that chose them was surer than this one."
        return Proposal(Decision(Kind.KEPT, text))
    # Starting gains that have far less margin are better replaced by lively ones than by slow ones.
    usual = trials.aims.max_sensitivity
    usual = 1 + (usual - 1) * (WITH_BACKLASH if trials.backlash else 1.0)
    start = trials.linear.sensitivity(trials.setup["start"], 0.0, trials.setup["slope_lag"])
    limits = np.clip(0.8 * start, usual, LIVELY * usual)
    bounds = bounds_for(case, limits, is_sound(starting, case.uncertainty))
    policy, trained = train(trials, bounds, case.trained)
    candidate, limit = trials.score(policy), MS_SLACK * float(limits.max())

    def say(kind: Kind, text: str) -> Proposal:
        return Proposal(Decision(kind, text), trained=trained)

    if not candidate.sensitivity <= max(limit, min(running.sensitivity, 2 * limit)):
        margin = f"peak sensitivity {candidate.sensitivity:.1f}, limit {limit:.1f}"
        return say(Kind.REJECTED, f"New gains were rejected: their margin is too small ({margin}).")
    gains = trials.frozen(ERRORS)[0][1:]
    if not case.is_sure and (gains < bounds.least[1:] / OUT_OF_REACH).any():
        return say(Kind.WAITING, "The gains stay: the model is too unsure to turn them down.")
    if candidate.load_error > LOAD_SLACK * trials.allowances[AFTER_LOADS]:
        return say(Kind.REJECTED, "New gains were rejected: they would be worse against loads.")
    gain = 1 - candidate.cost / running.cost
    better = gain > MIN_GAIN and candidate.error < starting.error
    unsafe = running.sensitivity > UNSAFE * limit and candidate.error < 1.1 * starting.error
    if not (better or (unsafe and case.is_sure)):
        return say(Kind.KEPT, "The gains stay: no gains were found that beat the ones that run.")
    why = in_words(candidate, running) + ("" if better else ", where the old had too little margin")
    decision = Decision(Kind.PROMOTED, f"New gains are on probation: {why}.")
    return Proposal(decision, policy, None, trained, candidate.travel, gain)


def per_sample(case: Case) -> Proposal:
    """The rule trains the gains itself, and needs only dy/du."""
    policy = case.loop["policy"].copy()
    policy["model"], policy["response"] = case.trials.model[0], case.trials.response
    return Proposal(Decision(Kind.KEPT, "The model was updated."), policy)


STRATEGIES: dict[Strategy, Callable[[Case], Proposal]] = {
    "control": control,
    "advice": advice,
    "per-sample": per_sample,
}


def propose(case: Case) -> Proposal:
    aims = case.trials.aims
    if aims.strategy != "per-sample" and aims.objective == "averaging":
        return smooth(case)
    if aims.strategy != "per-sample" and is_slack_on_purpose(case):
        return leave_slack(case)
    proposal = STRATEGIES[aims.strategy](case)
    if proposal.policy is not None and proposal.policy["pulse"] > case.loop["policy"]["pulse"]:
        size = proposal.policy["pulse"] * abs(case.trials.setup["output_span"])
        text = f"{proposal.decision.text} The valve sticks, so pulses of {size:.2g} are tried."
        return replace(proposal, decision=replace(proposal.decision, text=text))
    return proposal
