"""Hard rules between the states of nodes, each as a count."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.counts import Count, CountMatrix
from gspen.decisions.rule_list import Rule
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.kernels import rule_projection
from gspen.matrices import Doubles, Flags, Indices, chunks
from gspen.regions import UNKNOWN
from gspen.solvers.infer import infer

States = NDArray[np.integer]  # [n, nodes]; UNKNOWN where a node is open

_TOLERANCE = 1e-9  # by which expected counts may miss their bounds
_MAX_ERROR = 1e-7  # and by which they may where the kernel is cut short
_LEAST_BELIEF = 1e-15  # A rule may need a state that the model has all but ruled out.


class Rules:
    """Checks labellings, and finds the legal labellings and beliefs that are nearest to others.

    Scores and beliefs are `[n, nodes, states]`. Only the rows that break a rule reach the solver,
    and only with the nodes that the rules name.

    Args:
        listed: The rules.
        num_nodes: How many nodes there are.
        sizes: The number of states, or each node's own. The arrays are padded to the largest.

    Attributes:
        listed: The rules.
        are_pairs: Whether each is "a implies b" or "a excludes b".
        nodes: The nodes that they name, in order.
    """

    def __init__(self, listed: Sequence[Rule], num_nodes: int, sizes: int | Indices) -> None:
        self.listed = list(listed)
        self.are_pairs = all(rule.is_pair for rule in listed)
        self.num_nodes = num_nodes
        self.sizes = sizes
        self.num_states = num_states = int(np.max(sizes))
        self._exist = np.arange(num_states) < np.broadcast_to(sizes, num_nodes)[:, None]
        counts = [rule.as_count(num_states) for rule in listed]
        literals = [literal for literals, _, _ in counts for literal in literals]
        nodes, states = np.array(literals, np.intp).reshape(-1, 2).T
        self.nodes, places = np.unique(nodes, return_inverse=True)

        # The tables that it multiplies are [states · self.nodes, n].
        starts = np.cumsum([0, *(len(literals) for literals, _, _ in counts)])
        entries = np.ones(len(literals), np.float32), states * len(self.nodes) + places, starts
        self._members = sparse.csr_array(entries, (len(counts), num_states * len(self.nodes)))
        self._rules_of = sparse.csr_array(self._members.T)
        bounds = np.array([bounds for _, *bounds in counts], np.float32).reshape(-1, 2)
        self._at_least, self._at_most = bounds[:, :1], bounds[:, 1:]

    def are_kept(self, labels: States | Flags) -> Flags:
        """Return which labellings keep every rule."""
        return self._are_within_bounds(self._one_hot(labels))

    def are_kept_with(self, labels: Flags, additions: sparse.csr_array) -> Flags:
        """Return which of some sets `[n, nodes]` are legal once they join the set `[1, nodes]`.

        It is for nodes that are off or on, and takes time only by the labels that are added.
        """
        count = len(self.nodes)
        effects = self._rules_of[count:] - self._rules_of[:count]
        added = additions[:, self.nodes].multiply(~labels[:, self.nodes])
        changes = sparse.coo_array(added @ effects)
        totals = self._totals(self._one_hot(labels))
        was_broken = ((totals < self._at_least) | (totals > self._at_most))[:, 0]
        rules = changes.col
        after = totals[rules, 0] + changes.data
        is_broken = (after < self._at_least[rules, 0]) | (after > self._at_most[rules, 0])
        newly_broken = np.bincount(changes.row, 1.0 * is_broken - was_broken[rules], added.shape[0])
        return was_broken.sum() + newly_broken == 0

    def propagate(self, known: States) -> tuple[States, Flags]:
        """Return `known` with all that unit propagation decides, and which rows it refutes."""
        closed, is_refuted = known.copy(), np.zeros(len(known), bool)
        for rows in chunks(known, max(self._members.shape)):
            possible = self._one_hot(known[rows]) | (known[rows, self.nodes].T == UNKNOWN)
            possible &= self._exist[self.nodes].T[..., None]
            is_refuted[rows] = self._narrow(possible)
            states = np.where(possible.sum(0) == 1, possible.argmax(0), UNKNOWN)
            closed[rows, self.nodes] = states.T
        return closed, is_refuted

    def close(self, known: States) -> tuple[States, Flags]:
        """Return what `propagate` decides, and exactly which rows no legal labelling agrees with.

        Some labelling must be legal.
        """
        closed, is_impossible = self.propagate(known)
        for rows in chunks(known, max(self.num_nodes * self.num_states, len(self.listed))):
            doubtful = ~is_impossible[rows] & ~self.are_kept(closed[rows].clip(min=0))
            if not doubtful.any():
                continue
            # Agreement is a reward here, as a row with no legal labelling would fail the batch.
            distinct, copies = np.unique(closed[rows][doubtful], axis=0, return_inverse=True)
            nearest = self.best(1.0 * (distinct[..., None] == np.arange(self.num_states)))
            differs = ((nearest != distinct) & (distinct != UNKNOWN)).any(1)
            is_impossible[rows][doubtful] = differs[copies.ravel()]
        return closed, is_impossible

    def is_satisfiable(self, known: States) -> bool:
        """Return whether some legal labelling agrees with one row, `[1, nodes]`."""
        closed, is_refuted = self.propagate(known)
        if is_refuted[0]:
            return False
        try:
            self.best(np.zeros((1, self.num_nodes, self.num_states)), closed, time_limit=math.inf)
        except InputError:
            return False
        return True

    def best(
        self,
        scores: Doubles,
        known: States | None = None,
        *,
        exact: bool = True,
        time_limit: float = 60.0,
    ) -> Indices:
        """Return the legal labellings with the highest scores. Some must agree with `known`."""
        scores = self._given(scores, known)
        labels = scores.argmax(2)
        rows = np.flatnonzero(~self.are_kept(labels))
        if len(rows):
            named = np.ix_(rows, self.nodes)
            labels[named] = _solve(*self._among_named, scores[named], None, exact, time_limit)
        return labels

    def best_on_graph(
        self, graph: Graph, scores: Doubles, pairwise: Doubles, known: States | None = None
    ) -> Indices:
        """Return the same, where the edges have scores `[n, edges, states, states]` too."""
        return _solve(graph, self._among_all, self._given(scores, known), pairwise, True, 60.0)

    def project(self, beliefs: Doubles, known: States | None = None) -> Doubles:
        """Return the beliefs, nearest by KL divergence, that keep the rules in expectation.

        This is the projection of posterior regularisation (Ganchev et al. 2010).
        """
        rows = np.flatnonzero(~self._are_within_bounds(beliefs[:, self.nodes].T))
        if not len(rows):
            return beliefs
        scores = np.log(beliefs[rows].clip(min=_LEAST_BELIEF))
        scores = self._given(scores, None if known is None else known[rows])[:, self.nodes]
        nearest, errors = np.exp(scores, order="C"), np.empty(len(rows))
        matrix = self._matrix
        rule_projection.project(
            nearest, matrix.starts, matrix.cells, matrix.lower, matrix.upper, _TOLERANCE, errors
        )
        # The kernel is far quicker than Newton's method, but slow to end where counts are coupled.
        if (is_far := ~(errors <= _MAX_ERROR)).any():
            graph, counts = self._among_named
            unary = torch.from_numpy(scores[is_far])
            nearest[is_far] = infer(graph, unary, constraints=counts, tol=_TOLERANCE).unary.numpy()
        projected = beliefs.copy()
        projected[np.ix_(rows, self.nodes)] = nearest
        return projected

    @cached_property
    def _among_named(self) -> tuple[Graph, list[Count]]:
        """A graph of `self.nodes` alone, and the counts on it."""
        return Graph(len(self.nodes)), self._counts(np.arange(len(self.nodes)))

    @cached_property
    def _matrix(self) -> CountMatrix:
        return CountMatrix(self._among_named[1], len(self.nodes), self.num_states)

    @cached_property
    def _among_all(self) -> list[Count]:
        return self._counts(self.nodes)

    def _counts(self, numbers: Indices) -> list[Count]:
        """Return the counts, on a graph in which `self.nodes` have these numbers."""
        states, places = np.divmod(self._members.indices, len(self.nodes))
        starts = self._members.indptr
        return [
            Count(
                numbers[places[start:stop]].tolist(),
                state=states[start:stop].tolist(),
                at_least=int(at_least),
                at_most=int(at_most),
            )
            for start, stop, at_least, at_most in zip(
                starts[:-1], starts[1:], self._at_least[:, 0], self._at_most[:, 0], strict=True
            )
        ]

    def _one_hot(self, labels: States | Flags) -> Flags:
        """Return `[states, self.nodes, n]`."""
        return np.equal(labels[:, self.nodes].T, np.arange(self.num_states)[:, None, None])

    def _totals(self, table: np.ndarray) -> np.ndarray:
        """Return each rule's count `[rules, n]` in a table `[states, self.nodes, n]`."""
        return self._members @ table.reshape(self._members.shape[1], table.shape[2])

    def _are_within_bounds(self, table: np.ndarray) -> Flags:
        totals = self._totals(table)
        return (np.maximum(self._at_least - totals, totals - self._at_most) <= _TOLERANCE).all(0)

    def _narrow(self, possible: Flags) -> Flags:
        """Strike out the states that some rule denies, in place. Return the rows with none left."""
        is_refuted = np.zeros(possible.shape[2], bool)
        rows = np.arange(len(is_refuted))
        while len(rows):
            before = possible[..., rows]
            certain = before & (before.sum(0, np.int32) == 1)
            least, most = self._totals(certain), self._totals(before)
            in_full_rule = (self._rules_of @ (least >= self._at_most)).reshape(before.shape) > 0
            in_tight_rule = (self._rules_of @ (most <= self._at_least)).reshape(before.shape) > 0
            needed = before & in_tight_rule
            after = before & (certain | ~in_full_rule) & (needed.sum(0, np.int32) == needed)
            is_broken = ((least > self._at_most) | (most < self._at_least)).any(0)
            is_refuted[rows] = is_broken | ~after.any(0).all(0)
            possible[..., rows] = after
            rows = rows[(after != before).any((0, 1)) & ~is_refuted[rows]]
        return is_refuted

    def _given(self, scores: Doubles, known: States | None) -> Doubles:
        """Return the scores, with -inf for the states that are padding or not the known ones."""
        if not self._exist.all():
            scores = np.where(self._exist, scores, -np.inf)
        if known is None:
            return scores
        is_possible = (known[..., None] == np.arange(self.num_states)) | (
            known[..., None] == UNKNOWN
        )
        return np.where(is_possible, scores, -np.inf)


def _solve(
    graph: Graph,
    counts: list[Count],
    scores: Doubles,
    pairwise: Doubles | None,
    exact: bool,
    time_limit: float,
) -> Indices:
    """Return legal labellings. If `exact`, HiGHS solves the rows that are not proven the best."""
    labels = np.empty(scores.shape[:2], np.intp)
    rows = np.arange(len(scores))
    for oracle in ("auto", "ilp"):
        result = infer(
            graph,
            torch.from_numpy(scores[rows]),
            None if pairwise is None else torch.from_numpy(pairwise[rows]),
            constraints=counts,
            temperature=0,
            oracle=oracle,
            time_limit=time_limit,
        )
        labels[rows] = result.labels.numpy()
        rows = rows[result.gap.numpy() > 1e-6]
        if not exact or not len(rows):
            break
    return labels
