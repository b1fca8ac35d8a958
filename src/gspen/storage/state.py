"""The saving protocol, which model files, pickles and checkpoints all go through.

A part of a model gives its *state*: a dict with explicit keys, whose values are JSON values,
arrays, sparse matrices, other parts, or the user's own objects. `to_tree` turns that into a *tree*
of dicts, lists and arrays, in which no class of gspen is named. So classes may move and be renamed,
and only a kind or a key is part of the format.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from gspen.errors import InputError
from gspen.storage.checks import check_indices, require

State = dict[str, Any]
"""Its keys are gspen's own words, never a user's text."""

Tree = Any
"""A JSON value or an array, or a list or dict of trees."""

KIND = "$kind"
"""The key that says what a dict of a tree stands for."""

SPARSE = "sparse-matrix"
USER_OBJECT = "user-object"

_KINDS: dict[str, type["Saveable"]] = {}


class Saveable(ABC):
    """A part that can be saved. Giving a class a `kind` makes it known once it is imported."""

    kind: ClassVar[str]

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            known = _KINDS.setdefault(cls.kind, cls)
            assert known is cls, f"{known} has the kind {cls.kind!r} too"

    @abstractmethod
    def get_state(self) -> State:
        """Return all that `from_state` needs."""

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Build the part, on the CPU. The parts within `state` are built and checked already."""
        return cls(**state)

    def check(self) -> None:  # noqa: B027 (a part may have nothing to check)
        """Raise `InconsistentError` unless prediction can trust this part, as read from a file.

        Kernels check no bounds, so every size and index that they follow must be checked here.
        """


@dataclass(frozen=True)
class UserObject:
    """The slot for an object of the user's own. A pickle can hold it, and a model file cannot."""

    value: object
    description: str  # completes "it cannot hold your own ..."


def to_tree(value: object) -> Tree:
    """Return a state, or any value within one, as a tree."""
    if isinstance(value, Saveable):
        if _KINDS[value.kind] is not type(value):  # The user's subclass.
            return to_tree(UserObject(value, type(value).__name__))
        return {KIND: value.kind, **to_tree(value.get_state())}
    if isinstance(value, UserObject):
        return {KIND: USER_OBJECT, "value": value.value, "description": value.description}
    if isinstance(value, sparse.csr_array | sparse.csr_matrix):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
        return {KIND: SPARSE, "shape": list(map(int, value.shape)), **parts}
    if isinstance(value, dict):
        return {key: to_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_tree(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_tree(tree: Tree, *, check: bool, on_part: Callable[[Saveable], None] | None = None) -> Any:
    """Build what a tree stands for.

    Before its owner gets it, each part is checked if `check` says so, and given to `on_part`.
    """
    if isinstance(tree, list):
        return [from_tree(item, check=check, on_part=on_part) for item in tree]
    if isinstance(tree, np.ndarray):
        # joblib may give a read-only memory map, which torch and the kernels do not take.
        return np.require(tree, requirements=["WRITEABLE", "ENSUREARRAY"])
    if not isinstance(tree, dict):
        return tree
    kind = tree.get(KIND)
    if kind == USER_OBJECT:
        require(not check, "it claims to hold an object of your own")
        return tree["value"]
    state = {
        key: from_tree(item, check=check, on_part=on_part)
        for key, item in tree.items()
        if key != KIND
    }
    if kind is None:
        return state
    if kind == SPARSE:
        return _sparse_matrix(**state)
    if kind not in _KINDS:
        raise InputError(f"this release has no part of the kind {kind!r:.40}")
    part = _KINDS[kind].from_state(state)
    if check:
        part.check()
    if on_part is not None:
        on_part(part)
    return part


def _sparse_matrix(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: list[int]
) -> sparse.csr_array:
    """Return a CSR matrix, once its indices are known to be safe to follow."""
    # SciPy's own check rounds indices, and trusts the rows of a matrix that ends up empty.
    height, width = shape
    whole = all(array.dtype in (np.int32, np.int64) for array in (indices, indptr))
    require(whole, "a sparse matrix's indices are not whole numbers")
    fits = indptr.shape == (height + 1,) and data.shape == indices.shape == (indptr[-1],)
    ordered = fits and indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all()
    require(ordered, "a sparse matrix's rows do not match its entries")
    check_indices("a sparse matrix", indices, width)
    return sparse.csr_array((data, indices, indptr), (height, width))
