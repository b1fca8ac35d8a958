"""From X and y to a fitted pipeline for label sets."""

import math
from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from gspen.base.comparison import compare, summarise
from gspen.base.params import FitCache, FitData
from gspen.base.pipeline import StageSummary
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.base.row_examples import labelled_examples
from gspen.base.splitting import check_can_split, train_validation_split
from gspen.encoders.features import Scaler
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice
from gspen.graph import Graph
from gspen.rows import labels as label_inputs
from gspen.rows import sizes
from gspen.rows.confidence import LabelSetConfidence
from gspen.rows.decoder import LabelSetDecoder
from gspen.rows.decoder_fitting import DecoderSample
from gspen.rows.metrics import METRICS, POOLED_METRICS
from gspen.rows.model import LabelSetModel, check_networks
from gspen.rows.params import LabelSetParams
from gspen.rows.pipeline import LabelSetPipeline
from gspen.rows.recipes import label_set_recipe
from gspen.rows.tuning import HeldOut
from gspen.rows.validation import Validator
from gspen.runtime import Runtime
from gspen.stacking import sklearn_base
from gspen.stacking.duplicates import find_duplicates, merge_duplicates
from gspen.stacking.fitting import fit_stack
from gspen.training.examples import RowExamples
from gspen.training.recipes import BASELINES, MODELS, Recipe, Stage, stages_for
from gspen.training.trainer import StageRecord, Trainer

_MAX_VALIDATED = 1 << 23  # rows × labels. More would take much memory, and tell no more.
_MAX_STEPS_ON_STACK = 1000  # A stage over stacked scores has little left to learn.
_MAX_CELLS_ON_STACK = 1 << 27  # rows × labels, over all those steps


class _Trained(NamedTuple):
    model: LabelSetModel
    decoder: LabelSetDecoder
    history: list[StageSummary]


