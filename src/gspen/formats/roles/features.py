"""Which columns of a table are its features, and the type that each is read as."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from gspen.errors import InputError, warn
from gspen.formats.arff.codes import category_code, check_coded, is_coded
from gspen.formats.arff.dates import python_pattern
from gspen.formats.column_types import infer_type, is_blank
from gspen.formats.notation import parse_number
from gspen.formats.roles.keys import free_fields, is_id_name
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


def training_features(table: Table, labels: Collection[str]) -> list[Feature]:
    """Return the features of a training file, whose label columns are given."""
    if table.is_arff:
        features = _coded_features(table, labels)
        features += _string_and_date_features(table, labels)
        _check_distinct(table, features)
        return features

    fields = free_fields(table, labels)
    if not fields:
        raise table.error("there is no column of texts or other features beside the labels")
    filled = [field for field in fields if not is_blank(table, field)]
    if not filled:
        raise table.error(f"every text in column {fields[0].name!r} is empty")
    return [Feature(field.name, field, infer_type(table, field)) for field in filled]


def model_features(table: Table, schema: Schema, reserved: Collection[str]) -> list[Feature]:
    """Return the model's features. Those that go by position skip the `reserved` columns."""
    if schema.num_features is None:
        field = _text_attribute(table, schema) if table.is_arff else None
        field = field or _text_column(table, schema, reserved)
        return [Feature(field.name, field, "text")]
    if schema.feature_names is None:
        return _features_by_position(table, schema.num_features, reserved)

    types = schema.types or ["number"] * len(schema.feature_names)
    features = [
        _feature_by_name(table, name, column_type, "features")
        for name, column_type in zip(schema.feature_names, types, strict=True)
    ]
    if table.is_arff:
        features = [_checked_attribute(table, schema, feature) for feature in features]
        _warn_of_unseen_categories(table, features)
    return features


def _feature_by_name(table: Table, name: str, column_type: ColumnType, role: str) -> Feature:
    """Find a model's feature: a column of that name, or the column of an indicator."""
    if field := table.find(name):
        return Feature(name, field, column_type)
    # Both the column's name and the value may hold an `=`.
    signs = [index for index, character in enumerate(name) if character == "="]
    for index in reversed(signs if column_type == "number" else []):
        if field := table.find(name[:index]):
            return Feature(name, field, column_type, category=name[index + 1 :])
    raise _absent_feature(table, name, role)


def _absent_feature(table: Table, name: str, role: str) -> InputError:
    if table.is_arff:
        return table.error(f"there is no column for the model's feature {name!r}")
    return table.error(
        f"there is no column {name!r} for the model's {role}; the header has "
        f"{excerpts(table.names)}"
    )


def _features_by_position(table: Table, count: int, reserved: Collection[str]) -> list[Feature]:
    if table.is_arff:
        features = _coded_features(table, reserved)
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
        return _feature_by_name(table, schema.feature_names[0], "text", "texts").field
    if field := table.find("text"):
        return field
    fields = free_fields(table, reserved)
    if len(fields) == 1 and _may_hold_texts(table, fields[0]):
        return fields[0]
    raise table.error(
        f"cannot tell which of {excerpts(table.names)} holds the texts; name it 'text'"
    )


def _may_hold_texts(table: Table, field: Field) -> bool:
    return is_blank(table, field) or infer_type(table, field) in ("category", "text")


def _text_attribute(table: Table, schema: Schema) -> Field:
    """Return the string attribute of an ARFF file that holds a model's texts."""
    if schema.pictures:
        raise table.error("the model takes pictures, which are listed in a CSV file")
    fields = (field for field in table.fields if field.stored_type == "string")
    strings = [field.name for field in fields if not is_id_name(field.name)]
    names = schema.feature_names or strings
    if len(names) != 1 or names[0] not in strings:
        wanted = f"named {names[0]!r}" if schema.feature_names else "and no more"
        raise table.error(f"the model takes texts, so it needs a string attribute {wanted}")
    return table.by_name[names[0]]


def _coded_features(table: Table, labels: Collection[str]) -> list[Feature]:
    """Return a feature per numeric or {0,1} attribute, and one per value of any other nominal."""
    features = []
    for field in table.fields:
        if not is_coded(field) or field.name in labels:
            continue
        if all(parse_number(value) in (0, 1) for value in field.categories):
            features.append(Feature(field.name, field, "number"))
        else:
            for value in field.categories:
                features.append(Feature(f"{field.name}={value}", field, "number", value))
    return features


def _string_and_date_features(table: Table, labels: Collection[str]) -> list[Feature]:
    """Return an ARFF file's strings and dates. Strings go into X as they are, for `fit` to type."""
    return [
        Feature(field.name, field, "date" if field.stored_type == "date" else "text")
        for field in table.fields
        if field.name not in labels and _is_informative(table, field)
    ]


def _is_informative(table: Table, field: Field) -> bool:
    """Return whether it is a date or a string that can be learned from, as a row's key cannot."""
    if field.stored_type not in ("string", "date") or is_id_name(field.name):
        return False
    texts = list(filter(None, table.texts(field)))
    if not texts:
        return False
    if field.stored_type == "date":
        return python_pattern(field.date_pattern) is not None
    has_repeats = len(set(texts)) < len(texts)
    return has_repeats or any(" " in text or not text.isascii() for text in texts)


def _check_distinct(table: Table, features: list[Feature]) -> None:
    for name, count in Counter(feature.name for feature in features).items():
        if count > 1:
            raise table.error(f"two columns give a feature named {name!r}; rename one")


def _checked_attribute(table: Table, schema: Schema, feature: Feature) -> Feature:
    """Return a model's feature as an ARFF attribute can give it."""
    field = feature.field
    if feature.type != "number":
        return feature
    if schema.types and field.stored_type == "string" and feature.category is None:
        return feature._replace(type="text")  # They may spell numbers, which the model then reads.
    check_coded(table, field, "feature")
    is_numeric = field.stored_type == "number"
    if is_numeric and feature.category is not None and parse_number(feature.category) is None:
        raise table.error(
            f"column {field.name!r} is numeric; the model knows it as {feature.category!r}"
        )
    return feature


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
