"""The training loop: a stage at a time, with early stopping on validation data."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from gspen.energies.base import full_precision
from gspen.errors import DivergenceError, InputError, warn
from gspen.matrices import Indices
from gspen.runtime import Runtime
from gspen.runtime.progress import EpochProgress
from gspen.training.energy_spec import EnergyFactory
from gspen.training.examples import Examples
from gspen.training.model import StagedModel
from gspen.training.optimizer import StageOptimizer, TrainState
from gspen.training.randomness import get_rng_states, seeded, set_rng_states
from gspen.training.recipes import BASELINES, Stage

ModelT = TypeVar("ModelT", bound=StagedModel[Any])

_MIN_STEPS_PER_EPOCH = 32  # Batches grow with the number of workers only while this many remain.
_MIN_GAIN = 0.01  # A smaller relative gain in the validation log-likelihood is no reason to go on.


class ValidationScore(NamedTuple):
    """How a model does on validation data. Higher is better; ties go to the likelihood."""

    score: float
    log_likelihood: float


@dataclass(frozen=True)
class StageRecord:
    """An entry of an estimator's `history_`."""

    model: str
    part: str
    score: float
    best_epoch: int
    kept: bool
    losses: list[float]
    scores: list[float]


@dataclass(frozen=True)
class TrainResult(Generic[ModelT]):
    model: ModelT
    validation_score: ValidationScore
    records: list[StageRecord]
    candidates: list[ModelT]  # the model that each stage made, whether it was kept or not


StageCache = dict[tuple[Stage, ...], TrainResult[Any]]
"""The result of each run of first stages. Trainers of the same data and seed may share one."""


