from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from fixtures.random_groups import Paths
from fixtures.troubled_loops import troubled
from pidnn.diagnose.recording import Cause
from pidnn.gateway.health import HealthWatch
from pidnn.interface.messages import SAMPLE, Description, LoopInfo
from pidnn.interface.parameters import Mode

TICKS = 3000
T = np.arange(TICKS, dtype=float)
RANGES = {"pv": (0, 100), "output": (0, 100)}
LOOP = LoopInfo("oven", 0, "", "", 1.0, "control", {"pv": "C"}, RANGES, True, (1, 50, 0), "plc")


def report(pv=0.0, noise=0.1, seed=0, **columns):
    samples = np.zeros(TICKS, SAMPLE)
    samples["pv"] = pv + noise * np.random.default_rng(seed).normal(size=TICKS)
    samples["running"] = True
    for name, values in columns.items():
        samples[name] = values
    samples["working_setpoint"] = samples["setpoint"]
    watch = HealthWatch()
    watch.describe(Description((LOOP,)))
    for batch in np.array_split(samples, 37):
        watch.add(batch)
        watch.digest()
    return watch.report(LOOP)


def flagged(report):
    return {it.topic: it.text for it in report.findings if it.attention}


@pytest.mark.parametrize("noise", [0.02, 0.5, 2.0])
def test_noise_is_measured_through_spikes_and_is_no_oscillation(noise):
    found = report(pv=50.0 * (T % 1000 == 999), noise=noise)
    assert found.noise == pytest.approx(noise, rel=0.15)
    assert set(flagged(found)) == ({"Noise"} if noise > 1 else set())


@pytest.mark.parametrize("period", [24, 100, 400])
@pytest.mark.parametrize("shape", [np.sin, lambda it: np.sign(np.sin(it))])
def test_an_oscillation_is_named_with_its_period(period, shape):
    text = flagged(report(pv=2 * shape(2 * np.pi * T / period)))["Oscillation"]
    assert ("7 min" if period == 400 else f"{period} s") in text


def test_only_an_oscillation_that_goes_on_counts():
    swing = 2 * np.sin(2 * np.pi * T / 60)
    assert report(pv=swing * (T > 2500)).oscillating
    assert not report(pv=swing * (T < 2500)).oscillating
    assert not report(pv=swing * np.exp(-np.abs(T - 2500) / 60) * (T > 2500)).oscillating


def test_a_wandering_load_or_a_regular_programme_is_no_oscillation():
    for seed in range(30):
        load = lfilter([0.2], [1, -0.97], np.random.default_rng(seed + 99).normal(size=TICKS))
        assert not report(pv=load, seed=seed).oscillating
    setpoint = 10.0 * (T // 150 % 2)
    assert not report(pv=lfilter([0.03], [1, -0.97], setpoint), setpoint=setpoint).oscillating


def test_time_at_a_limit_and_in_manual_and_travel():
    mode = np.where(T % 10 < 3, Mode.MANUAL, Mode.AUTO)
    found = report(mode=mode, saturated=T % 10 >= 6, output=5.0 * (T % 2))
    assert (found.manual, found.saturated) == pytest.approx((0.3, 0.4), abs=0.01)
    assert found.travel == pytest.approx(0.05 * 3600)
    assert set(flagged(found)) == {"Manual", "Saturation", "Travel"}


def test_a_dead_sensor_gives_no_figures_that_look_healthy():
    texts = {it.topic: it.text for it in report(pv=np.nan).findings}
    assert texts["Error"] == "It was not regulating."
    assert "Noise" not in texts and "Oscillation" not in texts


@pytest.mark.parametrize(
    ("share", "group", "told"), [(0.7, None, True), (0.7, "a", False), (0, None, False)]
)
def test_a_loop_that_disturbs_another_is_named_unless_they_are_coupled(share, group, told):
    plant = Paths([[1, share], [0, 1]], np.full((2, 2), 25), np.full((2, 2), 4))
    errors, outputs = plant.tour(plant.pids("off"), 14)
    loops = [replace(LOOP, name=name, row=row, group=group) for row, name in enumerate("ab")]
    watch, samples = HealthWatch(), np.zeros(errors.shape, SAMPLE)
    watch.describe(Description(tuple(loops)))
    samples["loop"], samples["output"], samples["running"] = [0, 1], outputs, True
    samples["pv"] = lfilter([0] * 5 + [0.04], [1, -0.96], outputs @ plant.gains.T - 0.5, axis=0)
    samples["pv"] += plant.random.normal(0, 0.001, errors.shape)
    watch.add(samples.ravel())
    watch.digest()
    first, second = map(watch.interaction, loops)
    assert second is None and (first is not None and "output of b" in first.text) == told


def watched(loops, recordings, **columns):
    samples = np.zeros((len(recordings[0].pv), len(loops)), SAMPLE)
    samples["loop"], samples["running"] = np.arange(len(loops)), True
    samples["time"] = np.arange(len(samples))[:, None]
    for name in ("pv", "output", "setpoint"):
        samples[name] = np.transpose([getattr(it, name) for it in recordings])
    for name, values in (columns | {"working_setpoint": samples["setpoint"]}).items():
        samples[name] = values
    watch, found = HealthWatch(), {}
    watch.describe(Description(tuple(loops)))
    for batch in np.array_split(samples, 20):
        watch.add(batch.ravel())
        watch.digest()
        for _ in loops:
            found |= watch.diagnose()
    return watch, found


@pytest.mark.parametrize("cause", [it.value for it in Cause if it is not Cause.UNKNOWN])
@pytest.mark.parametrize("authority", ["control", "observe"])
def test_a_running_loop_gets_the_diagnosis_that_its_log_would(cause, authority):
    own = authority == "control"
    loop = replace(LOOP, authority=authority, knows_mode=own)
    mode = np.where((T > TICKS // 2) & (cause == "manual"), Mode.MANUAL, Mode.AUTO)[:, None]
    watch, found = watched([loop], [troubled(cause, TICKS)], mode=mode if own else Mode.TRACK)
    assert found["oven"].cause == cause
    assert ("Diagnosis" in flagged(watch.report(loop))) == (cause != "none")


def test_an_observed_output_at_its_limit_is_saturated_and_its_mode_unknown():
    loop = replace(LOOP, authority="observe", knows_mode=False)
    report = watched([loop], [troubled("saturation", TICKS)], mode=Mode.TRACK)[0].report(loop)
    assert report.saturated > 0.6 and np.isnan(report.manual)
    assert "unknown" in next(it.text for it in report.findings if it.topic == "Manual")
