"""A valve that sticks, and then jumps."""

import math

import numpy as np
import pytest

from fixtures.loops import Lags, hold, new_pid, tour
from fixtures.troubled_loops import Sticky
from pidnn.control.records import ROW
from pidnn.learn.hunting import Pulses, plan_pulses
from pidnn.learn.record import Window


def worked(pid, rests=10):
    tour(pid, plant := Lags(noise=0.1, valve=Sticky(2.0)), loads=3)
    tour(pid, plant, setpoints=[50] * rests, loads=3)
    return plant


@pytest.fixture(scope="module")
def pulsed():
    return (pid := new_pid(learning="inline")), worked(pid)


def test_pulses_end_the_hunting(pulsed):
    twin = new_pid()
    errors = [
        tour(pid, plant, setpoints=[50] * 5, loads=3)
        for pid, plant in (pulsed, (twin, worked(twin)))
    ]
    assert errors[0] < 0.7 * errors[1]
    assert any("The valve sticks" in it.text for it in pulsed[0].decisions)


@pytest.mark.parametrize("trouble", ["manual", "sensor"])
def test_a_pulse_is_never_left_on_the_valve(pulsed, trouble):
    pid, plant = pulsed
    pid.auto()
    plant.load += 1
    valve = pid._loop["valve"]
    while valve["sent"] == valve["held"]:
        hold(pid, plant, 50, 1)
    held = 100 * valve["held"]
    if trouble == "manual":
        pid.manual()
    assert pid.step(50, math.nan) == pytest.approx(held, abs=0.5)


def test_pulses_that_do_not_help_are_tried_larger_once_and_then_given_up():
    rows = np.zeros(240, ROW)
    rows["pv"] = 0.01 * np.sin(np.arange(240) / 10)
    pulses, sizes = Pulses(0.02, 1, 0, hunting=0.007), []
    for newest in range(3, 13, 3):
        windows = tuple(Window(rows, 1, 0, 1e-3, number=it) for it in range(newest + 1))
        pulses = plan_pulses(pulses, None, windows, ran=pulses.size > 0)
        sizes.append(pulses.size)
    assert sizes == pytest.approx([0.03, 0, 0, 0])


def test_they_can_be_forbidden():
    plant = worked(pid := new_pid(learning="inline", stiction_pulses=False), rests=4)
    assert np.mean(np.diff(hold(pid, plant, 50, 200)[1]) == 0) < 0.05
