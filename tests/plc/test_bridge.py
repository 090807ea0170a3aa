"""The bridge's Structured Text on the simulated PLC, in virtual time."""

import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pidnn_plc import registers
from pidnn_plc.registers import COMMAND, STATUS, Command, Flag, Request, State
from pidnn_plc.runner import Compiled, Machine
from pidnn_plc.sources import sources
from pidnn_sim.bridge import BridgeProgram
from pidnn_sim.plants import PLANTS, RunningPlant

SCAN_MS = 10
BUMP = 0.5  # per cent of the output


def near(value):
    return pytest.approx(value, abs=1e-3)


class Rig:
    """A plant on slot 0, with the test in the daemon's place."""

    def __init__(self, plant="heater", **settings):
        self.plant = RunningPlant(PLANTS[plant])
        speed = PLANTS[plant].period * 1000 / SCAN_MS
        self.program = BridgeProgram(
            PLANTS[plant], [self.plant], SCAN_MS / 1000, speed, timeout=0.5
        )
        self.loop = self.program.loops[0]
        self.settings = settings
        self.loop["settings"] = settings

    @property
    def status(self):
        return STATUS.decode(self.program.memory[: STATUS.size].tolist())

    def scan(self, count=1, pv=None, **inputs):
        self.loop.update(inputs)
        for _ in range(count):
            self.plant.advance()
            if pv is not None:
                self.plant.measured[self.plant.plant.controlled] = pv
            self.program.scan()
        return self.status

    def put(self, request=Request.AUTO, output=0.0, **fields):
        command = Command(7, request, output, -output, 200.0, 0.0, 0.0, 0.0, self.status.clock)
        self.program.memory[STATUS.size :] = COMMAND.encode(command._replace(**fields))

    def send(self, request=Request.AUTO, output=0.0, ticks=1, pv=None, **fields):
        for _ in range(ticks):
            self.put(request, output, **fields)
            self.scan(pv=pv)
        return self.status

    def reboot(self):
        self.program.reboot()
        self.loop["settings"] = self.settings


@pytest.mark.parametrize("plant", ["heater", "reactor", "conical-tank", "surge-tank"])
def test_the_local_pid_follows_the_plcs_setpoint_in_either_direction(plant):
    rig, spec = Rig(plant), PLANTS[plant]
    low, high = spec.setpoints
    wanted = low + 0.7 * (high - low)
    rig.scan()
    status = rig.scan(round(4 * spec.event_interval / spec.period), setpoint=wanted)
    assert status.state == State.LOCAL_PID
    assert rig.plant.outputs[spec.controlled] == pytest.approx(wanted, abs=0.02 * (high - low))


def test_a_long_climb_at_the_limit_does_not_wind_up():
    rig = Rig(output_high=52.0, kp=3.0)
    rig.scan()
    history = [rig.scan(setpoint=250.0) for _ in range(1500)]
    assert sum(status.output == 52.0 for status in history) > 50
    assert 249.5 < max(status.pv for status in history) < 251.5


