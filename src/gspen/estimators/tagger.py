"""Sequences, with scikit-learn's conventions."""

import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.encoders.features import Scaler
from gspen.encoders.tokens import restore_encoder
from gspen.encoders.tokens.bags import LIGHT
from gspen.errors import InputError
from gspen.estimators import tagging
from gspen.estimators.base import Estimator, checked_device, hold_out, take_arrays
from gspen.estimators.contributions import PARTS, layered, split
from gspen.estimators.inputs import as_weights
from gspen.estimators.sequence_inputs import Corpus, Layout
from gspen.estimators.sequence_reader import Positions, Reader
from gspen.estimators.tag_inputs import Truth
from gspen.estimators.tagger_training import (
    Course,
    Labelled,
    check_model,
    empty_model,
    judge_for,
    learnable,
)
from gspen.graph import Graph
from gspen.tagset import Tag, Tagset
from gspen.training.cookbook import SEQUENCE_RECIPES, find_recipe
from gspen.training.examples import Sequences
from gspen.training.lessons import Lessons
from gspen.training.model import EnergyFactory
from gspen.training.recipes import Recipe, stages_for
from gspen.training.sequences import SequenceModel
from gspen.training.token_recipes import token_recipe
from gspen.work import jobs


class Tagger(Estimator):
    """Predicts a tag for each position of a sequence.

    A sequence is a list of tokens, a list of features in python-crfsuite's forms, or an
    `[n, features]` array. Each x is a sequence or a `Document` of them; y and predictions
    nest alike.

    Args:
        model: "unary", "struct" (a CRF), "spen" (with an energy) or "gspen" (with both); or,
            for arrays, the baseline "nlstruct".
        scheme: "BIO", "BIOES" or "IOB1" keeps spans legal. "auto" detects it; None is free.
        recipe: "default", "paper-words" or a `Recipe`.
        encoder: For tokens: "lexical" (the default), "bilstm-cnn[:VECTORS]", "flair[:NAMES]", a
            Hugging Face model's name or folder, or "fine-tune:" and one of those.
        energy: `energy(num_tags)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: The tags, sorted.
        scheme_: The scheme that predictions keep to, or None.
        history_: A dict per stage, with its validation `score` and its curves.
    """

    _KIND = "SequenceTagger"
    _SIZE = ("num_tags",)
    _SAVED = ("n_features_in_", "history_", "_feature_names", "_tags", "_metric", "_tag_column")
    _model: SequenceModel
    _metric = "accuracy"
    _tag_column: str | int | None = None  # Of the file that the command line trained on.

    def __init__(
        self,
        *,
        model: str = "gspen",
        scheme: str | None = "auto",
        recipe: str | Recipe = "default",
        encoder: str | None = None,
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.scheme = scheme
        self.recipe = recipe
        self.encoder = encoder
        self.energy = energy
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on `X` and its tags `y`, where None or -100 is unknown.

        Unless `X_val` and `y_val` are given, the recipe sets some examples aside to validate.
        """
        return self._fit(self._prepare(X, y, sample_weight, X_val, y_val))._report()

    def predict(self, X: Any) -> list[Any]:
        """The best tags for each sequence."""
        positions, _, found = self._tagged(X)
        return positions.corpus.nested(self._tag_lists(positions, found))

    def predict_marginals(self, X: Any) -> list[Any]:
        """For each position, every tag's probability."""
        positions, _, found = self._tagged(X, marginals=True)
        rows = [dict(zip(self._tags, row, strict=True)) for row in found.marginals.tolist()]
        return positions.corpus.nested(positions.per_sentence(rows))

    def predict_entities(self, X: Any) -> list[Any]:
        """For each sequence, the spans that `predict` marks.

        Each is a dict of `type`, `start`, `end` (as in a slice) and `confidence`: the probability
        that all three are right.
        """
        self._check_fitted()
        if self.scheme_ is None:
            raise InputError("this tagger's tags mark no spans: its scheme_ is None")
        corpus = Corpus.of(X, "X")
        return corpus.nested(entities for _, entities in self._annotate(corpus))

    def explain(self, X: Any) -> list[Any]:
        """For each position a dict of its predicted `tag`, and of that tag's log-odds in parts.

        `nodes`, `edges` and `energy` are each the change that switching the part on makes.
        """
        positions, examples = self._examples(X)
        models = layered(self._model)
        layers = {
            part: tagging.tag(each, examples, marginals=True) for part, each in models.items()
        }
        codes = list(layers.values())[-1].codes
        chosen = {
            part: each.marginals[np.arange(len(codes)), codes] for part, each in layers.items()
        }
        columns = [each.tolist() for each in split(chosen, PARTS).values()]
        rows = zip(map(self._tags.__getitem__, codes), *columns, strict=True)
        records = [dict(zip(("tag", *PARTS), row, strict=True)) for row in rows]
        return positions.corpus.nested(positions.per_sentence(records))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The entity F1 for spans of tokens or features; otherwise the share of tags right."""
        return self._metrics(X, y, sample_weight)[self._metric]

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self._tags)

    @property
    def scheme_(self) -> str | None:
        return self._tagset.scheme

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    @property
    def _takes(self) -> str:
        return self._reader.takes

    def _examples(self, X: Any) -> tuple[Positions, Sequences]:
        self._check_fitted()
        positions = self._reader.checked(X if isinstance(X, Corpus) else Corpus.of(X, "X"))[0]
        return positions, self._reader(positions)

    def _tagged(self, X: Any, **wanted: bool) -> tuple[Positions, Sequences, tagging.Tagging]:
        positions, examples = self._examples(X)
        with torch.inference_mode() if self.energy is None else nullcontext():
            return positions, examples, tagging.tag(self._model, examples, **wanted)

    def _tag_lists(self, positions: Positions, found: tagging.Tagging) -> list[list[Tag]]:
        return positions.per_sentence(np.array(self._tags, object)[found.codes].tolist())

    def _annotate(
        self, X: Any, *, with_entities: bool = True
    ) -> list[tuple[list[Tag], list[Any] | None]]:
        """Each sentence's tags and, under a scheme, its entities."""
        with_entities &= self.scheme_ is not None
        positions, examples, found = self._tagged(X, entities=with_entities)
        tags = self._tag_lists(positions, found)
        if not with_entities:
            return [(each, None) for each in tags]
        entities = tagging.entities(self._tagset, found, examples.opens, positions.lengths)
        return list(zip(tags, entities, strict=True))

    def _metrics(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        positions, examples, found = self._tagged(X)
        truth = Truth.of(y, "y", positions.corpus, positions.lengths).like(self._tagset)
        examples = replace(examples, weights=as_weights(sample_weight, len(examples)))
        return tagging.measure(self._tagset, examples, truth, found.codes)

    def _prepare(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> Course:
        recipe, seed = find_recipe(self.recipe, SEQUENCE_RECIPES), self._seed()
        self._check_settings(recipe, X_val, y_val)
        corpus = Corpus.of(X, "X")
        positions, reader = Reader(corpus.takes()).checked(corpus)
        check_model(self.model, recipe, reader.takes)
        # A caller's energy, or a recipe of fixed size, knows the tags by their place in classes_.
        expand = reader.takes != "arrays" and self.energy is None
        tagset, truth = learnable(y, positions, self.scheme, reader.takes, expand=expand)
        weights, held = as_weights(sample_weight, len(corpus.sizes)), None
        if X_val is not None:
            own = reader.checked(Corpus.of(X_val, "X_val"))[0]
            held = own, Truth.of(y_val, "y_val", own.corpus, own.lengths).like(tagset)

        reader = reader.fitted(positions, truth, self.encoder, self.device)
        known = [(positions, truth), *([held] if held else [])]
        jobs.begin(lambda: (weights, reader.essentials(known)))
        encode = partial(reader, cache=True, verbose=bool(self.verbose))
        everything = Labelled.of(encode(positions), truth, tagset, weights).useful("y")
        recipe = self._recipe(reader, int(everything.examples.opens.sum()))
        if held is None:
            training, validation = hold_out(
                everything.divisible(recipe.validation_share), recipe, seed
            )
        else:
            training, validation = everything, Labelled(encode(held[0]), held[1]).useful("y_val")

        empty = empty_model(reader, tagset, recipe, training.examples, validation.examples)
        empty.to(checked_device(self.device))
        lessons = Lessons(training.examples, empty, seed, self.energy, bool(self.verbose))
        metric = "f1" if tagset.scheme and reader.takes != "arrays" else "accuracy"
        judge = judge_for(lessons, validation, metric)
        trainer = replace(self._trainer(recipe, training.examples, judge, seed), lessons=lessons)
        is_light = self.recipe == "default" and reader.encoder and reader.encoder.kind in LIGHT
        again = Lessons(everything.examples, empty, seed) if is_light and held is None else None
        return Course(reader, metric, lessons, trainer, again)

    def _recipe(self, reader: Reader, sentences: int) -> Recipe:
        if self.recipe == "default" and reader.encoder is not None:
            return token_recipe(reader.encoder.kind, sentences)
        return find_recipe(self.recipe, SEQUENCE_RECIPES)

    def _fit(self, course: Course) -> Self:
        recipe = self._recipe(course.reader, course.num_sentences)
        model, records = course.train(stages_for(recipe, self.model))
        assert isinstance(model, SequenceModel)
        self._model, self._reader, self._tagset = model, course.reader, model.tagset
        self._tags, self._feature_names = list(model.tagset.tags), course.reader.layout.names
        self._metric, self._tag_column = course.metric, None
        self.__dict__.pop("n_features_in_", None)
        if course.reader.encoder is None:
            self.n_features_in_ = len(model.scaler.spread)
        self.history_ = list(map(asdict, records))
        return self

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"encoder": self.encoder and os.fspath(self.encoder)}

    def _describe_more(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        encoder = None
        if self._reader.encoder is not None:
            description, own = self._reader.encoder.describe()
            arrays.update({f"encoder.{name}": array for name, array in own.items()})
            encoder = {"kind": self._reader.encoder.kind, "own": description}
        more = {"scheme": self.scheme_, "expanded": self._tagset.expanded, "takes": self._takes}
        return {"tagging": {**more, "documents": self._reader.documents, "encoder": encoder}}

    def _restore_more(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        # The first taggers took arrays, and had no scheme.
        own, fitted = description.get("tagging", {}), description["fitted"]
        encoder = own.get("encoder") and restore_encoder(
            own["encoder"], take_arrays(arrays, "encoder."), self.device
        )
        layout = Layout(fitted.get("n_features_in_"), fitted["_feature_names"])
        self._reader = Reader(
            own.get("takes", "arrays"), layout, encoder, bool(own.get("documents"))
        )
        self._tagset = Tagset(tuple(fitted["_tags"]), own.get("scheme"), own.get("expanded", False))

    def _empty_model(self, scaler: Scaler, graph: Graph, num_states: int) -> SequenceModel:
        return SequenceModel(scaler, graph, self._tagset, self._reader.encoder)
