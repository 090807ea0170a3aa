"""The simplest process model that a record supports, checked against the plainest fit.

Modelling the disturbances keeps loads and feedback from biasing a model. It also lets a wrong
model pass its errors off as a load. So a model counts only if it reproduces the record in a
free run about as well as one lag and a dead time do, and agrees with them on sign and size.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pidnn.diagnose.oscillation import persistence
from pidnn.identify.low_order.likelihood import FIRST_MOVE, Likelihood
from pidnn.identify.low_order.model import ProcessModel
from pidnn.identify.low_order.record import LoopRecord
from pidnn.identify.low_order.search import Estimate, Search
from pidnn.identify.low_order.uncertainty import draw_models
from pidnn.nn.jit import Floats

FIRST_ROWS = 800  # the search starts on block means of about this many rows
ROWS_IN_DEAD_TIME = 8  # blocks any longer would blur the dead time
WORTH_A_PARAMETER = 0.03  # the share of the error that one more parameter must remove
LEVELS_OFF = 10.0  # deviance by which a pv must be seen to level off, or it is an integrator
ROUGH_SIZE = 1.6  # times the plain fit's response, or that over this
MISFIT_FACTOR, MISFIT_SLACK = 1.5, 0.08  # on the share of the variance that the plain fit leaves
NEAR_PERFECT = 0.02  # a plain fit that leaves no more stands against any likelier model
STRAIGHT = 1.5  # times the misfit of a response that levels off
WIDEST_GAIN = 3.0  # the top of the gain's interval over its bottom, if the gain is to be known
LEAST_GAIN_ERROR = 0.005
FEWEST_BEFORE, SEEN_TO_MOVE = 6, 0.1  # readings before the first move; of the spread
DRAWS = 40
FIELDS = ("gain", "dead_time", "lag", "inertia", "third_lag", "lead")


@dataclass(frozen=True)
class ProcessFit:
    model: ProcessModel
    others: tuple[ProcessModel, ...]  # from each other input to the pv
    plain: ProcessModel  # one lag and a dead time, by the least error in a free run
    confirmed: bool  # whether the model agrees with it
    plausible: tuple[ProcessModel, ...]  # drawn from the estimate's uncertainty
    rivals: tuple[ProcessModel, ...]  # of other shapes, which fit as well
    intervals: dict[str, tuple[float, float]]
    explained: float  # the share of the pv's variance that the free run explains
    evidence: float  # twice the log likelihood ratio against "the output does nothing"
    noise: float  # the pv's unpredictable part, as a standard deviation
    resolution: float  # seconds between the rows that were fitted
    times: Floats  # of those rows, from the start of the record; NaN between runs
    measured: Floats
    fitted: Floats

    def interval(self, name: str) -> tuple[float, float]:
        """About 95 % confidence for one of the model's fields."""
        return self.intervals[name]

    @property
    def gain_is_known(self) -> bool:
        low, high = sorted(it * math.copysign(1, self.model.gain) for it in self.interval("gain"))
        return high < WIDEST_GAIN * low


