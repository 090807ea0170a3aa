"""Scoring a policy on a model: the recent record replayed, steps across the range, and margins."""

import math
from dataclasses import dataclass

import numpy as np

from pidnn.control.loop import starting_policy
from pidnn.control.model import find_condition
from pidnn.control.records import FIRST_SIGNAL, INPUTS, KI, KP, OPERATING_POINT, Records
from pidnn.control.schedule import gains_for
from pidnn.learn.aims import Aims
from pidnn.learn.nni.linearised import Linearised
from pidnn.learn.nni.network import MIN_RANGE, Nni, present_model
from pidnn.learn.record import RECENT, Window, pv_range
from pidnn.learn.scripts import held, replayed, stepped
from pidnn.learn.signals import ideal_terms
from pidnn.nn.jit import Floats, Record
from pidnn.tuning.rollout import CASE, SCRIPT, offline_copy, roll_out

STEPPED_POINTS, CHECKED_POINTS = 6, 13  # across a wide range; a narrow one has a third of them
MOST_UNCERTAINTY = 0.4  # that is designed for; past it only the small steps protect
HIGH_GAIN = 1.5  # over the model's: a change of the plant that must not upset the loop
# Shares of the starting gains' error. The record may lack steps, and the plant may change.
STEPPED_SHARE, HIGH_GAIN_SHARE, LOW_GAIN_SHARE = 0.2, 0.08, 0.3
# A plant that has outgrown its starting gains may go back, as when a vessel is filled again.
OUTGROWN, LOWEST_GAIN = 0.75, 0.4  # the gain that they suit, over the model's
REPLAY, STEPPED, HIGH, LOW = range(4)  # kinds of trial
SAMPLING = 4.0  # periods: a loop that is sampled coarsely is no quicker than this
SAME_NOISE = 2.5  # windows from before the sensor became this much noisier are not replayed
LEAST_BACKLASH = 0.002  # of the drive; less is not worth taking up
PULSE_WAIT = 0.25  # response times
LARGE_ERROR = 50.0  # noise deviations
KNEE = 6  # how sharply the price of wear sets in
WHOLE, AFTER_LOADS, CALM = range(3)  # parts of the trials, in each of which the error has a limit
ERROR, TRAVEL = range(2)
CALM_WEAR = 3.0  # times the usual price of wear: at rest the valve must move for a clear gain
CALM_WINDOWS, UNSEEN = 3, 0.1  # an error of this share of the noise matters to nobody
OVERDRAFT = np.array([6.0, 2.0, 4.0])  # how steeply the cost rises once an allowance is spent


@dataclass(frozen=True)
class Score:
    error: float
    load_error: float  # the part of it that follows the made-up loads
    calm_error: float  # and the part in the calmest windows of the record
    travel: float
    calm_travel: float
    cost: float
    sensitivity: float  # the highest Ms at any operating point and size of error


