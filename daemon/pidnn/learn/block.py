"""Training for the PLC's controller block, whose reference model is far plainer than the NNI."""

from dataclasses import dataclass, replace

import numpy as np

from pidnn.control.model import VALVE_HIGH, VALVE_LOW
from pidnn.control.records import MODEL, TABLE, Records
from pidnn.learn.aims import Aims
from pidnn.learn.bounds import bounds_for
from pidnn.learn.case import SMALL_STEP, UNSURE, Case, is_sound
from pidnn.learn.evidence import Failure
from pidnn.learn.job import FEW_ERRORS, Knowledge
from pidnn.learn.levels import is_slack_on_purpose
from pidnn.learn.nni.linearised import Linearised
from pidnn.learn.strategies import MIN_GAIN, MS_SLACK, standards
from pidnn.learn.training import ERRORS, train
from pidnn.learn.trials import WHOLE, Score, Trials
from pidnn.nn.jit import Record

MOST_LOADS = 4  # that the block feeds forward
ROUNDS = 2  # of training; there is time for more than the daemon gives
WANTED_ERROR = 0.7  # of the starting gains'
POINTS = 17  # in each of its curves


@dataclass(frozen=True)
class ForTheBlock:
    policy: Record
    starting: Score
    score: Score
    dropped: tuple[int, ...]  # signals whose feedforward has no room
    refusal: str = ""


def fed_signals(policy: Record) -> list[int]:
    terms = policy["terms"]
    return [int(it) for it in np.flatnonzero((terms["steady"] != 0) | (terms["prompt"] != 0))]


def plain_model(trials: Trials) -> Records:
    """The block's: a straight valve, one lag, and curves of a few points, in units of drive."""
    full, plain = trials.model[0], np.zeros(1, MODEL)
    model, condition = plain[0], trials.model["condition"].copy()
    places = np.linspace(0, TABLE - 1, POINTS)
    pvs = full["low"] + places / full["density"]
    there = Linearised(full, pvs, np.repeat(condition, POINTS))
    distance = np.append(0.0, np.cumsum(np.diff(pvs) * 2 / (there.slope[1:] + there.slope[:-1])))
    curves = {"rate": there.slope, "balance": there.opening / there.gain, "distance": distance}
    for name, values in curves.items():
        model[name] = np.interp(np.arange(TABLE), places, values)
    for name in ("low", "density", "lead", "valve_lag", "stroke"):
        model[name] = full[name]
    middle = ((trials.low + trials.high) / 2 - full["low"]) * full["density"]
    model["lag"] = condition["lag"] * np.interp(middle, np.arange(TABLE), full["lag"])
    model["valve"] = np.linspace(VALVE_LOW, VALVE_HIGH, TABLE)
    model["condition"] = 1.0, 1.0, 1.0, condition["delay"][0]
    return plain


def train_for_block(
    loops: Records, knowledge: Knowledge, aims: Aims, failure: Failure | None
) -> ForTheBlock:
    """`loops` holds the gains that have proved themselves, or else the starting ones."""
    assert knowledge.nni is not None
    loops, doubt = loops.copy(), knowledge.uncertainty
    proven = loops[0]["policy"]
    aims = replace(aims, strategy="control", follows=True, pulses=False)
    trials = Trials(loops, knowledge.nni, knowledge.usable, doubt, aims)
    trials.followed = plain_model(trials)
    proven["model"], proven["pulse"], proven["sure_backlash"] = trials.followed[0], 0.0, 0.0
    terms = trials.terms
    sizes = np.maximum(abs(terms["steady"]), abs(terms["prompt"])) * (terms["high"] - terms["low"])
    dropped = [it for it in np.argsort(-sizes)[MOST_LOADS:].tolist() if sizes[it]]
    terms[dropped] = proven["terms"][dropped] = 0
    proven["terms"][fed_signals(proven)[MOST_LOADS:]] = 0
    may_feed = knowledge.seen >= FEW_ERRORS
    case = Case(trials, loops[0], doubt, 0.0, None, failure, knowledge.integrates, 0.0, may_feed)
    starting, _ = standards(case)
    allowed = trials.allowances[WHOLE]
    # With no supervisor to trade them back, travel is not saved at the price of error.
    trials.allowances[WHOLE] = WANTED_ERROR * starting.error
    trials.usual_travel[WHOLE] = max(trials.usual_travel[WHOLE], starting.travel)
    smooths = aims.objective == "averaging" or is_slack_on_purpose(case)
    # A buffer's gains are not meant to be tight, and a group was checked only as it ran.
    keeps = smooths or trials.setup["signal_count"] > trials.setup["first_neighbour"]
    candidates = [proven] if proven["learned"] else []
    # Gains that ran on the plant need no more margin on the model than they have.
    ran = [trials.score(it).sensitivity for it in candidates]
    limit = max([MS_SLACK * aims.max_sensitivity, *ran])
    if not keeps and (proven["learned"] or doubt < UNSURE):
        candidates.append(_trained(case, starting))
    scores = [trials.score(it) for it in candidates]
    sound = [i for i, it in enumerate(scores) if it.sensitivity <= limit]
    if not sound:
        why = "its model is still too unsure" if not keeps else "it has no proven gains"
        why = "no gains with enough margin were found" if scores else f"{why}. Let it learn longer"
        return ForTheBlock(proven, starting, starting, (), why)
    best = min(sound, key=lambda it: scores[it].cost)
    trials.allowances[WHOLE] = allowed  # as the starting gains were scored
    policy, score = candidates[best], trials.score(candidates[best])
    ratios = score.error / starting.error, score.travel / starting.travel
    refusal = ""
    if not (ratios[smooths] < 1 - MIN_GAIN and (smooths or score.cost < starting.cost)):
        refusal = (
            "on the PLC it would be no better than its starting gains, with "
            "{:.2f} times their error and {:.2f} times their travel".format(*ratios)
        )
    return ForTheBlock(policy, starting, score, tuple(dropped), refusal)


def _trained(case: Case, starting: Score) -> Record:
    trials, points = case.trials, len(case.trials.linear.slope)
    limits = np.full(points, trials.aims.max_sensitivity)
    bounds = bounds_for(case, limits, is_sound(starting, case.uncertainty))
    if case.loop["policy"]["learned"]:  # no probation follows, so they stay near what has run
        trials.use(case.loop["policy"])
        most = np.minimum(bounds.most, SMALL_STEP * trials.frozen(ERRORS)[0].max(axis=0))
        bounds = replace(bounds, most=most, least=np.minimum(bounds.least, most / 1.2))
    values = None
    for _ in range(ROUNDS):
        policy, values = train(trials, bounds, values)
    return policy
