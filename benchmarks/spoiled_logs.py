"""`pidnn tune` on step tests that are spoiled as real logs are.

python -m benchmarks.spoiled_logs [COUNT [FIRST_SEED]]
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fixtures.spoiled_logs import SPOILERS, spoiled_log
from pidnn.learn.tuning import Refusal
from pidnn.logs.reader import LogFile, Reading
from pidnn.logs.step_test import read_test

COLUMNS = ("refused", "wrong sign", "over 30 % off", "gain held", "lag held", "dead time held")


def outcome(seed):
    """Each of COLUMNS, or NaN where it does not apply."""
    log = spoiled_log(seed)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        (path := Path(folder, "log.csv")).write_text(log.text)
        try:
            fit = read_test(LogFile(path, Reading()), "output", "pv").tune().fit
        except Refusal as refusal:
            return log.spoilers, [1, 0, 0, np.nan, np.nan, np.nan], refusal.reason
    ratio = fit.model.gain / log.gain
    truth = {"gain": log.gain, "lag": log.lag, "dead_time": log.dead_time}
    held = [fit.interval(name)[0] <= it <= fit.interval(name)[1] for name, it in truth.items()]
    held[1:] = held[1:] if log.first_order else [np.nan] * 2
    wrong = fit.model.integrating or abs(ratio - 1) > 0.3
    return log.spoilers, [0, ratio < 0, wrong, *held], wrong and f"{fit.model.kind}, {ratio:.2f}"


def main(count=500, first=0):
    seeds = range(first, first + count)
    with ProcessPoolExecutor() as pool:
        spoilers, rows, remarks = zip(*pool.map(outcome, seeds, chunksize=5), strict=True)
    for seed, own, remark in zip(seeds, spoilers, remarks, strict=True):
        if remark:
            print(f"{seed} ({', '.join(own)}): {remark}")
    print(f"\n{'':14}{'logs':>5}", *(f"{name:>15}" for name in COLUMNS))
    for name in (*SPOILERS, "all"):
        chosen = np.array(rows, float)[[name in (*own, "all") for own in spoilers]]
        print(f"{name:14}{len(chosen):5}", *(f"{it:15.1%}" for it in np.nanmean(chosen, axis=0)))
    refused, wrong_sign, wrong, *held = np.nanmean(np.array(rows, float), axis=0)
    return int(wrong_sign > 0 or wrong > 0.01 or refused > 0.05 or min(held) < 0.9)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
