"""Labels, known labels and rules as users hold them, checked once."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.base.inputs import column_names, in_order, unmasked
from gspen.errors import InputError, warn
from gspen.formats import read_rules
from gspen.formats.label_cells import RowLabels
from gspen.formats.label_syntax import stored_labels
from gspen.formats.label_values import label_matrix
from gspen.formats.table import excerpts
from gspen.matrices import Floats, chunks
from gspen.regions import UNKNOWN
from gspen.rows.params import RuleList
from gspen.rows.rules import LabelRules
from gspen.rows.sizes import check_size
from gspen.schemes import are_span_tags
from gspen.training.examples import RowExamples

if TYPE_CHECKING:
    from pandas import DataFrame

_FLAGS_AS_TEXT = {"0", "1", "0.0", "1.0", "false", "true", "no", "yes"}
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def as_label_sets(
    labels: object, name: str, names: Sequence[str] | None = None
) -> tuple[NDArray[np.int8], list[str] | None]:
    """Return 0, 1 and UNKNOWN `[n, labels]`, and the labels' names if the input has any.

    Args:
        labels: A matrix or a data frame, or for each example a list of label names, a dict of
            flags by name, or None if its labels are unknown.
        name: What errors call it.
        names: The labels that come first. Any others follow them.
    """
    if labels is None:
        raise InputError(f"fitting requires {name} to be passed, but the target {name} is None")
    name_lists = _as_name_lists(labels, name)
    if name_lists is not None:
        return _from_name_lists(name_lists, name, names or [])
    table = in_order(labels, name, names, keep_others=True)
    return _from_table(table, name), column_names(table)


def as_labels_like(
    labels: object, name: str, rules: LabelRules, *, are_named: bool
) -> tuple[NDArray[np.int8], list[str]]:
    """Return a model's trained labels and then any others that are given, and their names.

    Args:
        labels: As `as_label_sets` takes them. They may hold the derived labels too.
        name: What errors call them.
        rules: The model's, which know its labels.
        are_named: Whether the training data gave its labels names.
    """
    count = rules.num_trained
    matrix, given_names = as_label_sets(labels, name, rules.names[:count] if are_named else None)
    is_name_lists = given_names is not None and column_names(labels) is None
    if is_name_lists and not are_named:
        raise InputError(f"{name} gives labels by name, but those of the training data have none")
    if not (given_names and are_named):
        if matrix.shape[1] not in (count, len(rules.names)):
            derived = f", and the rules derive {len(rules.derived_names)}"
            raise InputError(
                f"{name} has {matrix.shape[1]} labels, but the training data has {count}"
                f"{derived if rules.derived_names else ''}"
            )
        return matrix, rules.names[: matrix.shape[1]]
    warn_of_unseen(given_names, rules)
    return matrix, given_names


def warn_of_unseen(names: list[str], rules: LabelRules) -> None:
    """Warn of those of the labels that are neither trained nor derived."""
    derived = set(rules.derived_names)
    if unseen := [name for name in names[rules.num_trained :] if name not in derived]:
        warn(f"labels unseen in training count as misses: {', '.join(unseen)}")


def as_known_labels(
    known: object, num_rows: int, rules: LabelRules, *, are_named: bool
) -> NDArray[np.int8]:
    """Return `known` as a matrix. It may leave out the derived labels, and a data frame any."""
    names = rules.names if are_named else None
    if names and hasattr(known, "reindex"):
        known = _with_all_columns(known, names)
    elif names and isinstance(known, list) and known and all(isinstance(x, dict) for x in known):
        from pandas import DataFrame

        known = _with_all_columns(DataFrame(known), names)
    matrix, given_names = as_label_sets(known, "known", names)
    if given_names is not None and column_names(known) is None:
        raise InputError("known must be a matrix of 1, 0 and NaN; names leave no label unknown")
    shapes = sorted({(num_rows, rules.num_trained), (num_rows, len(rules.names))})
    if matrix.shape not in shapes:
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise InputError(f"known must have shape {expected}; got {list(matrix.shape)}")
    return matrix


def as_rules(rules: RuleList | LabelRules | None, names: list[str]) -> LabelRules:
    """Return the rules of a list or a file, checked."""
    if isinstance(rules, LabelRules):
        return rules
    listed = read_rules(rules) if isinstance(rules, str | os.PathLike) else rules
    checked = LabelRules(() if listed is None else listed, names)
    checked.check_allow_every_label()
    checked.warn_of_near_misses()
    return checked


def warn_of_broken(rules: LabelRules, labels: NDArray[np.int8], use: str) -> None:
    """Warn if some of the rows for this `use` break the rules."""
    if broken := rules.find_broken(labels).sum():
        warn(f"{broken:,} of {len(labels):,} {use} rows break a rule; predictions never will")


def fill_never_known(examples: RowExamples, names: list[str], rules: LabelRules) -> RowExamples:
    """Turn off each label that is never known, unless a rule implies it.

    It would otherwise keep even odds, and so be chosen for F1 everywhere.
    """
    labels = examples.labels
    never_known = (labels == UNKNOWN).all(0)
    if not never_known.any():
        return examples
    listed = ", ".join(np.compress(never_known, names))
    warn(f"labels never known in training are taken to be off: {listed}")
    return replace(examples, labels=np.where(never_known, rules.implied(labels), labels))


def _as_name_lists(labels: object, name: str) -> list[RowLabels] | None:
    """Return each example's label names, or None if `labels` is not in that form."""
    if hasattr(labels, "columns") or sparse.issparse(labels) or not isinstance(labels, Iterable):
        return None
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "OU":
        return None
    rows = list(labels)
    if not all(_is_null(row) or isinstance(row, dict) or _is_name_list(row) for row in rows):
        return None
    name_lists: list[RowLabels] = []
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            name_lists.append(None if _is_null(row) else list(map(str, row)))
            continue
        try:
            flags = stored_labels(row)
        except InputError as error:
            raise InputError(f"{name}[{index}]: {error}") from None
        name_lists.append(list(filter(None, flags)) if isinstance(flags, list) else flags)
    return name_lists


def _is_null(row: object) -> bool:
    """Return whether it is None, or what pandas holds in its place."""
    is_nan = isinstance(row, float) and math.isnan(row)
    return row is None or is_nan or type(row).__name__ == "NAType"


def _is_name_list(row: object) -> bool:
    return isinstance(row, _COLLECTIONS) and all(isinstance(label, str) for label in row)


def _from_name_lists(
    name_lists: list[RowLabels], name: str, first_names: Sequence[str]
) -> tuple[NDArray[np.int8], list[str]]:
    """Return the 0/1 matrix, and its columns' names: `first_names`, and then the others sorted."""
    used = {label for row in name_lists for label in row or ()}
    lengths = {len(row) for row in name_lists if isinstance(row, list)}
    is_rectangular = len(lengths) == 1 and max(lengths) > 1
    if is_rectangular and all(label.lower() in _FLAGS_AS_TEXT for label in used):
        raise InputError(f"{name} looks like a 0/1 matrix held as text; convert it to numbers")
    if not first_names and are_span_tags(used):
        raise InputError(
            f"{name} holds {excerpts(sorted(used))}, which are tags of spans; use SequenceTagger "
            "to tag tokens, or give a 0/1 data frame if they are labels of whole examples"
        )
    names = [*first_names, *sorted(used.difference(first_names))]
    if not names:
        raise InputError(f"{name} names no label at all")
    check_size(name, len(name_lists), len(names))
    return _from_table(label_matrix(name_lists, names), name), names


def _from_table(table: Any, name: str) -> NDArray[np.int8]:
    """Return a matrix or a data frame of 0, 1 and NaN, with UNKNOWN for NaN."""
    if isinstance(table, np.ndarray) and np.iscomplexobj(table):
        raise InputError(f"Complex data not supported: {name} must hold 0 and 1")
    if len(getattr(table, "shape", ())) != 2:
        table = _as_matrix(table, name)
    num_rows, num_labels = map(int, table.shape)
    check_size(name, num_rows, num_labels)
    if sparse.issparse(table) and num_labels:
        table = sparse.csr_array(table)
    elif not (num_labels and (hasattr(table, "iloc") or isinstance(table, np.ndarray))):
        table = _as_matrix(table, name)

    labels = np.empty(table.shape, np.int8)
    for rows in chunks(labels):
        values = _as_matrix(getattr(table, "iloc", table)[rows], name)
        is_unknown = np.isnan(values)
        is_invalid = (values != 0) & (values != 1) & ~is_unknown
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise InputError(
                f"{name}[{rows.start + row}, {column}] is {values[row, column]:g}; a label is 0, 1 "
                "or NaN (unknown)"
            )
        labels[rows] = np.where(is_unknown, UNKNOWN, values)
    return labels


def _as_matrix(table: object, name: str) -> Floats:
    """Return whatever the user gave as a dense matrix of numbers, with at least one column."""
    values = _as_floats(table)
    if values is None or values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"{name} must be a 0/1 matrix with a column per label, or a list of label names (text) "
            "per example. Only binary classification is supported. One-hot encode a column of "
            "classes, and threshold a continuous target"
        )
    return values


def _as_floats(table: Any) -> Floats | None:
    """Return whatever the user gave as a dense array, or None if it does not hold numbers."""
    try:
        if sparse.issparse(table):
            table = table.toarray()
        elif hasattr(table, "iloc") and table.ndim == 1:  # A column may hold multi-hot lists.
            table = table.tolist()
        elif hasattr(table, "iloc"):  # pandas has a missing value of its own, which is no number.
            table = table.astype(np.float32)
        return np.asarray(unmasked(table), np.float32)
    except (TypeError, ValueError):
        return None


def _with_all_columns(known: "DataFrame", names: list[str]) -> "DataFrame":
    """Add a column of NaN for each label that a data frame with named columns leaves out."""
    given = column_names(known)
    if not given:
        return known
    unexpected = sorted(set(given) - set(names))
    if unexpected:
        raise InputError(f"known has a column {unexpected[0]!r}, which is not a label")
    known = known.set_axis(given, axis=1)
    # `as_label_sets` names a column that is repeated.
    return known.reindex(columns=names) if known.columns.is_unique else known
