"""Builds X from a table's features."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from gspen.errors import warn
from gspen.formats.arff import codes
from gspen.formats.arff.dates import date_column
from gspen.formats.column_types import infer_type, second_type
from gspen.formats.conversion import Converter
from gspen.formats.dataset import Features
from gspen.formats.frames import as_categorical, as_frame, frame_columns, read_frame
from gspen.formats.images import picture_paths
from gspen.formats.notation import is_error_cell
from gspen.formats.roles import Feature, Roles
from gspen.formats.roles.keys import find_keys
from gspen.formats.schema import Schema
from gspen.formats.table import ColumnType, Field, Table, folded

if TYPE_CHECKING:
    from pathlib import Path

    from pandas import DataFrame

FeatureValues: TypeAlias = "list[str] | list[Path] | codes.Numbers | DataFrame"


def read_features(
    table: Table, roles: Roles, converter: Converter, schema: Schema | None
) -> Features:
    """Return X, with the names of its columns and of the table's."""
    return Features(
        X=feature_values(table, roles, converter, schema) if roles.features else None,
        feature_names=[feature.name for feature in roles.features],
        feature_columns=list(dict.fromkeys(feature.field.name for feature in roles.features)),
        ignored=roles.ignored,
    )


def feature_values(
    table: Table, roles: Roles, converter: Converter, schema: Schema | None
) -> FeatureValues:
    """Return X: as the model of a `schema` takes it, or else as `gspen.read` gives it."""
    features = roles.features
    if roles.content == "texts":
        return ["" if is_error_cell(text) else text for text in table.texts(features[0].field)]
    if roles.content == "pictures":
        return picture_paths(table, features[0].field)
    if schema is not None and schema.types is None:
        matrix = _number_matrix(table, features, converter)
        names = [feature.field.name for feature in features]
        return fill_missing(table, matrix, schema.means, names)

    columns: dict[str, object] = dict.fromkeys(feature.name for feature in features)
    if coded := [feature for feature in features if _is_in_matrix(table, feature)]:
        matrix = _number_matrix(table, coded, converter)
        is_whole = len(coded) == len(features) and codes.find_first(matrix, np.isnan) is None
        if is_whole and schema is None:
            return matrix
        names = [feature.name for feature in coded]
        columns.update(zip(names, frame_columns(matrix), strict=True))
    for feature in features:
        if not _is_in_matrix(table, feature):
            columns[feature.name] = _column(table, feature, converter)
    if schema is not None:
        return as_frame(columns)
    return as_frame(columns, converter.notation, _settled_types(table, features, columns))


def fill_missing(
    table: Table, matrix: codes.Numbers, means: np.ndarray | None, names: list[str]
) -> codes.Numbers:
    """Replace each NaN in a table's features by the training data's mean, with a warning."""
    missing = codes.find_first(matrix, np.isnan)
    if missing is None:
        return matrix
    row, column = missing
    cause = f"column {names[column]!r} has a missing value, but had none in training"
    if means is None:
        raise table.error(f"{cause}; fill it in, or train the model again", row)
    warn(f"{table.source}: {cause}; its mean there stands in")
    if isinstance(matrix, np.ndarray):
        return np.where(np.isnan(matrix), means, matrix)
    values = np.where(np.isnan(matrix.data), means[matrix.indices], matrix.data)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _is_in_matrix(table: Table, feature: Feature) -> bool:
    """Return whether the feature is a number that lies in an ARFF table's matrix."""
    return table.is_arff and feature.type == "number" and codes.is_coded(feature.field)


def _number_matrix(table: Table, features: list[Feature], converter: Converter) -> codes.Numbers:
    if all(_is_in_matrix(table, feature) for feature in features):
        sources = [(feature.field, feature.category) for feature in features]
        return codes.feature_matrix(table, sources)
    return np.column_stack([_numbers(table, feature, converter) for feature in features])


def _settled_types(
    table: Table, features: list[Feature], columns: dict[str, object]
) -> dict[str, ColumnType]:
    """Return the types that `fit` must keep: all but those of keys, and of two readings."""
    read = read_frame(as_frame(columns), "X")
    keys = find_keys(read)
    return {
        feature.name: feature.type
        for feature, field in zip(features, read.fields, strict=True)
        if feature.field.given_type
        or (feature.name not in keys and _has_one_reading(table, feature, read, field))
    }


def _has_one_reading(table: Table, feature: Feature, read: Table, field: Field) -> bool:
    return (
        _is_in_matrix(table, feature)
        or second_type(read, field, feature.type) is None
        or infer_type(read, field) != feature.type
    )


def _column(table: Table, feature: Feature, converter: Converter) -> object:
    field = feature.field
    if feature.type == "number":
        return _numbers(table, feature, converter)
    if feature.type == "date":
        has_pattern = table.is_arff and field.stored_type == "date"
        return date_column(table, field) if has_pattern else converter.dates(table, field)
    cells = [None if is_error_cell(text) else text.strip() or None for text in table.texts(field)]
    is_categorical = (field.given_type or field.stored_type) == feature.type == "category"
    return as_categorical(cells) if is_categorical else cells


def _numbers(table: Table, feature: Feature, converter: Converter) -> np.ndarray:
    if feature.category is None:
        return converter.numbers(table, feature.field)
    return _indicator(table.texts(feature.field), feature.category)


def _indicator(texts: list[str], category: str) -> np.ndarray:
    """Return 1 where a text is the category, NaN where it is missing, and otherwise 0."""
    wanted = folded(category)
    values = [np.nan if text in ("", "?") else text == wanted for text in map(folded, texts)]
    return np.array(values, float)
