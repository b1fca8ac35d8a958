"""What a solver maximises, and what it returns."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from gspen.counts import count_matrix
from gspen.energies.gradient import evaluate, linearise
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.oracles import Oracle, Polytope
from gspen.oracles.budget import TimeBudget
from gspen.regions import Beliefs, Energy, Scores, View, first_index
from gspen.solvers.settings import Settings

_SWEEPS_PER_STEP = 250
"""With cycles. Messages carry over, so a solver's next step goes on where this one was cut off."""


@dataclass(frozen=True)
class Solution:
    """A solver's answer for a batch."""

    beliefs: Beliefs
    value: Tensor  # F at the beliefs
    gap: Tensor
    iterations: Tensor
    gradient: Scores  # the final g = θ + ∇T
    source: tuple[Scores, float] | None = None  # z and τ, where the beliefs are O_τ(z)
    labels: Tensor | None = None  # the labels to report, where the solver has chosen them
    vertices: tuple[Tensor, ...] = ()  # the labellings that Frank-Wolfe met
    messages: Tensor | None = None  # with cycles, those that go with `source`


class BoundEnergy:
    """T(·, θ) for one batch of scores. A value or gradient that is not finite is an error."""

    def __init__(
        self, energy: Energy, scores: Scores, polytope: Polytope, context: Tensor | None
    ) -> None:
        if not callable(energy) or isinstance(energy, type):
            raise InputError(f"energy must be a function or a module instance; got {energy!r}")
        batch, nodes, states = scores.unary.shape
        if isinstance(context, Tensor) and context.shape[:1] != (batch,):
            raise InputError(f"context needs a row per example, {batch}; got {list(context.shape)}")
        self._energy = energy
        self.scores = scores
        self._polytope = polytope
        self._context = context
        self._shape = (batch, polytope.graph.num_edges, states, states)
        self._mask = polytope.mask
        if self._mask is None:
            self._mask = torch.ones(batch, nodes, dtype=torch.bool, device=scores.unary.device)
        self._links = partial(polytope.links, batch, scores.unary.device)
        self._linearisers: dict[bool, Callable[[View], tuple[Tensor, Scores]]] = {}
        self._takes_any_batch = context is None or isinstance(context, Tensor)
        self.reads_edges = False
        """Whether the energy has read edge beliefs, so that oracles had better build them."""

    def __call__(self, beliefs: Beliefs) -> Tensor:
        return self._checked(evaluate(self._energy, self._view(beliefs), self._view_of_scores()))

    def with_gradient(self, beliefs: Beliefs) -> tuple[Tensor, Scores]:
        """Return T `[B]` and ∇T, which is 0 at masked and forbidden entries."""
        tracking = torch.is_grad_enabled()
        if tracking not in self._linearisers:
            self._linearisers[tracking] = linearise(self._energy, self._view_of_scores())
        value, gradient = self._linearisers[tracking](self._view(beliefs))
        self.reads_edges |= gradient.pairwise is not None
        value = self._checked(value)
        polytope = self._polytope
        unary = _finite(gradient.unary, polytope.usable_states())
        if (tables := gradient.tables) is None or polytope.graph.num_edges == 0:
            return value, Scores(unary)
        return value, Scores(unary, _finite(tables, polytope.usable_pairs(unary.shape[2])))

    def of_labellings(self, labellings: Tensor) -> Tensor:
        """T `[C, B]` at C labellings of each example, `[C, B, N]`. It may not be finite."""
        values = self._stacked(self._one_hot(labellings), self._view_of_scores())
        return self._blank_empty(values.view(labellings.shape[:2]))

    def of_labellings_with_gradient(self, labellings: Tensor) -> tuple[Tensor, Tensor]:
        """Return `of_labellings`, and ∇T `[C, B, N, K]`. Edge beliefs are products of nodes'."""
        linearised = linearise(self._stacked, self._view_of_scores())
        values, gradient = linearised(self._one_hot(labellings))
        shape = labellings.shape[:2]
        return self._blank_empty(values.view(shape)), gradient.unary.unflatten(0, shape)

    @contextmanager
    def keeping_statistics(self) -> Iterator[None]:
        """Within the block, a batch norm uses its running statistics, and does not update them."""
        modules = self._energy.modules() if isinstance(self._energy, nn.Module) else ()
        norms = [
            module
            for module in modules
            if module.training and getattr(module, "track_running_stats", False)
        ]
        for norm in norms:
            norm.eval()
        try:
            yield
        finally:
            for norm in norms:
                norm.train()

    def within(self, polytope: Polytope) -> "BoundEnergy":
        """The same energy, of the same scores, over a part of its polytope."""
        return BoundEnergy(self._energy, self.scores, polytope, self._context)

    def _one_hot(self, labellings: Tensor) -> View:
        """`[C, B, N]` as one batch of C·B, for `_stacked`."""
        assert self._mask is not None
        unary = self._polytope.one_hot(labellings, self.scores.unary).flatten(0, 1)
        return View(unary, lambda: unary, self._mask)

    def _stacked(self, beliefs: View, scores: View) -> Tensor:
        """The energy of C·B beliefs, in one call if it takes batches of any size."""
        batches = beliefs.unary.unflatten(0, (-1, len(scores.unary)))
        if self._takes_any_batch and len(batches) > 1:
            try:
                return self._in_one_call(batches, scores)
            except Exception:  # It may close over a row per example. A real fault recurs below.
                self._takes_any_batch = False
        return torch.cat([self._in_one_call(batch[None], scores) for batch in batches])

    def _in_one_call(self, batches: Tensor, scores: View) -> Tensor:
        """Return the energy of beliefs `[C, B, N, K]`, with the scores repeated C times."""

        def tiled(table: Any) -> Any:
            if len(batches) == 1 or table is None:
                return table
            return table.expand(len(batches), *table.shape).flatten(0, 1)

        def links() -> tuple[Tensor, Tensor]:
            return tiled(scores.edges), tiled(scores.edge_mask)

        mask = tiled(scores.mask)
        beliefs = View(
            batches.flatten(0, 1),
            lambda: self._polytope.products(batches).flatten(0, 1),
            mask,
            links=links,
        )
        view = View(
            tiled(scores.unary), lambda: tiled(scores.pairwise), mask, tiled(scores.context), links
        )
        return evaluate(self._energy, beliefs, view)

    def _view(self, beliefs: Beliefs) -> View:
        assert self._mask is not None
        states = beliefs.unary.shape[2]
        return View(
            _shielded(beliefs.unary, self._polytope.usable_states),
            lambda: _shielded(beliefs.pairwise, lambda: self._polytope.usable_pairs(states)),
            self._mask,
            links=self._links,
        )

    def _view_of_scores(self) -> View:
        # The view is cached here. Were it to refer back, each batch's tensors would stay in memory
        # until the garbage collector ran, which counts objects and not bytes.
        polytope, shape = self._polytope, self._shape
        assert self._mask is not None
        scores = self.scores

        def pairwise() -> Tensor:
            tables = scores.tables
            shared = scores.unary.new_zeros(()) if tables is None else tables
            return polytope.blank_edges(shared.expand(shape))

        return View(scores.unary, pairwise, self._mask, self._context, self._links)

    def _blank_empty(self, value: Tensor) -> Tensor:
        """Give an energy of 0 to the examples that are wholly masked."""
        mask = self._polytope.mask
        return value if mask is None else torch.where(mask.any(1), value, 0)

    def _checked(self, value: Tensor) -> Tensor:
        value = self._blank_empty(value)
        if not math.isfinite(value.detach().sum()) and (invalid := ~value.isfinite()).any():
            (example,) = first_index(invalid)
            raise InputError(f"the energy is {value[example].item()} for example {example}")
        return value