@dataclass(frozen=True, kw_only=True)
class Trainer(Generic[ModelT]):
    """Trains models on one set of examples.

    Attributes:
        validate: Scores a model after each epoch. Without it, a stage runs for all its epochs.
        selective: Whether to drop a stage that lowers the validation score.
        stops_early: Whether a stage ends with its best epoch, or else with its last.
        energy: Builds the energy, in place of the recipe's.
        examples_for: Gives the examples in the form that a model's last stage needs.
    """

    examples: Examples
    seed: int
    runtime: Runtime
    validate: Callable[[ModelT], ValidationScore] | None = None
    selective: bool = False
    stops_early: bool = True
    energy: EnergyFactory | None = None
    examples_for: Callable[[ModelT], Examples] | None = None
    cache: StageCache = field(default_factory=dict)

    def train(self, empty: ModelT, stages: Sequence[Stage]) -> TrainResult[ModelT]:
        """Grow and train a copy of the `empty` model."""
        result = TrainResult(empty, ValidationScore(-math.inf, -math.inf), [], [])
        for count in range(1, len(stages) + 1):
            stages_so_far = tuple(stages[:count])
            if stages_so_far not in self.cache:
                with (
                    seeded(self.seed, count, device=empty.device),
                    torch.inference_mode(False),
                    torch.enable_grad(),
                    full_precision(empty.device),
                ):
                    self.cache[stages_so_far] = self._run_stage(result, stages_so_far)
            result = self.cache[stages_so_far]
        return result

    def _run_stage(
        self, before: TrainResult[ModelT], stages: tuple[Stage, ...]
    ) -> TrainResult[ModelT]:
        """Train the last of `stages`, or as much of it as the checkpoint lacks."""
        workers, checkpoints = self.runtime.workers, self.runtime.checkpoints
        model, stage = copy.deepcopy(before.model), stages[-1]
        parameters = model.grow(stage, self.energy)
        optimizer = StageOptimizer(model, self._scaled_to_workers(stage), parameters, workers)
        key = self.seed, len(self.examples), self.validate is None, stages
        state = workers.on_first(lambda: checkpoints.get(key)) or TrainState()
        optimizer.restore(state)
        if not state.finished:
            try:
                self._run_epochs(model, optimizer, state, key)
            except InputError as error:
                if not (isinstance(error, DivergenceError) or optimizer.has_exploded):
                    raise
                report_divergence(stage, state, has_fallback=bool(before.records))
            state = state.as_finished()
            checkpoints.put(key, state)
        optimizer.finish(state)

        was_trained = state.best_epoch > 0
        best = ValidationScore(*state.best_score) if was_trained else before.validation_score
        is_required = (
            not optimizer.parameters  # Such a part is the user's knowledge, and not a guess.
            or (stage.part == "edges" and self.energy is not None)  # Their energy may read edges.
            or model.name in BASELINES  # Without it, the baseline would be another model.
        )
        helps = best.score >= before.validation_score.score
        kept = was_trained and (is_required or helps or not self.selective)
        name = model.name if stage.epochs else "untrained"
        record = StageRecord(
            name, stage.part, best.score, state.best_epoch, kept, state.losses, state.scores
        )
        return TrainResult(
            model if kept else before.model,
            best if kept else before.validation_score,
            [*before.records, record],
            [*before.candidates, model if was_trained else before.model],
        )

    def _scaled_to_workers(self, stage: Stage) -> Stage:
        """Give each worker a whole batch, as far as that leaves an epoch enough steps.

        Much of a step's cost, the exchange above all, does not shrink with its batch.
        """
        if self.runtime.workers.size == 1:
            return stage
        steps = len(self.examples.batch_indices(stage.batch_size))
        factor = max(1, min(self.runtime.workers.size, steps // _MIN_STEPS_PER_EPOCH))
        return replace(
            stage, batch_size=stage.batch_size * factor, averaging=stage.averaging**factor
        )

    def _run_epochs(
        self, model: ModelT, optimizer: StageOptimizer, state: TrainState, key: object
    ) -> None:
        stage, checkpoints = optimizer.stage, self.runtime.checkpoints
        examples = self.examples_for(model) if self.examples_for else self.examples
        epochs = max(1, stage.epochs) if optimizer.parameters else 1
        visible = self.runtime.verbose and bool(optimizer.parameters and stage.epochs)
        with EpochProgress(model.name, epochs, len(state.scores), visible=visible) as progress:
            for epoch in range(len(state.scores) + 1, epochs + 1):
                batches = _draw_batches(examples, stage, state, model.device)
                # Frozen parts keep their dropout: scores that have memorised the examples would
                # leave a new part nothing to learn.
                model.train()
                seen = sum(map(len, batches[: state.batches_done]))
                for indices in batches[state.batches_done :]:
                    epochs_done = epoch - 1 + (seen + len(indices) / 2) / len(examples)
                    share_done = epochs_done / stage.epochs
                    state.epoch_loss += self._step(optimizer, examples, indices, share_done)
                    state.batches_done += 1
                    seen += len(indices)
                    if checkpoints.is_due:
                        rng_states = get_rng_states(model.device)
                        checkpoints.put(key, optimizer.snapshot(state, rng_states))
                self._end_epoch(model, optimizer, state, epoch, len(examples))
                progress.advance(state.losses[-1], state.best_score[0])
                if epoch - state.last_gain >= stage.patience and stage.schedule == "constant":
                    break

    def _step(
        self, optimizer: StageOptimizer, examples: Examples, indices: Indices, share_done: float
    ) -> float:
        """Take one step, for which each worker takes its share of the batch."""
        workers, model = self.runtime.workers, optimizer.model
        share = indices[workers.rank :: workers.size]
        # All must draw the same batches, so what they draw apart comes from other streams.
        key = self.seed, len(model.stages), optimizer.steps, workers.rank
        with seeded(*key, device=model.device) if workers.size > 1 else nullcontext():
            batch = examples.batch(share) if len(share) else None
            return optimizer.step(batch, len(examples), share_done)

    def _end_epoch(
        self, model: ModelT, optimizer: StageOptimizer, state: TrainState, epoch: int, count: int
    ) -> None:
        with optimizer.averaged():
            score = self.validate(model.eval()) if self.validate else ValidationScore(epoch, 0)
            score = self.runtime.workers.gather(score)[0]  # Processors may round differently.
            if not math.isfinite(score.score) or optimizer.has_overflowed:
                raise DivergenceError("the parameters overflow")
            if score > tuple(state.best_score) or not self.stops_early:
                state.best_score, state.best_weights = list(score), optimizer.copy_weights()
                state.best_epoch = state.last_gain = epoch
        # A metric can stay flat for long, early on or on few examples.
        if score.log_likelihood > state.best_log_likelihood * (1 - _MIN_GAIN):
            state.best_log_likelihood, state.last_gain = score.log_likelihood, epoch
        state.losses.append(state.epoch_loss / count)
        state.scores.append(score.score)
        state.batches_done, state.epoch_loss = 0, 0.0


def _draw_batches(
    examples: Examples, stage: Stage, state: TrainState, device: torch.device
) -> list[Indices]:
    """Shuffle an epoch's batches. For an interrupted epoch they are the same as before."""
    if state.batches_done:
        set_rng_states(state.epoch_rng_states, device)
    state.epoch_rng_states = get_rng_states(device)
    batches = examples.batch_indices(stage.batch_size, shuffle=True) if stage.epochs else []
    if state.batches_done:
        set_rng_states(state.rng_states, device)
    return batches


def report_divergence(stage: Stage, state: TrainState, *, has_fallback: bool) -> None:
    """Warn that a stage diverged or, if there is no model to go back to, raise."""
    advice = (
        f"training {stage.part!r} diverged; lower its learning_rate, set its clip, or scale the "
        "features down"
    )
    if not (state.best_epoch or has_fallback):
        raise DivergenceError(advice) from None
    when = f"at its best, in epoch {state.best_epoch}" if state.best_epoch else "before this stage"
    warn(f"{advice}. The model is kept as it was {when}")
