"""Step tests as real logs have them."""

import contextlib

import numpy as np
import pytest

from fixtures.spoiled_logs import SPOILERS, spoiled_log, through
from fixtures.troubled_loops import troubled, write_loop
from pidnn.learn.tuning import Refusal, tune
from pidnn.logs.reader import LogFile, Reading
from pidnn.logs.step_test import read_test


def read(tmp_path, text, **named):
    (path := tmp_path / "log.csv").write_text(text)
    return read_test(LogFile(path, Reading()), "output", "pv", **named)


def as_text(**columns):
    rows = (",".join(map("{:.6g}".format, row)) for row in zip(*columns.values(), strict=True))
    return "\n".join([",".join(columns), *rows])


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_spoiled_step_test_gives_its_gain_and_is_seldom_refused(tmp_path, spoiler):
    ratios = []
    for log in (spoiled_log(seed, (spoiler,)) for seed in (9001, 9002, 9003)):
        with contextlib.suppress(Refusal):
            model = read(tmp_path, log.text).tune().fit.model
            ratios.append(model.gain / log.gain * (not model.integrating))
    assert len(ratios) >= 2 and ratios == pytest.approx([1] * len(ratios), abs=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_one_step_that_gives_a_straight_ramp_is_an_integrator(seed):
    output = np.repeat([0.0, 10.0], [4 * 50, 4 * 200])
    pv = np.cumsum(through([8], 6, output))[::4] / 400
    pv += np.random.default_rng(seed).normal(0, 0.05, 250)
    model = tune(1.0, output[::4], pv).fit.model
    assert model.integrating and model.gain == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_record_that_ends_in_mid_rise_has_an_honest_interval_or_no_gains(seed):
    rows, rng = 120 + 20 * seed, np.random.default_rng(seed)
    output = np.repeat([0.0, 10.0], [4 * 40, 4 * (rows - 40)])
    pv = 2 * through([200, 15], 6, output)[::4] + rng.normal(0, 0.03, rows)
    try:
        fit = tune(1.0, output[::4], pv).fit
    except Refusal as refusal:
        assert "step test" in str(refusal)
    else:
        low, high = fit.interval("gain")
        if fit.model.integrating:  # the shortest record shows no bend at all
            assert rows == 120 and fit.model.gain == pytest.approx(2 / 200, rel=0.25)
        else:
            assert low <= 2 <= high


def test_a_stepped_column_is_an_input_and_a_second_sensor_or_a_setpoint_is_not(tmp_path):
    output = np.repeat([0.0, 60, 20, 50], 4 * 150)
    neighbour = np.repeat([0.0, 70, 10], [4 * 80, 4 * 300, 4 * 220])
    pv = (0.5 * through([90], 8, output) + 0.3 * through([120], 15, neighbour))[::4]
    pv += np.random.default_rng(0).normal(0, 0.05, 600)
    columns = {"time": np.arange(600), "output": output[::4], "pv": pv}
    columns |= {"twin": pv.round(), "wanted": output[::4] / 2, "neighbour": neighbour[::4]}
    test = read(tmp_path, as_text(**columns))
    assert test.names == ("output", "pv", "neighbour")
    fit = test.tune().fit
    assert (fit.model.gain, fit.others[0].gain) == pytest.approx((0.5, 0.3), rel=0.03)


def test_a_measured_input_can_be_named(tmp_path):
    rng, output = np.random.default_rng(0), np.repeat([0.0, 10, 0], 4 * 200)
    outside = through([30], 0, np.cumsum(rng.normal(0, 0.6, 2400)))
    pv = (through([40], 5, output) + through([60], 3, outside))[::4] + rng.normal(0, 0.05, 600)
    text = as_text(time=np.arange(600), output=output[::4], pv=pv, outside=outside[::4])
    assert read(tmp_path, text, inputs=["outside"]).tune().fit.model.gain == pytest.approx(1, 0.05)


@pytest.mark.parametrize("cause", ["none", "stiction", "saturation", "aggressive", "external"])
@pytest.mark.parametrize("setpoint", ["setpoint", "spare"])
def test_automatic_at_one_setpoint_is_refused_by_name(tmp_path, cause, setpoint):
    write_loop(path := tmp_path / "log.csv", troubled(cause, 2000), f"time,{setpoint},pv,output")
    with pytest.raises(Refusal, match="in automatic"):
        read_test(LogFile(path, Reading()), "output", "pv").tune()
