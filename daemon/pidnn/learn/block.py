"""Training for the PLC's controller block, which has a setpoint filter and no reference model."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from pidnn.control.records import Records
from pidnn.learn.aims import Aims
from pidnn.learn.bounds import bounds_for
from pidnn.learn.case import SMALL_STEP, UNSURE, Case, is_sound
from pidnn.learn.evidence import Failure
from pidnn.learn.job import FEW_ERRORS, Knowledge
from pidnn.learn.levels import is_slack_on_purpose
from pidnn.learn.strategies import MIN_GAIN, MS_SLACK, standards
from pidnn.learn.training import ERRORS, train
from pidnn.learn.trials import Score, Trials
from pidnn.nn.jit import Floats, Record

MOST_LOADS = 4  # that the block feeds forward
ROUNDS = 3  # of training; there is time for more than the daemon gives
MOST_LEAD, MOST_KICK = 0.8, 1.25  # of a setpoint change: the quick part, and the whole at first
SLOW_LAG, USUAL_SHARE = 8.0, 2.4  # times the paces that training starts from


@dataclass(frozen=True)
class SetpointFilter:
    """Each part adds its size times a change of setpoint, and fades with its lag in periods."""

    sizes: tuple[float, float]
    lags: tuple[float, float]


NO_FILTER = SetpointFilter((0.0, 0.0), (0.0, 0.0))


@dataclass(frozen=True)
class ForTheBlock:
    policy: Record
    shaping: SetpointFilter
    starting: Score
    score: Score
    dropped: tuple[int, ...]  # signals whose feedforward has no room
    refusal: str = ""


def fed_signals(policy: Record) -> list[int]:
    terms = policy["terms"]
    return [int(it) for it in np.flatnonzero((terms["steady"] != 0) | (terms["prompt"] != 0))]


class _BlockTrials(Trials):
    """The setpoint passes through the filter. The reference model's four paces set it."""

    def __init__(self, *arguments: Any) -> None:
        self._targets: Floats | None = None
        super().__init__(*arguments)

    @property
    def shaping(self) -> SetpointFilter:
        policy = self.policy
        if not policy["learned"]:
            return NO_FILTER
        slow = float(np.clip(USUAL_SHARE * policy["braking"] - 1, -1.0, MOST_KICK - 1))
        quick = min(MOST_LEAD * float(policy["stretch"]), MOST_KICK - 1 - slow)
        lags = SLOW_LAG * float(policy["approach"]), self.response * float(policy["anticipation"])
        return SetpointFilter((slow, quick), lags)

    def run(self) -> Floats:
        if self._targets is None:
            self._targets = self._script["target"].copy()
        shaping, targets = self.shaping, self._targets.copy()
        for first, end in self._starts[["first", "end"]].tolist():
            changes = np.diff(targets[first:end], prepend=targets[first])
            for size, lag in zip(shaping.sizes, shaping.lags, strict=True) if changes.any() else ():
                fading = [1.0, -lag / (lag + self.dt)]
                targets[first:end] += scipy.signal.lfilter([size], fading, changes)
        self._script["target"] = targets
        return super().run()


def train_for_block(
    loops: Records, knowledge: Knowledge, aims: Aims, failure: Failure | None
) -> ForTheBlock:
    """`loops` holds the gains that have proved themselves, or else the starting ones."""
    assert knowledge.nni is not None
    loops, doubt = loops.copy(), knowledge.uncertainty
    proven = loops[0]["policy"]
    proven["follows"], proven["pulse"], proven["sure_backlash"] = False, 0.0, 0.0
    aims = replace(aims, strategy="control", follows=False, pulses=False)
    trials = _BlockTrials(loops, knowledge.nni, knowledge.usable, doubt, aims)
    terms = trials.terms
    sizes = np.maximum(abs(terms["steady"]), abs(terms["prompt"])) * (terms["high"] - terms["low"])
    dropped = [it for it in np.argsort(-sizes)[MOST_LOADS:].tolist() if sizes[it]]
    terms[dropped] = proven["terms"][dropped] = 0
    proven["terms"][fed_signals(proven)[MOST_LOADS:]] = 0
    may_feed = knowledge.seen >= FEW_ERRORS
    case = Case(trials, loops[0], doubt, 0.0, None, failure, knowledge.integrates, 0.0, may_feed)
    starting, _ = standards(case)
    smooths = aims.objective == "averaging" or is_slack_on_purpose(case)
    # A buffer's gains are not meant to be tight, and a group was checked only as it ran.
    keeps = smooths or trials.setup["signal_count"] > trials.setup["first_neighbour"]
    candidates = [_with_best_filter(trials, proven)] if proven["learned"] else []
    if not keeps and (proven["learned"] or doubt < UNSURE):
        candidates.append(_trained(case, starting))
    scores = [trials.score(it) for it in candidates]
    # Gains that ran on the plant need no margin on the model, beyond what they had.
    limit = max([MS_SLACK * aims.max_sensitivity, *(it.sensitivity for it in scores[:-1])])
    sound = [i for i, it in enumerate(scores) if it.sensitivity <= limit or keeps]
    if not sound:
        why = "its model is still too unsure" if not keeps else "it has no proven gains"
        why = "no gains with enough margin were found" if scores else f"{why}. Let it learn longer"
        return ForTheBlock(proven, NO_FILTER, starting, starting, (), why)
    best = min(sound, key=lambda it: scores[it].cost)
    policy, score = candidates[best], scores[best]
    trials.use(policy)
    ratios = score.error / starting.error, score.travel / starting.travel
    refusal = ""
    if not (ratios[smooths] < 1 - MIN_GAIN and (smooths or score.cost < starting.cost)):
        refusal = (
            "on the PLC it would be no better than its starting gains, with "
            "{:.2f} times their error and {:.2f} times their travel".format(*ratios)
        )
    return ForTheBlock(policy, trials.shaping, starting, score, tuple(dropped), refusal)


def _with_best_filter(trials: _BlockTrials, proven: Record) -> Record:
    policies = []
    for share, lag in itertools.product((0.3, 0.6, 0.8, 1.0), (1, 2, 4, 8)):
        policies.append(policy := np.array([proven])[0])
        policy["braking"], policy["approach"] = share / USUAL_SHARE, lag * trials.response / SLOW_LAG
        policy["stretch"] = 0.0
    return min(policies, key=lambda it: trials.score(it).cost)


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
