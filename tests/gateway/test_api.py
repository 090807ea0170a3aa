import contextlib
import json
import socket
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fixtures.sites import node, run, wait_for
from pidnn.diagnose.recording import Cause
from pidnn.gateway.web.server import MOST_CONNECTIONS
from pidnn.logs.reader import read_log


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("oven/setpoint", {"value": 91}, 422),
        ("oven/setpoint", b'{"value": NaN}', 422),
        ("oven/setpoint", b'{"value": 1' + b"0" * 400 + b"}", 422),
        ("oven/setpoint", {"value": "50"}, 400),
        ("oven/setpoint", {"valeu": 50}, 400),
        ("oven/setpoint", b"[" * 3000, 400),
        ("oven/setpoint", b"\xff", 400),
        ("oven/setpoint", bytes(10_000), 413),
        ("oven/mode", {"value": "\ud800"}, 422),
        ("oven/manual_output", {"value": 50}, 409),
        ("oven/pv", {"value": 50}, 404),
        ("nothing/setpoint", {"value": 50}, 404),
        ("oven/trend?span=nan", None, 400),
        ("oven/trend?start=9&end=8", None, 400),
        ("oven/trend?points=1e9", None, 400),
        ("oven/events?audit=perhaps", None, 400),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_request_gets_its_reason_and_changes_nothing(site, path, body, status):
    got, answer = site.fetch(f"/api/loops/{path}", body, "otto")
    assert got == status and answer["text"]
    assert site.status()["setpoint"] == 52
    assert not site.fetch("/api/loops")[1]["history_problem"]


async def test_the_diagnosis_is_in_the_api_the_status_opc_ua_the_metrics_and_the_history(site):
    causes = [it.value for it in Cause]
    assert wait_for(lambda: site.status()["diagnosis"], 120)["cause"] in causes
    assert site.fetch("/api/loops/oven")[1]["loop"]["diagnosis"]["evidence"]
    assert "diagnosis of oven: " in site.pidnn("status", "oven").stdout
    assert 'pidnn_diagnosis{cause="' in site.fetch("/metrics")[1]
    async with site.client() as client:
        assert await node(client, "oven.Diagnosis").read_value() in causes
        assert await node(client, "oven.DiagnosisEvidence").read_value()
        assert await node(client, "slow.Diagnosis").read_value() == "unknown"
    found = json.loads(site.pidnn("assess", "--json", "--no-report").stdout)
    assert {it["name"]: it["cause"] for it in found}["cut"] == "unknown"
    assert next(it for it in found if it["name"] == "oven")["error"] is not None


def metrics_of(site):
    families = text_string_to_metric_families(site.fetch("/metrics")[1])
    return {
        (it.name, *sorted(it.labels.values())): it.value
        for family in families
        for it in family.samples
    }


def test_metrics_cover_ticks_links_error_and_learning(site):
    wait_for(lambda: ("pidnn_mean_error_ratio", "oven") in metrics_of(site))
    metrics = metrics_of(site)
    assert 0 < metrics["pidnn_ticks_total", "oven"] <= site.status()["ticks"]
    assert (metrics["pidnn_link_up", "plc"], metrics["pidnn_link_up", "dead"]) == (1, 0)
    assert metrics["pidnn_error", "oven"] == pytest.approx(52 - metrics["pidnn_pv", "oven"])
    assert metrics["pidnn_alarm", "alarm", "cut", "link"] == 1
    assert ("pidnn_pv", "cut") not in metrics
    names = {key[0].removeprefix("pidnn_") for key in metrics}
    assert names >= {"missed_ticks_total", "lateness_seconds", "learning", "promotions_total"}


def test_an_export_of_the_live_daemon_is_a_log_that_tune_reads(site, tmp_path):
    def hold(output):
        site.set("manual_output", output)
        until = site.status()["ticks"] + 120
        wait_for(lambda: site.status()["ticks"] > until)

    site.set("mode", "manual")
    hold(60)
    since = datetime.now(UTC).isoformat()
    for output in (60, 66, 58, 64, 64):
        hold(output)
    log = tmp_path / "oven.csv"
    assert site.pidnn("export", "oven", "--since", since, "-o", log).returncode == 0
    assert log.read_text().startswith("time,setpoint,pv,output,mode\n")
    tuned = run("tune", log, "--pv", "pv", "--output", "output", "--json", cwd=tmp_path)
    assert tuned.returncode == 0, tuned.stderr
    assert 0.5 < json.loads(tuned.stdout)["gain"] < 2
    read = read_log(log, ["output", "pv"])
    assert read.period == pytest.approx(0.02, rel=0.01)


def test_connections_past_the_limit_are_turned_away(site):
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", site.web_port)))
        wait_for(lambda: not site.serving(), 10)
    wait_for(site.serving)
