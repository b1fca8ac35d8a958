"""Gives every column of a table a role, so that none is dropped unnoticed."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from gspen.formats.arff.codes import is_coded
from gspen.formats.column_types import is_blank, is_text_when_alone
from gspen.formats.images import are_image_names
from gspen.formats.labels import LabelColumns, LabelSpec
from gspen.formats.roles.features import (
    Feature,
    model_features,
    no_features_error,
    training_features,
)
from gspen.formats.roles.given_types import TypesSpec, given_types
from gspen.formats.roles.keys import find_id, is_row_numbers
from gspen.formats.roles.labels import model_labels, reserved_for_labels, training_labels
from gspen.formats.schema import Schema
from gspen.formats.table import ColumnType, Field, Table

Content: TypeAlias = Literal["columns", "texts", "pictures"]


@dataclass(frozen=True)
class Roles:
    """What each column of a table is for.

    Attributes:
        labels: The columns of y.
        features: The columns of X.
        content: Whether X has columns, or is a list of the one feature's texts or pictures.
        id: The column that is copied to predictions, if there is one.
        ignored: The names of the columns that are not learned from, each with the reason.
    """

    labels: LabelColumns
    features: list[Feature]
    content: Content
    id: Field | None
    ignored: dict[str, str]

    @property
    def types(self) -> dict[Field, ColumnType]:
        """The type of each column that is a feature by itself, and not through indicators."""
        return {
            feature.field: feature.type for feature in self.features if feature.category is None
        }

    @property
    def example_id(self) -> Field | None:
        """The column that names each example: the id, or else that of the pictures."""
        return self.features[0].field if self.id is None and self.content == "pictures" else self.id


def roles_for_training(
    table: Table, spec: LabelSpec | None, *, pictures: bool, types: TypesSpec | None = None
) -> Roles:
    """Return the roles that the table itself, and the `labels` option, give its columns.

    Args:
        table: The whole training file.
        spec: The `labels` option.
        pictures: Whether a column of pictures' names stands for the pictures, or is text.
        types: The `types` option.
    """
    labels = training_labels(table, spec)
    roles = roles_beside(table, labels, pictures=pictures, types=types)
    if not roles.features:
        raise no_features_error(table, {*labels.names, *given_types(table, types, ())})
    return roles


def roles_beside(
    table: Table, labels: LabelColumns, *, pictures: bool, types: TypesSpec | None
) -> Roles:
    """Return the roles in a training file whose labels are chosen. There may be no feature."""
    given = given_types(table, types, labels.names)
    features = training_features(table, set(labels.names), given)
    content = _content(table, features, pictures)
    roles = _with_other_columns(table, labels, features, content)
    unwanted = {name: "as asked" for name in given if given[name] == "ignore"}
    return replace(roles, ignored=roles.ignored | unwanted)


def roles_for_model(
    table: Table, schema: Schema, spec: LabelSpec | None, *, labelled: bool
) -> Roles:
    """Return the roles that a model's schema gives the columns of a table or of its first batch.

    Unless `labelled`, the labels are neither needed nor read.
    """
    reserved = reserved_for_labels(table, schema, spec)
    features = model_features(table, schema, reserved)
    labels = LabelColumns([], "the model")
    if labelled:
        labels = model_labels(table, schema, spec, {feature.field.name for feature in features})
    content: Content = "columns"
    if schema.takes_list:
        content = "pictures" if schema.pictures else "texts"
    return _with_other_columns(table, labels, features, content)


def _content(table: Table, features: list[Feature], pictures: bool) -> Content:
    strings = [feature.field for feature in features if feature.type in ("category", "text")]
    candidates = [
        field for field in strings if pictures and not (table.is_arff or field.given_type)
    ]
    images = [field for field in candidates if are_image_names(table.texts(field))]
    if len(features) == len(images) == 1:
        return "pictures"
    if len(features) == 1 and is_text_when_alone(table, features[0].field, features[0].type):
        return "texts"
    if images:
        raise table.error(
            f"column {images[0].name!r} names pictures, which must be the only feature; remove it "
            "or the others, as --types NAME=ignore does, or use --encoder tfidf to read it as text"
        )
    return "columns"


def _with_other_columns(
    table: Table, labels: LabelColumns, features: list[Feature], content: Content
) -> Roles:
    """Return the roles, where a column that is neither label nor feature is the id or ignored."""
    used = {*labels.names, *(feature.field.name for feature in features)}
    id_field = find_id(table, used)
    ignored = {} if id_field is None else {id_field.name: "copied to predictions"}
    for field in table.fields:
        if field.name not in used and field is not id_field:
            ignored[field.name] = _reason_to_ignore(table, field)
    return Roles(labels, features, content, id_field, ignored)


def _reason_to_ignore(table: Table, field: Field) -> str:
    if is_row_numbers(table, field):
        return "row numbers"
    if table.is_arff and not is_coded(field):
        return f"{field.stored_type} column"
    if not table.is_arff and is_blank(table, field):
        return "empty"
    return "not a feature of the model"
