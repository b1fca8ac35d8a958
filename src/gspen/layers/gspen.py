"""The GSPEN layer."""

from torch import Tensor, nn

from gspen.errors import InputError, check_choice
from gspen.graph import Graph
from gspen.losses import Loss, check_labels
from gspen.regions import Energy
from gspen.solvers.infer import Result, infer_with, uncompiled
from gspen.solvers.inputs import check_inputs
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings


class GSPEN(nn.Module):
    """Inference and its loss over one graph. The layer's only parameters are its energy's.

    `loss` is "ssvm", whose Hamming term `margin` scales, or "marginal". The other arguments, and
    the tensors that the methods take, are those of `gspen.infer`.
    """

    def __init__(
        self,
        graph: Graph,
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
    ) -> None:
        super().__init__()
        if not isinstance(graph, Graph):
            raise InputError(f"graph must be a gspen.Graph; got {type(graph).__name__}")
        self.graph, self.energy = graph, energy
        self._loss = Loss(loss, margin)
        self._settings = Settings(
            temperature=temperature,
            entropy=entropy,
            solver=solver,
            oracle=oracle,
            max_iter=max_iter,
            tol=tol,
        )
        self._loss.check(temperature)

    def forward(
        self,
        unary: Tensor,
        pairwise: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        edge_mask: Tensor | None = None,
        context: Tensor | None = None,
    ) -> Result:
        return infer_with(
            self._settings, self.graph, unary, pairwise, mask, edge_mask, self.energy, context
        )

    @uncompiled
    def loss(
        self,
        unary: Tensor,
        pairwise: Tensor | None,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: str = "mean",
        *,
        edge_mask: Tensor | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """The loss of `labels` `[B, N]`, where -100 is unknown.

        `reduction` is over the examples: "mean", "sum" or "none".
        """
        check_choice("reduction", reduction, ("mean", "sum", "none"))
        scores, polytope = check_inputs(self.graph, unary, pairwise, mask, edge_mask)
        objective = Objective.of(scores, polytope, self._settings, self.energy, context)
        losses = self._loss(objective, check_labels(labels, scores, polytope))
        if reduction == "none":
            return losses
        return losses.sum() / (max(len(losses), 1) if reduction == "mean" else 1)

    def extra_repr(self) -> str:
        return f"{self.graph}, temperature={self._settings.temperature}, loss={self._loss.name!r}"
