"""What a model file's parts must satisfy. A checksum shows only that they are as written."""

import math
from collections.abc import Iterable
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from gspen.errors import InputError


class InconsistentError(InputError):
    """The parts of a model file contradict each other, so no release can have saved it."""


class OutsideFileError(InputError):
    """The fault is in something that a model file names and does not hold: its encoder."""


def require(holds: object, cause: str) -> None:
    """Raise `InconsistentError` with this cause, unless the condition holds."""
    if not holds:
        raise InconsistentError(cause)


def check_kind(name: str, part: object, *kinds: type) -> None:
    """Check that a part is an instance of one of these classes."""
    require(isinstance(part, kinds), f"{name} cannot be a {getattr(part, 'kind', part)!r:.40}")


def check_array(name: str, array: object, dtype: DTypeLike, *shape: int | None) -> None:
    """Check a dense array as `check_matrix` does."""
    require(isinstance(array, np.ndarray), f"{name} is not an array")
    check_matrix(name, array, dtype, *shape)


def check_sparse(name: str, matrix: object, *shape: int | None) -> None:
    """Check a sparse matrix of float32 as `check_matrix` does."""
    require(sparse.issparse(matrix), f"{name} is not a sparse matrix")
    check_matrix(name, matrix, np.float32, *shape)


def check_matrix(name: str, matrix: Any, dtype: DTypeLike, *shape: int | None) -> None:
    """Check the type and shape of a dense or sparse array, and that its values are finite.

    An axis of None may have any size but 0.
    """
    require(isinstance(matrix, np.ndarray) or sparse.issparse(matrix), f"{name} is not an array")
    wanted = np.dtype(dtype)
    require(matrix.dtype == wanted, f"{name} holds {matrix.dtype}, and should hold {wanted}")
    fits = matrix.ndim == len(shape) and all(
        length > 0 if size is None else length == size
        for length, size in zip(matrix.shape, shape, strict=True)
    )
    sizes = ", ".join("n" if size is None else str(size) for size in shape)
    require(fits, f"{name} has shape {list(matrix.shape)}, and should have [{sizes}]")
    values = matrix.data if sparse.issparse(matrix) else matrix
    require(wanted.kind != "f" or np.isfinite(values).all(), f"{name} holds NaN or infinity")


def check_indices(name: str, indices: np.ndarray, count: int) -> None:
    """Check that every index lies in `range(count)`."""
    inside = not indices.size or (indices.min() >= 0 and indices.max() < count)
    require(inside, f"{name} has an index outside 0 to {count - 1}")


def check_number(name: str, value: object, low: float = 0, high: float = 1e30) -> None:
    """Check that a value is a number from `low` to `high`. Torch takes integers of 64 bits only."""
    in_range = isinstance(value, int | float) and low <= value <= high
    is_usable = isinstance(value, float) or (type(value) is int and abs(value) < 2**63)
    require(in_range and is_usable, f"{name} is {value!r:.40}")


def check_within(name: str, values: np.ndarray, low: float, high: float = math.inf) -> None:
    """Check that every value lies from `low` to `high`."""
    inside = not values.size or (values.min() >= low and values.max() <= high)
    require(inside, f"{name} has a value outside [{low:g}, {high:g}]")


def check_positive(name: str, values: np.ndarray) -> None:
    """Check that every value is above 0."""
    require((values > 0).all(), f"{name} has a value that is not above 0")


def check_names(name: str, names: Any, count: int | None, kinds: type | UnionType = str) -> None:
    """Check that `names` is a list of these types, and of this length unless that is None."""
    is_list = isinstance(names, list) and all(isinstance(item, kinds) for item in names)
    require(is_list, f"{name} are not a list of names")
    require(count in (None, len(names)), f"there are {len(names)} {name}, and should be {count}")


def check_columns(columns: Iterable[int], wanted: range) -> None:
    """Check the columns of a vocabulary, in which a repeated entry would leave a gap."""
    require(list(columns) == list(wanted), "the vocabulary does not have one entry for each column")
