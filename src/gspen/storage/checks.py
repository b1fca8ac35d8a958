"""What a model file's parts must satisfy. A checksum shows only that they are as written."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from gspen.errors import InputError


class InconsistentError(InputError):
    """The parts of a model file contradict each other, so no release can have saved it."""


def require(holds: object, cause: str) -> None:
    if not holds:
        raise InconsistentError(cause)


def check_kind(name: str, part: object, *kinds: type) -> None:
    require(isinstance(part, kinds), f"{name} cannot be a {getattr(part, 'kind', part)!r:.40}")


def check_array(name: str, array: Any, dtype: Any, *shape: int | None) -> None:
    """An axis of None may have any size but 0."""
    require(isinstance(array, np.ndarray), f"{name} is not an array")
    check_matrix(name, array, dtype, *shape)


def check_sparse(name: str, matrix: Any, *shape: int | None) -> None:
    require(sparse.issparse(matrix), f"{name} is not a sparse matrix")
    check_matrix(name, matrix, np.float32, *shape)


def check_matrix(name: str, matrix: Any, dtype: Any, *shape: int | None) -> None:
    """Dense or sparse."""
    require(isinstance(matrix, np.ndarray) or sparse.issparse(matrix), f"{name} is not an array")
    wanted = np.dtype(dtype)
    require(matrix.dtype == wanted, f"{name} holds {matrix.dtype}, and should hold {wanted}")
    fits = matrix.ndim == len(shape) and all(
        found > 0 if size is None else found == size
        for found, size in zip(matrix.shape, shape, strict=True)
    )
    sizes = ", ".join("n" if size is None else str(size) for size in shape)
    require(fits, f"{name} has shape {list(matrix.shape)}, and should have [{sizes}]")
    values = matrix.data if sparse.issparse(matrix) else matrix
    require(wanted.kind != "f" or np.isfinite(values).all(), f"{name} holds NaN or infinity")


def check_indices(name: str, indices: np.ndarray, count: int) -> None:
    inside = not indices.size or (indices.min() >= 0 and indices.max() < count)
    require(inside, f"{name} has an index outside 0 to {count - 1}")


def check_number(name: str, value: Any, low: float = 0, high: float = 1e30) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    require(is_number and low <= value <= high, f"{name} is {value!r:.40}")


def check_within(name: str, values: np.ndarray, low: float, high: float = math.inf) -> None:
    inside = not values.size or (values.min() >= low and values.max() <= high)
    require(inside, f"{name} has a value outside [{low:g}, {high:g}]")


def check_positive(name: str, values: np.ndarray) -> None:
    require((values > 0).all(), f"{name} has a value that is not above 0")


def check_names(name: str, names: Any, count: int | None, kinds: Any = str) -> None:
    listed = isinstance(names, list) and all(isinstance(each, kinds) for each in names)
    require(listed, f"{name} are not a list of names")
    require(count in (None, len(names)), f"there are {len(names)} {name}, and should be {count}")


def check_columns(columns: Iterable[int], wanted: range) -> None:
    """Check the columns of a vocabulary, in which a repeated entry would leave a gap."""
    require(list(columns) == list(wanted), "the vocabulary does not have one entry for each column")
