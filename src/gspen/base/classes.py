"""The classes of one categorical output, and the checks on columns of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gspen.base.class_values import plain, value_from_state, value_state
from gspen.errors import InputError
from gspen.limits import MAX_CLASSES
from gspen.matrices import Indices
from gspen.regions import UNKNOWN
from gspen.storage.checks import require
from gspen.storage.state import Saveable, State

UNSEEN = -1
"""The code of a true class that training never saw. No prediction equals it."""

_MAX_SHOWN = 5


@dataclass(frozen=True)
class Target(Saveable):
    """A column of y, or the labels of nodes.

    Attributes:
        label: The column's label, or its position if y has none.
        classes: The values that training saw, sorted.
        dtype: The name of the column's type.
        categories: All those of a column of the type "category", in their own order.
        is_ordered: Whether those are ordered.
    """

    kind = "target"

    label: object
    classes: list[Any]
    dtype: str
    categories: list[Any] | None = None
    is_ordered: bool = False

    @classmethod
    def fit(cls, column: pd.Series, dtype: Any) -> Self:
        label, classes = plain(column.name), _sorted(distinct_values(column, "y")[1])
        if not classes:
            raise InputError(f"y's column {label!r} has no known value, in {len(column)} sample(s)")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"y's column {label!r} has {len(classes):,} classes, and the limit is "
                f"{MAX_CLASSES:,}; leave out an identifier, and cut a continuous target into bins"
            )
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(label, classes, "category", dtype.categories.tolist(), bool(dtype.ordered))
        return cls(label, classes, _dtype_name(dtype))

    @property
    def name(self) -> str:
        return str(self.label)

    @cached_property
    def code_of(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self.classes)}

    @cached_property
    def typed_classes(self) -> Any:
        """The classes as an array of the column's own type, which may be one of pandas'."""
        values = np.fromiter(self.classes, object)
        if self.categories is not None:
            return pd.Categorical(values, pd.Index(self.categories), self.is_ordered)
        dtype = pd.api.types.pandas_dtype(self.dtype)
        return values.astype(dtype) if isinstance(dtype, np.dtype) else pd.array(values, dtype)

    def describe(self) -> str:
        """Return the first classes, for a message."""
        shown = ", ".join(f"{value!r:.40}" for value in self.classes[:_MAX_SHOWN])
        return f"{shown}, ..." if len(self.classes) > _MAX_SHOWN else shown

    def encode(self, column: pd.Series, name: str) -> Indices:
        """Return each cell's code, or UNKNOWN, or UNSEEN. `name` is what errors call the table."""
        places, values = distinct_values(column, name)
        codes = [self.code_of.get(value, UNSEEN) for value in values]
        texts = set(map(str, self.classes)) if UNSEEN in codes else set()
        for value in values:  # Else every "1" would count as wrong, beside the model's 1.
            if value not in self.code_of and str(value) in texts:
                raise InputError(
                    f"{name} has the class {value!r:.40}, of another type than in training, where "
                    f"{self.name!r} had {self.describe()}"
                )
        return np.array([*codes, UNKNOWN])[places]

    def get_state(self) -> State:
        categories = self.categories
        return {
            "label": value_state(self.label),
            "classes": list(map(value_state, self.classes)),
            "dtype": self.dtype,
            "categories": None if categories is None else list(map(value_state, categories)),
            "is_ordered": self.is_ordered,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        state["label"] = value_from_state(state["label"])
        for key in ("classes", "categories"):
            if state[key] is not None:
                state[key] = list(map(value_from_state, state[key]))
        return cls(**state)

    def check(self) -> None:
        count = len(self.classes)
        require(0 < count <= MAX_CLASSES, f"the target {self.name:.40} has {count} classes")
        require(len(self.code_of) == count, f"the target {self.name:.40} has a class twice")
        is_typed = not pd.isna(self.typed_classes).any()
        require(is_typed, f"the classes of the target {self.name:.40} are not of its type")


def check_not_a_feature(column: pd.Series, classes: pd.Series, name: str) -> None:
    """Refuse a column of features that is a copy of the classes, wherever those are known."""
    is_known = classes.notna().to_numpy()
    if len(column) == len(classes) and column[is_known].notna().all():
        features, known = (x.to_numpy(object)[is_known] for x in (column, classes))
        if (features == known).all():
            raise InputError(
                f"the column {column.name!r} of {name} is what y holds, so a model would only copy "
                "it; drop it from the features"
            )


def check_same_order(index: pd.Index, rows: Iterable[object], name: str, whose: str) -> None:
    """Refuse an index that names the same rows in another order. Rows go by position."""
    if isinstance(index, pd.RangeIndex) and index.step == 1:  # Such an index names nothing.
        return
    given, expected = list(map(str, index)), list(map(str, rows))
    if given != expected and sorted(given) == sorted(expected):
        raise InputError(
            f"the index of {name} has {whose} in another order; reindex it or, if its rows go by "
            "position, reset its index"
        )


def _dtype_name(dtype: Any) -> str:
    """Return the name from which pandas builds this type again, or else "object"."""
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (NotImplementedError, TypeError):
        return "object"
    return str(dtype)


def distinct_values(column: pd.Series, name: str) -> tuple[Indices, list[Any]]:
    """Return each cell's place among the distinct values, or -1 if it is unknown; and those."""
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold classes")
    try:
        places, values = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"{name}'s column {column.name!r} must hold one class per row ({error}). For sets of "
            "labels, use MultiLabelClassifier"
        ) from None
    return places, list(map(plain, values.tolist()))


def _sorted(values: Sequence[Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda value: (type(value).__name__, str(value)))
