"""The exported block looks after itself, and feeds a measured load forward."""

import functools
import math

import numpy as np
import pytest

from fixtures.plc_learned import (
    LOAD_RANGE,
    error_and_travel,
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
    error_and_travel(HEATER, step, count=16)
    assert step.program["fits"] >= 1
    assert 0.002 < step.program["sensitivity"] < 0.03  # its gain over its lag is near 0.008
