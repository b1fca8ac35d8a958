"""Marginals by message passing in plain torch, with all nodes of one colour at a time.

`gspen.kernels.sweeps` states the algorithm. Gradients come from the fixed point, not from the
sweeps that led to it: those may be few, when they start from an earlier call's messages.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gspen.kernels.sweeps import FAR, NO_NEARER, PATIENCE
from gspen.kernels.sweeps_backward import DIVERGED
from gspen.oracles import potts_edges
from gspen.oracles.bridge import tracked
from gspen.oracles.contract import Marginals, Problem, Progress
from gspen.oracles.derivatives import once_differentiable, with_gradient_of
from gspen.oracles.logspace import level, soften
from gspen.oracles.topology import topology
from gspen.oracles.union import Union
from gspen.regions import choose


class Sweeper:
    """The parts of a sweep that do not depend on the messages. They are those of `union`."""

    def __init__(self, problem: Problem) -> None:
        self.union = Union(problem)
        self.unary = unary = self.union.unary
        self.pairwise = self.union.pairwise
        self.is_potts = problem.is_potts
        shape = self.union.topology
        device = unary.device
        self.node_at = torch.from_numpy(shape.node_at).to(device)
        self.linked = torch.ones(len(unary), len(shape.ends), 1, dtype=torch.bool, device=device)
        if self.union.edge_mask is not None:
            self.linked = self.union.edge_mask.repeat_interleave(2, 1)[..., None]

    def tables(self, ends: Tensor) -> Tensor:
        """Each end's table: `[B or 1, ends, own state, far state]`."""
        tables = self.pairwise if self.pairwise.shape[1] == 1 else self.pairwise[:, ends >> 1]
        return torch.where((ends & 1 == 1)[:, None, None], tables.mT, tables)

    def potts_weights(self, ends: Tensor) -> Tensor:
        """Each end's Potts weight: `[B or 1, ends or 1, 1]`."""
        weights = self.pairwise if self.pairwise.shape[1] == 1 else self.pairwise[:, ends >> 1]
        return weights[..., None]

    def at_nodes(self, start: Tensor, ends: Tensor, values: Tensor) -> Tensor:
        """`start` `[B, N, ...]` plus the `values` at each node's present `ends`."""
        return start.index_add(1, self.node_at[ends], torch.where(self.linked[:, ends], values, 0))


