"""From the values that users hold to the numbers of classes, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from gspen.base.class_values import plain
from gspen.base.classes import UNSEEN, Target, distinct_values
from gspen.base.inputs import column_names, in_order
from gspen.errors import InputError
from gspen.formats.table import excerpts
from gspen.matrices import Indices
from gspen.regions import UNKNOWN
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State

Codes = NDArray[np.integer]
"""`[n, targets]`: each cell's class by its number, or UNKNOWN."""

_CONTAINERS = ("frame", "series", "matrix", "vector")


@dataclass(frozen=True)
class TargetCoding(Saveable):
    """The targets, and the form in which training was given them.

    Attributes:
        container: What y was: a "frame", a "series", a "matrix" or a "vector".
        are_named: Whether its columns had names. Otherwise they go by position.
    """

    kind = "target-coding"

    targets: list[Target]
    container: str
    are_named: bool

    @classmethod
    def fit(cls, y: Any) -> Self:
        table = _as_table(y, "y")
        if isinstance(y, pd.Series | pd.DataFrame) or column_names(table):
            container = "series" if isinstance(y, pd.Series) else "frame"
            dtypes = list(table.dtypes)
        else:
            container = "vector" if _as_array(y).ndim == 1 else "matrix"
            dtypes = [_array_dtype(y, table)] * table.shape[1]
        targets = [Target.fit(table.iloc[:, index], dtype) for index, dtype in enumerate(dtypes)]
        if len({target.name for target in targets}) < len(targets):
            raise InputError("y has several columns of the same name")
        return cls(targets, container, column_names(table) is not None)

    @cached_property
    def names(self) -> list[str]:
        return [target.name for target in self.targets]

    @cached_property
    def num_classes(self) -> Indices:
        return np.array([len(target.classes) for target in self.targets], np.int64)

    def encode(self, y: object, name: str = "y") -> Codes:
        """Return the codes of true classes, with UNSEEN for those that training never saw."""
        table = _as_table(y, name)
        if self.are_named and self.container != "series":
            table = in_order(table, name, self.names, keep_others=False)
        return self._encode_table(table, name)

    def encode_known(self, known: object) -> Codes:
        """Return the codes of given classes. Named columns may leave out some targets."""
        table = _as_table(known, "known")
        given = column_names(table)
        if self.are_named and (given is not None or not table.shape[1]):
            if unexpected := [name for name in given or () if name not in self.names]:
                raise InputError(
                    f"known has a column {unexpected[0]!r}, which is not a target; the targets are "
                    f"{excerpts(self.names)}"
                )
            table = table.set_axis(given or [], axis=1).reindex(columns=self.names)
        codes = self._encode_table(table, "known")
        if (codes == UNSEEN).any():
            row, column = np.argwhere(codes == UNSEEN)[0]
            target = self.targets[column]
            raise InputError(
                f"known, row {row}: column {target.label!r} gives the class "
                f"{plain(table.iat[row, column])!r:.60}, which training never saw; the model has "
                f"{target.describe()}"
            )
        return codes

    def decode(self, codes: Codes, index: pd.Index | None = None) -> Any:
        """Return the classes, shaped and typed as y was. A frame or a series gets the `index`."""
        columns = [
            target.typed_classes[column]
            for target, column in zip(self.targets, codes.T, strict=True)
        ]
        if self.container in ("matrix", "vector"):
            return columns[0] if self.container == "vector" else np.column_stack(columns)
        # With no dtype, pandas would turn objects into its strings or its dates.
        series = [
            pd.Series(column, index, column.dtype, target.label)
            for target, column in zip(self.targets, columns, strict=True)
        ]
        return series[0] if self.container == "series" else pd.concat(series, axis=1)

    def split(self, table: np.ndarray) -> list[np.ndarray]:
        """Cut `[n, all classes]` into `[n, classes]` for each target."""
        return np.hsplit(table, self.num_classes.cumsum()[:-1])

    def get_state(self) -> State:
        return {"targets": self.targets, "container": self.container, "are_named": self.are_named}

    def check(self) -> None:
        require(isinstance(self.targets, list) and self.targets, "there is no target")
        for target in self.targets:
            check_kind("a target", target, Target)
        require(len(set(self.names)) == len(self.names), "two targets have the same name")
        require(self.container in _CONTAINERS, f"y was a {self.container!r:.40}")
        check_kind("are_named", self.are_named, bool)

    def _encode_table(self, table: pd.DataFrame, name: str) -> Codes:
        if table.shape[1] != len(self.targets):
            raise InputError(
                f"{name} has {table.shape[1]} columns, but the model has {len(self.targets)} "
                f"targets: {excerpts(self.names)}"
            )
        codes = np.empty(table.shape, np.int32)
        for index, target in enumerate(self.targets):
            codes[:, index] = target.encode(table.iloc[:, index], name)
        return codes


def without_unseen(codes: Codes) -> Codes:
    """Return the codes with each unseen class as unknown, which is all that a model can take."""
    return np.where(codes == UNSEEN, UNKNOWN, codes)


def split_in_half(truth: Codes) -> tuple[Codes, Codes]:
    """Return a random half of the cells, to give to a model, and the rest, to score it on.

    It is seeded. A row that would have nothing left to score keeps all of its cells for that.
    """
    is_shown = np.random.default_rng(0).random(truth.shape) < 0.5
    is_shown[(is_shown | (truth == UNKNOWN)).all(1)] = False
    return np.where(is_shown, without_unseen(truth), UNKNOWN), np.where(is_shown, UNKNOWN, truth)


def _as_table(y: Any, name: str) -> pd.DataFrame:
    """Return a data frame with the same values, and a column for each target."""
    if y is None:
        raise InputError(f"fitting requires {name} to be passed, but the target {name} is None")
    is_records = isinstance(y, list) and y and all(isinstance(row, dict) for row in y)
    if is_records or isinstance(y, dict):
        try:
            y = pd.DataFrame(y, dtype=object)
        except ValueError as error:
            raise InputError(f"{name} must have a list of classes per target: {error}") from None
    if isinstance(y, pd.Series):
        y = y.to_frame()
    elif not isinstance(y, pd.DataFrame):
        array = _as_array(y)
        is_ragged = array.ndim == 1 and any(isinstance(row, list | np.ndarray) for row in array)
        if array.ndim not in (1, 2) or is_ragged:
            raise InputError(
                f"{name} must be a data frame, or a matrix with a column per target and rows of "
                "one length. For sets of labels, use MultiLabelClassifier"
            )
        y = pd.DataFrame(array, dtype=object if array.dtype.kind in "OSU" else None)
    if not y.shape[1] and name != "known":
        raise InputError(f"{name} has no column, and so no target")
    return in_order(y, name, None, keep_others=True)


def _as_array(y: Any) -> np.ndarray:
    if sparse.issparse(y):
        return y.toarray()
    if isinstance(y, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(y), np.array(None), y.data.astype(object))
    # NumPy would turn a list's numbers into strings, if it has both.
    return np.asarray(y) if hasattr(y, "__array__") else np.array(y, object)


def _array_dtype(y: Any, table: pd.DataFrame) -> np.dtype:
    """Return an array's type. That of lists is NumPy's, if all their values have one type."""
    if isinstance(getattr(y, "dtype", None), np.dtype):
        return y.dtype
    values = [value for _, column in table.items() for value in distinct_values(column, "y")[1]]
    is_uniform = {type(value) for value in values} in ({bool}, {int}, {float}, {str})
    return np.array(values).dtype if is_uniform else np.dtype(object)
