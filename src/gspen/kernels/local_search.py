"""The loops of `gspen.solvers.local_search`, which states the algorithm.

A move gives one node another state. An example's moves are rows of (node, state), and the rows
that it does not need hold node -1.
"""

import numpy as np

from gspen.kernels.runtime import Array, kernel, routine, subroutine

Tables = tuple[Array, Array, Array, Array, Array, Array, Array]
"""unary, pairwise, mask and edge_mask, and then the graphs' starts, ends and node at each end.

The last three have a row per example, or one for all.
"""

Model = tuple[Array, Array, Array, Array]
"""What a set of moves gains: a quadratic, plus the least of some planes.

They are each move's gain, each pair's interaction, the planes' intercepts, and their slopes
`[moves, planes]`.
"""

Limits = tuple[Array, Array, Array, Array]
"""The counts at some labels, or empty arrays if there are none.

Cell j, node · K + state, is in the counts `rows[starts[j]:starts[j + 1]]`. After `starts` and
`rows` come how far each count's total may fall and rise, `[B, C]`.
"""

Room = tuple[Array, Array, Array]
"""How each move changes the counts that any move does, and how far those may fall and rise."""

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
def _next_allowed(scores: Array, state: int) -> int:
    while scores[state] == -np.inf:
        state = (state + 1) % len(scores)
    return state


@routine
def _edge_score(tables: Tables, example: int, end: int, state: int, far_state: int) -> float:
    """The score of the edge at `end`, with this end in `state` and the other in `far_state`."""
    _, pairwise, _, edge_mask, _, _, _ = tables
    edge = end >> 1
    if not _is_present(edge_mask, example, edge):
        return 0.0
    row = example if pairwise.shape[0] > 1 else 0
    column = edge if pairwise.shape[1] > 1 else 0
    if pairwise.shape[2] == 1:  # A Potts weight
        return pairwise[row, column, 0, 0] if state == far_state else 0.0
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
    unary = tables[0]
    row = min(example, len(tables[4]) - 1)
    starts, ends, node_at = tables[4][row], tables[5][row], tables[6][row]
    gain = np.float64(unary[example, node, state]) - unary[example, node, labels[node]]
    for place in range(starts[node], starts[node + 1]):
        end = ends[place]
        gain += _edge_gain(tables, example, end, labels[node], state, labels[node_at[end ^ 1]])
    return gain


@routine
def _interaction(tables: Tables, example: int, labels: Array, first: Array, second: Array) -> float:
    """What two moves add to the tables' score together, beyond what each adds alone."""
    row = min(example, len(tables[4]) - 1)
    starts, ends, node_at = tables[4][row], tables[5][row], tables[6][row]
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
    unary, _, mask, _, _, _, _ = tables
    scores = np.empty(energies.shape)
    for index in range(len(labellings)):
        for example in range(len(unary)):
            labels, total = labellings[index, example], np.float64(energies[index, example])
            for node in range(len(labels)):
                if _is_present(mask, example, node):
                    total += unary[example, node, labels[node]]
            node_at = tables[6][min(example, len(tables[6]) - 1)]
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
def constant(tables: Tables, limit: int) -> Array:
    """For each of the first `limit` states, the labelling `[B, N]` that has it wherever it may."""
    unary, _, mask, _, _, _, _ = tables
    batch, nodes, states = unary.shape
    labellings = np.zeros((min(states, limit), batch, nodes), np.int64)
    for state in range(len(labellings)):
        for example in range(batch):
            for node in range(nodes):
                if _is_present(mask, example, node):
                    labellings[state, example, node] = _next_allowed(unary[example, node], state)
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
                    labellings[index, example, node] = _next_allowed(unary[example, node], state)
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


@subroutine
def _in_turns(order: Array, moves: Array, labels: Array, starts: Array, states: int) -> Array:
    """Merge the moves that leave more counts than they enter with the rest, keeping each order."""
    turns, served = np.empty(len(order)), np.zeros(2)
    for place, move in enumerate(order):
        node = moves[move, 0]
        old, new = node * states + labels[node], node * states + moves[move, 1]
        leaves = int(starts[new + 1] - starts[new] < starts[old + 1] - starts[old])
        served[leaves] += 1
        turns[place] = served[leaves]
    return order[np.argsort(turns, kind="mergesort")]


