"""Observing the PLC's own PID, and tuning it."""

import math

import numpy as np
import pytest

from fixtures.processes import eventually, loop_on, new_plc, real
from fixtures.rigs import Bench
from pidnn.control.forms import Gains
from pidnn.interface.parameters import LEARNING_STATES, AlarmKind
from pidnn.learn.decisions import Advice, Decision, Kind
from pidnn.links.base import LinkError
from pidnn.service.loops.gain_writer import bounded
from pidnn.service.status_report import loop_status
from pidnn_sim import modbus

IDEAL = {"form": "ideal", "p": real(6), "i": real(8), "d": real(10)}


@pytest.fixture
async def bench(tmp_path):
    async with Bench(new_plc("conical-tank", local_pid=True), tmp_path) as bench:
        yield bench


@pytest.fixture
def writes(monkeypatch):
    """The address of every write."""
    seen, answer = [], modbus.answer

    def noting(device, request):
        seen.extend([int.from_bytes(request[1:3])] if request[0] > 4 else [])
        return answer(device, request)

    monkeypatch.setattr(modbus, "answer", noting)
    return seen


def watched(bench, **keys):
    keys = {"setpoint": real(4), "plc_gains": IDEAL, "kp": None, "ti": None, **keys}
    return loop_on(bench.plc, learning=True, **keys)


def plc_gains(bench):
    return [bench.plc.program.get(name)[0] for name in ("kp", "ti", "td")]


async def moves(bench, setpoints):
    error = 0.0
    for setpoint in setpoints:
        bench.plc.program.set("setpoint", setpoint)
        error += sum(abs(pv - setpoint) for pv, _ in await bench.run(500))
    return error


async def advise(bench, *gains, ratio=0.5):
    writer = bench.daemon.loops["oven"].gain_writer
    writer.heed(Decision(Kind.ADVISED, ""), Advice(*gains, ratio))
    await settle(bench)


async def settle(bench):
    writer = bench.daemon.loops["oven"].gain_writer
    await bench.run()
    await eventually(lambda: writer.task is None or writer.task.done())
    await bench.run()


@pytest.mark.parametrize(
    ("authority", "modes"), [("observe", "track manual"), ("control", "auto track")]
)
async def test_the_plcs_own_switch_shows_in_the_mode(tmp_path, authority, modes):
    async with Bench(new_plc("conical-tank"), tmp_path) as bench:
        await bench.start(
            oven=loop_on(bench.plc, authority=authority, setpoint=real(4), plc_auto=real(10))
        )
        for switch, mode in zip((1, 0, 1), (*modes.split(), modes.split()[0]), strict=True):
            bench.plc.program.set("td", switch)
            await bench.run(5)
            assert loop_status(bench.daemon.loops["oven"])["mode"] == mode


async def test_observe_advises_gains_that_are_better_and_writes_nothing(bench, writes):
    await bench.start(oven=watched(bench, authority="observe"))
    await bench.run(100)
    assert bench.sample()["kp"] == pytest.approx(1.39, rel=0.01)
    await moves(bench, (65, 55))
    before = await moves(bench, (65, 55))
    sample = bench.sample()
    assert sample["advised_benefit"] < 0.8 and not writes
    for name in ("kp", "ti", "td"):
        bench.plc.program.set(name, sample[f"advised_{name}"])
    assert await moves(bench, (65, 55)) < 0.8 * before


async def test_advice_that_was_given_under_observe_is_written_under_tune_and_only_once(
    bench, writes
):
    await bench.start(oven=watched(bench, authority="observe"))
    await bench.run(100)
    await moves(bench, (65, 55, 65, 55))
    advised = [bench.sample()[f"advised_{name}"] for name in ("kp", "ti", "td")]
    loop = watched(bench, authority="tune", tune_limit=100, tune_interval=0)
    await bench.arrange(bench.config({"oven": loop}, timeout=10))
    await settle(bench)
    assert plc_gains(bench) == pytest.approx(advised, rel=1e-5)

    bench.plc.program.set("kp", advised[0] / 2)  # an engineer's choice
    await bench.start(oven=loop)
    await settle(bench)
    assert writes == [6]


