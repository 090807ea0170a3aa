"""One learning job: new windows in, a verdict out. A pure function, for any executor."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pidnn.control.loop import new_loops, starting_policy
from pidnn.control.records import KP, ROW, Records
from pidnn.control.settings import LoopSettings
from pidnn.diagnose.oscillation import persistence
from pidnn.diagnose.recording import Cause
from pidnn.learn.aims import Aims
from pidnn.learn.case import Case, Proposal, allowance_for, is_detuned, is_sound
from pidnn.learn.coupling import PlantRow, plant_row
from pidnn.learn.decisions import Decision, Effect, Kind
from pidnn.learn.diagnosis import incurable_cause
from pidnn.learn.evidence import Failure
from pidnn.learn.hunting import Pulses, plan_pulses
from pidnn.learn.nni import fitting
from pidnn.learn.nni.network import Nni, forget, named
from pidnn.learn.nni.uncertainty import uncertainty
from pidnn.learn.record import Window, pv_range, worth_keeping
from pidnn.learn.signals import effects_of, find_echoes, without_signals
from pidnn.learn.strategies import propose
from pidnn.learn.trials import Trials
from pidnn.nn.jit import Floats, Record

SURPRISE = 2.0  # misfit of a new window, over what the model expects: the plant may have changed
NEW_GROUND = 0.02  # of the span, past the range that the model has seen
LONGEST_WAIT = 6  # informative windows between two fits, while nothing changes
GOOD_PROGRESS = 0.08  # of the cost; after such a gain the next fit comes soon
FRESH_STARTS = (2, 4, 9)  # informative windows at which the fit starts again from nothing
# The plant's self-regulation over the feedback: below the first there is none, until the second.
INTEGRATING, SELF_REGULATING = 0.15, 0.4
SURE_AT_ONCE = 0.1  # the uncertainty at which even a first model is used
SAYS_NOTHING = 0.8  # so unsure a model cannot show that a plant regulates itself after all
KNOWS_BACKLASH = 0.4  # above this uncertainty, backlash may stand for a lag in the fit
FEW_WINDOWS, FEW_ERRORS = 6, 3
UNSURE = 0.15  # above this uncertainty, the fit also tries other dead times


@dataclass(frozen=True)
class Knowledge:
    """What has been learned of a loop's plant, and from what."""

    windows: tuple[Window, ...] = ()
    nni: Nni | None = None
    uncertainty: float = math.inf
    backlash: float = 0.0  # that the valve surely has
    trained: Floats | None = None  # where the next training starts
    seen: int = 0  # informative windows so far
    fitted_at: int = 0  # that count, at the last fit
    integrates: bool = False
    echoes: frozenset[int] = frozenset()  # signals that the loop's own output moves
    pulses: Pulses = Pulses()  # noqa: RUF009 (it is frozen)
    effects: tuple[Effect, ...] = ()
    wait: int = 1  # of them, until the next
    cycling: frozenset[int] = frozenset()  # the windows that a cycle from outside fills

    @property
    def usable(self) -> tuple[Window, ...]:
        """An echo would close a second loop, so neither the model nor the gains see it."""
        return tuple(without_signals(it, self.echoes) for it in self.windows)


@dataclass(frozen=True)
class Request:
    loop: Records  # a copy of the loop's record
    knowledge: Knowledge
    windows: tuple[Window, ...]
    aims: Aims
    on_probation: bool = False  # the gains that run must be measured first
    failure: Failure | None = None
    seed: bool = False  # the windows are another model's, and prove nothing
    urgency: float = 0.0  # seconds by which it may jump a queue


@dataclass(frozen=True)
class Verdict:
    knowledge: Knowledge
    proposal: Proposal | None = None  # none if the windows were only filed
    model_error: float = math.nan
    checked: tuple[Window, Floats] | None = None  # and its pv, as the model predicted it unseen
    noise: float = 0.0
    response: float = 0.0  # the plant's dead time and lags, in periods
    allowance: float = 1.0  # by which the starting gains may have become worse than was measured
    cycle_from_outside: bool = False  # in the newest window, which is therefore left out
    remark: Decision | None = None  # why nothing is proposed
    plant: PlantRow | None = None  # for the loops that it is coupled to
    stiffness: float = 0.0  # the kp of tight control on the model, which says if it has changed


