import pickle

import numpy as np
import pytest
from scipy import signal

from fixtures.tuning_records import processes, record, response
from pidnn.identify.low_order.fit import fit_process as fit_record
from pidnn.identify.low_order.model import ProcessModel
from pidnn.learn.tuning import Refusal, closed_loop_steps, loop_record, tune
from pidnn.tuning.margins import margins, pid_response

MOVES = np.repeat([0.0, 10, 4, -6, 0], 150)


def fit_process(period, output, pv):
    return fit_record(loop_record(period, output[:, None], pv, ()))


def noise(rows, size, seed=0):
    return np.random.default_rng(seed).normal(0, size, rows)


def closed_loop(setpoints, loads, sensor):
    """A PI on a process with gain 2, a lag of 30 rows and a delay of 5."""
    u, y, state, integral = np.zeros(len(loads)), np.zeros(len(loads)), 0.0, 0.0
    for k in range(len(loads)):
        y[k] = state + sensor[k]
        integral += (setpoints[k] - y[k]) / 30
        u[k] = setpoints[k] - y[k] + integral
        state += (2 * ((u[k - 5] if k >= 5 else 0) + loads[k]) - state) / 30
    return u, y


@pytest.mark.parametrize(
    ("model", "above", "below"),
    [
        (ProcessModel(2, 7, 2.5), [2], [7, 1]),
        (ProcessModel(2, 6, 0.3, 9), [2], [9, 6, 1]),
        (ProcessModel(-1, 1, 1.7, 16, -3), [3, -1], [16, 1, 1]),
        (ProcessModel(0.1, 4, 3.2, lead=-2, integrating=True), [-0.2, 0.1], [4, 1, 0]),
        (ProcessModel(1, 6, 0, 9, third_lag=2), [1], np.convolve([9, 6, 1], [2, 1])),
    ],
)
def test_the_sampled_model_is_exact_for_any_dead_time(model, above, below):
    u = noise(60, 1)
    fine = np.append(np.zeros(round(model.dead_time * 10)), np.repeat(u, 10))[:600]
    expected = signal.lsim((above, below), fine, np.arange(600) / 10, interp=False)[1][::10]
    assert model.simulate(1.0, u) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("truth", "kind"),
    [
        (ProcessModel(2, 40, 12.5), "first order"),
        (ProcessModel(-0.5, 70, 10, 1000), "second order"),
        (ProcessModel(1, 8, 6, 200), "oscillatory"),
        (ProcessModel(0.02, 10, 8, integrating=True), "integrating"),
        (ProcessModel(1, 45, 2, 450, -25), "second order with inverse response"),
    ],
)
@pytest.mark.parametrize("skipped", [0, 190])
def test_each_kind_of_process_is_found_with_or_without_a_steady_start(truth, kind, skipped):
    pv = 50 + truth.simulate(1, MOVES) + noise(750, 0.03)
    fit = fit_process(1, MOVES[skipped:] + 30, pv[skipped:])
    assert fit.model.kind == kind
    assert fit.model.gain == pytest.approx(truth.gain, rel=0.03)
    assert fit.model.first_order()[1] == pytest.approx(truth.first_order()[1], rel=0.1)


def test_the_confidence_interval_holds_the_truth_and_is_not_idly_wide():
    clean = ProcessModel(2, 40, 12.5).simulate(1, MOVES)
    fits = [fit_process(1, MOVES, clean + noise(750, 1, seed)) for seed in range(8)]
    low, high = np.array([fit.interval("gain") for fit in fits]).T
    assert np.sum((low < 2) & (high > 2)) >= 7
    assert np.median(high - low) < 0.12


@pytest.mark.parametrize("experiment", ["steps", "closed loop"])
@pytest.mark.parametrize("process", list(processes())[::4], ids=lambda process: process[0])
def test_the_gains_are_robust_on_the_true_process(process, experiment):
    period, u, y = record(process, experiment, np.random.default_rng(0))
    gains = tune(period, u, y).gains
    w = np.geomspace(1e-5, np.pi / period, 4000)
    found = margins(w, pid_response(gains, w) * response(process, w) * np.exp(-0.5j * w * period))
    assert found.stable
    assert 1.15 < found.ms < 1.9


def test_loads_in_closed_loop_do_not_bias_the_model():
    loads = signal.lfilter([1], [1, -0.99], noise(3000, 0.05))
    u, y = closed_loop(np.repeat([0, 4, -2, 3, 0], 600), loads, noise(3000, 0.03, 1))
    model = tune(1, u, y).fit.model
    assert model.gain == pytest.approx(2, rel=0.1)
    assert model.dead_time == pytest.approx(5, abs=1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("steps", [False, True])
@pytest.mark.parametrize("recorder", [0.0, 0.1])
def test_closed_loop_with_disturbances_only_never_gives_the_wrong_sign(seed, steps, recorder):
    loads = np.repeat(noise(10, 1, seed), 200) if steps else np.cumsum(noise(2000, 0.1, seed))
    u, y = closed_loop(np.zeros(2000), loads, noise(2000, 0.03, 9))
    try:
        gain = tune(
            1, u + noise(2000, recorder, 7), y + noise(2000, recorder / 3, 8)
        ).fit.model.gain
    except Refusal as refusal:
        assert "step test" in str(refusal)
    else:
        assert gain == pytest.approx(2, rel=0.5)


@pytest.mark.parametrize(
    ("output", "pv", "reason"),
    [
        (np.full(750, 5.0), noise(750, 1), "output never moves"),
        (MOVES, np.full(750, 5.0), "pv never moves"),
        (MOVES, noise(750, 1), "no more about the pv"),
        (MOVES, np.cumsum(noise(750, 1)), "no more about the pv"),
        (MOVES[145:155], noise(10, 1), "no stretch"),
    ],
)
def test_a_record_that_cannot_support_gains_is_refused_with_the_test_to_run(output, pv, reason):
    with pytest.raises(Refusal, match=f"{reason}.*Run a step test") as caught:
        tune(1, output, pv)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_spikes_and_gaps_do_not_move_the_gains():
    pv = ProcessModel(-2, 40, 12).simulate(1, MOVES) + noise(750, 0.1)
    clean = tune(1, MOVES, pv)
    pv[[100, 170, 171, 600]] = 900
    pv[[50, 51, *range(380, 410)]] = np.nan
    spoilt = tune(1, MOVES, pv)
    assert spoilt.gains.ki == pytest.approx(clean.gains.ki, rel=0.15)
    assert not spoilt.output_raises_pv


def test_a_process_with_no_dead_time_or_noise_gets_moderate_gains():
    assert 1 < tune(1, MOVES, ProcessModel(1, 60, 0).simulate(1, MOVES)).gains.kp < 30


def test_a_long_record_of_a_quick_process_is_looked_at_closely():
    u = np.repeat(noise(2000, 5), 100)
    fit = fit_process(1, u, ProcessModel(2, 12, 4).simulate(1, u) + noise(len(u), 0.2))
    assert (fit.model.gain, *fit.model.first_order()) == pytest.approx((2, 12, 4), rel=0.05)


def test_the_predicted_response_settles_and_has_the_area_that_theory_gives():
    tuning = tune(1, MOVES, ProcessModel(2, 40, 12).simulate(1, MOVES) + noise(750, 0.05))
    times, pv, output, load = closed_loop_steps(tuning.fit.model, tuning.gains, 1)
    assert (pv[-1], output[-1]) == pytest.approx((1, 0.5), abs=0.01)
    assert np.trapezoid(load, times) == pytest.approx(1 / tuning.gains.ki, rel=0.01)