@pytest.mark.parametrize(
    ("fallback", "state"), [(0, State.LOCAL_PID), (1, State.HOLD), (2, State.SAFE)]
)
def test_the_fallback_takes_over_at_the_timeout(fallback, state):
    rig = Rig(fallback=fallback, safe_output=5.0)
    rig.send(output=33.0, setpoint=201.0, ticks=20)
    assert rig.scan(500 // SCAN_MS - 2).state == State.DAEMON_OUTPUT
    status = rig.scan()
    assert (status.state, status.owner, status.setpoint) == (state, 0, 201.0)
    assert status.output == near(5.0 if state == State.SAFE else 33.0)
    status = rig.scan(2000)
    if state == State.LOCAL_PID:
        assert status.pv == pytest.approx(201.0, abs=0.5)
    else:
        assert status.output == (5.0 if state == State.SAFE else 33.0)


def test_a_repeated_heartbeat_does_not_feed_the_watchdog():
    rig = Rig()
    clock = rig.status.clock
    assert rig.send(output=40.0, heartbeat=clock).state == State.DAEMON_OUTPUT
    assert rig.send(output=40.0, heartbeat=clock, ticks=50).state == State.LOCAL_PID


@pytest.mark.parametrize("age", [500, 655_360, 2**31, -1000])
def test_a_command_from_an_old_reading_does_nothing(age):
    rig = Rig()
    status = rig.send(output=90.0, heartbeat=(rig.status.clock - age) % 2**32)
    assert (status.state, status.owner) == (State.LOCAL_PID, 0)


def test_the_clock_may_wrap():
    rig = Rig()
    rig.loop["memory"]["clock"] = 2**32 - 95
    rig.scan()
    assert {rig.send(output=40.0).state for _ in range(20)} == {State.DAEMON_OUTPUT}
    assert rig.status.clock < 200
    assert rig.scan(50).state == State.LOCAL_PID


@pytest.mark.parametrize("retained", [True, False])
def test_commands_from_before_a_reboot_do_nothing(retained):
    rig = Rig()
    rig.send(output=45.0, setpoint=201.0, ticks=3)
    old_clock = rig.status.clock
    rig.put(output=100.0, heartbeat=old_clock - 2 * SCAN_MS)
    if not retained:
        rig.loop["memory"] = rig.program._machine.structure("PidnnMemory")
    rig.reboot()
    status = rig.scan()
    assert (status.output, status.setpoint) == near((45.0, 201.0) if retained else (0.0, 200.0))
    assert rig.send(output=100.0, heartbeat=old_clock).state == State.LOCAL_PID
    assert {rig.scan().state for _ in range(100)} == {State.LOCAL_PID}


def test_a_reboot_can_start_from_the_safe_output():
    rig = Rig(resume_output=False, safe_output=3.0)
    rig.reboot()
    assert rig.scan().output == near(3.0)


def test_a_release_hands_over_at_once():
    rig = Rig()
    rig.send(output=45.0)
    status = rig.send(Request.RELEASE)
    assert (status.state, status.output) == (State.LOCAL_PID, near(45.0))


def test_a_loop_left_in_manual_is_not_restarted_by_the_fallback():
    rig = Rig()
    rig.send(Request.MANUAL, 0.0)
    assert rig.scan(300).output == 0.0
    rig.reboot()
    status = rig.scan(10)
    assert (status.state, status.output) == (State.HOLD, 0.0)
    assert rig.scan(reset=True).state == State.LOCAL_PID


def test_a_second_writer_is_refused_until_the_first_has_gone():
    rig = Rig()
    for _ in range(60):
        rig.send(output=40.0)
        status = rig.send(output=90.0, writer=8, setpoint=300.0)
        assert (status.owner, status.output, status.setpoint) == (7, 40.0, 200.0)
        assert status.flags & Flag.INTRUDER
    assert rig.send(Request.RELEASE, writer=8).owner == 7
    assert rig.send(output=41.0, writer=8, ticks=60).owner == 8


@pytest.mark.parametrize(
    "damage",
    [
        {"output": math.nan},
        {"output": math.inf},
        {"mirror": -40.0},
        {"mirror": math.nan},
        {"setpoint": math.nan},
        {"request": 9},
    ],
)
def test_a_damaged_command_is_not_used(damage):
    rig = Rig()
    rig.send(output=40.0)
    status = rig.send(**{"output": 90.0, **damage})
    assert (status.output, status.flags) == (40.0, Flag.MALFORMED)
    assert rig.send(**{"output": 90.0, **damage}, ticks=50).state == State.LOCAL_PID


def test_the_plc_owns_the_limits():
    rig = Rig(output_low=10.0, output_high=60.0, rate_limit=100.0, setpoint_high=250.0)
    before = rig.status.output
    status = rig.send(output=1e6, setpoint=399.0)
    assert (status.output, status.setpoint) == (pytest.approx(before + 1.0), 250.0)
    assert rig.send(output=1e6, ticks=40).output == 60.0
    assert rig.send(output=-5.0, ticks=60).output == 10.0
    assert rig.scan(interlock=True).output == 0.0


@pytest.mark.parametrize(("authority", "request_"), [(0, 1), (0, 2), (1, 2), (1, 3)])
def test_the_plc_owns_the_authority(authority, request_):
    status = Rig(authority=authority, fallback=2).send(request_, 90.0, ticks=3)
    assert (status.state, status.owner) == (State.LOCAL_PID, 0)


def test_after_an_override_the_daemon_must_have_seen_the_output():
    rig = Rig()
    rig.send(output=40.0)
    rig.loop.update({"manual": True, "manual_output": 70.0})
    status = rig.send(output=40.0)
    assert (status.state, status.output) == (State.MANUAL, 70.0)
    late = status.clock - SCAN_MS
    rig.loop["manual"] = False
    status = rig.send(output=40.0, heartbeat=late - 1)
    assert (status.state, status.output) == (State.HOLD, 70.0)
    status = rig.send(output=70.1)
    assert (status.state, status.output) == (State.DAEMON_OUTPUT, pytest.approx(70.1))


def test_manual_to_local_pid_is_bumpless_with_a_large_error():
    rig = Rig()
    rig.scan(500, manual=True, manual_output=10.0)
    assert rig.scan(manual=False).output == near(10.0)
    assert 10.0 < rig.scan().output < 11.5


@pytest.mark.parametrize("pv", [math.nan, math.inf, -50.0, 1e30])
@pytest.mark.parametrize("daemon", [False, True])
def test_a_sensor_fault_holds_and_then_latches_the_safe_output(pv, daemon):
    rig = Rig(hold_ms=300)
    held = near(rig.send(output=60.0).output)

    def run(scans, pv):
        return rig.send(output=60.0, ticks=scans, pv=pv) if daemon else rig.scan(scans, pv=pv)

    if not daemon:
        rig.send(Request.RELEASE)
    status = run(30, pv)
    assert (status.output, status.flags) == (held, Flag.BAD_PV)
    assert run(1, None).output == held
    assert run(31, pv).output == 0.0
    assert run(10, None).state == State.TRIPPED
    rig.reboot()
    assert rig.scan().state == State.TRIPPED
    assert rig.scan(reset=True).state == State.LOCAL_PID


def test_the_daemon_in_manual_can_move_the_output_with_a_broken_sensor():
    rig = Rig(hold_ms=50)
    assert rig.scan(10, pv=math.nan).state == State.TRIPPED
    assert rig.send(Request.MANUAL, 20.0, ticks=20, pv=math.nan).output == 20.0


def test_a_latched_daemon_clears_no_trip_and_may_ask_for_the_safe_output():
    rig = Rig(hold_ms=50, output_low=20.0, safe_output=5.0, rate_limit=1.0)
    assert rig.send(Request.LATCHED, 5.0).output == 5.0
    assert rig.send(Request.LATCHED, 30.0, ticks=10, pv=math.nan).state == State.TRIPPED
    assert rig.send(Request.LATCHED, 30.0, ticks=10).output == 5.0


def test_a_rate_limit_finer_than_a_real_still_moves_the_output():
    rig = Rig(rate_limit=1e-4)
    before = rig.status.output
    assert rig.send(output=90.0, ticks=1000).output - before == pytest.approx(1e-3, rel=0.01)


def test_gains_are_bounded_bumpless_and_lapse_with_the_heartbeat():
    rig = Rig(authority=1)
    commissioned = rig.scan(5)
    status = rig.send(Request.GAINS, kp=3.0, ti=0.5, td=0.05, setpoint=0.0)
    assert (status.state, status.kp, status.ti, status.setpoint) == (
        State.DAEMON_GAINS,
        3,
        0.5,
        200,
    )
    assert abs(status.output - commissioned.output) < 2 * BUMP
    for wild in (
        {"kp": 6.0},
        {"ti": 0.0},
        {"ti": 0.1},
        {"td": 1.0},
        {"kp": math.nan},
        {"td": -1.0},
    ):
        status = rig.send(Request.GAINS, **{"kp": 2.0, "ti": 1.0, **wild})
        assert (status.kp, status.ti, status.flags) == (3.0, 0.5, Flag.GAINS_REFUSED)
    status = rig.scan(50)
    assert (status.state, status.kp, status.ti) == (
        State.LOCAL_PID,
        commissioned.kp,
        commissioned.ti,
    )


def test_whose_setpoint_stands():
    rig = Rig()
    rig.scan()
    rig.send(output=40.0, setpoint=220.0)
    assert rig.scan(100).setpoint == 220.0
    assert rig.scan(setpoint=180.0).setpoint == 180.0
    rig.loop["settings"]["own_setpoint"] = True
    assert rig.send(output=40.0, setpoint=220.0).setpoint == 180.0


@pytest.mark.parametrize(
    "bad", [{"kp": 0.0}, {"ti": -1.0}, {"output_high": -1.0}, {"timeout_ms": 0}, {"fallback": 3}]
)
def test_bad_settings_give_the_safe_output(bad):
    status = Rig(safe_output=2.0, **bad).send(output=90.0)
    assert (status.state, status.output) == (State.BAD_SETTINGS, 2.0)


ANY_REAL = st.floats(width=32) | st.floats(0, 400, width=32)
EVENT = st.fixed_dictionaries(
    {
        "request": st.integers(0, 5),
        "writer": st.integers(0, 2),
        **dict.fromkeys(("output", "setpoint", "pv"), ANY_REAL),
        **dict.fromkeys(("kp", "ti", "td"), ANY_REAL | st.floats(0.25, 1.0)),
    }
)
PANEL = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(("manual", "interlock", "reset"), st.booleans())
    | dict.fromkeys(("manual_output", "setpoint"), ANY_REAL),
)


