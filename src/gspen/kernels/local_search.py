"""The loops of `gspen.solvers.local_search`, which states the algorithm.

A move gives one node another state. An example's moves are rows of (node, state), and the rows
that it does not need hold node -1.
"""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine

Tables = tuple[Array, Array, Array, Array, Array, Array, Array]
"""unary, pairwise, mask and edge_mask, and then the graph's starts, ends and node at each end."""

_PENALTY = -1e9
"""Stands for -inf while moves are combined: two illegal moves may be legal together."""

_PLAUSIBLE = 0.05  # A belief above this puts a move ahead of all moves with less.
_TABU_STEPS_PER_MOVE = 8


@routine
def _scrambled(number: int) -> int:
    """A number that looks random, and is the same on every run."""
    mixed = (number + 1) * 2654435761 & 0xFFFFFFFF
    return ((mixed ^ mixed >> 15) * 1103515245 & 0xFFFFFFFF) >> 16


@routine
def _is_present(mask: Array, example: int, index: int) -> bool:
    return mask.size == 0 or mask[example, index] != 0


@routine
def _edge_score(tables: Tables, example: int, end: int, state: int, far_state: int) -> float:
    """The score of the edge at `end`, with this end in `state` and the other in `far_state`."""
    _, pairwise, _, edge_mask, _, _, _ = tables
    edge = end >> 1
    if not _is_present(edge_mask, example, edge):
        return 0.0
    row = example if pairwise.shape[0] > 1 else 0
    column = edge if pairwise.shape[1] > 1 else 0
    if end & 1:
        return pairwise[row, column, far_state, state]
    return pairwise[row, column, state, far_state]


@routine
def _edge_gain(tables: Tables, example: int, end: int, old: int, new: int, far_state: int) -> float:
    before = _edge_score(tables, example, end, old, far_state)
    after = _edge_score(tables, example, end, new, far_state)
    return (after if after > -np.inf else _PENALTY) - (before if before > -np.inf else _PENALTY)


@routine
def _move_gain(tables: Tables, example: int, labels: Array, node: int, state: int) -> float:
    """What one move adds to the tables' score."""
    unary, _, _, _, starts, ends, node_at = tables
    gain = np.float64(unary[example, node, state]) - unary[example, node, labels[node]]
    for place in range(starts[node], starts[node + 1]):
        end = ends[place]
        gain += _edge_gain(tables, example, end, labels[node], state, labels[node_at[end ^ 1]])
    return gain


@routine
def _interaction(tables: Tables, example: int, labels: Array, first: Array, second: Array) -> float:
    """What two moves add to the tables' score together, beyond what each adds alone."""
    _, _, _, _, starts, ends, node_at = tables
    node, other = first[0], second[0]
    for place in range(starts[node], starts[node + 1]):
        end = ends[place]
        if node_at[end ^ 1] == other:
            together = _edge_gain(tables, example, end, labels[node], first[1], second[1])
            alone = _edge_gain(tables, example, end, labels[node], first[1], labels[other])
            return together - alone
    return 0.0


@kernel
def add_table_scores(tables: Tables, labellings: Array, energies: Array) -> Array:
    """The scores `[C, B]` of `labellings` `[C, B, N]`, or -inf where they are not finite."""
    unary, _, mask, _, _, _, node_at = tables
    scores = np.empty(energies.shape)
    for index in range(len(labellings)):
        for example in range(len(unary)):
            labels, total = labellings[index, example], np.float64(energies[index, example])
            for node in range(len(labels)):
                if _is_present(mask, example, node):
                    total += unary[example, node, labels[node]]
            for end in range(0, len(node_at), 2):
                states = labels[node_at[end]], labels[node_at[end + 1]]
                total += _edge_score(tables, example, end, *states)
            scores[index, example] = total if np.isfinite(total) else -np.inf
    return scores


@kernel
def roundings(beliefs: Array) -> Array:
    """Two labellings `[2, B, N]`: each node's likeliest state, and the same under quotas.

    A state's quota is its expected number of nodes, and the largest beliefs are served first.
    """
    batch, nodes, states = beliefs.shape
    labellings = np.empty((2, batch, nodes), np.int64)
    for example in range(batch):
        for node in range(nodes):
            labellings[:, example, node] = beliefs[example, node].argmax()
        entries = beliefs[example].ravel()
        fractional = np.flatnonzero((entries > 0) & (entries < 1))
        quotas, served = np.zeros(states), np.zeros(nodes, np.bool_)
        for entry in fractional:
            quotas[entry % states] += entries[entry]
        for entry in fractional[np.argsort(-entries[fractional], kind="mergesort")]:
            node, state = divmod(entry, states)
            if not served[node] and quotas[state] >= 0.5:
                labellings[1, example, node], served[node] = state, True
                quotas[state] -= 1
    return labellings


