"""The one owner of a loop's learning: it sends out jobs, installs what wins and takes it back."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pidnn.control.loop import has_integral, install, output_sums, scaled_gains, starting_policy
from pidnn.control.records import (
    BUFFER_ROWS,
    FIXED,
    MODEL_ERROR,
    NO_RETREAT,
    NOISIER,
    OSCILLATION,
    SEEN_TO_WORK,
)
from pidnn.control.schedule import usual_kp
from pidnn.control.settings import Alarm, LoopSettings, Range
from pidnn.learn import evidence, snapshot
from pidnn.learn.aims import Aims
from pidnn.learn.case import UNSURE, Proposal
from pidnn.learn.coupling import Coupling, Member
from pidnn.learn.decisions import Advice, Decision, GainSet, Kind, State, Status
from pidnn.learn.evidence import Evidence, Failure
from pidnn.learn.job import Knowledge, Request, Verdict, learn
from pidnn.learn.probing import plan_probe
from pidnn.learn.record import RECENT, Cutter, Window, stride_for
from pidnn.learn.seeding import seed_windows
from pidnn.learn.states import RUNS_LEARNED, URGENCY, Event, after
from pidnn.nn.jit import Floats, Record

IDLE_ROWS = BUFFER_ROWS - 64  # leaves room for a caller that is slow to attend
FIRST_RESPONSE = 0.18  # of the loop's time scale: the guess until there is a model
SENSOR_OR_VALVE = int(Alarm.NO_RESPONSE | Alarm.RUNAWAY | Alarm.WRONG_DIRECTION | Alarm.POWER_CUT)
SAME_ADVICE = 0.1  # a PLC that runs gains this near the advice has taken it
CAUSES = {
    OSCILLATION: "The loop began to oscillate",
    MODEL_ERROR: "The plant no longer follows its model",
    NOISIER: "The pv has become much noisier",
}
START_TRIAL = 2  # windows
MOSTLY = 0.25  # gains that began this early in a window are measured by it


@dataclass(frozen=True)
class ModelCheck:
    """The last window and the model's prediction of it, in engineering units."""

    seconds: Floats
    measured: Floats
    predicted: Floats
    output: Floats