def test_no_input_makes_a_scan_fail_or_the_output_leave_its_limits():
    rig = Rig(output_low=10.0, output_high=80.0, safe_output=10.0, td=0.1, hold_ms=40)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(EVENT, PANEL), max_size=8))
    def check(events):
        rig.reboot()
        for event, panel in events:
            rig.loop.update(panel)
            assert 10.0 <= rig.send(**event).output <= 80.0

    check()


def test_the_constants_in_the_blocks_are_those_of_the_map():
    units = Compiled(sources()).units
    enums = {"STATE": State, "FLAG": Flag, "REQUEST": Request, "FALLBACK": registers.Fallback}
    found = set()
    for unit in ("PIDNNBRIDGE", "PIDNNWATCHDOG"):
        for name, variable in units[unit].variables.items():
            prefix, _, member = name.partition("_")
            if variable.constant and prefix in enums:
                assert variable.initial == enums[prefix][member]
                found.add(name)
    assert units["PIDNNSELFTEST"].variables["STATE_SELF_TEST"].initial == State.SELF_TEST
    assert len(found) + 1 == sum(map(len, enums.values()))


@pytest.mark.parametrize("scan_ms", [0, 1, 7, 900])
def test_scan_time_adds_up_over_hours(scan_ms):
    machine = Machine(Compiled(sources()))
    timer, total, expected = machine.instance("PidnnScanTime"), 0, 0
    machine.advance(2**32 - 5000)
    timer()
    for scan in range(5000):
        step = scan_ms + scan % 2
        machine.advance(step)
        timer()
        total, expected = total + timer["elapsed_ms"], expected + step
    assert total == expected


