"""Oscillations that the learner must not chase with gains."""

import numpy as np
import pytest

from fixtures.loops import Lags, new_pid, tour
from fixtures.troubled_loops import Sticky
from pidnn.learn.decisions import Kind


@pytest.mark.parametrize("period", [25, 90])
def test_a_cycle_from_outside_moves_no_gains_and_learning_goes_on_after_it(period):
    pid, plant = new_pid(learning="inline"), Lags(noise=0.1)
    for k in range(5000):
        plant.load = 4 * np.sin(2 * np.pi * k / period)
        plant.advance(pid.step(50, plant.read()))
    assert any("oscillates from outside" in it.text for it in pid.decisions)
    assert Kind.PROMOTED not in [it.kind for it in pid.decisions]
    plant.load = 0.0
    tour(pid, plant, loads=3)
    assert tour(pid, plant, loads=3) < 0.8 * tour(new_pid(), Lags(noise=0.1), loads=3)


def test_a_loop_that_may_probe_does_not_wait_for_the_cycle_to_end():
    pid, plant = new_pid(learning="inline", probe=1.0), Lags(noise=0.1)
    for k in range(5000):
        plant.load = 4 * np.sin(2 * np.pi * k / 90)
        plant.advance(pid.step(50, plant.read()))
    assert pid.decisions and not any("no gains can cure" in it.text for it in pid.decisions)


def test_a_valve_that_hunts_does_not_get_higher_gains():
    pid = new_pid(learning="inline", stiction_pulses=False)
    tour(pid, Lags(noise=0.1, valve=Sticky(4.0)), setpoints=[50] * 15, loads=1)
    assert max(row.kp for row in pid.schedule) < 1.5 * 1.5
