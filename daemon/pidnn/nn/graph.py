"""A recurrent network of any shape, and its exact sensitivities.

Every identified model runs in this form, whatever family it was fitted in. The values of one
step lie in slots: the constant 1, the inputs, the states, and then the nodes in order, each

    node = curve(sum over its edges of weight * slot[first] * slot[second])

An ordinary edge has the constant for `second`. Some nodes are the next states and the outputs.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pidnn.nn.jit import Floats, inner_kernel, kernel
from pidnn.nn.mlp import tanh

ONE = 0  # the slot of the constant
NODE = np.dtype([("curve", "u4"), ("begin", "u4"), ("end", "u4")])  # its edges are begin:end
EDGE = np.dtype(
    [
        ("first", "u4"),
        ("second", "u4"),
        ("column", "u4"),  # of the Jacobian; fixed weights share one that is thrown away
        ("weight", "f8"),
        ("centre", "f8"),  # weight decay pulls the weight here
        ("scale", "f8"),  # how far it may be expected to stray; 0 fixes it
    ],
    align=True,
)


class Curve(IntEnum):
    LINE = 0
    TANH = 1
    HINGE = 2  # max(0, x) with a rounded corner
    RAMP = 3  # max(0, x)
    RECIPROCAL = 4
    CLIP = 5  # x, held within -1 and 1


@dataclass(frozen=True)
class Graph:
    taps: tuple[tuple[int, int], ...]  # for each input slot, (the record's input, its lag)
    nodes: NDArray[Any]
    edges: NDArray[Any]
    sinks: NDArray[np.uint32]  # the slots of the next states, then of the outputs
    states: int
    cores: tuple[int, ...] = ()  # the outputs' slots, before any curve that follows them
    passive: tuple[int, ...] = ()  # states that nothing but the outputs may read: integrators

    @property
    def outputs(self) -> int:
        return len(self.sinks) - self.states

    @cached_property
    def free(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.edges["scale"] > 0)

    def with_weights(self, weights: Floats) -> "Graph":
        edges = self.edges.copy()
        edges["weight"][self.free] = weights
        return replace(self, edges=edges)

    def run(self, inputs: Floats, start: Floats) -> Floats:
        """For each row of tapped inputs, the states that it began with and then the outputs."""
        trace = np.empty((len(inputs), len(self.sinks)))
        _run(self.nodes, self.edges, self.sinks, inputs, np.array(start, float), trace)
        return trace

    def jacobian(self, inputs: Floats, start: Floats, weights: Floats, colour: Floats) -> Floats:
        """d(weights[k] * (y[k] - colour * y[k-1])) by the free weights and the starting state."""
        width = len(self.free) + self.states
        rows = np.empty((len(inputs), self.outputs, width))
        start = np.array(start, float)
        _differentiate(self.nodes, self.edges, self.sinks, inputs, start, weights, colour, rows)
        return rows.reshape(-1, width)


@inner_kernel
def _step(
    nodes: Any, edges: Any, row: Floats, state: Floats, slots: Floats, slopes: Floats
) -> None:
    """Fill every slot, and each node's slope."""
    for i in range(len(row)):
        slots[1 + i] = row[i]
    for i in range(len(state)):
        slots[1 + len(row) + i] = state[i]
    base = 1 + len(row) + len(state)
    for n in range(len(nodes)):
        node, total = nodes[n], 0.0
        for e in range(node.begin, node.end):
            edge = edges[e]
            total += edge.weight * slots[edge.second] * slots[edge.first]
        value, slope = total, 1.0
        if node.curve == Curve.TANH:
            value = tanh(total)
            slope = 1.0 - value * value
        elif node.curve == Curve.HINGE:
            root = math.sqrt(total * total + 1.0)
            value = 0.5 * (total + root)
            slope = value / root
        elif node.curve == Curve.RAMP and total < 0.0:
            value, slope = 0.0, 0.0
        elif node.curve == Curve.CLIP and abs(total) > 1.0:
            value, slope = math.copysign(1.0, total), 0.0
        elif node.curve == Curve.RECIPROCAL:
            value = 1.0 / total
            slope = -value * value
        slots[base + n], slopes[n] = value, slope


@kernel
def _run(nodes: Any, edges: Any, sinks: Any, inputs: Floats, state: Floats, trace: Floats) -> None:
    slots = np.empty(1 + inputs.shape[1] + len(state) + len(nodes))
    slopes = np.empty(len(nodes))
    slots[ONE] = 1.0
    for k in range(len(inputs)):
        _step(nodes, edges, inputs[k], state, slots, slopes)
        for i in range(len(state)):
            trace[k, i], state[i] = state[i], slots[sinks[i]]
        for i in range(len(state), len(sinks)):
            trace[k, i] = slots[sinks[i]]


@inner_kernel
def _backpropagate(
    nodes: Any, edges: Any, sink: int, slots: Floats, slopes: Floats, deltas: Floats, row: Floats
) -> None:
    """One slot's derivatives within the step: by the slots in `deltas`, by weights in `row`."""
    for i in range(len(deltas)):
        deltas[i] = 0.0
    for i in range(len(row)):
        row[i] = 0.0
    deltas[sink] = 1.0
    base = len(slots) - len(nodes)
    for n in range(sink - base, -1, -1):
        delta = deltas[base + n] * slopes[n]
        if delta != 0.0:
            for e in range(nodes[n].begin, nodes[n].end):
                edge = edges[e]
                through = delta
                if edge.second != ONE:
                    deltas[edge.second] += delta * edge.weight * slots[edge.first]
                    through = delta * slots[edge.second]
                deltas[edge.first] += through * edge.weight
                row[edge.column] = through * slots[edge.first]


@kernel
def _differentiate(
    nodes: Any,
    edges: Any,
    sinks: Any,
    inputs: Floats,
    state: Floats,
    weights: Floats,
    colour: Floats,
    rows: Floats,
) -> None:
    """Carry the states' derivatives forward in time, through each step's own Jacobian."""
    states, width, first_state = len(state), rows.shape[2], 1 + inputs.shape[1]
    slots = np.empty(first_state + states + len(nodes))
    slopes, deltas = np.empty(len(nodes)), np.empty(len(slots))
    # The derivatives of the sinks in the last step and in this one, which take turns.
    carried = np.zeros((2, len(sinks), width + 1))
    slots[ONE] = 1.0
    for i in range(states):
        carried[0, i, width - states + i] = 1.0
    for k in range(len(inputs)):
        before, now = carried[k & 1], carried[1 - (k & 1)]
        _step(nodes, edges, inputs[k], state, slots, slopes)
        for s in range(len(sinks)):
            _backpropagate(nodes, edges, sinks[s], slots, slopes, deltas, now[s])
            for i in range(states):
                delta = deltas[first_state + i]
                if delta != 0.0:
                    for j in range(width):
                        now[s, j] += delta * before[i, j]
        for i in range(states):
            state[i] = slots[sinks[i]]
        for o in range(len(sinks) - states):
            weight, fade = weights[k, o], colour[o]
            for j in range(width):
                rows[k, o, j] = weight * (now[states + o, j] - fade * before[states + o, j])
        if k % 64 == 0:  # a fading derivative would go subnormal, which is many times slower
            for i in range(states):
                for j in range(width):
                    if abs(now[i, j]) < 1e-40:
                        now[i, j] = 0.0
