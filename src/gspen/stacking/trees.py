"""Extremely randomised trees (Geurts et al. 2006). They do not mind skewed or useless features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.kernels import trees
from gspen.matrices import Flags, Floats, Indices, Matrix
from gspen.runtime import Runtime
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, PooledData, logit
from gspen.storage.checks import check_array, check_indices, check_sparse, check_within, require
from gspen.storage.state import State

if TYPE_CHECKING:
    from sklearn.tree import ExtraTreeRegressor

_MIN_TREES, _MAX_TREES = 60, 400
_MAX_ROWS_PER_TREE, _ROWS_IN_ALL_TREES = 20_000, 1_000_000
_ENTRIES_IN_ALL_TREES = 4_000_000  # labels that are on, in the rows of all trees
_MAX_TARGETS = 24
_NUM_JOBS = 8
_DECIMALS = 5  # Rounding leaves a label that is off at exactly 0.
_SHRINKAGE = 0.02  # How far an estimate is drawn towards the label's frequency.

_Tree = tuple[Indices, NDArray[np.float64], sparse.csr_array, Flags]
"""Its branches, thresholds and leaves, and which rows its sample holds."""


@dataclass(frozen=True)
class ExtraTrees(BaseModel):
    """The nodes of all trees, one tree after another."""

    kind = "extra-trees"

    num_features: int
    roots: NDArray[np.int32]
    branches: NDArray[np.int32]  # [nodes, 3]: the feature, negative in a leaf, and both children
    thresholds: NDArray[np.float64]
    leaves: sparse.csr_array  # [nodes, labels]: how often each label is on
    prior: Floats

    def log_odds(self, features: Matrix, in_sample: Flags | None = None) -> Floats:
        """With `in_sample` `[trees, rows]`, a row is scored by the trees that left it out."""
        skipped = np.empty((0, 0), np.bool_) if in_sample is None else in_sample
        shares = np.zeros((len(features), len(self.prior)), np.float32)
        leaves = self.leaves.indptr, self.leaves.indices, self.leaves.data
        trees.average(features, self.roots, self.branches, self.thresholds, leaves, skipped, shares)
        return logit(shares + _SHRINKAGE * (self.prior - shares))

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_features, len(self.prior)

    def get_state(self) -> State:
        return {
            "num_features": self.num_features,
            "roots": self.roots,
            "branches": self.branches,
            "thresholds": self.thresholds,
            "leaves": self.leaves,
            "prior": self.prior,
        }

    def check(self) -> None:
        check_branches(self.roots, self.branches, self.num_features)
        count = len(self.branches)
        check_array("the trees' thresholds", self.thresholds, np.float64, count)
        check_array("the trees' prior", self.prior, np.float32, None)
        check_sparse("the trees' leaves", self.leaves, count, len(self.prior))
        for shares in (self.leaves.data, self.prior):
            check_within("the trees' shares", shares, 0, 1.01)  # Sums in float32 may pass 1.


def check_branches(roots: NDArray[np.int32], branches: NDArray[np.int32], width: int) -> None:
    """Check that every descent of a file's trees reads one of `width` features, and ends."""
    check_array("the trees' branches", branches, np.int32, None, 3)
    count = len(branches)
    check_array("the trees' roots", roots, np.int32, None)
    check_indices("the trees' roots", roots, count)
    features, left, right = branches.T
    require(features.max() < width, f"a tree reads a feature outside 0 to {width - 1}")
    # If children come after their parents, every descent ends.
    onward = (np.minimum(left, right) > np.arange(count)) & (np.maximum(left, right) < count)
    require((onward | (features < 0)).all(), "a tree's branch leads back, or to no node")


def submit(folded: FoldedData, runtime: Runtime) -> PendingFit:
    """Grow the trees. Their out-of-bag scores take the place of folds."""
    from sklearn.ensemble import ExtraTreesRegressor  # Slow to import, and prediction needs none.

    data = folded.pooled()
    (num_rows, num_labels), targets = data.targets.shape, data.targets
    if num_labels > _MAX_TARGETS:  # Splits are chosen on a random projection (Joly et al. 2014).
        random = np.random.default_rng(data.seed)
        targets = targets @ random.standard_normal((num_labels, _MAX_TARGETS), np.float32)
    sample_size = min(num_rows, _MAX_ROWS_PER_TREE)
    imputed = sparse.csr_array((data.targets + data.prior).round(_DECIMALS))

    def grow(numbers: Indices) -> list[_Tree]:
        seeds = np.random.RandomState(data.seed)
        seeds.randint(np.iinfo(np.int32).max, size=numbers[0])  # Those of the earlier trees.
        forest = ExtraTreesRegressor(
            len(numbers),
            min_samples_leaf=2,
            max_features=min(1.0, 2 * data.features.shape[1] ** -0.5),
            bootstrap=True,
            max_samples=sample_size,
            n_jobs=torch.get_num_threads(),
            random_state=seeds,
        )
        forest.fit(data.features, targets[:, 0] if num_labels == 1 else targets)
        return list(map(as_arrays, forest, forest.estimators_samples_))

    def as_arrays(tree: "ExtraTreeRegressor", sample: Indices) -> _Tree:
        nodes, leaf_of = tree.tree_, tree.apply(data.features[sample])
        weights = data.weights[sample]
        weights = weights / np.bincount(leaf_of, weights)[leaf_of]
        members = sparse.csr_array((weights, (leaf_of, sample)), (nodes.node_count, num_rows))
        branches = np.column_stack([nodes.feature, nodes.children_left, nodes.children_right])
        in_sample = np.bincount(sample, minlength=num_rows) > 0
        return branches, nodes.threshold.copy(), members @ imputed, in_sample

    entries_per_tree = max(1, imputed.nnz * sample_size // num_rows)
    affordable = min(_ROWS_IN_ALL_TREES // sample_size, _ENTRIES_IN_ALL_TREES // entries_per_tree)
    num_trees = int(np.clip(affordable, _MIN_TREES, _MAX_TREES))
    wait = runtime.submit("trees", grow, np.array_split(np.arange(num_trees), _NUM_JOBS))
    return lambda: _join(data, [tree for job in wait() for tree in job])


def _join(data: PooledData, forest: list[_Tree]) -> FittedBase:
    branches, thresholds, leaves, in_sample = zip(*forest, strict=True)
    roots = np.cumsum([0, *map(len, branches[:-1])], dtype=np.int32)
    shifted = [tree + np.array([0, root, root]) for tree, root in zip(branches, roots, strict=True)]
    model = ExtraTrees(
        data.features.shape[1],
        roots,
        np.concatenate(shifted, dtype=np.int32),
        np.concatenate(thresholds),
        sparse.vstack(leaves, format="csr", dtype=np.float32),
        data.prior,
    )
    return FittedBase(model, model.log_odds(data.features, np.array(in_sample))[data.groups])
