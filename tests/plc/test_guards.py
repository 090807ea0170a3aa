"""The exported block looks after itself, and feeds a measured load forward."""

import functools
import itertools
import math

import numpy as np
import pytest

from fixtures.plc_learned import (
    LOAD_RANGE,
    error_and_travel,
    learned_loop,
    new_pid,
    on_the_plc,
    stepping,
    with_the_rule,
)
from pidnn.report.plc import LearnedLoop
from pidnn_plc.runner import Compiled, Machine
from pidnn_plc.sources import sources
from pidnn_sim.plants import PLANTS, RunningPlant

HEATER = PLANTS["heater"]
SETPOINT = HEATER.usual_setpoint


@functools.cache
def exported():
    pid = new_pid(HEATER, "inline", signal_ranges=[LOAD_RANGE])
    error_and_travel(HEATER, stepping(pid), count=24, seed=0, steps=False)
    return sources() | LearnedLoop("loop", pid.settings, pid.supervisor.snapshot()).sources()


def run(step, plant, periods, sensor=lambda k, pv: pv, valve=lambda output: output):
    rows = []
    for k in range(periods):
        output = step(SETPOINT, sensor(k, plant.pv), 0.0)
        plant.step(valve(output))
        rows.append((plant.outputs[0], output))
    return np.array(rows).T


def settled():
    step, plant = on_the_plc(HEATER, exported()), RunningPlant(HEATER)
    run(step, plant, 400)
    assert step.program["controller"]["retreats"] == 0
    return step, plant


def test_a_measured_load_is_fed_forward():
    fixed, ours = (
        error_and_travel(HEATER, it, 6, steps=False)[0]
        for it in (stepping(new_pid(HEATER, "off")), on_the_plc(HEATER, exported()))
    )
    assert ours < 0.4 * fixed


@pytest.mark.parametrize("learn", [False, True])
def test_gains_that_ring_give_way_to_the_starting_ones(learn):
    machine, plant = Machine(Compiled(exported())), RunningPlant(HEATER)
    tuning, block = machine.structure("PidnnTuning"), machine.instance("PidnnController")
    machine.instance("PidnnLoadLoop")(tuning=tuning)
    tuning["most"], tuning["output"] = tuning["fallback"] * [8, 8, 0], np.eye(9)[[8, 8, 8]] * 9
    block.update({"tuning": tuning, "manual_output": plant.inputs[0], "learn": learn})

    def step(setpoint, pv, load):
        block(elapsed_ms=1000, setpoint=setpoint, pv=pv, sensor_ms=1000)
        return block["output"]

    pvs, _ = run(step, plant, 1200)
    assert block["retreated"] and block["kp"] == pytest.approx(HEATER.kp, rel=0.01)
    assert np.ptp(pvs[-200:]) < 1


def test_a_loose_sensor_ends_in_a_heater_that_is_off_and_control_returns_with_it():
    step, plant = settled()
    _, outputs = run(step, plant, 2500, lambda k, pv: 25 + (SETPOINT - 25) * math.exp(-k / 80))
    assert step.program["power_cut"] and outputs[-500:].mean() < 3
    pvs, _ = run(step, plant, 1500)
    assert not step.program["power_cut"] and pvs[-1] == pytest.approx(SETPOINT, abs=2)


def test_a_door_that_cuts_the_power_ends_with_no_overshoot():
    step, plant = settled()
    run(step, plant, 250, valve=lambda output: 0.0)
    pvs, _ = run(step, plant, 900)
    assert pvs.max() < SETPOINT + 8 and pvs[-1] == pytest.approx(SETPOINT, abs=1)


def test_the_example_fits_an_nni_and_finds_about_the_plants_slope():
    step = with_the_rule(HEATER, with_nni=True, kp=HEATER.kp)
    error_and_travel(HEATER, step, count=30)
    assert step.program["fits"] >= 1
    assert 0.002 < step.program["sensitivity"] < 0.03  # its gain over its lag is near 0.008


@functools.cache
def exported_for_steps():
    return sources() | learned_loop(HEATER).sources()


def moved(setpoint, periods, sensor=lambda k, pv: pv, rate_limit=1.0):
    """`setpoint` gives its change in each period."""
    step, plant = on_the_plc(HEATER, exported_for_steps()), RunningPlant(HEATER)
    run(step, plant, 400)
    step.program["tuning"]["rate_limit"], clock = rate_limit, itertools.count()
    rows = run(lambda sp, pv, _: step(sp + setpoint(next(clock)), pv, 0), plant, periods, sensor)
    assert not step.program["retreated"]
    return rows


def test_a_few_clicks_are_not_taken_for_a_ramp():
    at_once, clicked = (moved(it, 100)[1].max() for it in (lambda k: 3, lambda k: min(k + 1, 3)))
    assert clicked < at_once + 3


def test_one_bad_reading_neither_ends_a_setpoint_change_nor_breaks_the_rate_limit():
    whole, broken = (
        moved(lambda k: 24, 300, sensor, rate_limit=0.01)
        for sensor in (lambda k, pv: pv, lambda k, pv: math.nan if k == 25 else pv)
    )
    assert np.abs(np.diff(broken[1])).max() <= 1.001
    assert np.abs(whole[0] - broken[0]).max() < 1


def test_a_failed_sensor_does_not_turn_the_heater_back_on():
    assert not moved(lambda k: -36, 15, lambda k, pv: pv if k < 4 else math.nan)[1][3:].any()


def test_a_false_load_signal_is_soon_left_out():
    (step, plant), clock = settled(), itertools.count()
    pvs, _ = run(lambda sp, pv, _: step(sp, pv, math.sin(next(clock) / 45)), plant, 1500)
    assert step.program["retreated"] and np.ptp(pvs[-300:]) < 0.5
