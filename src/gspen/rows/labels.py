"""Labels, known labels and rules as users hold them, checked once."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.base.inputs import as_weights, column_names, in_order, unmasked
from gspen.decisions.rules import Rules
from gspen.errors import InputError, warn
from gspen.formats import read_rules
from gspen.matrices import Matrix, count_rows, take
from gspen.regions import UNKNOWN
from gspen.rows.params import RuleList
from gspen.training.examples import RowExamples

_FLAGS = {"0", "1", "0.0", "1.0", "false", "true", "no", "yes"}


def as_label_sets(
    labels: Any, name: str, names: Sequence[str] | None = None
) -> tuple[NDArray[np.int8], list[str] | None]:
    """0, 1 and UNKNOWN `[n, L]`, and the labels' names if the input has any.

    Where `names` are given they are the first columns. Any others follow them.
    """
    if labels is None:
        raise InputError(f"fitting requires {name} to be passed, but the target {name} is None")
    if (sets := _sets_of_names(labels)) is not None:
        if len(lengths := set(map(len, sets))) == 1 and max(lengths) > 1 and _only_flags(sets):
            raise InputError(f"{name} looks like a 0/1 matrix held as text; convert it to numbers")
        order = [*(names or ()), *sorted({x for row in sets for x in row} - set(names or ()))]
        if not order:
            raise InputError(f"{name} names no label at all")
        columns = {label: column for column, label in enumerate(order)}
        matrix = np.zeros((len(sets), len(order)), np.int8)
        for row, chosen in enumerate(sets):
            matrix[row, [columns[label] for label in chosen]] = 1
        return matrix, order

    labels = in_order(labels, name, names, keep_others=True)
    try:
        values = _as_floats(labels)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"{name} must be a 0/1 matrix with a column per label, or a list of label names (text) "
            "per example. Only binary classification is supported. One-hot encode a column of "
            "classes, and threshold a continuous target"
        )
    unknown = np.isnan(values)
    if (invalid := (values != 0) & (values != 1) & ~unknown).any():
        row, column = np.argwhere(invalid)[0]
        raise InputError(
            f"{name}[{row}, {column}] is {values[row, column]:g}; a label is 0, 1 or NaN (unknown)"
        )
    return np.where(unknown, UNKNOWN, values).astype(np.int8), column_names(labels)


def as_labels_like(
    labels: object, name: str, count: int, names: list[str] | None
) -> NDArray[np.int8]:
    """Return the model's `count` labels first, and then any that only `labels` names."""
    matrix, given_names = as_label_sets(labels, name, names)
    if given_names is not None and names is None and column_names(labels) is None:
        raise InputError(f"{name} gives labels by name, but those of the training data have none")
    if matrix.shape[1] != count and not (given_names and names):
        raise InputError(f"{name} has {matrix.shape[1]} labels, but the training data has {count}")
    if given_names is not None and (unseen := given_names[count:]):
        warn(f"labels unseen in training count as misses: {', '.join(unseen)}")
    return matrix


def as_known_labels(
    known: Any, shape: tuple[int, int], names: list[str] | None
) -> NDArray[np.int8]:
    """Return `known` as a matrix of this shape. A data frame may leave columns out."""
    if names and hasattr(known, "reindex") and (given := column_names(known)):
        if strangers := sorted(set(given) - set(names)):
            raise InputError(f"known has a column {strangers[0]!r}, which is not a label")
        known = known.set_axis(given, axis=1)
        known = known.reindex(columns=names) if known.columns.is_unique else known
    matrix, given_names = as_label_sets(known, "known", names)
    if given_names is not None and column_names(known) is None:
        raise InputError("known must be a matrix of 1, 0 and NaN; names leave no label unknown")
    if matrix.shape != shape:
        raise InputError(f"known must have shape {list(shape)}; got {list(matrix.shape)}")
    return matrix


def as_rules(rules: RuleList | None, names: list[str], labels: NDArray[np.int8]) -> Rules:
    """Return the rules of a list or a file, and warn if the training labels break them."""
    listed = read_rules(rules) if isinstance(rules, str | os.PathLike) else rules
    checked = Rules(() if listed is None else listed, names)
    if broken := checked.count_broken(labels):
        warn(f"{broken:,} of {len(labels):,} training rows break a rule; predictions never will")
    return checked


def check_same_rows(features: Matrix, labels: NDArray[np.int8], x_name: str, y_name: str) -> None:
    if count_rows(features) != len(labels):
        raise InputError(
            f"{x_name} has {count_rows(features)} rows, but {y_name} has {len(labels)}"
        )


def labelled_examples(
    features: Matrix, labels: NDArray[np.int8], sample_weight: object, x_name: str, y_name: str
) -> RowExamples:
    """Return the rows that have at least one known label and a positive weight."""
    check_same_rows(features, labels, x_name, y_name)
    weights = as_weights(sample_weight, len(labels))
    kept = (weights > 0) & (labels != UNKNOWN).any(1)
    if not kept.any():
        raise InputError(f"{y_name} has no known label, in {len(labels)} sample(s)")
    if kept.all():
        return RowExamples(labels, weights, features)
    return RowExamples(labels[kept], weights[kept], take(features, np.flatnonzero(kept)))


def fill_never_known(examples: RowExamples, names: list[str], rules: Rules) -> RowExamples:
    """Turn off each label that is never known, unless a rule implies it.

    It would otherwise keep even odds, and so be chosen for F1 everywhere.
    """
    labels = examples.labels
    never_known = (labels == UNKNOWN).all(0)
    if not never_known.any():
        return examples
    listed = ", ".join(np.compress(never_known, names))
    warn(f"labels never known in training are taken to be off: {listed}")
    return replace(examples, labels=np.where(never_known, rules.complete(labels == 1), labels))


def _as_floats(labels: Any) -> NDArray[np.float32]:
    if sparse.issparse(labels):
        labels = labels.toarray()
    elif hasattr(labels, "iloc"):  # pandas has a missing value of its own, which is no number.
        labels = labels.astype(np.float32)
    return np.asarray(unmasked(labels), np.float32)


def _only_flags(sets: list[list[str]]) -> bool:
    return all(label.lower() in _FLAGS for row in sets for label in row)


def _sets_of_names(labels: Any) -> list[list[str]] | None:
    """Each example's label names, or None if `labels` is not in that form."""
    if hasattr(labels, "columns") or sparse.issparse(labels) or not isinstance(labels, Iterable):
        return None
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OU":
        return None
    rows = list(labels)
    collections = (list, tuple, set, frozenset, np.ndarray)
    if all(isinstance(row, collections) and all(isinstance(x, str) for x in row) for row in rows):
        return [list(map(str, row)) for row in rows]
    return None