def fit_process(record: LoopRecord) -> ProcessFit:
    """An output is held from its row to the next, so that row's pv was read before it acted."""
    stride = math.ceil(max(len(run.y) for run in record.runs) / FIRST_ROWS)
    earlier: list[ProcessModel] = []
    while True:
        contest = _Contest(Likelihood(record, stride), earlier)
        best, confirmed = contest.winner(contest.estimates)
        time_constant, dead_time = best.model.first_order()
        finest = max(dead_time, time_constant / 50) / ROWS_IN_DEAD_TIME
        if stride == 1 or (record.period * stride <= finest and contest.misfit(best) < 0.5):
            break
        earlier = [best.model]
        stride = max(1, stride // 8, min(stride // 2, int(finest / record.period)))
    fit = contest.describe(best, confirmed, record.period)
    if not (fit.gain_is_known or best.model.integrating):
        # The pv may level off, but too late for the record to say where.
        ramp, confirmed = contest.winner([it for it in contest.estimates if it.model.integrating])
        if confirmed and contest.price(ramp) < contest.price(best) + contest.worth:
            return contest.describe(ramp, confirmed, record.period)
    return fit


def plain_misfit(record: LoopRecord) -> float:
    """The share of the pv's variance that first-order responses to its inputs leave."""
    stride = math.ceil(max(len(run.y) for run in record.runs) / FIRST_ROWS)
    likelihood = Likelihood(record, stride)
    fits = [Search(likelihood).plain(False, integrating, []) for integrating in (False, True)]
    return min(_misfit(likelihood, it, False) for it in fits)


def _misfit(likelihood: Likelihood, estimate: Estimate, by_changes: bool) -> float:
    """An integrator sums every load, so it may be judged by the pv's changes."""
    errors, pv = likelihood.free_run_errors(estimate.hypothesis, estimate.gains), likelihood.pv
    share = float(np.nanmean(errors**2) / (likelihood.spread**2 + 1e-300))
    ahead = max(1, len(pv) // 20)
    missed, moved = (np.nansum((it[ahead:] - it[:-ahead]) ** 2) for it in (errors, pv))
    return min(share, float(missed / moved)) if by_changes and moved else share


def _may_start_moving(likelihood: Likelihood) -> bool:
    """Before one move, the pv must be seen to move. Else its start could stand in for any gain."""
    output, quiet = likelihood.inputs[0], likelihood.quiet[0]
    before = likelihood.pv[:quiet][likelihood.known[:quiet]]
    if _moves_again(output, quiet):
        return True
    if len(before) < FEWEST_BEFORE:
        return False
    thirds = [it.mean() for it in np.array_split(before, 3)]
    noise = np.diff(before, 2).std() / math.sqrt(2 * len(before))
    return bool(np.ptp(thirds) > max(4 * noise, SEEN_TO_MOVE * likelihood.spread))


def _moves_again(output: Floats, quiet: int) -> bool:
    later = output[quiet + len(output) // 50 :]
    return bool(len(later) and np.ptp(later) > FIRST_MOVE * np.ptp(output))


def _burden(plain: Estimate) -> float:
    """By how much a plain fit must beat one that levels off and starts at rest."""
    return float(2 ** (plain.model.integrating + (not plain.hypothesis.at_rest)))


class _Contest:
    """Every shape, fitted to the record at one resolution."""

    def __init__(self, likelihood: Likelihood, earlier: list[ProcessModel]) -> None:
        self._likelihood, self._search = likelihood, (search := Search(likelihood))
        self.worth = max(WORTH_A_PARAMETER * likelihood.rows, math.log(likelihood.rows))
        output = likelihood.inputs[0]
        self._one_move = not _moves_again(output, likelihood.quiet[0])
        starts = (True, False) if _may_start_moving(likelihood) else (True,)
        plains = [search.plain(rest, ramp, earlier) for ramp in (False, True) for rest in starts]
        self.plain = min(plains, key=lambda it: _misfit(likelihood, it, False) * _burden(it))
        # How long the output usually stays where it is put.
        moves = np.count_nonzero(np.abs(np.diff(output)) > np.ptp(output) / 1000)
        held = max(3 * persistence(output - output.mean(), 0.0), len(output) / (moves + 1))
        self._horizon = min(held * likelihood.step, likelihood.span)

        simple = [search.disturbed(it, earlier) for it in plains]
        firsts, ramps = simple[: len(starts)], simple[len(starts) :]
        seconds = [search.second_order(it, earlier) for it in firsts]
        first, second = min(zip(firsts, seconds, strict=True), key=lambda it: self.price(it[1]))
        ramp = search.with_lead(min(ramps, key=self.price))
        self.estimates = [*simple, *seconds, *search.richer(first, second), ramp]
        # The plain fit itself, among the disturbances that it leaves.
        near = simple[plains.index(self.plain)].hypothesis.disturbance
        kept = search.estimate(replace(self.plain.hypothesis, disturbance=near))
        self.estimates.append(replace(kept, gains=self.plain.gains))

    def price(self, estimate: Estimate) -> float:
        """The deviance, and what its parameters must earn."""
        model = estimate.model
        # A very slow inverse response is a drift in disguise, and a lead on a resonance is a
        # limit cycle: either would turn the loop's sign or phase around.
        if model.lead < -self._likelihood.span / 12 or (model.lead > 0 and model.damping < 1):
            return math.inf
        size = bool(model.inertia) + bool(model.third_lag) / 2 + 2 * bool(model.lead)
        size += not estimate.hypothesis.at_rest
        return estimate.deviance + self.worth * size + LEVELS_OFF * (not model.integrating)

    def misfit(self, estimate: Estimate) -> float:
        return _misfit(self._likelihood, estimate, estimate.model.integrating)

    def agrees(self, estimate: Estimate) -> bool:
        model, plain = estimate.model, self.plain.model
        time = np.array([max(self._horizon, 4 * plain.first_order()[1], self._likelihood.step)])
        size = float(model.step_response(time)[0] / (plain.step_response(time)[0] or math.nan))
        allowed = MISFIT_FACTOR * _misfit(self._likelihood, self.plain, model.integrating)
        if model.integrating and self._one_move:  # then only a straight ramp shows an integrator
            bent = min(self.misfit(it) for it in self.estimates if not it.model.integrating)
            if _misfit(self._likelihood, estimate, False) > STRAIGHT * bent + 1e-6:
                return False
        return (
            model.gain * plain.gain > 0
            and 1 / ROUGH_SIZE < size < ROUGH_SIZE
            and self.misfit(estimate) < allowed + MISFIT_SLACK
        )

    def winner(self, estimates: list[Estimate]) -> tuple[Estimate, bool]:
        """The cheapest that agrees with the plain fit; or else the cheapest, and False."""
        ranked = sorted(estimates, key=self.price)
        # One that explains little in a free run has only found that the pv is smooth.
        rival = next((it for it in ranked if self.misfit(it) < 0.5), ranked[0])
        for estimate in filter(self.agrees, ranked):
            close = self.price(estimate) < self.price(rival) + self.worth
            if close or self.misfit(estimate) < NEAR_PERFECT:
                return estimate, True
        return rival, False

    def describe(self, best: Estimate, confirmed: bool, period: float) -> ProcessFit:
        likelihood, model = self._likelihood, best.model
        close = [
            it
            for it in self.estimates[:-1]
            if it is not best and it.deviance < best.deviance + 4 and not it.model.lead
        ]
        drawn = draw_models(likelihood, best)
        intervals = {name: _interval(name, model, drawn) for name in FIELDS}
        alike = [it for it in close if it.model.integrating == model.integrating]
        if rival := min(filter(self.agrees, alike), key=self.price, default=None):
            ends = [*intervals["gain"], *_interval("gain", model, draw_models(likelihood, rival))]
            intervals["gain"] = min(ends), max(ends)
        # Rounding can shift each level of the pv, however long that level is held.
        shifted = likelihood.resolution / 2 / np.ptp(likelihood.pv[likelihood.known])
        blur = abs(model.gain) * max(LEAST_GAIN_ERROR, shifted)
        intervals["gain"] = intervals["gain"][0] - blur, intervals["gain"][1] + blur

        low, high = intervals["dead_time"]  # a move is only known to lie between two rows
        intervals["dead_time"] = max(0.0, low - period), high + period

        found = likelihood.explain(best.hypothesis)
        errors = likelihood.free_run_errors(best.hypothesis, best.gains)
        idle = likelihood.free_run_errors(best.hypothesis, best.gains * (best.gains != model.gain))
        helps = model.integrating or np.nansum(errors**2) < np.nansum(idle**2)
        surprises = found.residuals[: len(errors)][likelihood.known]
        read, breaks = likelihood.known, np.cumsum(likelihood.known)[likelihood.edges[1:-1] - 1]
        return ProcessFit(
            model=model,
            others=tuple(
                replace(it, gain=float(gain))
                for it, gain in zip(best.hypothesis.others, best.gains[1:], strict=True)
            ),
            plain=self.plain.model,
            confirmed=confirmed,
            plausible=tuple(drawn[:: len(drawn) // DRAWS][:DRAWS]),
            rivals=tuple(it.model for it in close),
            intervals=intervals,
            explained=1 - self.misfit(best) if helps else 0.0,
            evidence=self._search.undriven(best).deviance - best.deviance,
            noise=float(surprises.std() * math.sqrt(likelihood.step / period)),
            resolution=likelihood.step,
            times=np.insert(likelihood.times[read], breaks, np.nan),
            measured=np.insert(likelihood.pv[read], breaks, np.nan),
            fitted=np.insert((likelihood.pv - errors)[read], breaks, np.nan),
        )


def _interval(name: str, model: ProcessModel, drawn: list[ProcessModel]) -> tuple[float, float]:
    low, high = np.quantile([getattr(it, name) for it in drawn], [0.025, 0.975]).tolist()
    return min(low, getattr(model, name)), max(high, getattr(model, name))
