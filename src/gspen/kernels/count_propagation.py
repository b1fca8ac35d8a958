"""Propagation of counts: which states are left, with a trail by which to undo it.

A count that is full bans its states at the other nodes. One that needs every node that it can still
get bans those nodes' other states.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.count_moves import Counts, Edges, Example, select
from gspen.kernels.runtime import Array, kernel, routine, subroutine

TRAIL, QUEUE, WORK = 0, 1, 2  # the places in `Domains.sizes`


class Domains(NamedTuple):
    """The states that are left to one example, and a lower bound on what choosing among them loses.

    That bound sums each node's least cost and, for each count, its multiplier times the distance
    that must remain between its total and the multiplier's bound. It is inf after a contradiction.
    """

    allowed: Array  # [N·K]
    options: Array  # [N]: how many states are allowed
    labels: Array  # [N]: the state where only one is, and else -1
    inside: Array  # per member: how many of its states are allowed
    sure: Array  # [C]: the nodes whose label counts
    possible: Array  # [C]: the nodes that can still count
    trail: Array  # the banned cells, in order
    queue: Array  # the counts that have come to a bound
    sizes: Array  # of the trail and the queue, and the work done
    costs: Array  # [N, K], at least 0
    floors: Array  # [N]: the least cost among the allowed states
    multipliers: Array  # [C]
    loss: Array  # [1]


@subroutine
def new_domains(nodes: int, states: int, counts: Counts) -> Domains:
    """Allocate the domains of one example."""
    rows = len(counts.starts) - 1
    return Domains(
        np.empty(nodes * states, np.bool_),
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int64),
        np.empty(len(counts.members), np.int64),
        np.empty(rows, np.int64),
        np.empty(rows, np.int64),
        np.empty(nodes * states, np.int64),
        np.empty(3 * rows, np.int64),
        np.empty(3, np.int64),
        np.empty((nodes, states)),
        np.empty(nodes),
        np.empty(rows),
        np.empty(1),
    )


@routine
def _enqueue(domains: Domains, row: int) -> None:
    domains.queue[domains.sizes[QUEUE]] = row
    domains.sizes[QUEUE] += 1


@routine
def _ban(example: Example, counts: Counts, domains: Domains, node: int, state: int) -> None:
    """Take a state from a node that has others."""
    states = example.unary.shape[1]
    cell = node * states + state
    domains.allowed[cell] = False
    domains.options[node] -= 1
    domains.trail[domains.sizes[TRAIL]] = cell
    domains.sizes[TRAIL] += 1
    domains.sizes[WORK] += 1
    for place in range(counts.cell_starts[cell], counts.cell_starts[cell + 1]):
        entry = counts.cell_entries[place]
        domains.inside[counts.members[entry]] -= 1
        if domains.inside[counts.members[entry]] == 0:
            row = counts.rows[entry]
            domains.possible[row] -= 1
            if domains.possible[row] < example.upper[row]:
                domains.loss[0] += max(domains.multipliers[row], 0.0)
            if domains.possible[row] < example.lower[row]:
                domains.loss[0] = np.inf
            elif domains.possible[row] == example.lower[row]:
                _enqueue(domains, row)
    if domains.options[node] > 1 and domains.costs[node, state] > domains.floors[node]:
        return
    floor, last = np.inf, 0
    for other in range(states):
        if domains.allowed[node * states + other]:
            floor, last = min(floor, domains.costs[node, other]), other
    domains.loss[0] += floor - domains.floors[node]
    domains.floors[node] = floor
    if domains.options[node] > 1:
        return
    domains.labels[node] = last
    cell = node * states + last
    for place in range(counts.cell_starts[cell], counts.cell_starts[cell + 1]):
        row = counts.rows[counts.cell_entries[place]]
        domains.sure[row] += 1
        if domains.sure[row] > example.lower[row]:
            domains.loss[0] -= min(domains.multipliers[row], 0.0)
        if domains.sure[row] > example.upper[row]:
            domains.loss[0] = np.inf
        elif domains.sure[row] == example.upper[row]:
            _enqueue(domains, row)


@routine
def restrict(
    example: Example, counts: Counts, domains: Domains, node: int, state: int, keep: bool
) -> None:
    """Give an undecided node this state or, unless `keep`, take this state from it."""
    states = example.unary.shape[1]
    for other in range(states):
        if (other != state) == keep and domains.allowed[node * states + other]:
            _ban(example, counts, domains, node, other)


@routine
def propagate(example: Example, counts: Counts, domains: Domains, limit: float) -> None:
    """Ban what the queued counts rule out, until none is left or the loss reaches `limit`."""
    states = example.unary.shape[1]
    while domains.sizes[QUEUE] and domains.loss[0] < limit:
        domains.sizes[QUEUE] -= 1
        row = domains.queue[domains.sizes[QUEUE]]
        is_full = domains.sure[row] == example.upper[row]
        is_needy = domains.possible[row] == example.lower[row]
        entry, stop = counts.starts[row], counts.starts[row + 1]
        if is_full == is_needy:
            continue
        while entry < stop:
            member, node = counts.members[entry], counts.cells[entry] // states
            if domains.labels[node] < 0 and domains.inside[member] > 0:
                for state in range(states):
                    cell = node * states + state
                    is_counted = entry < stop and counts.cells[entry] == cell
                    entry += is_counted
                    if is_counted == is_full and domains.allowed[cell] and domains.labels[node] < 0:
                        _ban(example, counts, domains, node, state)
            while entry < stop and counts.members[entry] == member:
                entry += 1
    domains.sizes[QUEUE] = 0


@routine
def undo(counts: Counts, domains: Domains, mark: int) -> None:
    """Allow again what was banned since the trail had the length `mark`."""
    states = domains.costs.shape[1]
    domains.sizes[QUEUE] = 0
    while domains.sizes[TRAIL] > mark:
        domains.sizes[TRAIL] -= 1
        cell = domains.trail[domains.sizes[TRAIL]]
        node, state = divmod(cell, states)
        if domains.labels[node] >= 0:
            chosen = node * states + domains.labels[node]
            for place in range(counts.cell_starts[chosen], counts.cell_starts[chosen + 1]):
                domains.sure[counts.rows[counts.cell_entries[place]]] -= 1
        domains.labels[node] = -1
        domains.allowed[cell] = True
        domains.options[node] += 1
        domains.floors[node] = min(domains.floors[node], domains.costs[node, state])
        for place in range(counts.cell_starts[cell], counts.cell_starts[cell + 1]):
            entry = counts.cell_entries[place]
            domains.possible[counts.rows[entry]] += domains.inside[counts.members[entry]] == 0
            domains.inside[counts.members[entry]] += 1


@routine
def reset(example: Example, counts: Counts, domains: Domains) -> bool:
    """Start from the states that do not score -inf, and propagate. False is a contradiction."""
    nodes, states = example.unary.shape
    for node in range(nodes):
        options, last = 0, -1
        for state in range(states):
            domains.costs[node, state] = 0.0
            domains.allowed[node * states + state] = example.unary[node, state] > -np.inf
            if domains.allowed[node * states + state]:
                options, last = options + 1, state
        if options == 0:
            return False
        domains.options[node] = options
        domains.labels[node] = last if options == 1 else -1
        domains.floors[node] = 0.0
    domains.sizes[TRAIL] = domains.sizes[QUEUE] = domains.sizes[WORK] = 0
    domains.loss[0] = 0.0
    for row in range(len(domains.sure)):
        sure, possible = 0, 0
        for entry in range(counts.starts[row], counts.starts[row + 1]):
            member, cell = counts.members[entry], counts.cells[entry]
            if entry == 0 or counts.members[entry - 1] != member:
                domains.inside[member] = 0
            if domains.allowed[cell]:
                possible += domains.inside[member] == 0
                sure += domains.labels[cell // states] >= 0
                domains.inside[member] += 1
        if sure > example.upper[row] or possible < example.lower[row]:
            return False
        domains.sure[row], domains.possible[row], domains.multipliers[row] = sure, possible, 0.0
        if sure == example.upper[row] or possible == example.lower[row]:
            _enqueue(domains, row)
    propagate(example, counts, domains, np.inf)
    return domains.loss[0] == 0


@kernel
def narrow(unary: Array, edges: Edges, counts: Counts) -> Array:
    """The states `[B, N·K]` that propagation leaves."""
    batch, nodes, states = unary.shape
    allowed = np.ones((batch, nodes * states), np.bool_)
    domains = new_domains(nodes, states, counts)
    for index in range(batch):
        if reset(select(unary, edges, counts, index), counts, domains):
            for cell in range(nodes * states):
                allowed[index, cell] = domains.allowed[cell]
    return allowed
