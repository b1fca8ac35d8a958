"""Encodes a table of numbers, dates, categories and texts, some of them missing, as a matrix."""

import math
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Self, get_args

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.text import TextEncoder
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError, warn
from gspen.formats.column_types import FEW_CATEGORIES
from gspen.formats.conversion import Converter
from gspen.formats.notation import MAX_FLOAT32
from gspen.formats.table import Cell, ColumnType, Field, Table, folded
from gspen.matrices import Doubles, Matrix, is_sparse
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State

_MAX_CATEGORIES = 1000
_MAX_DENSE_CELLS = 1 << 23


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    Attributes:
        name: The column's name.
        type: What it holds.
        fill_value: What stands in for a missing number or date.
        has_missing_indicator: Whether a second feature says that it was missing.
        categories: The values that have a feature. "" stands for a missing one.
        has_all_categories: Whether those are all that training saw.
    """

    name: str
    type: ColumnType
    fill_value: float = 0.0
    has_missing_indicator: bool = False
    categories: list[str] = field(default_factory=list)
    has_all_categories: bool = True

    def __post_init__(self) -> None:
        is_valid = (
            isinstance(self.name, str)
            and self.type in get_args(ColumnType)
            and abs(self.fill_value) <= MAX_FLOAT32
            and isinstance(self.has_missing_indicator, bool)
            and isinstance(self.categories, list)
            and all(isinstance(category, str) for category in self.categories)
        )
        if not is_valid:
            raise ValueError(f"column {self.name!r:.40} is not described as one")

    @property
    def num_features(self) -> int:
        """How many features it gives, unless it holds texts."""
        if self.type == "category":
            return max(len(self.categories), 1)  # A column of keys has no value that recurs.
        return 2 if self.has_missing_indicator else 1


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
    ) -> tuple[Self, Matrix]:
        """Return the encoder of the converter's columns, and the table's features.

        `encoder` names the encoder of texts.
        """
        columns, texts, blocks = [], {}, []
        for source, column_type in converter.types.items():
            if column_type == "text":
                column = Column(source.name, column_type)
                texts[column.name], block = fit_text_encoder(
                    _strings(table, source), encoder, runtime
                )
            elif column_type == "category":
                keys = _category_keys(table, source)
                column = _fit_categories(source.name, keys)
                block = _one_hot(column, keys)
            else:
                values = _numbers(table, source, converter)
                column = _fit_numbers(source.name, column_type, values)
                block = _impute(column, values, source.is_sparse)
            columns.append(column)
            blocks.append(block)
        if encoder is not None and not texts:
            raise InputError(f"encoder={encoder!r} is for texts, but no column of X holds any")
        return cls(columns, texts), _join(blocks)

    def transform(self, table: Table, converter: Converter, runtime: Runtime) -> Matrix:
        """Return the features of a table that has the columns of training, in their order."""
        blocks = []
        for column, source in zip(self.columns, table.fields, strict=True):
            if column.type == "text":
                block = self.texts[column.name].transform(_strings(table, source), runtime)
            elif column.type == "category":
                block = _one_hot(column, _category_keys(table, source))
            else:
                block = _impute(column, _numbers(table, source, converter), source.is_sparse)
            blocks.append(block)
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
            )
            for column in state["columns"]
        ]
        return cls(columns, dict(state["texts"]))

    def check(self) -> None:
        names = [column.name for column in self.columns if column.type == "text"]
        require(list(self.texts) == names, "its columns of texts are not those of its encoders")
        for encoder in self.texts.values():
            check_kind("a column's encoder", encoder, TextEncoder)


def _numbers(table: Table, source: Field, converter: Converter) -> Doubles:
    """Return a column of numbers, or of dates as days since 1970, with NaN where one is missing."""
    if converter.types[source] == "number":
        return converter.numbers(table, source)
    since_1970 = converter.dates(table, source) - np.datetime64(0, "s")
    return since_1970 / np.timedelta64(1, "D")


def _fit_numbers(name: str, column_type: ColumnType, values: Doubles) -> Column:
    known = values[~np.isnan(values)]
    mean = float(known.mean()) if len(known) else 0
    return Column(name, column_type, mean, has_missing_indicator=len(known) < len(values))


def _impute(column: Column, values: Doubles, as_sparse: bool) -> Matrix:
    is_missing = np.isnan(values)
    features = [np.where(is_missing, column.fill_value, values)]
    if column.has_missing_indicator:
        features.append(is_missing)
    block = np.column_stack(features).astype(np.float32)
    return sparse.csc_array(block) if as_sparse else block


def _strings(table: Table, source: Field) -> list[str]:
    """Return Python's text for each cell, by which saved models know their categories."""
    cells = table.cells(source)
    values = cells.tolist() if isinstance(cells, np.ndarray) else cells
    return ["" if _is_missing(cell) else str(cell) for cell in values]


def _is_missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _category_keys(table: Table, source: Field) -> list[str]:
    """Return each cell's category. 1 and 1.0 are one, as pandas makes 1.0 of 1 beside a gap."""
    keys = map(folded, _strings(table, source))
    return [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in keys]


def _fit_categories(name: str, keys: list[str]) -> Column:
    """Keep the commonest categories. Among many, one that a single row has gets no feature."""
    counts = Counter(keys)
    min_count = 1 if len(counts) <= FEW_CATEGORIES else 2
    candidates = [key for key, count in counts.items() if count >= min_count]
    candidates.sort(key=lambda key: (-counts[key], key))
    kept = sorted(candidates[:_MAX_CATEGORIES])
    return Column(name, "category", categories=kept, has_all_categories=len(kept) == len(counts))


def _one_hot(column: Column, keys: list[str]) -> Matrix:
    positions = {category: position for position, category in enumerate(column.categories)}
    if column.has_all_categories and any(key and key not in positions for key in keys):
        warn(f"column {column.name!r} has values that training lacked; they count as none")
    codes = np.array([positions.get(key, -1) for key in keys], np.int32)
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, codes[rows])), shape=(len(keys), column.num_features))


def _join(blocks: list[Matrix]) -> Matrix:
    """Put blocks side by side: dense if all are, or if the result is small and a tenth full."""
    num_cells = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    num_stored = sum(block.size for block in blocks)
    if num_cells <= min(_MAX_DENSE_CELLS, 10 * num_stored) or num_cells == num_stored:
        return np.hstack([block.toarray() if is_sparse(block) else block for block in blocks])
    return sparse.csr_array(sparse.hstack(list(map(sparse.csc_array, blocks)), format="csc"))
