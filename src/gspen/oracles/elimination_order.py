"""The order in which variable elimination takes a graph's nodes.

Eliminating a node joins its remaining neighbours, its *separator*, to one another. An order's
*width* is the size of its largest separator. The narrowest order is NP-hard to find, so this takes
the best of three: min-fill (Kjærulff 1990), reverse Cuthill-McKee, which suits grids and meshes,
and the nodes as they are numbered.
"""

import heapq
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from gspen.limits import MAX_ELIMINATION_ENTRIES, MAX_ELIMINATION_TABLE
from gspen.matrices import Indices

MAX_WIDTH = MAX_ELIMINATION_TABLE.bit_length() - 2
"""The widest order whose tables are allowed at all, which is with two states."""

_NARROW = 3  # Up to this width, a better order would not repay the search for it.
_FIRST_SAMPLE = 4096
_SAMPLE_GROWTH = 8


class Order(NamedTuple):
    """An order of elimination. One that is too wide to use has only its width."""

    width: int
    nodes: list[int] | None = None
    separators: list[set[int]] | None = None  # of each of `nodes`

    @property
    def binary_entries(self) -> float:
        """The entries of all its tables, were there two states."""
        if self.separators is None:
            return np.inf
        return sum(2 << len(separator) for separator in self.separators)


def find_order(num_nodes: int, edges: Indices) -> Order:
    """Return the best order that is found for the graph with these edges `[E, 2]`.

    A graph is at least as wide as any part of it. So a large one is first tried in growing parts,
    and a hopeless one is given up after little work.
    """
    if num_nodes <= _FIRST_SAMPLE:
        return _best_order(_min_fill(num_nodes, edges), num_nodes, edges)
    sweeps = _sweeps(num_nodes, edges)
    sweep, fronts = min(
        ((nodes, _fronts(nodes, edges)) for nodes in sweeps), key=lambda pair: pair[1].max()
    )
    width = int(fronts.max())
    # Cuthill-McKee is breadth first, so its first nodes lie together.
    renumbered = _steps(sweeps[0][::-1])[edges]
    later = np.maximum(renumbered[:, 0], renumbered[:, 1])
    size = _FIRST_SAMPLE
    while size < num_nodes:
        sample = renumbered[later < size]
        greedy = _min_fill(size, sample)
        if width <= min(greedy.width, MAX_WIDTH):  # Min-fill is slow, and would be no narrower.
            fits = (2 << fronts).sum() <= MAX_ELIMINATION_ENTRIES
            return _follow(sweep, edges) if fits else Order(width)
        if _best_order(greedy, size, sample).binary_entries > MAX_ELIMINATION_ENTRIES:
            return Order(width)
        size *= _SAMPLE_GROWTH
    return _best_order(_min_fill(num_nodes, edges), num_nodes, edges)


def _best_order(greedy: Order, num_nodes: int, edges: Indices) -> Order:
    """Return the order of min-fill, or a sweep that is better."""
    if greedy.width <= _NARROW:
        return greedy
    orders = [greedy, *(_follow(sweep, edges) for sweep in _sweeps(num_nodes, edges))]
    return min(orders, key=lambda order: (order.width, order.binary_entries))


def _neighbours(num_nodes: int, edges: Indices) -> list[set[int]]:
    neighbours: list[set[int]] = [set() for _ in range(num_nodes)]
    for first, second in edges.tolist():
        neighbours[first].add(second)
        neighbours[second].add(first)
    return neighbours


def _min_fill(num_nodes: int, edges: Indices) -> Order:
    """Always eliminate the node that adds the fewest edges; of those, that of least degree."""
    if len(edges) > MAX_WIDTH * num_nodes:  # A graph of width w has under w edges per node.
        return Order(num_nodes - 1)
    neighbours = _neighbours(num_nodes, edges)
    fills: dict[int, int] = {}  # of the remaining nodes that are narrow enough to eliminate
    queue: list[tuple[int, int, int]] = []

    def enqueue(node: int, fill: int) -> None:
        fills[node] = fill
        heapq.heappush(queue, (fill, len(neighbours[node]), node))

    def measure(node: int) -> None:
        around = neighbours[node]
        if len(around) > MAX_WIDTH:
            fills.pop(node, None)
            return
        joined = sum(len(around & neighbours[other]) for other in around)
        enqueue(node, (len(around) * (len(around) - 1) - joined) // 2)

    for node in range(num_nodes):
        measure(node)
    nodes = []
    while queue:
        fill, degree, node = heapq.heappop(queue)
        separator = neighbours[node]
        if fills.get(node) != fill or len(separator) != degree:  # A later entry has replaced it.
            continue
        del fills[node]
        nodes.append(node)
        for other in separator:
            neighbours[other].remove(node)
        for first, second in combinations(separator, 2):
            if second not in neighbours[first]:
                for common in (neighbours[first] & neighbours[second]) - separator:
                    if common in fills:
                        enqueue(common, fills[common] - 1)
                neighbours[first].add(second)
                neighbours[second].add(first)
        for other in separator:
            measure(other)
    if len(nodes) < num_nodes:  # No order of the remaining nodes is wider than this.
        return Order(num_nodes - len(nodes) - 1)
    separators = [neighbours[node] for node in nodes]
    return Order(max(map(len, separators), default=0), nodes, separators)


def _sweeps(num_nodes: int, edges: Indices) -> tuple[Indices, Indices]:
    """Return the nodes in reverse Cuthill-McKee order, and as they are numbered."""
    ends = tuple(edges.astype(np.int32).T)
    matrix = sparse.csr_array((np.ones(len(edges), np.int8), ends), (num_nodes, num_nodes))
    return reverse_cuthill_mckee(matrix).astype(np.int64), np.arange(num_nodes)


def _steps(nodes: Indices) -> Indices:
    """Return each node's place in an order."""
    steps = np.empty_like(nodes)
    steps[nodes] = np.arange(len(nodes))
    return steps


def _follow(nodes: Indices, edges: Indices) -> Order:
    """Find the separators of a given order. Each is handed on to the first of its own nodes."""
    if len(edges) > MAX_WIDTH * len(nodes):
        return Order(int(_fronts(nodes, edges).max()))
    steps = _steps(nodes)
    by_step: list[set[int]] = [set() for _ in nodes]
    for earlier, later in np.sort(steps[edges], 1).tolist():
        by_step[earlier].add(later)
    for separator in by_step:
        if len(separator) > MAX_WIDTH:
            return Order(int(_fronts(nodes, edges).max()))
        if separator:
            parent = min(separator)
            by_step[parent] |= separator - {parent}
    listed = nodes.tolist()
    separators = [{listed[step] for step in separator} for separator in by_step]
    return Order(max(map(len, separators)), listed, separators)


def _fronts(nodes: Indices, edges: Indices) -> Indices:
    """Bound each step's separator by how many remaining nodes adjoin an eliminated one."""
    first, second = _steps(nodes)[edges].T
    reached = np.arange(len(nodes))
    np.minimum.at(reached, np.maximum(first, second), np.minimum(first, second))
    return (np.bincount(reached, minlength=len(nodes)) - 1).cumsum()
