"""One identification, on scaled runs: hold the contests, then choose and polish the winners."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pidnn.identify.auto.baseline import Baseline
from pidnn.identify.auto.blending import Shares, best_single, blend
from pidnn.identify.auto.contest import FOLDS, Candidate, Contest, held_back
from pidnn.identify.auto.evolution import NEW_STARTS, RETRAINING, Record, Search
from pidnn.identify.auto.families import Choices, FamilyFit
from pidnn.identify.budget import Budget
from pidnn.identify.dataset import Dataset
from pidnn.identify.ehh import ehh_seconds, fit_ehh
from pidnn.identify.ensemble.member import Member
from pidnn.identify.growth import MOVES
from pidnn.identify.lagged import LaggedModel, Lags
from pidnn.identify.pruning import PruningCurve, pruning_curve
from pidnn.identify.records import (
    Run,
    busiest,
)
from pidnn.identify.shooting import Fit, Shooter
from pidnn.nn.jit import Floats

SEARCH_ROWS = 8000  # a longer record is searched in part, and the winners are then fitted on more
POLISH_ROWS = 40_000
SHORT_RECORD = 2600  # cells of output; with fewer, each quarter is held back in its turn
EHH_SHARE, EHH_LATER_NODES, EHH_ROWS_FOR_A_NODE = 0.08, 8, 10  # the first is of the budget
SEARCHES: dict[str, tuple[str, ...]] = {
    "auto": (*MOVES, *NEW_STARTS),
    "linear": ("extra state", "extra taps"),
    "state-space": ("perceptron", "extra state"),
    "hammerstein": ("input curve",),
    "wiener": ("output limit", "output curve", "random start"),
    "wiener-hammerstein": ("inner curve", "corner"),
}


@dataclass(frozen=True)
class Found:
    members: list[Member]
    fallback: list[Member]
    error: Floats
    linear_error: Floats
    tried: int
    pruning: PruningCurve | None
    predictor: LaggedModel | None = None


@dataclass(frozen=True)
class Job:
    runs: list[Run]
    choices: Choices
    budget: Budget
    rng: np.random.Generator
    progress: Callable[[float, str], None] | None

    def search(self, family: str) -> Found:
        data = self._part(SEARCH_ROWS)
        outputs = data.y.shape[1]
        # Each output is modelled alone, and all of them together with shared states.
        groups = list(dict.fromkeys([*((i,) for i in range(outputs)), tuple(range(outputs))]))
        folds = [
            [
                Contest(Shooter(data.only(group), self.budget), held_back(data, fold), group)
                for group in groups
            ]
            for fold in range(FOLDS if data.y.size < SHORT_RECORD and outputs < 5 else 1)
        ]
        contests, record, searches = [c for fold in folds for c in fold], Record(), []
        for i, contest in enumerate(contests):
            self._tell("linear models")
            baseline = Baseline(contest, self.rng, self.choices.delays)
            baseline.enter_arx()
            bases = baseline.enter_state_space(until=0.35 * (i + 1) / len(contests))
            record.tried += len(contest.candidates)
            searches.append(
                Search(
                    contest, bases, baseline.delays, SEARCHES[family] + RETRAINING, record, self.rng
                )
            )
            if family == "auto" and len(contest.outputs) > 1:
                self._tell("EHH network")
                _enter_ehh(contest, baseline.delays, EHH_SHARE * self.budget.seconds / len(folds))
                record.tried += 1
        spent = np.zeros(len(searches))
        sizes = np.array([max(1, len(c.outputs) / 2) for c in contests])
        while self.budget.used < (0.9 if len(folds) > 1 else 0.85):
            turn, before = int(np.argmin(spent / sizes)), self.budget.work
            searches[turn].step()
            spent[turn] += self.budget.work - before
            self._tell(min(contests[0].candidates, key=lambda c: c.score).name)
        return self._conclude(folds, record.tried, hedge=family in ("auto", "linear"))

    def _conclude(self, folds: list[list[Contest]], tried: int, hedge: bool) -> Found:
        contests, outputs = [c for fold in folds for c in fold], len(folds[0][-1].outputs)
        shares, error = blend(folds, outputs, hedge)
        linear = [best_single(fold, outputs, lambda c: c.linear) for fold in folds]
        owner = {candidate: contest for contest in contests for candidate in contest.candidates}
        curve = None
        if leader := next((c for c in shares if c.refit is None), None):
            self._tell("pruning")
            until = self.budget.used + 0.03
            curve = pruning_curve(leader.fit, owner[leader].shooter, owner[leader].rows, until)
        self._tell("fitting on all rows")
        more = self._part(POLISH_ROWS)
        members = [self._member(c, share, owner[c], more) for c, share in shares.items()]
        linear_error = np.sqrt(np.mean([errors**2 for _, errors in linear], axis=0))
        return Found(members, _as_they_are(linear[0][0], owner), error, linear_error, tried, curve)

    def fit_family(self, family: str) -> Found:
        data = self._part(SEARCH_ROWS)
        outputs = tuple(range(data.y.shape[1]))
        contest = Contest(Shooter(data, self.budget), held_back(data, 0), outputs)
        Baseline(contest, self.rng, self.choices.delays).enter_arx()
        spare, linear_error = best_single([contest], len(outputs), lambda c: c.linear)
        outcome = FamilyFit(family, contest, self.choices, self.rng).run(self._tell)
        fit = outcome.model.as_fit(data)
        member = Member.of(outcome.name, fit, contest.shooter, outputs, np.ones(len(outputs)))
        fallback = _as_they_are(spare, dict.fromkeys(spare, contest))
        return Found(
            [member],
            fallback,
            outcome.held_back_error,
            linear_error,
            outcome.tried,
            outcome.pruning,
            outcome.model,
        )

    def _tell(self, what: str) -> None:
        if self.progress:
            self.progress(min(self.budget.used, 1.0), what)

    def _part(self, rows: int) -> Dataset:
        total = sum(len(run.y) for run in self.runs)
        return Dataset.joined(
            busiest(self.runs, rows if total > 1.3 * rows else total, 10, most=60)
        )

    def _member(
        self, candidate: Candidate, shares: Floats, contest: Contest, more: Dataset
    ) -> Member:
        """A winner, trained a little further on the rows that it has not seen."""
        member = Member.of(
            candidate.name, candidate.fit, contest.shooter, candidate.outputs, shares
        )
        if self.budget.used >= 1 and candidate.refit is None:
            return member
        wider, every = contest.shooter, np.ones(len(more), bool)
        if len(more) != len(contest.data):
            wider = Shooter(more.only(candidate.outputs), self.budget)
            wider.settled = more.age >= (~contest.shooter.settled).sum() // len(contest.data.firsts)
        if candidate.refit:
            fit = candidate.refit(wider.data)
        else:
            start = (
                candidate.fit
                if wider is contest.shooter
                else _restarted(member, candidate.fit, wider)
            )
            fit = wider.train(start, every, 5, damping=1e-5)
        if wider.error(fit, every) < 2 * candidate.score and contest.stays_bounded(
            fit, candidate.linear
        ):
            return Member.of(candidate.name, fit, wider, candidate.outputs, shares)
        return member


def _enter_ehh(contest: Contest, delays: tuple[int, ...], seconds: float) -> None:
    """The largest network that takes about this long, on as many rows as that allows."""
    data, outputs = contest.data, len(contest.outputs)
    for order in (2, 1):
        nodes = 2 * order * (outputs + len(delays)) + EHH_LATER_NODES
        rows = min(contest.rows.sum(), seconds / ehh_seconds(1, outputs, nodes))
        if rows > EHH_ROWS_FOR_A_NODE * nodes or order == 1:
            break
    if nodes < contest.rows.sum() // 3 and rows > nodes:
        every = math.ceil(contest.rows.sum() / rows)
        used = contest.rows & (np.arange(len(data)) % every == 0)
        lags, rng = Lags(order, order, delays), np.random.default_rng(0)
        model = fit_ehh(data, lags, rng, used, knots=2, nodes=nodes)
        contest.budget.charge(ehh_seconds(used.sum(), outputs, nodes))
        contest.enter(f"EHH({nodes} nodes)", model.as_fit(data), refit=model.as_fit)


def _restarted(member: Member, fit: Fit, shooter: Shooter) -> Fit:
    inputs, times = shooter.inputs(fit.graph), np.arange(10.0)
    starts = [
        member.start(inputs[run], times, shooter.data.y[run][:10])[0] for run in shooter.data.runs
    ]
    return replace(fit, starts=np.array(starts))


def _as_they_are(shares: Shares, owner: dict[Candidate, Contest]) -> list[Member]:
    return [Member.of(c.name, c.fit, owner[c].shooter, c.outputs, own) for c, own in shares.items()]
