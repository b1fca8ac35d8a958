"""Which columns of a table are its features, and the type that each is read as."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gspen.errors import InputError, warn
from gspen.formats.arff.codes import category_code, check_coded, is_coded
from gspen.formats.arff.dates import python_pattern
from gspen.formats.column_types import infer_type, is_blank
from gspen.formats.notation import parse_number
from gspen.formats.roles.given_types import GivenTypes
from gspen.formats.roles.keys import free_fields, is_id_name, is_named_key
from gspen.formats.schema import Schema
from gspen.formats.table import ColumnType, Field, Table, excerpts


class Feature(NamedTuple):
    """A column of X.

    Attributes:
        name: Its name in X.
        field: The table's column that it is made from.
        type: What that column is read as.
        category: For an indicator such as `colour=red`, the value at which it is 1.
    """

    name: str
    field: Field
    type: ColumnType
    category: str | None = None


def training_features(table: Table, labels: Collection[str], types: GivenTypes) -> list[Feature]:
    """Return the features of a training file, whose label columns are given."""
    free = {field.name for field in free_fields(table, labels)}
    features = []
    for field in table.fields:
        given = types.get(field.name)
        if given == "ignore" or field.name in labels:
            continue
        if given is not None:
            features.append(_given_feature(table, replace(field, given_type=given), given))
        elif table.is_arff and is_coded(field):
            features += [] if _is_numeric_id(table, field) else _coded_features(field)
        elif field.name in free and _is_readable(field) and not is_blank(table, field):
            features.append(Feature(field.name, field, infer_type(table, field)))
    _check_distinct(table, features)
    return features


def no_features_error(table: Table, taken: Collection[str]) -> InputError:
    """Return the error for a table whose columns, other than those `taken`, give no feature."""
    candidates = [field for field in free_fields(table, ()) if field.name not in taken]
    if candidates and _is_readable(candidates[0]) and is_blank(table, candidates[0]):
        return table.error(f"every text in column {candidates[0].name!r} is empty")
    return table.error("there is no column of texts or other features beside the labels")


def model_features(table: Table, schema: Schema, reserved: Collection[str]) -> list[Feature]:
    """Return the model's features. Those that go by position skip the `reserved` columns."""
    if schema.num_features is None:
        field = _text_column(table, schema, reserved)
        if table.is_arff and field.stored_type != "string":
            raise table.error(f"the model takes texts, but {field.name!r} is no string attribute")
        return [Feature(field.name, field, "text")]
    if schema.feature_names is None:
        return _features_by_position(table, schema.num_features, reserved)

    types = schema.types or ["number"] * len(schema.feature_names)
    features = [
        _feature_by_name(table, name, column_type)
        for name, column_type in zip(schema.feature_names, types, strict=True)
    ]
    if table.is_arff:
        for feature in features:
            _check_attribute(table, feature)
        _warn_of_unseen_categories(table, features)
    return features


def _feature_by_name(table: Table, name: str, column_type: ColumnType) -> Feature:
    """Find a model's feature: a column of that name, or the column of an indicator."""
    if field := table.find(name):
        return Feature(name, field, column_type)
    # Both the column's name and the value may hold an `=`.
    signs = [index for index, character in enumerate(name) if character == "="]
    for index in reversed(signs if column_type == "number" else []):
        if field := table.find(name[:index]):
            return Feature(name, field, column_type, category=name[index + 1 :])
    names = excerpts(table.names)
    raise table.error(
        f"there is no column for the model's feature {name!r}; the header has {names}"
    )


def _features_by_position(table: Table, count: int, reserved: Collection[str]) -> list[Feature]:
    if table.is_arff:
        fields = [field for field in table.fields if is_coded(field) and field.name not in reserved]
        features = [feature for field in fields for feature in _coded_features(field)]
        if len(features) == count + 1:
            features = [feature for feature in features if not is_id_name(feature.name)]
        _check_distinct(table, features)
    else:
        features = [Feature(field.name, field, "number") for field in free_fields(table, reserved)]
    if len(features) != count:
        raise table.error(
            f"the model takes {count} features by position, as it has no names for them, but the "
            f"columns that are not labels give {len(features)}"
        )
    return features


def _text_column(table: Table, schema: Schema, reserved: Collection[str]) -> Field:
    """Return the column of a model's texts: that of training, `text`, or the only candidate."""
    if schema.feature_names is not None:
        return _feature_by_name(table, schema.feature_names[0], "text").field
    fields = free_fields(table, reserved)
    if table.is_arff:
        fields = [field for field in fields if field.stored_type == "string"]
    if (field := table.find("text")) and (field in fields or not table.is_arff):
        return field
    if len(fields) == 1 and _may_hold_texts(table, fields[0]):
        return fields[0]
    raise table.error(
        f"cannot tell which of {excerpts(table.names)} holds the texts; name it 'text'"
    )


def _may_hold_texts(table: Table, field: Field) -> bool:
    return is_blank(table, field) or infer_type(table, field) in ("category", "text")


def _coded_features(field: Field) -> list[Feature]:
    """Return a numeric or {0,1} attribute's feature, or one per value of any other nominal."""
    if all(parse_number(value) in (0, 1) for value in field.categories):
        return [Feature(field.name, field, "number")]
    return [Feature(f"{field.name}={value}", field, "number", value) for value in field.categories]


def _is_numeric_id(table: Table, field: Field) -> bool:
    """Return whether an ARFF attribute is the rows' id. A count of the word "id" has repeats."""
    if field.stored_type != "number":
        return False
    if is_id_name(field.name):
        return len(set(table.texts(field))) == table.num_rows
    return is_named_key(table, field)


def _is_readable(field: Field) -> bool:
    """Return False for ARFF's bags of rows, and for its dates that count weeks or eras."""
    return field.stored_type != "relational" and python_pattern(field.date_pattern) is not None


def _given_feature(table: Table, field: Field, column_type: ColumnType) -> Feature:
    if field.stored_type == "relational":
        raise table.error(f"column {field.name!r} is relational, so its type can only be ignore")
    return Feature(field.name, field, column_type)


def _check_distinct(table: Table, features: list[Feature]) -> None:
    for name, count in Counter(feature.name for feature in features).items():
        if count > 1:
            raise table.error(f"two columns give a feature named {name!r}; rename one")


def _check_attribute(table: Table, feature: Feature) -> None:
    """Refuse an ARFF attribute that cannot give a model's feature. Strings may spell numbers."""
    field = feature.field
    if feature.type != "number" or (field.stored_type == "string" and feature.category is None):
        return
    check_coded(table, field, "feature")
    is_numeric = field.stored_type == "number"
    if is_numeric and feature.category is not None and parse_number(feature.category) is None:
        raise table.error(
            f"column {field.name!r} is numeric; the model knows it as {feature.category!r}"
        )


def _warn_of_unseen_categories(table: Table, features: list[Feature]) -> None:
    seen_codes = defaultdict(set)
    for feature in features:
        if feature.category is not None:
            seen_codes[feature.field.name].add(category_code(feature.field, feature.category))
    for name, codes in seen_codes.items():
        categories = table.by_name[name].categories
        if unseen := [value for code, value in enumerate(categories) if code not in codes]:
            warn(
                f"{table.source}: column {name!r} declares {unseen}, which the model never saw; "
                "such a value counts as none of those it knows"
            )