def _blank(table: Tensor, usable: Tensor | None) -> Tensor:
    return table if usable is None else torch.where(usable, table, 0)


def _shielded(beliefs: Tensor, usable: Callable[[], Tensor | None]) -> Tensor:
    """Keep an infinite slope at a masked or forbidden entry from the oracle's gradient."""
    return _blank(beliefs, usable()) if beliefs.requires_grad else beliefs


def _finite(gradient: Tensor, usable: Tensor | None) -> Tensor:
    """Check a gradient. It is zeroed at masked and forbidden entries, where it may be anything."""
    gradient = _blank(gradient, usable)
    if not math.isfinite(gradient.detach().sum()) and (invalid := ~gradient.isfinite()).any():
        raise InputError(
            f"the energy's gradient is not finite for example {first_index(invalid)[0]}"
        )
    return gradient


@dataclass(frozen=True)
class Objective:
    """F(p) = ⟨scores, p⟩ + energy(p) + τ·H(p), over the polytope."""

    scores: Scores
    polytope: Polytope
    energy: BoundEnergy | None
    settings: Settings
    budget: TimeBudget = field(default_factory=TimeBudget)

    @classmethod
    def of(
        cls,
        scores: Scores,
        polytope: Polytope,
        settings: Settings,
        energy: Energy | None = None,
        context: Tensor | None = None,
    ) -> "Objective":
        """Build the objective, with the counts in its polytope and the energy bound."""
        if settings.constraints:
            _, num_nodes, num_states = scores.unary.shape
            is_padded = not isinstance(polytope.graph, Graph)
            counts = count_matrix(settings.constraints, num_nodes, num_states, is_padded=is_padded)
            polytope = replace(polytope, counts=counts)
        bound = None if energy is None else BoundEnergy(energy, scores, polytope, context)
        return cls(scores, polytope, bound, settings, TimeBudget(settings.time_limit))

    @cached_property
    def oracle(self) -> Oracle:
        """The oracle for this polytope and these settings."""
        limits = self.settings.oracle_limits(with_energy=self.energy is not None)
        return Oracle(
            self.polytope,
            self.settings.entropy,
            limits,
            method=self.settings.oracle,
            max_sweeps=None if self.energy is None else _SWEEPS_PER_STEP,
            budget=self.budget,
        )

    def plus(self, bonus: Tensor) -> "Objective":
        """Add `bonus` to the node scores. The energy still sees the scores without it."""
        return replace(self, scores=self.scores + Scores(bonus))

    def given(self, possible: Tensor) -> "Objective":
        """Restrict the objective to beliefs that keep to the `possible` states `[B, N, K]`."""
        polytope = self.polytope.given(possible)
        energy = None if self.energy is None else self.energy.within(polytope)
        return replace(self, polytope=polytope, energy=energy)


@dataclass(frozen=True)
class Stopping:
    """An example stops once its gap is within `tol`, or else after `max_steps`."""

    min_steps: int
    max_steps: int
    tol: float

    def unfinished(self, gap: Tensor, value: Tensor) -> Tensor:
        """Return which examples' gaps, relative to their values, are above `tol`."""
        return gap > self.tol * value.abs().clamp_min(1)
