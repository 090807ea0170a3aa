"""PidnnSelfTest, and the bridge over both of its wires, as `pidnn` commands see them."""

import asyncio
import math
import subprocess

import pytest

from fixtures.plc_failover import bridge_loop, bridge_plc
from fixtures.plc_training import compiled
from fixtures.processes import PIDNN, DaemonProcess, plant_process, running, tcp_link, toml
from pidnn_plc.registers import COMMAND, STATUS, Status
from pidnn_plc.runner import Machine
from pidnn_sim.modbus import WireFaults, serve_tcp
from pidnn_sim.opcua import APPLICATION

AT_ONCE = ("nan_comparisons", "rounding", "functions", "scan_time")
BLOCKS = ("controller_block", "bridge_block", "trainer_block")


async def pidnn(*arguments):
    command = [*PIDNN, *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, " ".join((done.stdout + done.stderr).split())


class SelfTesting:
    """Takes the place of a simulated PLC's program."""

    def __init__(self, memory=None, scan_ms=20, swapped=False):
        self.memory, self.scan_ms, self.swapped = memory, scan_ms, swapped
        self.machine = Machine(compiled(), makes_nan=True)
        self.program = self.machine.instance("PidnnSelfTest")

    def step(self, count=1):
        for _ in range(count):
            self.machine.advance(self.scan_ms)
            self.program()

    def scan(self):
        variables, words = self.machine.globals, self.memory[STATUS.size :][: COMMAND.size].tolist()
        if self.swapped:
            words[:2] = words[1::-1]
        names = (COMMAND.variable(0, it) for it in COMMAND.fields)
        variables.update(dict(zip(names, COMMAND.decode(words), strict=True)))
        self.step()
        status = Status(*(variables[STATUS.variable(0, it)] for it in STATUS.fields))
        self.memory[: STATUS.size] = STATUS.encode(status)


def test_it_passes_on_a_sound_plc_and_fails_a_slow_one():
    for scan_ms, scan_time in ((20, 1), (101, 2)):
        (plc := SelfTesting(scan_ms=scan_ms)).step(400)
        assert [plc.program[it] for it in AT_ONCE + BLOCKS] == [1, 1, 1, scan_time, 1, 1, 1]


def test_its_known_answer_is_that_of_the_law_worked_by_hand():
    (plc := SelfTesting()).step(15)
    pv, output, last = 0.4, 0.4, 0.0
    for step in range(1, 16):
        error = (0.45 if step > 5 else 0.4) - pv
        kp = 2 / (1 + math.exp(-math.tanh(2 * pv)))
        output, last = output + kp * (error - last) + 0.1 * error, error
        pv += 0.1 * (output - pv)
    assert plc.program["controller"]["output"] == pytest.approx(100 * output, abs=1e-3)


@pytest.mark.parametrize("retains", [True, False])
def test_memory_is_judged_after_a_power_cut(retains):
    (plc := SelfTesting()).step()
    assert plc.program["retained_memory"] == 0
    plc.program.reboot()
    if not retains:
        plc.program["kept_mark"] = 0
    plc.program(power_was_cut=True)
    assert plc.program["retained_memory"] == (1 if retains else 2)


@pytest.mark.parametrize("kind", ["sound", "swapped", "live"])
async def test_the_command_shows_each_result_and_leaves_a_live_bridge_alone(tmp_path, kind):
    plc = bridge_plc(scan=0.002)
    if kind != "live":
        plc.program = SelfTesting(plc.program.memory, swapped=kind == "swapped")

    async def scan():
        while True:
            plc.program.scan()
            await asyncio.sleep(0.002)

    async with await serve_tcp(plc, "127.0.0.1", 0, WireFaults()) as server, running(scan()):
        links = {"plc": tcp_link(server.sockets[0].getsockname()[1], timeout=10)}
        path = tmp_path / "pidnn.toml"
        path.write_text(toml({"links": links, "loops": {"oven": bridge_loop(plc, period=1.0)}}))
        status, said = await pidnn("plc", "self-test", path)
    assert status == (kind != "sound"), said
    words = {"sound": "word order pass", "swapped": "not pass: word order", "live": "does not run"}
    assert words[kind] in said
    assert kind != "live" or not plc.program.memory[STATUS.size :].any()


async def test_a_bridge_over_opc_ua_is_checked_and_controlled(tmp_path):
    with plant_process("heater", "--bridge", "--protocol", "opcua", "--speed", 10) as port:
        link = {"protocol": "opcua", "host": "127.0.0.1", "port": port, "timeout": 10}
        links = {"plc": link | {"node_prefix": f"ns=4;s={APPLICATION}"}}
        loop = bridge_loop(bridge_plc(scan=0.1), learning=False, setpoint=220.0)
        async with DaemonProcess(
            tmp_path, links, {"oven": loop | {"output": {"range": [0, 1]}}}
        ) as daemon:
            status, said = await pidnn("check", daemon.path)
            assert status == 1 and "runs from 0 to 100, and this loop's from 0 to 1" in said
            daemon.configure(links, {"oven": loop})
            assert (await pidnn("check", daemon.path))[0] == 0
            await daemon.start()
            await daemon.until(lambda status: (status["loops"]["oven"]["pv"] or 0) > 210)
