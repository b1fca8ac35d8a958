"""Local moves under counts: a greedy repair, and then moves and exchanges that keep the counts.

The counts are a `gspen.counts.CountMatrix`. An absent node is held in state 0, and each example's
bounds allow for that.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine, subroutine

_PARTNERS = 4  # that a move into a count tries, to make room for it


class Counts(NamedTuple):
    """A `CountMatrix` by rows and by columns, with the bounds `[B or 1, C]` of a batch."""

    starts: Array
    rows: Array
    cells: Array
    members: Array
    cell_starts: Array
    cell_entries: Array
    lower: Array
    upper: Array


class Edges(NamedTuple):
    """The edges of a batch. Each array has a row per example, or one that all of them share."""

    starts: Array
    ends: Array
    node_at: Array
    present: Array
    tables: Array  # [B or 1, E or 1, K, K], or Potts weights as [B or 1, E or 1, 1, 1]


class Example(NamedTuple):
    """One example's scores, edges and bounds."""

    unary: Array  # [N, K]
    starts: Array
    ends: Array
    node_at: Array
    present: Array
    tables: Array
    lower: Array
    upper: Array


@subroutine
def select(unary: Array, edges: Edges, counts: Counts, index: int) -> Example:
    """One example of a batch."""
    return Example(
        unary[index],
        edges.starts[min(index, len(edges.starts) - 1)],
        edges.ends[min(index, len(edges.ends) - 1)],
        edges.node_at[min(index, len(edges.node_at) - 1)],
        edges.present[min(index, len(edges.present) - 1)],
        edges.tables[min(index, len(edges.tables) - 1)],
        counts.lower[min(index, len(counts.lower) - 1)],
        counts.upper[min(index, len(counts.upper) - 1)],
    )


@routine
def edge_score(example: Example, end: int, state: int, far_state: int) -> float:
    """The score of the edge at `end`, with this end in `state` and the other in `far_state`."""
    tables = example.tables
    edge = min(end >> 1, len(tables) - 1)
    if tables.shape[1] == 1:
        return tables[edge, 0, 0] if state == far_state else 0.0
    return tables[edge, far_state, state] if end & 1 else tables[edge, state, far_state]


@routine
def _local_score(example: Example, labels: Array, node: int, state: int) -> float:
    """What a node and its edges would score in `state`."""
    total = example.unary[node, state]
    for place in range(example.starts[node], example.starts[node + 1]):
        end = example.ends[place]
        if example.present[end >> 1]:
            total += edge_score(example, end, state, labels[example.node_at[end ^ 1]])
    return total


@routine
def _tally(example: Example, counts: Counts, totals: Array, cell: int, step: int) -> int:
    """Add `step` to the totals of a cell's counts. Return the change in their violation."""
    change = 0
    for place in range(counts.cell_starts[cell], counts.cell_starts[cell + 1]):
        row = counts.rows[counts.cell_entries[place]]
        before, after = totals[row], totals[row] + step
        change += max(after - example.upper[row], example.lower[row] - after, 0)
        change -= max(before - example.upper[row], example.lower[row] - before, 0)
        totals[row] = after
    return change


@routine
def _move(
    example: Example, counts: Counts, totals: Array, labels: Array, node: int, state: int
) -> int:
    """Give a node another state. Return the change in the counts' violation."""
    first_cell = node * example.unary.shape[1]
    change = _tally(example, counts, totals, first_cell + labels[node], -1)
    labels[node] = state
    return change + _tally(example, counts, totals, first_cell + state, 1)


@routine
def _best_move(
    example: Example, counts: Counts, totals: Array, labels: Array, node: int, violation: int
) -> tuple[float, int]:
    """The gain and state of a node's best move that lowers the violation, or keeps it at 0."""
    old = labels[node]
    held = _local_score(example, labels, node, old)
    best_gain, best_state = -np.inf, -1
    for state in range(example.unary.shape[1]):
        gain = _local_score(example, labels, node, state) - held
        if state != old and gain > best_gain:
            if _move(example, counts, totals, labels, node, state) <= -min(violation, 1):
                best_gain, best_state = gain, state
            _move(example, counts, totals, labels, node, old)
    return best_gain, best_state


@subroutine
def _repair(example: Example, counts: Counts, totals: Array, labels: Array, violation: int) -> int:
    """Again and again, make the best move that lowers the violation. Return what is left of it.

    A move makes its neighbours' moves cheaper, so on a grid whole regions grow or shrink.
    """
    while violation > 0:
        before = violation
        queue = [(-np.inf, node) for node in range(len(labels))]
        while len(queue) and violation > 0:
            queued_loss, node = heapq.heappop(queue)
            gain, state = _best_move(example, counts, totals, labels, node, violation)
            if state < 0:
                continue
            if -gain > queued_loss:
                heapq.heappush(queue, (-gain, node))
                continue
            violation += _move(example, counts, totals, labels, node, state)
            for place in range(example.starts[node], example.starts[node + 1]):
                heapq.heappush(queue, (-np.inf, example.node_at[example.ends[place] ^ 1]))
        if violation == before:
            break
    return violation


