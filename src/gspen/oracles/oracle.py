"""Chooses the algorithms for a graph, and keeps what they all promise."""

import math
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import (
    counts_best,
    elimination,
    elimination_torch,
    forest,
    forest_torch,
    penalties,
    relaxation,
    relaxation_torch,
    sweeps,
    sweeps_torch,
)
from gspen.oracles.buckets import plan_buckets
from gspen.oracles.budget import TimeBudget
from gspen.oracles.contract import Limits, Marginals, Problem, Vertex
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology
from gspen.regions import Beliefs, Scores, check_table_size, first_index

ENTROPIES = ("tree", "bethe", "regions")
ORACLES = ("auto", "lp", "ilp", "exact")


@dataclass(frozen=True)
class Oracle:
    """O_τ(z) over one polytope. Scores are finite here: the polytope says what is forbidden.

    `messages` are where an iterative algorithm starts: pass those of a call with similar scores.
    """

    polytope: Polytope
    entropy: str = "tree"
    limits: Limits = Limits()  # noqa: RUF009 (it is immutable)
    compiled: bool = True  # False takes the plain-torch algorithms on the CPU too.
    method: str = "auto"  # one of ORACLES
    max_sweeps: int | None = None  # the most sweeps for marginals with cycles, if `limits` has none
    budget: TimeBudget = field(default_factory=TimeBudget)

    @property
    def has_cycles(self) -> bool:
        """Whether the graph is not a forest."""
        return not topology(self.polytope.graph).is_forest

    @property
    def approximates(self) -> bool:
        """Whether answers come from message passing around cycles, and so may not be exact."""
        return self.method != "exact" and self.has_cycles

    @property
    def eliminates(self) -> bool:
        """Whether answers come from variable elimination. A forest has its own exact algorithms."""
        return self.method == "exact" and self.has_cycles

    @property
    def iterates(self) -> bool:
        """Whether marginals take sweeps of message passing."""
        if self.method == "exact":
            return False
        return self.has_cycles or (self.entropy == "regions" and self.polytope.graph.num_edges > 0)

    def best(self, scores: Scores, messages: Tensor | None = None) -> Vertex:
        """O₀: the best labelling or, with cycles and the method "auto", the best that is found."""
        if self.method == "ilp":
            problem = self._problem(scores, None)
            vertex = _programs().best(problem, self.budget, lambda: self._best_found(scores, None))
        else:
            vertex = self._best_found(scores, messages)
        if self.polytope.counts is not None:
            counts_best.check_legal(self, scores, vertex)
        self._check(vertex.value, vertex.bound)
        if self.method == "lp":
            vertex = _programs().fractional(self._problem(scores, None), vertex, self.budget)
        return vertex

    def search_on(
        self, scores: Scores, vertex: Vertex, chosen: Tensor, *, to_the_best: bool = True
    ) -> Vertex:
        """Let HiGHS improve the `chosen` examples `[B]`, to the best or to any legal labelling."""
        programs = _programs()
        options = programs.TO_THE_BEST if to_the_best else programs.TO_THE_FIRST
        return programs.search_on(self._problem(scores, None), vertex, chosen, self.budget, options)

    def without_counts(self) -> "Oracle":
        """The oracle that multipliers on the counts are wrapped around."""
        return replace(self, polytope=replace(self.polytope, counts=None), method="auto")

    def _best_found(self, scores: Scores, messages: Tensor | None) -> Vertex:
        """Run gspen's own algorithms. The value is -inf where they find no legal labelling."""
        if self.polytope.counts is not None:
            return counts_best.best(self, scores, messages)
        if self.eliminates:
            return self._elimination(scores).best(self._problem(scores, None))
        problem = self._problem(scores, messages)
        if not self.has_cycles:
            vertex = self._on_device(scores, forest, forest_torch).best(problem)
        else:
            module = self._on_device(scores, relaxation, relaxation_torch)
            vertex = penalties.best(module.best, problem, scores)
            if self.polytope.forbids and vertex.value.isneginf().any():
                vertex = _programs().made_legal(problem, vertex, self.budget)
        return vertex

    def marginals(
        self,
        scores: Scores,
        temperature: float,
        messages: Tensor | None = None,
        *,
        edges: bool = False,
    ) -> Marginals:
        """O_τ for τ > 0. The value and the beliefs are differentiable."""
        if edges:
            batch, _, states = scores.unary.shape
            check_table_size(batch, self.polytope.graph.num_edges, states)
        # Below this, 1/τ overflows.
        temperature = max(temperature, torch.finfo(scores.unary.dtype).tiny)
        if self.eliminates:
            algorithm = self._elimination(scores).marginals
            exact: Marginals = algorithm(self._problem(scores, None), temperature, edges)
            self._check(exact.value, exact.value)
            return exact
        problem = self._problem(scores, messages)
        if self.approximates and messages is None and self.polytope.allowed_pairs is not None:
            self._check_satisfiable(scores)
        if self.approximates and self.limits.max_iter is None:
            problem = problem._replace(limits=self.limits._replace(max_iter=self.max_sweeps))
        if self.iterates:
            algorithm = self._on_device(scores, sweeps, sweeps_torch).marginals
            marginals = penalties.marginals(algorithm, problem, scores, temperature, edges)
        else:
            algorithm = self._on_device(scores, forest, forest_torch).marginals
            marginals = algorithm(problem, temperature, edges)
        self._check(marginals.value, marginals.value)
        return marginals

    def resumable(self, marginals: Marginals) -> Tensor | None:
        """The messages that lead back to these beliefs. With cycles a cold start may not."""
        return marginals.progress.messages if self.approximates and marginals.progress else None

    def unsettled(self, marginals: Marginals) -> Tensor:
        """How far message passing's beliefs disagree, `[B]`; 0 where it converged."""
        assert marginals.progress is not None
        disagreement = marginals.progress.gap
        return disagreement.where(disagreement > self.limits.for_sweeps(disagreement.dtype)[1], 0)

    def safe_gap(self, gap: Tensor, value: Tensor, *sources: Marginals) -> Tensor:
        """A solver's `gap`, computed from `sources`, allowing for sweeps that were cut short.

        Their values are still drifting, so the gap may be anything, even 0. Relative to `value`, it
        is then no less than their beliefs' disagreement.
        """
        if not self.approximates:
            return gap.clamp_min(0)
        disagreement = torch.stack([self.unsettled(source) for source in sources]).amax(0)
        floor = disagreement * value.detach().abs().clamp_min(1)
        return torch.where(disagreement > 0, gap.abs() + floor, gap.clamp_min(0))

    def beliefs(
        self,
        marginals: Marginals,
        scores: Scores,
        temperature: float,
        messages: Tensor | None = None,
    ) -> Beliefs:
        """The beliefs from a call of `marginals`, which is repeated if edge beliefs are missed."""
        with_gradients = torch.is_grad_enabled()

        def pairwise() -> Tensor:
            if marginals.pairwise is not None:
                return marginals.pairwise
            with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
                joint = self.marginals(scores, temperature, messages, edges=True).pairwise
            assert joint is not None
            return joint

        return Beliefs(marginals.unary, pairwise)

    def _check_satisfiable(self, scores: Scores) -> None:
        """Check that a legal labelling exists. With cycles, legal beliefs do not prove it."""
        polytope = self.polytope
        zeros = torch.zeros_like(scores.unary)
        assert polytope.allowed_pairs is not None
        by_example = polytope.mask, polytope.edge_mask, polytope.allowed_states
        if len(polytope.allowed_pairs) == 1 and all(flags is None for flags in by_example):
            zeros = zeros[:1]  # All examples have the same constraints.
        replace(self, limits=Limits(), method="auto").best(Scores(zeros))

    def _elimination(self, scores: Scores) -> ModuleType:
        """Return its algorithms. Too wide a graph is refused here, before any table is built."""
        plan_buckets(self.polytope.graph, scores.unary.shape[2])
        return self._on_device(scores, elimination, elimination_torch)

    def _on_device(self, scores: Scores, kernels: ModuleType, plain: ModuleType) -> ModuleType:
        return kernels if self.compiled and scores.unary.is_cpu else plain

    def _problem(self, scores: Scores, messages: Tensor | None) -> Problem:
        unary, pairwise = self.polytope.forbid(scores)
        return Problem(self.polytope, unary, pairwise, self.entropy, self.limits, messages)

    def _check(self, value: Tensor, bound: Tensor) -> None:
        """Name the first example whose value is not finite, and the cause."""
        if math.isfinite(value.detach().sum()) or value.isfinite().all():
            return
        (example,) = first_index(~value.isfinite())
        if value[example] != -math.inf or not self.polytope.forbids:
            raise InputError(f"the scores of example {example} are too large for {value.dtype}")
        if bound[example] > -math.inf:
            raise InputError(
                f"no legal labelling was found for example {example}; at temperature=0, "
                "oracle='ilp' searches on, for as long as time_limit allows"
            )
        raise InputError(f"example {example} has no legal labelling: -inf scores forbid them all")


def _programs() -> ModuleType:
    """Import the module that uses SciPy's optimisers, which are slow to load and seldom needed."""
    return import_module("gspen.oracles.programs")
