"""PidnnController against the daemon's own step."""

import math

import numpy as np
import pytest

from fixtures.plc_agreement import CASES, compare, scheduled_loop, settings_for
from fixtures.plc_training import compiled
from pidnn.report.plc import tuning_of
from pidnn_plc.runner import Machine
from pidnn_sim.plants import PLANTS


@pytest.mark.parametrize(("name", "options"), CASES.values(), ids=CASES)
def test_it_agrees_with_the_python_step_over_10000_closed_loop_steps(name, options):
    result = compare(name, **options)
    learning = "rule" in options  # rounding then builds up in the weights as well
    assert result.output < (2e-5 if learning else 2e-6)
    assert result.kp < (5e-5 if learning else 5e-6)
    assert result.kp_spread > 1.1
    assert (result.learned > 1e-4) == learning
    assert result.spikes == (14, 14)
    assert result.recoveries >= 1
    assert learning or result.operations.total < 2000


def controller(**inputs):
    loop = scheduled_loop(settings_for(PLANTS["heater"], safe_output=5.0, hold_time=10.0))[0]
    machine = Machine(compiled())
    members = tuning_of(loop) | {"rate_limit": 1.0, "loaded": True}
    del members["loads"]
    block = machine.instance("PidnnController")
    block["tuning"] = machine.structure("PidnnTuning", **members)
    block(**{"elapsed_ms": 1000, "setpoint": 200, "pv": 200, "manual_output": 40, **inputs})
    return block


def run(block, calls, **inputs):
    for _ in range(calls):
        block(**inputs)
    return block["output"]


def test_it_steps_once_a_period_however_often_it_is_called():
    slow, quick = controller(pv=190), controller(pv=190)
    assert run(slow, 21) == run(quick, 3000, elapsed_ms=7) > 41


def test_manual_does_not_wait_for_the_next_step():
    block = controller()
    block["tuning"]["rate_limit"] = 1e15
    assert run(block, 1, elapsed_ms=5, manual=True, manual_output=0) == 0


def test_with_no_setpoint_yet_it_stays_at_the_pv():
    assert run(controller(setpoint=math.nan), 20) == pytest.approx(40)


def test_a_gap_is_not_integrated():
    assert run(controller(pv=190), 1, elapsed_ms=3 * 3600_000) == pytest.approx(40, abs=0.5)


@pytest.mark.parametrize("fault", [{"pv": math.nan}, {"pv": 1e38}, {"pv": -30}, {"pv_fault": True}])
def test_a_bad_pv_holds_and_then_latches_the_safe_output(fault):
    block = controller(learn=True)
    weights = block["tuning"]["output"]
    assert run(block, 10, **fault) == pytest.approx(40)
    assert run(block, 1) == 5.0
    assert run(block, 5, pv=190, pv_fault=False) == 5.0
    assert np.array_equal(block["tuning"]["output"], weights)
    assert 5.0 < run(block, 1, reset=True) < 5.5


def test_it_gives_the_safe_output_until_a_tuning_is_loaded():
    machine = Machine(compiled())
    block = machine.instance("PidnnController")
    block(tuning=machine.structure("PidnnTuning"), elapsed_ms=100, setpoint=50, manual_output=40)
    assert (block["ready"], block["output"]) == (False, 0.0)
