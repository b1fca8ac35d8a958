"""The training loop."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from gspen.energies.gradient import full_precision
from gspen.errors import DivergenceError, InputError
from gspen.training.examples import Examples, Indices
from gspen.training.learner import SAVED, Learner, Position
from gspen.training.model import EnergyFactory, Model
from gspen.training.progress import Progress
from gspen.training.randomness import rewind, seeded, streams
from gspen.training.recipes import RIVALS, Stage
from gspen.work.journal import journal
from gspen.work.team import team

_LEAST_SHARED_STEPS = 32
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
                    self._finished[done] = self._run_stage(outcome, done)
            outcome = self._finished[done]
        return outcome.model, outcome.records

    def tried(self, stages: Sequence[Stage]) -> list[Model]:
        """After `train`: the model that each stage made, whether it was kept or not."""
        return self._finished[tuple(stages)].tried

    def _run_stage(self, before: _Outcome, stages: tuple[Stage, ...]) -> _Outcome:
        model, stage = copy.deepcopy(before.model), stages[-1]
        learner = Learner(model, self._for_team(stage), model.grow(stage, self.energy))
        key = self.seed, len(self.examples), self.judge is None, stages
        at = team().leaders(lambda: journal().get(key, SAVED)) or Position()
        learner.restore(at)
        if not at.finished:
            try:
                self._run_epochs(learner, at, key)
            except InputError as error:
                if not (isinstance(error, DivergenceError) or learner.has_exploded):
                    raise
                _report_divergence(stage, at, has_fallback=bool(before.records))
            journal().put(key, at := at.concluded())
        learner.finish(at)

        best = Verdict(*at.best) if at.best_epoch else before.verdict
        # The caller's own energy may read the edges. One without parameters is not a guess.
        needed = not learner.parameters or (stage.part == "edges" and self.energy is not None)
        needed |= model.name in RIVALS  # Without it, the baseline would be another model.
        kept = at.best_epoch > 0 and (
            needed or not self.selective or best.score >= before.verdict.score
        )
        curves = at.losses, at.scores
        name = model.name if stage.epochs else "untrained"
        record = StageRecord(name, stage.part, best.score, at.best_epoch, kept, *curves)
        tried = model if at.best_epoch else before.model
        outcome = _Outcome(model, best, [*before.records, record], [*before.tried, tried])
        return outcome if kept else outcome._replace(model=before.model, verdict=before.verdict)

    def _for_team(self, stage: Stage) -> Stage:
        """With a whole batch for each process, as far as that leaves an epoch enough steps.

        Much of a step's cost, the exchange above all, does not shrink with its batch.
        """
        if team().size == 1:
            return stage
        steps = len(self.examples.groups(stage.batch_size))
        factor = max(1, min(team().size, steps // _LEAST_SHARED_STEPS))
        return replace(
            stage, batch_size=stage.batch_size * factor, averaging=stage.averaging**factor
        )

    def _run_epochs(self, learner: Learner, at: Position, key: object) -> None:
        model, stage, device = learner.model, learner.stage, learner.model.device
        examples = self.lessons(model) if self.lessons else self.examples
        epochs = max(1, stage.epochs) if learner.parameters else 1
        visible = self.verbose and bool(learner.parameters and stage.epochs)
        with Progress(model.name, epochs, len(at.scores), visible=visible) as progress:
            for epoch in range(len(at.scores) + 1, epochs + 1):
                if at.batches_done:  # Draw the interrupted epoch's batches again.
                    rewind(at.epoch_streams, device)
                at.epoch_streams = streams(device)
                groups = examples.groups(stage.batch_size, shuffle=True) if stage.epochs else []
                if at.batches_done:
                    rewind(at.streams, device)
                # Frozen parts keep their dropout: scores that have memorised the examples would
                # leave a new part nothing to learn.
                model.train()
                seen = sum(map(len, groups[: at.batches_done]))
                for group in groups[at.batches_done :]:
                    done = (epoch - 1 + (seen + len(group) / 2) / len(examples)) / stage.epochs
                    at.total += self._step(learner, examples, group, done)
                    at.batches_done, seen = at.batches_done + 1, seen + len(group)
                    if journal().due:
                        journal().put(key, learner.snapshot(at, streams(device)))
                self._close_epoch(learner, at, epoch, len(examples))
                progress.advance(at.losses[-1], at.best[0])
                if epoch - at.last_gain >= stage.patience and stage.schedule == "constant":
                    break

    def _step(self, learner: Learner, examples: Examples, group: Indices, done: float) -> float:
        """Each process takes a part of the batch."""
        crew, model = team(), learner.model
        own = group[crew.rank :: crew.size]
        # All must draw the same batches, so what they draw apart comes from other streams.
        apart = self.seed, len(model.stages), learner.steps, crew.rank
        with seeded(*apart, device=model.device) if crew.size > 1 else nullcontext():
            return learner.step(examples.batch(own) if len(own) else None, len(examples), done)

    def _close_epoch(self, learner: Learner, at: Position, epoch: int, count: int) -> None:
        with learner.averaged():
            own = self.judge(learner.model.eval()) if self.judge else Verdict(epoch, 0)
            verdict = team().gather(own)[0]  # Unlike processors may round differently.
            if not math.isfinite(verdict.score) or learner.has_overflowed:
                raise DivergenceError("the parameters overflow")
            if verdict > tuple(at.best):
                at.best, at.best_epoch, at.last_gain = list(verdict), epoch, epoch
                at.best_state = learner.state()
        # A metric can stay flat for long, early on or on few examples.
        if verdict.log_likelihood > at.likeliest * (1 - _LEAST_GAIN):
            at.likeliest, at.last_gain = verdict.log_likelihood, epoch
        at.losses.append(at.total / count)
        at.scores.append(verdict.score)
        at.batches_done, at.total = 0, 0.0


def _report_divergence(stage: Stage, at: Position, *, has_fallback: bool) -> None:
    advice = (
        f"training {stage.part!r} diverged; lower its learning_rate, set its clip, or scale the "
        "features down"
    )
    if not (at.best_epoch or has_fallback):
        raise DivergenceError(advice) from None
    when = f"at its best, in epoch {at.best_epoch}" if at.best_epoch else "before this stage"
    warnings.warn(f"{advice}. The model is kept as it was {when}", stacklevel=2)
