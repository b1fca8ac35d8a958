"""From graphs and their nodes' labels to a fitted pipeline."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from gspen.base.comparison import summarise
from gspen.base.inputs import as_weights
from gspen.base.params import FitData
from gspen.base.pipeline import StageSummary
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice
from gspen.graph_data import GraphData
from gspen.matrices import Floats, Indices, is_sparse
from gspen.nodes import inputs
from gspen.nodes.decoder import NodeDecoder
from gspen.nodes.examples import GraphExamples
from gspen.nodes.metrics import METRICS
from gspen.nodes.model import NodeModel
from gspen.nodes.params import NodeParams
from gspen.nodes.pieces import affordable
from gspen.nodes.pipeline import NodePipeline, as_log_probabilities, score_nodes, with_truth
from gspen.nodes.preprocessor import GraphFeatures, GraphPreprocessor
from gspen.nodes.recipes import node_stages
from gspen.nodes.validation import MIN_GRAPHS, Validator, split_graphs, split_nodes
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.fitting import fit_stack
from gspen.stacking.stack import Stack
from gspen.training.examples import RowExamples
from gspen.training.recipes import Stage
from gspen.training.trainer import Trainer

# Sizes count nodes and links. The structure has few parameters, and more would teach it no more.
_MAX_TRAINED_SIZE = 1 << 19
_MAX_VALIDATED_SIZE = 1 << 18
_MAX_SIZE_PER_STAGE = 1 << 22  # over all its epochs
_MIN_STEPS_PER_EPOCH, _MAX_STEPS_PER_EPOCH = 8, 64
_REVEAL_IN_FEW_GRAPHS = 0.9  # They will mostly be met again, with their labels given.
_MAX_TABLE_CLASSES = 64
_MAX_TABLE_ENTRIES = 1 << 26  # links × classes², in the largest graph


class _Trained(NamedTuple):
    model: NodeModel
    decoder: NodeDecoder
    history: list[StageSummary]
    stages: list[Stage]  # those that were kept, each with the epochs that served it best


def fit_pipeline(params: NodeParams, data: FitData, runtime: Runtime) -> NodePipeline:
    """Train a pipeline."""
    recipe, stages = node_stages(params.recipe, params.model)
    params.check_energy(stages, ("num_classes",))
    check_choice("metric", params.metric, METRICS)
    seed = params.draw_seed()

    # The graphs become features, and y a class for each node.
    graphs = inputs.as_graphs(data.X, "X")
    weights = as_weights(data.sample_weight, len(graphs))
    labels = inputs.as_labels(data.y, graphs, "y")
    graphs, labels, weights = _drop_unlabelled(graphs, labels, weights)
    inputs.check_no_leak(graphs, labels)
    classes = inputs.fit_classes(labels)
    codes = classes.encode(labels, "y")
    if np.count_nonzero(codes != UNKNOWN) < 2:
        raise InputError("training needs 2 labelled nodes, one to validate; y has 1")
    preprocessor, features = GraphPreprocessor.fit(graphs, params.encoder, runtime)
    keys = _fingerprints(features)
    validation_features = None
    if data.X_val is not None:
        validation_graphs = inputs.as_graphs(data.X_val, "X_val")
        validation_labels = inputs.as_labels(data.y_val, validation_graphs, "y_val")
        if validation_labels.isna().all():
            raise InputError("y_val has no known label")
        validation_features = preprocessor.transform(validation_graphs, "X_val", runtime)
    runtime.begin(
        lambda: (
            (keys, codes, weights, classes.classes)
            if validation_features is None
            else (
                keys,
                codes,
                weights,
                _fingerprints(validation_features),
                validation_labels.tolist(),
            )
        )
    )

    with full_precision(runtime.device):
        # A stack scores each node alone: out of fold, where it has a label.
        groups = np.unique(keys, return_inverse=True)[1]
        has_many_graphs = groups.max() + 1 >= MIN_GRAPHS
        stack, examples = _fit_node_scores(
            features, codes, weights, groups, len(classes.classes), stages[0], seed, runtime
        )

        if validation_features is not None:
            training = examples
            validation = score_nodes(stack, validation_features)
            validation = with_truth(validation, validation_labels, classes)
            validation = _with_what_training_knows(
                validation, _fingerprints(validation_features), examples, keys
            )
        elif has_many_graphs:
            training, validation = split_graphs(examples, groups, recipe, seed)
        else:
            training, validation = split_nodes(examples, recipe, seed)
        if not has_many_graphs:
            stages = [replace(x, reveal=x.reveal and _REVEAL_IN_FEW_GRAPHS) for x in stages]

        # The model grows by the recipe's stages. Those that help then train again, on all labels.
        empty = _empty_model(preprocessor, examples).to(runtime.device)
        rng = np.random.default_rng(seed)
        validation = affordable(validation, _MAX_VALIDATED_SIZE, rng)
        validator = Validator(validation, params.metric, runtime.workers)
        trainer: Trainer[NodeModel] = Trainer(
            examples=_for_epochs(training, rng),
            seed=seed,
            runtime=runtime,
            validate=validator.by_log_loss,
            selective=recipe.selective,
            energy=params.energy,
        )
        trained = _train(trainer, empty, stages, validator)
        model = trained.model
        if data.X_val is None and training.sizes.sum() <= _MAX_TRAINED_SIZE:
            trainer = Trainer(
                examples=_for_epochs(examples, rng),
                seed=seed,
                runtime=runtime.quiet(),
                energy=params.energy,
            )
            with runtime.status("again, with the validation labels"):
                model = trainer.train(empty, trained.stages).model

    return NodePipeline(
        params=params,
        preprocessor=preprocessor,
        stack=stack,
        model=model,
        decoder=trained.decoder,
        target=classes,
        history=trained.history,
    )


def _drop_unlabelled(
    graphs: list[GraphData], labels: pd.Series, weights: Floats
) -> tuple[list[GraphData], pd.Series, Floats]:
    """Return the graphs that have at least one known label and a positive weight."""
    sizes = [len(graph) for graph in graphs]
    graph_of = np.repeat(np.arange(len(graphs)), sizes)
    is_kept = (np.bincount(graph_of, labels.notna(), len(graphs)) > 0) & (weights > 0)
    if not is_kept.any():
        raise InputError(f"y has no known label, in {len(graphs)} graph(s)")
    # An empty graph takes each other's place, so that errors still give the right numbers.
    nothing = GraphData([], [])
    kept = [graph if keep else nothing for graph, keep in zip(graphs, is_kept, strict=True)]
    return kept, labels[is_kept[graph_of]], weights[is_kept]


def _fingerprints(features: GraphFeatures) -> list[str]:
    """Return a key for each graph, which its copies share, in whatever order their edges are."""
    keys, start = [], 0
    for links in features.links:
        rows = features.nodes[start : start + links.graph.num_nodes]
        arrays = (rows.data, rows.indices, rows.indptr) if is_sparse(rows) else (rows,)
        listed = np.hstack([links.ends, links.inputs])
        keys.append(joblib.hash([x.tobytes() for x in (*arrays, listed[np.lexsort(listed.T)])]))
        start += links.graph.num_nodes
    return keys


def _fit_node_scores(
    features: GraphFeatures,
    codes: Indices,
    weights: Floats,
    groups: Indices,
    num_classes: int,
    stage: Stage,
    seed: int,
    runtime: Runtime,
) -> tuple[Stack, GraphExamples]:
    """Return the stack, and the graphs with its scores. `groups` numbers each graph's copies."""
    is_labelled = codes != UNKNOWN
    graph_of = np.repeat(np.arange(len(weights)), [x.graph.num_nodes for x in features.links])
    graphs = graph_of[is_labelled]
    rows = RowExamples(codes[is_labelled, None], weights[graphs], features.nodes[is_labelled])
    clusters = groups[graphs] if groups.max() + 1 >= MIN_GRAPHS else None
    stack, out_of_fold = fit_stack(
        rows, np.array([num_classes]), stage, None, seed, runtime, clusters=clusters
    )
    logits = np.empty((len(codes), out_of_fold.shape[1]), np.float32)
    logits[is_labelled] = out_of_fold
    if not is_labelled.all():
        logits[~is_labelled] = stack.predict(features.nodes[~is_labelled])
    examples = features.examples(as_log_probabilities(logits, num_classes))
    return stack, replace(examples, labels=codes, weights=weights, is_scored=is_labelled)


