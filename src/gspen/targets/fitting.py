"""From X and y to a fitted pipeline for several categorical targets."""

from dataclasses import replace

import numpy as np

from gspen.base.comparison import summarise
from gspen.base.params import FitData
from gspen.base.preprocessor import RowPreprocessor
from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.base.row_examples import labelled_examples
from gspen.base.splitting import check_can_split, train_validation_split
from gspen.encoders.features import Scaler
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice, warn
from gspen.graph import Graph
from gspen.matrices import Indices, Matrix
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.classes import to_indicators
from gspen.stacking.duplicates import find_duplicates, merge_duplicates
from gspen.stacking.fitting import fit_stack
from gspen.stacking.recipe import BLEND
from gspen.stacking.sklearn_base import check_base, warn_if_weights_are_ignored
from gspen.targets.coding import Codes, TargetCoding
from gspen.targets.combinations import Combinations
from gspen.targets.confidence import TargetConfidence
from gspen.targets.decoder import TargetDecoder
from gspen.targets.inputs import check_no_leak, check_rows_align, has_features, read_features
from gspen.targets.metrics import METRICS
from gspen.targets.model import TargetModel
from gspen.targets.params import TargetParams
from gspen.targets.pipeline import TargetPipeline
from gspen.targets.recipes import check_networks, check_size, fitted_to_size, target_recipe
from gspen.targets.rules import as_rules
from gspen.targets.validation import Validator
from gspen.training.examples import RowExamples
from gspen.training.recipes import ABLATIONS, COMBINATIONS, Recipe, Stage, stages_for
from gspen.training.trainer import Trainer, TrainResult

_MAX_VALIDATED = 20_000  # More rows would take long in every epoch, and tell no more.
_MANY_LONE_CLASSES = 20


def fit_pipeline(
    params: TargetParams, data: FitData, runtime: Runtime, *, feature_names: list[str] | None = None
) -> TargetPipeline:
    """Train a pipeline. `feature_names` serve where X has none, as when it comes from a file."""
    recipe = target_recipe(
        params.recipe, has_features=has_features(data.X), has_own_energy=params.energy is not None
    )
    stages = _checked_stages(params, recipe, data.X)
    seed = params.draw_seed()

    # y becomes the numbers of classes, and X features.
    coding = TargetCoding.fit(data.y)
    labels, num_classes = coding.encode(data.y), coding.num_classes
    check_rows_align(data.y, "y", data.X, "X")
    check_no_leak(data.X, data.y)
    _warn_of_lone_classes(labels, coding.names)
    rules = as_rules(params.rules, coding)
    rules.warn_of_broken(labels, "training")
    preprocessor, features = _fit_features(params, data.X, labels, num_classes, runtime)
    examples = labelled_examples(features, labels, data.sample_weight, "X", "y")
    warn_if_weights_are_ignored(params.base, examples.weights)
    validation = None
    if data.y_val is not None:
        labels = coding.encode(data.y_val, "y_val")
        features = read_features(preprocessor, data.X_val, "X_val", len(labels), runtime)
        validation = labelled_examples(features, labels, None, "X_val", "y_val")
    graph = _choose_graph(params, recipe, stages, examples.labels)
    check_size(stages, num_classes, graph.num_edges)
    runtime.begin(lambda: (examples, validation, coding.names, repr(rules.listed)))

    is_blend = stages[0].network == "blend"
    is_stacked = is_blend and preprocessor is not None
    with full_precision(runtime.device):
        groups = None
        if is_stacked:
            check_can_split(len(examples))
            examples, groups = merge_duplicates(examples)
        elif preprocessor is not None and recipe.shuffle:
            groups = find_duplicates(examples.features, examples.labels)
        combinations = _find_combinations(params, stages, examples, num_classes, is_stacked)

        # Stacking replaces the features by out-of-fold logits.
        stack = None
        if is_stacked:
            scored = replace(examples, labels=combinations.with_scored_target(examples.labels))
            sizes = combinations.scored_sizes(num_classes)
            stack, logits = fit_stack(scored, sizes, stages[0], params.base, seed, runtime, groups)
            examples = replace(examples, features=logits)
            if validation is not None:
                validation = replace(validation, features=stack.predict(validation.features))

        training = examples
        if validation is None:
            share = min(recipe.validation_share, _MAX_VALIDATED / len(examples))
            training_rows, validation_rows = train_validation_split(
                len(examples), replace(recipe, validation_share=share), seed, groups
            )
            training, validation = examples.subset(training_rows), examples.subset(validation_rows)

        # The model grows by the recipe's stages, and each is measured on the validation rows.
        scaler = None if is_blend else Scaler.fit(training.features, recipe.scaling)
        if is_blend:
            size = len(training), num_classes, graph.num_edges
            stages = [fitted_to_size(stage, *size) for stage in stages]
        validator = Validator(validation, params.metric, runtime.workers)
        trainer: Trainer[TargetModel] = Trainer(
            examples=training,
            seed=seed,
            runtime=runtime,
            validate=validator.by_log_loss,
            selective=recipe.selective,
            energy=params.energy,
        )
        empty = TargetModel.empty(graph, num_classes, training, combinations, scaler)
        result = trainer.train(empty.to(runtime.device), stages)
        figures = [validator.per_row(candidate) for candidate in result.candidates]
        history = [
            summarise(record, of_stage, figures[0])
            for record, of_stage in zip(result.records, figures, strict=True)
        ]
        model = result.model
        decoder = TargetDecoder(model, params.metric, rules, runtime.workers)
        confidence = TargetConfidence().fit(decoder, validation)

        # The stages that were kept train again, on the validation rows too.
        if is_blend and training is not examples:
            empty = TargetModel.empty(graph, num_classes, examples, combinations, scaler)
            trainer = Trainer(
                examples=examples, seed=seed, runtime=runtime.quiet(), energy=params.energy
            )
            with runtime.status("training again, on all rows"):
                model = trainer.train(empty.to(runtime.device), _kept_stages(stages, result)).model

    if preprocessor is not None:
        preprocessor = replace(preprocessor, names=preprocessor.names or feature_names)
    return TargetPipeline(
        params=replace(params, rules=rules.listed or None),
        coding=coding,
        preprocessor=preprocessor,
        stack=stack,
        model=model,
        metric=params.metric,
        listed_rules=rules.listed,
        confidence=confidence,
        history=history,
    )


