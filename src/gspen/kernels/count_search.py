"""Depth-first branch and bound for the best labelling that keeps the counts.

With multipliers on the counts, any legal labelling scores a bound less its *loss*, a sum of terms
that are never negative: a cost per node, and a multiplier times its slack per count. The search
takes the cheapest state first, propagates, and turns back once the loss so far is no better than
that of the best labelling. Parts that no edge or open count joins are searched one at a time.

Edges are folded into the costs by passing max-product messages from later nodes to earlier ones,
as in mini-bucket search (Kask and Dechter 2001). On a forest that is exact.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.count_moves import Counts, Edges, Example, edge_score, select
from gspen.kernels.count_multipliers import descend, is_open, set_multiplier
from gspen.kernels.count_propagation import (
    TRAIL,
    WORK,
    Domains,
    new_domains,
    propagate,
    reset,
    restrict,
    undo,
)
from gspen.kernels.runtime import Array, kernel, routine, subroutine

# A part's search ends after so many steps, which take a few milliseconds.
_STEPS = 100_000
_STEPS_PER_CELL = 4
_WINDOW = 128  # the nodes among which the one with the fewest states is sought


class _Plan(NamedTuple):
    """The order of the nodes, their messages, and the stack of the search."""

    order: Array  # [N]: part after part
    position: Array  # [N]: in `order`, or -1 before the node is reached
    is_reached: Array  # [C]
    scores: Array  # [N·K]: with the multipliers and the messages
    messages: Array  # [E, K]: to each edge's earlier node
    decisions: Array  # [N, 4]: the trail's length, the position, the node and the state
    losses: Array  # [N]: before each decision
    error: Array  # [1]: of a loss, from rounding


@routine
def _add_tree(example: Example, plan: _Plan, root: int, stop: int) -> int:
    """Append the nodes that edges join to `root` to the order, breadth first. Return its length."""
    plan.order[stop], plan.position[root] = root, stop
    visited, stop = stop, stop + 1
    while visited < stop:
        node, visited = plan.order[visited], visited + 1
        for place in range(example.starts[node], example.starts[node + 1]):
            end = example.ends[place]
            other = example.node_at[end ^ 1]
            if example.present[end >> 1] and plan.position[other] < 0:
                plan.order[stop], plan.position[other] = other, stop
                stop += 1
    return stop


@routine
def _add_part(
    example: Example, counts: Counts, domains: Domains, plan: _Plan, root: int, start: int
) -> int:
    """Append the nodes that edges and open counts join to `root`. Return the order's length."""
    states = example.unary.shape[1]
    visited, stop = start, _add_tree(example, plan, root, start)
    while visited < stop:
        node, visited = plan.order[visited], visited + 1
        if domains.labels[node] >= 0:
            continue
        first_cell = node * states
        for place in range(counts.cell_starts[first_cell], counts.cell_starts[first_cell + states]):
            row = counts.rows[counts.cell_entries[place]]
            if not plan.is_reached[row] and is_open(example, domains, row):
                plan.is_reached[row] = True
                for entry in range(counts.starts[row], counts.starts[row + 1]):
                    other = counts.cells[entry] // states
                    if plan.position[other] < 0 and domains.labels[other] < 0:
                        stop = _add_tree(example, plan, other, stop)
    return stop


@routine
def _leads_back(example: Example, plan: _Plan, node: int, end: int) -> bool:
    other = example.node_at[end ^ 1]
    return example.present[end >> 1] and plan.position[other] < plan.position[node]


