"""Label sets, with scikit-learn's conventions."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.decoding.rules import Rules
from gspen.encoders.features import Scaler
from gspen.encoders.text import TextEncoder
from gspen.energies.gradient import full_precision
from gspen.errors import InputError, check_choice
from gspen.estimators import label_inputs, predictor, stages
from gspen.estimators.base import Estimator, check_enough, checked_device, hold_out
from gspen.estimators.contributions import PARTS, layered, split
from gspen.estimators.inputs import as_label_sets, as_weights
from gspen.estimators.label_inputs import Reader, count_rows, labels_like, useful_rows
from gspen.estimators.predictor import Prediction, padded, with_nan
from gspen.estimators.validation import Validation, report
from gspen.graph import Graph
from gspen.matrices import Matrix
from gspen.metrics import METRICS, label_set_score
from gspen.scorers import copies, ensemble
from gspen.storage.records import flatten, rebuild
from gspen.training.cookbook import label_set_recipe
from gspen.training.examples import Rows
from gspen.training.label_sets import LabelSetModel
from gspen.training.model import EnergyFactory
from gspen.training.recipes import MODELS, Recipe, stages_for
from gspen.work import jobs


class Classifier(Estimator):
    """Predicts a set of labels for each row of features, or for each text or picture.

    Args:
        model: "unary", "struct" (with edges), "spen" (with an energy) or "gspen" (with both); or
            the baselines "nlstruct" and "dvn".
        metric: What `predict` aims for and `score` measures: "f1", "exact_match" or "hamming_loss".
        graph: A `Graph` with a node per label, or "auto" for the recipe's choice.
        base: A scikit-learn classifier, whose scores take the place of the recipe's.
        rules: `("implies", a, b)` and `("excludes", a, b)`, by name or column; or a file of them.
        recipe: "default", "paper-bibtex", "paper-bookmarks", "paper-tagging" or a `Recipe`.
        encoder: For texts or pictures, a Hugging Face model's name or folder. The defaults are
            TF-IDF and SigLIP.
        energy: `energy(num_labels, 2)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: `arange(num_labels)`; of dtype object if there are only one or two.
        label_names_: The labels' names, or their numbers as text.
        graph_: The graph that the model uses; it has no edges if the model has none.
        history_: A dict per stage, with its validation `score` and its curves.
    """

    _KIND = "MultiLabelClassifier"
    _SIZE = ("num_labels", "num_states")
    _SAVED = ("label_names_", "history_", "_labels_named", "_metric")

    def __init__(
        self,
        *,
        model: str = "gspen",
        metric: str = "f1",
        graph: Graph | str = "auto",
        base: Any = None,
        rules: Any = None,
        recipe: str | Recipe = "default",
        encoder: str | None = None,
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.metric = metric
        self.graph = graph
        self.base = base
        self.rules = rules
        self.recipe = recipe
        self.encoder = encoder
        self.energy = energy
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on `X`: an array, a sparse matrix or a data frame, or a list of texts or pictures.

        `y` is a 0/1 matrix with NaN for unknown, or a list of label names per example. `X_val` and
        `y_val` are never trained on. Without them, the recipe validates on a part of `X`.
        """
        return self._fit(X, y, sample_weight, X_val, y_val)._report()

    def predict(self, X: Any, *, known: Any = None) -> NDArray[np.int64]:
        """0 or 1 for each label, `[n, labels]`, chosen for the metric.

        `known` `[n, labels]` fixes the labels that are 1 or 0 in it, and NaN leaves one open.
        """
        return self._predict(X, known).chosen

    def predict_proba(self, X: Any, *, known: Any = None) -> NDArray[np.float32]:
        """Each label's probability of being on, `[n, labels]`, given those that are `known`."""
        exact = self._predict(X, known, choose=False).probabilities
        rounded = exact.astype(np.float32)
        # Rounding up could lift two labels that exclude each other to a sum above 1.
        return np.nextafter(rounded, np.float32(0), out=rounded, where=rounded > exact)

    def explain(self, X: Any) -> dict[str, NDArray[np.float64]]:
        """The log-odds `[n, labels]`, split into "nodes", "edges", "energy" and "whole_sets".

        A part's share is the change that switching it on makes, in the order of training.
        """
        layers = self._by_part(*self._inputs(X), choose=False)
        return split(
            {part: each.probabilities for part, each in layers.items()}, (*PARTS, "whole_sets")
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The estimator's metric; the Hamming loss is negated, so that higher is better."""
        predicted = self.predict(X)
        truth = labels_like(y, "y", len(self.classes_), self._given_names)
        label_inputs.check_rows(predicted, truth, "X", "y")
        if sample_weight is not None:
            sample_weight = as_weights(sample_weight, len(truth))
        return label_set_score(
            self._metric, with_nan(truth), padded(predicted, truth), sample_weight
        )

    @property
    def classes_(self) -> NDArray[Any]:
        count = len(self.label_names_)
        # scikit-learn's scorers take one or two integers for the classes of a single binary
        # target, and then keep only a column of `predict_proba`. They pass over objects.
        return np.arange(count, dtype=np.int64 if count > 2 else object)

    @property
    def n_features_in_(self) -> int:
        if self._reader.width is None:
            raise AttributeError("this estimator was fitted on texts")
        return self._reader.width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self._feature_names is None:
            raise AttributeError("the features that this estimator was fitted on have no names")
        return np.array(self._feature_names, dtype=object)

    @property
    def graph_(self) -> Graph:
        assert isinstance(self._model, LabelSetModel)
        return self._model.active_graph

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "label_names_")

    @property
    def _feature_names(self) -> list[str] | None:
        return self._reader.names

    @property
    def _texts(self) -> TextEncoder | None:
        return self._reader.texts

    @property
    def _given_names(self) -> list[str] | None:
        return self.label_names_ if self._labels_named else None

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        X_val: Any,
        y_val: Any,
        *,
        feature_names: list[str] | None = None,
        label_names: list[str] | None = None,
        shared: dict[Any, Any] | None = None,
    ) -> Self:
        """Fits that differ only in `model` and are given one `shared` dict share their stages."""
        from gspen.scorers.foreign import takes_weights  # It imports scikit-learn.

        recipe, seed = label_set_recipe(self.recipe, self.model), self._seed()
        self._check(recipe, X_val, y_val)
        reader, features = Reader.fitted(X, self.encoder, self.base, self.device, self.verbose)
        labels, own_names = as_label_sets(y, "y")
        if isinstance(self.graph, Graph) and self.graph.num_nodes != labels.shape[1]:
            raise InputError(
                f"the graph has {self.graph.num_nodes} nodes, but y has {labels.shape[1]} labels"
            )
        names = label_names or own_names or [str(label) for label in range(labels.shape[1])]
        rules = label_inputs.checked_rules(self.rules, names, labels)
        features, labels, weights = useful_rows(features, labels, sample_weight, "X", "y")
        data, held = (features, label_inputs.learnable(labels, names, rules), weights), None
        if self.base is not None and np.ptp(weights) and not takes_weights(self.base):
            message = "base takes no sample_weight, so only what is put on top of it is weighted"
            warnings.warn(message, stacklevel=3)
        if X_val is not None:
            truth = labels_like(y_val, "y_val", labels.shape[1], own_names)
            held = useful_rows(reader(X_val, "X_val", self.verbose), truth, None, "X_val", "y_val")

        jobs.begin(lambda: (data, held, names, rules.listed))
        with full_precision(checked_device(self.device)):
            self._ensemble, trained = self._train(recipe, seed, data, held, shared)
        self._model, self._decoder, self.history_ = trained
        self._reader = replace(reader, names=feature_names or reader.names)
        self._metric, self._rules = self.metric, rules
        self.label_names_, self._labels_named = names, bool(label_names or own_names)
        return self

    def _check(self, recipe: Recipe, X_val: Any, y_val: Any) -> None:
        self._check_settings(recipe, X_val, y_val)
        check_choice("metric", self.metric, METRICS)
        if not isinstance(self.graph, Graph):
            check_choice("graph, unless it is a gspen.Graph,", self.graph, ("auto",))
        if any(stage.network == "document" for stage in recipe.stages):
            raise InputError("the recipe's network 'document' is for sequences of tokens only")
        if self.base is not None:
            from gspen.scorers.foreign import check_base

            check_base(self.base)
            if stages_for(recipe, self.model)[0].network != "blend":
                raise InputError("base needs a recipe whose scores are a 'blend', as the default's")

    def _train(
        self, recipe: Recipe, seed: int, data: Any, held: Any, shared: dict[Any, Any] | None
    ) -> tuple[ensemble.Ensemble | None, stages.Trained]:
        """`data` and `held` are features, labels and weights."""
        steps, device, scorer = stages_for(recipe, self.model), checked_device(self.device), None
        if steps[0].network == "blend":
            check_enough(len(data[1]))
            data = copies.merged(*data)
            scorer, scores = ensemble.fit_ensemble(
                data, steps[0], self.base, seed, device, self.verbose
            )
            data = scores.log_odds, *data[1:], scores.places
            if held:
                scores = scorer(held[0])
                held = scores.log_odds, *held[1:], scores.places
        examples = Rows(*data)
        training, validation = (examples, Rows(*held)) if held else hold_out(examples, recipe, seed)
        if scorer is None:
            scaler = Scaler.fitted(training.features, recipe.scaling)
        else:
            scaler = Scaler(len(scorer.bias), is_sparse=False)
        empty = LabelSetModel(scaler, self._graph(recipe, training), 2).to(device)
        trainer_for = partial(self._trainer, recipe, seed=seed, finished=None if scorer else shared)
        arguments = trainer_for, empty, steps, training, Validation(validation, self.metric)
        if scorer is None:
            return None, stages.on_features(*arguments)
        return scorer, stages.on_blended_scores(*arguments, None if held else examples)

    def _graph(self, recipe: Recipe, training: Rows) -> Graph:
        if isinstance(self.graph, Graph):
            return self.graph
        count = training.labels.shape[1]
        if "edges" not in MODELS[self.model] and recipe.graph == "chow-liu":
            return Graph(count)
        if recipe.graph == "complete":
            return Graph.complete(count)
        if recipe.graph == "star":  # The paper's: around the most frequent label.
            return Graph.star(count, hub=int((training.labels == 1).sum(0).argmax()))
        return Graph.chow_liu(training.labels)

    def _predict(self, X: Any, known: Any = None, *, choose: bool = True) -> Prediction:
        inputs, places = self._inputs(X)
        if known is not None:
            size = inputs.shape[0], len(self.label_names_)
            known = self._rules.close(label_inputs.known_labels(known, *size, self._given_names))
        metric = self._metric if choose else None
        with torch.inference_mode():
            return self._decoder.predict(self._model, inputs, metric, known, self._rules, places)

    @torch.inference_mode()
    def _by_part(self, inputs: Matrix, places: Any, *, choose: bool) -> dict[str, Prediction]:
        plain = replace(self._decoder, memory=None)
        layers = {part: (plain, model) for part, model in layered(self._model).items()}
        if self._decoder.memory is not None:
            layers["whole_sets"] = self._decoder, self._model
        options = self._metric if choose else None, None, self._rules, places
        return {part: own.predict(model, inputs, *options) for part, (own, model) in layers.items()}

    def _inputs(self, X: Any) -> tuple[Matrix, Matrix | None]:
        """What the model reads and, if those are blended scores, where the rows lie."""
        self._check_fitted()
        features = self._reader(X, "X", self.verbose)
        if self._ensemble is None:
            return features, None
        if not count_rows(features):
            return np.empty((0, len(self.label_names_)), np.float32), None
        with full_precision(torch.device("cpu")):
            return self._ensemble(features)

    def _stage_table(self) -> str:
        return report(self.history_, self._metric) if self._ensemble else super()._stage_table()

    def _settings(self) -> dict[str, Any]:
        if self.base is not None or self._reader.untouched:
            raise InputError(
                "a model file holds no code, so it cannot hold your own base classifier; "
                "save this estimator with pickle"
            )
        encoder = None if self.encoder is None else os.fspath(self.encoder)
        return super()._settings() | {"encoder": encoder, "rules": self._rules.listed or None}

    def _empty_model(self, scaler: Scaler, graph: Graph, num_states: int) -> LabelSetModel:
        return LabelSetModel(scaler, graph, num_states)

    def _describe_more(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        return {
            "features": self._reader.describe(arrays),
            "ensemble": flatten(self._ensemble, "ensemble", arrays),
            "decoder": flatten(self._decoder, "decoder", arrays),
        }

    def _restore_more(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._reader = Reader.restore(description["features"], arrays, self.device)
        self._ensemble = rebuild(description["ensemble"], arrays, ensemble.SAVED)
        self._decoder = rebuild(description["decoder"], arrays, predictor.SAVED)
        self._rules = Rules(self.rules or (), description["fitted"]["label_names_"])
