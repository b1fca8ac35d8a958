"""The model: node scores, edge scores and an energy, which a recipe's stages add one at a time."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, NamedTuple, Self

import torch
from torch import Tensor, nn

from gspen.encoders.features import Perceptron
from gspen.energies.base import full_precision
from gspen.errors import DivergenceError, InputError
from gspen.graph import Graph, GraphBatch
from gspen.losses import Loss
from gspen.regions import Energy, Potts
from gspen.solvers.inputs import check_inputs
from gspen.solvers.objective import Objective, Solution
from gspen.solvers.solve import solve
from gspen.training.energy_spec import EnergyFactory, EnergySpec
from gspen.training.examples import Batch, ExamplesT
from gspen.training.recipes import BASELINES, MODELS, Stage, built_in_energy, inference_settings


class StagedModel(nn.Module, ABC, Generic[ExamplesT]):
    """What the trainer needs of a model."""

    _on_device: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.stages: list[Stage] = []
        self.register_buffer("_on_device", torch.empty(0), persistent=False)

    @abstractmethod
    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        """Add the stage's part, and return the parameters that the stage trains."""

    @abstractmethod
    def loss(self, batch: Batch[ExamplesT]) -> Tensor:
        """Return the last stage's loss for each example, `[B]`."""

    @property
    def name(self) -> str:
        """Which of `MODELS` this is so far."""
        for name, solver in BASELINES.items():
            if self.stages[-1].solver == solver:
                return name
        parts = {stage.part for stage in self.stages} - {"all"}
        return next(name for name, wanted in MODELS.items() if parts == wanted)

    @property
    def device(self) -> torch.device:
        return self._on_device.device

    def _check_finite(self, batch: Batch[ExamplesT], scores: Tensor) -> None:
        """A score that overflowed to -inf would otherwise pass for one that forbids a state."""
        if math.isfinite(scores.detach().sum()):
            return
        finite = scores.isfinite().flatten(1).all(1).cpu().numpy()
        if finite.all():
            return
        if self.training:
            raise DivergenceError("the scores overflow")
        raise InputError(
            f"the scores of example {batch.indices[~finite].min()} overflow: its "
            "features are far larger than those in training, or training diverged"
        )


class BatchScores(NamedTuple):
    """The arguments of `infer` that a batch determines."""

    graph: Graph | GraphBatch
    unary: Tensor
    pairwise: Tensor | Potts | None
    mask: Tensor | None = None
    edge_mask: Tensor | None = None
    context: Tensor | None = None


class StructuredModel(StagedModel[ExamplesT]):
    """It predicts with the inference settings of its last stage.

    A task's subclass says how examples become the scores of a graph.
    """

    def __init__(self, graph: Graph, num_states: int) -> None:
        super().__init__()
        self.graph, self.num_states = graph, num_states
        self.scores: nn.Module | None = None
        self.edges: nn.Module | None = None
        self.energy: Energy | None = None

    @property
    @abstractmethod
    def size(self) -> tuple[int, ...]:
        """What an `EnergyFactory` is called with."""

    @abstractmethod
    def batch_scores(self, batch: Batch[ExamplesT]) -> BatchScores:
        """Run the networks on a batch."""

    @abstractmethod
    def _possible_states(self, batch: Batch[ExamplesT], objective: Objective) -> Tensor:
        """Return the states that the batch's labels leave possible, `[B, N, K]`."""

    @abstractmethod
    def _new_scores(self, stage: Stage) -> nn.Module | None: ...

    @abstractmethod
    def _new_edges(self, stage: Stage) -> nn.Module: ...

    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        """Add the stage's part, and return the parameters that the stage trains.

        New edges and a new energy are no-ops. `energy` takes the place of the stage's own.
        """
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
        trains_all = stage.part == "all" or self.name == "dvn"
        trained = self if trains_all else getattr(self, stage.part)
        return list(trained.parameters()) if isinstance(trained, nn.Module) else []

    def loss(self, batch: Batch[ExamplesT]) -> Tensor:
        objective, stage = self.objective(batch), self.stages[-1]
        possible = self._possible_states(batch, objective)
        if stage.reveal:  # Some examples are given a random share of their labels.
            chance, share = torch.rand(2, len(possible), 1, 1, device=self.device)
            draws = torch.rand(*possible.shape[:2], 1, device=self.device)
            hidden = draws >= share * (chance < stage.reveal)
            objective = objective.given(possible | hidden)
        return Loss(stage.loss, stage.margin)(objective, possible)

    def objective(self, batch: Batch[ExamplesT]) -> Objective:
        """Return what inference maximises for a batch."""
        graph, unary, pairwise, mask, edge_mask, context = self.batch_scores(batch)
        scores, polytope = check_inputs(graph, unary, pairwise, mask, edge_mask)
        settings = inference_settings(self.stages[-1])
        return Objective.of(scores, polytope, settings, self.energy, context)

    def infer(self, batch: Batch[ExamplesT], *, given: bool = False) -> tuple[Objective, Solution]:
        """Run inference on a batch. If `given`, it keeps to the examples' known labels."""
        with full_precision(self.device):
            objective = self.objective(batch)
            if given:
                objective = objective.given(self._possible_states(batch, objective))
            return objective, solve(objective)

    def with_scores(self, scores: nn.Module | None) -> Self:
        """Return a copy with other node scores. It shares the other parts."""
        model = self._shallow_copy()
        model.scores = scores
        return model

    def only(self, *parts: str) -> Self:
        """Return a copy with the node scores and these parts. Without the energy it is soft."""
        model, last = self._shallow_copy(), self.stages[-1]
        for part in {"edges", "energy"}.difference(parts):
            setattr(model, part, None)
        if model.energy is None:
            soft = last.temperature or 1.0
            model.stages = [replace(last, solver="auto", max_iter=None, tol=None, temperature=soft)]
        return model

    def _shallow_copy(self) -> Self:
        model = copy.copy(self)
        vars(model)["_modules"] = dict(self._modules)  # Torch keeps the parts in this dict.
        return model

    def _new_energy(self, stage: Stage) -> Energy:
        reads_edges = stage.with_edges and self.edges is not None
        spec = EnergySpec.from_options(
            built_in_energy(stage.network).name,
            num_nodes=self.graph.num_nodes,
            num_states=self.num_states,
            num_edges=self.graph.num_edges if reads_edges else 0,
            width=stage.width,
            with_scores=stage.with_scores,
            **({"hidden": stage.hidden[0]} if stage.hidden else {}),
        )
        return spec()


class Tables(nn.Module):
    """Edge scores that do not depend on the input."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.tables = nn.Parameter(torch.zeros(shape))


def new_perceptron(stage: Stage, num_inputs: int, num_outputs: int) -> Perceptron:
    """Return the network that a stage describes. One for edges starts with an output of 0."""
    return Perceptron(
        [num_inputs, *stage.hidden, num_outputs],
        dropout=stage.dropout,
        input_dropout=stage.input_dropout,
        flip=stage.flip,
        zero_output=stage.part == "edges",
    )