def _checked_stages(params: TargetParams, recipe: Recipe, X: object) -> list[Stage]:
    """Check the parameters, and return the stages of their model."""
    check_choice("model", params.model, ABLATIONS)
    check_choice("metric", params.metric, METRICS)
    if not isinstance(params.graph, Graph):
        check_choice("graph, unless it is a gspen.Graph,", params.graph, ("auto",))
    stages = stages_for(recipe, params.model)
    check_networks(stages)
    params.check_energy(stages, ("num_targets", "num_states"))
    if params.base is not None:
        check_base(params.base, is_stacked=stages[0].network == "blend")
    if has_features(X):
        return stages
    for name in ("base", "encoder"):
        if getattr(params, name) is not None:
            raise InputError(f"{name} is for features, but X has none")
    return [BLEND, *stages[1:]]  # With nothing to blend, the scores are the classes' frequencies.


def _warn_of_lone_classes(labels: Codes, names: list[str]) -> None:
    for name, column in zip(names, labels.T, strict=True):
        counts = np.bincount(column[column != UNKNOWN])
        num_lone = np.count_nonzero(counts == 1)
        if num_lone >= _MANY_LONE_CLASSES and num_lone > counts.sum() / 2:
            warn(
                f"{num_lone:,} of {counts.sum():,} rows have a class of {name!r} that no other "
                "has, and such a class is not learned; is it an identifier, or continuous?"
            )


def _fit_features(
    params: TargetParams, X: object, labels: Codes, num_classes: Indices, runtime: Runtime
) -> tuple[RowPreprocessor | None, Matrix]:
    if not has_features(X):
        return None, read_features(None, X, "X", len(labels), runtime)
    indicators = to_indicators(labels, num_classes)
    return fit_preprocessor(X, params.encoder, params.base, runtime, indicators)


def _choose_graph(
    params: TargetParams, recipe: Recipe, stages: list[Stage], labels: Codes
) -> Graph:
    count = labels.shape[1]
    if isinstance(params.graph, Graph) and params.graph.num_nodes != count:
        raise InputError(f"the graph has {params.graph.num_nodes} nodes, but y has {count} targets")
    if all(stage.part != "edges" for stage in stages):
        return Graph(count)
    if isinstance(params.graph, Graph):
        return params.graph
    if recipe.graph == "complete":
        return Graph.complete(count)
    if recipe.graph == "star":  # Around the target with the most classes.
        return Graph.star(count, hub=int(labels.max(0).argmax()))
    return Graph.chow_liu(labels)


def _find_combinations(
    params: TargetParams,
    stages: list[Stage],
    examples: RowExamples,
    num_classes: Indices,
    is_stacked: bool,
) -> Combinations:
    """Return those that recur or, for a model that has no use for them, none."""
    is_used = params.energy is None and any(stage.network == COMBINATIONS for stage in stages)
    rows = slice(None) if is_used else slice(0)
    labels, weights = examples.labels[rows], examples.weights[rows]
    return Combinations.find(labels, weights, num_classes, to_score=is_stacked)


def _kept_stages(stages: list[Stage], result: TrainResult[TargetModel]) -> list[Stage]:
    """Return the stages that were kept, each with as many epochs as did best."""
    return [
        replace(stage, epochs=min(stage.epochs, record.best_epoch))
        for stage, record in zip(stages, result.records, strict=True)
        if record.kept
    ]
