"""Checking an identified model on its logs, for the report."""

import contextlib
from collections.abc import Sequence

import numpy as np

from pidnn.errors import PidnnError
from pidnn.identify.automatic import Identification
from pidnn.identify.records import split_runs
from pidnn.identify.validation import validate_model
from pidnn.learn.tuning import tune
from pidnn.logs.reader import Log
from pidnn.report.identification import Checked, identification_page
from pidnn.report.page import data_section
from pidnn.report.tuning import closed_loop_section

CHECKED_ROWS = 25_000  # of a record, for the report


def checked_page(found: Identification, logs: Sequence[Log], warm_up: int) -> str:
    model, count, extra = found.model, len(found.model.inputs), []
    checks: list[Checked] = []
    records = [log.record(count) for log in logs]
    for log, record, given in zip(logs, records, (20, warm_up), strict=False):
        with contextlib.suppress(PidnnError):  # a test file need not have measured outputs
            run = max(split_runs(*record), key=lambda run: len(run.y)).cut(0, CHECKED_ROWS)
            given = min(given, len(run.y) // 2)
            if np.ptp(run.y[given:], axis=0).all() or not checks:
                validation = validate_model(model, run.u, run.y, given, found.predictor)
                checks.append(Checked(log.path.name, run.u, run.y, given, validation))
    u, y = (signals[:CHECKED_ROWS] for signals in records[0])
    if model.period and u.shape[1] == y.shape[1] == 1:
        with contextlib.suppress(PidnnError):
            extra.append(closed_loop_section(tune(model.period, u[:, 0], y[:, 0])))
    signals, log = np.hstack(records[0]), logs[0]
    data = data_section(log.names, model.period, signals, log.notes)
    return identification_page(
        f"Model of {', '.join(model.outputs)}, from {log.path.name}", data, found, checks, extra
    )
