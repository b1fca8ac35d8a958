"""The beliefs of the default model of label sets, with the solver and the oracle in one kernel.

It takes the steps of `gspen.solvers.fixed_point` with a tolerance of 0, for the energy
`gspen.energies.labels.Cooccurrence` on a forest. A label's score is that of its being on.
"""

import numpy as np

from gspen.kernels.products import combine_rows
from gspen.kernels.runtime import Array, kernel, routine

_FIRST_RATE, _GROWTH = 0.5, 1.5
_ROUNDING = 4 * float(np.finfo(np.float32).eps)

# The rows of an iterate: the shift δ of the scores, the beliefs there, and the energy's gradient.
_SHIFT, _BELIEFS, _GRADIENT = range(3)
# The rows of a bound energy.
_LINEAR, _CENTRE = range(2)


@routine
def _sigmoid(score: float) -> float:
    return 1 / (1 + np.exp(-np.float64(score)))


@routine
def _bind(log_odds: Array, shared: Array, mixed: Array, probabilities: Array, out: Array) -> None:
    """Write the energy's linear term and its centre. `mixed` is what the other labels add."""
    total = likeliest = 0.0
    for probability in probabilities:
        total, likeliest = total + probability, max(likeliest, probability)
    for label, probability in enumerate(probabilities):
        linear = (
            mixed[label]
            + shared[0] * (min(max(log_odds[label], -15), 15) / 4 + 1)
            + shared[1] * probability
            + shared[2] * np.log(max(total - probability, 0) + 0.05)
            + shared[3] * probability / (total + 1e-3)
            + shared[4] * likeliest
            + shared[5]
        )
        out[_LINEAR, label], out[_CENTRE, label] = linear, _sigmoid(log_odds[label] + linear)


@routine
def _sum_product(
    tree: Array, lifts: Array, log_odds: Array, known: Array, tables: Array, point: Array
) -> float:
    """Write the beliefs at the point's shift, and return log Z.

    `tables[node]` gets the chance that it is on given each state of its parent. Until then it holds
    the weights of its states given the nodes below it.
    """
    log_partition = 0.0
    for node in range(len(log_odds)):
        score = log_odds[node] + point[_SHIFT, node]
        is_on = known[node] == 1 if known[node] >= 0 else score > 0
        tables[node, int(is_on)] = 1
        tables[node, 1 - is_on] = 0.0 if known[node] >= 0 else np.exp(-abs(score))
        log_partition += score * is_on
    for step in range(len(tree)):
        node, parent, edge, flipped = tree[step, 0], tree[step, 1], tree[step, 2], tree[step, 3]
        off, on = tables[node, 0], tables[node, 1]
        if parent < 0:
            log_partition += np.log(off + on)
            point[_BELIEFS, node] = on / (off + on)
            continue
        for state in range(2):
            with_off = off * lifts[edge, 2 * state if flipped else state]
            with_on = on * lifts[edge, 2 * state + 1 if flipped else state + 2]
            tables[parent, state] *= with_off + with_on
            tables[node, state] = with_on / (with_off + with_on)
        scale = tables[parent, 0] + tables[parent, 1]
        tables[parent, 0], tables[parent, 1] = tables[parent, 0] / scale, tables[parent, 1] / scale
        log_partition += np.log(scale)
    for step in range(len(tree) - 1, -1, -1):
        node, parent = tree[step, 0], tree[step, 1]
        if parent >= 0:
            on = point[_BELIEFS, parent]
            point[_BELIEFS, node] = (1 - on) * tables[node, 0] + on * tables[node, 1]
    return log_partition


@routine
def _linearise(bound: Array, coupling: Array, labels: Array, room: Array, point: Array) -> float:
    """Write the energy's gradient at the point's beliefs p, and return T(p) − ⟨δ, p⟩."""
    residual, coupled = room[0], room[1]
    for label in labels:
        residual[label] = point[_BELIEFS, label] - bound[_CENTRE, label]
    combine_rows(coupling, labels, residual, coupled)
    value = 0.0
    for label in labels:
        point[_GRADIENT, label] = bound[_LINEAR, label] + coupled[label]
        value += (bound[_LINEAR, label] - point[_SHIFT, label]) * point[_BELIEFS, label]
        value += 0.5 * residual[label] * coupled[label]
    return value


@routine
def _overshoots(trial: Array, start: Array) -> bool:
    total = 0.0
    for label in range(trial.shape[1]):
        old = start[_GRADIENT, label] - start[_SHIFT, label]
        total += (trial[_GRADIENT, label] - trial[_SHIFT, label] + 0.5 * old) * old
    return total < 0


@kernel
def beliefs(
    log_odds: Array,
    known: Array,
    tree: Array,
    lifts: Array,
    energy: tuple[Array, Array, Array],
    steps: int,
    out: Array,
) -> None:
    """Write each label's belief in being on to `out` `[B, L]`.

    `known` is 0, 1 or negative. `lifts` `[B, E, 4]` are the exponentials of the edges' scores.
    `energy` is its shared weights, its mixing matrix as it is applied, and its symmetric W.
    """
    (shared, mixing, coupling), count = energy, log_odds.shape[1]
    labels, room = np.arange(count), np.empty((2, count), np.float32)
    bound, tables = np.empty((2, count)), np.empty((count, 2))
    point, trial = np.empty((3, count)), np.empty((3, count))
    for row, scores in enumerate(log_odds):
        probabilities, mixed = room[0], room[1]
        for label in labels:
            probabilities[label] = _sigmoid(scores[label])
            point[_SHIFT, label] = point[_GRADIENT, label] = 0
        combine_rows(mixing, labels, probabilities, mixed)
        _bind(scores, shared, mixed, probabilities, bound)

        value, rate = np.nan, _FIRST_RATE
        for step in range(steps + 1):  # Step 0 visits the scores as they are.
            for label in labels:
                shift = point[_SHIFT, label]
                trial[_SHIFT, label] = shift + rate * (point[_GRADIENT, label] - shift)
            reached = _sum_product(tree, lifts[row], scores, known[row], tables, trial)
            reached += _linearise(bound, coupling, labels, room, trial)
            if step:
                noise = _ROUNDING * max(abs(value), 1)
                if reached < value - noise:
                    rate /= 2
                    continue
                if reached > value + noise:
                    rate = min(rate * _GROWTH, 1)
                elif _overshoots(trial, point):
                    rate /= 2
            point, trial, value = trial, point, reached
        for label in labels:
            out[row, label] = point[_BELIEFS, label] if np.isfinite(value) else np.nan
