"""From the reader of a table to a data set: the roles of the columns, and then X and y."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gspen.formats.conversion import Converter
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.feature_values import read_features
from gspen.formats.known_labels import known_columns, known_values
from gspen.formats.label_values import label_values
from gspen.formats.notation import Notation
from gspen.formats.repeated_rows import drop_repeats, merge_rows
from gspen.formats.roles import Roles, has_labels, roles_for_model, roles_for_training
from gspen.formats.schema import Schema
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import Table, TableReader


def read_table(
    reader: TableReader, file: DataFile, schema: Schema | None, *, pictures: bool = False
) -> Dataset:
    """Read a whole table: for training, or for the model of a `schema`."""
    table = reader.read()
    if schema is None:
        roles = roles_for_training(table, file.labels, pictures=pictures, types=file.types)
    else:
        roles = roles_for_model(table, schema, file.labels, labelled=True)
    converter = Converter(table, roles.types, Notation() if schema is None else schema.notation)
    return _dataset(table, roles, converter, schema, file.separator)


def stream_table(reader: TableReader, file: DataFile, schema: Schema) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time."""
    tables = arriving_batches(reader, file)
    first = next(tables)
    roles = roles_for_model(first, schema, None, labelled=False)
    converter = Converter(first, roles.types, schema.notation, reader.batches)
    tables = chain([first], tables)
    features = {feature.field.name for feature in roles.features}
    # Only a table with labels can have a row for each. Any other gets a prediction for every row.
    if roles.example_id and not first.is_arff and has_labels(first, schema, features):
        tables = drop_repeats(tables, roles)
    for table in tables:
        yield _dataset(table, roles, converter, schema, None)


def stream_with_known(reader: TableReader, file: DataFile, schema: Schema) -> Iterator[Dataset]:
    """Yield every row, in batches. y has the labels that the row gives, and NaN for the others."""
    tables = arriving_batches(reader, file)
    first = next(tables)
    roles = roles_for_model(first, schema, file.labels, labelled=False)
    converter = Converter(first, roles.types, schema.notation, reader.batches)
    features = {feature.field.name for feature in roles.features}
    columns, labels = known_columns(first, schema, file.labels, features)
    for table in chain([first], tables):
        known = known_values(table, columns, labels, schema, file.separator)
        data = _dataset(table, roles, converter, schema, None)
        yield replace(data, y=known, label_names=schema.label_names)


def arriving_batches(reader: TableReader, file: DataFile) -> Iterator[Table]:
    """Yield the batches of a file, or of each piece of standard input as it arrives."""
    for index, _ in enumerate(file.open_text().pieces()):
        if index > 0 and isinstance(reader, Sheet):
            yield from reader.batches(may_be_empty=True)
        else:
            yield from reader.batches()


def _dataset(
    table: Table, roles: Roles, converter: Converter, schema: Schema | None, separator: str | None
) -> Dataset:
    known_labels = [] if schema is None else schema.label_names
    y, label_names = label_values(table, roles.labels, separator, known_labels)
    num_rows = table.num_rows
    if roles.labels.names:
        table, y = merge_rows(table, roles, y)
    ids = roles.example_id
    return Dataset(
        **vars(read_features(table, roles, converter, schema)),
        y=y,
        label_names=label_names,
        weights=table.weights,
        label_source=roles.labels.source,
        rules=list(roles.labels.rules),
        ids=None if ids is None else table.texts(ids),
        num_merged_rows=num_rows - table.num_rows,
    )
