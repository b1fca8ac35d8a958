"""The GSPEN layer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from gspen.counts import Count, check_constraints
from gspen.errors import InputError, check_choice
from gspen.graph import Graph
from gspen.losses import Loss, check_labels
from gspen.regions import Energy, Potts
from gspen.solvers.eager import is_transformed
from gspen.solvers.infer import Result, infer_with, uncompiled_inference
from gspen.solvers.inputs import check_graph, check_inputs
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings
from gspen.solvers.transforms import Untransformed


class GSPEN(nn.Module):
    """A layer that runs inference over a graph, and gives the loss that trains through it.

    Put it on top of a network that gives the scores. Its only parameters are its energy's.

    Args:
        graph: N nodes and E edges, or a list with a graph per example. With None, each call must
            give its own.
        energy: `energy(beliefs, scores) -> [B]`, higher is better.
        temperature: The entropy's weight, as in `gspen.infer`.
        loss: "ssvm", the structured hinge, or "marginal", the node beliefs' cross-entropy.
        margin: The weight of the Hamming term in "ssvm".
        entropy: "tree", "bethe", or the paper's "regions".
        solver: "auto", or the paper's "frank-wolfe" or "mirror-descent".
        oracle: "auto", "lp", "ilp" or "exact", as in `gspen.infer`.
        max_iter: The most steps of the solver or, with no energy, sweeps of the oracle.
        tol: The relative gap at which an example stops.
        constraints: A list of `gspen.Count`. The labels keep them, and the beliefs in expectation.
        time_limit: The seconds that a call may spend on searching. `math.inf` lifts the limit.

    Attributes:
        graph: The graph, the list of graphs, or None.
        energy: The energy, or None.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        >>> import gspen, torch
        >>> layer = gspen.GSPEN(gspen.Graph.chain(3), energy=gspen.energies.MLP(3))
        >>> unary = torch.tensor([[[0.0, 2.0], [2.0, 0.0], [0.0, 2.0]]], requires_grad=True)
        >>> layer(unary).labels
        tensor([[1, 0, 1]])
        >>> layer.loss(unary, None, torch.tensor([[1, 1, -100]])).backward()
        >>> unary.grad.shape
        torch.Size([1, 3, 2])
    """

    def __init__(
        self,
        graph: Graph | Sequence[Graph] | None = None,
        *,
        energy: Energy | None = None,
        temperature: float = 1.0,
        loss: str = "ssvm",
        margin: float = 0.0,
        entropy: str = "tree",
        solver: str = "auto",
        oracle: str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        constraints: Iterable[Count] | None = None,
        time_limit: float = 60.0,
    ) -> None:
        super().__init__()
        if graph is not None:
            check_graph(graph)
        self.graph = graph
        self.energy = energy
        self._loss = Loss(loss, margin)
        self._settings = Settings(
            temperature=temperature,
            entropy=entropy,
            solver=solver,
            oracle=oracle,
            max_iter=max_iter,
            tol=tol,
            constraints=check_constraints(constraints),
            time_limit=time_limit,
        )
        self._loss.check(temperature)

    def forward(
        self,
        unary: Tensor,
        pairwise: Tensor | Potts | None = None,
        mask: Tensor | None = None,
        *,
        graph: Graph | Sequence[Graph] | None = None,
        edge_mask: Tensor | None = None,
        context: Tensor | None = None,
        constraints: Iterable[Count] | None = None,
    ) -> Result:
        """Run inference with the layer's graph, energy and settings.

        Args:
            unary: `[B, N, K]` scores. -inf forbids a state.
            pairwise: `[B, E, K, K]`, `[E, K, K]` or `[K, K]` scores, a `gspen.Potts`, or None.
            mask: `[B, N]`. A node that is False is absent, and so are its edges.
            graph: This batch's graph, or list of graphs, in place of the layer's own.
            edge_mask: `[B, E]`. An edge that is False is absent.
            context: A tensor with a row per example, which the energy gets as `scores.context`.
            constraints: Counts that hold for this batch, on top of the layer's own.

        Returns:
            What `gspen.infer` does.
        """
        settings = self._settings_with(constraints)
        graph = self._graph_or_own(graph)
        return infer_with(settings, graph, unary, pairwise, mask, edge_mask, context, self.energy)

    @uncompiled_inference
    def loss(
        self,
        unary: Tensor,
        pairwise: Tensor | Potts | None,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: str = "mean",
        *,
        graph: Graph | Sequence[Graph] | None = None,
        edge_mask: Tensor | None = None,
        context: Tensor | None = None,
        constraints: Iterable[Count] | None = None,
    ) -> Tensor:
        """Compute the loss of the true labels.

        Args:
            unary: `[B, N, K]` scores. -inf forbids a state.
            pairwise: `[B, E, K, K]`, `[E, K, K]` or `[K, K]` scores, a `gspen.Potts`, or None.
            labels: `[B, N]` states, with -100 where unknown.
            mask: `[B, N]`. A node that is False is absent, and so are its edges.
            reduction: "mean" or "sum" over the examples, or "none".
            graph: This batch's graph, or list of graphs, in place of the layer's own.
            edge_mask: `[B, E]`. An edge that is False is absent.
            context: A tensor with a row per example, which the energy gets as `scores.context`.
            constraints: Counts that hold for this batch, on top of the layer's own.

        Returns:
            A scalar, or `[B]` with the reduction "none".
        """
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        compute = partial(self._losses, self._settings_with(constraints), self._graph_or_own(graph))
        inputs = unary, pairwise, labels, mask, edge_mask, context
        if is_transformed():
            losses = Untransformed(inputs, self.energy).call(compute)
        else:
            losses = compute(*inputs, self.energy)
        if reduction == "none":
            return losses
        return losses.sum() / (max(len(losses), 1) if reduction == "mean" else 1)

    def _losses(
        self,
        settings: Settings,
        graph: Graph | Sequence[Graph],
        unary: Tensor,
        pairwise: Tensor | Potts | None,
        labels: Tensor,
        mask: Tensor | None,
        edge_mask: Tensor | None,
        context: Tensor | None,
        energy: Energy | None,
    ) -> Tensor:
        scores, polytope = check_inputs(graph, unary, pairwise, mask, edge_mask)
        objective = Objective.of(scores, polytope, settings, energy, context)
        possible = check_labels(labels, scores, objective.polytope, objective.budget)
        return self._loss(objective, possible)

    def _graph_or_own(self, graph: Graph | Sequence[Graph] | None) -> Graph | Sequence[Graph]:
        graph = self.graph if graph is None else graph
        if graph is None:
            raise InputError("this layer was built with no graph, so each call needs graph=")
        return graph

    def _settings_with(self, constraints: Iterable[Count] | None) -> Settings:
        if constraints is None:
            return self._settings
        counts = self._settings.constraints + check_constraints(constraints)
        return replace(self._settings, constraints=counts)

    def extra_repr(self) -> str:
        graph = None if self.graph is None else check_graph(self.graph)
        return f"{graph}, temperature={self._settings.temperature}, loss={self._loss.name!r}"
