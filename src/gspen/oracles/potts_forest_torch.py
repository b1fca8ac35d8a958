"""Exact inference on a Potts forest in plain torch, with all nodes of one depth at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.oracles import potts_edges
from gspen.oracles.contract import Marginals, Problem, Vertex
from gspen.oracles.logspace import level, soften
from gspen.oracles.union import Union


class _Layer(NamedTuple):
    """The nodes of one depth below the roots."""

    parents: Tensor  # each one's place in the layer above
    edges: Tensor
    weights: Tensor  # [B or 1, n, 1]
    below: Tensor  # each one's scores plus its children's messages
    message: Tensor  # to its parent


class _Ascent(NamedTuple):
    """What the way up leaves for the way down."""

    roots: Tensor  # their scores plus their children's messages
    layers: list[_Layer]  # from the top
    shifts: list[Tensor]  # what was levelled off in each layer
    places: Tensor  # of each node, when the roots and the layers are joined


def _ascend(union: Union, reply: Callable[[Tensor, Tensor], Tensor]) -> _Ascent:
    """Send `reply(weights, scores)` from each node to its parent, deepest first."""
    tree = union.topology.tree[::-1].copy()
    sizes = np.bincount(tree[:, 4]).tolist()
    columns = torch.from_numpy(tree).to(union.unary.device).unbind(1)
    places = columns[0].argsort()
    parents, edges = places[columns[1]].split(sizes), columns[2].split(sizes)
    firsts = np.cumsum([0, *sizes]).tolist()
    weights = union.pairwise.expand(-1, len(union.topology.ends) // 2)
    if union.edge_mask is not None:
        weights = torch.where(union.edge_mask, weights, 0)

    below = list(union.unary[:, columns[0]].split(sizes, 1))
    layers = []
    shifts = []
    for depth in range(len(sizes) - 1, 0, -1):
        scores, shift = level(below[depth])
        layer_weights = weights[:, edges[depth], None]
        message, peak = level(reply(layer_weights, scores))
        above = parents[depth] - firsts[depth - 1]
        below[depth - 1] = below[depth - 1].index_add(1, above, message)
        layers.append(_Layer(above, edges[depth], layer_weights, scores, message))
        shifts.append(shift + peak)
    return _Ascent(below[0], layers[::-1], shifts[::-1], places)


@torch.no_grad()
def best(problem: Problem) -> Vertex:
    """Return the best labelling, by max-product."""
    union = Union(problem)
    ascent = _ascend(union, potts_edges.best_reply)
    by_depth = [ascent.roots.argmax(2)]
    for layer in ascent.layers:
        above = by_depth[-1][:, layer.parents]
        edge_scores = potts_edges.given(layer.weights, above, layer.below.shape[2])
        by_depth.append((layer.below + edge_scores).argmax(2))
    labels = union.split(torch.cat(by_depth, 1)[:, ascent.places])
    return Vertex(labels, potts_edges.score(problem, labels).to(problem.unary.dtype))


def marginals(problem: Problem, temperature: float, edges: bool = False) -> Marginals:
    """Return the marginals, by sum-product. Of the edge beliefs they hold only `same`."""
    polytope = problem.polytope
    union = Union(problem)
    warmth = problem.unary.new_full((1,), temperature)
    ascent = _ascend(union, lambda weights, far: potts_edges.soft_reply(weights, far, warmth))
    totals = [level(ascent.roots)[0]]
    same = union.unary.new_zeros(len(union.unary), len(union.topology.ends) // 2)
    for layer in ascent.layers:
        above = totals[-1][:, layer.parents]
        cavity = level((above - layer.message).where(above > -math.inf, -math.inf))[0]
        totals.append(level(layer.below + potts_edges.soft_reply(layer.weights, cavity, warmth))[0])
        in_layer = potts_edges.soft_edge(layer.weights, layer.below, cavity, warmth)[1]
        same.index_copy_(1, layer.edges, in_layer)

    def by_node(parts: list[Tensor]) -> Tensor:
        return union.split(torch.cat(parts, 1)[:, ascent.places])

    value = by_node([soften(ascent.roots, temperature)[1], *ascent.shifts]).sum(1)
    value = (value + potts_edges.constants(problem)).to(value.dtype)
    log_unary = soften(by_node(totals), temperature)[0]
    same = union.split(same)
    same = same if polytope.edge_mask is None else same.where(polytope.edge_mask, 0)
    return Marginals(value, polytope.blank_nodes(log_unary.exp()), None, None, log_unary, same)
