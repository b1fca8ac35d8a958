"""The preprocessors: one for each kind of X. Each reads a new X as that of training was read."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from gspen.base.inputs import as_features, column_names, in_order
from gspen.encoders.columns import Columns, is_mixed
from gspen.encoders.images import Pictures, as_paths
from gspen.encoders.text import TextEncoder, as_texts
from gspen.errors import InputError
from gspen.formats import Schema
from gspen.formats.dataset import as_frame
from gspen.formats.matrices import columns_of, without_gaps
from gspen.formats.notation import Notation
from gspen.matrices import Floats, Matrix
from gspen.runtime import Runtime
from gspen.storage.checks import check_array, check_kind, check_names, require
from gspen.storage.state import Saveable, State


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
    def transform(self, X: Any, name: str, runtime: Runtime) -> Matrix:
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

    def _check_columns(self, table: Any, name: str) -> Any:
        if table.shape[1] != self.num_columns:
            raise InputError(
                f"{name} has {table.shape[1]} features, but MultiLabelClassifier is expecting "
                f"{self.num_columns} features as input"
            )
        return table

    def _texts(self, X: Any, name: str) -> list[str]:
        texts = as_texts(fill_missing_texts(in_order(X, name, self.names, keep_others=False)), name)
        if texts is None:
            raise InputError(f"{name} must be a list of texts, as in training")
        return texts


@dataclass(frozen=True, kw_only=True)
class MatrixPreprocessor(RowPreprocessor):
    """For numbers alone. `means` fill the gaps of a later data frame or file."""

    kind = "matrix-preprocessor"

    means: Floats | None
    notation: Notation = field(default_factory=Notation)

    def transform(self, X: Any, name: str, runtime: Runtime) -> Matrix:
        if self.means is None or not is_mixed(X):
            return self._check_columns(as_features(X, name, self.names), name)
        features = self._check_columns(as_features(X, name, self.names, gaps=True), name)
        names = self.names or list(map(str, X.columns))
        return without_gaps(features, self.means, names, lambda cause: f"{name}: {cause}")

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        shape = self.names, self.num_columns, label_names, labels_are_named
        return Schema(*shape, usual=self.means, notation=self.notation)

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

    def transform(self, X: Any, name: str, runtime: Runtime) -> Matrix:
        wanted = [column.name for column in self.encoder.columns]
        by_name = self.names or set(wanted) <= set(column_names(X) or ())
        table = in_order(X, name, wanted if by_name else None, keep_others=False)
        table = self._check_columns(as_table(table, name, object), name)
        return self.encoder.transform(_as_data_frame(table), name, runtime)

    @property
    def num_features(self) -> int:
        return self.encoder.num_features

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        columns = self.encoder.columns
        names = [column.name for column in columns]
        kinds = ["text" if column.kind == "category" else column.kind for column in columns]
        shape = names, self.num_columns, label_names, labels_are_named
        return Schema(*shape, kinds=kinds, notation=self.notation)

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
class TextPreprocessor(RowPreprocessor):
    kind = "text-preprocessor"

    encoder: TextEncoder

    def transform(self, X: Any, name: str, runtime: Runtime) -> Matrix:
        return self.encoder.transform(self._texts(X, name), runtime)

    @property
    def num_features(self) -> int:
        return self.encoder.num_features

    def to(self, device: torch.device) -> None:
        self.encoder.to(device)

    def get_state(self) -> State:
        return {"names": self.names, "encoder": self.encoder}

    def check(self) -> None:
        super().check()
        check_kind("the texts' encoder", self.encoder, TextEncoder)


@dataclass(frozen=True, kw_only=True)
class PicturePreprocessor(RowPreprocessor):
    kind = "picture-preprocessor"

    encoder: Pictures

    def transform(self, X: Any, name: str, runtime: Runtime) -> Matrix:
        X = in_order(X, name, self.names, keep_others=False)
        paths = as_paths(X, None) or as_texts(X, name)
        if paths is None:
            raise InputError(f"{name} must be a list of pictures' paths, as in training")
        return self.encoder.transform(paths, runtime)

    @property
    def num_features(self) -> int:
        return self.encoder.num_features

    def schema(self, label_names: list[str], labels_are_named: bool) -> Schema:
        return Schema(self.names, None, label_names, labels_are_named, pictures=True)

    def to(self, device: torch.device) -> None:
        self.encoder.to(device)

    def get_state(self) -> State:
        return {"names": self.names, "encoder": self.encoder}

    def check(self) -> None:
        super().check()
        check_kind("the pictures' encoder", self.encoder, Pictures)


@dataclass(frozen=True, kw_only=True)
class PassthroughPreprocessor(RowPreprocessor):
    """For the user's own base classifier, which gets X as it was given."""

    kind = "passthrough-preprocessor"

    def transform(self, X: Any, name: str, runtime: Runtime) -> Any:
        if self.num_columns is None:
            return self._texts(X, name)
        table = as_table(in_order(X, name, self.names, keep_others=False), name)
        return self._check_columns(table, name)

    def get_state(self) -> State:
        return {"names": self.names, "num_columns": self.num_columns}

    def check(self) -> None:
        require(False, "it is for a base classifier of your own, which no file holds")


def fill_missing_texts(X: Any) -> Any:
    """Return a data frame of one column of texts with "" for each that is missing; or else X."""
    if is_mixed(X) and X.shape[1] == 1 and any(isinstance(cell, str) for cell in X.iloc[:, 0]):
        return X.astype(object).where(X.notna(), "")
    return X


def as_table(X: Any, name: str, dtype: type | None = None) -> Any:
    """Return X as a data frame, a CSR matrix or an array, with its values as they are."""
    table = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "iloc") else np.asarray(X, dtype)
    if table.ndim != 2:
        raise InputError(f"{name} must be a matrix, a row per example; got {table.ndim} axes")
    return table


def _as_data_frame(table: Any) -> Any:
    if hasattr(table, "iloc"):
        return table
    if sparse.issparse(table):
        return as_frame({str(index): column for index, column in enumerate(columns_of(table))})
    return as_frame({str(index): column for index, column in enumerate(table.T)}).infer_objects()


def _check_notation(notation: Notation) -> None:
    is_text = all(isinstance(habit, str | None) for habit in notation)
    require(is_text, "its notation of numbers and dates is not text")
