"""`pidnn assess` on days of data at 1 s: its time and memory, and how often it is right.

python -m benchmarks.assess [LOOPS ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from fixtures.faulty_loops import CAUSES, faulty_loop
from fixtures.troubled_loops import troubled
from pidnn.diagnose.assessment import assess
from pidnn.diagnose.recording import Recording

DAY = 86_400


def accuracy(draws=200):
    print(f"{'random loops':14}{'count':>6}", *(f"{it:>11}" for it in (*CAUSES, "other")))
    for cause in CAUSES:
        loops = filter(None, (faulty_loop(cause, seed) for seed in range(draws)))
        said = [
            assess(Recording("", 1.0, it.pv, it.output, it.setpoint)).main.cause for it in loops
        ]
        shares = [said.count(it) / len(said) for it in CAUSES]
        print(f"{cause:14}{len(said):6}", *(f"{it:11.2f}" for it in (*shares, 1 - sum(shares))))


def timed(what, folder, *arguments):
    """The memory is that of all its processes together."""
    started, peak = time.perf_counter(), 0
    with Path(folder, "out.json").open("w+") as out:
        command = [sys.executable, "-m", "pidnn", "assess", *arguments, "--json"]
        child = psutil.Popen(command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL)
        while child.poll() is None:
            try:
                peak = max(peak, sum(it.memory_info().rss for it in [child, *child.children()]))
            except psutil.Error:
                continue
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        out.seek(0)
        print(f"{what:14}{len(json.load(out)):6}{seconds:9.1f}{peak / 1e6:9.0f}", flush=True)


def speed(counts):
    stamps = pd.Index(np.datetime64("2025-01-01T00:00:00") + np.arange(DAY), name="time")
    days = [troubled(cause, DAY, seed) for seed, cause in enumerate(CAUSES)]
    days = [{"SP": it.setpoint, "PV": it.pv.round(3), "OP": it.output.round(3)} for it in days]
    print(f"\n{'layout':14}{'loops':>6}{'seconds':>9}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        for i, day in enumerate(days):
            pd.DataFrame(day, stamps).to_csv(Path(folder, f"day{i}.txt"))
        for count in counts:
            (logs := Path(folder, str(count))).mkdir()
            for i in range(count):
                (logs / f"loop{i}.csv").hardlink_to(Path(folder, f"day{i % len(days)}.txt"))
            timed("a file each", folder, logs)
        columns = {
            f"L{i}.{name}": it for i in range(counts[0]) for name, it in days[i % len(days)].items()
        }
        pd.DataFrame(columns, stamps).to_csv(Path(folder, "wide.csv"))
        timed("one export", folder, "wide.csv")


if __name__ == "__main__":
    accuracy()
    speed([*map(int, sys.argv[1:])] or [100, 1000])
