"""Which labels depend on each other, by their mutual information."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import xlogy

from gspen.errors import InputError
from gspen.limits import MAX_COMPARED_LABELS, MAX_PAIR_COUNTS

_UNKNOWN = -100


def mutual_information(labels: ArrayLike | sparse.sparray) -> NDArray[np.float64]:
    """Return the mutual information `[L, L]` of the columns of whole numbers `[n, L]`.

    Each pair counts the rows in which both are known.
    """
    if len(shape := getattr(labels, "shape", ())) == 2:  # Before a sparse matrix is made dense.
        _check_size(*map(int, shape), states=1)
    values = _checked(labels)
    states = np.unique(values[values >= 0])
    count = values.shape[1]
    _check_size(len(values), count, states=max(len(states), 1))
    counts = np.zeros((len(states), len(states), count, count))
    for start in range(0, len(values), 1 << 14):  # Counts this small are exact in float32.
        flags = (values[start : start + (1 << 14)] == states[:, None, None]).astype(np.float32)
        counts += flags.transpose(0, 2, 1)[:, None] @ flags
    joint = counts / np.maximum(counts.sum((0, 1)), 1)
    first = joint.sum(1)
    second = joint.sum(0)
    return xlogy(joint, joint).sum((0, 1)) - (xlogy(first, first) + xlogy(second, second)).sum(0)


def spanning_tree(information: NDArray[np.float64]) -> NDArray[np.int64]:
    """The pairs of the spanning tree with the most information, in order."""
    pairs = _ranked(information)
    ranks = np.zeros_like(information)
    ranks[tuple(pairs.T)] = np.arange(len(pairs)) + 1  # SciPy reads 0 as no edge.
    return np.argwhere(minimum_spanning_tree(ranks).toarray())


def strongest(information: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """The `count` pairs with the most information, strongest first."""
    return _ranked(information)[:count]


def _check_size(examples: int, labels: int, *, states: int) -> None:
    if labels * states > (limit := math.isqrt(MAX_PAIR_COUNTS)):
        size = f"{labels:,} labels" + f" of {states:,} states" * (states > 1)
        raise InputError(
            f"{size} are too many to compare; the limit on labels × states is {limit:,}"
        )
    if examples * labels > MAX_COMPARED_LABELS:
        raise InputError(
            f"{examples:,} examples of {labels:,} labels are too many to compare; the limit on "
            f"their product is {MAX_COMPARED_LABELS:,}, so take a sample"
        )


def _ranked(information: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return all pairs, strongest first. Rounding error does not break ties."""
    pairs = np.column_stack(np.triu_indices(len(information), k=1))
    return pairs[np.argsort(-information[tuple(pairs.T)].round(12), kind="stable")]


def _checked(labels: Any) -> NDArray[Any]:
    try:
        values = np.asarray(labels.toarray() if sparse.issparse(labels) else labels)
        values = values if values.dtype.kind in "iu" else values.astype(np.float32)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not values.size:
        raise InputError("labels must be a matrix of numbers, with a column for each node")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), _UNKNOWN, values)
    whole = np.isfinite(values) & (values == values.round()) & (values >= 0)
    if (invalid := ~whole & (values != _UNKNOWN)).any():
        row, column = np.argwhere(invalid)[0]
        raise InputError(
            f"labels[{row}, {column}] is {values[row, column]:g}; a label is a whole number from "
            f"0, or NaN or {_UNKNOWN} if it is unknown"
        )
    return values
