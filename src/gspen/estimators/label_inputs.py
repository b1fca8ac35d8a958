"""The classifier's door: features or texts, labels and rules, matched to those of training."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.decoding.rules import Rules
from gspen.encoders.columns import Columns, is_mixed
from gspen.encoders.images import DEFAULT_ENCODER, Pictures, as_paths
from gspen.encoders.text import TextEncoder, as_texts, fit_text_encoder, restore_text_encoder
from gspen.errors import InputError
from gspen.estimators.base import take_arrays
from gspen.estimators.inputs import as_features, as_label_sets, as_weights, column_names, in_order
from gspen.formats import Expected, read_rules
from gspen.formats.dataset import NOTATION, as_frame
from gspen.formats.matrices import columns_of, without_gaps
from gspen.formats.notation import Notation
from gspen.matrices import taken
from gspen.regions import UNKNOWN


@dataclass(frozen=True)
class Reader:
    """Turns an X into features, as the X of training was."""

    width: int | None  # None for texts
    names: list[str] | None
    texts: TextEncoder | None = None
    untouched: bool = False  # The caller's own classifier gets X as it was given.
    columns: Columns | None = None  # For a data frame with more than numbers, or with gaps.
    usual: np.ndarray | None = None  # For a matrix: each feature's mean, which fills later gaps.
    notation: Notation = field(default_factory=Notation)

    @classmethod
    def fitted(
        cls, X: Any, encoder: Any, base: Any, device: str, verbose: bool
    ) -> tuple[Self, Any]:
        from gspen.scorers.foreign import reads_columns, reads_text  # It imports scikit-learn.

        names, own = column_names(X), base is not None and encoder is None
        as_table = own and hasattr(X, "columns") and reads_columns(base)
        notation = Notation(*getattr(X, "attrs", {}).get(NOTATION, ()))
        texts = None if as_table else as_texts(_blanked(X), "X")
        takes_names = encoder == "tfidf" or (own and reads_text(base))
        if not (as_table or takes_names) and (paths := as_paths(X, texts)):
            pictures = Pictures.named(os.fspath(encoder or DEFAULT_ENCODER), device)
            return cls(None, names, pictures), pictures(paths, training=True, verbose=verbose)
        if not texts and not own and is_mixed(X):
            frame = in_order(X, "X", None, keep_others=False)
            if names and (kept := [name for name in names if name.lower() != "id"]):
                frame, names = in_order(X, "X", kept, keep_others=False), kept
            columns, features = Columns.fit(frame, encoder, device)
            return cls(frame.shape[1], names, columns=columns, notation=notation), features
        if not texts:
            if encoder is not None:
                raise InputError(f"encoder={encoder!r} is for texts or pictures, but X has neither")
            if base is not None:
                features = _as_given(X, "X")
                return cls(features.shape[1], names, untouched=True), features
            features = as_features(X, "X")
            _warn_of_lost_digits(X, features)
            usual = _means(features)
            return cls(features.shape[1], names, usual=usual, notation=notation), features
        if own and reads_text(base):
            return cls(None, names, untouched=True), texts
        encode, features = fit_text_encoder(texts, encoder, device)
        return cls(None, names, encode), features

    @classmethod
    def restore(cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], device: str) -> Self:
        own = take_arrays(arrays, "texts.")
        texts = saved["texts"] and restore_text_encoder(saved["texts"], own, device)
        own = take_arrays(arrays, "columns.")
        columns = Columns.restore(saved["columns"], own, device) if "columns" in saved else None
        usual = take_arrays(arrays, "features.").get("usual")
        if usual is not None and usual.shape != (saved["width"],):
            raise ValueError("it has not one mean for each feature")
        notation = Notation(*saved.get("notation", ()))
        if not all(isinstance(habit, str | None) for habit in notation):
            raise ValueError("its notation of numbers and dates is not text")
        return cls(saved["width"], saved["names"], texts, False, columns, usual, notation)

    def describe(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        saved: dict[str, Any] = {"width": self.width, "names": self.names, "texts": None}
        for key, encoder in (("texts", self.texts), ("columns", self.columns)):
            if encoder is not None:
                saved[key], own = encoder.describe()
                arrays.update({f"{key}.{name}": array for name, array in own.items()})
        if self.usual is not None:
            arrays["features.usual"] = self.usual
        return saved | {"notation": list(self.notation)}

    def expected(self, label_names: list[str], labels_named: bool = True) -> Expected:
        """What a file must give."""
        names, kinds = self.names, None
        if self.columns is not None:
            found = self.columns.columns
            names = [column.name for column in found]
            kinds = ["text" if column.kind == "category" else column.kind for column in found]
        pictures = isinstance(self.texts, Pictures)
        return Expected(
            names, self.width, label_names, labels_named, kinds, self.usual, self.notation, pictures
        )

    def __call__(self, X: Any, name: str, verbose: bool = False) -> Any:
        if isinstance(self.texts, Pictures):
            X = in_order(X, name, self.names, keep_others=False)
            if (paths := as_paths(X, None) or as_texts(X, name)) is None:
                raise InputError(f"{name} must be a list of pictures' paths, as in training")
            return self.texts(paths, verbose=verbose)
        if self.width is None:
            X = _blanked(in_order(X, name, self.names, keep_others=False))
            if (texts := as_texts(X, name)) is None:
                raise InputError(f"{name} must be a list of texts, as in training")
            return texts if self.texts is None else self.texts(texts)
        if self.columns is not None:
            own = [column.name for column in self.columns.columns]
            names = own if self.names or {*own} <= {*(column_names(X) or ())} else None
            table = _as_given(in_order(X, name, names, keep_others=False), name, object)
            return self.columns(_framed(self._checked(table, name)), name)
        if self.untouched:
            table = _as_given(in_order(X, name, self.names, keep_others=False), name)
            return self._checked(table, name)
        if self.usual is None or not is_mixed(X):
            return self._checked(as_features(X, name, self.names), name)
        features = self._checked(as_features(X, name, self.names, gaps=True), name)
        names = self.names or list(map(str, X.columns))
        return without_gaps(features, self.usual, names, lambda cause: f"{name}: {cause}")

    def _checked(self, features: Any, name: str) -> Any:
        if features.shape[1] != self.width:
            raise InputError(
                f"{name} has {features.shape[1]} features, but MultiLabelClassifier is expecting "
                f"{self.width} features as input"
            )
        return features


def _means(features: Any) -> NDArray[np.float32]:
    if sparse.issparse(features):
        sums = np.bincount(features.indices, features.data, features.shape[1])
    else:
        sums = features.sum(0, dtype=float)
    return (sums / max(features.shape[0], 1)).astype(np.float32)


def _blanked(X: Any) -> Any:
    """A data frame of one column of texts, with an empty one for each that is missing."""
    if is_mixed(X) and X.shape[1] == 1 and any(isinstance(x, str) for x in X.iloc[:, 0]):
        return X.astype(object).where(X.notna(), "")
    return X


def _framed(table: Any) -> Any:
    if hasattr(table, "iloc"):
        return table
    if sparse.issparse(table):
        return as_frame({str(at): column for at, column in enumerate(columns_of(table))})
    return as_frame({str(at): column for at, column in enumerate(table.T)}).infer_objects()


def _warn_of_lost_digits(X: Any, features: Any) -> None:
    if sparse.issparse(features) or len(features) < 2:
        return
    low, high = features.min(0), features.max(0)
    for column in np.flatnonzero(high <= low + 4 * np.spacing(np.abs(low))):
        if np.ptp(given := np.asarray(taken(_as_given(X, "X"), column, axis=1), float)):
            warnings.warn(
                f"X's column {column} varies by {np.ptp(given):g} around {given[0]:g}, which "
                "float32 cannot resolve; subtract its mean",
                stacklevel=5,
            )


def _as_given(X: Any, name: str, dtype: Any = None) -> Any:
    table = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "iloc") else np.asarray(X, dtype)
    if table.ndim != 2:
        raise InputError(f"{name} must be a matrix, a row per example; got {table.ndim} axes")
    return table


def count_rows(features: Any) -> int:
    return len(features) if isinstance(features, list) else features.shape[0]


def labels_like(labels: Any, name: str, count: int, names: list[str] | None) -> NDArray[np.int8]:
    """The model's `count` labels first, and then any that only `labels` names."""
    matrix, own_names = as_label_sets(labels, name, names)
    if own_names is not None and names is None and column_names(labels) is None:
        raise InputError(f"{name} gives labels by name, but those of the training data have none")
    if matrix.shape[1] != count and not (own_names and names):
        raise InputError(f"{name} has {matrix.shape[1]} labels, but the training data has {count}")
    if own_names is not None and (unseen := own_names[count:]):
        warnings.warn(
            f"labels unseen in training count as misses: {', '.join(unseen)}", stacklevel=3
        )
    return matrix