def settled(plant, **settings):
    """A rig whose daemon holds the plant at its setpoint, and that output."""
    rig = Rig(plant, **settings)
    steady = float(rig.plant.inputs[0])
    rig.send(output=steady, setpoint=PLANTS[plant].usual_setpoint, ticks=150)
    return rig, steady


BOOSTS = [("heater", 208.0), ("heater", 260.0), ("reactor", 83.0)]


@pytest.mark.parametrize(("plant", "setpoint"), BOOSTS)
@pytest.mark.parametrize("fallback", [0, 1])
@pytest.mark.parametrize("loss", ["time-out", "reboot"])
def test_a_lost_daemons_boost_is_not_kept(plant, setpoint, fallback, loss):
    rig, steady = settled(plant, fallback=fallback, timeout_ms=30)
    assert rig.send(output=100.0, setpoint=setpoint).output == 100.0
    if loss == "reboot":
        rig.reboot()
    status = rig.scan(2 if loss == "time-out" else 1)
    assert (status.state, status.setpoint) == (1 + fallback, setpoint)
    assert status.output == pytest.approx(steady, abs=1.0)
    if status.state == State.LOCAL_PID:
        assert rig.scan(1200).pv == pytest.approx(setpoint, abs=0.5)


def test_nor_is_a_boost_with_which_the_daemon_took_over():
    rig, steady = settled("heater", fallback=0, timeout_ms=30)
    assert rig.scan(5).state == State.LOCAL_PID
    assert rig.send(output=100.0, setpoint=260.0, ticks=2).output == 100.0
    assert rig.scan(2).output == pytest.approx(steady, abs=1.0)


