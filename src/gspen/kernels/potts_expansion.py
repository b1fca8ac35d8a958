"""Expansion moves (Boykov, Veksler and Zabih 2001): any set of nodes may take one state, α.

The best such set is a minimum cut. A node's `excess` is what it gains by taking α, and a link's
capacity is what its edge loses if only one end does. Flow carries gains to losses, and the nodes
that the remaining gains can reach take α. The paths come from a search tree that is repaired after
each one (Boykov and Kolmogorov 2004); it grows from the gains alone, as they are few.

The flows for each α are kept, and start the next move to α (Alahari, Kohli and Torr 2008).
A negative weight does not suit a cut, so each of its ends pays for what both might lose.
"""

from typing import NamedTuple

import numpy as np

from gspen.kernels.potts_layout import Model
from gspen.kernels.potts_rounding import score
from gspen.kernels.runtime import Array, routine, subkernel

MAX_CYCLES = 10
_FREE, _ROOT, _ORPHAN = -1, -2, -3
_UNLIMITED = 1e30  # As a capacity: inf less inf would be NaN.


class _Network(NamedTuple):
    """The flow problem of one move, and its search tree."""

    excess: Array
    residuals: Array  # by link
    parents: Array  # the link towards the root, or _FREE, _ROOT or _ORPHAN
    depths: Array
    stamps: Array  # the path at which the depth was last known to be right
    queue: Array  # a ring of the nodes from which the tree may grow
    is_queued: Array
    orphans: Array
    counters: Array  # the queue's head and length, and the number of paths


_HEAD, _LENGTH, _PATHS = 0, 1, 2


@routine
def _enqueue(network: _Network, node: int) -> None:
    if not network.is_queued[node]:
        place = network.counters[_HEAD] + network.counters[_LENGTH]
        network.queue[place - len(network.queue) if place >= len(network.queue) else place] = node
        network.counters[_LENGTH] += 1
        network.is_queued[node] = True


@routine
def _pose(model: Model, labels: Array, state: int, flows: Array, network: _Network) -> None:
    """Set up the move to `state`, with as much of the former `flows` as fits."""
    for node in range(len(model.splits)):
        label = labels[node]
        gain = np.float64(model.scores[node, state]) - model.scores[node, label]
        for link in range(model.starts[node], model.starts[node + 1]):
            weight = min(np.float64(model.weights[link]), _UNLIMITED)
            far_label = labels[model.neighbours[link]]
            capacity = 0.0
            if label == state:
                pass
            elif far_label == state:
                gain += weight
            elif far_label == label:
                capacity = max(weight, 0.0)
            else:
                gain += weight / 2
                capacity = max(weight / 2, 0.0)
            flow = min(max(flows[link], -capacity), capacity)
            network.residuals[link] = capacity - flow
            gain -= flow
        network.excess[node] = gain
        network.parents[node] = _ROOT if gain > 0 else _FREE
        network.depths[node] = network.stamps[node] = 0
        if gain > 0:
            _enqueue(network, node)


@routine
def _augment(model: Model, network: _Network, node: int, last: int) -> int:
    """Push flow from the root of `node` and on over its link `last`. Return the orphans' number."""
    parents, residuals = network.parents, network.residuals
    target = model.neighbours[last]
    amount = min(residuals[last], -network.excess[target])
    root = node
    while parents[root] >= 0:
        amount = min(amount, residuals[model.mirrors[parents[root]]])
        root = model.neighbours[parents[root]]
    amount = min(amount, network.excess[root])

    network.excess[target] += amount
    network.excess[root] -= amount
    residuals[last] -= amount
    residuals[model.mirrors[last]] += amount
    count = 0
    while node != root:
        link = parents[node]
        residuals[link] += amount
        residuals[model.mirrors[link]] -= amount
        if residuals[model.mirrors[link]] <= 0:
            parents[node], network.orphans[count] = _ORPHAN, node
            count += 1
        node = model.neighbours[link]
    if network.excess[root] <= 0:
        parents[root], network.orphans[count] = _ORPHAN, root
        count += 1
    return count


