"""The default energy: a mixture of the combinations that recur, and of the model without it.

With P₀ the distribution of the node and edge scores, the model's distribution is

    P(y | x) = (1 − s)·P₀(y | x) + s·Σₘ πₘ(x)·Πᵢ qᵢ(yᵢ | cₘᵢ, x)

Combination m has the classes cₘ, and qᵢ copies a class or, now and then, changes it. So the energy
is T(y) = log P(y | x) − log P₀(y | x). That is a log-sum-exp of terms that each factorise, and so
inference sums over them exactly, as in a latent class model (Lazarsfeld and Henry 1968).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.matrices import Floats, Indices
from gspen.regions import UNKNOWN
from gspen.targets.combinations import MIN_ROWS, Combinations
from gspen.targets.edges import RaggedTables
from gspen.targets.posterior import GraphPosterior, Posterior

# Where training starts, and where its ridge draws it back to.
_SHARE_LOG_ODDS = 2.0
_COPY_SCORE = 4.0
_EVIDENCE_WEIGHT = 0.5

_SHARED_UNIT = 2.0  # What all targets share has all of their data, so it may move further.
_SCALE_UNIT = 0.25  # Log-probabilities span many units, so their scale must move less than a score.
_IMPOSSIBLE = -1e4  # Unlike -inf, it leaves gradients finite.
_TINY = 1e-30
_NUM_CANDIDATES = 8


class NodeScores(NamedTuple):
    """What the first stage says of a batch. Evidence is log p(class | x) − log p(class)."""

    log_probabilities: Tensor  # [B, N, K], with 0 as padding
    evidence: Tensor  # likewise
    combination_evidence: Tensor | None  # [B, scored + 1]


class CombinationMixture(nn.Module):
    """The parameters of s, π and q.

    log π is linear in a combination's log count, and in the evidence for it and for its classes.
    log q is a table over pairs of a target's classes, plus the node's scaled log-probabilities.
    """

    exist: Tensor
    classes: Tensor
    members: Tensor

    def __init__(self, combinations: Combinations, num_classes: Indices) -> None:
        super().__init__()
        self.combinations = combinations
        num_targets, num_states = len(num_classes), int(num_classes.max())
        members = np.zeros((num_classes.sum(), len(combinations)), np.float32)
        starts = num_classes.cumsum() - num_classes
        members[combinations.classes + starts, np.arange(len(combinations))[:, None]] = 1
        constants = {
            "exist": np.arange(num_states) < num_classes[:, None],
            "classes": combinations.classes.astype(np.int64),
            "members": members,
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

        self.share = nn.Parameter(torch.zeros(()))
        self.count_weight = nn.Parameter(torch.zeros(()))
        self.combination_weight = nn.Parameter(torch.zeros(()))
        # Of these, the first entry is shared, and the others are each target's own.
        self.evidence_weights = nn.Parameter(torch.zeros(1 + num_targets))
        self.copy_scores = nn.Parameter(torch.zeros(1 + num_targets))
        self.node_scales = nn.Parameter(torch.zeros(1 + num_targets))
        self.changes = RaggedTables(num_classes, num_classes, num_states)

    def counts(self, own: Indices | None = None, weights: Floats | None = None) -> Tensor:
        """Return the combinations' weights `[B or 1, M]`, with 0 for those that do not recur.

        Each row may leave itself out of its `own` combination, to which it added its weight.
        """
        totals, num_rows = self.combinations.weights[None], self.combinations.num_rows[None]
        if own is not None and weights is not None:
            is_own = own[:, None] == np.arange(len(self.combinations))
            totals, num_rows = totals - is_own * weights[:, None], num_rows - is_own
        return self.share.new_tensor(np.where(num_rows >= MIN_ROWS, totals, 0))

    def forward(self, scores: NodeScores, counts: Tensor) -> "Components":
        """Return the mixture for a batch."""
        weights = _EVIDENCE_WEIGHT + _SCALE_UNIT * _per_target(self.evidence_weights)
        logits = (weights[:, None] * scores.evidence)[:, self.exist] @ self.members
        logits = logits + (1 + _SCALE_UNIT * self.count_weight) * counts.clamp_min(_TINY).log()
        if scores.combination_evidence is not None:
            places = torch.arange(counts.shape[1]).clamp_max(self.combinations.num_scored)
            weight = _EVIDENCE_WEIGHT + _SCALE_UNIT * self.combination_weight
            logits = logits + weight * scores.combination_evidence[:, places]
        is_absent = counts <= 0
        of_combinations = logits.masked_fill(is_absent, _IMPOSSIBLE).log_softmax(1)
        log_odds = (_SHARE_LOG_ODDS + _SHARED_UNIT * self.share).expand(len(logits), 1)
        log_odds = log_odds.masked_fill(is_absent.all(1, keepdim=True), _IMPOSSIBLE)
        shares = functional.logsigmoid(-log_odds), functional.logsigmoid(log_odds) + of_combinations

        copies = (_COPY_SCORE + _per_target(self.copy_scores))[:, None].expand(self.exist.shape)
        tables = (self.changes() + copies.diag_embed()).log_softmax(2)
        scales = _EVIDENCE_WEIGHT + _SCALE_UNIT * _per_target(self.node_scales)
        nodes = (scales[:, None] * scores.log_probabilities).masked_fill(~self.exist, _IMPOSSIBLE)
        return Components(self, torch.cat(shares, 1), tables, nodes.log_softmax(2))


def _per_target(parameter: Tensor) -> Tensor:
    return _SHARED_UNIT * parameter[0] + parameter[1:]


@dataclass(frozen=True)
class Components:
    """The mixture for a batch, in which qᵢ(y | c) ∝ exp(tables[i, c, y] + nodes[:, i, y])."""

    mixture: CombinationMixture
    log_weights: Tensor  # [B, 1 + M], of P₀ and then of each combination
    tables: Tensor  # [N, K, K]
    nodes: Tensor  # [B, N, K]

    def log_likelihoods(self, labels: Tensor) -> Tensor:
        """Return the log-probability of the known `labels` under each combination, `[B, M]`."""
        classes = labels.clamp_min(0)
        targets = torch.arange(labels.shape[1], device=labels.device)
        by_source = self.tables.mT[targets, classes] + self.nodes.gather(2, classes[..., None])
        by_source = (by_source - self._normalisers.log()) * (labels != UNKNOWN)[..., None]
        return by_source[:, self.mixture.exist] @ self.mixture.members

    def marginals(self, weights: Tensor) -> Tensor:
        """Return Σₘ weights[:, m]·qᵢ(· | cₘᵢ), `[B, N, K]`."""
        by_source = torch.zeros_like(self.nodes)
        by_source[:, self.mixture.exist] = weights @ self.mixture.members.T
        copied = torch.einsum("bnc,ncy->bny", by_source / self._normalisers, self._factors)
        return copied * self.nodes.exp()

    @cached_property
    def _factors(self) -> Tensor:
        return self.tables.exp()

    @cached_property
    def _normalisers(self) -> Tensor:
        return torch.einsum("bny,ncy->bnc", self.nodes.exp(), self._factors).clamp_min(_TINY)


class MixturePosterior(Posterior):
    """The mixture, given the `known` classes.

    Args:
        graph: P₀, given the same classes.
        log_evidence: Their log-probability under P₀, `[B]`.
    """

    def __init__(
        self, components: Components, known: Tensor, graph: GraphPosterior, log_evidence: Tensor
    ) -> None:
        self.graph = graph
        self._components, self._known = components, known
        likelihoods = torch.cat([log_evidence[:, None], components.log_likelihoods(known)], 1)
        self._log_weights = (components.log_weights + likelihoods).log_softmax(1)

    @cached_property
    def marginals(self) -> Tensor:
        weights = self._log_weights.exp()
        mixed = weights[:, :1, None] * self.graph.marginals
        mixed = mixed + self._components.marginals(weights[:, 1:])
        return torch.where((self._known == UNKNOWN)[..., None], mixed, self.graph.marginals)

    def log_probability(self, labels: Tensor) -> Tensor:
        open_labels = labels.masked_fill(self._known != UNKNOWN, UNKNOWN)
        of_combinations = self._components.log_likelihoods(open_labels)
        likelihoods = torch.cat([self.graph.log_probability(labels)[:, None], of_combinations], 1)
        return (self._log_weights + likelihoods).logsumexp(1)

    def candidates(self) -> list[Tensor]:
        """Return P₀'s mode, each target's likeliest class, and the likeliest combinations."""
        classes = self._components.mixture.classes
        likeliest = self._log_weights[:, 1:].topk(min(_NUM_CANDIDATES, len(classes))).indices
        combinations = torch.where(self._known == UNKNOWN, classes[likeliest.T], self._known)
        return [*self.graph.candidates(), self.marginals.argmax(2), *combinations]
