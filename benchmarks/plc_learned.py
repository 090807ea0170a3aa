"""Loops that learned with the defaults, exported, and run as Structured Text in the runner.

python -m benchmarks.plc_learned [PLANT ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.optimize import minimize

from fixtures.plc_learned import LOAD_RANGE, error_and_travel, new_pid, on_the_plc, stepping
from pidnn.errors import PidnnError
from pidnn.report.plc import LearnedLoop
from pidnn_plc.sources import sources
from pidnn_sim.plants import PLANTS

COLUMNS = ("predicted error", "error", "travel", "error / best fixed", "travel / best fixed")


def best_fixed(plant, steps):
    """The PID with the least error + travel / 2, in fractions of span, on the scored run itself."""
    spans = np.ptp([plant.pv.range, plant.output.range], axis=1)

    def run(logs):
        kp, ti, td = np.exp(logs).tolist()
        pid = new_pid(plant, "off", kp=kp, ti=ti, td=td)
        return error_and_travel(plant, stepping(pid), steps=steps)

    found = []
    for td in (plant.ti / 8, plant.period / 10):  # with and without much derivative
        first = np.log([plant.kp, plant.ti, td])
        options = {"initial_simplex": np.vstack([first, first + 0.7 * np.eye(3)]), "maxfev": 50}
        cost = lambda logs: run(logs) / spans @ [1, 0.5]  # noqa: E731
        found.append(minimize(cost, first, method="Nelder-Mead", options=options))
    return run(min(found, key=lambda it: it.fun).x)


def figures(name, measured):
    """COLUMNS. With a measured load the setpoint stays. A refusal leaves the starting gains."""
    plant, steps = PLANTS[name], not measured
    pid = new_pid(plant, "inline", signal_ranges=[LOAD_RANGE] * measured)
    error_and_travel(plant, stepping(pid), count=40, seed=0, steps=steps)
    ours = starting = error_and_travel(plant, stepping(new_pid(plant, "off")), steps=steps)
    try:
        learned = LearnedLoop("loop", pid.settings, pid.supervisor.snapshot())
    except PidnnError as error:
        predicted = 1.0
        print(f"{name}: {error}", file=sys.stderr)
    else:
        predicted = learned.trained.score.error / learned.trained.starting.error
        step = on_the_plc(plant, sources() | learned.sources())
        ours = error_and_travel(plant, step, steps=steps)
    return [predicted, *ours / starting, *ours / best_fixed(plant, steps)]


def main(names):
    print("Over the starting gains', and over those of the best fixed PID.")
    missed = False
    with ProcessPoolExecutor() as pool:
        for measured in (False, True):
            title = "measured loads" if measured else "steps and loads"
            print(f"\n| {title} | {' | '.join(COLUMNS)} |\n|{'---|' * (1 + len(COLUMNS))}")
            table = np.array([*pool.map(figures, names, [measured] * len(names))])
            mean = table.mean(axis=0)
            for name, row in zip([*names, "mean"], [*table, mean], strict=True):
                print(f"| {name} | {' | '.join(f'{it:.3f}' for it in row)} |", flush=True)
            missed |= table[:, 1].max() > 1.0 or table[:, 4].max() > 1.25
            missed |= mean[3] > 0.6 if measured else mean[1] > 0.7
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(PLANTS)))