@routine
def _set_costs(example: Example, domains: Domains, plan: _Plan, node: int) -> float:
    """Share a node's scores among its edges to earlier nodes or, with none, make them its costs.

    Return how far its second state falls behind its best: NaN if it has edges to earlier nodes.
    """
    states = example.unary.shape[1]
    scores = plan.scores[node * states : (node + 1) * states]
    degree = 0
    for place in range(example.starts[node], example.starts[node + 1]):
        degree += _leads_back(example, plan, node, example.ends[place])
    best, second, best_state = -np.inf, -np.inf, 0
    for state in range(states):
        if scores[state] > best:
            best, second, best_state = scores[state], best, state
        else:
            second = max(second, scores[state])
    if degree == 0:
        for state in range(states):
            domains.costs[node, state] = best - scores[state] if best > -np.inf else np.inf
        domains.floors[node] = domains.costs[node, best_state]
        domains.loss[0] += domains.floors[node]
        return best - second if best > -np.inf else np.inf
    for place in range(example.starts[node], example.starts[node + 1]):
        end = example.ends[place]
        if not _leads_back(example, plan, node, end):
            continue
        for far_state in range(states):
            if example.tables.shape[1] == 1:  # Under Potts weights, the best other state will do.
                message = scores[far_state] / degree + edge_score(example, end, 0, 0)
                message = max(message, (second if far_state == best_state else best) / degree)
            else:
                message = -np.inf
                for state in range(states):
                    score = scores[state] / degree + edge_score(example, end, state, far_state)
                    message = max(message, score)
            plan.messages[end >> 1, far_state] = message
            plan.scores[example.node_at[end ^ 1] * states + far_state] += message
    return np.nan


@routine
def _edge_cost(example: Example, domains: Domains, plan: _Plan, node: int, state: int) -> float:
    """The cost of a state given the earlier nodes' labels, or 0 if no edge leads to them."""
    cost, has_edges = -plan.scores[node * example.unary.shape[1] + state], False
    for place in range(example.starts[node], example.starts[node + 1]):
        end = example.ends[place]
        if _leads_back(example, plan, node, end):
            far_state = domains.labels[example.node_at[end ^ 1]]
            cost += plan.messages[end >> 1, far_state] - edge_score(example, end, state, far_state)
            has_edges = True
    return cost if has_edges else 0.0


@routine
def _cheapest_state(example: Example, domains: Domains, plan: _Plan, node: int) -> int:
    states = example.unary.shape[1]
    least, cheapest = np.inf, -1
    for state in range(states):
        if domains.allowed[node * states + state]:
            cost = domains.costs[node, state] + _edge_cost(example, domains, plan, node, state)
            if cost < least or cheapest < 0:
                least, cheapest = cost, state
    return cheapest


@routine
def _most_constrained(domains: Domains, plan: _Plan, position: int, stop: int) -> int:
    """The undecided node with the fewest states, from `position` on (Haralick and Elliott 1980)."""
    chosen = plan.order[position]
    for place in range(position, min(position + _WINDOW, stop)):
        if domains.options[chosen] == 2:
            break
        if 1 < domains.options[plan.order[place]] < domains.options[chosen]:
            chosen = plan.order[place]
    return chosen


@routine
def _loss_of(
    example: Example, counts: Counts, domains: Domains, plan: _Plan, part: Array, labels: Array
) -> float:
    """The loss of a legal labelling of a part."""
    mark, before = domains.sizes[TRAIL], domains.loss[0]
    for node in part:
        if domains.labels[node] < 0:
            restrict(example, counts, domains, node, labels[node], True)
        domains.loss[0] += _edge_cost(example, domains, plan, node, labels[node])
    loss = domains.loss[0]
    undo(counts, domains, mark)
    domains.loss[0] = before
    return loss


@routine
def _search_part(
    example: Example,
    counts: Counts,
    domains: Domains,
    plan: _Plan,
    span: tuple[int, int, bool],
    best: float,
    labels: Array,
) -> tuple[float, bool]:
    """Write the part's best labels, if they lose less than `best`.

    `span` is the part's start and stop in the order, and whether edges fix that order. Return the
    least loss, and whether the search was complete.
    """
    start, stop, has_fixed_order = span
    first_mark = domains.sizes[TRAIL]
    cells = (stop - start) * example.unary.shape[1]
    last_step = domains.sizes[WORK] + _STEPS + _STEPS_PER_CELL * cells
    position, depth, has_failed = start, 0, False
    limit = best * (1 - 1e-12) - plan.error[0]
    while limit > 0 and domains.sizes[WORK] < last_step:
        domains.sizes[WORK] += 1
        if position == stop and domains.loss[0] < limit:
            best = domains.loss[0]
            limit = best * (1 - 1e-12) - plan.error[0]
            for node in plan.order[start:stop]:
                labels[node] = domains.labels[node]
            domains.sizes[WORK] += (stop - start) // 8
        is_open_branch = position < stop and domains.loss[0] < limit
        if is_open_branch:
            node = plan.order[position]
            if domains.labels[node] >= 0:
                domains.loss[0] += _edge_cost(example, domains, plan, node, domains.labels[node])
                position += 1
                continue
            if has_failed and not has_fixed_order:
                node = _most_constrained(domains, plan, position, stop)
            state = _cheapest_state(example, domains, plan, node)
            decision = plan.decisions[depth]
            decision[0], decision[1] = domains.sizes[TRAIL], position
            decision[2], decision[3] = node, state
            plan.losses[depth] = domains.loss[0]
            depth += 1
        elif depth == 0:
            break
        else:
            depth, has_failed = depth - 1, True
            decision = plan.decisions[depth]
            undo(counts, domains, decision[0])
            position, node, state = decision[1], decision[2], decision[3]
            domains.loss[0] = plan.losses[depth]
        restrict(example, counts, domains, node, state, is_open_branch)
        propagate(example, counts, domains, limit)
    is_complete = domains.sizes[WORK] < last_step or limit <= 0
    undo(counts, domains, first_mark)
    return best, is_complete


