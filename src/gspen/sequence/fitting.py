"""From X and y to a fitted pipeline for sequences."""

from dataclasses import asdict, replace
from functools import partial
from typing import cast

import numpy as np

from gspen.base.inputs import as_weights
from gspen.base.params import FitCache, FitData
from gspen.base.pipeline import StageSummary
from gspen.base.splitting import train_validation_split
from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.encoders.features import Scaler
from gspen.encoders.tokens.gazetteers import Gazetteers
from gspen.energies import Convolutional
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.runtime import Runtime
from gspen.sequence import decoder, incomplete
from gspen.sequence.duplicates import duplicate_groups
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.lexicon import Lexicon
from gspen.sequence.metrics import tagging_metrics
from gspen.sequence.model import SequenceModel, check_networks
from gspen.sequence.out_of_fold import OutOfFoldScores
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.preprocessor import Positions, SequencePreprocessor
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.sequence.record_recipe import are_records, for_records
from gspen.sequence.rules import check_rules
from gspen.sequence.targets import TagTargets
from gspen.sequence.token_recipes import token_recipe
from gspen.sequence.training_data import check_training_data, check_validation_data
from gspen.sequence.tuning import calibrate
from gspen.storage.state import to_tree
from gspen.training.recipes import Recipe, find_recipe, stages_for
from gspen.training.trainer import Trainer, ValidationScore


def fit_pipeline(
    params: SequenceParams, data: FitData, runtime: Runtime, *, cache: FitCache | None = None
) -> SequencePipeline:
    """Train a pipeline."""
    recipe = find_recipe(params.recipe, SEQUENCE_RECIPES)
    cache = cache or FitCache()
    seed = params.draw_seed()
    params.check_energy(stages_for(recipe, params.model), ("num_tags",))

    # X and y are checked, before any costly work.
    preprocessor, positions, tagset, targets = check_training_data(data.X, data.y, params)
    input_kind = preprocessor.input_kind
    _check_model(params.model, recipe, input_kind)
    gazetteers = Gazetteers.of(params.gazetteers)
    params = replace(params, gazetteers=gazetteers, rules=check_rules(params.rules, tagset))
    weights = as_weights(data.sample_weight, positions.corpus.num_examples)
    given = [(positions, targets)]
    if data.X_val is not None:
        val_positions, val_targets = check_validation_data(
            data.X_val, data.y_val, preprocessor, tagset
        )
        given.append((val_positions, val_targets))

    # X is encoded, and the validation examples are set aside.
    preprocessor = preprocessor.fit(positions, targets, params.encoder, runtime, gazetteers)
    encoder = preprocessor.encoder
    runtime.begin(lambda: (weights, _identity_of(given, preprocessor, runtime)))
    examples = preprocessor.transform(positions, runtime, cache=True)
    labelled = LabelledSequences.for_training(examples, targets, tagset, weights)
    labelled = labelled.drop_unlabelled("y")
    annotation = None
    if params.entity_ratio is not None:
        annotation = incomplete.find_annotation(labelled, tagset, params.entity_ratio)
        labelled = incomplete.without_outside(labelled, tagset)
    has_default_recipe = params.recipe == "default" and encoder is not None
    has_records = has_default_recipe and annotation is None and are_records(labelled, tagset)
    if encoder is not None and has_default_recipe:
        recipe = token_recipe(encoder.kind, labelled.examples.num_sentences)
        if has_records:
            has_window, has_own_energy = encoder.is_quick_to_train, params.energy is not None
            recipe = for_records(recipe, has_window=has_window, has_own_energy=has_own_energy)
        if annotation is not None:
            recipe = incomplete.for_incomplete(recipe)
    if data.X_val is None:
        divisible = labelled.split_if_few(recipe.validation_share)
        groups = duplicate_groups(divisible.examples)
        training, validation = map(
            divisible.subset, train_validation_split(len(divisible), recipe, seed, groups)
        )
    else:
        val_examples = preprocessor.transform(val_positions, runtime, cache=True)
        training = labelled
        validation = LabelledSequences(val_examples, val_targets).drop_unlabelled("y_val")

    # The model grows by the recipe's stages. The later ones learn from out-of-fold scores.
    if encoder is None:
        longest = int(max(training.examples.lengths.max(), validation.examples.lengths.max()))
        scaler = Scaler.fit(training.examples.features, recipe.scaling)
        empty = SequenceModel(Graph.chain(longest), tagset, scaler=scaler, annotation=annotation)
    else:
        empty = SequenceModel(Graph(1), tagset, encoder=encoder, annotation=annotation)
    empty.to(runtime.device)
    metric = "f1" if tagset.scheme and input_kind != "arrays" else "accuracy"
    scores = OutOfFoldScores(training.examples, empty, seed, runtime, params.energy, cache.scores)
    trainer = Trainer(
        examples=training.examples,
        seed=seed,
        runtime=runtime,
        validate=partial(_validate, validation, metric, scores),
        selective=recipe.selective,
        stops_early=not has_records,
        energy=params.energy,
        examples_for=scores.examples_for,
        cache=cache.stages,
    )
    stages = stages_for(recipe, params.model)
    result = trainer.train(empty, stages)
    model = result.model
    # A convolutional energy learns whole patterns of tags, if the same ones recur.
    is_default = has_default_recipe or recipe == SEQUENCE_RECIPES["default"]
    if is_default and isinstance(model.energy, Convolutional):
        known = labelled.targets.recoded(tagset.tags)
        model = model.with_lexicon(Lexicon.find(known, labelled.examples.sentence_lengths))
    calibrator = (
        _calibrate(model, validation, scores) if annotation is None else ConfidenceCalibrator()
    )

    # Where the node scores are quick to train, they learn from the validation examples too.
    is_quick = encoder is not None and encoder.is_quick_to_train
    if is_quick and has_default_recipe and data.X_val is None:
        with runtime.status("scores, again with the validation data"):
            again = OutOfFoldScores(labelled.examples, empty, seed, runtime.quiet())
            model = model.with_scores(again.train(stages[:1]).scores)

    history = [cast(StageSummary, asdict(record)) for record in result.records]
    return SequencePipeline(
        params=params,
        preprocessor=preprocessor,
        model=model,
        metric=metric,
        history=history,
        calibrator=calibrator,
    )


