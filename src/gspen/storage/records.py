"""Dataclasses of arrays, as JSON that points into a table of arrays. Only named kinds come back."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gspen.storage.checks import check_indices, require


def flatten(item: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Describe `item`, and add its arrays to `arrays`, under names that begin with `name`."""
    if isinstance(item, np.ndarray):
        arrays[name] = item
        return {"array": name}
    if sparse.issparse(item):
        parts = [item.data, item.indices, item.indptr]
        return {"csr": flatten(parts, name, arrays), "shape": list(map(int, item.shape))}
    if isinstance(item, list):
        return [flatten(each, f"{name}.{index}", arrays) for index, each in enumerate(item)]
    if is_dataclass(item):
        named = ((field.name, getattr(item, field.name)) for field in fields(item))
        own = {key: flatten(value, f"{name}.{key}", arrays) for key, value in named}
        return {"kind": type(item).__name__, "fields": own}
    return item


def rebuild(description: Any, arrays: dict[str, np.ndarray], kinds: Iterable[type]) -> Any:
    """The reverse. It takes the arrays that it uses out of `arrays`."""
    if isinstance(description, list):
        return [rebuild(each, arrays, kinds) for each in description]
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays.pop(description["array"])
    if "csr" in description:
        return _sparse(rebuild(description["csr"], arrays, kinds), *description["shape"])
    kind = {each.__name__: each for each in kinds}[description["kind"]]
    return kind(
        **{key: rebuild(each, arrays, kinds) for key, each in description["fields"].items()}
    )


def _sparse(parts: list[np.ndarray], height: int, width: int) -> sparse.csr_array:
    """SciPy's own check rounds indices, and trusts the rows of a matrix that ends up empty."""
    values, columns, starts = parts
    whole = all(each.dtype in (np.int32, np.int64) for each in (columns, starts))
    require(whole, "a sparse matrix's indices are not whole numbers")
    fits = starts.shape == (height + 1,) and values.shape == columns.shape == (starts[-1],)
    ordered = fits and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    require(ordered, "a sparse matrix's rows do not match its entries")
    check_indices("a sparse matrix", columns, width)
    return sparse.csr_array((values, columns, starts), (height, width))
