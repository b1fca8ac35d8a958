"""The preprocessors: one for each kind of X. Each reads a new X as that of training was read."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy import sparse

from gspen.base.inputs import as_features, column_names, in_order
from gspen.encoders.columns import Columns
from gspen.encoders.images import Pictures, as_paths
from gspen.encoders.text import TextEncoder, as_texts
from gspen.errors import InputError
from gspen.formats import Schema
from gspen.formats.conversion import Converter
from gspen.formats.feature_values import fill_missing
from gspen.formats.frames import as_frame, frame_columns, is_frame, is_mixed, read_frame
from gspen.formats.notation import Notation
from gspen.matrices import Floats, Matrix
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_kind, check_names, require
from gspen.storage.state import Saveable, State

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class RowPreprocessor(Saveable):
    """From X to a matrix of features.

    Attributes:
        names: The names of X's columns, or None if they go by position.
        num_columns: How many it has, or None if it is a list of texts or pictures.
    """

    names: list[str] | None
    num_columns: int | None = None

    @abstractmethod
    def transform(self, X: object, name: str, runtime: Runtime) -> Matrix:
        """Return the features. `name` is what errors call X."""

    @property
    def num_features(self) -> int | None:
        """How many features `transform` gives."""
        return self.num_columns

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        """Return what a file must give."""
        return Schema(self.names, self.num_columns, label_names, labels_are_named)

    def to(self, device: torch.device) -> None:
        """Have a pretrained encoder compute on this device."""

    def check(self) -> None:
        if self.names is not None:
            check_names("feature names", self.names, self.num_columns)

    def _check_num_columns(self, count: int, name: str) -> None:
        if count != self.num_columns:
            raise InputError(
                f"{name} has {count} features, but gspen is expecting "
                f"{self.num_columns} features as input"
            )

    def _texts(self, X: object, name: str) -> list[str]:
        X = in_order(X, name, self.names, keep_others=False)
        texts = as_texts(fill_missing_texts(X), name)
        if texts is None:
            raise InputError(f"{name} must be a list of texts, as in training")
        return texts


@dataclass(frozen=True, kw_only=True)
class MatrixPreprocessor(RowPreprocessor):
    """For numbers alone. `means` fill the gaps of a later data frame or file."""

    kind = "matrix-preprocessor"

    means: Floats | None
    notation: Notation = field(default_factory=Notation)

    def transform(self, X: object, name: str, runtime: Runtime) -> Matrix:
        X = self._with_strings_read(in_order(X, name, self.names, keep_others=False), name)
        may_have_gaps = self.means is not None and is_mixed(X)
        features = as_features(X, name, self.names, gaps=may_have_gaps)
        self._check_num_columns(features.shape[1], name)
        if not may_have_gaps:
            return features
        table = read_frame(X, name)
        return fill_missing(table, features, self.means, self.names or table.names)

    def _with_strings_read(self, X: object, name: str) -> object:
        """Return a data frame with its strings, such as "$3.50", as numbers; or else X."""
        if not is_frame(X) or all(dtype.kind != "O" for dtype in X.dtypes):
            return X
        table = read_frame(X, name)
        converter = Converter(table, dict.fromkeys(table.fields, "number"), self.notation)
        columns = {str(field.position): converter.numbers(table, field) for field in table.fields}
        return as_frame(columns).set_axis(X.columns, axis=1)

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        schema = super().schema(label_names, labels_are_named)
        return replace(schema, means=self.means, notation=self.notation)

    def get_state(self) -> State:
        return {
            "names": self.names,
            "num_columns": self.num_columns,
            "means": self.means,
            "notation": list(self.notation),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        state["notation"] = Notation(*state["notation"])
        return cls(**state)

    def check(self) -> None:
        count = self.num_columns
        require(type(count) is int and count > 0, f"the number of features is {count!r:.40}")
        super().check()
        _check_notation(self.notation)
        if self.means is not None:
            check_array("the features' means", self.means, np.float32, count)


@dataclass(frozen=True, kw_only=True)
class TablePreprocessor(RowPreprocessor):
    """For a data frame with more in it than numbers, or with gaps."""

    kind = "table-preprocessor"

    encoder: Columns
    notation: Notation = field(default_factory=Notation)

    def transform(self, X: object, name: str, runtime: Runtime) -> Matrix:
        wanted = self.encoder.names
        by_name = self.names or set(wanted) <= set(column_names(X) or ())
        X = in_order(X, name, wanted if by_name else None, keep_others=False)
        frame = _as_data_frame(X, name)
        self._check_num_columns(frame.shape[1], name)
        table = read_frame(frame.set_axis(wanted, axis=1), name)
        types = dict(zip(table.fields, self.encoder.types, strict=True))
        return self.encoder.transform(table, Converter(table, types, self.notation), runtime)

    @property
    def num_features(self) -> int:
        return self.encoder.num_features

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        return replace(
            super().schema(label_names, labels_are_named),
            feature_names=self.encoder.names,
            types=self.encoder.types,
            notation=self.notation,
        )

    def to(self, device: torch.device) -> None:
        self.encoder.to(device)

    def get_state(self) -> State:
        return {"names": self.names, "encoder": self.encoder, "notation": list(self.notation)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        check_kind("the table's encoder", state["encoder"], Columns)
        state["notation"] = Notation(*state["notation"])
        return cls(**state, num_columns=len(state["encoder"].columns))

    def check(self) -> None:
        super().check()
        _check_notation(self.notation)


@dataclass(frozen=True, kw_only=True)
class _ListPreprocessor(RowPreprocessor):
    """For a list, whose items one encoder turns into features."""

    encoder: TextEncoder | Pictures

    @property
    def num_features(self) -> int:
        return self.encoder.num_features

    def to(self, device: torch.device) -> None:
        self.encoder.to(device)

    def get_state(self) -> State:
        return {"names": self.names, "encoder": self.encoder}


@dataclass(frozen=True, kw_only=True)
class TextPreprocessor(_ListPreprocessor):
    """For a list of texts."""

    kind = "text-preprocessor"

    encoder: TextEncoder

    def transform(self, X: object, name: str, runtime: Runtime) -> Matrix:
        return self.encoder.transform(self._texts(X, name), runtime)

    def check(self) -> None:
        super().check()
        check_kind("the texts' encoder", self.encoder, TextEncoder)


@dataclass(frozen=True, kw_only=True)
class PicturePreprocessor(_ListPreprocessor):
    """For a list of pictures' paths."""

    kind = "picture-preprocessor"

    encoder: Pictures

    def transform(self, X: object, name: str, runtime: Runtime) -> Matrix:
        X = in_order(X, name, self.names, keep_others=False)
        paths = as_paths(X, None) or as_texts(X, name)
        if paths is None:
            raise InputError(f"{name} must be a list of pictures' paths, as in training")
        return self.encoder.transform(paths, runtime)

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        return Schema(self.names, None, label_names, labels_are_named, pictures=True)

    def check(self) -> None:
        super().check()
        check_kind("the pictures' encoder", self.encoder, Pictures)


