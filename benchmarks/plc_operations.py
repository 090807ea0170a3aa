"""Operations in the costliest scan of each Structured Text block, as the runner counts them.

python -m benchmarks.plc_operations
"""

import numpy as np

from fixtures.plc_agreement import compare
from fixtures.plc_learned import busiest_scan, learned_loop
from fixtures.plc_training import LINE, Bench, compiled
from pidnn_plc.runner import Machine, Operations
from pidnn_sim.plants import PLANTS


def heater_example(daemon: bool) -> Operations:
    machine = Machine(compiled())
    example = machine.instance("PidnnHeaterExample")
    for _ in range(3):
        machine.advance(100)
        if daemon:
            command = {"writer": 1, "request": 2, "heartbeat": machine.globals["pidnn0_clock"]}
            machine.globals.update({f"pidnn0_cmd_{name}": it for name, it in command.items()})
        cost = example(temperature=140.0)
    return cost


def main() -> None:
    samples = np.random.default_rng(0).uniform(size=(64, 12))
    small = Bench(*LINE).train()
    largest = Bench(samples[:, :8], samples[:, 8:], hidden1=12, hidden2=12, goal=1e9).train()
    oven = PLANTS["heater"]
    rows = {
        "heater example, daemon in command": heater_example(daemon=True),
        "heater example, local PID": heater_example(daemon=False),
        "PidnnController": compare("heater", 100).operations,
        "PidnnController, a setpoint change and four loads": busiest_scan(learned_loop(oven), oven),
        "PidnnController, per-sample rule": compare("heater", 100, rule="per-sample").operations,
        "PidnnTrainer, 1-6-1, default budget": small.worst,
        "PidnnTrainer, 1-6-1, budget 1": Bench(*LINE, budget=1).train().worst,
        "PidnnTrainer, 8-12-12-4": largest.worst,
    }
    for shape, bench in (("1-6-1", small), ("8-12-12-4", largest)):
        bench.predict([[0.5]])
        rows[f"PidnnInfer, {shape}"] = bench.machine.operations
    print("| block | operations a scan | of them on REALs |\n|---|---|---|")
    for name, cost in rows.items():
        print(f"| {name} | {cost.total} | {cost.real} |")


if __name__ == "__main__":
    main()