class _SoftSweeper(Sweeper):
    """The steps of message passing at a temperature above 0."""

    def __init__(self, problem: Problem, temperature: float) -> None:
        super().__init__(problem)
        shape = self.union.topology
        colours = (torch.from_numpy(nodes).to(self.unary.device) for nodes in shape.colours)
        self.groups = [torch.isin(self.node_at, nodes).nonzero()[:, 0] for nodes in colours]
        weights, crowding = topology(problem.polytope.graph).entropy_weights(problem.entropy)
        self.temperature = temperature
        self.polytope = problem.polytope
        self.weights = self.unary.new_tensor(weights.ravel()).repeat_interleave(2)[:, None]
        self.ends = torch.arange(len(self.weights), device=self.unary.device)
        ones = self.unary.new_ones(*self.unary.shape[:2], 1)
        self.total_weight = self.at_nodes(ones, self.ends, crowding * torch.ones_like(self.weights))
        self.node_weight = self.at_nodes(self.total_weight, self.ends, -self.weights)

    def facing(self, messages: Tensor, ends: Tensor) -> Tensor:
        """Each end's table plus the far end's message."""
        return self.tables(ends) + messages[:, ends ^ 1, None, :]

    def _replies(self, messages: Tensor, ends: Tensor) -> Tensor:
        """The soft maximum, over the far end's states, of `facing`."""
        warmth = self.temperature * self.weights[ends]
        if self.is_potts:
            return potts_edges.soft_reply(self.potts_weights(ends), messages[:, ends ^ 1], warmth)
        return soften(self.facing(messages, ends), warmth[..., None])[1]

    def _edges(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's part of the value, and its beliefs or, with Potts weights, their `same`."""
        ends = self.ends[::2]
        warmth = self.temperature * self.weights[ends]
        if self.is_potts:
            near, far = messages[:, ::2], messages[:, 1::2]
            values, same = potts_edges.soft_edge(self.potts_weights(ends), near, far, warmth)
            return values, self.union.split(same.where(self.linked[:, ::2, 0], 0))
        tables = self.facing(messages, ends) + messages[:, ::2, :, None]
        log_joint, values = soften(tables.flatten(2), warmth)
        return values, self.polytope.blank_edges(self.union.split(log_joint.exp().view_as(tables)))

    def _update(self, messages: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Make the edges at `ends` agree with their nodes.

        The result is all messages, the levelled replies at `ends`, their peaks, and the nodes'
        scores plus those replies.
        """
        replies, peaks = level(self._replies(messages, ends))
        totals = self.at_nodes(self.unary, ends, replies)
        shares = self._shares(totals, ends)
        new = (self.weights[ends] * shares - replies).where(shares > -math.inf, -math.inf)
        messages = messages.index_copy(1, ends, torch.where(self.linked[:, ends], new, 0))
        return messages, replies, peaks, totals

    def _shares(self, totals: Tensor, ends: Tensor) -> Tensor:
        """The scores whose softmax is the belief of each end's node."""
        return (level(totals)[0] / self.total_weight)[:, self.node_at[ends]]

    def sweep(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """New messages, and how far an edge was, at most, from agreeing with a node."""
        messages = self.union.join(messages)
        disagreement = messages.new_zeros(messages.shape[:2])
        for ends in self.groups:
            old = messages[:, ends]
            messages, replies, peaks, totals = self._update(messages, ends)
            with torch.no_grad():
                new = messages[:, ends]
                shares = self._shares(totals, ends)
                former = soften(old + replies, self.temperature * self.weights[ends])[0].exp()
                distance = (former - soften(shares, self.temperature)[0].exp()).abs()
                node_size = totals.amax(2, keepdim=True).abs() / self.total_weight
                size = node_size[:, self.node_at[ends]]
                size = size + peaks[..., None].abs() + old.abs() - replies + self.temperature
                moved = (new - old).abs() > 4 * torch.finfo(old.dtype).eps * size
                moved = moved.any(2, keepdim=True) & self.linked[:, ends]
                disagreement[:, ends] = (distance * moved).amax(2)
        return self.union.split(messages), self.union.split(disagreement).amax(1)

    def read(self, messages: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The value, the log of the node beliefs, and the edge beliefs, from one more sweep.

        A node's part of the value holds only with the messages that it sent on the same replies:
        messages go on moving after beliefs near 0 and 1 have settled.
        """
        messages = self.union.join(messages)
        split = self.union.split
        totals = self.unary
        nodes = torch.arange(self.unary.shape[1], device=messages.device)
        for ends in self.groups:
            messages, _, _, updated = self._update(messages, ends)
            totals = torch.where(torch.isin(nodes, self.node_at[ends])[:, None], updated, totals)
        totals, peaks = level(totals)
        log_unary, spread = soften(totals / self.total_weight, self.temperature)
        edge_values, joint = self._edges(messages)
        spread = spread.where(peaks > -math.inf, 0)  # A node's weight may be 0 or less.
        value = split(peaks + self.node_weight[..., 0] * spread).sum(1)
        value = value + split(torch.where(self.linked[:, ::2, 0], edge_values, 0)).sum(1)
        return value, split(log_unary), joint


def marginals(problem: Problem, temperature: float, edges: bool) -> Marginals:
    """Return the marginals, by sweeps of message passing."""
    sweeper = _SoftSweeper(problem, temperature)
    unary = problem.unary
    limits = *problem.limits.for_sweeps(unary.dtype), problem.entropy != "regions"
    messages = problem.messages
    if messages is None:
        messages = unary.new_zeros(len(unary), 2 * problem.polytope.graph.num_edges, unary.shape[2])
    with torch.no_grad():
        progress = _iterate(sweeper.sweep, messages, *limits)
    messages = progress.messages
    differentiate = tracked(unary, problem.pairwise)
    if differentiate:
        start = messages.detach().requires_grad_()
        messages = _FixedPoint.apply(sweeper.sweep(start)[0], start, limits)

    value, log_unary, pairwise = sweeper.read(messages)
    beliefs = problem.polytope.blank_nodes(log_unary.exp())
    if problem.is_potts:
        value = (value + potts_edges.constants(problem)).to(value.dtype)
    if differentiate:  # The gradient of A is the beliefs.
        nodes, edge_terms = (
            (scores.where(scores.isfinite(), 0) * held.detach()).flatten(1).sum(1)
            for scores, held in ((unary, beliefs), (problem.pairwise, pairwise))
        )
        value = with_gradient_of(value, nodes + edge_terms)
    if problem.is_potts:
        return Marginals(value, beliefs, None, progress, log_unary, same=pairwise)
    return Marginals(value, beliefs, pairwise, progress, log_unary)


def _iterate(
    step: Callable[[Tensor], tuple[Tensor, Tensor]],
    state: Tensor,
    max_steps: int,
    tol: float,
    may_oscillate: bool,
) -> Progress:
    """Repeat `step` on each example until the change that it reports is within `tol`."""
    gap = state.new_full(state.shape[:1], math.inf)
    steps = torch.zeros_like(gap, dtype=torch.long)
    marked = gap
    damped = steps > 0
    before = state
    for count in range(1, max_steps + 1):
        if not (active := gap > tol).any():
            break
        halfway = torch.where(before > -math.inf, (state + before) / 2, state)
        before = state = choose(damped & active, halfway, state)
        if may_oscillate and count % PATIENCE == 0:
            damped = damped | ((gap > FAR) & (gap > NO_NEARER * marked))
            marked = gap
        following, change = step(state)
        state = choose(active, following, state)
        gap = choose(active, change, gap)
        steps += active
    return Progress(gap, steps, state)


def _balanced(adjoint: Tensor) -> Tensor:
    """Make each adjoint sum to 0, as it must: adding a constant to a message changes nothing.

    Around a cycle, a rounding error in that sum would grow with every sweep.
    """
    sizes = adjoint.abs()
    total = sizes.sum(2, keepdim=True)
    return adjoint - adjoint.sum(2, keepdim=True) * (sizes / total.where(total > 0, 1))


class _FixedPoint(torch.autograd.Function):
    """Passes `start` on, and differentiates it as the solution of start = swept(start)."""

    @staticmethod
    def forward(ctx: Any, swept: Tensor, start: Tensor, limits: tuple[int, float, bool]) -> Tensor:
        ctx.save_for_backward(swept)
        ctx.sweep = (swept, start)
        ctx.limits = limits
        return start.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def step(adjoint: Tensor) -> tuple[Tensor, Tensor]:
            swept, start = ctx.sweep
            following = gradient + torch.autograd.grad(swept, start, adjoint, retain_graph=True)[0]
            following = _balanced(following)
            size = following.abs().amax((1, 2)).clamp_min(torch.finfo(gradient.dtype).tiny)
            moved = (following - adjoint).abs().amax((1, 2))
            diverged = moved > DIVERGED * gradient.abs().sum((1, 2))
            return choose(diverged, gradient, following), torch.where(diverged, 0, moved / size)

        return _iterate(step, gradient, *ctx.limits).messages, None, None
