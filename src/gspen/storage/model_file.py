"""Model files and checkpoint entries: a tree, whose arrays are kept apart from its JSON."""

import os
from collections.abc import Callable

import numpy as np

from gspen.errors import InputError
from gspen.storage.checks import InconsistentError, OutsideFileError
from gspen.storage.container import FORMAT_VERSION, read_container, write_container
from gspen.storage.migration.files import upgrade_file
from gspen.storage.state import KIND, USER_OBJECT, Saveable, Tree, from_tree, to_tree

_ARRAY = "$array"

# What building a part raises when a key is missing, or a value is of another type.
_UNBUILDABLE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write_file(path: str | os.PathLike[str], value: object) -> None:
    """Save a part, or any value of a state, atomically."""
    arrays: dict[str, np.ndarray] = {}
    description = _take_arrays(to_tree(value), "", arrays)
    write_container(path, description, arrays)


def read_file(
    path: str | os.PathLike[str],
    on_part: Callable[[Saveable], None] | None = None,
    import_kind: Callable[[object], object] | None = None,
) -> object:
    """Build and check what a file of any format version holds. Nothing is unpickled.

    `on_part` gets each part as soon as it is built. `import_kind` first gets the kind of the
    whole, so that it can import the classes of the parts.
    """
    version, description, arrays = read_container(path)
    try:
        if version < FORMAT_VERSION:
            tree = upgrade_file(description, arrays)
        else:
            tree = _put_arrays(description, arrays)
        if import_kind is not None and isinstance(tree, dict):
            import_kind(tree.get(KIND))
        return from_tree(tree, check=True, on_part=on_part)
    except InconsistentError as error:
        raise InputError(
            f"{path}: the model file is inconsistent: {error}; save it again or, if a newer "
            "release saved it, upgrade gspen"
        ) from None
    except OutsideFileError:
        raise
    except _UNBUILDABLE as error:
        raise InputError(
            f"{path}: this release cannot build the model that the file describes "
            f"({error!r:.400}); if a newer release saved it, upgrade gspen"
        ) from None


def _take_arrays(tree: Tree, name: str, arrays: dict[str, np.ndarray]) -> Tree:
    """Return the tree as JSON, and move its arrays to `arrays`, named by their place in it."""
    if isinstance(tree, np.ndarray):
        arrays[name] = tree
        return {_ARRAY: name}
    if isinstance(tree, list):
        return [_take_arrays(item, f"{name}/{index}", arrays) for index, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    if tree.get(KIND) == USER_OBJECT:
        raise InputError(
            f"a model file holds no code, so it cannot hold your own {tree['description']}; "
            "save this estimator with pickle"
        )
    return {key: _take_arrays(item, f"{name}/{key}", arrays) for key, item in tree.items()}


def _put_arrays(description: Tree, arrays: dict[str, np.ndarray]) -> Tree:
    """Return the tree that JSON describes, with each array in the place that names it."""
    if isinstance(description, list):
        return [_put_arrays(item, arrays) for item in description]
    if not isinstance(description, dict):
        return description
    if _ARRAY in description:
        return arrays.pop(description[_ARRAY])
    return {key: _put_arrays(item, arrays) for key, item in description.items()}
