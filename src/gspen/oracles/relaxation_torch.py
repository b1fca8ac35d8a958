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
from gspen.oracles.contract import Problem, Vertex, certified
from gspen.oracles.logspace import level
from gspen.oracles.sweeps_torch import Sweeper
from gspen.oracles.topology import topology
from gspen.regions import choose


class _Wave(NamedTuple):
    nodes: Tensor
    ends: Tensor  # all ends at those nodes
    owners: Tensor  # for each end, its node's place in `nodes`
    rising: Tensor  # for each end, whether its edge leads to a higher node


class _Relaxation(Sweeper):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        shape, self.polytope = topology(problem.polytope.graph), problem.polytope
        ends = torch.arange(len(shape.ends), device=self.unary.device)
        rising, self.waves = self.node_at < self.node_at[ends ^ 1], []
        for nodes in shape.waves:
            own = np.concatenate([shape.ends[shape.starts[n] : shape.starts[n + 1]] for n in nodes])
            parts = nodes, own, np.searchsorted(nodes, shape.node_at[own])
            members, at, owners = (torch.from_numpy(each).to(ends.device) for each in parts)
            self.waves.append(_Wave(members, at, owners, rising[at]))
        zeros = self.unary.new_zeros(*self.unary.shape[:2], 1)
        lower, higher = (
            self.at_nodes(zeros, ends, side[:, None].to(zeros.dtype)) for side in (~rising, rising)
        )
        self.shares = 1 / lower.maximum(higher).clamp_min(1)

    def _totals(self, wave: _Wave, by_end: Tensor) -> Tensor:
        present = torch.where(self.linked[:, wave.ends], by_end, 0)
        return self.unary[:, wave.nodes].index_add(1, wave.owners, present)

    def start(self) -> Tensor:
        tables = self.tables(torch.arange(len(self.node_at), device=self.node_at.device))
        moderate = tables.abs().amax((2, 3))[..., None] < MODERATE
        return torch.where(self.linked & moderate, tables.mean(3), 0)

    def sweep(self, messages: Tensor, boldness: float = 0.0) -> tuple[Tensor, Tensor]:
        """The new messages, and the bound."""
        messages, shares = messages.clone(), self.shares * (1 - boldness) + boldness
        self._go(messages, shares, upward=True)
        return messages, self._go(messages, shares, upward=False)

    def _go(self, messages: Tensor, shares: Tensor, *, upward: bool) -> Tensor:
        bound = messages.new_zeros(len(messages), dtype=torch.float64)
        for wave in self.waves if upward else reversed(self.waves):
            totals, peaks = level(self._totals(wave, messages[:, wave.ends]))
            ends, owners = (each[wave.rising == upward] for each in (wave.ends, wave.owners))
            handed = (shares[:, wave.nodes] * totals)[:, owners]
            offers = (handed - messages[:, ends]).where(handed > -math.inf, -math.inf)
            replies = (self.tables(ends) + offers[..., None]).amax(2)
            messages[:, ends ^ 1], shifts = level(torch.where(self.linked[:, ends], replies, 0))
            bound += torch.cat([peaks, shifts], 1).double().sum(1)
        return bound

    def _given(self, wave: _Wave, labels: Tensor) -> Tensor:
        """Each end's scores for its own states, under the label at the far end."""
        tables, far = self.tables(wave.ends), labels[:, self.node_at[wave.ends ^ 1], None, None]
        return tables.take_along_dim(far, 3)[..., 0]

    def labelling(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """Round, improve by local search, and score."""
        labels = torch.zeros_like(self.unary[..., 0], dtype=torch.long)
        for wave in self.waves:
            heard = messages[:, wave.ends].where(wave.rising[:, None], self._given(wave, labels))
            labels[:, wave.nodes] = self._totals(wave, heard).argmax(2)
        return self.improved(labels)

    def improved(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = labels.clone()
        for _ in range(MAX_PASSES):
            before = labels.clone()
            for wave in self.waves:
                totals, former = (
                    self._totals(wave, self._given(wave, labels)),
                    labels[:, wave.nodes],
                )
                held = totals.gather(2, former[..., None])[..., 0]
                labels[:, wave.nodes] = torch.where(totals.amax(2) > held, totals.argmax(2), former)
            if torch.equal(labels, before):
                break
        terms = self.polytope.terms((self.unary, self.pairwise), labels)
        return labels, torch.cat(terms, 1).double().sum(1)


@torch.no_grad()
def improved(problem: Problem, labels: Tensor) -> Tensor:
    """The labels after local search."""
    return _Relaxation(problem).improved(labels)[0]


@torch.no_grad()
def best(problem: Problem) -> Vertex:
    relaxation, unary = _Relaxation(problem), problem.unary
    max_sweeps, tol = problem.limits.for_sweeps(unary.dtype)
    cold = problem.messages is None
    messages = relaxation.start() if problem.messages is None else problem.messages
    labels = torch.zeros_like(unary[..., 0], dtype=torch.long)
    bound = unary.new_full(unary.shape[:1], math.inf, dtype=torch.float64)
    value, count, active, slack = -bound, torch.zeros_like(bound), bound > 0, bound

    def try_rounding(messages: Tensor, due: Tensor) -> tuple[Tensor, Tensor]:
        trial, reached = relaxation.labelling(messages)
        better = due & (reached >= value)
        return choose(better, trial, labels), choose(better, reached, value)

    for sweep in range(1, max_sweeps + 1):
        following, found = relaxation.sweep(messages)
        slack = choose(active, tol * found.abs().clamp_min(1), slack)
        falling = (found < bound - slack) & (found > value + slack)
        messages, count = choose(active, following, messages), count + active
        bound = torch.where(active, found.minimum(bound), bound)
        due = active if sweep % ROUND_EVERY == 0 or sweep == max_sweeps else active & ~falling
        if due.any():
            labels, value = try_rounding(messages, due)
        if not (active := active & falling & (bound > value + slack)).any():
            break

    bold, slack = messages, slack.maximum(LOOSE * bound.abs())
    for step in range(1, BOLD_SWEEPS + 1 if cold and max_sweeps >= GENEROUS else 0):
        if not (active := (bound > value + slack) & (count < max_sweeps)).any():
            break
        bold, count = relaxation.sweep(bold, step / BOLD_SWEEPS)[0], count + active
        labels, value = try_rounding(bold, active)
    return certified(labels, value, bound, count, messages)
