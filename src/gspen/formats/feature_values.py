"""Builds X from a table's features."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from gspen.errors import warn
from gspen.formats.arff import codes
from gspen.formats.arff.dates import date_column
from gspen.formats.conversion import Converter
from gspen.formats.frames import as_frame, frame_columns
from gspen.formats.images import picture_paths
from gspen.formats.roles import Feature, Roles
from gspen.formats.schema import Schema
from gspen.formats.table import Table, folded

if TYPE_CHECKING:
    from pathlib import Path

    from pandas import DataFrame

FeatureValues: TypeAlias = "list[str] | list[Path] | codes.Numbers | DataFrame"


def feature_values(
    table: Table, roles: Roles, converter: Converter, schema: Schema | None
) -> FeatureValues:
    """Return X: as the model of a `schema` takes it, or else as `gspen.read` gives it."""
    features = roles.features
    if roles.content == "texts":
        return table.texts(features[0].field)
    if roles.content == "pictures":
        return picture_paths(table, features[0].field)
    if schema is not None and schema.types is None:
        matrix = _number_matrix(table, features, converter)
        names = [feature.field.name for feature in features]
        return fill_missing(table, matrix, schema.means, names)
    if table.is_arff:
        return _arff_values(table, features, converter, as_matrix=schema is None)
    columns = {feature.name: _column(table, feature, converter) for feature in features}
    return as_frame(columns, converter.notation if schema is None else None)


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


def _number_matrix(table: Table, features: list[Feature], converter: Converter) -> codes.Numbers:
    if table.is_arff:
        sources = [(feature.field, feature.category) for feature in features]
        return codes.feature_matrix(table, sources)
    return np.column_stack([_numbers(table, feature, converter) for feature in features])


def _arff_values(
    table: Table, features: list[Feature], converter: Converter, *, as_matrix: bool
) -> FeatureValues:
    """Return a data frame or, with `as_matrix`, a matrix if all are numbers and none is missing."""
    numbers = [feature for feature in features if feature.type == "number"]
    others = [feature for feature in features if feature.type != "number"]
    columns: dict[str, object] = {}
    if numbers or not others:
        matrix = _number_matrix(table, numbers, converter)
        if as_matrix and not others and codes.find_first(matrix, np.isnan) is None:
            return matrix
        names = [feature.name for feature in numbers]
        columns.update(zip(names, frame_columns(matrix), strict=True))
    for feature in others:
        if feature.type == "date":
            columns[feature.name] = date_column(table, feature.field)
        else:
            columns[feature.name] = [text or None for text in table.texts(feature.field)]
    return as_frame(columns)


def _column(table: Table, feature: Feature, converter: Converter) -> np.ndarray | list[str | None]:
    if feature.type == "number":
        return _numbers(table, feature, converter)
    if feature.type == "date":
        return converter.dates(table, feature.field)
    return [text.strip() or None for text in table.texts(feature.field)]


def _numbers(table: Table, feature: Feature, converter: Converter) -> np.ndarray:
    if feature.category is None:
        return converter.numbers(table, feature.field)
    return _indicator(table.texts(feature.field), feature.category)


def _indicator(texts: list[str], category: str) -> np.ndarray:
    """Return 1 where a text is the category, NaN where it is missing, and otherwise 0."""
    wanted = folded(category)
    values = [np.nan if text in ("", "?") else text == wanted for text in map(folded, texts)]
    return np.array(values, float)