@kernel
def choose_moves(
    gradient: Tables, beliefs: Array, labels: Array, limits: Limits, count: int
) -> Array:
    """Up to `count` moves per example, `[B, count, 2]`.

    If there are more, the plausible ones come first, and then those that lose least under
    `gradient`. Moves out of counts take turns with the others, to make room for them.
    """
    unary, _, mask, _, _, _, _ = gradient
    batch, nodes, states = unary.shape
    chosen = np.full((batch, count, 2), -1)
    moves, losses = np.empty((nodes * states, 2), np.int64), np.empty(nodes * states)
    plausible = np.empty(nodes * states, np.bool_)
    for example in range(batch):
        num_allowed = 0
        for node in range(nodes):
            for state in range(states * _is_present(mask, example, node)):
                if state != labels[example, node] and unary[example, node, state] > -np.inf:
                    moves[num_allowed, 0], moves[num_allowed, 1] = node, state
                    num_allowed += 1
        order = np.arange(num_allowed)
        if num_allowed > count:
            for index in range(num_allowed):
                node, state = moves[index, 0], moves[index, 1]
                losses[index] = -_move_gain(gradient, example, labels[example], node, state)
                plausible[index] = beliefs[example, node, state] > _PLAUSIBLE
            order = np.argsort(losses[:num_allowed], kind="mergesort")
            order = np.concatenate((order[plausible[order]], order[~plausible[order]]))
            if len(limits[0]):
                order = _in_turns(order, moves, labels[example], limits[0], states)
        for place, move in enumerate(order[:count]):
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
def _toggle(move: int, taken: int, model: Model) -> int:
    """Take or undo a move, and return the new set. The model is changed to start from that set."""
    gains, interactions, intercepts, slopes = model
    sign = -1 if taken >> move & 1 else 1
    for other in range(len(gains)):
        gains[other] += sign * interactions[move, other] * (1 - 2 * (taken >> other & 1))
    gains[move] = -gains[move]
    for plane in range(len(intercepts)):
        intercepts[plane] += slopes[move, plane]
        slopes[move, plane] = -slopes[move, plane]
    return taken ^ 1 << move


@routine
def _lowest_plane(model: Model, move: int, rival: int) -> float:
    """The least of the planes once `move`, and `rival` unless it is -1, are toggled."""
    _, _, intercepts, slopes = model
    lowest = np.inf if len(intercepts) else 0.0
    for plane in range(len(intercepts)):
        change = slopes[move, plane] + (slopes[rival, plane] if rival >= 0 else 0.0)
        lowest = min(lowest, intercepts[plane] + change)
    return lowest


@subroutine
def _room(limits: Limits, example: int, labels: Array, moves: Array, states: int) -> Room:
    """Gather the counts that an example's moves change."""
    starts, rows, may_fall, may_rise = limits
    columns, width = np.full(may_fall.shape[1], -1), 0
    changes = np.zeros((len(moves), len(columns)), np.int64)
    falls, rises = np.empty_like(columns), np.empty_like(columns)
    for move in range(len(moves) if len(starts) else 0):
        node = moves[move, 0]
        for state, change in ((labels[node], -1), (moves[move, 1], 1)):
            for row in rows[starts[node * states + state] : starts[node * states + state + 1]]:
                if columns[row] < 0:
                    falls[width], rises[width] = may_fall[example, row], may_rise[example, row]
                    columns[row], width = width, width + 1
                changes[move, columns[row]] += change
    return changes, falls[:width], rises[:width]


@routine
def _violation(room: Room, shifts: Array, move: int, sign: int, rival: int) -> int:
    """How far the counts are broken once `move` is taken (1) or undone (-1), and `rival` undone."""
    changes, may_fall, may_rise = room
    total = 0
    for column in range(len(shifts)):
        shift = shifts[column] + sign * changes[move, column]
        shift -= changes[rival, column] if rival >= 0 else 0
        total += max(shift - may_rise[column], -shift - may_fall[column], 0)
    return total


