"""Inference from its definition, in float64. It shares no code with the library."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg, optimize
from torch.nn.functional import one_hot


class Answer(NamedTuple):
    value: torch.Tensor  # [B]
    unary: torch.Tensor  # [B, N, K]
    pairwise: torch.Tensor  # [B, E, K, K]


def labellings(case):
    """All of them, `[L, N]`."""
    _, nodes, states = case.unary.shape
    return torch.from_numpy(np.indices([states] * nodes).reshape(nodes, -1).T.copy())


def scores_of(case, labels):
    """What each example scores under each of `labels` `[L, N]`: `[B, L]`."""
    (nodes, edges), (first, second) = case.present, case.graph.edges.T
    unary = case.unary.double()[:, torch.arange(nodes.shape[1]), labels]
    pairs = case.tables.double()[:, torch.arange(len(first)), labels[:, first], labels[:, second]]
    return unary.where(nodes[:, None], 0).sum(2) + pairs.where(edges[:, None], 0).sum(2)


def score(case, labels):
    """What each example scores under its own row of `labels` `[B, N]`."""
    return scores_of(case, labels).diagonal()


def all_scores(case):
    """`[B, L]`. An absent node takes state 0 alone, so that no labelling counts twice."""
    labels = labellings(case)
    repeats = ((labels != 0) & ~case.present[0][:, None]).any(2)
    return scores_of(case, labels).masked_fill(repeats, -math.inf)


def exact(case, temperature=1.0):
    """The soft maximum over labellings and its marginals; at temperature 0, the best labelling."""
    scores, labels, states = all_scores(case), labellings(case), case.unary.shape[2]
    if temperature:
        value = temperature * (scores / temperature).logsumexp(1)
        weights = (scores / temperature).softmax(1)
    else:
        value, weights = scores.amax(1), one_hot(scores.argmax(1), len(labels)).double()

    def tally(codes, size, present):
        places = (codes + size * torch.arange(codes.shape[1])).flatten()
        shares = weights.repeat_interleave(codes.shape[1], 1)
        totals = weights.new_zeros(len(weights), codes.shape[1] * size).index_add(1, places, shares)
        return totals.view(*present.shape, size) * present[..., None]

    (nodes, edges), (first, second) = case.present, case.graph.edges.T
    pairs = tally(labels[:, first] * states + labels[:, second], states**2, edges)
    return Answer(value, tally(labels, states, nodes), pairs.unflatten(2, (states, states)))


def true_entropy(case, temperature):
    """That of the distribution over labellings, `[B]`."""
    if not temperature:
        return torch.zeros(len(case.unary), dtype=torch.float64)
    return torch.special.entr((all_scores(case) / temperature).softmax(1)).sum(1)


def expected_score(case, beliefs):
    """⟨θ, p⟩, over the entries that have any belief."""
    return sum(
        (table.where(held > 0, 0) * held).flatten(1).sum(1)
        for table, held in ((case.unary, beliefs.unary), (case.tables, beliefs.pairwise))
    )


def entropy_of(case, beliefs, entropy="tree"):
    """Σ H(pᵢ) + Σ H(pₑ) for "regions"; otherwise Σ H(pᵢ) − Σ I(pₑ)."""
    nodes = torch.special.entr(beliefs.unary).sum(2)
    edges = torch.special.entr(beliefs.pairwise).sum((2, 3))
    if entropy != "regions":
        edges = edges - nodes[:, case.graph.edges].sum(2) * case.present[1]
    return nodes.sum(1) + edges.sum(1)


def constraints(case):
    """For a batch of one: A and b, where flat beliefs with A·p = b agree and sum to 1."""
    nodes = np.arange(case.unary.numel()).reshape(case.unary.shape[1:])
    edges = nodes.size + np.arange(case.tables.numel()).reshape(case.tables.shape[1:])
    sums = [(entries, []) for entries in nodes]
    for edge in case.present[1][0].nonzero()[:, 0].tolist():
        for node, table in zip(case.graph.edges[edge], (edges[edge], edges[edge].T), strict=True):
            sums += zip(table, nodes[node], strict=True)
    rows, target = np.zeros((len(sums), nodes.size + edges.size)), np.zeros(len(sums))
    for row, (added, subtracted) in zip(rows, sums, strict=True):
        row[added], row[subtracted] = 1, -1
    target[: len(nodes)] = case.present[0][0].numpy()
    return rows, target


def local_polytope(case):
    """For a batch of one: which entries of the flat beliefs are free, and their A·p = b.

    The rows of A are orthonormal. An entry is free if some legal labelling uses it.
    """
    uniform = exact(case.map(lambda table: torch.zeros_like(table).where(~table.isinf(), table)))
    inside = flatten(uniform)[0].numpy()
    rows = constraints(case)[0]
    free = inside > 0
    matrix = linalg.orth(rows[:, free].T).T if free.any() else np.zeros((0, 0))
    return free, matrix, matrix @ inside[free]


def flatten(beliefs):
    return torch.cat([beliefs.unary.flatten(1), beliefs.pairwise.flatten(1)], 1)


def unflatten(case, value, entries):
    unary, pairwise = entries.tensor_split([case.unary[0].numel()], 1)
    return Answer(value, unary.reshape(case.unary.shape), pairwise.reshape(case.tables.shape))


def regions_optimum(case, temperature=1.0):
    """The maximum of ⟨θ, p⟩ − τ·Σ p log p over the local polytope, by SciPy.

    It solves the optimality conditions: log p = θ/τ − 1 + Aᵀλ, and A·p = b.
    """
    scores = flatten(Answer(None, case.unary, case.tables)).double().numpy() / temperature
    entries = np.zeros_like(scores)
    for example in range(len(scores)):
        free, matrix, target = local_polytope(case[example : example + 1])
        if free.any():
            entries[example, free] = _most_entropic(scores[example, free], matrix, target)
    beliefs = unflatten(case, None, torch.from_numpy(entries))
    value = expected_score(case, beliefs) + temperature * entropy_of(case, beliefs, "regions")
    return beliefs._replace(value=value)


def _most_entropic(scores, matrix, target):
    def beliefs(multipliers):
        return np.exp(scores - 1 + multipliers @ matrix)

    def residual(multipliers):
        return matrix @ beliefs(multipliers) - target

    def curvature(multipliers):
        return matrix * beliefs(multipliers) @ matrix.T

    multipliers = optimize.minimize(
        lambda multipliers: beliefs(multipliers).sum() - multipliers @ target,
        -matrix @ (scores + 1),
        jac=residual,
        hess=curvature,
        method="trust-exact",
    ).x
    for _ in range(4):  # Newton's steps take it the rest of the way to rounding error.
        multipliers -= np.linalg.solve(curvature(multipliers), residual(multipliers))
    assert np.abs(residual(multipliers)).max() < 1e-11
    return beliefs(multipliers)


def optimum(case, temperature=1.0, entropy="tree"):
    """The solution of the linear problem on a forest."""
    if entropy == "regions" and temperature:
        return regions_optimum(case, temperature)
    return exact(case, temperature)
