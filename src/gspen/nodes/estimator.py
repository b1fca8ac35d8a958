"""`NodeClassifier`: a label for each node of a graph, with scikit-learn's conventions."""

import os
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from gspen.base.estimator import Estimator
from gspen.base.params import FitData, RandomState
from gspen.base.pipeline import Record
from gspen.base.tuning import Goal
from gspen.nodes.fitting import fit_pipeline
from gspen.nodes.params import NodeParams
from gspen.nodes.pipeline import NodePipeline
from gspen.training.energy_spec import EnergyFactory
from gspen.training.recipes import Recipe


class NodeClassifier(Estimator[NodePipeline]):
    """Predict a label for each node: of many small graphs, or of one that is partly labelled.

    Args:
        model: "unary" (each node alone), "struct" (with edges), "spen" (with an energy) or "gspen"
            (with both).
        metric: What `predict` aims for and `score` measures: "accuracy" or "macro_f1" of the
            nodes, or "exact_match" of whole graphs.
        recipe: "default" or a `Recipe`.
        encoder: For nodes that are texts or pictures, a Hugging Face model's name or folder. The
            defaults are TF-IDF and SigLIP.
        energy: `energy(num_classes)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: The labels that training saw, sorted.
        history_: A dict per stage, with its validation `score` and its curves.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        >>> import gspen
        >>> form = gspen.GraphData(["Name:", "Ada", "Town:", "Oslo"], [(0, 1), (2, 3)])
        >>> labels = ["question", "answer", "question", "answer"]
        >>> classifier = gspen.NodeClassifier(random_state=0).fit([form] * 4, [labels] * 4)
        >>> classifier.predict([gspen.GraphData(["Town:", "Rome"], [(0, 1)])])[0].tolist()
        ['question', 'answer']
    """

    __module__ = "gspen"  # Pickles name it by this, so that it may move.

    def __init__(
        self,
        *,
        model: str = "gspen",
        metric: str = "accuracy",
        recipe: str | Recipe = "default",
        encoder: str | os.PathLike[str] | None = None,
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.metric = metric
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
            X: A list of `GraphData` or of networkx graphs.
            y: For each graph a label per node, with None or NaN for an unknown one; or a dict from
                some of its nodes' ids to their labels.
            sample_weight: A weight for each graph.
            X_val: Validation graphs, whose labels are never trained on. One may be a graph of `X`,
                with other nodes labelled. Without them, a part of `X` validates.
            y_val: Their labels.

        Returns:
            The estimator itself.
        """
        data = FitData(X, y, sample_weight, X_val, y_val)
        pipeline = fit_pipeline(self._params(NodeParams), data, self._training_runtime())
        return self._set_pipeline(pipeline)

    def predict(self, X: object, *, known: object = None) -> list[np.ndarray]:
        """Predict the labels that suit the metric.

        Args:
            X: Graphs like those of training.
            known: Labels that are given, in the form of `y`. They are kept, and inform the others.
                The model holds no graph, so give those of training too, where they apply.

        Returns:
            An array of labels for each graph.
        """
        return self._fitted.predict(X, known=known, runtime=self._prediction_runtime())

    def predict_proba(self, X: object, *, known: object = None) -> list[NDArray[np.float64]]:
        """Predict each node's probability of each class.

        Args:
            X: Graphs like those of training.
            known: As in `predict`.

        Returns:
            `[nodes, classes]` for each graph, in the order of `classes_`.
        """
        return self._fitted.predict_proba(X, known=known, runtime=self._prediction_runtime())

    def predict_records(self, X: object, known: object = None) -> list[Record]:
        """Predict, in one pass, the dicts that `gspen predict` writes.

        Args:
            X: Graphs like those of training.
            known: As in `predict`.

        Returns:
            A dict per node, with its `graph` and `id`, its `label`, the classes' `probabilities`,
            and its `confidence`: the probability that the label is right.
        """
        return self._fitted.predict_records(X, known=known, runtime=self._prediction_runtime())

    def evaluate(self, X: object, y: object, *, known: object = None) -> dict[str, Any]:
        """Measure `accuracy`, `macro_f1`, `exact_match` and `per_label`.

        Args:
            X: Graphs like those of training.
            y: Their labels, as in `fit`. Unknown ones are skipped.
            known: As in `predict`. Those nodes are not scored.

        Returns:
            The dict that `gspen evaluate --json` writes.
        """
        return self._fitted.evaluate(X, y, known=known, runtime=self._prediction_runtime())

    def tune(self, X: object, y: object, *, metric: str, known: object = None) -> Self:
        """Change how probabilities become labels, and calibrate the confidence again.

        The result is saved with the estimator. It is no parameter, so `clone` and `fit` forget it.

        Args:
            X: Graphs like those of training.
            y: Labels that training never saw, as in `fit`.
            metric: What `predict` aims for and `score` measures from now on.
            known: As in `evaluate`.

        Returns:
            The estimator itself.
        """
        tuned = self._fitted.tune(X, y, Goal(metric), self._prediction_runtime(), known=known)
        self.pipeline_ = tuned.pipeline
        if self.verbose:
            print(tuned.table(), file=sys.stderr)
        return self

    def explain(self, X: object, *, known: object = None) -> dict[str, list[NDArray[np.float64]]]:
        """Split each class's log-odds among the model's parts.

        A part's share is the change that switching it on makes, in the order of training.

        Args:
            X: Graphs like those of training.
            known: As in `predict`.

        Returns:
            For each of "nodes", "edges" and "energy", `[nodes, classes]` for each graph.
        """
        return self._fitted.explain(X, known=known, runtime=self._prediction_runtime())

    def score(
        self, X: object, y: object, sample_weight: object = None, *, known: object = None
    ) -> float:
        """Measure the metric, or the one it was tuned for.

        Args:
            X: Graphs like those of training.
            y: Their labels, as in `fit`. Unknown ones are skipped.
            sample_weight: A weight for each graph.
            known: As in `evaluate`.
        """
        runtime = self._prediction_runtime()
        return self._fitted.score(X, y, sample_weight, known=known, runtime=runtime)

    @property
    def classes_(self) -> np.ndarray:
        """The labels that training saw, sorted."""
        return self._fitted.classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.target_tags.required = True
        return tags
