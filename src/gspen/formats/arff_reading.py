"""An ARFF file's attributes in their roles: features, labels and an id."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gspen.formats.arff import read_arff, stream_arff
from gspen.formats.arff.dates import date_column, python_pattern
from gspen.formats.dataset import Dataset, as_frame
from gspen.formats.fields import Field, label_field, named_features, own_features
from gspen.formats.labels import Labels, LabelSpec, declared_labels, find_labels
from gspen.formats.matrices import columns_of, feature_matrix, has_gaps, label_matrix, without_gaps
from gspen.formats.schema import Schema
from gspen.formats.table import Column, Table
from gspen.formats.text import TextFile


class _Features(NamedTuple):
    numbers: list[Field]
    others: dict[str, str]  # The kind of each column of texts or dates.


def read_arff_data(source: TextFile, labels: LabelSpec | None, all_columns: bool) -> Dataset:
    table = read_arff(source)
    found = find_labels(table, labels)
    _check_present(table, found)
    others = {
        column.name: "date" if column.kind == "date" else "text"
        for column in table.columns
        if column.name not in found.names and _tells_something(table, column)
    }
    numbers = own_features(table, set(found.names))
    if all_columns or not numbers:
        return _assemble(table, _Features(numbers, others), found, None)
    # Programs rely on X being a matrix for such a file, so these must be asked for.
    return _assemble(table, _Features(numbers, {}), found, None)


def read_arff_for_model(source: TextFile, model: Schema, labels: LabelSpec | None) -> Dataset:
    """y has the model's labels, and then any others that the file declares."""
    table = read_arff(source)
    declared = _declared_columns(table) if labels is None else find_labels(table, labels).names
    names = model.label_names if model.labels_named else declared or model.label_names
    if len(names) != len(model.label_names):
        raise table.error(
            f"the model takes {len(model.label_names)} labels by position, as it has no names for "
            f"them, but the file declares {len(declared)}"
        )
    _check_present(table, Labels(names, "the model"))
    features = _features_for(table, model, names)
    taken = {*names, *_columns(table, features)}
    found = Labels([*names, *(name for name in declared if name not in taken)], "the model")
    _check_present(table, found)
    return _assemble(table, features, found, model)


def stream_arff_data(source: TextFile, model: Schema) -> Iterator[Dataset]:
    tables = stream_arff(source)
    first = next(tables)
    names = [] if model.labels_named else _declared_columns(first)
    features = _features_for(first, model, names or model.label_names)
    for table in chain([first], tables):
        yield _assemble(table, features, Labels([], "the model"), model)


def _tells_something(table: Table, column: Column) -> bool:
    """Whether it is a date or a string that can be learned from, as a row's key cannot."""
    if column.kind not in ("string", "date") or column.name.lower() == "id":
        return False
    if not (cells := list(filter(None, table.strings(column.name)))):
        return False
    if column.kind == "date":
        return python_pattern(column.pattern) is not None
    return len(set(cells)) < len(cells) or any(" " in cell or not cell.isascii() for cell in cells)


def _features_for(table: Table, model: Schema, label_names: list[str]) -> _Features:
    if model.width is None:
        if model.pictures:
            raise table.error("the model takes pictures, which are listed in a CSV file")
        strings = [c.name for c in table.columns if c.kind == "string" and c.name.lower() != "id"]
        if len(names := model.names or strings) != 1 or names[0] not in strings:
            wanted = f"named {names[0]!r}" if model.names else "and no more"
            raise table.error(f"the model takes texts, so it needs a string attribute {wanted}")
        return _Features([], {names[0]: "text"})
    if model.names is None:
        return _Features(_features_by_position(table, model.width, label_names), {})
    kinds = dict(zip(model.names, model.kinds or ["number"] * len(model.names), strict=True))
    others = {name: kind for name, kind in kinds.items() if kind != "number"}
    if model.kinds:  # Strings may spell numbers, which the model's encoder then reads.
        strings = [c.name for c in table.columns if c.kind == "string"]
        others |= {name: "text" for name in strings if name in kinds}
    for name in others:
        if name not in table.positions:
            raise table.error(f"there is no column for the model's feature {name!r}")
    return _Features(named_features(table, [name for name in kinds if name not in others]), others)


def _check_present(table: Table, labels: Labels) -> None:
    if missing := [name for name in labels.names if name not in table.positions]:
        others = f" (nor for {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise table.error(f"there is no column for label {missing[0]!r} of {labels.source}{others}")


def _declared_columns(table: Table) -> list[str]:
    labels = declared_labels(table)
    return [name for name in labels.names if name in table.positions] if labels else []


def _features_by_position(table: Table, count: int, label_names: list[str]) -> list[Field]:
    labels = set(_declared_columns(table))
    # A model fitted on bare arrays numbers its labels, and a feature may well be named "1".
    if len(labels) != len(label_names) or all(name in table.positions for name in label_names):
        labels.update(label_names)
    features = own_features(table, labels)
    if len(features) != count:
        raise table.error(
            f"the model takes {count} features by position, as it has no names for them, but the "
            f"columns that are not labels give {len(features)}"
        )
    return features


def _columns(table: Table, features: _Features) -> list[str]:
    numbers = (table.columns[field.column].name for field in features.numbers)
    return list(dict.fromkeys([*numbers, *features.others]))


def _inputs(table: Table, features: _Features, model: Schema | None) -> Any:
    numbers, others = features
    if not numbers and list(others.values()) == ["text"]:
        return [text or "" for text in table.strings(*others)]
    columns: dict[str, Any] = {}
    if numbers or not others:
        matrix = feature_matrix(table, numbers)
        if model and not model.kinds:
            names = [table.columns[field.column].name for field in numbers]
            return without_gaps(matrix, model.usual, names, table.error)
        if not (model or others or has_gaps(matrix)):
            return matrix
        columns = dict(zip((field.name for field in numbers), columns_of(matrix), strict=True))
    for name, kind in others.items():
        if name in columns:
            raise table.error(f"two columns give a feature named {name!r}; rename one")
        columns[name] = date_column(table, name) if kind == "date" else table.strings(name)
    return as_frame(columns)


def _assemble(table: Table, features: _Features, labels: Labels, model: Schema | None) -> Dataset:
    feature_columns = _columns(table, features)
    used = {*feature_columns, *labels.names}
    ignored = {
        column.name: "not a feature of the model" if column.usable else f"{column.kind} column"
        for column in table.columns
        if column.name not in used
    }
    if key := next((name for name in ignored if name.lower() == "id"), None):
        ignored[key] = "copied to predictions"
    y: np.ndarray = label_matrix(table, [label_field(table, name) for name in labels.names])
    return Dataset(
        X=_inputs(table, features, model),
        y=y,
        label_names=labels.names,
        feature_names=[*(field.name for field in features.numbers), *features.others],
        weights=table.weights,
        label_source=labels.source,
        feature_columns=feature_columns,
        ignored=ignored,
        rules=list(labels.rules),
        ids=[text or "" for text in table.strings(key)] if key else None,
    )