class Supervisor:
    """Call `attend` between steps whenever the record's `attention` is set."""

    def __init__(
        self,
        loop: Record,
        settings: LoopSettings,
        executor: Executor,
        advise: bool = False,
        derivative: bool = True,
        sources: tuple[str, ...] = (),
    ) -> None:
        """`sources` says where each signal comes from. What was learned of another is dropped."""
        self._sources = sources
        self._coupled: tuple[Coupling, int] | None = None
        self._loop, self._settings, self._executor = loop, settings, executor
        self._aims, self._setup = Aims.of(settings, advise, derivative), loop["setup"]
        self._recorder, self._rows = loop["recorder"], loop["recorder"]["rows"]
        self._rule = int(self._setup["sensitivity"])
        self._job: Future[Verdict] | None = None
        self._waiting: list[Window] = []
        self._last: Decision | None = None
        self._promotions = 0
        self._forget()
        self._state = State.WAITING
        self._set_frozen(False)
        self._listen()

    def join(self, coupling: Coupling, index: int) -> None:
        """From now on, new gains must keep that group stable too."""
        self._coupled, coupling.members[index] = (coupling, index), Member(self._loop)

    def _forget(self) -> None:
        self._drop_work()
        self._cutter = Cutter(stride_for(FIRST_RESPONSE * self._setup["time_scale"]))
        self._knowledge, self._evidence = Knowledge(), Evidence()
        self._model = Verdict(self._knowledge)  # the last that came with a fit
        self._proven: Record | None = None  # the policy before this one that passed probation
        self._failure: Failure | None = None
        self._first_window = 0  # that the gains which run have had to themselves
        self._trial_ends = 0  # the window until which the starting gains are measured again
        self._chosen_under = 0.0  # the uncertainty when the gains that run were installed
        self._travel = self._model_error = math.nan
        self._retreat_told = False
        self._advice: Advice | None = None
        self.model_check: ModelCheck | None = None

    @property
    def status(self) -> Status:
        state = self._state
        if self._loop["watch"]["retreat"] != NO_RETREAT:
            state = after(state, Event.TRIPPED)
        benefit = self._evidence.ratio(self._evidence.ours)
        figures = self._promotions, self._model_error, benefit, self._advice, self._last
        running = list(GainSet)[self._loop["gain_set"]]
        return Status(
            state, *figures, running, self._knowledge.uncertainty, self._knowledge.effects
        )

    def _happens(self, event: Event) -> None:
        self._state = after(self._state, event)

    def attend(self) -> list[Decision]:
        loop = self._loop
        loop["attention"] = False
        decisions = self._see_retreat()
        retreated = bool(decisions)
        if self._state is State.FROZEN or loop["alarms"] & SENSOR_OR_VALVE:
            self._cutter.forget()
        else:
            for window in self._cutter.feed(self._rows[: self._recorder["count"]]):
                decisions += self._take(window)
        if retreated:
            self._waiting = []  # they show the plant as it was
            if loop["watch"]["retreat"] == NOISIER:
                self._cutter.forget()
            else:
                self._cutter.start_over()
        decisions += self._collect()
        if self._job is None and any(it.is_informative for it in self._waiting):
            self._submit()
            decisions += self._collect()
        self._listen()
        if decisions:
            self._last = decisions[-1]
        return decisions

    def freeze(self) -> Decision:
        """Keep the gains as they are. A retreat is still possible."""
        self._set_frozen(True)
        return self._command("Learning is frozen. The gains stay as they are.")

    def resume(self) -> Decision:
        self._set_frozen(False)
        if self._state is State.FROZEN:
            return self._command("A loop with no integral action cannot learn.")
        return self._command("Learning goes on.")

    def roll_back(self) -> Decision:
        """Return to the last gains that passed probation, or else the starting ones, and freeze."""
        text = self._go_back()
        self._set_frozen(True)
        return self._command(f"{text} Learning is frozen until it is resumed.")

    def reset(self) -> Decision:
        """Return to the starting gains, and forget the model and its history."""
        self._forget()
        self._go_back()
        self._set_frozen(self._state is State.FROZEN)
        return self._command("All that was learned is forgotten. The starting gains run again.")

    def _command(self, text: str) -> Decision:
        self._last = Decision(Kind.COMMAND, text)
        return self._last

    def _set_frozen(self, frozen: bool) -> None:
        frozen = frozen or not has_integral(self._setup)
        self._setup["sensitivity"] = FIXED if frozen else self._rule
        if frozen:
            self._drop_work()
            self._loop["probe"]["size"] = 0.0
            self._happens(Event.FROZEN)
            return
        self._state = State.WAITING if self._knowledge.nni is None else State.LEARNING
        if self._loop["policy"]["learned"]:
            self._state = State.LEARNED if self._evidence.passed else State.PROBATION
        if self._loop["watch"]["retreat"] != NO_RETREAT:
            self._state = State.RETREATED

    def _drop_work(self) -> None:
        job, self._job = self._job, None
        self._waiting = []
        if job is not None:
            job.cancel()

    def running_gains(self, kp: float, ti: float, td: float) -> None:
        """Say which gains the PID that we advise now has. New ones go on probation."""
        gains, policy = scaled_gains(self._setup, kp, ti, td), starting_policy(self._setup)
        policy["output"][:, -1] = output_sums(self._setup, gains)
        if np.allclose(policy["output"], self._loop["policy"]["output"], atol=0.02):
            return
        policy["learned"] = not np.allclose(gains, self._setup["start"], rtol=0.02, atol=0)
        policy["response"], policy["error_spread"] = self._model.response, self._model.noise
        advised = self._advice and (self._advice.kp, self._advice.ti)
        if advised and not np.allclose((kp, ti), advised, rtol=SAME_ADVICE, atol=0):
            self._advice = None  # it was set against the gains that ran before
        self._install(policy, Event.NEW_GAINS if policy["learned"] else Event.BACK_TO_START)
        self._promotions += bool(policy["learned"])

    def seed(self, simulate: Callable[[Floats], Floats], period: float, outputs: Range) -> None:
        """Start an empty NNI from another model. Gains still wait for the plant's own data."""
        if self._knowledge.nni is None and self._state is not State.FROZEN:
            self._waiting = seed_windows(self._setup, simulate, period, outputs)
            self._cutter = Cutter(self._waiting[-1].dt)
            self._cutter.count, self._cutter.changed = len(self._waiting), True
            self._submit(seed=True)

    def snapshot(self) -> dict[str, Any]:
        """All that has been learned, as versioned data that JSON can hold."""
        learned = snapshot.Learned(
            self._knowledge,
            self._loop["policy"],
            self._proven,
            self._evidence,
            self._failure,
            self._state is State.FROZEN and has_integral(self._setup),
            int(self._loop["watch"]["retreat"]),
            self._promotions,
            snapshot.Report(self._model_error, self._advice, self._last),
        )
        return snapshot.encode(
            learned, self._settings, self._aims.strategy == "advice", self._sources
        )

    def restore(self, saved: dict[str, Any]) -> None:
        """Go on from a snapshot. One that is damaged or from another plant changes nothing."""
        learned = snapshot.decode(
            saved, self._settings, self._aims.strategy == "advice", self._sources
        )
        self._forget()
        install(
            self._loop, starting_policy(self._setup) if learned.policy is None else learned.policy
        )
        self._knowledge, self._proven = learned.knowledge, learned.proven
        self._evidence, self._failure = learned.evidence, learned.failure
        self._loop["watch"]["retreat"], self._promotions = learned.retreat, learned.promotions
        if windows := learned.knowledge.windows:
            self._cutter = Cutter(
                stride_for(self._loop["policy"]["response"] or 9 * windows[-1].dt, windows[-1].dt)
            )
            self._cutter.count = windows[-1].number + 1
        self._retreat_told = bool(learned.retreat)
        if learned.promotions:
            self._loop["guard"]["direction"] = SEEN_TO_WORK
        report = learned.report
        self._model_error, self._advice, self._last = report.model_error, report.advice, report.last
        self._set_frozen(learned.frozen)
        self._listen()

    def _listen(self) -> None:
        self._recorder["count"] = 0
        self._recorder["wake_at"] = min(self._cutter.rows_wanted, IDLE_ROWS)

    def _take(self, window: Window) -> list[Decision]:
        """Measure the gains by a window, and keep it for the learner."""
        waiting = self._waiting
        if len(waiting) >= RECENT:  # for a learner that is busy; the quiet ones give way first
            informative = [it.is_informative for it in waiting]
            del waiting[0 if all(informative) else informative.index(False)]
        waiting.append(window)
        if self._settings.probe and self._aims.strategy != "advice":
            size, half = plan_probe(
                self._settings, self._setup, window, self._knowledge, self._model
            )
            self._loop["probe"]["size"], self._loop["probe"]["half_period"] = size, half
        learned = bool(self._loop["policy"]["learned"])
        if self._state is State.RETREATED and not window.is_informative:
            self._loop["policy"]["fallback"] = self._setup["start"]  # it may have been a load
        if learned and self._aims.strategy == "per-sample":
            self._happens(Event.RULE_HAS_LEARNED)
        sums, measured = evidence.measure(window, self._setup), self._evidence
        if sums is None or window.number < self._first_window or self._state is State.RETREATED:
            return []
        measured.noise = max(self._model.noise, window.noise / math.sqrt(window.dt))
        measured.add(sums, learned)
        if self._state not in RUNS_LEARNED:
            return []
        if self._aims.objective == "averaging":
            worse = window.peak_error > evidence.WORSE * self._aims.band
        else:
            worse = measured.is_worse(self._model.allowance)
        if worse:
            return self._fail(f"On the plant the gains had {self._figure(window)}")
        if evidence.is_too_busy(window, self._setup, self._travel):
            return self._fail("At rest the gains moved the output far more than was predicted")
        if self._state is State.PROBATION and measured.has_had_probation:
            measured.passed = True
            self._happens(Event.MEASURED_BETTER)
            text = f"The new gains passed probation, with {self._figure(window)}."
            return [Decision(Kind.CONFIRMED, text)]
        return []

    def _figure(self, window: Window) -> str:
        if self._aims.objective == "averaging":
            return f"a largest error of {window.peak_error * self._settings.pv_span:.3g}"
        return f"{self._evidence.ratio(self._evidence.newest):.2f} times the starting gains' error"

    def _fail(self, why: str) -> list[Decision]:
        self._note_failure(self._evidence.index(self._evidence.newest))
        if self._state is not State.PROBATION or not self._evidence.knows_start:
            self._proven = None
        if self._proven is None:  # the plant may be the cause, so the starting gains are measured
            self._evidence.doubt_start()
            self._trial_ends = self._cutter.count + START_TRIAL
        return [Decision(Kind.ROLLED_BACK, f"{why}. {self._go_back()}"), *self._advise_start()]

    def _note_failure(self, index: float) -> None:
        kp, fed = usual_kp(self._loop), float(self._loop["policy"]["terms"]["prompt"].any())
        self._failure = Failure(kp, self._model.stiffness, self._chosen_under, index, fed)
        if self._job is not None:  # it is about the plant as it was
            self._job.cancel()
            self._job = None

    def _submit(self, seed: bool = False) -> None:
        failure = self._failure
        request = Request(
            np.array([self._loop]),
            self._knowledge,
            tuple(self._waiting),
            self._aims,
            on_probation=self._state is State.PROBATION or self._cutter.count < self._trial_ends,
            failure=None if failure is None or self._evidence.excuses(failure) else failure,
            seed=seed,
            urgency=URGENCY[self._state],
        )
        self._waiting, self._job = [], self._executor.submit(learn, request)
        self._job.add_done_callback(lambda _: self._loop.__setitem__("attention", True))

    def _collect(self) -> list[Decision]:
        if self._job is None or not self._job.done():
            return []
        job, self._job = self._job, None
        self._loop["attention"] = False
        try:
            verdict = job.result()
        except Exception as error:  # whatever became of the learner, control goes on
            return [Decision(Kind.FAILED, f"The learner failed, and the gains stay: {error!r}")]
        self._knowledge = verdict.knowledge
        if verdict.checked is not None:
            self._model_error = verdict.model_error
            self._show(*verdict.checked)
        if verdict.cycle_from_outside and self._state is State.RETREATED:
            if self._failure and not self._failure.fed:  # a false signal would be such a cycle
                self._failure = None
            return [Decision(Kind.KEPT, f"The oscillation comes from outside. {self._go_back()}")]
        if (proposal := verdict.proposal) is None:
            return [verdict.remark] if verdict.remark else []
        self._model, proposal = (
            replace(verdict, checked=None),
            self._for_the_group(proposal, verdict),
        )
        stride = stride_for(verdict.response, self._cutter.dt)
        if stride < self._cutter.dt or verdict.knowledge.uncertainty < UNSURE:
            self._cutter.next_dt = stride
        self._happens(Event.MODEL_FITTED)
        if self._failure and not self._failure.stands(
            verdict.stiffness, self._knowledge.uncertainty
        ):
            self._failure = None
        if proposal.decision.kind in (Kind.ADVISED, Kind.KEPT):
            self._advice = proposal.advice
        if proposal.policy is not None and self._aims.strategy == "per-sample":
            if self._state is State.RETREATED and not self._loop["watch"]["backoff"]:
                self._install(starting_policy(self._setup), Event.BACK_TO_START)
            for name in ("model", "response"):
                self._loop["policy"][name] = proposal.policy[name]
        elif proposal.policy is not None and not proposal.policy["learned"]:
            self._proven = None
            self._go_back()
        elif proposal.policy is not None:
            if self._state is State.LEARNED:
                self._proven = self._loop["policy"].copy()
            self._install(proposal.policy, Event.NEW_GAINS)
            self._travel, self._promotions = proposal.travel, self._promotions + 1
        return [proposal.decision]

    def _for_the_group(self, proposal: Proposal, verdict: Verdict) -> Proposal:
        """It is checked here, against the gains that the others run by now."""
        if self._coupled is None:
            return proposal
        coupling, index = self._coupled
        coupling.members[index] = Member(self._loop, verdict.plant)
        if proposal.policy is None or proposal.decision.kind is not Kind.PROMOTED:
            return proposal
        if (policy := coupling.stable_form(index, proposal.policy)) is None:
            text = "New gains were rejected: the coupled loops would not be stable together."
            return Proposal(Decision(Kind.REJECTED, text))
        return replace(proposal, policy=policy)

    def _install(self, policy: Record, event: Event) -> None:
        install(self._loop, policy)
        self._happens(event)
        self._retreat_told, self._chosen_under = False, self._knowledge.uncertainty
        self._evidence.begin(passed=event is Event.BACK_TO_PREVIOUS)
        self._first_window = self._cutter.count + (self._cutter.progress > MOSTLY)
        self._travel = math.nan

    def _go_back(self) -> str:
        proven, self._proven = self._proven, None
        if proven is None:
            self._install(starting_policy(self._setup), Event.BACK_TO_START)
        else:
            self._install(proven, Event.BACK_TO_PREVIOUS)
        self._evidence.ours = np.zeros_like(self._evidence.ours)
        return f"The {'starting' if proven is None else 'previous'} gains run again."

    def _see_retreat(self) -> list[Decision]:
        """The step has left the learned gains by itself."""
        cause = self._loop["watch"]["retreat"]
        if cause == NO_RETREAT or self._retreat_told:
            return []
        self._retreat_told, self._proven = True, None
        self._happens(Event.TRIPPED)
        self._note_failure(math.inf)
        if cause == NOISIER:  # the gains were not at fault
            self._failure = None
        self._evidence.ours = np.zeros_like(self._evidence.ours)
        text = (
            f"{CAUSES[cause]}. The starting gains, or lower ones, run until there is a new model."
        )
        return [Decision(Kind.RETREATED, text), *self._advise_start()]

    def _advise_start(self) -> list[Decision]:
        if self._aims.strategy != "advice":
            return []
        self._advice = Advice(self._settings.kp, self._settings.ti, self._settings.td, math.nan)
        return [Decision(Kind.ADVISED, "Advised a return to the starting gains.")]

    def _show(self, window: Window, predicted: Floats) -> None:
        setup, rows = self._setup, window.own
        self.model_check = ModelCheck(
            seconds=np.arange(len(rows)) * window.dt * setup["period"],
            measured=setup["pv_zero"] + setup["pv_span"] * rows["pv"],
            predicted=setup["pv_zero"] + setup["pv_span"] * predicted[window.start :],
            output=setup["output_zero"] + setup["output_span"] * rows["drive"],
        )
