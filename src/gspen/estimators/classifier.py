"""Label sets, with scikit-learn's conventions."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gspen.decoding.label_sets import best_threshold
from gspen.encoders.features import Matrix, Scaler
from gspen.errors import InputError, check_choice
from gspen.estimators.base import Estimator, hold_out
from gspen.estimators.inputs import as_features, as_label_sets, as_weights, column_names
from gspen.graph import Graph
from gspen.metrics import METRICS, label_set_score
from gspen.regions import UNKNOWN
from gspen.training.cookbook import LABEL_SET_RECIPES, find_recipe
from gspen.training.examples import Rows
from gspen.training.label_sets import LabelSetModel
from gspen.training.loop import Verdict
from gspen.training.model import EnergyFactory, Model
from gspen.training.recipes import MODELS, Recipe


class MultiLabelClassifier(ClassifierMixin, Estimator):
    """Predicts a set of labels for each row of features.

    Args:
        model: "unary", "struct" (with edges), "spen" (with an energy) or "gspen" (with both).
        metric: What training and `predict` aim for: "f1", "exact_match" or "hamming_loss".
        graph: A `Graph` with a node per label, or "auto" for the recipe's choice.
        recipe: "default", "paper-bibtex" or a `Recipe`.
        energy: `energy(num_labels, 2)` builds the energy, in place of the recipe's.
        device: Where torch computes.
        random_state: The same seed, data and number of threads give the same model.
        verbose: Whether to show progress, and the table of stages, on standard error.

    Attributes:
        classes_: `arange(num_labels)`.
        label_names_: The labels' names, or their numbers as text.
        graph_: The graph that the model uses; it has no edges if the model has none.
        history_: A dict per stage, with its validation `score` and its curves.
    """

    _MODEL = LabelSetModel
    _SIZE = ("num_labels", "num_states")
    _SAVED = (
        "label_names_",
        "_labels_named",
        "n_features_in_",
        "history_",
        "_feature_names",
        "_metric",
        "_threshold",
    )

    def __init__(
        self,
        *,
        model: str = "gspen",
        metric: str = "f1",
        graph: Graph | str = "auto",
        recipe: str | Recipe = "default",
        energy: EnergyFactory | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.metric = metric
        self.graph = graph
        self.recipe = recipe
        self.energy = energy
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on `X` `[n, features]`: an array, a sparse matrix or a data frame.

        `y` is a 0/1 matrix with NaN for unknown, or a list of label names per example. Unless
        `X_val` and `y_val` are given, the recipe sets some rows aside to validate.
        """
        return self._fit(X, y, sample_weight, X_val, y_val)._report()

    def _fit(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> Self:
        recipe, seed = find_recipe(self.recipe, LABEL_SET_RECIPES), self._seed()
        self._check_settings(recipe, X_val, y_val)
        check_choice("metric", self.metric, METRICS)

        feature_names, features = column_names(X), as_features(X, "X")
        labels, label_names = as_label_sets(y, "y")
        training = _examples(features, labels, sample_weight, "X", "y")
        if X_val is None:
            training, validation = hold_out(training, recipe, seed)
        else:
            held = _features_like(X_val, "X_val", features.shape[1], feature_names)
            truth = _labels_like(y_val, "y_val", labels.shape[1], label_names)
            validation = _examples(held, truth, None, "X_val", "y_val")

        empty = LabelSetModel(
            Scaler.fitted(training.features, recipe.scaling), self._graph(recipe, training), 2
        )
        judge = partial(_judge, validation, self.metric)
        self._train(self._trainer(recipe, training, judge, seed), empty, recipe)
        self._metric = self.metric
        self._threshold = _threshold(self.metric, _infer(self._model, validation)[0], validation)
        self._feature_names, self.n_features_in_ = feature_names, features.shape[1]
        self._labels_named = label_names is not None
        self.label_names_ = label_names or [str(label) for label in range(labels.shape[1])]
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        """0 or 1 for each label, `[n, labels]`, chosen for the metric."""
        return self._predict(X)[1]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each label's belief in being on, `[n, labels]`."""
        return _infer(*self._unlabelled(X))[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The estimator's metric; the Hamming loss is negated, so that higher is better."""
        predicted = self.predict(X)
        names = self.label_names_ if self._labels_named else None
        truth = _labels_like(y, "y", len(self.classes_), names)
        _check_rows(len(predicted), len(truth), "X", "y")
        if sample_weight is not None:
            sample_weight = as_weights(sample_weight, len(truth))
        return _score(self._metric, truth, predicted, sample_weight)

    @property
    def classes_(self) -> NDArray[np.int64]:
        return np.arange(len(self.label_names_))

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self._feature_names is None:
            raise AttributeError("the features that this estimator was fitted on have no names")
        return np.array(self._feature_names, dtype=object)

    @property
    def graph_(self) -> Graph:
        assert isinstance(self._model, LabelSetModel)
        return self._model.active_graph

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        return tags

    def _predict(self, X: Any) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """The probabilities and the labels, from one pass."""
        model, examples = self._unlabelled(X)
        probabilities, best = _infer(model, examples, with_best=self._metric == "exact_match")
        return probabilities, _decode(probabilities, best, self._threshold)

    def _unlabelled(self, X: Any) -> tuple[Model, Rows]:
        check_is_fitted(self)
        features = _features_like(X, "X", self.n_features_in_, self._feature_names)
        return self._model, Rows.unlabelled(features, len(self.label_names_))

    def _graph(self, recipe: Recipe, training: Rows) -> Graph:
        count, graph = training.labels.shape[1], self.graph
        if not isinstance(graph, Graph):
            check_choice("graph, unless it is a gspen.Graph,", graph, ("auto",))
            if "edges" not in MODELS[self.model]:
                return Graph(count)
            if recipe.graph == "star":  # The paper's: around the most frequent label.
                return Graph.star(count, hub=int((training.labels == 1).sum(0).argmax()))
            return Graph.chow_liu(training.labels)
        if graph.num_nodes != count:
            raise InputError(f"the graph has {graph.num_nodes} nodes, but y has {count} labels")
        return graph


def _features_like(table: Any, name: str, count: int, names: list[str] | None) -> Matrix:
    features = as_features(table, name, names)
    if features.shape[1] != count:
        raise InputError(
            f"{name} has {features.shape[1]} features, but MultiLabelClassifier is expecting "
            f"{count} features as input"
        )
    return features


def _labels_like(labels: Any, name: str, count: int, names: list[str] | None) -> NDArray[np.int8]:
    """The model's `count` labels first, and then any that only `labels` names."""
    matrix, own_names = as_label_sets(labels, name, names)
    if own_names is not None and names is None and column_names(labels) is None:
        raise InputError(f"{name} gives labels by name, but those of the training data have none")
    if matrix.shape[1] != count and not (own_names and names):
        raise InputError(f"{name} has {matrix.shape[1]} labels, but the training data has {count}")
    if own_names is not None and (unseen := own_names[count:]):
        warnings.warn(
            f"labels unseen in training count as misses: {', '.join(unseen)}", stacklevel=3
        )
    return matrix


def _check_rows(features: int, labels: int, x: str, y: str) -> None:
    if features != labels:
        raise InputError(f"{x} has {features} rows, but {y} has {labels}")


def _examples(features: Matrix, labels: NDArray[np.int8], weights: Any, x: str, y: str) -> Rows:
    """Those of the rows that can teach something."""
    _check_rows(features.shape[0], len(labels), x, y)
    examples = Rows(features, labels, as_weights(weights, len(labels)))
    useful = (examples.weights > 0) & (labels != UNKNOWN).any(1)
    if not useful.any():
        raise InputError(f"{y} has no known label, in {len(labels)} sample(s)")
    return examples if useful.all() else examples.subset(np.flatnonzero(useful))


def _infer(
    model: Model, examples: Rows, *, with_best: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.int64] | None]:
    """Each label's probability and, if asked for, the best labelling."""
    probabilities = np.empty((len(examples), model.graph.num_nodes))
    best = np.empty(probabilities.shape, np.int64) if with_best else None
    for batch, result in model.results(examples):
        probabilities[batch.indices] = result.unary[..., 1].clamp(0, 1).cpu().numpy()
        if best is not None:
            best[batch.indices] = result.labels.cpu().numpy()
    return probabilities, best


def _decode(
    probabilities: NDArray[np.float64], best: NDArray[np.int64] | None, threshold: float
) -> NDArray[np.int64]:
    return (probabilities > threshold).astype(np.int64) if best is None else best


def _threshold(metric: str, probabilities: NDArray[np.float64], validation: Rows) -> float:
    if metric != "f1":
        return 0.5
    truth = _with_nan(validation.labels)
    return best_threshold(_padded(probabilities, truth), truth, validation.weights)


def _judge(validation: Rows, metric: str, model: Model) -> Verdict:
    probabilities, best = _infer(model, validation, with_best=metric == "exact_match")
    predicted = _decode(probabilities, best, _threshold(metric, probabilities, validation))
    truth = validation.labels[:, : probabilities.shape[1]]
    likelihoods = np.select([truth == 1, truth == 0], [probabilities, 1 - probabilities], 1)
    log_likelihood = np.log(likelihoods.clip(min=1e-7)).sum(1) @ validation.weights
    return Verdict(_score(metric, validation.labels, predicted, validation.weights), log_likelihood)


def _score(metric: str, truth: NDArray[np.int8], predicted: NDArray[Any], weights: Any) -> float:
    return label_set_score(metric, _with_nan(truth), _padded(predicted, truth), weights)


def _with_nan(labels: NDArray[np.int8]) -> NDArray[np.float32]:
    return np.where(labels == UNKNOWN, np.float32(np.nan), labels)


def _padded(predicted: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
    """A label that training never saw is never predicted."""
    return np.pad(predicted, [(0, 0), (0, truth.shape[1] - predicted.shape[1])])
