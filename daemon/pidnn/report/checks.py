"""Checking an identified model on its logs, for the report."""

import contextlib
from collections.abc import Sequence

import numpy as np

from pidnn.errors import PidnnError
from pidnn.identify.automatic import Identification
from pidnn.identify.records import split_runs
from pidnn.identify.validation import validate_model
from pidnn.identify.verdict import Verdict
from pidnn.learn.tuning import tune
from pidnn.logs.reader import Log
from pidnn.logs.trial import Trial
from pidnn.report.identification import Checked, model_sections
from pidnn.report.identification_text import errors_table, headline
from pidnn.report.page import Section, data_section, render
from pidnn.report.tuning import closed_loop_section

CHECKED_ROWS = 25_000  # of a record, for the report


def checked_page(
    found: Identification, verdict: Verdict, test: Trial | None, logs: Sequence[Log], warm_up: int
) -> str:
    model, count, extra = found.model, len(found.model.inputs), []
    checks: list[Checked] = []
    records = [log.record(count) for log in logs]
    for log, record, given in zip(logs, records, (20, warm_up), strict=False):
        with contextlib.suppress(PidnnError):  # a test file need not have measured outputs
            run = max(split_runs(*record), key=lambda run: len(run.y)).cut(0, CHECKED_ROWS)
            given = min(given, len(run.y) // 2)
            if np.ptp(run.y[given:], axis=0).all() or not checks:
                validation = validate_model(model, run.u, run.y, given, found.predictor)
                whole = len(run.y) == len(record[1])
                name = log.path.name + (
                    "" if whole else f", rows {run.start + 1:,} to {run.start + len(run.y):,}"
                )
                checks.append(Checked(name, run.u, run.y, given, validation))
    u, y = (signals[:CHECKED_ROWS] for signals in records[0])
    if model.period and u.shape[1] == y.shape[1] == 1:
        with contextlib.suppress(PidnnError):
            extra.append(closed_loop_section(tune(model.period, u[:, 0], y[:, 0])))
    signals, log = np.hstack(records[0]), logs[0]
    data = data_section(log.names, model.period, signals, log.notes)
    summary = Section(
        "Free-run error",
        f"Over each output's spread, after {found.tried} models. In a free run the model is given "
        "the inputs alone.",
        table=errors_table(found, verdict, test),
    )
    title = f"Model of {', '.join(model.outputs)}, from {log.path.name}"
    sections = [summary, *model_sections(found, checks, extra), data]
    return render(title, headline(verdict), sections, refused=verdict.word != "good")
