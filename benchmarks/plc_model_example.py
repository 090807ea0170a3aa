"""What the per-sample rule does on the PLC, with dy/du from the known sign or from its own NNI.

python -m benchmarks.plc_model_example
"""

from concurrent.futures import ProcessPoolExecutor

from fixtures.plc_learned import error_and_travel, new_pid, stepping, with_the_rule
from pidnn_sim.plants import PLANTS

NAMES, EVENTS = ("heater", "conical-tank", "reactor", "heat-exchanger", "surge-tank"), 30
SLACK = {"as commissioned": 1.0, "a third of that": 1 / 3}


def row(name, start):
    plant, kp = PLANTS[name], PLANTS[name].kp * SLACK[start]
    fixed = error_and_travel(plant, stepping(new_pid(plant, "off", kp=kp)), EVENTS)
    cells = [name, start]
    for with_nni in (False, True):
        step = with_the_rule(plant, with_nni, kp)
        error, travel = error_and_travel(plant, step, EVENTS) / fixed
        cells.append(f"{error:.2f}, {travel:.2f}{' (retreated)' * step.block['retreated']}")
    return f"| {' | '.join(cells)} | {step.program['fits']} |"


if __name__ == "__main__":
    print("Error and travel, over those of the starting gains.\n")
    print("| plant | starting kp | sign | NNI | fits |\n|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        cases = [(name, start) for start in SLACK for name in NAMES]
        print("\n".join(pool.map(row, *zip(*cases, strict=True))))