class Trials:
    """They run whatever `policy` holds at the time, under the loop's own noise and limits."""

    def __init__(
        self,
        loop: Records,
        nni: Nni,
        windows: tuple[Window, ...],
        uncertainty: float,
        aims: Aims,
        backlash: float = 0.0,
    ) -> None:
        self._loop, self.aims = offline_copy(loop), aims
        self.setup, self.policy = self._loop[0]["setup"], self._loop[0]["policy"]
        self.model = present_model(nni, windows[-1])
        self.followed = self.model  # by the reference model
        self.setup["dt"] = self.dt = windows[-1].dt
        self.low, self.high = pv_range(windows)
        self.is_wide = self.high - self.low > MIN_RANGE
        self.signals = np.array([window.signals for window in windows])
        self._margin = min(uncertainty, MOST_UNCERTAINTY)
        self._rng = np.random.default_rng(0)

        self._pvs = self._across(CHECKED_POINTS)
        self._checked = self._cases(len(self._pvs))
        self.linear = Linearised(self.model[0], self._pvs, self._checked["condition"])
        self.response = float(np.median(self.linear.response))
        self.stiffness = 0.5 / float(np.median(self.linear.slope) * self.response)  # a tight kp
        worse = self._checked["condition"].copy()
        worse["gain"] *= 1 + self._margin / 2
        worse["delay"] += self._margin / 2 * self.response
        self.worst = Linearised(self.model[0], self._pvs, worse)
        self.pulse = 0.0
        self.backlash = backlash if backlash > LEAST_BACKLASH else 0.0
        self.price = aims.travel_price * (self.response + SAMPLING)
        self.allowances = np.full(len(OVERDRAFT), math.inf)
        self.terms = ideal_terms(
            nni, windows, self.model[0], self.linear, self.setup["first_neighbour"]
        )
        self.usual_travel = np.full(3, math.inf)  # more than this is wear, which has its own price
        self._plan(nni, windows)

    def _across(self, points: int) -> Floats:
        spare = 0.05 if self.is_wide else 0.25
        shares = np.linspace(spare, 1 - spare, points if self.is_wide else points // 3)
        return self.low + (self.high - self.low) * shares

    def _cases(self, count: int, signals: Floats | None = None) -> Records:
        cases = np.zeros(count, CASE)
        given = self._rng.permutation(self.signals) if signals is None else signals
        cases["signals"] = np.resize(given, cases["signals"].shape)
        for case in cases:
            find_condition(self.model[0], case["signals"], case["condition"])
        return cases

    def _plan(self, nni: Nni, windows: tuple[Window, ...]) -> None:
        least = windows[-1].noise / SAME_NOISE
        recent = [i for i, it in enumerate(windows) if it.dt == self.dt and it.noise > least]
        recent = recent[-RECENT:]
        self.most_noise = max(windows[i].noise for i in recent)
        replays = replayed(nni, windows, recent)
        noises = np.concatenate([it.script["noise"] for it in replays])
        self.noise = max(1.25 * float(np.abs(noises).mean()), windows[-1].noise / self.dt)
        loads = (it.script["load"] + it.script["measured_load"] for it in replays)
        self.load_swing = max(float(np.ptp(it)) for it in loads)
        self._replayed = sum(len(it.script) for it in replays)
        rows = int(np.clip(10 * self.response / self.dt, 40, 150))
        steps = stepped(replays, self._across(STEPPED_POINTS), (self.low, self.high), rows)
        suited = max(self.stiffness / self.setup["start"][KP], LOWEST_GAIN)
        hedges = [held(it) for it in replays[-3:] if suited < OUTGROWN]
        groups = replays, steps, replays[-2:], hedges
        parts = [it for group in groups for it in group]
        kinds = np.repeat([REPLAY, STEPPED, HIGH, LOW], [len(group) for group in groups])
        self._script = np.concatenate([it.script for it in parts], dtype=SCRIPT)
        self._wanted = np.concatenate([it.wanted for it in parts])
        lengths = np.array([len(it.script) for it in parts])

        signals = np.array(
            [self.signals[recent[0]] if it.signals is None else it.signals for it in parts]
        )
        signals[kinds == STEPPED] = np.resize(
            self._rng.permutation(self.signals), (len(steps), signals.shape[1])
        )
        self._starts = cases = self._cases(len(parts), signals)
        cases["end"], cases["target_noise"] = np.cumsum(lengths), [it.target_noise for it in parts]
        cases["first"] = cases["end"] - lengths
        firsts = self._script["target"][cases["first"]]
        opening = Linearised(self.model[0], firsts, cases["condition"]).opening
        drive = 0.5 + (opening - nni.load - 0.5) / cases["condition"]["gain"]
        recorded = np.array([it.drive for it in parts])
        drive = np.where(np.isnan(recorded), drive, recorded)
        cases["drive"] = np.clip(drive, self.setup["low"] + 0.02, self.setup["high"] - 0.02)
        error = np.where(kinds >= HIGH, 0.0, np.resize([1.0, -1.0], len(parts)) * self._margin / 2)
        gain = np.choose(kinds, [1 + error, 1 + error, HIGH_GAIN, suited])
        cases["condition"]["gain"] *= gain
        cases["condition"]["delay"] *= 1 + error
        cases["stroke"] = self.model["stroke"] * gain

        kind = np.repeat(kinds, lengths)
        after_loads = np.arange(len(kind)) - np.repeat(cases["first"], lengths) < rows
        self.use(starting_policy(self.setup))
        errors = np.nan_to_num(np.abs(self.run()[0]), nan=1.0)
        part, sums = np.repeat(np.arange(len(parts)), lengths), np.bincount(kind, errors)
        calm = np.argsort((np.bincount(part, errors) / lengths)[: len(replays)])[:CALM_WINDOWS]
        shares = np.array([0.0, STEPPED_SHARE, HIGH_GAIN_SHARE, LOW_GAIN_SHARE])[: len(sums)]
        shares[REPLAY] = 1 - shares.sum()
        counts = np.bincount(kind)
        # A part that is calmer than the record counts no more, row for row, than its share.
        manual = any(np.isnan(windows[i].own["target"]).any() for i in recent)
        level = math.inf if manual else sums[0] / counts[0]  # in manual it shows no duty
        self.weights = (shares * np.minimum(level / sums, 1 / counts))[kind]
        masks = np.ones(len(kind)), after_loads & (kind == STEPPED), np.isin(part, calm)
        self._parts = self.weights * np.array(masks)
        self.calm_floor = UNSEEN * self.noise * float(self._parts[CALM].sum())

    def use_pulses(self, size: float) -> None:
        """They take the backlash away, and each small move waits for its turn."""
        self.pulse, self.backlash, self.model["backlash"] = size, 0.0, 0.0
        self._starts["condition"]["delay"] += PULSE_WAIT * self.response

    def use(self, policy: Record) -> None:
        self._loop["policy"] = policy

    def run(self) -> Floats:
        """Two rows, to go with `weights`: every step's error, and its move for each period."""
        trace = roll_out(self._loop, self.model, self._starts, self._script)
        trace[0] -= self._wanted
        trace[1] /= self.dt
        return trace

    def error_spread(self) -> float:
        """The usual deviation of the error between upsets. Loads that wander show here too."""
        errors = np.abs(self.run()[0, : self._replayed])
        return math.hypot(self.noise, 1.3 * float(np.median(errors)))

    def peak_error(self) -> float:
        """In the replayed record."""
        return float(np.abs(self.run()[0, : self._replayed]).max())

    def inputs(self, errors: tuple[float, ...]) -> Floats:
        """The network's inputs at each checked point, for errors of so many noise deviations."""
        inputs = np.zeros((len(errors), len(self._pvs), INPUTS))
        inputs[..., KI] = np.array(errors)[:, np.newaxis] * self.noise
        inputs[..., OPERATING_POINT] = self._pvs
        inputs[..., FIRST_SIGNAL:] = self._checked["signals"]
        return inputs.reshape(-1, INPUTS)

    def frozen(self, errors: tuple[float, ...]) -> tuple[Floats, float, float]:
        """The policy as linear controllers: their gains at those inputs, and their two filters."""
        gains = gains_for(self._loop, self.inputs(errors)).reshape(len(errors), -1, 3)
        return gains, self.policy["pv_lag"], self.policy["slope_lag"]

    def kp_of(self, policy: Record) -> float:
        self.use(policy)
        return float(np.median(self.frozen((LARGE_ERROR,))[0][..., KP]))

    def totals(self, sizes: Floats) -> Floats:
        """The error and the travel in each part, from what `run` gave, without its signs."""
        return np.asarray(sizes @ self._parts.T + 1e-300)

    def _excesses(self, totals: Floats) -> tuple[Floats, Floats, Floats]:
        """Each part's overdraft of error, its wear, and how steeply that rises with its travel."""
        busy = (totals[TRAVEL] / self.usual_travel) ** KNEE
        prices = self.aims.wear_price * np.array([1.0, 0.0, CALM_WEAR])
        wear, used = prices * np.log1p(busy) / KNEE, np.log(totals[ERROR] / self.allowances + 1e-9)
        used[CALM] += wear[CALM]
        return np.maximum(used, 0.0), wear, prices * busy / (1 + busy)

    def cost(self, totals: Floats) -> float:
        over, wear, _ = self._excesses(totals)
        plain = totals[ERROR, WHOLE] + self.price * totals[TRAVEL, WHOLE]
        return float(plain * np.exp(OVERDRAFT @ over**2 + wear[WHOLE]))

    def slopes(self, totals: Floats) -> Floats:
        """Of the cost's logarithm, by each of the sizes."""
        over, _, steepness = self._excesses(totals)
        by_error = 2 * OVERDRAFT * over
        by_totals = np.array([by_error, steepness * [1.0, 0.0, by_error[CALM]]]) / totals
        plain = totals[ERROR, WHOLE] + self.price * totals[TRAVEL, WHOLE]
        by_totals[:, WHOLE] += np.array([1.0, self.price]) / plain
        return np.asarray(by_totals @ self._parts)

    def score(self, policy: Record) -> Score:
        self.use(policy)
        totals = self.totals(np.nan_to_num(np.abs(self.run()), nan=1e9))
        controllers = self.frozen((0, 2, -2, 4, 10, LARGE_ERROR, -LARGE_ERROR))
        sensitivity = float(self.linear.sensitivity(*controllers).max())
        (error, load_error, calm_error), (travel, _, calm_travel) = totals.tolist()
        return Score(
            error, load_error, calm_error, travel, calm_travel, self.cost(totals), sensitivity
        )
