"""Builds y from a table's label columns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gspen.formats.arff import codes
from gspen.formats.label_cells import label_sets, parse_flag
from gspen.formats.labels import LabelColumns
from gspen.formats.limits import check_labels
from gspen.formats.roles import no_labels_error
from gspen.formats.table import Field, Table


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
        return _flag_matrix(table, fields), [*known, *labels.names[len(known) :]]

    sets = label_sets(table, fields[0], separator, known)
    unseen = {name for label_set in sets for name in label_set}.difference(known)
    names = [*known, *sorted(unseen)]
    if not names:
        raise table.error(f"column {fields[0].name!r} names no label at all")
    y = multi_hot(table.path, sets, names)
    if labels.is_guess and not y[:, : len(known)].any():
        raise no_labels_error(table)
    return y, names


def multi_hot(path: Path, sets: Sequence[Iterable[str]], names: list[str]) -> np.ndarray:
    """Return a file's label sets as 0 and 1, with a column for each of the names."""
    check_labels(path, len(sets), len(names))
    columns = {name: column for column, name in enumerate(names)}
    y = np.zeros((len(sets), len(names)), np.int32)
    for row, label_set in enumerate(sets):
        y[row, [columns[name] for name in label_set]] = 1
    return y


def _flag_matrix(table: Table, fields: list[Field]) -> np.ndarray:
    y = np.empty((table.num_rows, len(fields)), np.float32)
    for column, field in enumerate(fields):
        y[:, column] = _flags(table, field)
    is_unknown = np.isnan(y)
    if not is_unknown.any():
        return y.astype(np.int32)
    if (y == 1).any() and not (y == 0).any():
        raise table.error(
            "no label is ever off, so an empty cell may mean off or unknown; write 0 for off",
            int(is_unknown.any(1).argmax()),
        )
    return y


def _flags(table: Table, field: Field) -> np.ndarray:
    texts = table.texts(field)
    meanings = {text: parse_flag(text) for text in set(texts)}
    flags = np.array([meanings[text] for text in texts])
    is_invalid = np.isinf(flags)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise table.error(
            f"label {field.name!r} holds {texts[row][:40]!r}; a label must be 0 or 1, no or yes, "
            "false or true, or empty if unknown",
            row,
        )
    return flags