def _file(knowledge: Knowledge, window: Window) -> tuple[Verdict, bool]:
    """Test the model on a window that it has not seen, and keep it. True if it was a surprise."""
    windows, nni = (*knowledge.windows, window), knowledge.nni
    knowledge = replace(knowledge, seen=knowledge.seen + window.is_informative)
    verdict, surprise = Verdict(knowledge), False
    if nni is not None:
        by_signal = named(nni.weights)["by_signal"]
        condition = nni.conditions[-1] + by_signal @ (window.signals - windows[-2].signals)
        if window.is_informative:
            predicted, misfit = fitting.forecast(nni, condition, window)
            missed = (window.rows["pv"] - predicted)[window.start :]
            error = math.sqrt(max(0.0, np.mean(missed**2) - window.noise**2 / window.dt))
            verdict = Verdict(
                knowledge, None, error / float(np.ptp(window.own["pv"])), (window, predicted)
            )
            (low, high), (least, most) = pv_range(knowledge.windows), pv_range((window,))
            surprise = not misfit < SURPRISE or window.changed
            if surprise:
                before, condition = condition, fitting.find_condition(nni, window, condition)
                if fitting.is_cycle_from_outside(nni, window, before, condition):
                    return replace(verdict, cycle_from_outside=True), False
            surprise |= max(low - least, most - high) > NEW_GROUND + 0.1 * (high - low)
        nni = replace(nni, conditions=np.vstack([nni.conditions, condition]))
    kept = worth_keeping(windows)
    nni = nni and replace(nni, conditions=nni.conditions[kept])
    knowledge = replace(knowledge, windows=tuple(windows[i] for i in kept), nni=nni)
    return replace(verdict, knowledge=knowledge), surprise


def _refit(knowledge: Knowledge, loop: Record, surprised: bool) -> Knowledge:
    gains, detuned = loop["setup"]["start"], is_detuned(loop)
    echoes = find_echoes(knowledge.windows, loop["setup"]["first_neighbour"], knowledge.echoes)
    knowledge = replace(
        knowledge, echoes=echoes, nni=knowledge.nni and forget(knowledge.nni, echoes)
    )
    windows = knowledge.usable
    afresh = any(knowledge.fitted_at < count <= knowledge.seen for count in FRESH_STARTS)
    likely = fitting.fit(
        windows, knowledge.nni, afresh, knowledge.uncertainty > UNSURE, detuned, surprised, gains
    )
    doubt = uncertainty(likely, windows)
    unsure, holding = doubt.share, doubt.least_holding
    # Tight control hides a plant's self-regulation, so it cannot show that there is none.
    hidden = loop["policy"]["learned"] and not knowledge.integrates
    least = (SELF_REGULATING if knowledge.integrates else INTEGRATING) * gains[KP]
    if not knowledge.integrates or unsure < SAYS_NOTHING:
        knowledge = replace(knowledge, integrates=bool(holding < least and not hidden))
    if knowledge.seen < FEW_WINDOWS and unsure > UNSURE:
        unsure *= 2  # a few upsets can be explained in ways that the covariance does not show
    backlash = doubt.least_backlash if unsure < KNOWS_BACKLASH else 0.0
    return replace(
        knowledge, nni=likely[0], uncertainty=unsure, backlash=backlash, fitted_at=knowledge.seen
    )


def _error_time(windows: tuple[Window, ...]) -> float:
    """How long the error lasted in the newest windows, in periods. 0 until there are enough."""
    some = [it for it in windows if it.is_informative][-FEW_ERRORS:]
    times = [
        it.dt * persistence(it.own["target"] - it.own["pv"], it.noise / it.dt**0.5) for it in some
    ]
    return float(np.median(times)) if len(some) == FEW_ERRORS else 0.0


def _without_cycle(knowledge: Knowledge) -> Knowledge:
    """Once it is over. A model of those windows would be one of the controller."""
    *older, newest = range(len(knowledge.windows))
    kept = [*(i for i in older if knowledge.windows[i].number not in knowledge.cycling), newest]
    nni = knowledge.nni and replace(knowledge.nni, conditions=knowledge.nni.conditions[kept])
    windows = tuple(knowledge.windows[i] for i in kept)
    return replace(knowledge, windows=windows, nni=nni, cycling=frozenset())


def learn(request: Request) -> Verdict:
    with np.errstate(all="ignore"):  # trial weights may overflow, and are then refused
        return _learn(request)


