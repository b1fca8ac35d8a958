"""Chooses the algorithms for a graph, and keeps what they all promise."""

import math
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import forest, forest_torch, relaxation, relaxation_torch, sweeps, sweeps_torch
from gspen.oracles.contract import Limits, Marginals, Problem, Vertex
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology
from gspen.regions import Beliefs, Scores, first_index

ENTROPIES = ("tree", "bethe", "regions")
ORACLES = ("auto", "lp", "ilp")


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

    def best(self, scores: Scores, messages: Tensor | None = None) -> Vertex:
        """O₀: the best labelling or, with cycles and the method "auto", the best that is found."""
        problem = self._problem(scores, messages)
        if self.method == "ilp":
            vertex = _programs().best(problem)
        elif topology(self.polytope.graph).is_forest:
            vertex = self._on_device(scores, forest, forest_torch).best(problem)
        else:
            vertex = self._on_device(scores, relaxation, relaxation_torch).best(problem)
            if self.polytope.forbids and vertex.value.isneginf().any():
                vertex = _programs().made_legal(problem, vertex)
        self._check(vertex.value, vertex.bound)
        if self.method == "lp":
            beliefs, value = _programs().fractional(problem)
            return Vertex(vertex.labels, value, fractional=beliefs)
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
        # Below this, 1/τ overflows.
        temperature = max(temperature, torch.finfo(scores.unary.dtype).tiny)
        graph = self.polytope.graph
        exact = graph.num_edges == 0 or (self.entropy != "regions" and topology(graph).is_forest)
        modules = (forest, forest_torch) if exact else (sweeps, sweeps_torch)
        module = self._on_device(scores, *modules)
        marginals = module.marginals(self._problem(scores, messages), temperature, edges)
        self._check(marginals.value, marginals.value)
        return marginals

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

    def _on_device(self, scores: Scores, kernels: ModuleType, plain: ModuleType) -> ModuleType:
        return kernels if self.compiled and scores.unary.is_cpu else plain

    def _problem(self, scores: Scores, messages: Tensor | None) -> Problem:
        unary, pairwise = self.polytope.forbid(scores)
        return Problem(self.polytope, unary, pairwise, self.entropy, self.limits, messages)

    def _check(self, value: Tensor, bound: Tensor) -> None:
        if math.isfinite(value.detach().sum()) or value.isfinite().all():
            return
        (example,) = first_index(~value.isfinite())
        if value[example] != -math.inf or not self.polytope.forbids:
            raise InputError(f"the scores of example {example} are too large for {value.dtype}")
        if bound[example] > -math.inf:
            raise InputError(
                f"no legal labelling was found for example {example}; oracle='ilp' searches on "
                "until it finds one or proves that there is none"
            )
        raise InputError(f"example {example} has no legal labelling: -inf scores forbid them all")


def _programs() -> ModuleType:
    """SciPy's optimisers are slow to import, and seldom needed."""
    return import_module("gspen.oracles.programs")
