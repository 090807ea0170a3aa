import csv
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from fixtures.troubled_loops import troubled, write_loop
from pidnn.cli import assess
from pidnn.errors import UsageError
from pidnn.logs.roles import role_of

MARKUP = "<img src=x onerror=alert(1)>"
LOOPS = {name: troubled(cause, 2500) for name, cause in (("FIC1", "stiction"), ("TIC2", "none"))}
EXPECTED = {"FIC1": "stiction", "TIC2": "none"}
STAMPS = [datetime(2025, 3, 14, 8) + timedelta(seconds=it) for it in range(2500)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(assess.app, arguments, catch_exceptions=False)


def assessed(*arguments):
    return json.loads(run(*arguments, "--json", "--no-report").stdout)


def causes(*arguments):
    return {it["name"]: it["cause"] for it in assessed(*arguments)}


def save(rows, name="plant.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def signals():
    for name, loop in LOOPS.items():
        yield from (
            (f"{name}.{it}", values)
            for it, values in zip(
                ("SP", "PV", "OP"), (loop.setpoint, loop.pv, loop.output), strict=True
            )
        )


def wide():
    names, columns = zip(*signals(), strict=True)
    return [["Timestamp", *names], *zip(STAMPS, *columns, strict=True)]


def stacked():
    rows = [(tag, t, it) for tag, values in signals() for t, it in zip(STAMPS, values, strict=True)]
    return [["point", "when", "reading"], *rows]


def by_loop():
    rows = [
        (STAMPS[k], name, it.setpoint[k], it.pv[k], it.output[k], "auto")
        for k in range(2500)
        for name, it in LOOPS.items()
    ]
    return [["time", "loop", "setpoint", "pv", "output", "mode"], *rows]


def own_clocks():
    names, columns = zip(*signals(), strict=True)
    header = [it for name in names for it in ("Time", name)]
    return [header, *zip(*(it for column in columns for it in (STAMPS, column)), strict=True)]


@pytest.mark.parametrize("layout", [wide, stacked, by_loop, own_clocks])
def test_one_export_of_many_loops_is_ranked_the_worst_first(layout):
    assert list(causes(save(layout())).items()) == list(EXPECTED.items())


def test_a_bad_file_among_good_ones_is_named_and_left_out():
    Path("logs").mkdir()
    for name, loop in LOOPS.items():
        write_loop(f"logs/{name}.csv", loop, "Zeit,Sollwert,Istwert,Stellwert")
    save([["time", "a", "b"], [0, 1, 2], [1, 2, 3]], "logs/other.csv")
    assert causes("logs") == EXPECTED
    assert "other.csv has no loop" in run("logs", "--no-report").stderr
    with pytest.raises(UsageError, match="Give --pv and --output"):
        run("logs/other.csv")


def test_columns_can_be_named_and_a_doubt_is_asked_about():
    write_loop("a.csv", LOOPS["FIC1"], "time,wanted,flow,valve")
    assert causes("a.csv", "--pv", "flow", "--output", "valve") == {"a": "stiction"}
    write_loop("a.csv", LOOPS["FIC1"], "time,actual,pv,output")
    with pytest.raises(UsageError, match="'actual' or 'pv'; name it with --pv"):
        run("a.csv")


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("FIC101.PV", ("FIC101", "pv")),
        ("PV_FIC101", ("FIC101", "pv")),
        ("101OP", ("101", "output")),
        ("OvenSetpoint [°C]", ("Oven", "setpoint")),
        ("LIC7/PID1/OUT.CV", ("LIC7/PID1", "output")),
        ("Set point", ("", "setpoint")),
        ("timeout", None),
        ("loop", None),
        ("offset", None),
    ],
)
def test_a_columns_role_is_in_its_name(name, role):
    assert role_of(name) == role


@pytest.mark.parametrize(
    ("name", "words"), [("mode", ("AUTO", "MAN")), ("auto", (1, 0)), ("mode", (3, 1))]
)
def test_a_mode_column_gives_the_time_in_manual(name, words):
    loop = troubled("manual", 2000)
    rows = [(k, loop.pv[k], loop.output[k], words[k > 1000]) for k in range(2000)]
    (found,) = assessed(save([["time", "pv", "output", name], *rows]))
    assert (found["cause"], found["confidence"]) == ("manual", 1)
    assert found["manual"] == pytest.approx(0.5, abs=0.01)


def test_before_and_after_are_one_file_split_or_two_files():
    before, after = troubled(rows=12_000, factor=0.2), troubled(rows=12_000)
    both = [
        [k, 50, *it]
        for k, it in enumerate(np.hstack([[it.pv, it.output] for it in (before, after)]).T)
    ]
    (split,) = assessed(save([["time", "sp", "pv", "op"], *both]), "--split", "12000")
    (apart,) = assessed(write_loop("new.csv", after), "--before", write_loop("old.csv", before))
    assert split["comparison"]["verdict"] == apart["comparison"]["verdict"] == "better"
    assert split["comparison"]["after"] == pytest.approx(apart["comparison"]["after"], rel=0.01)
    with pytest.raises(UsageError, match="outside the times"):
        run("plant.csv", "--split", "99999")


def test_a_time_is_given_as_the_log_writes_it():
    save(wide())
    for since in ("2025-03-14 08:10", "8:10", "1900s"):
        (found,) = assessed("plant.csv", "--loop", "fic1", "--since", since)
        assert found["seconds"] == 1900


def test_the_report_has_a_plot_for_each_finding_and_keeps_names_as_text(require_program):
    files = [
        write_loop(f"{name}.csv", troubled(it))
        for name, it in ((MARKUP, "stiction"), ("b", "saturation"), ("c", "none"))
    ]
    assert run(*files).stdout.startswith("2 of 3 loops need work")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.goto(Path("loops-assess.html").resolve().as_uri())
        assert any(MARKUP in it for it in page.locator("h2").all_inner_texts())
        assert page.evaluate("[...document.images].map(it => it.naturalWidth)") == [960, 960]


def test_brackets_stay_in_a_tag_and_a_loop_with_no_known_output_is_listed(tmp_path):
    loop, path = troubled("none"), tmp_path / "wide.csv"
    tags = {"[U1]FIC1": "OP", "[U2]FIC1": "OP", "Flow (north)": "OP (%)", "LIC5": "VALVE"}
    columns = {"time": np.arange(len(loop.pv))}
    for tag, output in tags.items():
        columns |= {f"{tag}.SP": loop.setpoint, f"{tag}.PV": loop.pv}
        columns[f"{tag}.{output}"] = loop.output
    pd.DataFrame(columns).to_csv(path, index=False)
    found = {it["name"]: it for it in json.loads(run(str(path), "--json").stdout)}
    assert found.keys() == tags.keys()
    assert "No values of its output" in found["LIC5"]["evidence"]
