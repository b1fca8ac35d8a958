"""Inference under the energy of records: it reranks the chain's best labellings (Collins 2000).

The distribution is the chain's, times exp T for those candidates. All other labellings share one
factor, the candidates' mean, so that they keep some probability.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.energies.records import Record
from gspen.kernels.best_paths import best_paths
from gspen.matrices import Doubles, Flags, Floats, Indices
from gspen.sequence.spans import Spans
from gspen.sequence.tagset import Tagset
from gspen.solvers.objective import Objective

NUM_CANDIDATES = 32
_MIN_REST = 1e-6  # The chain's probabilities are float32.


@dataclass(frozen=True)
class Reranking:
    """The candidates of a batch whose examples are single sequences.

    Attributes:
        paths: `[B, k, N]`: their states.
        counts: `[B, k, fields]`: how often each has each field.
        in_chain: `[B, k + 1]`: the chain's log-probability of each, and last of all other
            labellings together. It is -inf for a candidate that does not exist.
        log_factors: `[B, k + 1]`: what the energy adds to those.
    """

    paths: Tensor
    counts: Tensor
    in_chain: Tensor
    log_factors: Tensor

    @classmethod
    def of(cls, objective: Objective, log_z: Tensor, energy: Record, tagset: Tagset) -> Self:
        """Rerank under the objective of a chain, whose edges share one table if it has any."""
        unary, tables = objective.polytope.forbid(objective.scores)
        table, mask = tables[0, 0], objective.polytope.mask
        mask = torch.ones_like(unary[..., 0], dtype=torch.bool) if mask is None else mask
        paths, exist = _candidates(unary, table, mask)

        scores = unary.gather(2, paths.mT).mT + functional.pad(
            table[paths[..., :-1], paths[..., 1:]], (1, 0)
        )
        is_step = mask[:, None] & exist[..., None]
        in_chain = scores.where(is_step, 0).sum(2) - log_z[:, None]
        rest = (1 - (in_chain.exp() * exist).sum(1, keepdim=True)).clamp_min(_MIN_REST)
        in_chain = torch.cat([in_chain.where(exist, -torch.inf), rest.log()], 1)

        counts = count_fields(paths, is_step, tagset)
        values = energy.of_counts(counts.to(unary))[0]
        mean = values.where(exist, -torch.inf).logsumexp(1) - exist.sum(1).log()
        values = torch.cat([values, mean[:, None]], 1)
        log_factors = values - (in_chain + values).logsumexp(1, keepdim=True)
        return cls(paths, counts, in_chain, log_factors)

    @property
    def log_probabilities(self) -> Tensor:
        return self.in_chain + self.log_factors

    def loss(self, possible: Tensor) -> Tensor:
        """Return the log loss of the candidates that keep to the `possible` states `[B, N, K]`.

        If none does, the truth is among the other labellings.
        """
        fits = possible.gather(2, self.paths.mT).all(1) & self.in_chain[:, :-1].isfinite()
        fits = torch.cat([fits, ~fits.any(1, keepdim=True)], 1)
        return -self.log_probabilities.where(fits, -torch.inf).logsumexp(1)

    def best(self, limits: Tensor | None) -> Tensor:
        """Return each example's best candidate `[B]`: if it can, one with at most these counts."""
        scores = self.log_probabilities[:, :-1]
        if limits is not None:
            is_legal = (self.counts <= limits).all(2) & scores.isfinite()
            scores = scores.where(is_legal | ~is_legal.any(1, keepdim=True), -torch.inf)
        return scores.argmax(1)


@dataclass(frozen=True)
class Candidates:
    """A `Reranking` with a row per position, which corrects the chain's probabilities.

    For any event, P = λ·P_chain + Σ δ over the candidates in which it holds.

    Attributes:
        states: `[k, rows]`.
        log_factors: `[B, k + 1]`.
        scales: λ, for each row's sentence.
        shifts: δ `[k, rows]`, likewise.
    """

    states: Indices
    log_factors: Doubles
    scales: Doubles
    shifts: Doubles

    @classmethod
    def of(cls, reranking: Reranking, mask: Flags) -> Self:
        log_factors = reranking.log_factors.double().numpy(force=True)
        factors, in_chain = np.exp(log_factors), reranking.in_chain.double().exp().numpy(force=True)
        shifts = in_chain[:, :-1] * (factors[:, :-1] - factors[:, -1:])
        sentences = mask.nonzero()[0]
        states = reranking.paths.numpy(force=True).swapaxes(0, 1)[:, mask]
        return cls(states, log_factors, factors[sentences, -1], shifts[sentences].T)

    def adjust_marginals(self, marginals: Floats, tagset: Tagset, starts: Flags) -> Floats:
        adjusted, rows = marginals * self.scales[:, None], np.arange(len(starts))
        for states, shifts in zip(self.states, self.shifts, strict=True):
            adjusted[rows, tagset.codes(states, starts)] += shifts
        adjusted = adjusted.clip(min=0)
        return (adjusted / adjusted.sum(1, keepdims=True)).astype(np.float32)

    def adjust_spans(
        self, probabilities: Doubles, spans: Spans, tagset: Tagset, starts: Flags
    ) -> Doubles:
        continues = tagset.continues[np.roll(self.states, 1, 1), self.states] & ~starts
        cuts = np.pad(~continues, ((0, 0), (0, 1)), constant_values=True)
        cuts_so_far = cuts.cumsum(1)
        is_whole = cuts_so_far[:, spans.stops - 1] == cuts_so_far[:, spans.starts]
        fields = tagset.field_of_state[self.states[:, spans.starts]]
        holds = is_whole & cuts[:, spans.starts] & cuts[:, spans.stops]
        holds &= fields == np.searchsorted(tagset.fields, spans.types)
        shifts = (self.shifts[:, spans.starts] * holds).sum(0)
        return (self.scales[spans.starts] * probabilities + shifts).clip(0, 1)

    def log_factors_of(self, states: Indices, starts: Flags) -> Doubles:
        """Return what the energy adds to the log-probability of each sentence's `states`."""
        is_same = np.logical_and.reduceat(self.states == states, np.flatnonzero(starts), axis=1)
        ranks = np.where(is_same.any(0), is_same.argmax(0), -1)
        return self.log_factors[np.arange(len(ranks)), ranks]


def count_fields(paths: Tensor, mask: Tensor, tagset: Tagset) -> Tensor:
    """Return `[..., fields]`: how many of each begin in `paths` `[..., N]`, under their mask."""
    fields = torch.from_numpy(tagset.field_of_state).to(paths.device)[paths]
    continues = torch.from_numpy(tagset.continues).to(paths.device)[paths[..., :-1], paths[..., 1:]]
    begins = mask & (fields >= 0) & ~functional.pad(continues, (1, 0))
    counts = paths.new_zeros(*paths.shape[:-1], len(tagset.fields))
    return counts.scatter_add_(-1, fields.clamp_min(0), begins.long())


def _candidates(unary: Tensor, table: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best paths `[B, k, N]`, and which of them exist `[B, k]`."""
    rows, moves, lengths = [
        np.ascontiguousarray(x.numpy(force=True)) for x in (unary, table, mask.sum(1))
    ]
    paths = np.zeros((len(unary), NUM_CANDIDATES, unary.shape[1]), np.int64)
    scores = np.empty(paths.shape[:2], rows.dtype)
    best_paths(rows, moves, lengths, paths, scores)
    return torch.from_numpy(paths).to(mask.device), torch.from_numpy(scores).to(
        mask.device
    ).isfinite()
