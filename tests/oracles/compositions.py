"""Seeded problems that combine every feature of inference, with each example also on its own."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch.nn.utils.rnn import pad_sequence

import gspen
from tests import enumeration
from tests.enumeration import Answer
from tests.problems import Case, noise_like, random_case, random_cyclic, random_forest

STATES = 3
_WEIGHTS = noise_like(torch.zeros(16, STATES, STATES).double(), seed=7)


def concave(beliefs, scores):
    """An energy of the nodes. It does not depend on the padding."""
    weights = _WEIGHTS[: beliefs.unary.shape[1], 0].to(beliefs.unary)
    return -((beliefs.unary * weights).sum((1, 2)) - 1).square() / 4


def concave_with_edges(beliefs, scores):
    weights = _WEIGHTS[: beliefs.pairwise.shape[1]].to(beliefs.unary)
    return concave(beliefs, scores) - (beliefs.pairwise * weights).sum((1, 2, 3)).square() / 8


class Limit(NamedTuple):
    """A `gspen.Count`, as plain lists."""

    nodes: list
    states: list
    at_least: int
    at_most: int


@dataclass(frozen=True)
class Composition:
    """A batch as `infer` takes it. `edge_scores` are tables or, if `is_potts`, weights."""

    graph: object
    unary: torch.Tensor
    edge_scores: torch.Tensor
    is_potts: bool
    mask: torch.Tensor | None
    edge_mask: torch.Tensor | None
    limits: tuple[Limit, ...]

    @property
    def scores(self):
        return self.unary, self.edge_scores

    def scored(self, unary, edge_scores):
        return replace(self, unary=unary, edge_scores=edge_scores)

    def map(self, function):
        return self.scored(*map(function, self.scores))

    def to(self, device):
        masks = {name: getattr(self, name) for name in ("mask", "edge_mask")}
        moved = {name: mask.to(device) for name, mask in masks.items() if mask is not None}
        return replace(self.map(lambda table: table.to(device)), **moved)

    @property
    def cases(self):
        """Each example alone, with dense tables and no padding."""
        tables = self.edge_scores
        if self.is_potts:
            tables = torch.where(torch.eye(STATES) > 0, tables[..., None, None], 0)
        cases = []
        for row in range(len(self.unary)):
            graph = self.graph[row] if isinstance(self.graph, list) else self.graph
            nodes, edges = np.s_[None, row, : graph.num_nodes], np.s_[None, row, : graph.num_edges]
            own = tables[edges] if tables.ndim == 4 else tables
            own = own[: graph.num_edges] if tables.ndim == 3 else own
            masks = () if self.mask is None else (self.mask[nodes], self.edge_mask[edges])
            cases.append(Case(graph, self.unary[nodes], own, *masks))
        return cases

    def _arguments(self):
        pairwise = gspen.Potts(self.edge_scores) if self.is_potts else self.edge_scores
        return pairwise, {"mask": self.mask, "edge_mask": self.edge_mask}

    @property
    def constraints(self):
        return [
            gspen.Count(nodes, state=states, at_least=at_least, at_most=at_most)
            for nodes, states, at_least, at_most in self.limits
        ]

    def infer(self, **options):
        pairwise, masks = self._arguments()
        counts = self.constraints
        return gspen.infer(self.graph, self.unary, pairwise, constraints=counts, **masks, **options)

    def loss(self, labels, **options):
        pairwise, masks = self._arguments()
        layer = gspen.GSPEN(self.graph, constraints=self.constraints, **options)
        return layer.loss(self.unary, pairwise, labels, reduction="none", **masks)


def random_composition(seed, *, as_list, is_potts, with_counts):
    """Whether there are masks or -inf, and what scores are shared, are left to the seed.

    Node i in state i % STATES is always legal, and nodes 0 and 1 are never masked.
    """
    rng = np.random.default_rng(seed)
    masks, forbid = rng.random(2) < 0.5
    graphs = [random_cyclic(5, seed), random_forest(4, seed), random_cyclic(3, seed)]
    graphs = graphs if as_list else [graphs[rng.choice([0, 0, 1])]] * 2
    shared_axes = rng.integers(3)
    cases = [
        random_case(graph, STATES, seed=3 * seed + row, batch=1) for row, graph in enumerate(graphs)
    ]
    if forbid:
        for case in cases:
            _forbid_some(case, is_potts, rng)
    unary, tables = (
        pad_sequence([table[0] for table in column], True, math.nan)
        for column in zip(*(case.scores for case in cases), strict=True)
    )
    edge_scores = tables[..., 0, 0].clone() if is_potts else tables
    if shared_axes == 2 or (shared_axes == 1 and as_list):  # No one example's -inf suits all.
        edge_scores = edge_scores.nan_to_num(0.5, neginf=-1)
    edge_scores = edge_scores[(0,) * shared_axes].clone()
    mask = edge_mask = None
    if masks:
        mask = torch.from_numpy(rng.random(unary.shape[:2]) < 0.8)
        mask[:, :2] = True
        edge_mask = torch.from_numpy(rng.random(tables.shape[:2]) < 0.8)
        unary[~mask] = math.nan
    limits = _random_limits(unary.shape[1], rng) if with_counts else ()
    graph = graphs if as_list else graphs[0]
    return Composition(graph, unary, edge_scores, is_potts, mask, edge_mask, limits)


def _forbid_some(case, is_potts, rng):
    nodes = torch.arange(case.graph.num_nodes)
    first, second = (case.graph.edges % STATES).T
    states, pairs = (torch.from_numpy(rng.random(table.shape) < 0.15) for table in case.scores)
    states[0, nodes, nodes % STATES] = False
    pairs[0, torch.arange(len(first)), first, second] = False
    if is_potts:
        pairs[0, :, 0, 0] = pairs[0].flatten(1)[:, :3].any(1) & (first != second)
    case.unary[states] = case.pairwise[pairs] = -math.inf


def _random_limits(nodes, rng):
    state = int(rng.integers(STATES))
    at_most = len(range(state, nodes, STATES))
    return (
        Limit(list(range(nodes)), [state] * nodes, 0, at_most),
        Limit([0, 1, 1], [0, 0, 2], 1, 1 + int(rng.integers(2))),
    )


def count_rows(case, limits):
    """For a batch of one: C, and the bounds on C·p for flat beliefs p."""
    rows = np.zeros((len(limits), case.unary.numel() + case.tables.numel()))
    for row, limit in zip(rows, limits, strict=True):
        for node, state in zip(limit.nodes, limit.states, strict=True):
            if node < case.graph.num_nodes and case.present[0][0, node]:
                row[node * STATES + state] = 1
    bounds = np.array([limit[2:] for limit in limits]).reshape(-1, 2)
    return rows, bounds[:, 0], bounds[:, 1]


def legal_scores(case, limits, energy=None):
    """For a batch of one: every labelling's score `[L]`, with -inf where it is not legal."""
    labels = enumeration.labellings(case)
    (nodes, edges), (first, second) = case.present, case.graph.edges.T
    unary = torch.eye(STATES).double()[labels] * nodes[..., None]
    pairwise = unary[:, first, :, None] * unary[:, second, None, :] * edges[..., None, None]
    vertices = Answer(None, unary, pairwise)
    rows, at_least, at_most = count_rows(case, limits)
    totals = enumeration.flatten(vertices).numpy() @ rows.T
    keeps = torch.from_numpy(((at_least <= totals) & (totals <= at_most)).all(1))
    scores = enumeration.all_scores(case)[0].where(keeps, -math.inf)
    return scores if energy is None else scores + energy(vertices, None)


def place_of(labels):
    """A labelling's row in `enumeration.labellings`."""
    return int((labels * STATES ** torch.arange(len(labels)).flip(0)).sum())


def linear_maximum(case, limits, slopes, free):
    """For a batch of one: the most of ⟨slopes, p⟩, over local beliefs that keep the counts."""
    matrix, target = enumeration.constraints(case)
    rows, at_least, at_most = count_rows(case, limits)
    inequalities = np.r_[rows, -rows][:, free], np.r_[at_most, -at_least]
    return -optimize.linprog(-slopes[free], *inequalities, matrix[:, free], target).fun
