"""One stage's optimiser, and the state from which an interrupted stage goes on."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gspen.errors import DivergenceError, InputError
from gspen.runtime import Workers
from gspen.storage.state import Saveable, State
from gspen.training.examples import Batch
from gspen.training.model import StagedModel
from gspen.training.recipes import Stage
from gspen.training.update_rules import Moments, adam_step, sgd_step, sparse_step

_WARM_UP = 0.05  # The share of a stage over which a linear schedule rises.
_EXPLODED = 1e4  # With a weight this large, an error is put down to divergence.


@dataclass
class TrainState(Saveable):
    """How far a stage has come."""

    kind = "train-state"

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_score: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])
    best_epoch: int = 0
    best_weights: list[object] = field(default_factory=list)
    best_log_likelihood: float = -math.inf
    last_gain: int = 0  # the last epoch in which either improved
    finished: bool = False

    # The epoch that is under way.
    batches_done: int = 0
    epoch_loss: float = 0.0
    epoch_rng_states: list[np.ndarray] = field(default_factory=list)

    # These are filled in only for a checkpoint.
    rng_states: list[np.ndarray] = field(default_factory=list)
    steps: int = 0
    parameters: list[np.ndarray] = field(default_factory=list)
    averages: list[np.ndarray] = field(default_factory=list)
    moments: list[tuple[int, str, np.ndarray]] = field(default_factory=list)

    def as_finished(self) -> Self:
        return replace(self, finished=True, parameters=[], averages=[], moments=[])

    def get_state(self) -> State:
        return vars(self)  # Only the release that wrote a checkpoint reads it.


class StageOptimizer:
    """Trains `parameters`, with the rest of the model frozen until `finish`."""

    def __init__(
        self,
        model: StagedModel[Any],
        stage: Stage,
        parameters: list[nn.Parameter],
        workers: Workers,
    ) -> None:
        self.model, self.stage, self.steps = model, stage, 0
        self._workers = workers
        # What the user froze in an energy of their own stays frozen, in every stage.
        self.parameters = [p for p in parameters if p.requires_grad and p.numel()]
        trained = set(self.parameters)
        frozen = {
            name: parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad and parameter not in trained
        }
        self._frozen = [parameter.requires_grad_(False) for parameter in frozen.values()]
        self._changing = [name for name in model.state_dict() if name not in frozen]
        self._averages = [p.detach().clone() for p in self.parameters] if stage.averaging else []
        self._moments: list[Moments] = [{} for _ in self.parameters]
        is_plain_adam = stage.optimizer == "adam" and not (stage.ridge or stage.clip)
        self._steps_sparsely = is_plain_adam and stage.part == "scores" and workers.size == 1

    def step(self, batch: Batch[Any] | None, num_examples: int, share_done: float) -> float:
        """Go down the loss of all workers' batches, and return it.

        `share_done` is how much of the stage is over, for the learning rate's schedule.
        """
        stage, loss = self.stage, self._backward(batch)
        if not math.isfinite(loss):
            raise DivergenceError("the loss is not finite")
        self.steps += 1
        for parameter in self.parameters:
            if stage.ridge and parameter.grad is not None:
                parameter.grad.add_(parameter.detach(), alpha=2 * stage.ridge / num_examples)
        if stage.clip and self.parameters:
            nn.utils.clip_grad_norm_(self.parameters, stage.clip)
        factor = 1.0
        if stage.schedule == "linear":
            factor = min(share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP))
        self._descend(stage.learning_rate * factor)
        rate = average_rate(stage, self.steps)
        for parameter, average in zip(self.parameters, self._averages, strict=False):
            average.lerp_(parameter.detach(), rate)
        return loss

    @torch.no_grad()
    def _descend(self, rate: float) -> None:
        """Update the parameters that have a gradient."""
        decay, dense, their_moments = self.stage.weight_decay, [], []
        for parameter, moments in zip(self.parameters, self._moments, strict=True):
            if parameter.grad is not None and parameter.grad.is_sparse:
                sparse_step(parameter, moments, rate, decay, self.steps)
            elif parameter.grad is not None:
                dense.append(parameter)
                their_moments.append(moments)
        dense_step = sgd_step if self.stage.optimizer == "sgd" else adam_step
        dense_step(dense, their_moments, rate, decay)

    def _backward(self, batch: Batch[Any] | None) -> float:
        """Set the gradients to those of the loss, summed over the workers, and return it."""
        workers, device = self._workers, self.model.device
        for parameter in self.parameters:
            parameter.grad = None
        loss, failure = torch.zeros((), device=device), None
        try:
            if batch is not None:
                weights = torch.from_numpy(batch.examples.weights).to(device)
                loss = (self.model.loss(batch) * weights).sum()
        except InputError as error:
            if workers.size == 1:
                raise
            loss, failure = loss + math.nan, error
        if loss.requires_grad and loss.isfinite():  # Edges have none on a batch that has no edges.
            (loss / self.stage.batch_size).backward()
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse and not self._steps_sparsely:
                parameter.grad = parameter.grad.to_dense()
        if workers.size == 1:
            return loss.item()

        total, gradients = loss.detach().reshape(1), []
        for parameter in self.parameters:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = gradient.contiguous()
            gradients.append(parameter.grad)
        workers.all_reduce([total, *gradients])
        if not total.isfinite():
            for any_failure in filter(None, workers.gather(failure)):
                raise any_failure
        return total.item()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Replace the parameters by their moving averages, within the block."""
        originals = [parameter.data for parameter in self.parameters]
        for parameter, average in zip(self.parameters, self._averages, strict=False):
            parameter.data = average
        try:
            yield
        finally:
            for parameter, original in zip(self.parameters, originals, strict=True):
                parameter.data = original

    @property
    def has_overflowed(self) -> bool:
        # A finite sum is far quicker to find, and shows that every term is finite.
        return not all(p.sum().isfinite() or p.isfinite().all() for p in self.parameters)

    @property
    def has_exploded(self) -> bool:
        return self.steps > 0 and not all(p.abs().max() < _EXPLODED for p in self.parameters)

    def copy_weights(self) -> list[object]:
        """Return a copy of all that this stage may change."""
        weights = self.model.state_dict()
        return [_copied(weights[name]) for name in self._changing]

    def snapshot(self, state: TrainState, rng_states: list[np.ndarray]) -> TrainState:
        """Return the state with all that `restore` needs."""
        return replace(
            state,
            rng_states=rng_states,
            steps=self.steps,
            parameters=[parameter.numpy(force=True) for parameter in self.parameters],
            averages=[average.numpy(force=True) for average in self._averages],
            moments=[
                (index, name, moment.numpy(force=True))
                for index, named in enumerate(self._moments)
                for name, moment in named.items()
            ],
        )

    @torch.no_grad()
    def restore(self, state: TrainState) -> None:
        """Go on from a snapshot. A new state changes nothing."""
        self.steps = state.steps
        pairs = (self.parameters, state.parameters), (self._averages, state.averages)
        for tensors, arrays in pairs:
            for tensor, array in zip(tensors, arrays, strict=False):
                tensor.copy_(torch.from_numpy(array))
        for index, name, array in state.moments:
            self._moments[index][name] = torch.tensor(array, device=self.parameters[index].device)

    def finish(self, state: TrainState) -> None:
        """Give the model its best weights, and unfreeze it."""
        best = {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in zip(self._changing, state.best_weights, strict=False)
        }
        self.model.eval().load_state_dict(best, strict=False)
        self.model.zero_grad()
        for parameter in self._frozen:
            parameter.requires_grad_(True)


def average_rate(stage: Stage, steps: int) -> float:
    """Return how far the moving average moves. It starts short, to forget the initial weights."""
    return max(1 - stage.averaging, 9 / (steps + 8))


def _copied(value: object) -> object:
    """Copy it, as an array where that is possible, since a checkpoint holds no tensors."""
    if isinstance(value, Tensor) and value.dtype != torch.bfloat16 and not value.is_sparse:
        return value.numpy(force=True).copy()
    return copy.deepcopy(value)
