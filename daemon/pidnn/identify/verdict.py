"""Whether an identified model can be used, and why."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pidnn.identify.automatic import Identification
from pidnn.identify.records import split_runs
from pidnn.nn.jit import Floats

# Free-run errors, over the output's spread. At the second, half of the variance is left.
GOOD, UNUSABLE = 0.35, 0.7
GOOD_CHANGES, UNUSABLE_CHANGES = 0.6, 0.85
CHANGES = 20  # a change is taken over this part of a run
WARM_UP, MOST_ROWS = 20, 25_000


@dataclass(frozen=True)
class Verdict:
    word: Literal["good", "doubtful", "unusable"]
    reason: str
    whole_error: Floats  # of a free run through the training record, for each output


def judge(found: Identification, u: Floats, y: Floats, test_error: Floats | None) -> Verdict:
    """`test_error` is over the spread too, and NaN for an output that the test lacks."""
    whole, changes = _free_run(found, u, y)
    tested = np.full(len(whole), np.nan) if test_error is None else test_error
    grades, reasons = [], []
    for i, name in enumerate(found.model.outputs):
        own = {
            "the rows held back from training": found.held_back_error[i],
            "the whole training record": whole[i],
        }
        errors = {"the test file": tested[i]} if np.isfinite(tested[i]) else own
        where = max(errors, key=lambda it: np.nan_to_num(errors[it], nan=np.inf))
        grade = 2 - int(errors[where] <= UNUSABLE) - int(errors[where] <= GOOD)
        reason = f"the free run misses {name} by {errors[where]:.1%} of its spread on {where}"
        # Any two signals that drift can be made to fit each other, but not their ups and downs.
        by_changes = 2 - int(changes[i] <= UNUSABLE_CHANGES) - int(changes[i] <= GOOD_CHANGES)
        if by_changes > grade and not (errors is not own and by_changes == 1):
            grade = by_changes
            reason += f", but it follows only the drift, and misses {changes[i]:.0%} of the changes"
        elif grade and errors is not own and max(own.values()) <= GOOD:
            reason += ", though it fits the training record. The test may go where that did not"
        elif grade:
            reason += ". An input may be missing, or may have moved too little"
        grades.append((grade, errors[where]))
        reasons.append(reason)
    worst = max(range(len(grades)), key=grades.__getitem__)
    reason = reasons[worst] + (". No other output is worse." if len(grades) > 1 else ".")
    if min(grades)[0] == 2:
        return Verdict("unusable", reason, whole)
    return Verdict("doubtful" if grades[worst][0] else "good", reason, whole)


def _free_run(found: Identification, u: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The errors over the spread, of the outputs and of their changes."""
    runs, rows = [], 0
    for run in sorted(split_runs(u, y), key=lambda it: -len(it.y)):
        if rows < MOST_ROWS:
            runs.append(run.cut(0, MOST_ROWS))
            rows += len(run.y)
    missed, missed_changes, changes = [], [], []
    for run in runs:
        given = min(WARM_UP, len(run.y) // 2)
        errors = (run.y - found.model.simulate(run.u, run.y[:given]))[given:]
        ahead = max(1, len(errors) // CHANGES)
        missed.append(errors)
        missed_changes.append(errors[ahead:] - errors[:-ahead])
        changes.append(run.y[given + ahead :] - run.y[given:-ahead])
    spread = np.concatenate([run.y for run in runs]).std(axis=0)
    size, turns = (
        np.sqrt(np.mean(np.concatenate(it) ** 2, axis=0)) for it in (missed, missed_changes)
    )
    return size / (spread + 1e-300), turns / (np.concatenate(changes).std(axis=0) + 1e-300)