def fit_pipeline(
    params: LabelSetParams,
    data: FitData,
    runtime: Runtime,
    *,
    label_names: list[str] | None = None,
    feature_names: list[str] | None = None,
    cache: FitCache | None = None,
) -> LabelSetPipeline:
    """Train a pipeline. The names serve where X and y have none, as when they come from a file."""
    recipe = label_set_recipe(params.recipe, params.model)
    stages = stages_for(recipe, params.model)
    is_stacked = stages[0].network == "blend"
    seed = params.draw_seed()
    _check_params(params, recipe, stages, is_stacked)

    # y becomes a matrix of 0, 1 and UNKNOWN, and X features.
    labels, names_in_y = label_inputs.as_label_sets(data.y, "y")
    preprocessor, features = fit_preprocessor(data.X, params.encoder, params.base, runtime, labels)
    num_labels = labels.shape[1]
    names = label_names or names_in_y or [str(label) for label in range(num_labels)]
    if isinstance(params.graph, Graph) and params.graph.num_nodes != num_labels:
        raise InputError(
            f"the graph has {params.graph.num_nodes} nodes, but y has {num_labels} labels"
        )
    is_complete = recipe.graph == "complete" and not isinstance(params.graph, Graph)
    sizes.check_pairs(stages, is_complete, num_labels)
    rules = label_inputs.as_rules(params.rules, names)
    label_inputs.warn_of_broken(rules, labels, "training")
    examples = labelled_examples(features, labels, data.sample_weight, "X", "y")
    examples = label_inputs.fill_never_known(examples, names, rules)
    sklearn_base.warn_if_weights_are_ignored(params.base, examples.weights)
    validation = None
    if data.X_val is not None:
        are_named = bool(names_in_y)
        labels, given = label_inputs.as_labels_like(data.y_val, "y_val", rules, are_named=are_named)
        labels = labels.compress(np.isin(given, rules.derived_names, invert=True), axis=1)
        features = preprocessor.transform(data.X_val, "X_val", runtime)
        validation = labelled_examples(features, labels, None, "X_val", "y_val")
    runtime.begin(lambda: (examples, validation, names, rules.listed))

    with full_precision(runtime.device):
        # Stacking replaces the features by out-of-fold log-odds.
        stack = groups = None
        if is_stacked:
            check_can_split(len(examples))
            examples, groups = merge_duplicates(examples)
            num_classes = np.full(num_labels, 2)
            stack, log_odds = fit_stack(
                examples, num_classes, stages[0], params.base, seed, runtime, groups
            )
            examples = replace(examples, features=log_odds)
            if validation is not None:
                validation = replace(validation, features=stack.predict(validation.features))

        training = examples
        if validation is None:
            if groups is None and recipe.shuffle:
                groups = find_duplicates(examples.features, examples.labels)
            share = min(recipe.validation_share, _MAX_VALIDATED / examples.labels.size)
            training_rows, validation_rows = train_validation_split(
                len(examples), replace(recipe, validation_share=share), seed, groups
            )
            training, validation = examples.subset(training_rows), examples.subset(validation_rows)

        # The model grows by the recipe's stages, and then its decoder is fitted.
        scaler = None if is_stacked else Scaler.fit(training.features, recipe.scaling)
        # A model that is cached may gain edges in a later fit.
        needs_edges = "edges" in MODELS[params.model] or cache is not None
        graph = _choose_graph(params, recipe, training, needs_edges)
        empty = LabelSetModel(graph, scaler).to(runtime.device)
        out_of_fold = training if is_stacked else None
        validator = Validator(validation, params.metric, runtime.workers, out_of_fold)
        trainer: Trainer[LabelSetModel] = Trainer(
            examples=training,
            seed=seed,
            runtime=runtime,
            validate=validator.by_log_loss if is_stacked else validator.by_metric,
            selective=recipe.selective,
            energy=params.energy,
            cache=(cache or FitCache()).stages,
        )
        if is_stacked:
            refit_on = examples if data.X_val is None else None
            trained = _train_on_stack(trainer, empty, stages, validator, refit_on)
        else:
            trained = _train_on_features(trainer, empty, stages, validator)

        # Thresholds and confidence need rows whose scores never saw their labels.
        unseen = examples if is_stacked else validation
        own, others = np.hsplit(unseen.labels, [num_labels])
        unseen = replace(unseen, labels=np.hstack([rules.derived.truth(own), others]))
        held_out = HeldOut(trained.model, unseen, runtime.workers, rules).sample()
        decoder = trained.decoder
        if params.metric in POOLED_METRICS:
            decoder = held_out.aim_for_metric(decoder, params.metric)
        confidence = held_out.calibrate(LabelSetConfidence(), decoder, params.metric)

    return LabelSetPipeline(
        params=replace(params, rules=rules.listed or None),
        preprocessor=replace(preprocessor, names=preprocessor.names or feature_names),
        stack=stack,
        model=trained.model,
        decoder=decoder,
        confidence=confidence,
        label_names=names,
        labels_are_named=bool(label_names or names_in_y),
        metric=params.metric,
        history=trained.history,
    )


def _train_on_features(
    trainer: Trainer[LabelSetModel], empty: LabelSetModel, stages: list[Stage], validator: Validator
) -> _Trained:
    """Train as in the paper: the metric validates each stage, and a threshold decodes for F1."""
    result = trainer.train(empty, stages)
    decoder = LabelSetDecoder(threshold=validator.best_threshold(result.model))
    return _Trained(result.model, decoder, [cast(StageSummary, asdict(x)) for x in result.records])