@dataclass(frozen=True, kw_only=True)
class PassthroughPreprocessor(RowPreprocessor):
    """For the user's own base classifier, which gets X as it was given."""

    kind = "passthrough-preprocessor"

    def transform(self, X: object, name: str, runtime: Runtime) -> Any:
        if self.num_columns is None:
            return self._texts(X, name)
        ordered = as_two_dimensional(in_order(X, name, self.names, keep_others=False), name)
        self._check_num_columns(ordered.shape[1], name)
        return ordered

    def get_state(self) -> State:
        return {"names": self.names, "num_columns": self.num_columns}

    def check(self) -> None:
        require(False, "it is for a base classifier of your own, which no file holds")


def fill_missing_texts(X: object) -> object:
    """Return a data frame of one column of texts with "" for each that is missing; or else X."""
    if is_mixed(X) and X.shape[1] == 1 and any(isinstance(cell, str) for cell in X.iloc[:, 0]):
        return X.astype(object).where(X.notna(), "")
    return X


def as_two_dimensional(X: Any, name: str, dtype: type | None = None) -> Any:
    """Return X as a data frame, a CSR matrix or an array, with its values as they are."""
    if sparse.issparse(X):
        X = X.tocsr()
    elif not hasattr(X, "iloc"):
        X = np.asarray(X, dtype)
    if X.ndim != 2:
        raise InputError(f"{name} must be a matrix, a row per example; got {X.ndim} axes")
    return X


def _as_data_frame(X: object, name: str) -> "DataFrame":
    matrix = as_two_dimensional(X, name, object)
    if is_frame(matrix):
        return matrix
    columns = {str(index): column for index, column in enumerate(frame_columns(matrix))}
    return as_frame(columns).infer_objects()


def _check_notation(notation: Notation) -> None:
    is_text = all(isinstance(part, str | None) for part in notation)
    require(is_text, "its notation of numbers and dates is not text")
