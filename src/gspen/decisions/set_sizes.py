"""The likeliest label set, under a learned prior on its size.

Labels that are scored one by one know nothing of how many a set has. Where nearly every set has
one label and each label is unlikely, their likeliest set is the empty one, which is never right.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.conditional_logit import fit_conditional_logit
from gspen.graph import Graph
from gspen.matrices import Doubles, Flags, Indices
from gspen.regions import Scores
from gspen.storage.checks import check_array, require
from gspen.storage.state import Saveable, State

_RIDGE = 0.1


class SetScores(NamedTuple):
    """For each row, a set's log-probability less that of the empty set."""

    nodes: Doubles  # [n, labels]: what a label adds
    edges: Doubles  # [n, E]: what an edge adds if both of its labels are on
    pairs: Indices  # [E, 2]

    @classmethod
    def from_tables(cls, scores: Scores, graph: Graph) -> Self:
        """Return the same function of a set as these finite scores are, up to a constant."""
        unary, pairs = scores.unary.numpy(force=True).astype(float), graph.edges.numpy()
        nodes = unary[..., 1] - unary[..., 0]
        if scores.tables is None:
            return cls(nodes, nodes[:, :0], pairs[:0])
        tables = np.broadcast_to(scores.tables.numpy(force=True), (len(nodes), len(pairs), 2, 2))
        first, second = tables[..., 1, 0] - tables[..., 0, 0], tables[..., 0, 1] - tables[..., 0, 0]
        nodes += _sum_by(pairs[:, 0], first, graph.num_nodes)
        nodes += _sum_by(pairs[:, 1], second, graph.num_nodes)
        return cls(nodes, tables[..., 1, 1] - tables[..., 0, 1] - first, pairs)

    def of_sets(self, sets: Flags) -> Doubles:
        """Return the score of each row's set."""
        both_on = sets[:, self.pairs[:, 0]] & sets[:, self.pairs[:, 1]]
        return (self.nodes * sets).sum(1) + (self.edges * both_on).sum(1)

    def of_top_sets(self, ranks: Indices, max_size: int) -> Doubles:
        """Return the score of the labels ranked below k, for k from 0 to `max_size`."""
        joins_at = np.minimum(ranks, max_size) + 1
        edge_joins_at = np.maximum(joins_at[:, self.pairs[:, 0]], joins_at[:, self.pairs[:, 1]])
        gains = _sum_by(joins_at, self.nodes, max_size + 2)
        gains += _sum_by(edge_joins_at, self.edges, max_size + 2)
        return gains[:, :-1].cumsum(1)


@dataclass(frozen=True)
class SizePrior(Saveable):
    """P(set) ∝ the model's P(set) · exp(`bias`[the set's size]).

    The candidates are the model's own best set and, for each k, its k likeliest labels. Where the
    labels are independent, the best of all sets is among them.
    """

    kind = "size-prior"

    bias: Doubles  # for each size from 0. Larger sets have the last.

    @classmethod
    def fit(
        cls, top_scores: Doubles, probabilities: Doubles, sets: Flags, weights: Doubles
    ) -> Self:
        """Fit it to out-of-fold probabilities, with their `SetScores.of_top_sets`.

        It takes the likelihood of the true set among the top sets, in the rows where it is one of
        them. That needs no sum over all sets.
        """
        sizes = sets.sum(1)
        is_top_set = (sets == (label_ranks(probabilities) < sizes[:, None])).all(1)
        scores = np.ascontiguousarray(top_scores[is_top_set].T)
        bias = fit_conditional_logit(
            lambda bias: (scores + bias[:, None]).astype(np.float32),
            lambda gradient: gradient.sum(1),
            sizes[is_top_set],
            weights[is_top_set],
            np.full(len(scores), _RIDGE),
        )
        return cls(bias)

    def likeliest_set(
        self,
        scores: SetScores,
        probabilities: Doubles,
        model_best: Flags,
        known: NDArray[np.integer] | None,
    ) -> Flags:
        """Return the likeliest candidate that agrees with `known`, as `model_best` must."""
        max_size = len(self.bias) - 1
        on, off = (np.zeros_like(model_best),) * 2 if known is None else (known == 1, known == 0)
        ranks = label_ranks(probabilities + on - off)
        sizes = np.arange(max_size + 1)
        agrees = (sizes >= on.sum(1, keepdims=True)) & (sizes <= (~off).sum(1, keepdims=True))
        totals = np.where(agrees, scores.of_top_sets(ranks, max_size) + self.bias, -np.inf)
        top_set = ranks < totals.argmax(1)[:, None]
        model_total = scores.of_sets(model_best) + self.of_sizes(model_best.sum(1))
        return np.where((totals.max(1) > model_total)[:, None], top_set, model_best)

    def of_sizes(self, sizes: NDArray[np.integer]) -> Doubles:
        """Return the bias of sets of these sizes."""
        return self.bias[sizes.clip(max=len(self.bias) - 1)]

    def get_state(self) -> State:
        return {"bias": self.bias}

    def check(self) -> None:
        check_array("the sizes' bias", self.bias, np.float64, None)
        require(len(self.bias) > 0, "the sizes' bias is empty")


def label_ranks(probabilities: Doubles) -> Indices:
    """Return each label's rank in its row, with 0 for the likeliest."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=1)
    return ranks


def _sum_by(groups: Indices, values: Doubles, count: int) -> Doubles:
    """Return each row's sum of `values` in each of `count` groups."""
    cells = groups + count * np.arange(len(values))[:, None]
    sums = np.bincount(cells.ravel(), values.ravel(), len(values) * count)
    return sums.astype(float).reshape(-1, count)
