"""`MultiTargetClassifier`: several categorical targets, with scikit-learn's conventions."""

import os
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from gspen.base.estimator import Estimator
from gspen.base.params import FitData, RandomState
from gspen.base.pipeline import Record
from gspen.base.tuning import Goal
from gspen.graph import Graph
from gspen.targets.fitting import fit_pipeline
from gspen.targets.params import RuleList, TargetParams
from gspen.targets.pipeline import TargetPipeline
from gspen.training.energy_spec import EnergyFactory
from gspen.training.recipes import Recipe


class MultiTargetClassifier(ClassifierMixin, Estimator[TargetPipeline]):
    """Predict a class for each of several targets, so that a row's classes go together.

    Args:
        model: "unary", "struct" (with edges), "spen" (with an energy) or "gspen" (with both).
        metric: What `predict` aims for and `score` measures: "exact_match" (the whole row) or
            "accuracy" (each cell).
        graph: A `Graph` with a node per target, or "auto" for the recipe's choice.
        base: A scikit-learn classifier, whose scores take the place of the recipe's.
        rules: What predictions never break: `("implies", a, b, ...)`, `("excludes", a, b)`,
            `("any_of", a, b, ...)`, `("one_of", a, b, ...)` and `("at_most", k, a, b, ...)`, where
            each class is `(column, value)`; or a file of them, where it is `column=value`.
        recipe: "default" or a `Recipe`.
        encoder: For texts or pictures, a Hugging Face model's name or folder. The defaults are
            TF-IDF and SigLIP.
        energy: `energy(num_targets, num_states)` builds the energy, in place of the recipe's. The
            states are each target's classes, padded to the most that any has.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: A sorted array of classes for each target.
        target_names_: The targets' names, or their numbers as text.
        graph_: The graph that the model uses; it has no edges if the model has none.
        history_: A dict per stage, with its validation `score` and its curves.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        With no features, it completes records:

        >>> import gspen
        >>> rows = [["Oslo", "Norway"], ["Bergen", "Norway"], ["Lyon", "France"]] * 10
        >>> classifier = gspen.MultiTargetClassifier(random_state=0).fit(None, rows)
        >>> classifier.predict(None, known=[["Lyon", None], ["Oslo", None]]).tolist()
        [['Lyon', 'France'], ['Oslo', 'Norway']]
    """

    __module__ = "gspen"  # Pickles name it by this, so that it may move.

    def __init__(
        self,
        *,
        model: str = "gspen",
        metric: str = "exact_match",
        graph: Graph | str = "auto",
        base: BaseEstimator | None = None,
        rules: RuleList | None = None,
        recipe: str | Recipe = "default",
        encoder: str | os.PathLike[str] | None = None,
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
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
        self,
        X: object,
        y: object,
        sample_weight: object = None,
        *,
        X_val: object = None,
        y_val: object = None,
    ) -> Self:
        """Train the model.

        Args:
            X: An array, a sparse matrix or a data frame, or a list of texts or of pictures' paths.
                With None there are no features, and the model completes records.
            y: A data frame or `[n, targets]` of any values. None or NaN is unknown.
            sample_weight: A weight for each example.
            X_val: Validation examples, which are never trained on. Without them, the recipe
                validates on a part of the rows.
            y_val: Their classes. With no features, it comes alone.

        Returns:
            The estimator itself.
        """
        data = FitData(X, y, sample_weight, X_val, y_val)
        pipeline = fit_pipeline(self._params(TargetParams), data, self._training_runtime())
        return self._set_pipeline(pipeline)

    def predict(self, X: object, *, known: object = None) -> Any:
        """Predict the rows that suit the metric.

        Args:
            X: Examples like those of training, or None if there were no features.
            known: Like y, with gaps. Its classes are kept, and inform the others. A data frame may
                leave out targets.

        Returns:
            A class for each target, shaped and typed as y was.

        Raises:
            InputError: If `known` has a class that training never saw, or breaks the rules.
        """
        return self._fitted.predict(X, known=known, runtime=self._prediction_runtime())

    def predict_proba(self, X: object, *, known: object = None) -> list[NDArray[np.float64]]:
        """Predict each class's probability.

        Args:
            X: As in `predict`.
            known: As in `predict`. The other targets' probabilities are conditional on it.

        Returns:
            `[n, classes]` for each target, in the order of `classes_`.
        """
        return self._fitted.predict_proba(X, known=known, runtime=self._prediction_runtime())

    def predict_records(self, X: object, known: object = None) -> list[Record]:
        """Predict, in one pass, the dicts that `gspen predict` writes.

        Args:
            X: As in `predict`.
            known: As in `predict`.

        Returns:
            A dict per row, with its `id` if X has that column, its `targets`, their
            `probabilities`, and its `confidence`: the probability that the whole row is right.
        """
        return self._fitted.predict_records(X, known, self._prediction_runtime())

    def tune(
        self,
        X: object,
        y: object,
        *,
        metric: str | None = None,
        precision: float | None = None,
        rules: RuleList | None = None,
    ) -> Self:
        """Change how probabilities become classes, and calibrate the confidence again.

        The result is saved with the estimator. It is no parameter, so `clone` and `fit` forget it.

        Args:
            X: Examples that training never saw.
            y: Their classes, as in `fit`.
            metric: What `predict` aims for and `score` measures from now on.
            precision: It is refused, since every target always gets a class.
            rules: They replace the estimator's rules; `[]` removes those.

        Returns:
            The estimator itself.
        """
        tuned = self._fitted.tune(X, y, Goal(metric, precision, rules), self._prediction_runtime())
        self.pipeline_ = tuned.pipeline
        if self.verbose:
            print(tuned.table(), file=sys.stderr)
        return self

    def explain(self, X: object, *, known: object = None) -> dict[str, list[NDArray[np.float64]]]:
        """Split each class's log-odds among the model's parts.

        A part's share is the change that switching it on makes, in the order of training.

        Args:
            X: As in `predict`.
            known: As in `predict`.

        Returns:
            For each of "nodes", "edges" and "energy", a list like that of `predict_proba`.
        """
        return self._fitted.explain(X, known=known, runtime=self._prediction_runtime())

    def evaluate(self, X: object, y: object, *, known: object = None) -> dict[str, Any]:
        """Measure `exact_match`, `accuracy` and `per_target`.

        Args:
            X: As in `predict`.
            y: The true classes. Unknown ones are skipped, and unseen ones count as wrong.
            known: As in `predict`. Those cells are not scored. A model with no features is by
                default given a random half of each row, here and in `score`.

        Returns:
            The dict that `gspen evaluate --json` writes.
        """
        return self._fitted.evaluate(X, y, known=known, runtime=self._prediction_runtime())

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Measure the metric, or the one it was tuned for.

        Args:
            X: As in `predict`.
            y: The true classes. Unknown ones are skipped, and unseen ones count as wrong.
            sample_weight: A weight for each example.
        """
        return self._fitted.score(X, y, sample_weight, runtime=self._prediction_runtime())

    @property
    def classes_(self) -> list[np.ndarray]:
        """A sorted array of classes for each target."""
        return [np.array(target.typed_classes) for target in self._fitted.coding.targets]

    @property
    def target_names_(self) -> list[str]:
        """The targets' names, or their numbers as text."""
        return list(self._fitted.target_names)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X. Texts and pictures have none."""
        preprocessor = self._fitted.preprocessor
        count = 0 if preprocessor is None else preprocessor.num_columns
        if count is None:
            raise AttributeError("this estimator was fitted on texts")
        return count

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns of X, if they had any."""
        preprocessor = self._fitted.preprocessor
        if preprocessor is None or preprocessor.names is None:
            raise AttributeError("the features that this estimator was fitted on have no names")
        return np.array(preprocessor.names, dtype=object)

    @property
    def graph_(self) -> Graph:
        """The graph that the model uses. It has no edges if the model has none."""
        return self._fitted.model.active_graph

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags
