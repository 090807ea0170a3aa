import numpy as np
import pytest

from pidnn.nn.draft import Draft
from pidnn.nn.graph import ONE, Curve
from pidnn.nn.mlp import forward_rows


def tangled(rng):
    """Two states and two outputs, through every curve and with products."""
    draft = Draft()
    slots = [ONE, draft.input(0, 0), draft.input(1, 0)]
    following = [draft.state()[1] for _ in range(2)]
    slots += draft.states
    for curve in Curve:
        node = draft.node(curve)
        draft.join(ONE, node, 3.0 if curve == Curve.RECIPROCAL else 0.1)
        for source in slots:
            draft.join(source, node, rng.normal(0, 0.2), 1.0, times=rng.choice([ONE, slots[3]]))
        slots.append(node)
    for node in [*following, draft.output(), draft.output()]:
        for source in slots:
            draft.join(source, node, rng.normal(0, 0.15), 1.0)
    return draft.finish()


@pytest.mark.parametrize("seed", range(3))
def test_the_jacobian_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    graph, inputs = tangled(rng), rng.normal(0, 2, (70, 2))
    weights, colour = rng.uniform(0, 2, (70, 2)), np.array([0.0, 0.7])
    point = np.append(graph.edges["weight"][graph.free], [0.3, -0.2])

    def outputs(point):
        run = graph.with_weights(point[:-2]).run(inputs, point[-2:])[:, 2:]
        run[1:] -= colour * run[:-1]
        return (weights * run).ravel()

    nudges = 1e-6 * np.eye(len(point))
    expected = np.array([outputs(point + d) - outputs(point - d) for d in nudges]).T / 2e-6
    assert graph.jacobian(inputs, point[-2:], weights, colour) == pytest.approx(expected, abs=1e-6)


def test_a_perceptron_in_a_graph_is_the_shared_one():
    rng = np.random.default_rng(0)
    hidden, output, rows = rng.normal(size=(4, 4)), rng.normal(size=(2, 5)), rng.normal(size=(9, 3))
    draft = Draft()
    draft.perceptron(
        hidden, output, [draft.input(i, 0) for i in range(3)], [draft.output(), draft.output()]
    )
    assert draft.finish().run(rows, []) == pytest.approx(forward_rows(hidden, output, rows))


def test_dropping_zero_weights_and_redrafting_change_nothing():
    rng = np.random.default_rng(0)
    graph, inputs = tangled(rng), rng.normal(size=(30, 2))
    graph = graph.with_weights(
        graph.edges["weight"][graph.free] * (rng.random(len(graph.free)) < 0.4)
    )
    draft = Draft(graph)
    draft.drop_zeros()
    smaller = draft.finish()
    assert len(smaller.free) < len(graph.free) / 2
    assert smaller.run(inputs, [1, 2]) == pytest.approx(graph.run(inputs, [1, 2]))
