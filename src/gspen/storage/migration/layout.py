"""How format 1 lays a model out: a JSON description, and one table of arrays with dotted names."""

from typing import Any

import numpy as np

Description = dict[str, Any]
Arrays = dict[str, np.ndarray]


def take_arrays(arrays: Arrays, prefix: str) -> Arrays:
    """Remove the arrays whose names have this prefix, and return them without it."""
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays.pop(name) for name in names}


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays with this prefix before each name."""
    return {prefix + name: array for name, array in arrays.items()}
