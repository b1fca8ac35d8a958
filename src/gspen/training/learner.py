"""One stage's parameters and their optimiser, in a state that can be saved and taken up again."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gspen.errors import DivergenceError, InputError
from gspen.training.examples import Batch
from gspen.training.model import Model
from gspen.training.recipes import Stage
from gspen.work.team import team

_WARM_UP = 0.05
_HUGE = 1e4


@dataclass
class Position:
    """How far a stage has come. The last fields are filled in only for a checkpoint."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])
    best_epoch: int = 0
    best_state: list[Any] = field(default_factory=list)
    likeliest: float = -math.inf
    last_gain: int = 0
    finished: bool = False

    batches_done: int = 0  # in the epoch that is under way
    total: float = 0.0
    epoch_streams: list[np.ndarray] = field(default_factory=list)

    streams: list[np.ndarray] = field(default_factory=list)
    steps: int = 0
    parameters: list[np.ndarray] = field(default_factory=list)
    averages: list[np.ndarray] = field(default_factory=list)
    moments: list[list[Any]] = field(default_factory=list)  # [parameter, name, array]

    def concluded(self) -> "Position":
        return replace(self, finished=True, parameters=[], averages=[], moments=[])


SAVED = (Position,)


class Learner:
    """Trains `parameters`, with the rest of the model frozen until `finish`."""

    def __init__(self, model: Model, stage: Stage, parameters: list[nn.Parameter]) -> None:
        self.model, self.stage, self.steps = model, stage, 0
        # What the caller froze in an energy of their own stays frozen, in every stage.
        self.parameters = [each for each in parameters if each.requires_grad and each.numel()]
        trained = set(self.parameters)
        resting = {
            n: p for n, p in model.named_parameters() if p.requires_grad and p not in trained
        }
        self._resting = [each.requires_grad_(False) for each in resting.values()]
        self._names = [name for name in model.state_dict() if name not in resting]
        self._averages = [p.detach().clone() for p in self.parameters] if stage.averaging else []
        self._optimizer = _optimizer(stage, self.parameters) if self.parameters else None

    def step(self, batch: Batch | None, count: int, done: float) -> float:
        """Go down the loss of the team's batches, and return it.

        There are `count` examples in all, and `done` is the share of the stage that is over.
        """
        stage, total = self.stage, self._gradients(batch)
        if not math.isfinite(total):
            raise DivergenceError("the loss is not finite")
        if self._optimizer is not None and any(p.grad is not None for p in self.parameters):
            for each in self.parameters if stage.ridge else ():
                if each.grad is not None:
                    each.grad.add_(each.detach(), alpha=2 * stage.ridge / count)
            if stage.clip:
                nn.utils.clip_grad_norm_(self.parameters, stage.clip)
            if stage.schedule == "linear":
                share = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                self._optimizer.param_groups[0]["lr"] = stage.learning_rate * share
            self._optimizer.step()
        self.steps += 1
        for parameter, average in zip(self.parameters, self._averages, strict=False):
            average.lerp_(parameter.detach(), max(1 - stage.averaging, 9 / (self.steps + 8)))
        return total

    def _gradients(self, batch: Batch | None) -> float:
        for each in self.parameters:
            each.grad = None
        loss, crew, fault = torch.zeros((), device=self.model.device), team(), None
        try:
            if batch is not None:
                loss = (self.model.loss(batch) * batch.weights.to(self.model.device)).sum()
        except InputError as error:
            if crew.size == 1:
                raise
            loss, fault = loss + math.nan, error
        if loss.requires_grad and loss.isfinite():  # Edges have none on a batch that has no edges.
            (loss / self.stage.batch_size).backward()
        if crew.size == 1:
            return loss.item()
        for each in self.parameters:
            each.grad = torch.zeros_like(each) if each.grad is None else each.grad.contiguous()
        total = loss.detach().reshape(1)
        crew.add([total, *(each.grad for each in self.parameters if each.grad is not None)])
        if not total.isfinite():
            for each_fault in filter(None, crew.gather(fault)):
                raise each_fault
        return total.item()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the parameters are their moving averages."""
        own = [parameter.data for parameter in self.parameters]
        for parameter, average in zip(self.parameters, self._averages, strict=False):
            parameter.data = average
        try:
            yield
        finally:
            for parameter, data in zip(self.parameters, own, strict=True):
                parameter.data = data

    @property
    def has_overflowed(self) -> bool:
        return not all(each.isfinite().all() for each in self.parameters)

    @property
    def has_exploded(self) -> bool:
        return self.steps > 0 and not all(each.abs().max() < _HUGE for each in self.parameters)

    def state(self) -> list[Any]:
        """A copy of all that this stage may change."""
        state = self.model.state_dict()
        return [_copied(state[name]) for name in self._names]

    def snapshot(self, at: Position, streams: list[np.ndarray]) -> Position:
        state = self._optimizer.state_dict()["state"] if self._optimizer else {}
        return replace(
            at,
            streams=streams,
            steps=self.steps,
            parameters=[each.numpy(force=True) for each in self.parameters],
            averages=[each.numpy(force=True) for each in self._averages],
            moments=[
                [index, name, value.numpy(force=True)]
                for index, own in state.items()
                for name, value in own.items()
            ],
        )

    @torch.no_grad()
    def restore(self, at: Position) -> None:
        self.steps = at.steps
        for tensors, arrays in ((self.parameters, at.parameters), (self._averages, at.averages)):
            for tensor, array in zip(tensors, arrays, strict=False):
                tensor.copy_(torch.from_numpy(array))
        if self._optimizer is not None and at.moments:
            saved = self._optimizer.state_dict()
            for index, name, array in at.moments:
                saved["state"].setdefault(index, {})[name] = torch.tensor(array)
            self._optimizer.load_state_dict(saved)

    def finish(self, at: Position) -> None:
        values = (torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in at.best_state)
        self.model.eval().load_state_dict(
            dict(zip(self._names, values, strict=False)), strict=False
        )
        self.model.zero_grad()
        for each in self._resting:
            each.requires_grad_(True)


def _copied(value: Any) -> Any:
    """As an array where that is possible, since a checkpoint holds no tensors."""
    if isinstance(value, Tensor) and value.dtype != torch.bfloat16 and not value.is_sparse:
        return value.numpy(force=True).copy()
    return copy.deepcopy(value)


def _optimizer(stage: Stage, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    rates: dict[str, Any] = {"lr": stage.learning_rate, "weight_decay": stage.weight_decay}
    if stage.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=0.9, fused=True, **rates)
    return torch.optim.AdamW(parameters, fused=True, **rates)
