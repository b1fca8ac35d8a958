"""The model: scores, edges and an energy, of which the last two may be switched off."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from gspen import energies
from gspen.encoders.features import Perceptron, Scaler
from gspen.energies.gradient import full_precision
from gspen.errors import DivergenceError, InputError
from gspen.graph import Graph
from gspen.losses import Loss, admit_labels
from gspen.regions import Energy
from gspen.solvers.infer import Result
from gspen.solvers.inputs import admit
from gspen.solvers.objective import Objective
from gspen.training.examples import Batch
from gspen.training.recipes import MODELS, RIVALS, Stage, inference_settings

EnergyFactory = Callable[..., Energy]


class Problem(NamedTuple):
    """The arguments of `infer` that a batch determines."""

    graph: Graph
    unary: Tensor
    pairwise: Tensor | None
    mask: Tensor | None = None
    edge_mask: Tensor | None = None
    context: Tensor | None = None


class Model(nn.Module, ABC):
    """Grows a stage at a time, and predicts with the inference settings of its last stage.

    A subclass says how an example's features become the tables of a graph.
    """

    def __init__(self, scaler: Scaler, graph: Graph, num_states: int) -> None:
        super().__init__()
        self.scaler, self.graph, self.num_states = scaler, graph, num_states
        self.stages: list[Stage] = []
        self.scores: nn.Module | None = None
        self.edges: nn.Module | None = None
        self.energy: Energy | None = None

    @property
    def name(self) -> str:
        """Which of the models this is so far."""
        for name, solver in RIVALS.items():
            if self.stages[-1].solver == solver:
                return name
        parts = {stage.part for stage in self.stages} - {"all"}
        return next(name for name, wanted in MODELS.items() if parts == wanted)

    @property
    def device(self) -> torch.device:
        return self.scaler.spread.device

    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        """Add the stage's part, as a no-op. Return the parameters that the stage trains."""
        if stage.part == "scores":
            self.scores = self._new_scores(stage)
        elif stage.part == "edges":
            self.edges = self._new_edges(stage)
        elif stage.part == "energy":
            self.energy = self._new_energy(stage) if energy is None else energy(*self.size)
            if not callable(self.energy):
                raise InputError(f"energy must build a function or a module; got {self.energy!r}")
        self.stages.append(stage)
        self.to(self.device, torch.float32)  # Whatever the caller made the default type.
        # A DVN's scores are not log-odds but shares of its value, so they cannot stay frozen.
        part = self if stage.part == "all" or self.name == "dvn" else getattr(self, stage.part)
        return list(part.parameters()) if isinstance(part, nn.Module) else []

    def with_scores(self, scores: nn.Module | None) -> Self:
        """A copy with other scores. Its other parts are shared."""
        model = self._shallow_copy()
        model.scores = scores
        return model

    def only(self, *parts: str) -> Self:
        """A copy with its scores and these parts. Without the energy, its beliefs are soft."""
        model, last = self._shallow_copy(), self.stages[-1]
        for part in {"edges", "energy"}.difference(parts):
            setattr(model, part, None)
        if model.energy is None:
            soft = last.temperature or 1.0
            model.stages = [replace(last, solver="auto", max_iter=None, tol=None, temperature=soft)]
        return model

    def _shallow_copy(self) -> Self:
        model = copy.copy(self)
        model._modules = dict(self._modules)
        return model

    def loss(self, batch: Batch) -> Tensor:
        """The last stage's loss, `[B]`."""
        objective, stage = self.objective(batch), self.stages[-1]
        possible = self._possible(batch, objective)
        if stage.reveal:  # Some examples are given a random share of their labels.
            chosen, share = torch.rand(2, len(possible), 1, 1, device=self.device)
            draws = torch.rand(*possible.shape[:2], 1, device=self.device)
            objective = objective.given(possible | (draws >= share * (chosen < stage.reveal)))
        return Loss(stage.loss, stage.margin)(objective, possible)

    @torch.no_grad()
    def results(
        self, batches: Iterable[Batch], *, given: bool = False
    ) -> Iterator[tuple[Batch, Result]]:
        """Inference, a batch at a time. If `given`, it keeps to the examples' known labels."""
        for batch in batches:
            with full_precision(self.device):
                objective = self.objective(batch)
                if given:
                    objective = objective.given(self._possible(batch, objective))
                result = Result(objective)
            yield batch, result

    def objective(self, batch: Batch) -> Objective:
        settings = inference_settings(self.stages[-1])
        problem = self._problem(batch)
        return Objective.of(*admit(*problem[:5]), settings, self.energy, problem.context)

    def _possible(self, batch: Batch, objective: Objective) -> Tensor:
        """The states that the batch's labels leave possible, `[B, N, K]`."""
        return admit_labels(batch.labels, objective.scores, objective.polytope)

    def _check_finite(self, batch: Batch, unary: Tensor) -> None:
        """A score that overflowed to -inf would otherwise pass for one that forbids a state."""
        if math.isfinite(unary.detach().sum()):
            return
        if (finite := unary.isfinite().flatten(1).all(1)).all():
            return
        if self.training:
            raise DivergenceError("the scores overflow")
        raise InputError(
            f"the scores of example {batch.indices[~finite.cpu().numpy()].min()} overflow: its "
            "features are far larger than those in training, or training diverged"
        )

    @property
    @abstractmethod
    def size(self) -> tuple[int, ...]:
        """What a caller's own energy is built from."""

    @abstractmethod
    def _problem(self, batch: Batch) -> Problem: ...

    @abstractmethod
    def _new_scores(self, stage: Stage) -> nn.Module: ...

    @abstractmethod
    def _new_edges(self, stage: Stage) -> nn.Module: ...

    def _new_energy(self, stage: Stage) -> Energy:
        options: dict[str, Any] = {"with_scores": stage.with_scores}
        if stage.hidden and stage.network != "quadratic":
            options["hidden"] = stage.hidden[0]
        if stage.network == "convolutional":
            return energies.Convolutional(self.num_states, width=stage.width, **options)
        if stage.network == "pooled":
            return energies.Pooled(self.num_states, **options)
        if stage.with_edges and self.edges is not None:
            options["num_edges"] = self.graph.num_edges
        dense = energies.Quadratic if stage.network == "quadratic" else energies.MLP
        return dense(self.graph.num_nodes, self.num_states, **options)

    def _perceptron(self, stage: Stage, outputs: int) -> Perceptron:
        return Perceptron(
            [len(self.scaler.spread), *stage.hidden, outputs],
            dropout=stage.dropout,
            input_dropout=stage.input_dropout,
            flip=stage.flip,
            silent=stage.part == "edges",
        )


class Tables(nn.Module):
    """Edge scores that do not depend on the input."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.tables = nn.Parameter(torch.zeros(shape))

    def forward(self, inputs: Any) -> Tensor:
        return self.tables
