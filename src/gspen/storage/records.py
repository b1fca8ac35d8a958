"""Dataclasses of arrays, as JSON that points into a table of arrays. Only named kinds come back."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse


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
        parts = tuple(rebuild(description["csr"], arrays, kinds))
        matrix = sparse.csr_array(parts, tuple(description["shape"]))
        matrix.check_format()
        return matrix
    kind = {each.__name__: each for each in kinds}[description["kind"]]
    return kind(
        **{key: rebuild(each, arrays, kinds) for key, each in description["fields"].items()}
    )