def _train_on_stack(
    trainer: Trainer[LabelSetModel],
    empty: LabelSetModel,
    stages: list[Stage],
    validator: Validator,
    refit_on: RowExamples | None,
) -> _Trained:
    """Train on out-of-fold log-odds, and measure what each stage gains on the validation rows.

    Last, the decoder is fitted again on `refit_on`, which holds those rows too.
    """
    training, workers = cast(RowExamples, trainer.examples), trainer.runtime.workers
    stages = [_with_few_steps(stage, *training.labels.shape) for stage in stages]
    result = trainer.train(empty, stages)

    # Every stage's model is decoded in the same way, so that only its structure can gain.
    figures_by_stage = []
    for candidate in result.candidates:
        sample = DecoderSample.draw(candidate, training, workers)
        decoder = sample.fit_decoder(with_size_prior=not _has_last_word(candidate, trainer))
        figures_by_stage.append(validator.per_row(candidate, decoder))
        if candidate is result.model:
            kept_sample, kept_decoder, kept_figures = sample, decoder, figures_by_stage[-1]
    history = [
        summarise(record, figures, figures_by_stage[0])
        for record, figures in zip(result.records, figures_by_stage, strict=True)
    ]
    model, decoder = result.model, kept_decoder

    # The mixture of whole sets would overrule what the user's own energy, or a baseline, asks for.
    has_energy = any(stage.part == "energy" for stage in stages)
    if has_energy and trainer.energy is None and model.name not in BASELINES:
        mixed = replace(decoder, mixture=workers.on_first(kept_sample.fit_mixture))
        mixed_figures = validator.per_row(model, mixed)
        # It serves the metrics more than the log loss, so only clear harm to that rules it out.
        _, least_harm, _ = compare(mixed_figures, kept_figures)["changes"]["log_loss"]
        is_kept = mixed.mixture is not None and not (least_harm > 0 and trainer.selective)
        record = StageRecord(history[-1]["model"], "whole sets", 0.0, 0, is_kept, [], [])
        history.append(summarise(record, mixed_figures, figures_by_stage[0]))
        decoder = mixed if is_kept else decoder

    if refit_on is not None:
        sample = DecoderSample.draw(model, refit_on, workers)
        mixture = None if decoder.mixture is None else workers.on_first(sample.fit_mixture)
        decoder = sample.fit_decoder(with_size_prior=decoder.size_prior is not None)
        decoder = replace(decoder, mixture=mixture)
    return _Trained(model, decoder, history)


def _has_last_word(model: LabelSetModel, trainer: Trainer[LabelSetModel]) -> bool:
    """Whether its energy is the user's own or a baseline's, which nothing learned may overrule."""
    return model.energy is not None and (trainer.energy is not None or model.name in BASELINES)


def _check_params(
    params: LabelSetParams, recipe: Recipe, stages: list[Stage], is_stacked: bool
) -> None:
    params.check_energy(stages, ("num_labels", "num_states"))
    check_choice("metric", params.metric, METRICS)
    if not isinstance(params.graph, Graph):
        check_choice("graph, unless it is a gspen.Graph,", params.graph, ("auto",))
    check_networks(recipe.stages)
    if params.base is not None:
        sklearn_base.check_base(params.base, is_stacked=is_stacked)


def _choose_graph(
    params: LabelSetParams, recipe: Recipe, training: RowExamples, needs_edges: bool
) -> Graph:
    if isinstance(params.graph, Graph):
        return params.graph
    count = training.labels.shape[1]
    if recipe.graph == "complete" and needs_edges:
        return Graph.complete(count)
    if recipe.graph == "star":  # The paper's: around the most frequent label.
        return Graph.star(count, hub=int((training.labels == 1).sum(0).argmax()))
    return Graph.chow_liu(training.labels) if needs_edges else Graph(count)


def _with_few_steps(stage: Stage, num_examples: int, num_labels: int) -> Stage:
    most_rows = min(_MAX_STEPS_ON_STACK * stage.batch_size, _MAX_CELLS_ON_STACK / num_labels)
    epochs = min(stage.epochs, math.ceil(most_rows / num_examples))
    return replace(stage, epochs=epochs, batch_size=sizes.batch_size(stage.batch_size, num_labels))
