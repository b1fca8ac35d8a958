"""Gradient-boosted trees (Friedman 2001), grown by LightGBM. They find a table's sharp thresholds.

The trees are copied into arrays, so prediction needs neither LightGBM nor its files.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.kernels import trees
from gspen.matrices import Flags, Floats, Matrix
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, logit
from gspen.stacking.trees import check_branches
from gspen.storage.checks import check_array, check_indices
from gspen.storage.state import State

if TYPE_CHECKING:
    from lightgbm import Booster

_MAX_ROUNDS, _ROUNDS_PER_STEP, _PATIENCE = 300, 5, 10
_MIN_GAIN = 5e-4  # as a share of the held-out log loss
_MIN_EXAMPLES = 5  # A label that is on, or off, in fewer rows is left to the other base models.
_FEW_FEATURES = 64  # Among more, one exact threshold seldom matters, and fine bins are slow.
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 8,
    "min_data_in_leaf": 5,
    "lambda_l2": 1.0,
    "max_delta_step": 5.0,
    "use_missing": False,
    "boost_from_average": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,  # The folds share the threads. Two OpenMP runtimes can crash a process.
    "verbosity": -1,
}


@dataclass(frozen=True)
class BoostedTrees(BaseModel):
    """The nodes of all trees, one tree after another. Each tree adds to one label."""

    kind = "boosted-trees"

    num_features: int
    roots: NDArray[np.int32]
    labels: NDArray[np.int32]  # of each tree
    branches: NDArray[np.int32]  # [nodes, 3]: the feature, negative in a leaf, and both children
    values: Floats  # a branch's threshold, or a leaf's log-odds
    bias: Floats

    def log_odds(self, features: Matrix) -> Floats:
        log_odds = np.tile(self.bias, (len(features), 1))
        trees.add_leaves(features, self.roots, self.labels, self.branches, self.values, log_odds)
        return log_odds

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_features, len(self.bias)

    def get_state(self) -> State:
        return {
            "num_features": self.num_features,
            "roots": self.roots,
            "labels": self.labels,
            "branches": self.branches,
            "values": self.values,
            "bias": self.bias,
        }

    def check(self) -> None:
        check_branches(self.roots, self.branches, self.num_features)
        check_array("the trees' values", self.values, np.float32, len(self.branches))
        check_array("the trees' bias", self.bias, np.float32, None)
        check_array("the trees' labels", self.labels, np.int32, len(self.roots))
        check_indices("the trees' labels", self.labels, len(self.bias))


class _Node(NamedTuple):
    feature: int
    left: int
    right: int
    value: float


class _Fold:
    """One fold's rows, which LightGBM bins once for all labels."""

    def __init__(self, data: FoldedData, held_out: Flags) -> None:
        import lightgbm  # Prediction needs none.

        self._data, self._held_out = data, held_out
        num_features = data.features.shape[1]
        self._settings = _SETTINGS | {
            "seed": data.seed,
            "max_bin": 255 if num_features <= _FEW_FEATURES else 63,
            "feature_fraction": min(1.0, 4 * num_features**-0.5),
        }
        training = lightgbm.Dataset(data.features[~held_out], params=self._settings).construct()
        validation = training.create_valid(data.features[held_out], params=self._settings)
        self._training, self._validation = training, validation.construct()
        self.can_split = any(training.feature_num_bin(j) > 1 for j in range(num_features))

    def new_booster(self, label: int) -> "Booster":
        """Return a booster that starts from the label's frequency. The last one is now void."""
        from lightgbm import Booster

        data = self._data
        for part, rows in ((self._training, ~self._held_out), (self._validation, self._held_out)):
            states = data.labels[rows, label]
            part.set_field("label", (states == 1).astype(np.float32))
            part.set_field("weight", data.weights[rows] * (states != UNKNOWN) + np.float32(1e-9))
            part.set_field("init_score", np.full(len(states), logit(data.prior)[label], float))
        return Booster(self._settings, self._training).add_valid(self._validation, "held out")