def _learn(request: Request) -> Verdict:
    verdict, urgent, loop = Verdict(request.knowledge), request.seed, request.loop[0]
    for window in request.windows:
        filed, surprise = _file(verdict.knowledge, window)
        verdict = filed if window.is_informative else replace(verdict, knowledge=filed.knowledge)
        urgent |= surprise
    knowledge = verdict.knowledge
    due = knowledge.seen - knowledge.fitted_at >= knowledge.wait and not request.on_probation
    if verdict.cycle_from_outside:
        return verdict
    if not (urgent or due) or not any(window.is_informative for window in knowledge.windows):
        return verdict
    cause, shown_by = incurable_cause(knowledge.windows, bool(knowledge.cycling))
    # A cycle that is measured is for the feedforward to cancel, and a probe shows the plant.
    shown = loop["setup"]["signal_count"] or request.aims.probes or request.seed
    if cause is Cause.EXTERNAL and not shown:
        text = "The gains stay: the pv oscillates from outside, and no gains can cure that."
        told = None if knowledge.cycling else Decision(Kind.WAITING, text)
        present = {it.number for it in knowledge.windows}
        knowledge = replace(knowledge, cycling=(knowledge.cycling | shown_by) & present)
        return replace(verdict, knowledge=knowledge, remark=told)
    if knowledge.cycling:
        knowledge = _without_cycle(knowledge)
        if not any(window.is_informative for window in knowledge.windows):
            return replace(verdict, knowledge=knowledge)
    first, knowledge = knowledge.nni is None, _refit(knowledge, loop, urgent)
    nni = knowledge.nni
    assert nni is not None
    trials = Trials(
        request.loop,
        nni,
        knowledge.usable,
        knowledge.uncertainty,
        request.aims,
        knowledge.backlash,
    )
    stiffness = trials.stiffness
    pulses, running = Pulses(), loop["policy"]["pulse"] > 0
    if request.aims.pulses:
        pulses = plan_pulses(knowledge.pulses, trials, knowledge.windows, running)
    if pulses.size:
        trials.use_pulses(pulses.size)
    knowledge = replace(knowledge, pulses=pulses)
    stands = request.failure and request.failure.stands(stiffness, knowledge.uncertainty)
    failure = request.failure if stands else None
    if request.seed or (first and knowledge.uncertainty > SURE_AT_ONCE):
        text = f"{'The model was seeded' if request.seed else 'A first model was fitted'}."
        proposal = Proposal(
            Decision(Kind.WAITING, f"{text} It needs more of the plant's own data.")
        )
    else:
        swing = max(float(np.ptp(window.own["drive"])) for window in knowledge.windows)
        proposal = propose(
            Case(
                trials,
                loop,
                knowledge.uncertainty,
                swing,
                knowledge.trained,
                failure,
                knowledge.integrates,
                _error_time(knowledge.windows),
                knowledge.seen >= FEW_ERRORS,
                sticks=cause is Cause.STICTION,
            )
        )
    starting = trials.score(starting_policy(trials.setup))
    sound = is_sound(starting, knowledge.uncertainty)
    soon = first or urgent or proposal.gain > GOOD_PROGRESS or not sound or is_detuned(loop)
    soon |= pulses.on_trial or (request.aims.pulses and trials.backlash > 0 and not pulses.tries)
    wait = (
        1 + (knowledge.seen > FRESH_STARTS[-1]) if soon else min(knowledge.wait + 2, LONGEST_WAIT)
    )
    trained = knowledge.trained if proposal.trained is None else proposal.trained
    coupled = trials.setup["signal_count"] > trials.setup["first_neighbour"]
    pv = float(np.median(knowledge.windows[-1].own["pv"]))
    effects = effects_of(trials.terms, knowledge.echoes, trials.setup, pv)
    knowledge = replace(knowledge, wait=wait, trained=trained, effects=effects)
    return replace(
        verdict,
        knowledge=knowledge,
        proposal=proposal,
        noise=trials.noise,
        response=trials.response,
        allowance=allowance_for(starting, knowledge.uncertainty),
        stiffness=stiffness,
        plant=plant_row(nni, trials.model[0], trials.linear, trials.setup) if coupled else None,
    )


def warm_up() -> None:
    """Compile or load every kernel of a job, so that the first real one is quick."""
    settings = LoopSettings(period=1, pv_range=(0, 1), output_range=(0, 1), kp=1, ti=5)
    rows = np.zeros(50, ROW)
    rows["target"] = rows["drive"] = 0.4 + 0.05 * (np.arange(50) >= 10)
    rows["pv"] = 0.45 - 0.05 * 0.8 ** np.maximum(np.arange(50) - 11, 0)
    request = Request(new_loops([settings]), Knowledge(), (Window(rows, 1, 0, 1e-3),), Aims())
    learn(replace(request, knowledge=replace(learn(request).knowledge, seen=99)))