def known_labels(known: Any, rows: int, count: int, names: list[str] | None) -> NDArray[np.int8]:
    if names and hasattr(known, "reindex") and (given := column_names(known)):
        if strangers := sorted(set(given) - set(names)):
            raise InputError(f"known has a column {strangers[0]!r}, which is not a label")
        known = known.set_axis(given, axis=1)
        known = known.reindex(columns=names) if known.columns.is_unique else known
    matrix, own_names = as_label_sets(known, "known", names)
    if own_names is not None and column_names(known) is None:
        raise InputError("known must be a matrix of 1, 0 and NaN; names leave no label unknown")
    if matrix.shape != (rows, count):
        raise InputError(f"known must have shape [{rows}, {count}]; got {list(matrix.shape)}")
    return matrix


def check_rows(features: Any, labels: NDArray[np.int8], x: str, y: str) -> None:
    if count_rows(features) != len(labels):
        raise InputError(f"{x} has {count_rows(features)} rows, but {y} has {len(labels)}")


def useful_rows(
    features: Any, labels: NDArray[np.int8], weights: Any, x: str, y: str
) -> tuple[Any, NDArray[np.int8], NDArray[np.float32]]:
    """Those that can teach something."""
    check_rows(features, labels, x, y)
    weights = as_weights(weights, len(labels))
    useful = (weights > 0) & (labels != UNKNOWN).any(1)
    if not useful.any():
        raise InputError(f"{y} has no known label, in {len(labels)} sample(s)")
    if useful.all():
        return features, labels, weights
    return taken(features, np.flatnonzero(useful)), labels[useful], weights[useful]


def learnable(labels: NDArray[np.int8], names: list[str], rules: Rules) -> NDArray[np.int8]:
    """A label that is never known would keep even odds, and so be chosen for F1 everywhere."""
    if not (blank := (labels == UNKNOWN).all(0)).any():
        return labels
    listed = ", ".join(np.compress(blank, names))
    warnings.warn(f"labels never known in training are taken to be off: {listed}", stacklevel=4)
    return np.where(blank, rules.complete(labels == 1), labels)


def checked_rules(listed: Any, names: list[str], labels: NDArray[np.int8]) -> Rules:
    if isinstance(listed, str | os.PathLike):
        listed = read_rules(listed)
    rules = Rules(() if listed is None else listed, names)
    if broken := rules.count_broken(labels):
        message = (
            f"{broken:,} of {len(labels):,} training rows break a rule; predictions never will"
        )
        warnings.warn(message, stacklevel=4)
    return rules
