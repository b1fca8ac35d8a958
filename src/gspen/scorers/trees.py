"""Extremely randomised trees. They do not mind skewed or useless features in a dense table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.kernels import trees
from gspen.matrices import Floats
from gspen.regions import UNKNOWN
from gspen.scorers.task import Fitted, Pending, Task, log_odds
from gspen.work import jobs

_MOST_TREES, _LEAST_TREES, _BUDGET = 400, 60, 1_000_000  # The budget is in rows, over all trees.
_MOST_ROWS = 20_000  # per tree
_MOST_TARGETS = 24
_JOBS = 8
_DOUBT = 0.02  # How far an estimate is drawn towards the label's frequency.


@dataclass(frozen=True)
class Trees:
    roots: NDArray[np.int32]
    branches: NDArray[np.int32]  # [nodes, 3]: the feature and both children, which a leaf lacks
    thresholds: NDArray[np.float64]
    shares: sparse.csr_array  # [nodes, L]: how often each label is on in a leaf
    prior: Floats

    def __call__(self, features: Floats) -> Floats:
        return self.scores(features, np.empty((0, 0), np.bool_))

    def scores(self, features: Floats, skipped: NDArray[np.bool_]) -> Floats:
        shares = np.zeros((len(features), len(self.prior)), np.float32)
        leaves = self.shares.indptr, self.shares.indices, self.shares.data
        trees.average(features, self.roots, self.branches, self.thresholds, leaves, skipped, shares)
        return log_odds(shares + _DOUBT * (self.prior - shares))


def start(task: Task) -> Pending:
    """Each row is scored by the trees whose sample left it out."""
    from sklearn.ensemble import ExtraTreesRegressor  # Slow to import, and prediction needs none.

    (count, width), targets = task.labels.shape, task.surprises()
    if width > _MOST_TARGETS:  # Splits are chosen on a random projection (Joly et al. 2014).
        random = np.random.default_rng(task.seed)
        targets = targets @ random.standard_normal((width, _MOST_TARGETS), np.float32)
    size = min(count, _MOST_ROWS)
    filled = sparse.csr_array(np.where(task.labels == UNKNOWN, task.prior, task.labels))

    def grow(numbers: np.ndarray) -> list[list[Any]]:
        seeds = np.random.RandomState(task.seed)
        seeds.randint(np.iinfo(np.int32).max, size=numbers[0])  # Those of the earlier trees.
        forest = ExtraTreesRegressor(
            len(numbers),
            min_samples_leaf=2,
            max_features=min(1.0, 2 * task.features.shape[1] ** -0.5),
            bootstrap=True,
            max_samples=size,
            n_jobs=torch.get_num_threads(),
            random_state=seeds,
        ).fit(task.features, targets[:, 0] if width == 1 else targets)
        return list(map(described, forest, forest.estimators_samples_))

    def described(tree: Any, rows: np.ndarray) -> list[Any]:
        nodes, weights, leaves = tree.tree_, task.weights[rows], tree.apply(task.features[rows])
        weights = weights / np.bincount(leaves, weights)[leaves]
        shares = sparse.csr_array((weights, (leaves, rows)), (nodes.node_count, count)) @ filled
        branches = np.column_stack([nodes.feature, nodes.children_left, nodes.children_right])
        return [branches, nodes.threshold.copy(), shares, np.bincount(rows, minlength=count) > 0]

    numbers = np.arange(int(np.clip(_BUDGET // size, _LEAST_TREES, _MOST_TREES)))
    finish = jobs.start("trees", grow, np.array_split(numbers, _JOBS))
    return lambda: _joined(task, [tree for part in finish() for tree in part])


def _joined(task: Task, forest: list[list[Any]]) -> Fitted:
    branches, thresholds, shares, drawn = zip(*forest, strict=True)
    roots = np.cumsum([0, *map(len, branches[:-1])], dtype=np.int32)
    placed = [own + np.array([0, root, root]) for own, root in zip(branches, roots, strict=True)]
    scorer = Trees(
        roots,
        np.concatenate(placed, dtype=np.int32),
        np.concatenate(thresholds),
        sparse.vstack(shares, format="csr", dtype=np.float32),
        task.prior,
    )
    return scorer, scorer.scores(task.features, np.array(drawn))
