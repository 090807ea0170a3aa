"""The ways in which a fitted model can grow.

Each returns a few children. Nearly all of them start by predicting exactly what their parent
does, so training can only improve on it.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pidnn.identify.dataset import trusted_range
from pidnn.identify.linear import LOOSE
from pidnn.identify.shooting import Fit, Shooter
from pidnn.nn.draft import Draft
from pidnn.nn.graph import ONE, Curve
from pidnn.nn.jit import Floats

MOST_PRODUCTS = 160
MOST_STATES = 12


class Parent:
    """A fit, and how its signals move on the training data."""

    def __init__(self, fit: Fit, shooter: Shooter, rng: np.random.Generator) -> None:
        self.fit, self.rng, self.measured = fit, rng, shooter.data.y
        graph, trace = fit.graph, shooter.trace(fit)
        self.states, self.predicted = trace[:, : graph.states], trace[:, graph.states :]
        self.active = [i for i in range(graph.states) if i not in graph.passive]
        self.inputs = shooter.inputs(graph)
        self.signals = np.hstack([self.states[:, self.active], self.inputs])
        self.slots = [1 + len(graph.taps) + i for i in self.active]
        self.slots += range(1, 1 + len(graph.taps))
        self.mean, self.spread = self.signals.mean(axis=0), self.signals.std(axis=0) + 1e-9
        self.within = shooter.data.age[1:] > 0
        # A new term may move a state by about as much as the state moves in a step.
        steps = np.sqrt(np.mean(np.diff(self.states, axis=0)[self.within] ** 2, axis=0))
        self.reach = np.minimum(steps, self.states.std(axis=0)) + 1e-9
        shooter.budget.charge(2e-3 + 3e-8 * self.signals.size)

    def draft(self) -> Draft:
        return Draft(self.fit.graph)

    def child(self, draft: Draft) -> Fit:
        added = len(draft.states) - self.fit.graph.states
        return replace(
            self.fit, graph=draft.finish(), starts=np.pad(self.fit.starts, ((0, 0), (0, added)))
        )

    def targets(self, draft: Draft, outputs: bool = True) -> list[tuple[int, float]]:
        """The nodes that a new term may add to, and the scale of its weight in each."""
        # A state that only delays another value is left to do that.
        free = [any(edge.scale for edge in draft.edges[node]) for node in draft.next_states]
        targets = list(itertools.compress(zip(draft.next_states, self.reach, strict=True), free))
        return targets + [(core, 0.3) for core in draft.cores if outputs or not targets]

    def direction(self, values: Floats, among: slice = slice(None)) -> Floats:
        """The weights and bias on the signals that come nearest to these values, at unit spread."""
        centred = (self.signals - self.mean)[:, among]
        gram = centred.T @ centred
        weights = np.zeros(len(self.mean))
        weights[among] = np.linalg.lstsq(gram, centred.T @ values, 1e-10)[0]
        bias = values.mean() - weights @ self.mean
        return np.append(weights, bias) / (float(values.std()) + 1e-12)

    def random_direction(self) -> Floats:
        weights = self.rng.standard_normal(len(self.mean)) / self.spread
        weights[len(self.active) :] *= self.rng.choice([0.0, 0.3, 1.0]) if self.active else 1.0
        weights /= (self.signals[::4] @ weights).std() + 1e-9
        return np.append(weights, -weights @ self.mean)

    def directions(self, count: int) -> list[Floats]:
        """An output, an input, and random mixes of the signals."""
        output = self.predicted[:, self.rng.integers(self.predicted.shape[1])]
        plain = [output - output.mean(), self.inputs[:, self.rng.integers(self.inputs.shape[1])]]
        known = [self.direction(values) for values in plain if self.rng.random() < 0.7]
        return known + [self.random_direction() for _ in range(count - len(known))]

    def projection(
        self, draft: Draft, direction: Floats, curve: int = Curve.LINE, size: float = 1.0
    ) -> int:
        node = draft.node(curve)
        for slot, weight, spread in zip(self.slots, direction[:-1], self.spread, strict=True):
            draft.join(slot, node, size * weight, size / spread)
        draft.join(ONE, node, size * direction[-1], 2 * size)
        return node

    def feed(self, draft: Draft, source: int, outputs: bool = True, size: float = 1.0) -> None:
        for node, reach in self.targets(draft, outputs):
            nudge = 1e-3 * reach * self.rng.standard_normal()
            draft.join(source, node, nudge * size, reach * size, centre=0.0)


def _bend(draft: Draft, source: int, values: Floats, knots: int, curve: int, into: int) -> None:
    """Add to a node a curve of one slot, with knots spread over its values."""
    spread = values.std() + 1e-9
    slope = (1.0 if curve == Curve.TANH else 3.0) * max(1.0, knots / 3) / spread
    for knot in np.quantile(values, (np.arange(knots) + 0.5) / knots):
        unit = draft.node(curve)
        draft.join(source, unit, slope, 2 * slope)
        draft.join(ONE, unit, -slope * knot, 2 * slope * (spread + abs(knot)))
        scale = spread if curve == Curve.TANH else 1 / slope
        draft.join(unit, into, 1e-3 * scale, scale, centre=0.0)


def perceptron(parent: Parent) -> list[Fit]:
    """Hidden units of all the signals, which add to the states and outputs."""
    draft, rng = parent.draft(), parent.rng
    curve = Curve.TANH if rng.random() < 0.6 else Curve.HINGE
    outputs = rng.random() < 0.6
    for _ in range(rng.choice([2, 3, 5, 8])):
        direction = parent.random_direction() * rng.uniform(0.5, 1.2)
        direction[-1] += rng.uniform(-1, 1)
        steep = 1.0 if curve == Curve.TANH else 2.5
        parent.feed(draft, parent.projection(draft, direction, curve, steep), outputs, 1 / steep)
    return [parent.child(draft)]


def inner_curve(parent: Parent) -> list[Fit]:
    """One static curve inside the dynamics, as in Wiener-Hammerstein and feedback systems."""
    children = []
    for direction in parent.directions(4):
        draft = parent.draft()
        values = parent.signals @ direction[:-1] + direction[-1]
        source, result = parent.projection(draft, direction), draft.node()
        _bend(draft, source, values, 4, Curve.HINGE, result)
        draft.join(source, result, 0.0, 1.0)
        draft.join(ONE, result, 0.0, 1.0)
        children.append(_spread_out(parent, draft, result))
    return children


def _spread_out(parent: Parent, draft: Draft, source: int) -> Fit:
    for node, reach in parent.targets(draft):
        draft.join(source, node, 0.3 * reach * parent.rng.standard_normal(), reach, centre=0.0)
    return parent.child(draft)


def corner(parent: Parent) -> list[Fit]:
    """One sharp corner, such as a limit, an overflow or a diode."""
    children = []
    for direction in parent.directions(5):
        draft, turned = parent.draft(), direction * parent.rng.choice([-1, 1])
        turned[-1] -= parent.rng.uniform(0, 1.5)
        parent.feed(draft, parent.projection(draft, turned, Curve.HINGE, 6.0), size=0.3)
        children.append(parent.child(draft))
    return children


def powers(parent: Parent) -> list[Fit]:
    """The square and cube of one mix of the signals, such as a hardening spring."""
    children = []
    for direction in parent.directions(3):
        draft = parent.draft()
        values = parent.signals @ direction[:-1] + direction[-1]
        source = draft.clipped(parent.projection(draft, direction), *trusted_range(values))
        square = draft.product(source, source)
        parent.feed(draft, square, size=0.3)
        parent.feed(draft, draft.product(square, source), size=0.1)
        children.append(parent.child(draft))
    return children


def products(parent: Parent) -> list[Fit]:
    """Products of two signals: all of them, or only those of an input and a state."""
    draft, count = parent.draft(), len(parent.active)
    pairs = list(itertools.combinations_with_replacement(range(len(parent.slots)), 2))
    room = MOST_PRODUCTS // len(parent.targets(draft))
    if len(pairs) > room or parent.rng.random() < 0.4:
        pairs = [(i, j) for i, j in pairs if j >= count and (i < count or len(pairs) < room)]
    factors = [
        draft.clipped(slot, *trusted_range(values))
        for slot, values in zip(parent.slots, parent.signals.T, strict=True)
    ]
    for index in parent.rng.permutation(len(pairs))[:room]:
        i, j = pairs[index]
        product = draft.product(factors[i], factors[j])
        parent.feed(draft, product, size=0.2 / (parent.spread[i] * parent.spread[j]))
    return [parent.child(draft)]


def friction(parent: Parent) -> list[Fit]:
    """A force that switches with the direction in which an output moves."""
    if not parent.active:
        return []
    output = parent.rng.integers(parent.predicted.shape[1])
    speed = np.append(0.0, np.diff(parent.predicted[:, output]) * parent.within)
    direction, children = parent.direction(speed, slice(len(parent.active))), []
    for sharpness in (4.0, 20.0):
        draft = parent.draft()
        parent.feed(draft, parent.projection(draft, direction, Curve.TANH, sharpness), False)
        children.append(parent.child(draft))
    return children


def input_curve(parent: Parent) -> list[Fit]:
    """A static curve on each input: a Hammerstein model."""
    draft, curve = parent.draft(), parent.rng.choice([Curve.TANH, Curve.HINGE])
    edges = [edge for edges in draft.edges.values() for edge in edges]
    for slot, values in zip(list(draft.inputs.values()), parent.inputs.T, strict=True):
        if len(np.unique(values[:500])) > 2 or len(np.unique(values)) > 2:
            bent = draft.node()
            for edge in edges:
                edge.first = bent if edge.first == slot else edge.first
                edge.second = bent if edge.second == slot else edge.second
            draft.join(slot, bent)
            _bend(draft, slot, values, 3, curve, bent)
    return [parent.child(draft)]


def output_curve(parent: Parent) -> list[Fit]:
    """A static curve on each output: a Wiener model."""
    draft, curve = parent.draft(), parent.rng.choice([Curve.TANH, Curve.HINGE])
    for i, values in enumerate(parent.predicted.T):
        source, draft.outputs[i] = draft.outputs[i], draft.node()
        draft.join(source, draft.outputs[i])
        _bend(draft, source, values, 3, curve, draft.outputs[i])
    return [parent.child(draft)]


def output_limit(parent: Parent) -> list[Fit]:
    """A sensor that saturates at either end of its readings, or that ignores the sign."""
    if parent.fit.graph.cores != tuple(parent.fit.graph.sinks[parent.fit.graph.states :]):
        return []
    children = []
    for side, fold in ((1, 1.0), (-1, 1.0), (-1, 2.0)):
        draft = parent.draft()
        for i, measured in enumerate(parent.measured.T):
            beyond = side * measured
            if np.mean(beyond > beyond.max() - 0.05 * np.ptp(beyond)) < 0.02:
                continue
            source, unit, draft.outputs[i] = draft.outputs[i], draft.node(), draft.node()
            draft.join(source, unit, side)
            draft.join(ONE, unit, -beyond.max(), 0.3)
            sharp = draft.node(Curve.HINGE)
            draft.join(unit, sharp, 40.0)
            draft.join(source, draft.outputs[i])
            draft.join(sharp, draft.outputs[i], -side * fold / 40)
            if fold > 1:
                draft.join(ONE, draft.outputs[i], 0.0, 0.1)
        if draft.outputs != draft.cores:
            children.append(parent.child(draft))
    return children


def extra_state(parent: Parent) -> list[Fit]:
    """One more state, fast or slow, that reads all the signals."""
    if parent.fit.graph.states >= MOST_STATES:
        return []
    children = []
    for rows in np.exp(parent.rng.uniform(-1, np.log(len(parent.states) / 5), 3)):
        draft, rate = parent.draft(), 1 - np.exp(-1 / rows)
        targets = parent.targets(draft)
        state, following = draft.state()
        for slot, weight in zip([*parent.slots, ONE], parent.random_direction(), strict=True):
            draft.join(slot, following, rate * weight, rate * LOOSE)
        draft.join(state, following, 1 - rate, rate)
        for node, reach in targets:
            draft.join(state, node, 0.0, reach)
        children.append(parent.child(draft))
    return children


def extra_taps(parent: Parent) -> list[Fit]:
    """The inputs one row earlier and later, for a dead time that falls between rows."""
    draft = parent.draft()
    for column, lag in parent.fit.graph.taps:
        for near in (lag - 1, lag + 1):
            if near >= 0 and (column, near) not in draft.inputs:
                parent.feed(draft, draft.input(column, near))
    return [parent.child(draft)]


Move = Callable[[Parent], list[Fit]]
MOVES: dict[str, Move] = {
    "output limit": output_limit,
    "powers": powers,
    "friction": friction,
    "perceptron": perceptron,
    "input curve": input_curve,
    "output curve": output_curve,
    "corner": corner,
    "products": products,
    "inner curve": inner_curve,
    "extra state": extra_state,
    "extra taps": extra_taps,
}