@kernel
def scattered(tables: Tables, count: int) -> Array:
    """Labellings `[count, B, N]` that lie far apart. Each node takes each allowed state in turn."""
    unary, _, mask, _, _, _, _ = tables
    batch, nodes, states = unary.shape
    labellings = np.zeros((count, batch, nodes), np.int64)
    for index in range(count):
        for example in range(batch):
            for node in range(nodes):
                if _is_present(mask, example, node):
                    state = (index + _scrambled(node * count + index // states)) % states
                    while unary[example, node, state] == -np.inf:
                        state = (state + 1) % states
                    labellings[index, example, node] = state
    return labellings


@kernel
def climb(tables: Tables, labellings: Array, gradients: Array) -> None:
    """Give each node in turn its best state under the tables plus `gradients` `[C, B, N, K]`."""
    unary, _, mask, _, _, _, _ = tables
    batch, nodes, states = unary.shape
    for index in range(len(labellings)):
        for example in range(batch):
            labels, gradient = labellings[index, example], gradients[index, example]
            for node in range(nodes):
                best, record = labels[node], 0.0
                for state in range(states * _is_present(mask, example, node)):
                    if state != labels[node]:
                        gain = _move_gain(tables, example, labels, node, state)
                        gain += gradient[node, state] - gradient[node, labels[node]]
                        if gain > record:
                            best, record = state, gain
                labels[node] = best


@kernel
def choose_moves(gradient: Tables, beliefs: Array, labels: Array, count: int) -> Array:
    """Up to `count` moves per example, `[B, count, 2]`.

    If there are more, the plausible ones come first, and then those that lose least under
    `gradient`.
    """
    unary, _, mask, _, _, _, _ = gradient
    batch, nodes, states = unary.shape
    chosen = np.full((batch, count, 2), -1)
    moves, losses = np.empty((nodes * states, 2), np.int64), np.empty(nodes * states)
    plausible = np.empty(nodes * states, np.bool_)
    for example in range(batch):
        found = 0
        for node in range(nodes):
            for state in range(states * _is_present(mask, example, node)):
                if state != labels[example, node] and unary[example, node, state] > -np.inf:
                    moves[found, 0], moves[found, 1] = node, state
                    found += 1
        order = np.arange(found)
        if found > count:
            for index in range(found):
                node, state = moves[index, 0], moves[index, 1]
                losses[index] = -_move_gain(gradient, example, labels[example], node, state)
                plausible[index] = beliefs[example, node, state] > _PLAUSIBLE
            order = np.argsort(losses[:found], kind="mergesort")
            order = np.concatenate((order[plausible[order]], order[~plausible[order]]))[:count]
        for place, move in enumerate(order):
            chosen[example, place, 0], chosen[example, place, 1] = moves[move, 0], moves[move, 1]
    return chosen


@kernel
def neighbours(labels: Array, moves: Array) -> Array:
    """`labels`, and then `labels` after each one of the moves: `[1 + moves, B, N]`."""
    batch, count, _ = moves.shape
    labellings = np.empty((1 + count, batch, labels.shape[1]), np.int64)
    for index in range(1 + count):
        for example in range(batch):
            for node in range(labels.shape[1]):
                labellings[index, example, node] = labels[example, node]
            if index and moves[example, index - 1, 0] >= 0:
                node, state = moves[example, index - 1, 0], moves[example, index - 1, 1]
                labellings[index, example, node] = state
    return labellings


@kernel
def slopes_along(gradients: Array, labels: Array, moves: Array) -> Array:
    """The slope of each of `gradients` `[C, B, N, K]` along each move: `[C, B, moves]`."""
    batch, count, _ = moves.shape
    slopes = np.zeros((len(gradients), batch, count))
    for index in range(len(gradients)):
        for example in range(batch):
            for move in range(count):
                node, state = moves[example, move, 0], moves[example, move, 1]
                if node >= 0:
                    row = gradients[index, example, node]
                    slopes[index, example, move] = row[state] - row[labels[example, node]]
    return slopes


@routine
def _size_group(size: int) -> int:
    """The least i for which size ≤ 2^i."""
    group = 0
    while 1 << group < size:
        group += 1
    return group


@routine
def _toggle(move: int, taken: int, gains: Array, interactions: Array) -> int:
    """Take or undo a move, and return the new set. `gains` are those of toggling each move next."""
    sign = -1 if taken >> move & 1 else 1
    for other in range(len(gains)):
        gains[other] += sign * interactions[move, other] * (1 - 2 * (taken >> other & 1))
    gains[move] = -gains[move]
    return taken ^ 1 << move


@kernel
def _tabu_search(
    nodes: Array, gains: Array, interactions: Array, limit: int, sets: Array, set_gains: Array
) -> None:
    """Maximise a quadratic over sets of at most `limit` moves, by tabu search (Glover 1989).

    Each step takes or undoes the best move at a node that has not changed lately. `sets[i]` keeps
    the best set of more than 2^(i − 1) and at most 2^i moves, as a bit mask, and `set_gains[i]`
    its gain.
    """
    count, gains = len(gains), gains.copy()
    free_at = np.zeros(count, np.int64)  # the first step at which each move's node may change
    rival = np.full(count, -1)  # another move that is taken at the same node, and must be undone
    taken, size, total, record = 0, 0, 0.0, 0.0
    for step in range(_TABU_STEPS_PER_MOVE * limit):
        move, best = -1, -np.inf
        for other in range(count):
            gain = gains[other] + (gains[rival[other]] if rival[other] >= 0 else 0.0)
            if gain > best and (free_at[other] <= step or total + gain > record + 1e-9):
                fits = size < limit or taken >> other & 1 or rival[other] >= 0
                move, best = (other, gain) if fits else (move, best)
        if move < 0:
            continue
        if rival[move] >= 0:
            taken, size = _toggle(rival[move], taken, gains, interactions), size - 1
        taken, total = _toggle(move, taken, gains, interactions), total + best
        size, record = size + (1 if taken >> move & 1 else -1), max(record, total)

        # A tenure that keeps changing breaks cycles. Once, every node changes, to cross a valley.
        tenure = 2 + _scrambled(step) % (limit // 2 + 1)
        until = 4 * count if step // count == 3 and limit == count else step + tenure
        for other in range(count):
            if nodes[other] == nodes[move]:
                free_at[other] = until
                rival[other] = move if taken >> move & 1 and other != move else -1
        group = _size_group(size)
        if size and total > set_gains[group]:
            sets[group], set_gains[group] = taken, total


@kernel
def propose(
    tables: Tables, labels: Array, moves: Array, energies: Array, slopes: Array
) -> tuple[Array, Array]:
    """The best labellings `[C, B, N]` under a quadratic model, and the gains it predicts.

    `energies` `[1 + moves, B]` and `slopes` `[1 + moves, B, moves]` are the energy's at
    `neighbours(labels, moves)`. Proposal i takes at most 2^i moves.
    """
    (batch, nodes), groups = labels.shape, _size_group(moves.shape[1]) + 1
    proposals, predicted = np.empty((groups, batch, nodes), np.int64), np.zeros((groups, batch))
    for example in range(batch):
        own, count = moves[example], 0
        while count < len(own) and own[count, 0] >= 0:
            count += 1
        gains, interactions = np.empty(count), np.zeros((count, count))
        slopes_here = np.empty(count)
        for move in range(count):
            gain = np.float64(energies[1 + move, example]) - energies[0, example]
            # As a parabola has it. The gradient at `labels` misleads where they lie on a kink.
            slopes_here[move] = 2 * gain - slopes[1 + move, example, move]
            gains[move] = gain if np.isfinite(gain) else _PENALTY
            gains[move] += _move_gain(tables, example, labels[example], own[move, 0], own[move, 1])
            for other in range(move):
                if own[other, 0] == own[move, 0]:  # They are never taken together.
                    continue
                bend = slopes[1 + move, example, other] - slopes_here[other]
                bend += slopes[1 + other, example, move] - slopes_here[move]
                joint = _interaction(tables, example, labels[example], own[move], own[other])
                joint += bend / 2 if np.isfinite(bend) else 0.0
                interactions[move, other] = interactions[other, move] = joint

        # The model is best near `labels`, so the small sets get searches of their own.
        sets, set_gains = np.zeros(groups, np.int64), np.full(groups, _PENALTY / 2)
        for limit in (min(2, count), min(4, count), count):
            _tabu_search(own[:count, 0], gains, interactions, limit, sets, set_gains)
        for group in range(groups):
            for node in range(nodes):
                proposals[group, example, node] = labels[example, node]
            for move in range(count):
                if sets[group] >> move & 1:
                    proposals[group, example, own[move, 0]] = own[move, 1]
                    predicted[group, example] = set_gains[group]
    return proposals, predicted
