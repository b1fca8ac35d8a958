"""Exact inference on a forest in plain torch, with all nodes of one depth at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.oracles.contract import Marginals, Problem, Vertex
from gspen.oracles.logspace import level, soften
from gspen.oracles.union import Union


class _Layer(NamedTuple):
    """The nodes of one depth below the roots."""

    parents: Tensor  # each one's place in the layer above
    edges: Tensor
    flipped: Tensor  # [n, 1, 1]
    reduced: Tensor  # what eliminating the layer left for the way down


def _ascend(
    union: Union, eliminate: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor, list[_Layer], Tensor]:
    """Eliminate the nodes, deepest first.

    `eliminate` reduces scores `[B, n, child, parent]` over the child, and returns what the way down
    needs, and the message. The result is the value, what the roots left, the other layers from the
    top, and each node's place when the layers are joined in that order.
    """
    unary = union.unary
    pairwise = union.pairwise
    tree = union.topology.tree[::-1].copy()
    sizes = np.bincount(tree[:, 4]).tolist()
    nodes, parents, edges, flipped, _ = torch.from_numpy(tree).to(unary.device).unbind(1)
    places = nodes.argsort()
    below = list(unary[:, nodes].split(sizes, 1))
    edge_tables = pairwise[:, edges].split(sizes, 1) if pairwise.shape[1] > 1 else None

    shifts = []
    layers = []
    stop = len(nodes)
    for depth in range(len(sizes) - 1, 0, -1):
        rows = slice(stop - sizes[depth], stop)
        stop = stop - sizes[depth]
        tables = pairwise if edge_tables is None else edge_tables[depth]
        turn = flipped[rows, None, None] == 1
        tables = torch.where(turn, tables.mT, tables)
        if union.edge_mask is not None:
            tables = torch.where(union.edge_mask[:, edges[rows], None, None], tables, 0)
        scores, shift = level(below[depth])
        reduced, message = eliminate(tables + scores[..., None])
        message, peak = level(message)
        above = places[parents[rows]] - (stop - sizes[depth - 1])
        below[depth - 1] = below[depth - 1].index_add(1, above, message)
        shifts.append(shift + peak)
        layers.append(_Layer(above, edges[rows], turn, reduced))
    roots, totals = eliminate(below[0][..., None])
    by_node = torch.cat([totals[..., 0], *reversed(shifts)], 1)[:, places]
    value = union.split(by_node).sum(1)  # A running sum would drift.
    return value, roots[..., 0], layers[::-1], places


@torch.no_grad()
def best(problem: Problem) -> Vertex:
    """Return the best labelling, by max-product."""
    union = Union(problem)
    value, roots, layers, places = _ascend(union, lambda scores: (scores.argmax(2), scores.amax(2)))
    labels = [roots]
    for layer in layers:
        labels.append(layer.reduced.gather(2, labels[-1][:, layer.parents, None])[..., 0])
    return Vertex(union.split(torch.cat(labels, 1)[:, places]), value)


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals, by sum-product."""
    polytope = problem.polytope
    union = Union(problem)
    batch, _, states = union.unary.shape
    value, roots, layers, places = _ascend(union, lambda scores: soften(scores, temperature, 2))
    log_beliefs = [roots]
    joints = [roots.new_zeros(batch, 0, states, states)]
    for layer in layers:
        joint = layer.reduced + log_beliefs[-1][:, layer.parents, None, :]
        log_beliefs.append(soften(soften(joint, 1.0)[1], 1.0)[0])
        if edges:
            joints.append(torch.where(layer.flipped, joint.mT, joint).exp())
    log_unary = union.split(torch.cat(log_beliefs, 1)[:, places])
    pairwise = None
    if edges:
        order = torch.cat([places[:0], *(layer.edges for layer in layers)])
        zeros = roots.new_zeros(batch, len(union.topology.ends) // 2, states, states)
        pairwise = zeros.index_copy(1, order, torch.cat(joints, 1))
        pairwise = polytope.blank_edges(union.split(pairwise))
    return Marginals(value, polytope.blank_nodes(log_unary.exp()), pairwise, log_unary=log_unary)