@pytest.mark.parametrize("fallback", [0, 1])
def test_a_daemon_lost_on_the_way_down_does_not_turn_the_heater_up(fallback):
    rig, _ = settled("heater", fallback=fallback, timeout_ms=30)
    rig.send(output=0.0, setpoint=100.0, ticks=5)
    status = rig.scan(2)
    assert (status.state, status.output) == (1 + fallback, pytest.approx(0, abs=BUMP))


@pytest.mark.parametrize("fallback", [0, 1, 2])
def test_a_daemon_lost_after_a_bad_reading_leaves_its_cooler_fighting(fallback):
    rig, _ = settled("reactor", fallback=fallback, timeout_ms=30)
    rig.plant.load, command = 12, {"output": 80.0, "setpoint": PLANTS["reactor"].usual_setpoint}
    rig.send(ticks=40, **command)
    rig.send(pv=math.nan, **command)
    rig.send(ticks=3, **command)
    status = rig.scan(2)
    assert (status.state, status.output) == (1 + fallback, pytest.approx(80, abs=BUMP))


@pytest.mark.parametrize("fallback", [0, 1])
def test_a_boost_is_dropped_within_the_rate_limit(fallback):
    rig, steady = settled("heater", fallback=fallback, timeout_ms=30, rate_limit=500.0)
    assert rig.send(output=100.0, setpoint=390.0, ticks=15).output == 100.0
    outputs = [100.0] + [rig.scan().output for _ in range(18)]
    assert min(map(operator.sub, outputs[1:], outputs)) == near(-5.0)
    assert min(outputs) < (steady + 1 if fallback else 65)


@pytest.mark.parametrize(("plant", "setpoint"), BOOSTS)
def test_the_operator_is_offered_none_of_the_daemons_boost(plant, setpoint):
    rig, steady = settled(plant, period_ms=100)
    rig.send(output=100.0, setpoint=setpoint)
    assert rig.loop["bridge"]["unboosted"] == pytest.approx(steady, abs=0.5)


@pytest.mark.parametrize(("plant", "fallback"), [("heater", 1), ("reactor", 1), ("reactor", 2)])
def test_a_daemon_lost_in_an_overload_leaves_full_cooling_but_not_full_heat(plant, fallback):
    rig, steady = settled(plant, fallback=fallback, timeout_ms=30)
    rig.plant.load = 28
    rig.send(output=100.0, setpoint=PLANTS[plant].usual_setpoint, ticks=60)
    assert rig.scan(5).output == (100 if plant == "reactor" else pytest.approx(steady, abs=15))


