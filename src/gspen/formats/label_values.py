"""Builds y from a table's label columns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gspen.formats.arff import codes
from gspen.formats.label_cells import RowLabels, listed_labels
from gspen.formats.label_checks import warn_of_lookalikes
from gspen.formats.label_syntax import parse_flag
from gspen.formats.labels import LabelColumns
from gspen.formats.limits import check_labels
from gspen.formats.roles import no_model_labels_error
from gspen.formats.table import Field, Table, excerpts
from gspen.schemes import are_span_tags


def label_values(
    table: Table, labels: LabelColumns, separator: str | None, known: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return y and the names of its columns, which start with a model's `known` labels.

    y is int32, or float32 with NaN if some label is unknown.
    """
    fields = [table.by_name[name] for name in labels.names]
    if not fields:
        return np.zeros((table.num_rows, 0), np.int32), []
    if table.is_arff:
        return codes.label_matrix(table, fields), labels.names
    if not labels.are_listed:
        if separator is not None:
            raise table.error(
                "a separator is for one column that lists labels, but each has its own"
            )
        y = np.column_stack([column_flags(table, field) for field in fields])
        _check_some_off(table, y)
        return narrowed(y), [*known, *labels.names[len(known) :]]

    rows = listed_labels(table, fields, separator, known)
    names = _label_names(table, rows, known)
    if not names:
        raise table.error(f"column {fields[0].name!r} names no label at all")
    check_labels(table.path, len(rows), len(names))
    y = label_matrix(rows, names)
    if any(isinstance(row, dict) and np.isnan(list(row.values())).any() for row in rows):
        _check_some_off(table, y)
    if labels.is_guess and not (y[:, : len(known)] == 1).any():
        raise no_model_labels_error(table)
    return narrowed(y), names


def label_matrix(rows: Sequence[RowLabels], names: Sequence[str]) -> np.ndarray:
    """Return 0, 1 and NaN for unknown, with a column for each of the names.

    A label that an object leaves out is unknown, as in spaCy, unless no object turns any label off.
    """
    columns = {name: column for column, name in enumerate(names)}
    spells_off = any(isinstance(labels, dict) and 0 in labels.values() for labels in rows)
    y = np.zeros((len(rows), len(names)), np.float32)
    for row, labels in enumerate(rows):
        if labels is None or (spells_off and isinstance(labels, dict)):
            y[row] = np.nan
        for name in labels or ():
            y[row, columns[name]] = labels[name] if isinstance(labels, dict) else 1
    return y


def multi_hot(path: Path, sets: Sequence[Iterable[str]], names: list[str]) -> np.ndarray:
    """Return a file's label sets as 0 and 1, with a column for each of the names."""
    check_labels(path, len(sets), len(names))
    return narrowed(label_matrix(list(map(list, sets)), names))


def narrowed(y: np.ndarray) -> np.ndarray:
    """Return y as int32, unless some label is unknown."""
    return y if np.isnan(y).any() else y.astype(np.int32)


def _label_names(table: Table, rows: list[RowLabels], known: list[str]) -> list[str]:
    """Return the `known` labels, and then the file's others, sorted."""
    first_rows: dict[str, int] = {}
    for row, labels in enumerate(rows):
        for name in labels or ():
            first_rows.setdefault(name, row)
    if not known and are_span_tags(" ".join(first_rows).split()):
        raise table.error(
            f"the labels {excerpts(list(first_rows))} are tags of spans, which belong to tokens. "
            "To train a tagger, give each sentence's tokens as a list in a column named tokens, or "
            "write CoNLL columns and give --input-format conll"
        )
    warn_of_lookalikes(table, first_rows, known)
    places = [str(place) for place in range(len(first_rows))]
    is_in_order = list(first_rows) == places and any(isinstance(row, dict) for row in rows)
    others = places if is_in_order else sorted(first_rows)
    return list(dict.fromkeys([*known, *others]))


def _check_some_off(table: Table, y: np.ndarray) -> None:
    is_unknown = np.isnan(y)
    if is_unknown.any() and (y == 1).any() and not (y == 0).any():
        raise table.error(
            "no label is ever off, so an empty cell or a null may mean off or unknown; write 0 for "
            "off",
            int(is_unknown.any(1).argmax()),
        )


def column_flags(table: Table, field: Field) -> np.ndarray:
    """Return a label's own column as 0, 1 and NaN."""
    texts = table.texts(field)
    meanings = {text: parse_flag(text) for text in set(texts)}
    flags = np.array([meanings[text] for text in texts], np.float32)
    is_invalid = np.isinf(flags)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise table.error(
            f"label {field.name!r} holds {texts[row][:40]!r}; a label must be 0 or 1, no or yes, "
            "false or true, or empty if unknown",
            row,
        )
    return flags
