"""Run the benchmarks, each in a process of its own. Use a machine that is doing nothing else."""

import argparse
import subprocess
import sys

ALL = (
    *(
        "control",
        "random_loops",
        "hidden_layer",
        "signals",
        "autotune",
        "speed",
        "startup",
        "commands",
    ),
    *("scale", "lateness", "dashboards", "history"),
    *("faults", "soak", "identification", "tune", "spoiled_logs", "assess"),
    *("column", "boiler"),
    *("plc_training", "plc_agreement", "plc_operations", "plc_failover", "plc_learned"),
    "plc_model_example",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"all unless given: {' '.join(ALL)}")
names = parser.parse_args().names or ALL
if unknown := sorted(set(names) - set(ALL)):
    parser.error(f"there is no benchmark called {', '.join(unknown)}")
failed = []
for name in names:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