@subroutine
def _search_example(
    example: Example, counts: Counts, domains: Domains, plan: _Plan, labels: Array, is_legal: bool
) -> float:
    """Search each part. Return the gap, as `search` does."""
    regrets = np.empty(len(labels))
    plan.position[:] = -1
    plan.is_reached[:] = False
    plan.error[0] = 0.0
    for multiplier in domains.multipliers:
        plan.error[0] += 1e-15 * abs(multiplier)
    gap = 0.0
    stop = int(np.int64(0))  # For a literal, Numba would compile the search a second time.
    for root in range(len(labels)):
        if plan.position[root] >= 0:
            continue
        start, stop = stop, _add_part(example, counts, domains, plan, root, stop)
        part = plan.order[start:stop]
        domains.loss[0] = 0.0
        has_edges = False
        for place in range(len(part) - 1, -1, -1):
            regrets[place] = -_set_costs(example, domains, plan, part[place])
            has_edges |= np.isnan(regrets[place])
        if len(part) > 2 and not has_edges:  # The nodes that are surest go first.
            ranks, nodes = np.argsort(regrets[: len(part)]), part.copy()
            for place in range(len(part)):
                part[place] = nodes[ranks[place]]
        loss = _loss_of(example, counts, domains, plan, part, labels) if is_legal else np.inf
        span = start, stop, has_edges
        loss, is_complete = _search_part(example, counts, domains, plan, span, loss, labels)
        if not loss < np.inf:
            return -np.inf if is_complete else np.inf
        gap += 0.0 if is_complete else loss
    return gap


@kernel
def search(
    start: int,
    stop: int,
    unary: Array,
    edges: Edges,
    counts: Counts,
    multipliers: Array,
    labels: Array,
    gaps: Array,
) -> None:
    """Improve `labels` `[B, N]`, and replace their `gaps` `[B]`, which are inf for illegal labels.

    A gap becomes -inf where no labelling is legal. Examples whose gap is 0 are passed over. With no
    `multipliers` `[B, C]` there must be no edges, and they are found here.
    """
    _, nodes, states = unary.shape
    rows = len(counts.starts) - 1
    domains = new_domains(nodes, states, counts)
    plan = _Plan(
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int64),
        np.empty(rows, np.bool_),
        np.empty(nodes * states),
        np.empty((edges.present.shape[1], states)),
        np.empty((nodes, 4), np.int64),
        np.empty(nodes),
        np.empty(1),
    )
    for index in range(start, stop):
        example = select(unary, edges, counts, index)
        if gaps[index] <= 0:
            continue
        if not reset(example, counts, domains):
            gaps[index] = -np.inf
            continue
        for node in range(nodes):
            for state in range(states):
                cell = node * states + state
                plan.scores[cell] = example.unary[node, state] if domains.allowed[cell] else -np.inf
        if len(multipliers) == 0:
            descend(example, counts, domains, plan.scores)
        for row in range(rows if len(multipliers) else 0):
            if is_open(example, domains, row):
                set_multiplier(counts, domains, plan.scores, row, multipliers[index, row])
        is_legal = gaps[index] < np.inf
        gaps[index] = _search_example(example, counts, domains, plan, labels[index], is_legal)
