"""Building a graph, or growing one that exists."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from operator import attrgetter

import numpy as np

from pidnn.nn.graph import EDGE, NODE, ONE, Curve, Graph
from pidnn.nn.jit import Floats

_fields = attrgetter(*EDGE.names or ())


@dataclass
class Edge:
    """The fields of `EDGE`, while they may still change."""

    first: int
    second: int
    column: int
    weight: float
    centre: float
    scale: float


class Draft:
    """A graph that is being built or grown. Slots may be added in any order."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.curves: dict[int, int] = {}
        self.edges: dict[int, list[Edge]] = {}
        self.inputs: dict[tuple[int, int], int] = {}
        self.states: list[int] = []
        self.next_states: list[int] = []
        self.outputs: list[int] = []
        self.cores: list[int] = []
        self.passive: tuple[int, ...] = ()
        self._slots = 1
        if graph is not None:
            self.inputs = {tap: self._slot() for tap in graph.taps}
            self.states = [self._slot() for _ in range(graph.states)]
            edges = graph.edges.tolist()
            for curve, begin, end in graph.nodes.tolist():
                self.edges[self.node(curve)] = [Edge(*edge) for edge in edges[begin:end]]
            self.next_states = graph.sinks[: graph.states].tolist()
            self.outputs = graph.sinks[graph.states :].tolist()
            self.cores, self.passive = list(graph.cores), graph.passive

    @staticmethod
    def with_slots(taps: list[tuple[int, int]], states: int) -> "Draft":
        """Inputs and states alone, numbered as in a finished graph."""
        return Draft(
            Graph(tuple(taps), np.zeros(0, NODE), np.zeros(0, EDGE), np.zeros(0, np.uint32), states)
        )

    def _slot(self) -> int:
        self._slots += 1
        return self._slots - 1

    def input(self, column: int, lag: int) -> int:
        if (column, lag) not in self.inputs:
            self.inputs[column, lag] = self._slot()
        return self.inputs[column, lag]

    def state(self) -> tuple[int, int]:
        """A new state's slot, and the node that is its next value."""
        self.states.append(self._slot())
        self.next_states.append(self.node())
        return self.states[-1], self.next_states[-1]

    def output(self) -> int:
        self.outputs.append(self.node())
        self.cores.append(self.outputs[-1])
        return self.outputs[-1]

    def node(self, curve: int = Curve.LINE) -> int:
        slot = self._slot()
        self.curves[slot], self.edges[slot] = curve, []
        return slot

    def join(
        self,
        source: int,
        node: int,
        weight: float = 1.0,
        scale: float = 0.0,
        times: int = ONE,
        centre: float | None = None,
    ) -> None:
        """Add an edge. It is fixed unless it has a scale, and decays to where it starts."""
        centre = weight if centre is None else centre
        self.edges[node].append(Edge(source, times, 0, weight, centre, scale))

    def delay_lines(self, sources: list[int], length: int) -> None:
        """States that hold each source's last value, then each one's before that, and so on."""
        newer = list(sources)
        for _ in range(length):
            for i, source in enumerate(newer):
                newer[i], following = self.state()
                self.join(source, following)

    def clipped(self, source: int, low: float, high: float) -> int:
        """A slot that follows another within these limits."""
        middle, half = (low + high) / 2, (high - low) / 2 + 1e-9
        inner, outer = self.node(Curve.CLIP), self.node()
        for node, before, weight, bias in (
            (inner, source, 1 / half, -middle / half),
            (outer, inner, half, middle),
        ):
            self.join(before, node, weight)
            self.join(ONE, node, bias)
        return outer

    def product(self, *factors: int) -> int:
        """A slot that holds the product of any number of slots."""
        result = factors[0] if factors else ONE
        for factor in factors[1:]:
            node = self.node()
            self.join(result, node, times=factor)
            result = node
        return result

    def perceptron(self, hidden: Floats, output: Floats, inputs: list[int], to: list[int]) -> None:
        """Add the network of `pidnn.nn.mlp`, less its pruned weights, to the nodes `to`."""
        units = [self.node(Curve.TANH) for _ in hidden]
        for matrix, sources, nodes in ((hidden, inputs, units), (output, units, to)):
            for node, row in zip(nodes, matrix, strict=True):
                for source, weight in zip([*sources, ONE], row, strict=True):
                    if weight:
                        self.join(source, node, weight, scale=2.0, centre=0.0)

    def drop_zeros(self) -> None:
        """Remove the free edges whose weight is 0, and then the nodes that nothing reads."""
        for edges in self.edges.values():
            edges[:] = [edge for edge in edges if edge.weight or not edge.scale]
        read, waiting = set(), [*self.next_states, *self.outputs, *self.cores]
        while waiting:
            if (slot := waiting.pop()) not in read:
                read.add(slot)
                waiting += self._sources(slot)
        self.edges = {node: edges for node, edges in self.edges.items() if node in read}

    def _sources(self, node: int) -> list[int]:
        return [slot for edge in self.edges.get(node, ()) for slot in (edge.first, edge.second)]

    def finish(self) -> Graph:
        needs = {
            node: [slot for slot in self._sources(node) if slot in self.edges]
            for node in self.edges
        }
        order = list(TopologicalSorter(needs).static_order())
        slots = [ONE, *self.inputs.values(), *self.states, *order]
        place = np.zeros(self._slots, np.uint32)
        place[slots] = np.arange(len(slots))
        edges = np.array([_fields(edge) for node in order for edge in self.edges[node]], EDGE)
        edges["first"], edges["second"] = place[edges["first"]], place[edges["second"]]
        free = edges["scale"] > 0
        edges["column"] = np.where(free, np.cumsum(free) - 1, free.sum() + len(self.states))
        nodes = np.zeros(len(order), NODE)
        nodes["curve"] = [self.curves[node] for node in order]
        nodes["end"] = np.cumsum([len(self.edges[node]) for node in order])
        nodes["begin"][1:] = nodes["end"][:-1]
        sinks = place[self.next_states + self.outputs]
        cores = tuple(place[self.cores].tolist())
        return Graph(tuple(self.inputs), nodes, edges, sinks, len(self.states), cores, self.passive)
