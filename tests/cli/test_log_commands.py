import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from pidnn.cli import identify, tune
from pidnn.control.settings import LoopSettings
from pidnn.diagnose.noise import stuck_rows
from pidnn.errors import PidnnError, UsageError
from pidnn.identify.automatic import MODELS
from pidnn.identify.low_order.model import ProcessModel
from pidnn.logs.model_file import load_model

MARKUP = "<img src=x> $\\bad{$ 温度"
IDENTIFY = ["log.csv", "--input", "output", "--output", "pv", "--seconds", "0.5"]
TUNE = ["log.csv", "--output", "output", "--pv", "pv"]


def write(name, seed=0, header="time,output,pv", order=slice(None), hide_from=None):
    rng = np.random.default_rng(seed)
    u = np.repeat(np.append(40, rng.uniform(20, 60, 14)), 40)
    y = 80 + ProcessModel(-1.5, 30, 8).simulate(2, u - 40) + rng.normal(0, 0.05, 600)
    shown = y.copy()
    if hide_from:
        shown[hide_from:] = 0
    rows = np.column_stack([2 * np.arange(600), u, shown])[order]
    np.savetxt(name, rows, "%.6g", ",", header=header, comments="", encoding="utf-8")
    return y[order]


def run(command, *arguments):
    return CliRunner().invoke(command.app, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("log.csv")


def test_tune_prints_json_and_nothing_else_as_a_real_process():
    command = [sys.executable, "-m", "pidnn", "tune", *TUNE, "--json", "--pv-span", "200"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (found["gain"], found["dead_time"]) == pytest.approx((-1.5, 8), rel=0.03)
    assert found["output_raises_pv"] is False
    assert found["ms"] == pytest.approx(1.5, abs=0.05)
    assert found["forms"]["band_seconds"][0] == pytest.approx(50 / found["kp"])


def test_the_printed_block_is_a_valid_loop_configuration():
    text = run(tune, *TUNE, "--no-report", "--pi").stdout
    block = tomllib.loads(text[text.index("period =") :])
    settings = LoopSettings(**block, pv_range=(0, 200), output_range=(0, 100))
    assert (settings.period, settings.td, settings.output_raises_pv) == (2, 0, False)
    assert not list(Path().glob("*.html"))


def test_tune_asks_for_the_period_and_refuses_with_a_report():
    write("log.csv", header="n,output,pv")
    with pytest.raises(UsageError, match="--period"):
        run(tune, *TUNE)
    with pytest.raises(PidnnError, match="Run a step test"):
        run(tune, "log.csv", "--output", "pv", "--pv", "output", "--period", "2")
    assert "No gains" in Path("log-tune.html").read_text()


def edit_pv(change):
    rows = np.loadtxt("log.csv", delimiter=",", skiprows=1)
    rows[:, 2] = change(rows[:, 2])
    np.savetxt("log.csv", rows, "%.6g", ",", header="time,output,pv", comments="")


def test_tune_leaves_out_a_sensor_at_the_end_of_its_range():
    edit_pv(lambda pv: np.minimum(pv, 88))
    found = json.loads(run(tune, *TUNE, "--json", "--no-report").stdout)
    assert (found["gain"], found["dead_time"]) == pytest.approx((-1.5, 8), rel=0.03)
    assert "frozen or clipped" in found["notes"][-1]


@pytest.mark.parametrize("decimals", [0, 1, 2, 4, 12])
def test_a_smooth_or_coarse_pv_at_rest_is_not_taken_for_frozen(decimals):
    u = np.repeat([40.0, 50, 35, 45], 300)
    assert not stuck_rows(ProcessModel(1.5, 30, 8).simulate(1, u - 40).round(decimals), u).any()


def test_tune_takes_a_step_from_a_shut_valve():
    u = np.repeat([0.0, 40], [100, 200])
    flow = ProcessModel(2, 20, 4).simulate(1, u)
    flow += (flow > 1e-6) * np.random.default_rng(0).normal(0, 0.2, 300)
    rows = np.column_stack([np.arange(300), u, flow])
    np.savetxt("log.csv", rows, "%.3f", ",", header="time,output,pv", comments="")
    found = json.loads(run(tune, *TUNE, "--json", "--no-report").stdout)
    assert (found["gain"], found["dead_time"]) == pytest.approx((2, 4), rel=0.05)


def test_a_gap_after_every_move_loses_its_own_rows_and_no_more():
    edit_pv(lambda pv: np.where((np.arange(600) - 3) % 40 < 12, np.nan, pv))
    found = json.loads(run(tune, *TUNE, "--json", "--no-report").stdout)
    assert (found["gain"], found["dead_time"]) == pytest.approx((-1.5, 8), rel=0.1)


def test_a_clock_in_doubt_stops_tune_and_gives_a_model_no_period():
    write("log.csv", header="time [m],output,pv")
    with pytest.raises(UsageError, match="--time-unit"):
        run(tune, *TUNE)
    found = json.loads(run(tune, *TUNE, "--time-unit", "min", "--json", "--no-report").stdout)
    assert found["dead_time"] == pytest.approx(480, rel=0.03)
    run(identify, *IDENTIFY, "--model", "arx", "--no-report")
    assert load_model(Path("log-model.json")).period is None


def test_another_model_under_the_default_name_is_kept():
    for seed in (0, 0, 1):
        write("log.csv", seed)
        first = Path("log-model.json").read_bytes() if seed else None
        run(identify, *IDENTIFY, "--model", "arx", "--no-report")
    assert [path.read_bytes() for path in Path().glob("log-model.*.json")] == [first]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_predictions_follow_the_test_rows_and_use_only_the_warm_up(order):
    predictions = []
    for hide_from in (None, 15):
        truth = write("test.csv", seed=1, order=order, hide_from=hide_from)
        run(
            identify,
            *IDENTIFY,
            "--model",
            "arx",
            "--test",
            "test.csv",
            "--warm-up",
            "15",
            "--predictions",
            "out.csv",
            "--no-report",
        )
        predictions.append(Path("out.csv").read_text())
    assert predictions[0] == predictions[1]
    assert predictions[0].startswith("pv\n")
    assert np.loadtxt("out.csv", skiprows=1) == pytest.approx(truth, abs=0.5)


def test_the_saved_model_is_in_the_log_s_units():
    run(identify, *IDENTIFY, "--no-report")
    model = load_model(Path("log-model.json"))
    assert model.period == 2
    assert model.simulate(np.repeat([40.0, 50.0], 100))[[50, -1]] == pytest.approx(
        [80, 65], abs=0.3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--predictions", "out.csv"], "needs --test"),
        (["--report", "log.csv"], "already read or written"),
        (["--save", "missing/model.json"], "folder that exists"),
        (["--test", "log.csv", "--warm-up", "600"], "leaves none"),
        (["--test", "missing.csv"], "cannot read"),
        (["--orders", "two"], "NA,NB"),
        (["--orders", "2,2"], "apply only to"),
        (["--delay", "1", "--delay", "2"], "one delay for each input"),
    ],
)
def test_a_wrong_call_names_its_cause_and_harms_nothing(options, message):
    before = Path("log.csv").read_bytes()
    with pytest.raises(UsageError, match=message):
        run(identify, *IDENTIFY, *options)
    assert Path("log.csv").read_bytes() == before


def identified(*options):
    return json.loads(run(identify, *IDENTIFY, "--json", *options).stdout)


def test_identify_gives_its_verdict_first_everywhere():
    assert identified()["verdict"] == "good"
    assert next(iter(identified("--no-report"))) == "verdict"
    assert run(identify, *IDENTIFY, "--no-report").stdout.startswith("Good: ")
    assert '<p class="verdict">Good: ' in Path("log-identify.html").read_text()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_a_model_of_unrelated_columns_is_not_called_good(seed, drift):
    walks = np.cumsum(np.random.default_rng(seed).normal(drift, 1, (600, 2)), axis=0)
    rows = np.column_stack([np.arange(600), walks])
    np.savetxt("log.csv", rows, "%.6g", ",", header="time,output,pv", comments="")
    assert identified("--no-report")["verdict"] == "unusable"


def test_the_verdict_is_led_by_the_test_file():
    edit_pv(lambda pv: 160 - pv)
    write("test.csv", seed=1)
    found = identified("--test", "test.csv")
    assert found["verdict"] == "unusable"
    assert "on the test file" in found["reason"] and found["outputs"]["pv"]["test"] > 1
    assert "Unusable: " in Path("log-identify.html").read_text()


def test_the_help_lists_every_model():
    text = run(identify, "--help").stdout
    assert all(name[:8] in text for name in MODELS)


def test_the_reports_show_their_plots_load_nothing_and_keep_names_as_text(require_program):
    write("log.csv", header=f"time,output,{MARKUP}")
    run(tune, "log.csv", "--output", "2", "--pv", "3", "--report", "tune.html")
    for model in ("auto", "ehh"):
        run(
            identify,
            "log.csv",
            "--input",
            "2",
            "--output",
            "3",
            "--seconds",
            "0.3",
            "--model",
            model,
            "--report",
            f"{model}.html",
        )
    wanted = {
        "tune": {"Gains", "Model", "Data", "Predicted closed-loop response"},
        "auto": {"Data", "Fit on log.csv", "Residuals on log.csv", "Pruning", "Input importance"},
        "ehh": {"ANOVA", "Predicted closed-loop response"},
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        for name, headings in wanted.items():
            page.goto(Path(f"{name}.html").resolve().as_uri())
            assert MARKUP in page.inner_text("h1")
            assert headings <= set(page.locator("h2").all_inner_texts())
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) >= 3
            assert min(widths) > 500
    assert len([url for url in requests if not url.startswith("data:")]) == len(wanted)


@pytest.mark.parametrize(
    "trainer", ["gauss-newton", "batch-backpropagation", "recursive-backpropagation"]
)
def test_each_trainer_gives_a_model(trainer):
    options = ["--model", "nnarx", "--orders", "1,2", "--units", "3", "--no-report"]
    run(identify, *IDENTIFY, *options, "--trainer", trainer)
    settled = load_model(Path("log-model.json")).simulate(np.full(300, 50.0))[-1]
    assert settled == pytest.approx(65, abs=2)
    with pytest.raises(UsageError, match="neural"):
        run(identify, *IDENTIFY, "--trainer", trainer)


@pytest.mark.parametrize("signal", ["steps", "noise", "prbs", "multisine", "chirp"])
def test_the_next_test_covers_the_range_at_the_plants_pace(signal):
    options = ["--model", "arx", "--no-report", "--next-test", "next.csv", "--signal", signal]
    run(identify, *IDENTIFY, *options)
    logged = np.loadtxt("log.csv", delimiter=",", skiprows=1)[:, 1]
    moves = np.loadtxt("next.csv", skiprows=1)
    assert logged.min() - 1e-6 <= moves.min() and np.ptp(moves) > 0.85 * np.ptp(logged)
    assert len(moves) == pytest.approx(100 * (30 + 8) / 2, rel=0.2)
