"""Sequences, with scikit-learn's conventions."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.estimators.base import Estimator, checked_device, hold_out
from gspen.estimators.inputs import as_weights
from gspen.estimators.sequence_inputs import Layout, Tag, as_sequences, as_tags
from gspen.graph import Graph
from gspen.metrics import sequence_metrics
from gspen.regions import UNKNOWN
from gspen.training.cookbook import SEQUENCE_RECIPES, find_recipe
from gspen.training.examples import Sequences
from gspen.training.loop import Trainer, Verdict
from gspen.training.model import EnergyFactory, Model
from gspen.training.recipes import FOR_LABEL_SETS, Recipe, stages_for
from gspen.training.sequences import SequenceModel

_UNSEEN = -1
"""A tag that training never saw. No prediction matches it."""


class SequenceTagger(Estimator):
    """Predicts a tag for each position of a sequence, from an `[n, features]` array.

    Args:
        model: "unary", "struct" (a CRF), "spen" (with an energy) or "gspen" (with both).
        recipe: "default", "paper-words" or a `Recipe`.
        energy: `energy(num_tags)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: The tags, sorted.
        history_: A dict per stage, with its validation `score` and its curves.
    """

    _metric = "accuracy"
    _MODEL = SequenceModel
    _SIZE = ("num_tags",)
    _SAVED = ("n_features_in_", "history_", "_feature_names", "_tags")

    def __init__(
        self,
        *,
        model: str = "gspen",
        recipe: str | Recipe = "default",
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.energy = energy
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on sequences `X` and their tags `y`, where None or -100 is unknown.

        Unless `X_val` and `y_val` are given, the recipe sets some sequences aside to validate.
        """
        return self._fit(*self._prepare(X, y, sample_weight, X_val, y_val))._report()

    def predict(self, X: Any) -> list[list[Tag]]:
        """The best tags for each sequence."""
        examples = self._unlabelled(X)
        return _split([self._tags[code] for code in _infer(self._model, examples)[1]], examples)

    def predict_marginals(self, X: Any) -> list[list[dict[Tag, float]]]:
        """For each position, every tag's probability."""
        examples = self._unlabelled(X)
        rows = _infer(self._model, examples)[0].tolist()
        return _split([dict(zip(self._tags, row, strict=True)) for row in rows], examples)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of known tags that `predict` gets right."""
        return self._metrics(X, y, sample_weight)["accuracy"]

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self._tags)

    @property
    def _layout(self) -> Layout:
        return Layout(self.n_features_in_, self._feature_names)

    def _metrics(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        check_is_fitted(self)
        examples, _ = _labelled(X, y, sample_weight, self._tags, self._layout, "X", "y")
        return _measure(examples, _infer(self._model, examples)[1])

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any
    ) -> tuple[Trainer, Model, list[Tag], Layout]:
        """All that comes before training. Taggers that share it also share their first stages."""
        recipe, seed = find_recipe(self.recipe, SEQUENCE_RECIPES), self._seed()
        self._check_settings(recipe, X_val, y_val)
        if foreign := [stage.network for stage in recipe.stages if stage.network in FOR_LABEL_SETS]:
            raise InputError(f"the recipe's network {foreign[0]!r} is for label sets only")
        y = as_tags(y, "y")
        tags: list[Any] = sorted({tag for sequence in y for tag in sequence if tag is not None})
        training, layout = _labelled(X, y, sample_weight, tags, Layout(), "X", "y")
        training = _useful(training, "y")
        if X_val is None:
            training, validation = hold_out(training, recipe, seed)
        else:
            validation, _ = _labelled(X_val, y_val, None, tags, layout, "X_val", "y_val")
            validation = _useful(validation, "y_val")
        scaler = Scaler.fitted(training.features, recipe.scaling)
        longest = int(max(training.lengths.max(), validation.lengths.max()))
        empty = SequenceModel(scaler, Graph.chain(longest), len(tags))
        trainer = self._trainer(recipe, training, partial(_judge, validation), seed)
        return trainer, empty, tags, layout

    def _fit(self, trainer: Trainer, empty: Model, tags: list[Tag], layout: Layout) -> Self:
        stages = stages_for(find_recipe(self.recipe, SEQUENCE_RECIPES), self.model)
        self._model, records = trainer.train(empty.to(checked_device(self.device)), stages)
        self.history_ = list(map(asdict, records))
        self._tags, self._feature_names = tags, layout.names
        self.n_features_in_ = len(empty.scaler.spread)
        return self

    def _unlabelled(self, X: Any) -> Sequences:
        check_is_fitted(self)
        features, lengths, _ = as_sequences(X, "X", self._layout)
        labels = np.full(features.shape[0], UNKNOWN)
        return Sequences(features, labels, np.ones(len(lengths), np.float32), lengths)


def _labelled(
    X: Any, y: Any, weights: Any, tags: list[Tag], layout: Layout, x_name: str, y_name: str
) -> tuple[Sequences, Layout]:
    (features, lengths, layout), y = as_sequences(X, x_name, layout), as_tags(y, y_name)
    if len(lengths) != len(y):
        raise InputError(f"{x_name} has {len(lengths)} sequences, but {y_name} has {len(y)}")
    for index, (length, sequence) in enumerate(zip(lengths, y, strict=True)):
        if length != len(sequence):
            raise InputError(
                f"{x_name}[{index}] has {length} positions, but {y_name}[{index}] has "
                f"{len(sequence)} tags"
            )
    codes: dict[Tag | None, int] = {None: UNKNOWN, **{tag: code for code, tag in enumerate(tags)}}
    flat = [tag for sequence in y for tag in sequence]
    if unseen := sorted(map(repr, set(flat) - set(codes))):
        warnings.warn(f"tags unseen in training count as misses: {', '.join(unseen)}", stacklevel=3)
    labels = np.array([codes.get(tag, _UNSEEN) for tag in flat], np.int64)
    return Sequences(features, labels, as_weights(weights, len(lengths)), lengths), layout


def _useful(examples: Sequences, name: str) -> Sequences:
    """Those of the sequences that can teach something."""
    owners = np.repeat(np.arange(len(examples)), examples.lengths)
    useful = np.unique(owners[(examples.labels != UNKNOWN) & (examples.weights[owners] > 0)])
    if not len(useful):
        raise InputError(f"{name} has no known tag")
    return examples if len(useful) == len(examples) else examples.subset(useful)


def _infer(model: Model, examples: Sequences) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Each position's beliefs, and its tag in the best labelling."""
    beliefs = np.empty((len(examples.labels), model.num_states), np.float32)
    best = np.empty(len(beliefs), np.int64)
    for batch, result in model.results(examples):
        assert batch.mask is not None
        rows, places = examples.rows(batch.indices), batch.mask.numpy().nonzero()
        beliefs[rows], best[rows] = result.unary.cpu().numpy()[places], result.labels.cpu()[places]
    return beliefs, best


def _judge(validation: Sequences, model: Model) -> Verdict:
    beliefs, best = _infer(model, validation)
    known = np.flatnonzero(validation.labels >= 0)
    likelihoods = beliefs[known, validation.labels[known]].clip(min=1e-7)
    weights = np.repeat(validation.weights, validation.lengths)[known]
    return Verdict(_measure(validation, best)["accuracy"], float(np.log(likelihoods) @ weights))


def _measure(examples: Sequences, predicted: NDArray[np.int64]) -> dict[str, float]:
    known = examples.labels != UNKNOWN
    return sequence_metrics(examples.labels == predicted, known, examples.lengths, examples.weights)


def _split(items: list[Any], examples: Sequences) -> list[list[Any]]:
    ends: Sequence[int] = examples.lengths.cumsum().tolist()
    return [items[end - length : end] for end, length in zip(ends, examples.lengths, strict=True)]
