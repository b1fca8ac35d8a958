"""The best labelling on a graph with cycles, in plain torch.

`gspen.kernels.relaxation` states the algorithm. Here the nodes of one wave go at once: they have no
edge between them, so the result is that of visiting all nodes in order.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels.relaxation import BOLD_SWEEPS, GENEROUS, LOOSE, MODERATE, ROUND_EVERY
from gspen.kernels.rounding import MAX_PASSES
from gspen.oracles import potts_edges
from gspen.oracles.contract import Problem, Vertex, certified
from gspen.oracles.logspace import level
from gspen.oracles.sweeps_torch import Sweeper
from gspen.regions import choose


class _Wave(NamedTuple):
    """Nodes with no edge between them, and the ends of their edges."""

    nodes: Tensor
    ends: Tensor  # all ends at those nodes
    owners: Tensor  # for each end, its node's place in `nodes`
    rising: Tensor  # for each end, whether its edge leads to a higher node


class _Relaxation(Sweeper):
    """The steps of TRW-S on one problem."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        shape = self.union.topology
        self.problem = problem
        ends = torch.arange(len(shape.ends), device=self.unary.device)
        rising = self.node_at < self.node_at[ends ^ 1]
        self.waves = []
        for nodes in shape.waves:
            degrees = shape.starts[nodes + 1] - shape.starts[nodes]
            skipped = np.repeat(shape.starts[nodes + 1] - degrees.cumsum(), degrees)
            incident = shape.ends[np.arange(len(skipped)) + skipped]
            parts = nodes, incident, np.searchsorted(nodes, shape.node_at[incident])
            members, wave_ends, owners = (torch.from_numpy(part).to(ends.device) for part in parts)
            self.waves.append(_Wave(members, wave_ends, owners, rising[wave_ends]))
        zeros = self.unary.new_zeros(*self.unary.shape[:2], 1)
        lower, higher = (
            self.at_nodes(zeros, ends, side[:, None].to(zeros.dtype)) for side in (~rising, rising)
        )
        self.shares = 1 / lower.maximum(higher).clamp_min(1)

    def _totals(self, wave: _Wave, by_end: Tensor) -> Tensor:
        present = torch.where(self.linked[:, wave.ends], by_end, 0)
        return self.unary[:, wave.nodes].index_add(1, wave.owners, present)

    def start(self) -> Tensor:
        """Return the first messages: each table's means."""
        if self.is_potts:  # They are the same for all states.
            batch, _, states = self.unary.shape
            return self.union.split(self.unary.new_zeros(batch, len(self.node_at), states))
        tables = self.tables(torch.arange(len(self.node_at), device=self.node_at.device))
        moderate = tables.abs().amax((2, 3))[..., None] < MODERATE
        return self.union.split(torch.where(self.linked & moderate, tables.mean(3), 0))

    def sweep(self, messages: Tensor, boldness: float = 0.0) -> tuple[Tensor, Tensor]:
        """The new messages, and the bound."""
        messages = self.union.join(messages).clone()
        shares = self.shares * (1 - boldness) + boldness
        self._pass(messages, shares, upward=True)
        bounds = self._pass(messages, shares, upward=False)
        constant = potts_edges.constants(self.problem) if self.is_potts else 0
        return self.union.split(messages), self.union.split(bounds).sum(1) + constant

    def _pass(self, messages: Tensor, shares: Tensor, *, upward: bool) -> Tensor:
        """Update the messages in place, in one direction. Return each node's part of the bound."""
        bounds = messages.new_zeros(self.unary.shape[:2], dtype=torch.float64)
        for wave in self.waves if upward else reversed(self.waves):
            totals, peaks = level(self._totals(wave, messages[:, wave.ends]))
            ends, owners = (indices[wave.rising == upward] for indices in (wave.ends, wave.owners))
            handed = (shares[:, wave.nodes] * totals)[:, owners]
            offers = (handed - messages[:, ends]).where(handed > -math.inf, -math.inf)
            if self.is_potts:
                replies = potts_edges.best_reply(self.potts_weights(ends), offers)
            else:
                replies = (self.tables(ends) + offers[..., None]).amax(2)
            messages[:, ends ^ 1], shifts = level(torch.where(self.linked[:, ends], replies, 0))
            bounds[:, wave.nodes] = peaks.double().index_add(1, owners, shifts.double())
        return bounds

    def _given(self, wave: _Wave, labels: Tensor) -> Tensor:
        """Each end's scores for its own states, under the label at the far end."""
        far = labels[:, self.node_at[wave.ends ^ 1]]
        if self.is_potts:
            return potts_edges.given(self.potts_weights(wave.ends), far, self.unary.shape[2])
        return self.tables(wave.ends).take_along_dim(far[..., None, None], 3)[..., 0]

    def labelling(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """Round, improve by local search, and score."""
        messages = self.union.join(messages)
        labels = torch.zeros_like(self.unary[..., 0], dtype=torch.long)
        for wave in self.waves:
            heard = messages[:, wave.ends].where(wave.rising[:, None], self._given(wave, labels))
            labels[:, wave.nodes] = self._totals(wave, heard).argmax(2)
        return self.improved(self.union.split(labels))

    def improved(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labels after iterated conditional modes, and their score."""
        labels = self.union.join(labels).clone()
        for _ in range(MAX_PASSES):
            before = labels.clone()
            for wave in self.waves:
                totals = self._totals(wave, self._given(wave, labels))
                former = labels[:, wave.nodes]
                held = totals.gather(2, former[..., None])[..., 0]
                labels[:, wave.nodes] = torch.where(totals.amax(2) > held, totals.argmax(2), former)
            if torch.equal(labels, before):
                break
        labels = self.union.split(labels)
        if self.is_potts:
            return labels, potts_edges.score(self.problem, labels)
        terms = self.problem.polytope.terms((self.problem.unary, self.problem.pairwise), labels)
        return labels, torch.cat(terms, 1).double().sum(1)


@torch.no_grad()
def improved(problem: Problem, labels: Tensor) -> Tensor:
    """The labels after local search."""
    return _Relaxation(problem).improved(labels)[0]


@torch.no_grad()
def best(problem: Problem) -> Vertex:
    """Return the best labelling that TRW-S (Kolmogorov 2006) and rounding find, with its bound."""
    relaxation = _Relaxation(problem)
    unary = problem.unary
    max_sweeps, tol = problem.limits.for_sweeps(unary.dtype)
    cold = problem.messages is None
    messages = relaxation.start() if problem.messages is None else problem.messages
    labels = torch.zeros_like(unary[..., 0], dtype=torch.long)
    bound = unary.new_full(unary.shape[:1], math.inf, dtype=torch.float64)
    value = -bound
    count = torch.zeros_like(bound)
    active = bound > 0
    slack = bound

    def try_rounding(messages: Tensor, due: Tensor) -> tuple[Tensor, Tensor]:
        trial, reached = relaxation.labelling(messages)
        better = due & (reached >= value)
        return choose(better, trial, labels), choose(better, reached, value)

    for sweep in range(1, max_sweeps + 1):
        new_messages, new_bound = relaxation.sweep(messages)
        slack = choose(active, tol * new_bound.abs().clamp_min(1), slack)
        falling = (new_bound < bound - slack) & (new_bound > value + slack)
        messages = choose(active, new_messages, messages)
        count = count + active
        bound = torch.where(active, new_bound.minimum(bound), bound)
        due = active if sweep % ROUND_EVERY == 0 or sweep == max_sweeps else active & ~falling
        if due.any():
            labels, value = try_rounding(messages, due)
        if not (active := active & falling & (bound > value + slack)).any():
            break

    bold = messages
    slack = slack.maximum(LOOSE * bound.abs())
    for step in range(1, BOLD_SWEEPS + 1 if cold and max_sweeps >= GENEROUS else 0):
        if not (active := (bound > value + slack) & (count < max_sweeps)).any():
            break
        bold = relaxation.sweep(bold, step / BOLD_SWEEPS)[0]
        count = count + active
        labels, value = try_rounding(bold, active)
    return certified(labels, value, bound, count, messages)
