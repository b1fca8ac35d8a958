"""Which labels depend on each other, by their mutual information."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import xlogy

from gspen.errors import InputError
from gspen.limits import MAX_COMPARED_LABELS, MAX_LABELS, MAX_PAIR_COUNTS

_UNKNOWN = -100
_ENTRIES_PER_CHUNK = 1 << 20
_DECIMALS = 12  # So that rounding error does not break ties.


class MutualInformation:
    """The mutual information of the columns of whole numbers `[n, L]`, one column at a time.

    Each pair counts the rows in which both are known. No `[L, L]` matrix is ever held. Of pairs
    with equal information, the first in lexicographic order counts as the stronger.
    """

    def __init__(self, labels: ArrayLike | sparse.sparray) -> None:
        self._codes, self._num_states = _as_codes(labels)
        num_rows, self.num_labels = self._codes.shape
        self._totals = self._count(np.arange(num_rows))
        self._x_log_x = xlogy(np.arange(num_rows + 1), np.arange(num_rows + 1))

    def of(self, label: int) -> NDArray[np.float64]:
        """Return a label's information with each label, `[L]`."""
        # Most rows have its commonest code, and their counts follow from those of the rest.
        column, commonest = self._codes[:, label].copy(), self._totals[:, label].argmax()
        counts = np.zeros((len(self._totals), *self._totals.shape), np.int64)
        for code in np.flatnonzero(self._totals[:, label]):
            if code != commonest:
                counts[code] = self._count(np.flatnonzero(column == code))
        counts[commonest] = self._totals - counts.sum(0)

        joint = counts[: self._num_states, : self._num_states]
        first, second = joint.sum(1), joint.sum(0)
        total, x_log_x = first.sum(0), self._x_log_x
        summed = x_log_x[joint].sum((0, 1)) + x_log_x[total]
        summed -= x_log_x[first].sum(0) + x_log_x[second].sum(0)
        return (summed / np.maximum(total, 1)).round(_DECIMALS)

    def spanning_tree(self) -> NDArray[np.int64]:
        """Return the pairs of the spanning tree with the most information, in order (Prim 1957)."""
        labels = np.arange(self.num_labels)
        is_outside = np.ones(self.num_labels, bool)
        # For each label outside the tree: its strongest pair with one inside, and the information.
        best_pairs, best = np.zeros_like(labels), np.full(self.num_labels, -np.inf)
        newest = 0
        for _ in labels[1:]:
            is_outside[newest], best[newest] = False, -np.inf
            information = self.of(newest)
            pairs = np.minimum(labels, newest) * self.num_labels + np.maximum(labels, newest)
            wins_tie = (information == best) & (pairs < best_pairs)
            is_better = is_outside & ((information > best) | wins_tie)
            np.copyto(best, information, where=is_better)
            np.copyto(best_pairs, pairs, where=is_better)
            tied = np.flatnonzero(best == best.max())
            newest = tied[best_pairs[tied].argmin()]
        return np.column_stack(np.divmod(np.sort(best_pairs[1:]), self.num_labels))

    def strongest(self, count: int) -> NDArray[np.int64]:
        """Return the `count` pairs with the most information, strongest first."""
        pairs: list[NDArray[np.int64]] = []
        strengths: list[NDArray[np.float64]] = []
        num_held = 0
        for label in range(self.num_labels):
            later = np.arange(label + 1, self.num_labels)
            pairs.append(label * self.num_labels + later)
            strengths.append(self.of(label)[later])
            num_held += len(later)
            if num_held > 2 * count or not len(later):
                joined = np.concatenate(strengths)
                kept = np.argsort(-joined, kind="stable")[:count]
                pairs, strengths = [np.concatenate(pairs)[kept]], [joined[kept]]
                num_held = len(kept)
        return np.column_stack(np.divmod(pairs[0], self.num_labels))

    def _count(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return how often each label has each code in these rows, `[states + 1, L]`."""
        codes = np.arange(1, self._num_states + 1, dtype=self._codes.dtype)[:, None, None]
        counts = np.zeros((self._num_states + 1, self.num_labels), np.int64)
        for chunk in _chunks(len(rows), counts.size):
            counts[1:] += (self._codes[rows[chunk]] == codes).sum(1, dtype=np.int32)
        counts[0] = len(rows) - counts.sum(0)
        return counts


def _as_codes(labels: Any) -> tuple[NDArray[np.unsignedinteger], int]:
    """Number the states from 0, with unknown after the last. Return that, and their count."""
    values = _as_matrix(labels)
    chunks = list(_chunks(*values.shape))
    states = np.unique(np.concatenate([np.unique(_checked(values, rows)) for rows in chunks]))
    states = states[states != _UNKNOWN]
    _check_size(*values.shape, states=len(states))
    codes = np.empty(values.shape, np.min_scalar_type(len(states)))
    for rows in chunks:
        chunk = _checked(values, rows)
        codes[rows] = np.where(chunk == _UNKNOWN, len(states), np.searchsorted(states, chunk))
    return codes, len(states)


def _as_matrix(labels: Any) -> NDArray[Any] | sparse.csr_array:
    if len(shape := getattr(labels, "shape", ())) == 2:  # Before any conversion takes memory.
        _check_size(*map(int, shape), states=1)
    try:
        values = sparse.csr_array(labels) if sparse.issparse(labels) else np.asarray(labels)
        values = values if values.dtype.kind in "biuf" else values.astype(np.float32)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError("labels must be a matrix of numbers, with a column for each node")
    return values


def _checked(labels: Any, rows: slice) -> NDArray[Any]:
    """Return these rows as a dense array, with `_UNKNOWN` for NaN."""
    values = labels[rows].toarray() if sparse.issparse(labels) else labels[rows]
    if values.dtype.kind in "bu":
        return values.astype(np.int64)
    is_valid = values >= 0
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), _UNKNOWN, values)
        is_valid &= np.isfinite(values) & (values == values.round())
    if (is_invalid := ~is_valid & (values != _UNKNOWN)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"labels[{rows.start + row}, {column}] is {values[row, column]:g}; a label is a whole "
            f"number from 0, or NaN or {_UNKNOWN} if it is unknown"
        )
    return values


def _check_size(examples: int, labels: int, *, states: int) -> None:
    if labels > MAX_LABELS:
        raise InputError(f"{labels:,} labels are too many to compare; the limit is {MAX_LABELS:,}")
    if labels * states**2 > MAX_PAIR_COUNTS:
        raise InputError(
            f"{labels:,} labels of {states:,} states are too many to compare; the limit on "
            f"labels × states² is {MAX_PAIR_COUNTS:,}"
        )
    if examples * labels > MAX_COMPARED_LABELS:
        raise InputError(
            f"{examples:,} examples of {labels:,} labels are too many to compare; the limit on "
            f"their product is {MAX_COMPARED_LABELS:,}, so take a sample"
        )


def _chunks(num_rows: int, width: int) -> Iterator[slice]:
    size = max(1, _ENTRIES_PER_CHUNK // width)
    return (slice(start, start + size) for start in range(0, num_rows, size))
