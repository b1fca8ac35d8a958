"""Chooses the preprocessor that suits the X of training, and fits it."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer

from gspen.base.inputs import as_features, column_names, in_order
from gspen.base.preprocessor import (
    MatrixPreprocessor,
    PassthroughPreprocessor,
    PicturePreprocessor,
    RowPreprocessor,
    TablePreprocessor,
    TextPreprocessor,
    as_two_dimensional,
    fill_missing_texts,
)
from gspen.encoders.columns import Columns
from gspen.encoders.images import DEFAULT_ENCODER, Pictures, as_paths
from gspen.encoders.statistics import typical_values
from gspen.encoders.text import as_texts
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError, warn
from gspen.formats.column_types import infer_type, infer_types, is_text_when_alone, second_type
from gspen.formats.conversion import Converter
from gspen.formats.frames import check_scalar_cells, is_frame, is_mixed, notation_of, read_frame
from gspen.formats.roles.keys import find_keys
from gspen.matrices import Matrix, is_sparse, take
from gspen.runtime import Runtime
from gspen.stacking.sklearn_base import reads_columns, reads_text

if TYPE_CHECKING:
    from pandas import DataFrame


def fit_preprocessor(
    X: Any,
    encoder: str | os.PathLike[str] | None,
    base: BaseEstimator | None,
    runtime: Runtime,
    labels: np.ndarray | None = None,
) -> tuple[RowPreprocessor, Matrix]:
    """Return the preprocessor, and the features of X. The user's `base` may get X as it is.

    `labels`, of 0, 1 and unknown, help to tell a table's codes from its quantities.
    """
    X = _without_keys(X, base)
    names = column_names(X)
    base_reads_x = base is not None and encoder is None
    if base_reads_x and hasattr(X, "columns") and reads_columns(base):
        return PassthroughPreprocessor(names=names, num_columns=X.shape[1]), X

    texts = as_texts(fill_missing_texts(X), "X")
    base_reads_text = base_reads_x and reads_text(base)
    paths = None if encoder == "tfidf" or base_reads_text else as_paths(X, texts)
    if paths:
        pictures = Pictures.named(os.fspath(encoder or DEFAULT_ENCODER), runtime.device)
        features = pictures.transform(paths, runtime, training=True)
        return PicturePreprocessor(names=names, encoder=pictures), features
    if texts and base_reads_text:
        return PassthroughPreprocessor(names=names), texts
    if texts and (encoder is not None or base_reads_x or not _is_typed_column(X)):
        text_encoder, features = fit_text_encoder(texts, encoder, runtime)
        return TextPreprocessor(names=names, encoder=text_encoder), features
    if not base_reads_x and (is_mixed(X) or _has_codes(X)):
        return _fit_table(X, encoder, runtime, labels)

    if encoder is not None:
        raise InputError(f"encoder={encoder!r} is for texts or pictures, but X has neither")
    if base is not None:
        X = as_two_dimensional(X, "X")
        return PassthroughPreprocessor(names=names, num_columns=X.shape[1]), X
    return _fit_matrix(X)


def _without_keys(X: Any, base: BaseEstimator | None) -> Any:
    """Return a data frame without the columns that only identify a row; or else X."""
    names = column_names(X)
    if not is_frame(X) or not X.size or names is None:
        return X
    keys = set(find_keys(read_frame(X, "X")))
    if base is not None:
        keys -= _columns_picked_by(base, names)
    return in_order(X, "X", [name for name in names if name not in keys], keep_others=False)


def _columns_picked_by(base: BaseEstimator, names: list[str]) -> set[str]:
    """Return the columns that the base's `ColumnTransformer` needs: all, if it goes by position."""
    picked = set()
    for step in base.get_params().values():
        for _, _, columns in step.transformers if isinstance(step, ColumnTransformer) else ():
            if callable(columns):
                continue
            listed = np.ravel(columns).tolist()
            picked |= set(listed if all(isinstance(item, str) for item in listed) else names)
    return picked


def _is_typed_column(X: object) -> bool:
    """Return whether X is a data frame whose one column of strings is numbers, dates or codes."""
    if not is_frame(X):
        return False
    table = read_frame(X, "X")
    (field,) = table.fields
    return not is_text_when_alone(table, field, infer_type(table, field))


def _has_codes(X: object) -> bool:
    """Return whether X is a data frame of named numbers, some of which may be codes."""
    if not is_frame(X) or not X.size or column_names(X) is None:
        return False
    table = read_frame(X, "X")
    return any(
        infer_type(table, field) != "number" or second_type(table, field, "number") is not None
        for field in table.fields
    )


def _fit_table(
    frame: "DataFrame",
    encoder: str | os.PathLike[str] | None,
    runtime: Runtime,
    labels: np.ndarray | None,
) -> tuple[TablePreprocessor, Matrix]:
    names = column_names(frame)
    table = read_frame(in_order(frame, "X", names, keep_others=False), "X")
    check_scalar_cells(table)
    file_notation = notation_of(frame)
    converter = Converter(table, infer_types(table), file_notation)
    if labels is not None and len(labels) != table.num_rows:
        labels = None  # The fault is reported when the examples are built.
    columns, features = Columns.fit(table, converter, encoder, runtime, labels)
    # A frame that was read from a CSV file has numbers already, and only the file had a notation.
    notation = file_notation if file_notation.delimiter else converter.notation
    preprocessor = TablePreprocessor(
        names=names, num_columns=len(table.fields), encoder=columns, notation=notation
    )
    return preprocessor, features


def _fit_matrix(X: object) -> tuple[MatrixPreprocessor, Matrix]:
    features = as_features(X, "X")
    _warn_of_lost_digits(X, features)
    preprocessor = MatrixPreprocessor(
        names=column_names(X),
        num_columns=features.shape[1],
        means=typical_values(features),
        notation=notation_of(X),
    )
    return preprocessor, features


def _warn_of_lost_digits(X: object, features: Matrix) -> None:
    """Warn of a column that varies in X, but is all but constant in float32."""
    if is_sparse(features) or len(features) < 2:
        return
    low, high = features.min(0), features.max(0)
    is_constant = high <= low + 4 * np.spacing(np.abs(low))
    for column in np.flatnonzero(is_constant):
        given = np.asarray(take(as_two_dimensional(X, "X"), column, axis=1), float)
        if np.ptp(given):
            warn(
                f"X's column {column} varies by {np.ptp(given):g} around {given[0]:g}, which "
                "float32 cannot resolve; subtract its mean"
            )
