"""Seeded random inputs for inference."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

import gspen
from gspen import Graph

SHARINGS = ("BEKK", "EKK", "KK")
"""The shapes that pairwise scores may have."""

TREE = Graph(5, [(1, 0), (1, 2), (3, 1), (3, 4)])
"""Has a branch, and edges that point both towards and away from any root."""

HOUSE = Graph(5, [(1, 0), (1, 2), (3, 1), (3, 4), (4, 2), (0, 2)])
"""A triangle and a square that share an edge."""


@dataclass(frozen=True)
class Case:
    graph: Graph
    unary: torch.Tensor
    pairwise: torch.Tensor | None = None
    mask: torch.Tensor | None = None
    edge_mask: torch.Tensor | None = None

    @property
    def scores(self):
        return tuple(table for table in (self.unary, self.pairwise) if table is not None)

    @property
    def present(self):
        """Which nodes `[B, N]` and edges `[B, E]` take part."""
        everywhere = torch.ones(self.unary.shape[:2], dtype=torch.bool)
        nodes = everywhere if self.mask is None else self.mask
        edges = nodes[:, self.graph.edges].all(2)
        return nodes, edges if self.edge_mask is None else edges & self.edge_mask

    @property
    def tables(self):
        """The pairwise scores as `[B, E, K, K]`."""
        batch, _, states = self.unary.shape
        shared = self.unary.new_zeros(()) if self.pairwise is None else self.pairwise
        return shared.expand(batch, self.graph.num_edges, states, states)

    def scored(self, unary, pairwise=None):
        return replace(self, unary=unary, pairwise=pairwise)

    def map(self, function):
        return self.scored(*map(function, self.scores))

    def to(self, dtype):
        return self.map(lambda table: table.to(dtype))

    def tracked(self):
        return self.map(lambda table: table.detach().clone().requires_grad_())

    def __getitem__(self, rows):
        shared = self.pairwise is None or self.pairwise.ndim < 4
        masks = (None if mask is None else mask[rows] for mask in (self.mask, self.edge_mask))
        pairwise = self.pairwise if shared else self.pairwise[rows]
        return Case(self.graph, self.unary[rows], pairwise, *masks)

    def infer(self, **options):
        masks = {"mask": self.mask, "edge_mask": self.edge_mask}
        return gspen.infer(self.graph, self.unary, self.pairwise, **masks, **options)

    def loss(self, labels, reduction="none", context=None, **options):
        layer = gspen.GSPEN(self.graph, **options)
        extra = {"edge_mask": self.edge_mask, "context": context}
        return layer.loss(self.unary, self.pairwise, labels, self.mask, reduction, **extra)


def random_forest(nodes, seed):
    """Mostly connected, with nodes, edges and the ends of each edge in random order."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(nodes)
    joined = [node for node in range(1, nodes) if node == 1 or rng.random() < 0.85]
    edges = [rng.permutation(names[[node, rng.integers(node)]]) for node in joined]
    return Graph(nodes, rng.permutation(edges))


def ring(nodes):
    return Graph(nodes, [(node, (node + 1) % nodes) for node in range(nodes)])


def random_cyclic(nodes, seed):
    """A triangle, and each further node joined to up to two earlier ones, all in random order."""
    rng = np.random.default_rng(seed)
    names, pairs = rng.permutation(nodes), [(0, 1), (1, 2), (2, 0)]
    for node in range(3, nodes):
        pairs += [(node, other) for other in rng.permutation(node)[: rng.choice([0, 1, 1, 2])]]
    return Graph(nodes, rng.permutation([rng.permutation(names[[*pair]]) for pair in pairs]))


def random_case(
    graph=TREE, states=3, *, seed=0, batch=3, sharing="BEKK", scale=1.0, masks=False, forbid=False
):
    """Normal scores in float64. `masks` hides NaN; `forbid` adds -inf, but leaves a way through."""
    generator = torch.Generator().manual_seed(seed)

    def chance(shape, probability):
        return torch.rand(shape, generator=generator) < probability

    nodes, edges = graph.num_nodes, graph.num_edges
    unary, pairwise = (
        scale * torch.randn(shape, generator=generator).double()
        for shape in ((batch, nodes, states), (batch, edges, states, states)[-len(sharing) :])
    )
    if forbid:
        spared = seed % states
        for table, safe in ((unary, (..., spared)), (pairwise, (..., spared, spared))):
            forbidden = chance(table.shape, 0.3)
            forbidden[safe] = False
            table[forbidden] = -math.inf
    if not masks:
        return Case(graph, unary, pairwise)
    case = Case(graph, unary, pairwise, chance((batch, nodes), 0.8), chance((batch, edges), 0.8))
    unary[~case.present[0]] = math.nan
    if sharing == "BEKK":
        pairwise[~case.present[1]] = math.nan
    return case


def noise_like(tensor, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tensor.shape, generator=generator).to(tensor.dtype)


def randomised(module, scale=0.3):
    """The module in float64, with random parameters."""
    with torch.no_grad():
        for seed, parameter in enumerate(module.double().parameters()):
            parameter.copy_(scale * noise_like(parameter, seed))
    return module


def gradients(output, inputs):
    """Of the output's sum; zero where it does not depend on an input."""
    return torch.autograd.grad(output.sum(), list(inputs), materialize_grads=True)


def assert_close(found, expected, tol=1e-9):
    """Within `tol`, absolute plus relative, whatever the types. NaN equals nothing."""
    torch.testing.assert_close(found, expected, atol=tol, rtol=tol, check_dtype=False)