@routine
def _depth(model: Model, network: _Network, node: int) -> int:
    """How far a node is from its root, or -1 if it has none."""
    now, depth, above = network.counters[_PATHS], 0, node
    while network.stamps[above] != now and network.parents[above] >= 0:
        above = model.neighbours[network.parents[above]]
        depth += 1
    if network.parents[above] == _ORPHAN or network.parents[above] == _FREE:
        return -1
    depth += network.depths[above]
    left = depth
    while node != above:
        network.stamps[node], network.depths[node] = now, left
        node = model.neighbours[network.parents[node]]
        left -= 1
    return depth


@routine
def _adopt(model: Model, network: _Network, count: int) -> None:
    """Give each of `count` orphans the nearest parent that has a root, or else set it free."""
    parents = network.parents
    network.counters[_PATHS] += 1
    while count:
        count -= 1
        node = network.orphans[count]
        best, nearest = _FREE, len(parents)
        for link in range(model.starts[node], model.starts[node + 1]):
            if network.residuals[model.mirrors[link]] > 0:
                depth = _depth(model, network, model.neighbours[link])
                if 0 <= depth < nearest:
                    best, nearest = link, depth
        parents[node] = best
        if best != _FREE:
            network.stamps[node], network.depths[node] = network.counters[_PATHS], nearest + 1
            continue
        for link in range(model.starts[node], model.starts[node + 1]):
            neighbour = model.neighbours[link]
            if parents[neighbour] != _FREE and network.residuals[model.mirrors[link]] > 0:
                _enqueue(network, neighbour)
            if parents[neighbour] == model.mirrors[link]:
                parents[neighbour], network.orphans[count] = _ORPHAN, neighbour
                count += 1


@routine
def _cut(model: Model, network: _Network) -> None:
    """Find the maximum flow. The nodes that are then in the tree take the new state."""
    parents, counters = network.parents, network.counters
    while counters[_LENGTH]:
        node = network.queue[counters[_HEAD]]
        counters[_HEAD] = counters[_HEAD] + 1 if counters[_HEAD] + 1 < len(parents) else 0
        counters[_LENGTH] -= 1
        network.is_queued[node] = False
        link = model.starts[node]
        while link < model.starts[node + 1] and parents[node] != _FREE:
            neighbour = model.neighbours[link]
            if network.residuals[link] > 0 and parents[neighbour] == _FREE:
                if network.excess[neighbour] < 0:
                    _adopt(model, network, _augment(model, network, node, link))
                    continue
                parents[neighbour] = model.mirrors[link]
                network.stamps[neighbour] = network.stamps[node]
                network.depths[neighbour] = network.depths[node] + 1
                _enqueue(network, neighbour)
            link += 1


@subkernel
def expand(model: Model, states: int, labels: Array, value: float) -> float:
    """Improve legal `labels`, which score `value`, until no move gains. Return their score."""
    nodes, links = len(model.splits), len(model.ends)
    counts = np.empty((6, nodes), np.int64)
    network = _Network(
        np.empty(nodes), np.empty(links), counts[0], counts[1], counts[2], counts[3],
        np.zeros(nodes, np.bool_), counts[4], np.zeros(3, np.int64),
    )  # fmt: skip
    flows, trial = np.zeros((states, links), model.weights.dtype), counts[5]
    failures = 0
    for move in range(MAX_CYCLES * states):
        state = move % states
        _pose(model, labels, state, flows[state], network)
        _cut(model, network)
        for link in range(links):
            backward = network.residuals[model.mirrors[link]]
            flows[state, link] = (backward - network.residuals[link]) / 2
        is_change = False
        for node in range(nodes):
            trial[node] = labels[node] if network.parents[node] == _FREE else state
            is_change |= trial[node] != labels[node]
        reached = score(model, trial) if is_change else value
        failures += 1
        if reached > value:
            value, failures = reached, 1
            for node in range(nodes):
                labels[node] = trial[node]
        if failures == states:
            break
    return value