def submit(data: FoldedData, runtime: Runtime) -> PendingFit:
    """Boost each label in each fold. The model is the mean of the folds' models."""
    rarer_counts = np.minimum((data.labels == 0).sum(0), (data.labels == 1).sum(0))
    labels = np.flatnonzero(rarer_counts >= _MIN_EXAMPLES)
    folds = [_Fold(data, rows) for rows in data.held_out()] if len(labels) else []
    if not all(fold.can_split for fold in folds):
        labels = labels[:0]

    def fit_label(label: int) -> list[BoostedTrees]:
        boosters = [fold.new_booster(label) for fold in folds]
        num_rounds = _boost(boosters, pool)
        dumps = [booster.dump_model(num_rounds)["tree_info"] for booster in boosters]
        return [_as_arrays(data, label, dump[:num_rounds]) for dump in dumps]

    with ThreadPoolExecutor(torch.get_num_threads(), initializer=_configure_thread) as pool:
        wait = runtime.submit("boosting", fit_label, labels.tolist())
    return lambda: _average(data, wait())


def _configure_thread() -> None:
    """Silence LightGBM, which keeps its verbosity by thread and sets it only with new data."""
    from lightgbm import Dataset

    Dataset(np.zeros((1, 1)), params=_SETTINGS).construct()


def _boost(boosters: list["Booster"], pool: ThreadPoolExecutor) -> int:
    """Add trees to all folds for as long as that helps, and return the best number.

    A fold that stopped on its own held-out rows would score too well on them.
    """

    def add_trees(booster: "Booster") -> float:
        for _ in range(_ROUNDS_PER_STEP):
            booster.update()
        return booster.eval_valid()[0][2]

    best_loss, best_rounds = np.mean([booster.eval_valid()[0][2] for booster in boosters]), 0
    for rounds in range(_ROUNDS_PER_STEP, _MAX_ROUNDS + 1, _ROUNDS_PER_STEP):
        loss = np.mean(list(pool.map(add_trees, boosters)))
        if loss < best_loss * (1 - _MIN_GAIN):
            best_loss, best_rounds = loss, rounds
        elif rounds - best_rounds >= _PATIENCE:
            break
    return best_rounds


def _as_arrays(data: FoldedData, label: int, dumps: list[dict[str, Any]]) -> BoostedTrees:
    """Return the model of one label's trees, as LightGBM describes them."""
    nodes: list[_Node] = []
    # A tree that adds 0 keeps the arrays from being empty.
    structures = [dump["tree_structure"] for dump in dumps] or [{}]
    roots = np.array([_append_tree(nodes, tree) for tree in structures], np.int32)
    branches = np.array([node[:3] for node in nodes], np.int32)
    exact = np.array([node.value for node in nodes])
    values = exact.astype(np.float32)
    # Rounded down, a threshold parts the float32 numbers as it did.
    np.nextafter(values, np.float32(-np.inf), out=values, where=values > exact)
    labels = np.full_like(roots, label)
    return BoostedTrees(data.features.shape[1], roots, labels, branches, values, logit(data.prior))


def _append_tree(nodes: list[_Node], tree: dict[str, Any]) -> int:
    """Append a tree as LightGBM describes it, parents first, and return the place of its root."""
    root = len(nodes)
    nodes.append(_Node(-1, 0, 0, tree.get("leaf_value", 0.0)))
    if "split_feature" in tree:
        left, right = (_append_tree(nodes, tree[side]) for side in ("left_child", "right_child"))
        nodes[root] = _Node(tree["split_feature"], left, right, tree["threshold"])
    return root


def _average(data: FoldedData, by_label: list[list[BoostedTrees]]) -> FittedBase:
    empty = _as_arrays(data, 0, [])
    out_of_fold = np.empty(data.labels.shape, np.float32)
    folds = []
    for fold, rows in enumerate(data.held_out()):
        folds.append(_concatenate([empty, *(models[fold] for models in by_label)]))
        out_of_fold[rows] = folds[-1].log_odds(data.features[rows])
    model = _concatenate(folds)
    model.values[model.branches[:, 0] < 0] /= len(folds)
    return FittedBase(model, out_of_fold)


def _concatenate(models: list[BoostedTrees]) -> BoostedTrees:
    offsets = np.cumsum([0, *(len(model.branches) for model in models[:-1])])
    pairs = list(zip(models, offsets, strict=True))
    branches = [model.branches + np.array([0, offset, offset]) for model, offset in pairs]
    return replace(
        models[0],
        roots=np.concatenate([model.roots + offset for model, offset in pairs], dtype=np.int32),
        labels=np.concatenate([model.labels for model in models]),
        branches=np.concatenate(branches, dtype=np.int32),
        values=np.concatenate([model.values for model in models]),
    )
