"""Encodes a table of numbers, dates, categories and texts, some of them missing, as a matrix."""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.categories import Categories
from gspen.encoders.roughness import are_labels_rough
from gspen.encoders.statistics import without_outliers
from gspen.encoders.text import TextEncoder
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError, warn
from gspen.formats.column_types import FEW_CATEGORIES, second_type
from gspen.formats.conversion import READINGS, Converter
from gspen.formats.notation import MAX_FLOAT32, is_error_cell
from gspen.formats.table import Cell, ColumnType, Field, Table, folded
from gspen.matrices import Doubles, Matrix, is_sparse
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State

_SECOND_TYPES = {"number": (None, "category"), "category": (None, "number", "date")}
_MAX_CATEGORIES = 1000
_MAX_GRADES = 12
_MIN_KNOWN = 3  # A mean and a deviation give two values back.
_MAX_DENSE_CELLS = 1 << 23
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    Attributes:
        name: The column's name.
        type: What it holds.
        fill_value: What stands in for a missing number or date. None if training had too few
            of them to learn from, so that only their presence counts.
        has_missing_indicator: Whether a second feature says that it was missing.
        categories: The values that have a feature, if it is read as categories.
        has_all_categories: Whether those are all that training saw.
        second_type: What else it is read as: numbers as categories, or those as numbers or dates.
        convention: The decimal mark, or the order of day and month, for reading categories so.
    """

    name: str
    type: ColumnType
    fill_value: float | None = 0.0
    has_missing_indicator: bool = False
    categories: Categories | None = None
    has_all_categories: bool = True
    second_type: ColumnType | None = None
    convention: str = ""

    def check(self) -> None:
        """Raise `ValueError` unless prediction can trust this column, as read from a file."""
        is_valid = (
            isinstance(self.name, str)
            and self.type in get_args(ColumnType)
            and self.second_type in _SECOND_TYPES.get(self.type, (None,))
            and isinstance(self.convention, str)
            and (self.fill_value is None or abs(self.fill_value) <= MAX_FLOAT32)
            and isinstance(self.has_missing_indicator, bool)
            and (isinstance(self.categories, Categories) or not self.has_categories)
        )
        if not is_valid:
            raise ValueError(f"column {self.name!r:.40} is not described as one")

    @property
    def has_categories(self) -> bool:
        return "category" in (self.type, self.second_type)

    @property
    def has_number(self) -> bool:
        return self.type in ("number", "date") or self.second_type is not None

    @property
    def num_features(self) -> int:
        """How many features it gives, unless it holds texts."""
        for_number = 1 + self.has_missing_indicator if self.has_number else 0
        # A column of keys has no value that recurs.
        for_categories = max(len(self.categories or ()), 1) if self.has_categories else 0
        return for_number + for_categories


@dataclass(frozen=True)
class Columns(Saveable):
    """The encoder of a table. It is safe to call from several threads.

    Attributes:
        columns: How each column is encoded.
        texts: The encoder of each column of texts, by the column's name.
    """

    kind = "table-encoder"

    columns: list[Column]
    texts: dict[str, TextEncoder]

    @classmethod
    def fit(
        cls,
        table: Table,
        converter: Converter,
        encoder: str | os.PathLike[str] | None,
        runtime: Runtime,
        labels: np.ndarray | None = None,
    ) -> tuple[Self, Matrix]:
        """Return the encoder of the converter's columns, and the table's features.

        `encoder` names the encoder of texts. `labels` show whether values that may be quantities
        need features as categories too.
        """
        columns, texts, blocks = [], {}, []
        for source, column_type in converter.types.items():
            if column_type == "text":
                column = Column(source.name, column_type)
                texts[column.name], block = fit_text_encoder(
                    _strings(table, source), encoder, runtime
                )
                blocks.append(block)
            else:
                column = _fit_column(table, source, converter, labels)
                blocks += _encode(column, table, source, converter)
            columns.append(column)
        if encoder is not None and not texts:
            raise InputError(f"encoder={encoder!r} is for texts, but no column of X holds any")
        return cls(columns, texts), _join(blocks)

    def transform(self, table: Table, converter: Converter, runtime: Runtime) -> Matrix:
        """Return the features of a table that has the columns of training, in their order."""
        blocks = []
        for column, source in zip(self.columns, table.fields, strict=True):
            if column.type == "text":
                blocks.append(self.texts[column.name].transform(_strings(table, source), runtime))
            else:
                blocks += _encode(column, table, source, converter)
        return _join(blocks)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def types(self) -> list[ColumnType]:
        return [column.type for column in self.columns]

    @property
    def num_features(self) -> int:
        plain = sum(column.num_features for column in self.columns if column.type != "text")
        return plain + sum(encoder.num_features for encoder in self.texts.values())

    def to(self, device: torch.device) -> None:
        """Have the pretrained encoders compute on this device."""
        for encoder in self.texts.values():
            encoder.to(device)

    def get_state(self) -> State:
        columns = [
            {
                "name": column.name,
                "kind": column.type,
                "fill_value": column.fill_value,
                "has_missing_indicator": column.has_missing_indicator,
                "categories": column.categories,
                "has_all_categories": column.has_all_categories,
                "second_type": column.second_type,
                "convention": column.convention,
            }
            for column in self.columns
        ]
        return {"columns": columns, "texts": list(self.texts.items())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        columns = [
            Column(
                name=column["name"],
                type=column["kind"],
                fill_value=column["fill_value"],
                has_missing_indicator=column["has_missing_indicator"],
                categories=column["categories"],
                has_all_categories=column["has_all_categories"],
                second_type=column["second_type"],
                convention=column["convention"],
            )
            for column in state["columns"]
        ]
        return cls(columns, dict(state["texts"]))

    def check(self) -> None:
        for column in self.columns:
            column.check()
        names = [column.name for column in self.columns if column.type == "text"]
        require(list(self.texts) == names, "its columns of texts are not those of its encoders")
        for encoder in self.texts.values():
            check_kind("a column's encoder", encoder, TextEncoder)


def _fit_column(
    table: Table, source: Field, converter: Converter, labels: np.ndarray | None
) -> Column:
    column_type = converter.types[source]
    column = Column(source.name, column_type, second_type=second_type(table, source, column_type))
    if column_type == "category" and column.second_type is not None:
        readings = map(READINGS[column.second_type], _strings(table, source))
        votes = Counter(convention for reading in readings for convention in reading)
        column = replace(column, convention=max(votes, key=votes.__getitem__, default=""))
    if column.has_number:
        values = _numbers(column, table, source, converter)
        has_gaps = bool(np.isnan(values).any())
        column = replace(column, fill_value=_fill_value(values), has_missing_indicator=has_gaps)
    if not column.has_categories:
        return column
    keys = _category_keys(column, table, source, converter)
    if column.has_number and labels is not None and _act_as_quantities(values, keys, labels):
        # A feature for each value of a quantity is only noise to overfit.
        if column.type == "number":
            return replace(column, second_type=None)
        if len(set(keys)) > _MAX_GRADES:
            keys = [key for key, value in zip(keys, values, strict=True) if math.isnan(value)]
    return _fit_categories(column, keys)


def _fill_value(values: Doubles) -> float | None:
    """Return what stands in for a gap, or None if the known values' statistics would be cells."""
    known = values[~np.isnan(values)]
    num_gaps = len(values) - len(known)
    if len(known) < min(_MIN_KNOWN, num_gaps) or (num_gaps and known.min() == known.max()):
        return None
    usual = without_outliers(known[:, None])
    return float(usual.mean()) if np.count_nonzero(usual) > 1 else 0.0


