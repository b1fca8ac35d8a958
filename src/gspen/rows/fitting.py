"""From X and y to a fitted pipeline for label sets."""

import math
from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from gspen.base.params import FitCache, FitData
from gspen.base.pipeline import StageSummary
from gspen.base.splitting import check_can_split, train_validation_split
from gspen.encoders.features import Scaler
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice, warn
from gspen.graph import Graph
from gspen.rows import labels as label_inputs
from gspen.rows.decoder import LabelSetDecoder
from gspen.rows.metrics import METRICS
from gspen.rows.model import LabelSetModel, check_networks
from gspen.rows.params import LabelSetParams
from gspen.rows.pipeline import LabelSetPipeline
from gspen.rows.preprocessor_choice import fit_preprocessor
from gspen.rows.recipes import label_set_recipe
from gspen.rows.validation import RowValues, Validator, compare
from gspen.runtime import Runtime
from gspen.stacking import sklearn_base
from gspen.stacking.duplicates import merge_duplicates
from gspen.stacking.fitting import fit_stack
from gspen.training.examples import RowExamples
from gspen.training.recipes import BASELINES, MODELS, Recipe, Stage, stages_for
from gspen.training.trainer import StageRecord, Trainer

_MAX_STEPS_ON_STACK = 1000  # A stage over stacked scores has little left to learn.
_MAX_REFITTED = 1 << 22  # rows × labels. With more, the validation rows would add nothing.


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
    rules = label_inputs.as_rules(params.rules, names, labels)
    examples = label_inputs.labelled_examples(features, labels, data.sample_weight, "X", "y")
    examples = label_inputs.fill_never_known(examples, names, rules)
    _warn_if_weights_are_ignored(params, examples)
    validation = None
    if data.X_val is not None:
        labels = label_inputs.as_labels_like(data.y_val, "y_val", num_labels, names_in_y)
        features = preprocessor.transform(data.X_val, "X_val", runtime)
        validation = label_inputs.labelled_examples(features, labels, None, "X_val", "y_val")
    runtime.begin(lambda: (examples, validation, names, rules.listed))

    with full_precision(runtime.device):
        # Stacking replaces the features by out-of-fold log-odds.
        stack = None
        if is_stacked:
            check_can_split(len(examples))
            examples = merge_duplicates(examples)
            num_classes = np.full(num_labels, 2)
            stack, scores = fit_stack(examples, num_classes, stages[0], params.base, seed, runtime)
            examples = replace(examples, features=scores.logits, embeddings=scores.embeddings)
            if validation is not None:
                scores = stack.predict(validation.features)
                validation = replace(
                    validation, features=scores.logits, embeddings=scores.embeddings
                )

        training = examples
        if validation is None:
            training_rows, validation_rows = train_validation_split(len(examples), recipe, seed)
            training, validation = examples.subset(training_rows), examples.subset(validation_rows)

        # The model grows by the recipe's stages, and then its decoder is fitted.
        scaler = None if is_stacked else Scaler.fit(training.features, recipe.scaling)
        # A model that is cached may gain edges in a later fit.
        needs_edges = "edges" in MODELS[params.model] or cache is not None
        graph = _choose_graph(params, recipe, training, needs_edges)
        empty = LabelSetModel(graph, scaler).to(runtime.device)
        validator = Validator(validation, params.metric, runtime.workers)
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

    return LabelSetPipeline(
        params=replace(params, rules=rules.listed or None),
        preprocessor=replace(preprocessor, names=feature_names or preprocessor.names),
        stack=stack,
        model=trained.model,
        decoder=trained.decoder,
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

    Last, the stages that were kept are trained again on `refit_on`, which holds those rows too.
    """
    training, runtime = cast(RowExamples, trainer.examples), trainer.runtime
    stages = [_with_few_steps(stage, len(training)) for stage in stages]
    result = trainer.train(empty, stages)
    model = result.model

    decoders = [LabelSetDecoder.fit(tried, training, runtime) for tried in result.candidates]
    figures_by_stage = list(map(validator.per_row, result.candidates, decoders))
    history = [
        _summary(record, figures, figures_by_stage[0])
        for record, figures in zip(result.records, figures_by_stage, strict=True)
    ]
    kept = next(index for index, candidate in enumerate(result.candidates) if candidate is model)
    decoder, with_mixture = decoders[kept], False

    # The mixture of whole sets would overrule what the user's own energy, or a baseline, asks for.
    has_energy = any(stage.part == "energy" for stage in stages)
    if has_energy and trainer.energy is None and model.name not in BASELINES:
        mixed = LabelSetDecoder.fit(model, training, runtime, with_mixture=True)
        mixed_figures = validator.per_row(model, mixed)
        # It serves the metrics more than the log loss, so only clear harm to that rules it out.
        _, least_harm, _ = compare(mixed_figures, figures_by_stage[kept])["changes"]["log_loss"]
        with_mixture = not (least_harm > 0 and trainer.selective)
        record = StageRecord(history[-1]["model"], "whole sets", 0.0, 0, with_mixture, [], [])
        history.append(_summary(record, mixed_figures, figures_by_stage[0]))
        decoder = mixed if with_mixture else decoder

    if refit_on is not None and refit_on.labels.size <= _MAX_REFITTED:
        kept_stages = [
            replace(stage, epochs=record.best_epoch)
            for stage, record in zip(stages, result.records, strict=True)
            if record.kept
        ]
        again: Trainer[LabelSetModel] = Trainer(
            examples=refit_on, seed=trainer.seed, runtime=runtime.quiet(), energy=trainer.energy
        )
        model = again.train(empty, kept_stages).model
        decoder = LabelSetDecoder.fit(model, refit_on, runtime, with_mixture=with_mixture)
    return _Trained(model, decoder, history)


def _check_params(
    params: LabelSetParams, recipe: Recipe, stages: list[Stage], is_stacked: bool
) -> None:
    params.check_energy(stages, ("num_labels", "num_states"))
    check_choice("metric", params.metric, METRICS)
    if not isinstance(params.graph, Graph):
        check_choice("graph, unless it is a gspen.Graph,", params.graph, ("auto",))
    check_networks(recipe.stages)
    if params.base is not None:
        sklearn_base.check_base(params.base)
        if not is_stacked:
            raise InputError("base needs a recipe whose scores are a 'blend', as the default's")


def _warn_if_weights_are_ignored(params: LabelSetParams, examples: RowExamples) -> None:
    is_weighted = np.ptp(examples.weights) > 0
    if params.base is not None and is_weighted and not sklearn_base.takes_weights(params.base):
        warn("base takes no sample_weight, so only what is put on top of it is weighted")


def _choose_graph(
    params: LabelSetParams, recipe: Recipe, training: RowExamples, needs_edges: bool
) -> Graph:
    if isinstance(params.graph, Graph):
        return params.graph
    count = training.labels.shape[1]
    if recipe.graph == "complete":
        return Graph.complete(count)
    if recipe.graph == "star":  # The paper's: around the most frequent label.
        return Graph.star(count, hub=int((training.labels == 1).sum(0).argmax()))
    return Graph.chow_liu(training.labels) if needs_edges else Graph(count)


def _with_few_steps(stage: Stage, num_examples: int) -> Stage:
    most_epochs = math.ceil(_MAX_STEPS_ON_STACK * stage.batch_size / num_examples)
    return replace(stage, epochs=min(stage.epochs, most_epochs))


def _summary(
    record: StageRecord, figures: dict[str, RowValues], first: dict[str, RowValues]
) -> StageSummary:
    """Return a stage's entry of the history, with the metric in place of the trainer's score."""
    scored = replace(record, score=figures["score"].mean())
    return cast(StageSummary, {**asdict(scored), **compare(figures, first)})