def _with_what_training_knows(
    validation: GraphExamples,
    keys: Sequence[str],
    training: GraphExamples,
    training_keys: list[str],
) -> GraphExamples:
    """Where a graph of training also validates, give it training's labels, as prediction will."""
    # Graphs that merely look alike, as those without features do, recur within training too.
    counts = Counter(training_keys)
    graph_by_key = {key: graph for graph, key in enumerate(training_keys) if counts[key] == 1}
    pairs = [(own, graph_by_key[key]) for own, key in enumerate(keys) if key in graph_by_key]
    pairs = [pair for pair in pairs if _labels_agree(validation, training, *pair)]
    own_graphs, training_graphs = np.array(pairs, np.int64).reshape(-1, 2).T
    own_rows, training_rows = validation.rows(own_graphs), training.rows(training_graphs)
    known, log_probabilities = validation.known.copy(), validation.log_probabilities.copy()
    known[own_rows] = training.labels[training_rows]
    known[validation.is_scored] = UNKNOWN
    log_probabilities[own_rows] = training.log_probabilities[training_rows]
    return replace(validation, known=known, log_probabilities=log_probabilities)


def _labels_agree(first: GraphExamples, second: GraphExamples, graph: int, other: int) -> bool:
    labels = first.subset(np.array([graph])).labels
    others = second.subset(np.array([other])).labels
    return bool(((labels == others) | (labels == UNKNOWN) | (others == UNKNOWN)).all())


