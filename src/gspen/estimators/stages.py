"""A classifier's stages, from examples to a model, its decoder and the record of what helped."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from gspen.estimators.predictor import Decoder, beliefs
from gspen.estimators.validation import Validation, summary
from gspen.training.examples import Rows
from gspen.training.loop import Trainer, Verdict
from gspen.training.model import Model
from gspen.training.recipes import RIVALS, Stage

TrainerFactory = Callable[[Rows, Callable[[Model], Verdict] | None], Trainer]

_MOST_STEPS = 1000  # Of a stage over blended scores, which has little left to learn.
_MOST_REFITTED = 1 << 22  # rows × labels. With more, the validation rows would add nothing.


class Trained(NamedTuple):
    model: Model
    decoder: Decoder
    history: list[dict[str, Any]]


def on_features(
    trainer_for: TrainerFactory, empty: Model, stages: list[Stage], training: Rows, held: Validation
) -> Trained:
    """As in the paper: the metric judges each stage, and a threshold decodes for F1."""
    model, records = trainer_for(training, held.by_metric).train(empty, stages)
    decoder = Decoder.by_threshold(beliefs(model, held.examples.features), held.examples)
    return Trained(model, decoder, list(map(asdict, records)))


def on_blended_scores(
    trainer_for: TrainerFactory,
    empty: Model,
    stages: list[Stage],
    training: Rows,
    held: Validation,
    everything: Rows | None,
) -> Trained:
    """The features are held-out log-odds. Last, the stages that were kept train on `everything`."""
    stages = [
        replace(
            stage,
            epochs=min(stage.epochs, math.ceil(_MOST_STEPS * stage.batch_size / len(training))),
        )
        for stage in stages
    ]
    trainer = trainer_for(training, held.by_log_loss)
    # The memory of whole sets would overrule what the caller's own energy, or a baseline, asks for.
    model, records = trainer.train(empty, stages)
    has_energy = any(stage.part == "energy" for stage in stages) and model.name not in RIVALS
    whole_sets = has_energy and trainer.energy is None
    history = list(map(asdict, records))
    tried = [
        (each, Decoder.by_expectation(each, training, whole_sets=False))
        for each in trainer.tried(stages)
    ]
    chosen = next(index for index, (each, _) in enumerate(tried) if each is model)
    if whole_sets:
        tried.append((model, Decoder.by_expectation(model, training, whole_sets=True)))
        nothing = {"best_epoch": 0, "kept": True, "losses": [], "scores": []}
        history.append({"model": history[-1]["model"], "part": "whole sets", **nothing})
    terms = [held.terms(*each) for each in tried]
    history = [stage | summary(own, terms[0]) for stage, own in zip(history, terms, strict=True)]
    if whole_sets:
        # It serves the metrics more than the log loss, so only clear harm to that rules it out.
        harm = summary(terms[-1], terms[chosen])["changes"]["log_loss"][1] > 0
        whole_sets = history[-1]["kept"] = not (harm and trainer.selective)
    decoder = tried[-1 if whole_sets else chosen][1]

    if everything is not None and np.size(everything.labels) <= _MOST_REFITTED:
        kept = [
            replace(stage, epochs=record.best_epoch)
            for stage, record in zip(stages, records, strict=True)
            if record.kept
        ]
        again = replace(trainer_for(everything, None), selective=False, verbose=False)
        model = again.train(empty, kept)[0]
        decoder = Decoder.by_expectation(model, everything, whole_sets=whole_sets)
    return Trained(model, decoder, history)