def _check_model(model: str, recipe: Recipe, input_kind: str) -> None:
    if model == "dvn":
        raise InputError("model 'dvn' is for label sets, as it learns their F1")
    if model == "nlstruct" and input_kind != "arrays":
        raise InputError("model 'nlstruct' is for label sets and for sequences of arrays")
    check_networks(recipe.stages, input_kind)


def _identity_of(
    given: list[tuple[Positions, TagTargets]], preprocessor: SequencePreprocessor, runtime: Runtime
) -> object:
    """Return all that tells one run's data from another's."""
    data = [(x.items, x.lengths, x.corpus.document_sizes, targets) for x, targets in given]
    # A pretrained model's folder, and the rounding in its fingerprint, differ by machine.
    return data, to_tree(preprocessor.encoder) if runtime.workers.size == 1 else None


def _calibrate(
    model: SequenceModel, validation: LabelledSequences, scores: OutOfFoldScores
) -> ConfidenceCalibrator:
    examples, workers = (
        scores.with_frozen_scores(model, validation.examples),
        scores.runtime.workers,
    )
    tagging = decoder.decode(model, examples, with_conditionals=True, workers=workers)
    return calibrate(ConfidenceCalibrator(), model.tagset, tagging, validation)


def _validate(
    validation: LabelledSequences, metric: str, scores: OutOfFoldScores, model: SequenceModel
) -> ValidationScore:
    examples, tags = scores.with_frozen_scores(model, validation.examples), model.tagset.tags
    tagging = decoder.decode(model, examples, with_marginals=True, workers=scores.runtime.workers)
    true_codes = validation.targets.recoded(tags)
    if model.annotation is None:
        score = tagging_metrics(model.tagset, examples, validation.targets, tagging.codes)[metric]
    else:
        score = incomplete.estimated_f1(
            tagging.codes, validation, model.tagset, model.annotation.entity_ratio
        )
        true_codes[validation.targets.span_tags.roles == "O"] = -1
    known = np.flatnonzero((true_codes >= 0) & (true_codes < len(tags)))
    likelihoods = tagging.marginals[known, true_codes[known]].clip(min=1e-7)
    weights = np.repeat(examples.weights, examples.lengths)[known]
    return ValidationScore(score, float(np.log(likelihoods) @ weights))
