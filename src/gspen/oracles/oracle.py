"""Chooses the algorithms for a graph, and keeps what they all promise."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import (
    counts_best,
    counts_marginals,
    elimination,
    elimination_torch,
    forest,
    forest_torch,
    mixed,
    penalties,
    potts,
    potts_forest_torch,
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
    # With counts, the first that were found. They may be hard to find again under other scores.
    legal_labels: list[Tensor] = field(default_factory=list)
    has_cycles: bool = field(init=False)  # whether the graph is not a forest

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_cycles", not topology(self.polytope.graph).is_forest)

    @property
    def approximates(self) -> bool:
        """Whether answers come from message passing around cycles, and so may not be exact."""
        return self.method != "exact" and self.has_cycles

    def approximated(self, device: torch.device) -> Tensor:
        """`approximates` for each example, `[B or 1]`. A forest among other graphs stays exact."""
        cyclic = ~topology(self.polytope.graph).forests & self.approximates
        return torch.from_numpy(cyclic).to(device)

    @property
    def is_mixed(self) -> bool:
        """Whether some examples' answers are approximate, and others' are not."""
        return self.approximates and topology(self.polytope.graph).is_mixed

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
            vertex = _programs().best(problem, self.budget, lambda: self.best_found(scores, None))
        else:
            vertex = self.best_found(scores, messages)
        if self.polytope.counts is not None:
            counts_best.check_legal(self, scores, vertex)
            self.legal_labels[:] = self.legal_labels or [vertex.labels.clone()]
        self._check(vertex.value, vertex.bound)
        if self.method == "lp":
            vertex = _programs().fractional(self._problem(scores, None), vertex, self.budget)
        return vertex

    def search_on(self, scores: Scores, vertex: Vertex, chosen: Tensor, goal: str) -> Vertex:
        """Let HiGHS improve the `chosen` examples `[B]`, towards one of `programs.GOALS`."""
        programs = _programs()
        options = programs.GOALS[goal]
        return programs.search_on(self._problem(scores, None), vertex, chosen, self.budget, options)

    def without_counts(self) -> "Oracle":
        """The oracle that multipliers on the counts are wrapped around."""
        return replace(self, polytope=replace(self.polytope, counts=None), method="auto")

    def best_found(self, scores: Scores, messages: Tensor | None) -> Vertex:
        """Run gspen's own algorithms. The value is -inf where they find no legal labelling."""
        if self.polytope.counts is not None:
            return counts_best.best(self, scores, messages)
        if self.eliminates:
            return self._elimination(scores).best(self._problem(scores, None))
        if self.is_mixed:
            return mixed.by_kind(Oracle.best_found, self, scores, messages)
        problem = self._problem(scores, messages, keep_potts=True)
        if not self.has_cycles:
            modules = (potts, potts_forest_torch) if problem.is_potts else (forest, forest_torch)
            vertex = self._on_device(scores, *modules).best(problem)
        else:
            kernels = potts if problem.is_potts else relaxation
            module = self._on_device(scores, kernels, relaxation_torch)
            vertex = penalties.best(module.best, problem, scores)
            if self.polytope.forbids and vertex.value.isneginf().any():
                vertex = _programs().made_legal(self._problem(scores, None), vertex, self.budget)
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
        if self.polytope.counts is not None:
            return counts_marginals.marginals(self, scores, temperature, messages, edges)
        if self.eliminates:
            algorithm = self._elimination(scores).marginals
            exact: Marginals = algorithm(self._problem(scores, None), temperature, edges)
            self._check(exact.value, exact.value)
            return exact
        if self.approximates and messages is None and self.polytope.allowed_pairs is not None:
            self._check_satisfiable(scores)
        marginals = self._pass_messages(scores, messages, temperature, edges)
        self._check(marginals.value, marginals.value)
        return marginals

    def _pass_messages(
        self, scores: Scores, messages: Tensor | None, temperature: float, edges: bool
    ) -> Marginals:
        """Return the marginals by sum-product on a forest, and by sweeps elsewhere."""
        if self.is_mixed:
            by_part = partial(Oracle._pass_messages, temperature=temperature, edges=edges)
            return mixed.by_kind(by_part, self, scores, messages)
        problem = self._problem(scores, messages, keep_potts=not edges)
        if self.approximates and self.limits.max_iter is None:
            problem = problem._replace(limits=self.limits._replace(max_iter=self.max_sweeps))
        if problem.is_potts:  # Even on a forest it takes a message back out of a sum.
            plain = sweeps_torch if self.iterates else potts_forest_torch
            algorithm = self._on_device(scores, potts, plain).marginals
            problem = problem if self.iterates else problem._replace(entropy="tree")
            marginals = penalties.marginals(algorithm, problem, scores, temperature, edges)
        elif self.iterates:
            algorithm = self._on_device(scores, sweeps, sweeps_torch).marginals
            marginals = penalties.marginals(algorithm, problem, scores, temperature, edges)
        else:
            algorithm = self._on_device(scores, forest, forest_torch).marginals
            marginals = algorithm(problem, temperature, edges)
        return marginals

    def resumable(self, marginals: Marginals) -> Tensor | None:
        """The messages that lead back to these beliefs. With cycles a cold start may not."""
        return marginals.progress.messages if self.approximates and marginals.progress else None

    def unsettled(self, marginals: Marginals) -> Tensor:
        """How far message passing's beliefs disagree, `[B]`; 0 where it converged."""
        assert marginals.progress is not None
        disagreement = marginals.progress.gap
        if self.is_mixed:
            disagreement = disagreement.where(self.approximated(disagreement.device), 0)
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
            start = messages
            if marginals.same is not None and marginals.progress is not None:
                # Sweeps over tables are far slower, so they take up the messages that converged.
                start = messages if self.unsettled(marginals).any() else marginals.progress.messages
            with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
                joint = self.marginals(scores, temperature, start, edges=True).pairwise
            assert joint is not None
            return joint

        same = marginals.same
        return Beliefs(marginals.unary, pairwise, None if same is None else lambda: same)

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

    def _problem(
        self, scores: Scores, messages: Tensor | None, *, keep_potts: bool = False
    ) -> Problem:
        keep_potts &= scores.unary.shape[2] > 2  # For two states, tables are the faster way.
        forbid = self.polytope.forbid_entries if keep_potts else self.polytope.forbid
        unary, pairwise = forbid(scores)
        return Problem(self.polytope, unary, pairwise, self.entropy, self.limits, messages)

    def _check(self, value: Tensor, bound: Tensor) -> None:
        """Name the first example whose value is not finite, and the cause."""
        if self.polytope.is_unchecked:  # The kernels have checked the value with the scores.
            return
        total = (value.detach() if value.requires_grad else value).sum()
        if math.isfinite(total) or value.isfinite().all():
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
