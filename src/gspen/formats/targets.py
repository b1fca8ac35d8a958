"""A table with several categorical targets: columns that each hold one class per row."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gspen.errors import InputError, warn
from gspen.formats.classes import match_classes, read_classes
from gspen.formats.conversion import Converter
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Features
from gspen.formats.feature_values import read_features
from gspen.formats.images import stream_pictures
from gspen.formats.labels import requested_labels
from gspen.formats.notation import Notation
from gspen.formats.opening import (
    OPTIONS,
    check_not_pictures,
    collector_paused,
    is_pictures,
    name_features,
    open_table,
    row_format,
)
from gspen.formats.record_ends import cut_into_records
from gspen.formats.roles import Roles, roles_beside, roles_for_model
from gspen.formats.schema import Schema
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import Field, Table, TableReader, excerpts
from gspen.formats.table_reading import arriving_batches

if TYPE_CHECKING:
    from pandas import DataFrame

Classes: TypeAlias = Sequence[Collection[object]]
"""The classes of each of a model's targets."""


@dataclass(frozen=True, eq=False, repr=False)
class TargetDataset(Features):
    """Examples with a class for each target. X is as in a `Dataset`, or None without features.

    Attributes:
        y: A column of the dtype object for each target, with None where the class is unknown.
        ids: The cells of the `id` column, or None.
        weights: [n], or None if no row has a weight.
        lines: Each row's line in the file.
    """

    y: "DataFrame"
    ids: list[str] | None = None
    weights: np.ndarray | None = None
    lines: Sequence[int] = ()

    @property
    def target_names(self) -> list[str]:
        return list(self.y.columns)

    def __repr__(self) -> str:
        return (
            f"TargetDataset({len(self.y)} examples, {len(self.feature_names)} features, "
            f"{len(self.target_names)} targets)"
        )


def read_targets(file: DataFile, *, pictures: bool) -> TargetDataset:
    """Read a table for training. The `targets` option names its targets."""
    assert file.targets is not None
    table = open_table(file, _checked_format(file), ()).read()
    targets = requested_labels(table, file.targets, "targets")
    roles = roles_beside(table, targets, pictures=pictures, types=file.types)
    columns = {name: read_classes(table, table.by_name[name]) for name in targets.names}
    return _dataset(table, roles, Converter(table, roles.types, Notation()), None, columns)


@collector_paused()
def read_targets_for_model(file: DataFile, schema: Schema, classes: Classes) -> TargetDataset:
    """Read a model's features and targets. A class that it lacks stays as it is written."""
    check_not_pictures(file, schema)
    features = schema.feature_names or ()
    table = open_table(file, _checked_format(file), features, schema.label_names).read()
    roles = roles_for_model(table, schema, file.targets, labelled=False)
    fields = _target_fields(table, schema, file)
    if absent := [name for name in schema.label_names if name not in fields and not file.targets]:
        raise table.error(
            f"there is no column for the model's target {absent[0]!r}; to score only some of the "
            "targets, name them with --targets"
        )
    columns = _model_columns(table, fields, schema, classes, are_given=False)
    return _dataset(table, roles, Converter(table, roles.types, schema.notation), schema, columns)


def stream_targets(
    file: DataFile, schema: Schema, classes: Classes, *, known: bool
) -> Iterator[TargetDataset]:
    """Yield every row, in batches. If `known`, y has the classes that it gives; else only None."""
    if known:
        check_not_pictures(file, schema)
    if is_pictures(file, schema):
        file.check_options("a picture or a folder")
        for batch in stream_pictures(file.path):
            unknown = dict.fromkeys(schema.label_names, np.full(len(batch.X), None))
            yield TargetDataset(**vars(batch.features), y=_object_frame(unknown), ids=batch.ids)
        return
    reader = _open_for_prediction(file, schema)
    tables = arriving_batches(reader, file)
    first = next(tables)
    roles = roles_for_model(first, schema, file.targets, labelled=False)
    converter = Converter(first, roles.types, schema.notation, reader.batches)
    fields = _target_fields(first, schema, file) if known else {}
    used = {*fields.values(), *(feature.field for feature in roles.features), roles.example_id}
    unused = [field.name for field in first.fields if field not in used]
    absent = [name for name in schema.label_names if name not in fields]
    if known and unused and absent and file.targets is None:  # A heading may be misspelt.
        warn(f"{file.path}: no column gives {excerpts(absent)}, and {excerpts(unused)} is not read")
    for table in chain([first], tables):
        columns = _model_columns(table, fields, schema, classes, are_given=True)
        yield _dataset(table, roles, converter, schema, columns)


def _checked_format(file: DataFile, *, takes_texts: bool = False) -> str:
    file_format = row_format(file, takes_texts=takes_texts)
    content, *options = OPTIONS[file_format]
    if file_format in ("npz", "libsvm"):
        raise InputError(f"{file.path}: targets are columns of a table or ARFF; this is {content}")
    file.check_options(content, *options)
    file.check_options("a table of targets", "types", "encoding", "header", "sheet")
    return file_format


def _open_for_prediction(file: DataFile, schema: Schema) -> TableReader:
    file_format = _checked_format(file, takes_texts=schema.takes_plain_texts)
    cut_into_records(file, file_format)
    features = schema.feature_names or []
    reader = open_table(file, file_format, features, schema.label_names)
    if schema.num_features == 0 and isinstance(reader, Sheet):
        return replace(reader, keeps_empty_rows=True)  # Each is a record of which nothing is known.
    return name_features(reader, file, features)


def _target_fields(table: Table, schema: Schema, file: DataFile) -> dict[str, Field]:
    """Return the column of each target that has one: by its name, or else by the option's order."""
    names = schema.label_names
    fields = {name: field for name in names if (field := table.find(name))}
    if file.targets is None:
        if not fields:
            raise table.error(
                f"there is no column for any of the model's targets, {excerpts(names)}; the header "
                f"has {excerpts(table.names)}. --targets gives the columns in the model's order"
            )
        return fields
    requested = requested_labels(table, file.targets, "targets").names
    by_name = {name: field for name, field in fields.items() if field.name in requested}
    if len(by_name) == len(requested):
        return by_name
    if len(requested) != len(names):
        raise table.error(
            f"--targets names {len(requested)} column(s), but the model has {len(names)} "
            f"target(s), {excerpts(names)}; name some of those, or a column for each"
        )
    others = iter(name for name in requested if table.by_name[name] not in by_name.values())
    return {name: by_name.get(name) or table.by_name[next(others)] for name in names}


def _model_columns(
    table: Table, fields: dict[str, Field], schema: Schema, classes: Classes, *, are_given: bool
) -> dict[str, np.ndarray]:
    columns = dict.fromkeys(schema.label_names, np.full(table.num_rows, None))
    for name, choices in zip(schema.label_names, classes, strict=True):
        if name in fields:
            columns[name] = match_classes(table, fields[name], choices, are_given=are_given)
    return columns


def _dataset(
    table: Table,
    roles: Roles,
    converter: Converter,
    schema: Schema | None,
    columns: dict[str, np.ndarray],
) -> TargetDataset:
    return TargetDataset(
        **vars(read_features(table, roles, converter, schema)),
        y=_object_frame(columns),
        ids=None if roles.example_id is None else table.texts(roles.example_id),
        weights=table.weights,
        lines=table.lines,
    )


def _object_frame(columns: dict[str, np.ndarray]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(columns, dtype=object)  # Otherwise pandas turns None into NaN.