def _act_as_quantities(values: Doubles, keys: list[str], labels: np.ndarray) -> bool:
    """Return whether the labels tell close values apart no more than a quantity's would."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        return False
    pairs = [(values[row], keys[row]) for row in rows]  # 01 and 1 are neighbours, not equals.
    ranks = {pair: rank for rank, pair in enumerate(sorted(set(pairs)))}
    return not are_labels_rough(np.array([ranks[pair] for pair in pairs]), labels[rows])


def _encode(column: Column, table: Table, source: Field, converter: Converter) -> list[Matrix]:
    """Return a block of features for each reading of a column."""
    blocks = []
    if column.has_number:
        values = _numbers(column, table, source, converter)
        blocks.append(_impute(column, values, source.is_sparse))
    if column.has_categories:
        blocks.append(_one_hot(column, _category_keys(column, table, source, converter)))
    return blocks


def _numbers(column: Column, table: Table, source: Field, converter: Converter) -> Doubles:
    """Return a column of numbers, or of dates as days since 1970, with NaN where one is missing."""
    if column.type == "number":
        return converter.numbers(table, source)
    if column.type == "date":
        since_1970 = converter.dates(table, source) - np.datetime64(0, "s")
        return since_1970 / np.timedelta64(1, "D")
    texts = _strings(table, source)
    values = {text: _category_as_number(column, text) for text in set(texts)}
    return np.array([values[text] for text in texts], float)


def _category_as_number(column: Column, text: str) -> float:
    """Return the number or the day that a category spells, or else NaN."""
    readings = READINGS[str(column.second_type)](text)
    value = readings.get(column.convention, next(iter(readings.values()), math.nan))
    if column.second_type == "date":
        return value / _SECONDS_PER_DAY
    return value if abs(value) <= MAX_FLOAT32 else math.nan


def _impute(column: Column, values: Doubles, as_sparse: bool) -> Matrix:
    is_gap = np.isnan(values)
    if column.fill_value is None:
        features = [np.zeros(len(values))]
    else:
        features = [np.where(is_gap, column.fill_value, values)]
    if column.has_missing_indicator:
        features.append(is_gap)
    block = np.column_stack(features).astype(np.float32)
    return sparse.csc_array(block) if as_sparse else block


def _strings(table: Table, source: Field) -> list[str]:
    """Return Python's text for each cell, by which saved models know their categories."""
    cells = table.cells(source)
    values = cells.tolist() if isinstance(cells, np.ndarray) else cells
    return list(map(_string, values))


