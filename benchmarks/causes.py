"""Train the network that tells the causes of poor control apart, on simulated loops alone.

python -m benchmarks.causes [DRAWS]    writes daemon/pidnn/diagnose/classifier.json
"""

import itertools
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fixtures.faulty_loops import CAUSES, faulty_loop
from pidnn.diagnose import classifier
from pidnn.diagnose.symptoms import find_symptoms

FIRST_SEED = 1_000_000  # tests and other benchmarks draw below it
HIDDEN, EPOCHS, BATCH = (96, 32), 100, 256
BLUR = 0.7  # noise on each symptom, in its spreads: no real loop is just like a simulated one


def examples(seed):
    found = []
    with threadpool_limits(1):
        for number, cause in enumerate(CAUSES):
            if loop := faulty_loop(cause, seed):
                windows = find_symptoms(loop.setpoint, loop.pv, loop.output, most=1)
                found += [(it.figures, number, seed) for it in windows]
    return found


def train(inputs, causes, rng):
    """Adam, with each cause weighted alike. The layers take the symptoms as they are."""
    centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
    inputs, sizes = (inputs - centre) / spread, (inputs.shape[1], *HIDDEN, len(CAUSES))
    layers = [rng.normal(0, a**-0.5, (a + 1, b)) for a, b in itertools.pairwise(sizes)]
    means, squares = [0 * it for it in layers], [0 * it for it in layers]
    odds, steps = 1 / np.bincount(causes)[causes], EPOCHS * len(causes) // BATCH
    for step, rows in enumerate(rng.choice(len(causes), (steps, BATCH), p=odds / odds.sum())):
        blurred = inputs[rows] + rng.normal(0, BLUR, (BATCH, sizes[0]))
        values, rate = classifier.forward(layers, blurred), 4e-3 * (1 - step / steps)
        delta = (values[-1] - np.eye(len(CAUSES))[causes[rows]]) / BATCH
        for i in reversed(range(len(layers))):
            gradient = np.vstack([values[i].T @ delta, delta.sum(axis=0)]) + 3e-4 * layers[i]
            delta = delta @ layers[i][:-1].T * (values[i] > 0)
            means[i] += 0.1 * (gradient - means[i])
            squares[i] += 0.01 * (gradient**2 - squares[i])
            layers[i] -= rate * means[i] / (np.sqrt(squares[i]) + 1e-8)
    first = layers[0][:-1] / spread[:, None]
    return [np.vstack([first, layers[0][-1] - centre @ first]), *layers[1:]]


def write(names, layers):
    rows = (",\n".join(json.dumps(row) for row in it.round(4).tolist()) for it in layers)
    body = ",\n".join(f"[{it}]" for it in rows)
    head = f'"symptoms": {json.dumps(names)},\n"causes": {json.dumps(CAUSES)}'
    path = Path(classifier.__file__).with_name(classifier.WEIGHTS)
    path.write_text(f'{{{head},\n"layers": [\n{body}\n]}}\n')


def main(draws=8000):
    with ProcessPoolExecutor() as pool:
        batches = pool.map(examples, range(FIRST_SEED, FIRST_SEED + draws), chunksize=20)
        figures, causes, seeds = zip(*itertools.chain.from_iterable(batches), strict=True)
    inputs, causes = np.array([list(it.values()) for it in figures]), np.array(causes)
    held = np.array(seeds) % 10 == 0
    layers = train(inputs[~held], causes[~held], np.random.default_rng(0))
    write(list(figures[0]), layers)
    said = classifier.forward(layers, inputs[held])[-1].argmax(axis=1)
    print(f"{'held back':12}{'windows':>8}", *(f"{it:>11}" for it in CAUSES))
    for number, cause in enumerate(CAUSES):
        own = said[causes[held] == number]
        shares = np.bincount(own, minlength=len(CAUSES)) / len(own)
        print(f"{cause:12}{len(own):8}", *(f"{it:11.2f}" for it in shares))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
