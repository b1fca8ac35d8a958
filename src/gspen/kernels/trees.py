"""Prediction by a forest of decision trees."""

import numpy as np

from gspen.kernels.runtime import Array, kernel


@kernel
def average(
    features: Array,
    roots: Array,
    branches: Array,
    thresholds: Array,
    leaves: tuple[Array, Array, Array],
    skipped: Array,
    out: Array,
) -> None:
    """Add to `out` the mean of the leaves that each row reaches. `leaves` is a CSR matrix.

    `branches[node]` is its feature, negative at a leaf, and its two children. `skipped`
    `[trees, rows]`, if given, says which trees a row does not consult.
    """
    (starts, columns, values), counts = leaves, np.zeros(len(features), np.float32)
    for tree, root in enumerate(roots):
        for row in range(len(features)):
            if len(skipped) and skipped[tree, row]:
                continue
            node = root
            while branches[node, 0] >= 0:
                node = branches[node, 1 + (features[row, branches[node, 0]] > thresholds[node])]
            for entry in range(starts[node], starts[node + 1]):
                out[row, columns[entry]] += values[entry]
            counts[row] += 1
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] /= max(counts[row], 1)


@kernel
def add_leaves(
    features: Array, roots: Array, columns: Array, branches: Array, values: Array, out: Array
) -> None:
    """Add the leaf that each row reaches in each tree to that tree's column of `out`.

    `values[node]` is a branch's threshold, or a leaf's value.
    """
    for tree, root in enumerate(roots):
        for row in range(len(features)):
            node = root
            while branches[node, 0] >= 0:
                node = branches[node, 1 + (features[row, branches[node, 0]] > values[node])]
            out[row, columns[tree]] += values[node]