def _string(cell: Cell) -> str:
    if isinstance(cell, str):
        return "" if is_error_cell(cell) else str(cell)
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)


def _category_keys(column: Column, table: Table, source: Field, converter: Converter) -> list[str]:
    """Return each cell's category. 1 and 1.0 are one, as pandas makes 1.0 of 1 beside a gap."""
    if column.type == "number":
        keys = map(_string, converter.numbers(table, source).tolist())
    else:
        keys = map(folded, _strings(table, source))
    return [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in keys]


def _fit_categories(column: Column, keys: list[str]) -> Column:
    """Keep the commonest categories. Among many, one that a single row has gets no feature."""
    counts = Counter(keys)
    min_count = 1 if len(counts) <= FEW_CATEGORIES else 2
    candidates = [key for key, count in counts.items() if count >= min_count]
    candidates.sort(key=lambda key: (-counts[key], key))
    kept = sorted(candidates[:_MAX_CATEGORIES])
    has_all = len(kept) == len(counts)
    return replace(column, categories=Categories.of(kept), has_all_categories=has_all)


def _one_hot(column: Column, keys: list[str]) -> Matrix:
    assert column.categories is not None
    positions = column.categories.positions(set(keys))
    has_unseen = any(key and key not in positions for key in keys)
    if has_unseen and column.has_all_categories and column.second_type is None:
        warn(f"column {column.name!r} has values that training lacked; they count as none")
    codes = np.array([positions.get(key, -1) for key in keys], np.int32)
    shape = (len(keys), max(len(column.categories), 1))
    if len(keys) == 1:  # Building a sparse matrix would take most of a single row's time.
        return (codes[:, None] == np.arange(shape[1])).astype(np.float32)
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, codes[rows])), shape=shape)


def _join(blocks: list[Matrix]) -> Matrix:
    """Put blocks side by side: dense if all are, or if the result is small and a tenth full."""
    num_cells = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    num_stored = sum(block.size for block in blocks)
    if num_cells <= min(_MAX_DENSE_CELLS, 10 * num_stored) or num_cells == num_stored:
        return np.hstack([block.toarray() if is_sparse(block) else block for block in blocks])
    return sparse.csr_array(sparse.hstack(list(map(sparse.csc_array, blocks)), format="csc"))
