"""`MultiLabelClassifier`: label sets, with scikit-learn's conventions."""

import os
import sys
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from gspen.base.estimator import Estimator
from gspen.base.params import FitData, RandomState
from gspen.base.pipeline import Record
from gspen.base.tuning import Goal
from gspen.graph import Graph
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams, RuleList
from gspen.rows.pipeline import LabelSetPipeline
from gspen.training.energy_spec import EnergyFactory
from gspen.training.recipes import Recipe


class MultiLabelClassifier(ClassifierMixin, Estimator[LabelSetPipeline]):
    """Predict a set of labels for each row of features, or for each text or picture.

    Args:
        model: "unary", "struct" (with edges), "spen" (with an energy) or "gspen" (with both); or
            the baselines "nlstruct" and "dvn".
        metric: What `predict` aims for and `score` measures: "f1" (per example), "macro_f1",
            "micro_f1", "exact_match" or "hamming_loss".
        graph: A `Graph` with a node per label, or "auto" for the recipe's choice.
        base: A scikit-learn classifier, whose scores take the place of the recipe's.
        rules: What predictions never break, by name or column: `("implies", a, b, ...)`,
            `("excludes", a, b)`, `("any_of", a, b, ...)`, `("one_of", a, b, ...)` and
            `("at_most", k, a, b, ...)`; or a file of them. A new name that labels imply, such as
            their parent, becomes a further label, which is on just when one of them is.
        recipe: "default", "paper-bibtex", "paper-bookmarks", "paper-tagging" or a `Recipe`.
        encoder: For texts or pictures, a Hugging Face model's name or folder. The defaults are
            TF-IDF and SigLIP.
        energy: `energy(num_labels, 2)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: `arange(num_labels)`; of dtype object if there are only one or two.
        label_names_: The labels' names, or their numbers as text. Derived labels come last.
        graph_: The graph that the model uses; it has no edges if the model has none.
        history_: A dict per stage, with its validation `score` and its curves.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        >>> import gspen
        >>> texts = ["refund my card", "the app crashes", "the app charged my card"] * 10
        >>> tags = [["billing"], ["bug"], ["billing", "bug"]] * 10
        >>> classifier = gspen.MultiLabelClassifier(random_state=0).fit(texts, tags)
        >>> classifier.label_names_
        ['billing', 'bug']
        >>> classifier.predict(["the app crashes"])
        array([[0, 1]])
    """

    __module__ = "gspen"  # Pickles name it by this, so that it may move.

    def __init__(
        self,
        *,
        model: str = "gspen",
        metric: str = "f1",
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
            y: A 0/1 matrix with NaN for unknown, or a list of label names per example, with
                None for an example whose labels are unknown.
            sample_weight: A weight for each example.
            X_val: Validation examples, which are never trained on. Without them, the recipe
                validates on a part of `X`.
            y_val: Their labels.

        Returns:
            The estimator itself.
        """
        data = FitData(X, y, sample_weight, X_val, y_val)
        pipeline = fit_pipeline(self._params(LabelSetParams), data, self._training_runtime())
        return self._set_pipeline(pipeline)

    def predict(self, X: object, *, known: object = None) -> NDArray[np.int64]:
        """Predict the label sets that suit the metric.

        Args:
            X: Examples like those of training.
            known: `[n, labels]`. It fixes the labels that are 1 or 0 in it; NaN leaves one open.

        Returns:
            0 or 1 for each label, `[n, labels]`.
        """
        return self._fitted.predict(X, known=known, runtime=self._prediction_runtime()).labels

    def predict_proba(self, X: object, *, known: object = None) -> NDArray[np.float32]:
        """Predict each label's probability of being on.

        Args:
            X: Examples like those of training.
            known: As in `predict`. The other labels' probabilities are conditional on it.

        Returns:
            `[n, labels]`.
        """
        exact = self._fitted.predict_proba(X, known=known, runtime=self._prediction_runtime())
        rounded = exact.astype(np.float32)
        # Rounding up could lift two labels that exclude each other to a sum above 1.
        return np.nextafter(rounded, np.float32(0), out=rounded, where=rounded > exact)

    def predict_records(self, X: object, known: object = None) -> list[Record]:
        """Predict, in one pass, the dicts that `gspen predict` writes.

        Args:
            X: Examples like those of training.
            known: As in `predict`.

        Returns:
            A dict per row, with its `id` if X has that column, its `labels` by name, their
            `probabilities`, and its `confidence`: the probability that the whole set is right.
        """
        return self._fitted.predict_records(X, known=known, runtime=self._prediction_runtime())

    def tune(
        self,
        X: object,
        y: object,
        *,
        metric: str | None = None,
        precision: float | None = None,
        rules: RuleList | None = None,
    ) -> Self:
        """Change how probabilities become labels, with no retraining.

        The result is saved with the estimator. It is no parameter, so `clone` and `fit` forget it.

        Args:
            X: Examples that training never saw.
            y: Their labels, as in `fit`. Unknown ones are skipped.
            metric: What `predict` aims for and `score` measures from now on.
            precision: In place of a metric, aim for the most recall at this precision, over all
                labels of all rows.
            rules: They replace the estimator's rules; `[]` removes those.

        Returns:
            The estimator itself.

        Raises:
            InputError: If the precision cannot be reached. After an error nothing has changed.
        """
        goal = Goal(metric, precision, rules)
        tuned = self._fitted.tune(X, y, goal, self._prediction_runtime())
        self.pipeline_ = tuned.pipeline
        if self.verbose:
            print(tuned.table(), file=sys.stderr)
        return self

    def explain(self, X: object) -> dict[str, NDArray[np.float64]]:
        """Split each label's log-odds among the model's parts.

        A part's share is the change that switching it on makes, in the order of training.

        Args:
            X: Examples like those of training.

        Returns:
            `[n, labels]` for each of "nodes", "edges", "energy" and "whole_sets".
        """
        return self._fitted.explain(X, runtime=self._prediction_runtime())

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """Measure the metric, or the one it was tuned for. The Hamming loss is negated.

        Args:
            X: Examples like those of training.
            y: Their labels, as in `fit`. Unknown ones are skipped.
            sample_weight: A weight for each example.
        """
        return self._fitted.score(X, y, sample_weight, runtime=self._prediction_runtime())

    @property
    def label_names_(self) -> list[str]:
        """The labels' names, or their numbers as text. Derived labels come last."""
        return self._fitted.rules.names

    @property
    def classes_(self) -> np.ndarray:
        """The labels' column numbers."""
        count = len(self.label_names_)
        # scikit-learn's scorers take one or two integers for the classes of a single binary
        # target, and then keep only a column of `predict_proba`. They pass over objects.
        return np.arange(count, dtype=np.int64 if count > 2 else object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X. Texts and pictures have none."""
        count = self._fitted.preprocessor.num_columns
        if count is None:
            raise AttributeError("this estimator was fitted on texts")
        return count

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns of X, if they had any."""
        names = self._fitted.preprocessor.names
        if names is None:
            raise AttributeError("the features that this estimator was fitted on have no names")
        return np.array(names, dtype=object)

    @property
    def graph_(self) -> Graph:
        """The graph that the model uses. It has no edges if the model has none."""
        return self._fitted.model.active_graph

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        return tags
