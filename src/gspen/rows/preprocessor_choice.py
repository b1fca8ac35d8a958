"""Chooses the preprocessor that suits the X of training, and fits it."""

import os
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gspen.base.inputs import as_features, column_names, in_order
from gspen.encoders.columns import Columns, is_mixed
from gspen.encoders.images import DEFAULT_ENCODER, Pictures, as_paths
from gspen.encoders.text import as_texts
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError, warn
from gspen.formats.dataset import NOTATION
from gspen.formats.notation import Notation
from gspen.matrices import Floats, Matrix, is_sparse, take
from gspen.rows.preprocessor import (
    MatrixPreprocessor,
    PassthroughPreprocessor,
    PicturePreprocessor,
    RowPreprocessor,
    TablePreprocessor,
    TextPreprocessor,
    as_table,
    fill_missing_texts,
)
from gspen.runtime import Runtime
from gspen.stacking.sklearn_base import reads_columns, reads_text


def fit_preprocessor(
    X: Any, encoder: str | os.PathLike[str] | None, base: BaseEstimator | None, runtime: Runtime
) -> tuple[RowPreprocessor, Matrix]:
    """Return the preprocessor, and the features of X. The user's `base` may get X as it is."""
    names = column_names(X)
    base_reads_x = base is not None and encoder is None
    if base_reads_x and hasattr(X, "columns") and reads_columns(base):
        return PassthroughPreprocessor(names=names, num_columns=X.shape[1]), X

    texts = as_texts(fill_missing_texts(X), "X")
    base_reads_text = base_reads_x and reads_text(base)
    if encoder != "tfidf" and not base_reads_text and (paths := as_paths(X, texts)):
        pictures = Pictures.named(os.fspath(encoder or DEFAULT_ENCODER), runtime.device)
        features = pictures.transform(paths, runtime, training=True)
        return PicturePreprocessor(names=names, encoder=pictures), features
    if texts and base_reads_text:
        return PassthroughPreprocessor(names=names), texts
    if texts:
        text_encoder, features = fit_text_encoder(texts, encoder, runtime)
        return TextPreprocessor(names=names, encoder=text_encoder), features

    notation = Notation(*getattr(X, "attrs", {}).get(NOTATION, ()))
    if is_mixed(X) and not base_reads_x:
        names = [name for name in names or () if name.lower() != "id"] or names
        frame = in_order(X, "X", names, keep_others=False)
        columns, features = Columns.fit(frame, encoder, runtime)
        shape = {"names": names, "num_columns": frame.shape[1]}
        return TablePreprocessor(**shape, encoder=columns, notation=notation), features
    if encoder is not None:
        raise InputError(f"encoder={encoder!r} is for texts or pictures, but X has neither")
    if base is not None:
        table = as_table(X, "X")
        return PassthroughPreprocessor(names=names, num_columns=table.shape[1]), table
    features = as_features(X, "X")
    _warn_of_lost_digits(X, features)
    shape = {"names": names, "num_columns": features.shape[1]}
    return MatrixPreprocessor(**shape, means=_means(features), notation=notation), features


def _means(features: Matrix) -> Floats:
    if is_sparse(features):
        sums = np.bincount(features.indices, features.data, features.shape[1])
    else:
        sums = features.sum(0, dtype=float)
    return (sums / max(features.shape[0], 1)).astype(np.float32)


def _warn_of_lost_digits(X: object, features: Matrix) -> None:
    if is_sparse(features) or len(features) < 2:
        return
    low, high = features.min(0), features.max(0)
    for column in np.flatnonzero(high <= low + 4 * np.spacing(np.abs(low))):
        given = np.asarray(take(as_table(X, "X"), column, axis=1), float)
        if np.ptp(given):
            warn(
                f"X's column {column} varies by {np.ptp(given):g} around {given[0]:g}, which "
                "float32 cannot resolve; subtract its mean"
            )