@kernel
def _tabu_search(
    nodes: Array, start: Model, room: Room, limit: int, sets: Array, set_gains: Array
) -> None:
    """Maximise a model over sets of at most `limit` moves, by tabu search (Glover 1989).

    Each step takes or undoes the best move at a node that has not changed lately. `sets[i]` keeps
    the best set of more than 2^(i − 1) and at most 2^i moves, as a bit mask, and `set_gains[i]`
    its gain. The search may pass through sets that break counts, at a price.
    """
    model = start[0].copy(), start[1], start[2].copy(), start[3].copy()
    gains, count = model[0], len(nodes)
    free_at = np.zeros(count, np.int64)  # the first step at which each move's node may change
    rivals = np.full(count, -1)  # another move that is taken at the same node, and must be undone
    taken, size, quadratic, record = 0, 0, 0.0, 0.0
    shifts, price = np.zeros(len(room[1]), np.int64), 1e-30
    for other in range(count if len(shifts) else 0):
        if gains[other] > _PENALTY / 2:
            price = max(price, abs(gains[other] + _lowest_plane(model, other, -1)))
    for step in range(_TABU_STEPS_PER_MOVE * limit):
        move, total, is_legal = -1, -np.inf, True
        for other in range(count):
            rival = rivals[other]
            if size < limit or taken >> other & 1 or rival >= 0:
                after = quadratic + gains[other] + (gains[rival] if rival >= 0 else 0.0)
                after += _lowest_plane(model, other, rival)
                if after <= total:
                    continue
                violation = _violation(room, shifts, other, 1 - 2 * (taken >> other & 1), rival)
                after -= price * violation
                is_record = violation == 0 and after > record + 1e-9
                if after > total and (free_at[other] <= step or is_record):
                    move, total, is_legal = other, after, violation == 0
        if move < 0:
            continue
        for toggled in (rivals[move], move):
            if toggled >= 0:
                quadratic += gains[toggled]
                taken = _toggle(toggled, taken, model)
                sign = 1 if taken >> toggled & 1 else -1
                size += sign
                for column in range(len(shifts)):
                    shifts[column] += sign * room[0][toggled, column]
        record = max(record, total) if is_legal else record

        # A tenure that keeps changing breaks cycles. Once, every node changes, to cross a valley.
        tenure = 2 + _scrambled(step) % (limit // 2 + 1)
        until = 4 * count if step // count == 3 and limit == count else step + tenure
        for other in range(count):
            if nodes[other] == nodes[move]:
                free_at[other] = until
                rivals[other] = move if taken >> move & 1 and other != move else -1
        group = _size_group(size)
        if size and is_legal and total > set_gains[group]:
            sets[group], set_gains[group] = taken, total


@kernel
def _add_quadratic(nodes: Array, energies: Array, slopes: Array, model: Model) -> None:
    """Add the quadratic that has the energy's gain for each move, and its slopes after each."""
    gains, interactions, _, _ = model
    slopes_here = np.empty(len(nodes))
    for move in range(len(nodes)):
        gain = np.float64(energies[1 + move]) - energies[0]
        gains[move] += gain if np.isfinite(gain) else _PENALTY
        # As a parabola has it. The gradient at the labels misleads where they lie on a kink.
        slopes_here[move] = 2 * gain - slopes[1 + move, move]
        for other in range(move):
            bend = slopes[1 + move, other] - slopes_here[other]
            bend += slopes[1 + other, move] - slopes_here[move]
            if nodes[other] != nodes[move] and np.isfinite(bend):
                interactions[move, other] += bend / 2
                interactions[other, move] += bend / 2


@kernel
def _tangent_planes(count: int, energies: Array, slopes: Array) -> tuple[Array, Array]:
    """The energy's distinct tangents, at the labels and after each move (Kelley 1960)."""
    intercepts, columns, num_planes = np.empty(count + 1), np.empty((count, count + 1)), 0
    for point in range(count + 1):
        intercept = np.float64(energies[point]) - energies[0]
        intercept -= slopes[point, point - 1] if point else 0.0
        is_new = np.isfinite(intercept + slopes[point].sum())
        for earlier in range(num_planes):
            distance = 0.0
            for move in range(count):
                distance += abs(columns[move, earlier] - slopes[point, move])
            is_new = is_new and distance > 0
        if is_new:
            intercepts[num_planes] = intercept
            for move in range(count):
                columns[move, num_planes] = slopes[point, move]
            num_planes += 1
    return intercepts[:num_planes].copy(), columns[:, :num_planes].copy()


@kernel
def propose(
    tables: Tables,
    limits: Limits,
    labels: Array,
    moves: Array,
    energies: Array,
    slopes: Array,
    by_tangents: bool,
) -> tuple[Array, Array]:
    """The best labellings `[C, B, N]` under a model of the energy, and the gains it predicts.

    `energies` `[1 + moves, B]` and `slopes` `[1 + moves, B, moves]` are the energy's at
    `neighbours(labels, moves)`. The model is a quadratic, or the least of the tangents at those
    labellings. Proposal i takes at most 2^i moves.
    """
    (batch, nodes), groups = labels.shape, _size_group(moves.shape[1]) + 1
    proposals, predicted = np.empty((groups, batch, nodes), np.int64), np.zeros((groups, batch))
    for example in range(batch):
        listed, count = moves[example], 0
        while count < len(listed) and listed[count, 0] >= 0:
            count += 1
        moved = listed[:count, 0].copy()
        gains, interactions = np.empty(count), np.zeros((count, count))
        for move in range(count):
            gains[move] = _move_gain(tables, example, labels[example], moved[move], listed[move, 1])
            for other in range(move):
                joint = _interaction(tables, example, labels[example], listed[move], listed[other])
                interactions[move, other] = interactions[other, move] = joint
        if by_tangents:
            intercepts, columns = _tangent_planes(count, energies[:, example], slopes[:, example])
            model = gains, interactions, intercepts, columns
        else:
            model = gains, interactions, np.empty(0), np.empty((count, 0))
            _add_quadratic(moved, energies[:, example], slopes[:, example], model)

        # A model is best near `labels`, so the small sets get searches of their own.
        sets, set_gains = np.zeros(groups, np.int64), np.full(groups, _PENALTY / 2)
        room = _room(limits, example, labels[example], listed[:count], tables[0].shape[2])
        for limit in (min(2, count), min(4, count), count):
            _tabu_search(moved, model, room, limit, sets, set_gains)
        for group in range(groups):
            for node in range(nodes):
                proposals[group, example, node] = labels[example, node]
            for move in range(count):
                if sets[group] >> move & 1:
                    proposals[group, example, moved[move]] = listed[move, 1]
                    predicted[group, example] = set_gains[group]
    return proposals, predicted
