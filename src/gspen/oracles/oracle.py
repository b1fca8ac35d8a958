"""Chooses the algorithms for a graph, and keeps what they all promise."""

import math
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.oracles import forest, forest_torch, sweeps, sweeps_torch
from gspen.oracles.contract import Limits, Marginals, Problem, Vertex
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology
from gspen.regions import Beliefs, Scores, first_index

ENTROPIES = ("tree", "bethe", "regions")
ORACLES = ("auto",)


@dataclass(frozen=True)
class Oracle:
    """O_τ(z) over one polytope. Scores are finite here: the polytope says what is forbidden.

    `messages` are where an iterative algorithm starts: pass those of a call with similar scores.
    """

    polytope: Polytope
    entropy: str = "tree"
    limits: Limits = Limits()  # noqa: RUF009 (it is immutable)
    compiled: bool = True  # False takes the plain-torch algorithms on the CPU too.

    def __post_init__(self) -> None:
        if not topology(self.polytope.graph).is_forest:
            raise InputError("the graph has a cycle; only forests are supported")

    def best(self, scores: Scores, messages: Tensor | None = None) -> Vertex:
        """O₀: the best labelling."""
        module = self._on_device(scores, forest, forest_torch)
        vertex = module.best(self._problem(scores, messages))
        self._check(vertex.value)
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
        exact = self.entropy != "regions" or self.polytope.graph.num_edges == 0
        modules = (forest, forest_torch) if exact else (sweeps, sweeps_torch)
        module = self._on_device(scores, *modules)
        marginals = module.marginals(self._problem(scores, messages), temperature, edges)
        self._check(marginals.value)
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

    def _check(self, value: Tensor) -> None:
        if math.isfinite(value.detach().sum()) or value.isfinite().all():
            return
        (example,) = first_index(~value.isfinite())
        constrained = self.polytope.allowed_states, self.polytope.allowed_pairs
        if value[example] == -math.inf and any(each is not None for each in constrained):
            raise InputError(
                f"example {example} has no legal labelling: -inf scores forbid them all"
            )
        raise InputError(f"the scores of example {example} are too large for {value.dtype}")