@routine
def _is_counted(counts: Counts, row: int, cell: int) -> bool:
    for place in range(counts.cell_starts[cell], counts.cell_starts[cell + 1]):
        if counts.rows[counts.cell_entries[place]] == row:
            return True
    return False


@routine
def _best_crossing(
    example: Example, counts: Counts, labels: Array, row: int, node: int
) -> tuple[float, int, bool]:
    """The gain and state of a node's best move into or out of a count, and whether it is in."""
    states = example.unary.shape[1]
    is_inside = _is_counted(counts, row, node * states + labels[node])
    best, best_state = -np.inf, labels[node]
    for state in range(states):
        if _is_counted(counts, row, node * states + state) != is_inside:
            score = _local_score(example, labels, node, state)
            if score > best:
                best, best_state = score, state
    return best - _local_score(example, labels, node, labels[node]), best_state, is_inside


@routine
def _try_exchange(
    example: Example, counts: Counts, totals: Array, labels: Array, row: int, nodes: tuple[int, int]
) -> bool:
    """Move two nodes across a count, if that keeps every count and raises the score."""
    first, second = nodes
    old_first, old_second = labels[first], labels[second]
    total_gain, change = 0.0, 0
    for node in nodes:
        gain, state, _ = _best_crossing(example, counts, labels, row, node)
        total_gain += gain
        change += _move(example, counts, totals, labels, node, state)
    if change == 0 and total_gain > 1e-12 * abs(gain):
        return True
    _move(example, counts, totals, labels, second, old_second)
    _move(example, counts, totals, labels, first, old_first)
    return False


@subroutine
def _exchange(example: Example, counts: Counts, totals: Array, labels: Array, row: int) -> bool:
    """Pair the best moves into a count with the best moves out (Kernighan and Lin 1970)."""
    first_entry, last_entry = counts.starts[row], counts.starts[row + 1]
    losses = np.full((2, last_entry - first_entry), np.inf)
    for entry in range(first_entry, last_entry):
        if entry == first_entry or counts.members[entry] != counts.members[entry - 1]:
            node = counts.cells[entry] // example.unary.shape[1]
            gain, _, is_inside = _best_crossing(example, counts, labels, row, node)
            losses[int(is_inside), entry - first_entry] = -gain
    entering, leaving = np.argsort(losses[0]), np.argsort(losses[1])
    has_improved = False
    next_partner = 0
    for joiner in entering:
        for place in range(next_partner, min(next_partner + _PARTNERS, len(leaving))):
            if not losses[0, joiner] + losses[1, leaving[place]] < 0:
                break
            first = counts.cells[first_entry + joiner] // example.unary.shape[1]
            second = counts.cells[first_entry + leaving[place]] // example.unary.shape[1]
            if _try_exchange(example, counts, totals, labels, row, (first, second)):
                has_improved = True
                next_partner = place + 1
                break
    return has_improved


@kernel
def repair(
    unary: Array, edges: Edges, counts: Counts, labels: Array, chosen: Array, passes: int
) -> Array:
    """Repair the `chosen` labellings `[B, N]` in place, and return which then keep the counts.

    Those are improved by up to so many `passes` of moves and exchanges.
    """
    is_kept = np.zeros(len(labels), np.bool_)
    totals = np.zeros(len(counts.starts) - 1, np.int64)
    for index in range(len(labels)):
        if not chosen[index]:
            continue
        example, labelling = select(unary, edges, counts, index), labels[index]
        totals[:] = 0
        violation = example.lower.sum()
        for node in range(len(labelling)):
            violation += _tally(example, counts, totals, node * unary.shape[2] + labelling[node], 1)
        violation = _repair(example, counts, totals, labelling, violation)
        is_kept[index] = violation == 0
        for _ in range(passes * is_kept[index]):
            has_improved = False
            for node in range(len(labelling)):
                gain, state = _best_move(example, counts, totals, labelling, node, violation)
                if gain > 0:
                    _move(example, counts, totals, labelling, node, state)
                    has_improved = True
            for row in range(len(totals)):
                if totals[row] == example.lower[row] or totals[row] == example.upper[row]:
                    has_improved |= _exchange(example, counts, totals, labelling, row)
            if not has_improved:
                break
    return is_kept
