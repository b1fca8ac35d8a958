"""The training loop."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gspen.energies.gradient import full_precision
from gspen.errors import InputError
from gspen.training.examples import Examples
from gspen.training.model import EnergyFactory, Model
from gspen.training.progress import Progress
from gspen.training.randomness import seeded
from gspen.training.recipes import RIVALS, Stage

_WARM_UP = 0.05
_LEAST_GAIN = 0.01
"""A smaller relative gain in the validation log-likelihood is no reason to go on."""


class Verdict(NamedTuple):
    """How a model does on validation data. Higher is better; ties go to the likelihood."""

    score: float
    log_likelihood: float


@dataclass(frozen=True)
class StageRecord:
    model: str
    part: str
    score: float
    best_epoch: int
    kept: bool
    losses: list[float]
    scores: list[float]


class _Outcome(NamedTuple):
    model: Model
    verdict: Verdict
    records: list[StageRecord]
    tried: list[Model]  # each stage's model, kept or not


@dataclass
class Trainer:
    """Trains on one set of examples. Runs that begin with the same stages share that work."""

    examples: Examples
    judge: Callable[[Model], Verdict] | None  # With none, each stage runs for all its epochs.
    seed: int
    selective: bool  # Whether to drop a stage that hurts on validation data.
    energy: EnergyFactory | None = None
    verbose: bool = False
    lessons: Callable[[Model], Examples] | None = None  # The examples as its last stage needs them.
    _finished: dict[tuple[Stage, ...], _Outcome] = field(default_factory=dict)

    def train(self, empty: Model, stages: Sequence[Stage]) -> tuple[Model, list[StageRecord]]:
        outcome = _Outcome(empty, Verdict(-math.inf, -math.inf), [], [])
        for count in range(1, len(stages) + 1):
            if (done := tuple(stages[:count])) not in self._finished:
                with (
                    seeded(self.seed, count, device=empty.device),
                    torch.inference_mode(False),
                    torch.enable_grad(),
                    full_precision(empty.device),
                ):
                    self._finished[done] = self._run_stage(outcome, done[-1])
            outcome = self._finished[done]
        return outcome.model, outcome.records

    def tried(self, stages: Sequence[Stage]) -> list[Model]:
        """After `train`: the model that each stage made, whether it was kept or not."""
        return self._finished[tuple(stages)].tried

    def _run_stage(self, before: _Outcome, stage: Stage) -> _Outcome:
        model = copy.deepcopy(before.model)
        # What the caller froze in an energy of their own stays frozen, in every stage.
        parameters = [p for p in model.grow(stage, self.energy) if p.requires_grad and p.numel()]
        trained = set(parameters)
        resting = [
            each for each in model.parameters() if each.requires_grad and each not in trained
        ]
        for each in resting:
            each.requires_grad_(False)
        examples = self.lessons(model) if self.lessons else self.examples
        step = _stepper(stage, parameters, len(examples))
        average = _Average(parameters, stage.averaging)
        best, best_epoch, best_state = Verdict(-math.inf, -math.inf), 0, {}
        likeliest, last_gain, losses, scores = -math.inf, 0, [], []

        with Progress(model.name, stage.epochs, visible=self.verbose and bool(trained)) as progress:
            for epoch in range(1, (max(1, stage.epochs) if parameters else 1) + 1):
                # Frozen parts keep their dropout: scores that have memorised the examples would
                # leave a new part nothing to learn.
                model.train()
                total, seen = 0.0, 0
                for batch in (
                    examples.batches(stage.batch_size, shuffle=True) if stage.epochs else ()
                ):
                    loss = (model.loss(batch) * batch.weights.to(model.device)).sum()
                    done = epoch - 1 + (seen + len(batch.indices) / 2) / len(examples)
                    step(loss / stage.batch_size, done / stage.epochs)
                    seen += len(batch.indices)
                    average.update()
                    total += loss.item()
                with average.in_place():
                    verdict = self.judge(model.eval()) if self.judge else Verdict(epoch, 0)
                    if verdict > best:
                        best, best_epoch, last_gain = verdict, epoch, epoch
                        best_state = copy.deepcopy(model.state_dict())
                # A metric can stay flat for long, early on or on few examples.
                if verdict.log_likelihood > likeliest * (1 - _LEAST_GAIN):
                    likeliest, last_gain = verdict.log_likelihood, epoch
                losses.append(total / len(examples))
                scores.append(verdict.score)
                progress.advance(losses[-1], best.score)
                if epoch - last_gain >= stage.patience and stage.schedule == "constant":
                    break

        model.eval().load_state_dict(best_state)
        model.zero_grad()
        for each in resting:
            each.requires_grad_(True)
        # The caller's own energy may read the edges. One without parameters is not a guess.
        needed = not parameters or (stage.part == "edges" and self.energy is not None)
        needed |= model.name in RIVALS  # Without it, the baseline would be another model.
        kept = needed or not self.selective or best.score >= before.verdict.score
        record = StageRecord(model.name, stage.part, best.score, best_epoch, kept, losses, scores)
        outcome = _Outcome(model, best, [*before.records, record], [*before.tried, model])
        return outcome if kept else outcome._replace(model=before.model, verdict=before.verdict)


def _stepper(
    stage: Stage, parameters: list[nn.Parameter], count: int
) -> Callable[[Tensor, float], None]:
    """A function that takes one step down the mean loss of a batch from `count` examples.

    It is also told what share of the stage's epochs is done.
    """
    if not parameters:
        return lambda loss, done: None
    rates: dict[str, Any] = {"lr": stage.learning_rate, "weight_decay": stage.weight_decay}
    optimizer: torch.optim.Optimizer
    if stage.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, momentum=0.9, fused=True, **rates)
    else:
        optimizer = torch.optim.AdamW(parameters, fused=True, **rates)

    def step(loss: Tensor, done: float) -> None:
        if not loss.isfinite():
            raise InputError(f"training {stage.part!r} diverged; lower its learning_rate")
        if not loss.requires_grad:  # As when edges are trained on a batch that has none.
            return
        optimizer.zero_grad()
        loss.backward()
        for each in parameters if stage.ridge else ():
            if each.grad is not None:
                each.grad.add_(each.detach(), alpha=2 * stage.ridge / count)
        if stage.clip:
            nn.utils.clip_grad_norm_(parameters, stage.clip)
        if stage.schedule == "linear":
            share = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            optimizer.param_groups[0]["lr"] = stage.learning_rate * share
        optimizer.step()

    return step


class _Average:
    """An exponential moving average of the parameters, with `decay` per step."""

    def __init__(self, parameters: list[nn.Parameter], decay: float) -> None:
        self._pairs = [(each, each.detach().clone()) for each in parameters] if decay else []
        self._decay, self._steps = decay, 0

    @torch.no_grad()
    def update(self) -> None:
        self._steps += 1
        for parameter, average in self._pairs:
            average.lerp_(parameter, max(1 - self._decay, 9 / (self._steps + 8)))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        own = [parameter.data for parameter, _ in self._pairs]
        for parameter, average in self._pairs:
            parameter.data = average
        try:
            yield
        finally:
            for (parameter, _), data in zip(self._pairs, own, strict=True):
                parameter.data = data
