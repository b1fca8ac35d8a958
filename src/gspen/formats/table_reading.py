"""From the reader of a table to a data set: the roles of the columns, and then X and y."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from gspen.formats.conversion import Converter
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.feature_values import feature_values
from gspen.formats.label_values import label_values
from gspen.formats.notation import Notation
from gspen.formats.repeated_rows import drop_repeats, id_field, merge_rows
from gspen.formats.roles import Roles, has_labels, roles_for_model, roles_for_training
from gspen.formats.schema import Schema
from gspen.formats.table import Table, TableReader


def read_table(reader: TableReader, file: DataFile, *, pictures: bool) -> Dataset:
    """Read a training file."""
    table = reader.read()
    roles = roles_for_training(table, file.labels, pictures=pictures, types=file.types)
    converter = _converter(table, roles, Notation())
    return _dataset(table, roles, converter, None, file.separator)


def read_table_for_model(reader: TableReader, file: DataFile, schema: Schema) -> Dataset:
    """Read a model's features, its labels, and then any other labels of the file."""
    table = reader.read()
    roles = roles_for_model(table, schema, file.labels, labelled=True)
    converter = _converter(table, roles, schema.notation)
    return _dataset(table, roles, converter, schema, file.separator)


def stream_table(reader: TableReader, schema: Schema) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time."""
    tables = reader.batches()
    first = next(tables)
    roles = roles_for_model(first, schema, None, labelled=False)
    converter = _converter(first, roles, schema.notation, reader.batches)
    tables = chain([first], tables)
    features = {feature.field.name for feature in roles.features}
    # Only a table with labels can have a row for each. Any other gets a prediction for every row.
    if id_field(roles) and not first.is_arff and has_labels(first, schema, features):
        tables = drop_repeats(tables, roles)
    for table in tables:
        yield _dataset(table, roles, converter, schema, None)


def _converter(
    table: Table,
    roles: Roles,
    trained: Notation,
    batches: Callable[[], Iterable[Table]] | None = None,
) -> Converter:
    types = {feature.field: feature.type for feature in roles.features if feature.category is None}
    return Converter(table, types, trained, batches)


def _dataset(
    table: Table, roles: Roles, converter: Converter, schema: Schema | None, separator: str | None
) -> Dataset:
    known_labels = [] if schema is None else schema.label_names
    y, label_names = label_values(table, roles.labels, separator, known_labels)
    num_rows = table.num_rows
    if roles.labels.names:
        table, y = merge_rows(table, roles, y)
    ids = id_field(roles)
    return Dataset(
        X=feature_values(table, roles, converter, schema),
        y=y,
        label_names=label_names,
        feature_names=[feature.name for feature in roles.features],
        weights=table.weights,
        label_source=roles.labels.source,
        feature_columns=list(dict.fromkeys(feature.field.name for feature in roles.features)),
        ignored=roles.ignored,
        rules=list(roles.labels.rules),
        ids=None if ids is None else table.texts(ids),
        num_merged_rows=num_rows - table.num_rows,
    )
