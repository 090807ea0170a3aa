import csv
import re
import subprocess
import sys
from dataclasses import replace

import blark
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixtures.plc_failover import bridge_loop, bridge_plc
from fixtures.plc_learned import busiest_scan, error_and_travel, new_pid, on_the_plc, stepping
from fixtures.processes import PIDNN, tcp_link, toml
from pidnn.config.loading import load
from pidnn.errors import PidnnError
from pidnn.report.plc import LearnedLoop
from pidnn.service.state import saved
from pidnn_plc.learned import literal, stem
from pidnn_plc.registers import State
from pidnn_plc.runner import Compiled, Machine
from pidnn_sim.plants import PLANTS, RunningPlant

HEATER = PLANTS["heater"]
HEADER = "(* @NESTEDCOMMENTS := 'Yes' *)\r\n"
CHANNEL_TYPES = {"2 byte": "WORD", "4 byte": "DWORD", "Float": "REAL"}


def export(*arguments, status=0):
    command = [*PIDNN, "plc", "export", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stdout + done.stderr


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def imported(folder):
    """The project of an engineer who imports the file and enters the table."""
    variables = "".join(
        f"{row['variable']} : {CHANNEL_TYPES[row['module']]};"
        for row in rows(folder / "registers.csv")
    )
    return {"exp": (folder / "PIDNN.EXP").read_text(), "table": f"VAR_GLOBAL {variables} END_VAR"}


def configuration(folder):
    loop = bridge_loop(bridge_plc(scan=1.0))
    path = folder / "pidnn.toml"
    path.write_text(toml({"links": {"plc": tcp_link(5020)}, "loops": {"oven-1": loop}}))
    return path


@pytest.fixture(scope="module")
def learned():
    """A controller whose gains have passed probation."""
    pid = new_pid(HEATER, "inline")
    for seed in range(5):
        error_and_travel(HEATER, stepping(pid), 10, seed)
        if seed and pid.status.state == "learned":
            return pid
    pytest.fail(f"it did not learn: {list(pid.decisions)}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, learned):
    home = tmp_path_factory.mktemp("export")
    config = load(path := configuration(home))
    config.state_dir.mkdir()
    file = saved.path_of(config.state_dir, "oven-1.learning")
    saved.write(file, saved.identity_of(config, "oven-1"), learned.supervisor.snapshot())
    said = export(home / "out", "--slots", 2, "--config", path)
    assert (home / "out/left-out.txt").read_text() in said
    assert "The supervisor" in said
    assert re.search(r"mean error +[\d.]+ +[\d.]+ +0\.\d\d\n *travel an hour", said)
    return home / "out"


def test_the_exp_file_is_laid_out_as_codesys_writes_it(folder):
    text = (folder / "PIDNN.EXP").read_bytes().decode("ascii")
    assert not re.search(r"(?<!\r)\n", text)
    path = r"\(\* @PATH := '\\/pidnn' \*\)\r\n\(\* @OBJECTFLAGS := '0, 8' \*\)\r\n"
    end = r"\(\* @END_DECLARATION := '0' \*\)\r\n"
    pou = rf"{path}\(\* @SYMFILEFLAGS := '2048' \*\)\r\n(FUNCTION_BLOCK|FUNCTION|PROGRAM) Pidnn"
    pou += rf".*END_VAR\r\n{end}(?!.*END_VAR).*;\r\nEND_\1\s+"
    structure = rf"{path}TYPE Pidnn\w+ :\r\n.*END_STRUCT\r\nEND_TYPE\r\n{end}\s*"
    kinds = "".join(
        "P"
        if re.fullmatch(pou, unit, re.S)
        else "T"
        if re.fullmatch(structure, unit, re.S)
        else "?"
        for unit in text.split(HEADER)[1:]
    )
    assert re.fullmatch("P+T+", kinds)
    assert len(kinds) == len(list(folder.glob("st/*.st"))) - 1  # all but the Modbus variables
    assert "VAR_EXTERNAL" not in text


def test_blark_parses_every_exported_unit(folder):
    result = blark.parse_source_code((folder / "PIDNN.EXP").read_text())
    assert result.exception is None
    assert len(result.transform().items) == len(list(folder.glob("st/*.st"))) - 1
    # These differ from their form in the .EXP file by more than comments.
    for name in ("Registers", "Receive", "Publish", "Settings"):
        (path,) = folder.glob(f"st/*_Pidnn{name}.st")
        assert blark.parse_source_code(path.read_text()).exception is None


def test_each_plain_source_needs_only_those_before_it(folder):
    texts, declared = {}, set()
    for path in sorted(folder.glob("st/*.st")):
        texts[path.name] = path.read_text()
        code = re.sub(r"\(\*.*?\*\)", "", texts[path.name], flags=re.S)
        declared.add(path.stem.partition("_")[2])
        assert set(re.findall(r"\bPidnn\w+", code)) <= declared
    assert "PIDNNBRIDGE" in Compiled(texts).units


def test_the_heater_example_runs_as_imported(folder):
    machine = Machine(Compiled(imported(folder)))
    example, oven, variables = (
        machine.instance("PidnnHeaterExample"),
        RunningPlant(HEATER),
        machine.globals,
    )

    def scan(**inputs):
        machine.advance(250)  # its gains are for an oven four times as quick as this one
        example(**{"temperature": oven.pv, **inputs})
        oven.step(example["power"])
        return variables["pidnn0_state"]

    assert {scan() for _ in range(1500)} == {State.LOCAL_PID}
    assert variables["pidnn0_pv"] == pytest.approx(150, abs=0.5)
    command = {"writer": 1, "request": 2, "output": 60, "mirror": -60, "setpoint": 170}
    command["heartbeat"] = variables["pidnn0_clock"]
    variables.update({f"pidnn0_cmd_{name}": value for name, value in command.items()})
    assert (scan(), example["power"]) == (State.DAEMON_OUTPUT, 60)
    assert [scan() for _ in range(7)][-2:] == [State.DAEMON_OUTPUT, State.LOCAL_PID]
    assert (scan(temperature=351), scan(), example["power"]) == (State.INTERLOCK,) * 2 + (0,)
    assert scan(reset=True) == State.LOCAL_PID


@pytest.mark.parametrize(
    ("before", "state"),
    [({"temperature": 351}, State.INTERLOCK), ({"manual": True}, State.MANUAL)],
)
def test_a_power_cut_does_not_restart_the_heater_example(folder, before, state):
    machine = Machine(Compiled(imported(folder)))
    example = machine.instance("PidnnHeaterExample")
    example(**{"temperature": 60, "setpoint": 60, **before})
    example.reboot()
    for _ in range(50):
        machine.advance(100)
        example(temperature=20, reset=True)  # a button that is stuck
    published = machine.globals["pidnn0_state"], machine.globals["pidnn0_setpoint"]
    assert (example["power"], *published) == (0, state, 60)


def test_the_heater_examples_manual_takes_up_no_boost(folder):
    machine = Machine(Compiled(imported(folder)))
    example = machine.instance("PidnnHeaterExample")
    example["memory"] = {"valid": True, "output": 30}

    def run(**inputs):
        for _ in range(3):
            machine.advance(100)
            example(temperature=150, **inputs)
        return example["power"]

    assert [run(), run(setpoint=250), run(manual=True)] == [30, 100, 30]
    assert run(manual=False, running=False) == 0


def test_the_learned_loops_trip_outlives_a_power_cut(folder):
    machine = Machine(Compiled(imported(folder)))
    program = machine.instance("PidnnRunOven1")

    def run(**inputs):
        for _ in range(40):
            machine.advance(1000)
            program(setpoint=300, pv=100, **inputs)
        return program["output"]

    assert run() > 0
    assert run(pv_fault=True) == 0
    program.reboot()
    assert run() == 0
    assert run(reset=True) > 0
    program["tuning"]["loaded"] = False  # asks for the weights to be loaded again
    assert run() > 0


def test_the_learned_loop_runs_as_imported_and_beats_its_starting_gains(folder):
    ours = error_and_travel(HEATER, on_the_plc(HEATER, imported(folder), "PidnnRunOven1"), 10, 9)
    fixed = error_and_travel(HEATER, stepping(new_pid(HEATER, "off")), 10, 9)
    assert ours[0] < 0.85 * fixed[0]


def test_the_busiest_scan_stays_under_2000_operations(learned):
    loop = LearnedLoop("oven", learned.settings, learned.supervisor.snapshot())
    assert loop.loop["policy"]["follows"]
    assert 1800 < busiest_scan(loop, HEATER).total < 2000


def test_the_schedule_is_the_blocks_own(folder):
    table = rows(folder / "schedule.csv")
    row = {key: float(text) for key, text in table[len(table) // 2].items()}
    step = on_the_plc(HEATER, imported(folder), "PidnnRunOven1")
    step(row["pv"] + 0.1 * HEATER.pv.range[1], row["pv"], 0.0)  # the table is for this error
    assert step.program["controller"]["kp"] == pytest.approx(row["kp"], rel=0.01)


@pytest.mark.parametrize(
    ("change", "words"), [({"retreat": 1}, "retreated"), ({"policy": {}}, "damaged")]
)
def test_gains_that_have_failed_are_not_exported(learned, change, words):
    with pytest.raises(PidnnError, match=words):
        LearnedLoop("oven", learned.settings, learned.supervisor.snapshot() | change)


def test_it_refuses_a_block_that_would_be_no_better_than_the_starting_gains(learned):
    """Here the engineer has since typed in gains that are as good as any, and allows no more."""
    row = learned.schedule[len(learned.schedule) // 2]
    good = {"kp": row.kp, "ti": row.ti, "td": row.td, "setpoint_path": False}
    settings = replace(learned.settings, **good)
    snapshot = learned.supervisor.snapshot()
    with pytest.raises(PidnnError, match="no better than its starting gains"):
        LearnedLoop("oven", replace(settings, rate_limit=0.02), snapshot)


def test_the_starting_gains_are_not_passed_off_as_learned():
    pid = new_pid(HEATER, "inline")
    with pytest.raises(PidnnError, match="starting gains"):
        LearnedLoop("oven", pid.settings, pid.supervisor.snapshot())


def test_options_and_an_earlier_export(tmp_path):
    export(tmp_path)
    export(tmp_path)
    mine = [tmp_path / name for name in ("notes.txt", "schedule.csv", "st/40_PidnnKiln.st")]
    for path in mine:
        path.write_text("mine")
    options = "--no-examples", "--slots", 3, "--bridge-address", 100
    assert "--force" in export(tmp_path, *options, status=1)
    export(tmp_path, *options, "--force")
    assert "PIDNN.EXP" in export(tmp_path, *options, "--target", "codesys3", status=1)
    table = rows(tmp_path / "registers.csv")
    assert (table[0]["register"], table[-1]["variable"]) == ("100", "pidnn2_cmd_heartbeat")
    assert "Example" not in "".join(path.name for path in tmp_path.rglob("*"))
    assert "PIDNNHEATEREXAMPLE" not in Compiled(imported(tmp_path)).units
    assert all(path.read_text() == "mine" for path in mine)


def test_mistakes_are_named(tmp_path):
    path, out = configuration(tmp_path), tmp_path / "out"
    assert "must be even" in export(out, "--bridge-address", 1, status=2)
    assert "needs --config" in export(out, "--loop", "oven", status=2)
    assert "oven-1" in export(out, "--config", path, "--loop", "kiln", status=2)
    assert "learned nothing yet" in export(out, "--config", path, status=1)
    assert "cannot write" in export(path, status=1)
    assert not out.exists()


def test_it_imports_nothing_that_windows_lacks(folder, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'pty', 'resource']));"
        "from pidnn.cli.main import main; main()"
    )
    arguments = "plc", "export", tmp_path, "--config", folder.parent / "pidnn.toml"
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)


@given(st.text())
def test_any_loop_name_becomes_a_plain_identifier(name):
    assert re.fullmatch(r"[A-Za-z0-9]{1,20}", stem(name))


def test_loops_with_long_or_foreign_names_get_names_of_their_own():
    names = "reactor_jacket_temperature_1", "reactor_jacket_temperature_2", "печь", "котёл"
    assert len(set(map(stem, names))) == len(names)


@given(st.floats(-(2.0**40), 2.0**40, width=32))
def test_a_real_literal_gives_back_its_number(number):
    text = f"FUNCTION F : REAL VAR_INPUT x : INT; END_VAR F := {literal(number)}; END_FUNCTION"
    assert Machine(Compiled({"f.st": text})).call("F", 0) == (number if abs(number) > 1e-30 else 0)
