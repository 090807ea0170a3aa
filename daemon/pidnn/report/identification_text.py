"""An identified model's verdict and errors, for the terminal, the report and JSON alike."""

import math
from pathlib import Path
from typing import Any

from pidnn.identify.automatic import Identification
from pidnn.identify.verdict import Verdict
from pidnn.logs.trial import Trial

HEADINGS = {
    "test": "test file",
    "held_back": "rows held back",
    "whole_record": "all training rows",
    "best_linear": "best linear, held back",
}


def headline(verdict: Verdict) -> str:
    return f"{verdict.word.capitalize()}: {verdict.reason}"


def _errors(found: Identification, verdict: Verdict, test: Trial | None) -> dict[str, Any]:
    columns = {"test": test.relative_error} if test else {}
    columns |= {"held_back": found.held_back_error, "whole_record": verdict.whole_error}
    columns |= {"best_linear": found.linear_error}
    return {
        name: {key: float(values[i]) for key, values in columns.items()}
        for i, name in enumerate(found.model.outputs)
    }


def errors_table(found: Identification, verdict: Verdict, test: Trial | None) -> list[list[str]]:
    rows, errors = [], _errors(found, verdict, test)
    for i, (name, own) in enumerate(errors.items()):
        members = [
            (m.shares[m.outputs.index(i)], m.name) for m in found.model.members if i in m.outputs
        ]
        cells = [f"{it:.2%}" if math.isfinite(it) else "-" for it in own.values()]
        rows.append([name, *cells, str(sum(share > 0 for share, _ in members)), max(members)[1]])
    headings = [HEADINGS[key] for key in errors[rows[0][0]]]
    return [["output", *headings, "members", "largest member"], *rows]


def as_json(
    found: Identification, verdict: Verdict, test: Trial | None, model: Path | None
) -> dict[str, Any]:
    return {
        "verdict": verdict.word,
        "reason": verdict.reason,
        "outputs": _errors(found, verdict, test),
        "tried": found.tried,
        "period": found.model.period,
        "model": model and str(model),
    }
