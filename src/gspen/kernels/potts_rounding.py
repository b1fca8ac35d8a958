"""From the messages of `gspen.kernels.potts_relaxation` to a labelling."""

import numpy as np

from gspen.kernels.potts_layout import Model, is_state, peak_of, place_of
from gspen.kernels.rounding import MAX_PASSES
from gspen.kernels.runtime import Array, routine, subkernel
from gspen.kernels.vector import LANES, Vector, load, splat, store, where

_FORBIDDEN = -100.0  # A few nodes that forbid a state should not rule it out for the others.


@routine
def edge_score(weight: float, is_same: bool) -> float:
    """What an edge scores, less its constant."""
    return min(weight, 0.0) if is_same else min(-weight, 0.0)


@routine
def given(model: Model, link: int, lane: int, labels: Array) -> Vector:
    """A link's scores for the states from `lane` on, under the label at its far end."""
    weight = splat(model.weights[link], model.scores)
    is_same = is_state(model, lane, labels[model.neighbours[link]])
    score = where(is_same, weight, 0.0 - weight)
    return where(score < 0.0, score, 0.0)


@subkernel
def round_off(model: Model, messages: Array, order: Array, labels: Array, room: Array) -> None:
    """Label the nodes in `order`, each by the labels before it and the messages from the rest."""
    for node in order:
        labels[node] = -1
    for node in order:
        for lane in range(0, room.shape[1], LANES):
            total = load(model.scores, (node, lane))
            for link in range(model.starts[node], model.starts[node + 1]):
                if labels[model.neighbours[link]] < 0:
                    total += load(messages, (link, lane))
                else:
                    total += given(model, link, lane, labels)
            store(room, (0, lane), total)
        labels[node] = place_of(room, 0, peak_of(room, 0))


@subkernel
def best_constant(model: Model, labels: Array, room: Array) -> None:
    """Give all nodes the state that suits them best together, wherever it is allowed."""
    for lane in range(0, room.shape[1], LANES):
        total = splat(0.0, room)
        for node in range(len(model.splits)):
            scores = load(model.scores, (node, lane))
            total += where(scores > -np.inf, scores, _FORBIDDEN)
        store(room, (0, lane), total)
    state = place_of(room, 0, peak_of(room, 0))
    for node in range(len(model.splits)):
        labels[node] = (
            state if model.scores[node, state] > -np.inf else place_of(model.scores, node, 0.0)
        )


@subkernel
def improve(model: Model, labels: Array, room: Array) -> None:
    """Give each node in turn its best state given its neighbours, until none changes."""
    due = np.empty(len(model.splits), np.bool_)
    for node in range(len(due)):
        due[node] = True
    for _ in range(MAX_PASSES):
        changed = False
        for node in range(len(due)):
            if not due[node]:
                continue
            due[node] = False
            for lane in range(0, room.shape[1], LANES):
                total = load(model.scores, (node, lane))
                for link in range(model.starts[node], model.starts[node + 1]):
                    total += given(model, link, lane, labels)
                store(room, (0, lane), total)
            peak = peak_of(room, 0)
            if peak > room[0, labels[node]]:
                labels[node] = place_of(room, 0, peak)
                changed = True
                for link in range(model.starts[node], model.starts[node + 1]):
                    due[model.neighbours[link]] = True
        if not changed:
            break


@subkernel
def score(model: Model, labels: Array) -> float:
    """What the labelling scores, in float64."""
    value = 0.0
    for node in range(len(model.splits)):
        value += model.scores[node, labels[node]]
        for link in range(model.starts[node], model.splits[node]):
            value += edge_score(model.weights[link], labels[node] == labels[model.neighbours[link]])
    return model.constant + value
