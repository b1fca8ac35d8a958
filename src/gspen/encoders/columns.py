"""A data frame of numbers, dates, categories and texts, some of them missing, to a matrix."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from gspen.encoders.text import TextEncoder
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError, warn
from gspen.formats.notation import MISSING, TRUTHS, dates_in
from gspen.formats.table import folded, parse_number
from gspen.matrices import Matrix, is_sparse
from gspen.runtime import Runtime
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State

_KINDS = ("number", "date", "category", "text")
_FEW_VALUES = 50  # With more, a category that only one row has gets no feature.
_MAX_VALUES = 1000
_MAX_DENSE = 1 << 23
_DAY = 86_400
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    usual: float = 0.0  # What stands in for a missing number or date.
    flagged: bool = False  # Whether a second feature says that it was missing.
    values: list[str] = field(default_factory=list)  # A category's; "" is missing.
    complete: bool = True  # Whether those are all that training saw.

    def __post_init__(self) -> None:
        named = isinstance(self.values, list) and all(isinstance(x, str) for x in self.values)
        typed = isinstance(self.name, str) and isinstance(self.flagged, bool) and named
        if not (typed and self.kind in _KINDS and abs(self.usual) <= _LARGEST):
            raise ValueError(f"column {self.name!r:.40} is not described as one")

    @property
    def width(self) -> int:
        """How many features it gives, unless it holds texts."""
        return max(len(self.values), 1) if self.kind == "category" else 1 + self.flagged


@dataclass(frozen=True)
class Columns(Saveable):
    """It is safe to call from several threads."""

    kind = "table-encoder"

    columns: list[Column]
    texts: dict[str, TextEncoder]

    @classmethod
    def fit(cls, frame: Any, encoder: Any, runtime: Runtime) -> tuple[Self, Matrix]:
        columns, texts, blocks = [], {}, []
        for name, series in frame.items():
            columns.append(column := _fitted(str(name), series))
            if column.kind == "text":
                texts[column.name], block = fit_text_encoder(_strings(series), encoder, runtime)
            else:
                block = _encoded(column, series, "X")
            blocks.append(block)
        if encoder is not None and not texts:
            raise InputError(f"encoder={encoder!r} is for texts, but no column of X holds any")
        return cls(columns, texts), _joined(blocks)

    @property
    def num_features(self) -> int:
        plain = sum(column.width for column in self.columns if column.kind != "text")
        return plain + sum(encoder.num_features for encoder in self.texts.values())

    def to(self, device: torch.device) -> None:
        for encoder in self.texts.values():
            encoder.to(device)

    def get_state(self) -> State:
        columns = [
            {
                "name": column.name,
                "kind": column.kind,
                "fill_value": column.usual,
                "has_missing_indicator": column.flagged,
                "categories": column.values,
                "has_all_categories": column.complete,
            }
            for column in self.columns
        ]
        return {"columns": columns, "texts": list(self.texts.items())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys = "name kind fill_value has_missing_indicator categories has_all_categories".split()
        columns = [Column(*(column[key] for key in keys)) for column in state["columns"]]
        return cls(columns, dict(state["texts"]))

    def check(self) -> None:
        names = [column.name for column in self.columns if column.kind == "text"]
        require(list(self.texts) == names, "its columns of texts are not those of its encoders")
        for encoder in self.texts.values():
            check_kind("a column's encoder", encoder, TextEncoder)

    def transform(self, frame: Any, name: str, runtime: Runtime) -> Matrix:
        """The frame has the columns of training, in their order."""
        return _joined(
            [
                self.texts[column.name].transform(_strings(series), runtime)
                if column.kind == "text"
                else _encoded(column, series, name)
                for column, (_, series) in zip(self.columns, frame.items(), strict=True)
            ]
        )


def is_mixed(X: Any) -> bool:
    """Whether it is a data frame with more in it than numbers, or with some of them missing."""
    if not (hasattr(X, "iloc") and hasattr(X, "columns") and X.size):
        return False
    return any(kind.kind not in "biuf" for kind in X.dtypes) or bool(X.isna().any().any())


def column_kinds(X: Any) -> dict[str, str]:
    """What fitting will take each column for; nothing unless X is a mixed data frame."""
    return {str(name): _kind(series) for name, series in X.items()} if is_mixed(X) else {}


def _fitted(name: str, series: Any) -> Column:
    if (kind := _kind(series)) in ("number", "date"):
        values = _numbers(name, kind, series, "X")
        known = values[~np.isnan(values)]
        return Column(
            name, kind, float(known.mean()) if len(known) else 0, len(known) < len(values)
        )
    if kind == "text":
        return Column(name, kind)
    counts = Counter(_keys(series))
    common = [key for key, count in counts.items() if count > 1 or len(counts) <= _FEW_VALUES]
    kept = sorted(sorted(common), key=lambda key: -counts[key])[:_MAX_VALUES]
    return Column(name, kind, values=sorted(kept), complete=len(kept) == len(counts))


def _kind(series: Any) -> str:
    if series.dtype.name == "category":
        return "category"
    if series.dtype.kind in "biufmM":
        return "date" if series.dtype.kind == "M" else "number"
    if any(isinstance(x, list | tuple | dict | set | np.ndarray | complex) for x in series):
        raise InputError(f"X's column {series.name!r} must hold one number, date or text per row")
    counts = Counter(key for key in map(folded, _strings(series)) if key not in MISSING)
    numbers = sum(count for key, count in counts.items() if _number(key) is not None)
    # Among many different numbers, a word is a fault to report and not a category.
    if numbers == counts.total() or (numbers > 0.9 * counts.total() and len(counts) > _FEW_VALUES):
        return "number"
    if all(dates_in(key.upper()) for key in counts):
        return "date"
    words = sum(len(key.split()) if key.isascii() else len(key.encode()) / 6 for key in counts)
    varied = len(counts) > min(_FEW_VALUES, counts.total() / 2)
    return "text" if words > (1.5 if varied else 3) * len(counts) else "category"


def _encoded(column: Column, series: Any, name: str) -> Matrix:
    if column.kind == "category":
        return _one_hot(column, series)
    values = _numbers(column.name, column.kind, series, name)
    missing = np.isnan(values)
    parts = [np.where(missing, column.usual, values), missing][: 1 + column.flagged]
    block = np.column_stack(parts).astype(np.float32)
    return sparse.csc_array(block) if hasattr(series, "sparse") else block


def _one_hot(column: Column, series: Any) -> Matrix:
    places, keys = {key: at for at, key in enumerate(column.values)}, _keys(series)
    if column.complete and any(key and key not in places for key in keys):
        message = f"column {column.name!r} has values that training lacked; they count as none"
        warn(message)
    codes = np.array([places.get(key, -1) for key in keys], np.int32)
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    entries = np.ones(len(rows), np.float32), (rows, codes[rows])
    # A column of keys has no value in common, and a matrix needs a column.
    return sparse.csr_array(entries, shape=(len(keys), column.width))


def _numbers(column: str, kind: str, series: Any, name: str) -> np.ndarray:
    """NaN where missing. A date is its days since 1970."""
    held = series.dtype.kind
    if held == "m" or (held, kind) == ("M", "date"):
        span = series if held == "m" else series.to_numpy("datetime64[ms]") - np.datetime64(0, "s")
        values = np.asarray(span / np.timedelta64(1, "D"), float)
    elif held in "biuf" and kind == "number":
        values = series.astype(float).to_numpy()
    else:
        parse = _number if kind == "number" else _date
        found = (math.nan if folded(x) in MISSING else parse(x) for x in _strings(series))
        values = np.array([math.inf if value is None else value for value in found], float)
    if (invalid := np.abs(values) > _LARGEST).any():
        row = int(invalid.argmax())
        wanted = "number that is finite in float32" if kind == "number" else "date as 2024-12-31"
        raise InputError(
            f"{name}'s column {column!r} holds {str(series.iloc[row])[:40]!r} in row {row}; it "
            f"must be a {wanted}, or missing"
        )
    return values


def _number(text: str) -> float | None:
    return TRUTHS.get(folded(text), parse_number(text))


def _date(text: str) -> float | None:
    readings = dates_in(text)
    return readings["day"] / _DAY if len(readings) == 2 and len({*readings.values()}) == 1 else None


def _strings(series: Any) -> list[str]:
    return ["" if gap else str(x) for x, gap in zip(series, series.isna(), strict=True)]


def _keys(series: Any) -> list[str]:
    """The same for 1 and 1.0, which pandas turns it into beside a missing value."""
    keys = map(folded, _strings(series))
    return [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in keys]


def _joined(blocks: list[Matrix]) -> Matrix:
    size = blocks[0].shape[0] * sum(block.shape[1] for block in blocks)
    filled = sum(block.size for block in blocks)
    if size <= min(_MAX_DENSE, 10 * filled) or size == filled:
        return np.hstack([block.toarray() if is_sparse(block) else block for block in blocks])
    return sparse.csr_array(sparse.hstack(list(map(sparse.csc_array, blocks)), format="csc"))