async def test_tune_writes_bounded_gains_seldom_and_can_restore_them_after_a_restart(bench, writes):
    original, loop = plc_gains(bench), watched(bench, authority="tune", tune_limit=2)
    await bench.start(oven=loop)
    await bench.run(100)
    await moves(bench, (65, 55, 65, 55))
    kp, ti, _ = plc_gains(bench)
    assert 1.2 * original[0] < kp <= 2.001 * original[0]
    assert 0.499 <= (kp / ti) / (original[0] / original[1]) <= 2.001
    await advise(bench, 2.0, 30.0, 0.0)  # too soon
    assert writes == [6]

    await bench.start(oven=loop)
    await bench.run(2)
    await bench.do("restore_gains")
    await settle(bench)
    assert plc_gains(bench) == original and writes == [6, 6]
    assert LEARNING_STATES[bench.sample()["learning"]] == "frozen"


async def test_gains_that_fail_on_the_plant_are_taken_back_at_once(bench):
    original = plc_gains(bench)
    await bench.start(oven=watched(bench, authority="tune"))
    await bench.run(2)
    await advise(bench, 2.0, 30.0, 1.0)
    assert plc_gains(bench) == pytest.approx([2, 30, 1])
    await advise(bench, *original, ratio=math.nan)
    assert plc_gains(bench) == original


async def test_the_original_gains_outlive_an_edit_that_is_undone(bench):
    original, loop = plc_gains(bench), watched(bench, authority="tune")
    await bench.start(oven=loop)
    await bench.run(2)
    await advise(bench, 2.0, 30.0, 1.0)
    await bench.start({"host": "localhost"}, oven=loop)
    await bench.start(oven=loop)
    await bench.run(2)
    await bench.do("restore_gains")
    await settle(bench)
    assert plc_gains(bench) == original


async def test_nothing_is_written_until_the_originals_are_on_disk(bench, writes):
    await bench.start(oven=watched(bench, authority="tune"))
    await bench.run(2)
    await bench.store.flushed(10)
    (bench.folder / "state/loops/oven.plc-gains.draft").mkdir()
    await advise(bench, 2.0, 30.0, 0.0)
    assert not writes and AlarmKind.PLC_GAINS in bench.alarms()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"form": "parallel"}, [2, 2 / 120, 20]),
        ({"form": "band"}, [50, 120, 10]),
        ({"form": "repeats", "time_unit": "minutes"}, [2, 0.5, 1 / 6]),
        ({"form": "series"}, [1.8165, 108.99, 11.01]),
    ],
)
async def test_gains_go_out_in_the_plcs_form_and_come_back_the_same(bench, keys, expected):
    await bench.start(oven=watched(bench, authority="tune", plc_gains=IDEAL | keys))
    (group,) = bench.daemon.roster.groups
    await group.port.write_gains(0, Gains(2, 120, 10))
    assert plc_gains(bench) == pytest.approx(expected, rel=1e-4)
    await group.port.read(0)
    assert group.port.readings["gains"][0] == pytest.approx([2, 120, 10], rel=1e-6)


async def test_gains_that_the_plc_cannot_hold_or_does_not_keep_are_undone(bench, monkeypatch):
    original, answer = plc_gains(bench), modbus.answer

    def clamping(device, request):
        reply = answer(device, request)
        bench.plc.program.set("ti", np.minimum(bench.plc.program.get("ti"), 60))
        return reply

    monkeypatch.setattr(modbus, "answer", clamping)
    coarse = IDEAL | {"p": {"address": 16, "type": "uint16"}}
    for gains, words in ((IDEAL, "did not take"), (coarse, "cannot hold")):
        await bench.start(oven=watched(bench, authority="tune", plc_gains=gains))
        (group,) = bench.daemon.roster.groups
        with pytest.raises(LinkError, match=words):
            await group.port.write_gains(0, Gains(2.4, 120))
        assert plc_gains(bench) == original


def test_bounding_goes_part_of_the_way_with_all_three_gains():
    assert bounded(Gains(3, 50, 1), Gains(2, 60), 4).td == 1
    half = bounded(Gains(32, 60, 8), Gains(2, 60), 4)
    assert (half.kp, half.ti, half.td) == pytest.approx((8, 60, 4))


async def test_a_roll_back_that_would_change_nothing_in_the_plc_is_refused(bench):
    original = plc_gains(bench)
    await bench.start(oven=watched(bench, authority="tune"))
    await bench.run(2)
    await advise(bench, 2.0, 30.0, 1.0)
    await bench.do("roll_back")
    await settle(bench)
    assert plc_gains(bench) == original
    assert "already" in (await bench.command("roll_back")).text
    await bench.start(oven=watched(bench, authority="observe"))
    assert not (await bench.command("roll_back")).ok