@pytest.mark.parametrize(
    ("plant", "low", "holds"), [("heater", 10, False), ("heater", -100, True), ("reactor", 0, True)]
)
def test_the_safe_fallback_with_no_safe_output_given(plant, low, holds):
    rig, steady = settled(plant, fallback=2, timeout_ms=30, output_low=low)
    rig.send(output=90.0, setpoint=120.0 if plant == "reactor" else 260.0)
    status = rig.scan(5)
    assert status.state == State.SAFE
    assert status.output == pytest.approx(steady if holds else low, abs=0.5)
    rig.reboot()
    assert rig.scan(5).output == status.output


@pytest.mark.parametrize("plant", ["heater", "reactor"])
@pytest.mark.parametrize(("given", "output"), [({}, 0.0), ({"safe_output": 95.0}, 95.0)])
def test_the_interlock_gives_the_safe_output_or_zero(plant, given, output):
    rig, _ = settled(plant, output_low=10.0, **given)
    assert rig.scan(interlock=True).output == output
    rig.loop["settings"]["kp"] = 0.0
    assert rig.scan().output == output


def test_a_cooler_that_is_given_a_safe_output_of_zero_gets_it():
    rig, _ = settled("reactor", safe_output=0.0, hold_ms=50)
    assert rig.scan(10, pv=math.nan).output == 0.0


def test_a_bipolar_output_starts_at_zero():
    rig = Rig(output_low=-100.0, resume_output=False)
    rig.loop["memory"]["valid"] = False
    rig.reboot()
    assert rig.scan().output == 0.0


def test_a_trip_keeps_the_output_that_a_coolers_daemon_has_latched():
    rig, _ = settled("reactor", hold_ms=50)
    status = rig.send(Request.LATCHED, 60.0, ticks=10, pv=math.nan)
    assert (status.state, status.output) == (State.TRIPPED, 60.0)


@pytest.mark.parametrize("plant", ["heater", "reactor"])
def test_only_a_heaters_hold_has_a_time_limit(plant):
    rig, steady = settled(plant, fallback=1, heater_hold_ms=1000)
    assert rig.scan(140).output == near(steady)
    status = rig.scan(20)
    ended = (State.SAFE, 0.0) if plant == "heater" else (State.HOLD, near(steady))
    assert (status.state, status.output) == ended
    assert rig.send(output=steady).state == State.DAEMON_OUTPUT


def test_a_heater_left_at_full_power_goes_off_when_its_pv_climbs():
    rig, _ = settled("heater", timeout_ms=30)
    rig.send(Request.MANUAL, 100.0)
    history = [rig.scan() for _ in range(200)]
    assert (history[5].state, history[5].output) == (State.HOLD, 100.0)
    assert (history[-1].state, history[-1].output) == (State.SAFE, 0.0)
    assert max(status.pv for status in history) < 260


def test_the_end_of_a_hold_does_not_start_a_heater_that_was_shut_off():
    rig = Rig(heater_hold_ms=100, safe_output=20.0)
    rig.send(Request.MANUAL, 0.0)
    assert rig.scan(100).output == 0.0


def test_a_hold_whose_pv_leaves_its_range_takes_the_given_safe_output():
    rig, _ = settled("reactor", fallback=1, timeout_ms=30, hold_ms=100, safe_output=100.0)
    for pv in range(90, 180, 4):
        assert rig.scan(pv=pv).state != State.TRIPPED
    assert rig.scan(12, pv=180).output == 100.0


def test_a_held_heater_is_off_while_its_plant_is_stopped():
    rig, steady = settled("heater", fallback=1, timeout_ms=30)
    rig.scan(5)
    status = rig.scan(2, running=False)
    assert (status.output, status.flags) == (0.0, Flag.NOT_RUNNING)
    assert rig.scan(running=True).output == near(steady)