def _empty_model(preprocessor: GraphPreprocessor, examples: GraphExamples) -> NodeModel:
    num_classes = examples.log_probabilities.shape[1]
    num_entries = max(len(links.ends) for links in examples.links) * num_classes**2
    has_tables = num_classes <= _MAX_TABLE_CLASSES and num_entries <= _MAX_TABLE_ENTRIES
    return NodeModel(
        num_classes, preprocessor.num_node_inputs, preprocessor.num_edge_inputs, has_tables
    )


def _for_epochs(examples: GraphExamples, rng: np.random.Generator) -> GraphExamples:
    """Return an epoch's graphs. If they are few they repeat, to reveal other labels each time."""
    examples = affordable(examples, _MAX_TRAINED_SIZE, rng)
    repeats = math.ceil(_MIN_STEPS_PER_EPOCH / len(examples))
    repeated = examples.subset(np.tile(np.arange(len(examples)), repeats))
    return replace(repeated, weights=repeated.weights / np.float32(repeats))


def _train(
    trainer: Trainer[NodeModel], empty: NodeModel, stages: list[Stage], validator: Validator
) -> _Trained:
    """Train the stages, and measure what each gains on the validation nodes."""
    assert isinstance(trainer.examples, GraphExamples)
    model = empty
    chosen: list[Stage] = []
    best_stages: list[Stage] = []
    history: list[StageSummary] = []
    for stage in stages:
        stage = _sized(stage, trainer.examples)
        # Where neighbours simply agree, or labels are few, a network only adds noise.
        if trainer.selective and (stage.part, stage.network) == ("edges", "mlp"):
            shared = replace(stage, network="shared")
            models = [trainer.train(empty, [*chosen, edges]).model for edges in (stage, shared)]
            stage = stage if validator.is_clearly_better(*models) else shared
        result = trainer.train(empty, [*chosen, stage])
        record = result.records[-1]

        # An energy can tip a whole graph over, so a gain that may be chance is not worth the risk.
        if record.kept and trainer.selective and stage.part == "energy" and trainer.energy is None:
            record = replace(record, kept=validator.is_clearly_better(result.model, model))
        if record.kept:
            model = result.model
            chosen.append(stage)
            best_stages.append(replace(stage, epochs=min(stage.epochs, record.best_epoch)))
        figures = validator.figures(result.candidates[-1])
        if not history:
            first_figures = figures
        history.append(summarise(record, figures, first_figures))

    held_out, workers = validator.examples, validator.workers
    decoder = NodeDecoder().aim_for(validator.metric, model, held_out, workers)
    return _Trained(model, decoder.calibrate(model, held_out, workers), history, best_stages)


def _sized(stage: Stage, examples: GraphExamples) -> Stage:
    """Fit a stage's batches to the number of graphs, and its epochs to their size."""
    fewest, most = len(examples) // _MAX_STEPS_PER_EPOCH, len(examples) // _MIN_STEPS_PER_EPOCH
    batch_size = max(1, fewest, min(stage.batch_size, most))
    epochs = min(stage.epochs, math.ceil(_MAX_SIZE_PER_STAGE / examples.sizes.sum()))
    return replace(stage, batch_size=batch_size, epochs=epochs)
