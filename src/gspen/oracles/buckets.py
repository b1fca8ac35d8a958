"""The plan of bucket elimination (Dechter 1999), and the limits on its tables.

Step t eliminates one node. It adds up the *factors* in its bucket, which gives a table over that
node and its separator, and reduces the table over the node. That *message* is a factor in the
bucket of the separator's first node. A table's axis 0 is the step's own node, and its further axes
are the separator's nodes, in their order of elimination. A factor has a bit for each of its axes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gspen.errors import InputError
from gspen.graph import Graph, GraphBatch, cached_with, stack_rows
from gspen.limits import MAX_ELIMINATION_ENTRIES, MAX_ELIMINATION_TABLE
from gspen.matrices import Indices
from gspen.oracles.elimination_order import Order, find_order


class Buckets(NamedTuple):
    """The plans for G graphs, padded to the largest. G is 1 if the batch shares its graph.

    With n nodes and e edges, a graph's factors are numbered: its nodes from 0, its edges from n,
    and its steps' messages from n + e. Each bucket lists its factors by their axes, lowest first.
    """

    sizes: Indices  # [G, 2]: n and e
    steps: Indices  # [G, N, 4]: the node, its separator's size, and its bucket's start and stop
    factors: Indices  # [G, F, 2]: the number and the axes, bucket after bucket
    flipped: Indices  # [G, E]: 1 where an edge's second node is eliminated first


class _Plan:
    """What is known of one graph, whatever the number of states."""

    def __init__(self, graph: Graph) -> None:
        edges = graph.edges.numpy()
        order = find_order(graph.num_nodes, edges)
        self.width = order.width
        self.buckets = None if order.nodes is None else _fill_buckets(order, edges)


class _Plans:
    """The plans of a batch."""

    def __init__(self, graph: Graph | GraphBatch) -> None:
        graphs = graph.graphs if isinstance(graph, GraphBatch) else (graph,)
        self.each = [cached_with(member, _Plan) for member in graphs]
        self.widths = np.array([plan.width for plan in self.each])
        self.is_planned = np.array([plan.buckets is not None for plan in self.each])

    @cached_property
    def buckets(self) -> Buckets:
        """The graphs' buckets, stacked. Every graph must have been planned."""
        given = [plan.buckets for plan in self.each if plan.buckets is not None]
        columns = ([array[0] for array in column] for column in zip(*given, strict=True))
        return Buckets(*(stack_rows(rows, max(map(len, rows))) for rows in columns))


def plan_buckets(graph: Graph | GraphBatch, states: int) -> tuple[Buckets, int]:
    """Return the buckets, and the most entries that one example's tables have in all.

    Raises:
        InputError: If an example's tables would pass the limits.
    """
    plans = cached_with(graph, _Plans)
    base = max(states, 2)  # With one state the tables are tiny, but their axes are no fewer.
    too_wide = (plans.widths + 1) * math.log2(base) > math.log2(MAX_ELIMINATION_TABLE)
    if (refused := too_wide | ~plans.is_planned).any():
        example = int(refused.argmax())
        width = plans.each[example].width
        if too_wide[example]:
            table = f"a table of {base}^{width + 1} entries"
            raise _refusal(graph, example, width, table, MAX_ELIMINATION_TABLE)
        raise _refusal(graph, example, width, "too many entries in all", MAX_ELIMINATION_ENTRIES)
    steps = plans.buckets.steps
    entries = (base ** (steps[..., 1] + 1) * (steps[..., 3] > 0)).sum(1)
    if entries.max() > MAX_ELIMINATION_ENTRIES:
        example = int((entries > MAX_ELIMINATION_ENTRIES).argmax())
        tables = f"tables of {entries[example]:,} entries in all"
        raise _refusal(graph, example, plans.each[example].width, tables, MAX_ELIMINATION_ENTRIES)
    return plans.buckets, int(entries.max())


def _refusal(
    graph: Graph | GraphBatch, example: int, width: int, need: str, limit: int
) -> InputError:
    name = f"the graph of example {example}" if isinstance(graph, GraphBatch) else "the graph"
    return InputError(
        f"{name} is too wide for oracle='exact': the best elimination order found has width "
        f"{width}, and needs {need}, where the limit is {limit:,}; use oracle='auto' or, for the "
        "exact best labelling at temperature=0, oracle='ilp'"
    )


def _fill_buckets(order: Order, edges: Indices) -> Buckets:
    """Put each node, edge and message of one graph in its bucket."""
    assert order.nodes is not None
    assert order.separators is not None
    num_nodes = len(order.nodes)
    step_of = {node: step for step, node in enumerate(order.nodes)}
    scopes = [
        [step, *sorted(step_of[node] for node in separator)]
        for step, separator in enumerate(order.separators)
    ]
    ends = [(step_of[first], step_of[second]) for first, second in edges.tolist()]
    factor_scopes = [
        *([step_of[node]] for node in range(num_nodes)),
        *(sorted(pair) for pair in ends),
        *(scope[1:] for scope in scopes),
    ]
    placed = sorted(
        (scope[0], sum(1 << scopes[scope[0]].index(step) for step in scope), number)
        for number, scope in enumerate(factor_scopes)
        if scope  # The last message of a connected part is a number, and goes to no bucket.
    )
    buckets, axes, numbers = np.array(placed, np.int64).T
    starts = np.searchsorted(buckets, np.arange(num_nodes + 1))
    widths = [len(separator) for separator in order.separators]
    return Buckets(
        np.array([[num_nodes, len(edges)]], np.int64),
        np.column_stack([order.nodes, widths, starts[:-1], starts[1:]])[None],
        np.column_stack([numbers, axes])[None],
        np.array([[first > second for first, second in ends]], np.int64),
    )
