"""Prometheus metrics, worked out when they are asked for."""

import math
from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pidnn.gateway.services import Services
from pidnn.interface.parameters import PARAMETERS

COUNTERS = ("ticks", "missed_ticks", "promotions", "spikes")
GAUGES = {  # by metric: the parameter
    "pv": "pv",
    "setpoint": "setpoint",
    "output": "output",
    "kp": "kp",
    "ki": "ki",
    "kd": "kd",
    "running": "running",
    "lateness_seconds": "lateness",
    "model_error_ratio": "model_error",
    "estimated_benefit_ratio": "benefit",
}
OF_HEALTH = {  # by metric: the report's field, and its meaning
    "mean_error_ratio": ("error", "Recent mean distance from the setpoint, over the pv's span"),
    "oscillating": ("oscillating", "The error swings regularly"),
    "saturated_ratio": ("saturated", "Recent share of the time with the output at a limit"),
    "manual_ratio": ("manual", "Recent share of the time in manual or safe"),
    "travel_spans_per_hour": ("travel", "Recent travel of the output"),
    "noise": ("noise", "Standard deviation of the pv's noise"),
}


def _family(
    name: str,
    meaning: str,
    labels: list[str],
    rows: Iterable[tuple[list[str], float]],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"pidnn_{name}", meaning, labels=labels)
    for values, number in rows:
        if not math.isnan(number):
            family.add_metric(values, number)
    return family


class Metrics(Collector):
    """A value that is bad or stale is left out."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def collect(self) -> Iterator[Metric]:
        yield from self._of_the_daemon()
        yield from self._of_loops()

    def _of_the_daemon(self) -> Iterator[Metric]:
        live, historian = self._services.live, self._services.historian
        yield _family("control_up", "The control process answers", [], [([], not live.silent)])
        yield _family("history_up", "History is being written", [], [([], not historian.problem)])
        alarms = (it for alarms in live.alarms.values() for it in alarms.values() if it.active)
        rows = [([it.loop or "", it.name, it.severity], 1) for it in alarms]
        yield _family("alarm", "An active alarm", ["loop", "alarm", "severity"], rows)
        if (health := live.health) and not live.silent:
            up = [([link.name], not link.problem) for link in health.links]
            yield _family("link_up", "The link is connected", ["link"], up)
            made = [([link.name], link.connections) for link in health.links]
            yield _family(
                "link_connections", "Connections made", ["link"], made, CounterMetricFamily
            )
            backlog = [([], health.learner_backlog)]  # type: ignore[var-annotated]
            yield _family("learner_backlog", "Learning jobs that wait", [], backlog)

    def _of_loops(self) -> Iterator[Metric]:
        live = self._services.live
        stale = [([name], live.stale(loop)) for name, loop in live.loops.items()]
        yield _family("stale", "The loop has stopped reporting", ["loop"], stale)
        fresh = [loop for loop in live.loops.values() if not live.stale(loop)]
        samples = [(loop.name, it) for loop in fresh if (it := live.sample(loop))]
        for metric, name in (GAUGES | dict(zip(COUNTERS, COUNTERS, strict=True))).items():
            rows = (([loop], sample[name]) for loop, sample in samples)
            kind = CounterMetricFamily if name in COUNTERS else GaugeMetricFamily
            yield _family(metric, PARAMETERS[name].description, ["loop"], rows, kind)
        errors = (([loop], it["working_setpoint"] - it["pv"]) for loop, it in samples)
        yield _family("error", "Setpoint less pv", ["loop"], errors)
        for name in ("mode", "learning", "gains"):
            parameter = PARAMETERS[name]
            states = (([loop, parameter.choices[it[name]]], 1) for loop, it in samples)
            yield _family(name, parameter.description, ["loop", name], states)
        found = ((it.name, live.diagnoses[it.name]) for it in fresh if it.name in live.diagnoses)
        causes = (([loop, it.cause], it.confidence) for loop, it in found)
        yield _family("diagnosis", "The main cause, and its confidence", ["loop", "cause"], causes)
        reports = [(loop.name, self._services.health.report(loop)) for loop in fresh]
        for metric, (field, meaning) in OF_HEALTH.items():
            figures = (([loop], getattr(report, field)) for loop, report in reports if report)
            yield _family(metric, meaning, ["loop"], figures)
