"""The tagger's door: sequences and their tags as users hold them, checked once."""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.errors import InputError
from gspen.estimators.inputs import as_features, column_names
from gspen.matrices import Matrix
from gspen.regions import UNKNOWN

Tag = str | int


class Layout(NamedTuple):
    """What each position must hold, as far as that is settled."""

    width: int | None = None
    names: list[str] | None = None


def as_sequences(
    sequences: Any, name: str, layout: Layout
) -> tuple[Matrix, NDArray[np.int64], Layout]:
    """All positions' features as one matrix, the sequences' lengths, and the layout they share."""
    (width, names), parts, lengths = layout, [], []
    for index, sequence in enumerate(_listed(sequences, name, "sequences")):
        place = f"{name}[{index}]"
        if isinstance(sequence, str | bytes):
            raise InputError(f"{place} is text; a sequence is an array [positions, features]")
        if _is_empty(sequence):
            lengths.append(0)
            continue
        if not _is_plain(sequence):
            names = names or column_names(sequence)
            sequence = as_features(sequence, place, names)  # Slower, but it says what is wrong.
        width = width or sequence.shape[1]
        if sequence.shape[1] != width:
            raise InputError(f"{place} has {sequence.shape[1]} features per position, not {width}")
        parts.append(sequence)
        lengths.append(sequence.shape[0])
    if any(map(sparse.issparse, parts)):
        features = sparse.vstack(list(map(sparse.csr_array, parts)), format="csr", dtype=np.float32)
    else:
        features = np.concatenate([np.empty((0, width or 0)), *parts], dtype=np.float32)
    return features, np.array(lengths, np.int64), Layout(width, names)


def _is_empty(sequence: Any) -> bool:
    if hasattr(sequence, "shape"):
        return tuple(sequence.shape[:1]) == (0,)
    return isinstance(sequence, list | tuple) and not sequence


def _is_plain(sequence: Any) -> bool:
    if type(sequence) is not np.ndarray or sequence.ndim != 2 or sequence.dtype.kind not in "fiub":
        return False
    return bool(sequence.size and np.abs(sequence).max() <= np.finfo(np.float32).max)


def as_tags(sequences: Any, name: str) -> list[list[Tag | None]]:
    """Lists of tags that are all text or all whole numbers, with None for unknown."""
    result = []
    for index, sequence in enumerate(_listed(sequences, name, "lists of tags")):
        tags = sequence.tolist() if hasattr(sequence, "tolist") else sequence
        place = f"{name}[{index}]"
        result.append([_tag(tag, place) for tag in _listed(tags, place, "tags")])
    if {int, str} <= {type(tag) for tags in result for tag in tags}:
        raise InputError(f"{name} mixes tags that are text with tags that are numbers")
    return result


def _tag(tag: Any, place: str) -> Tag | None:
    if isinstance(tag, str):
        return str(tag)
    if tag is None or (isinstance(tag, Real) and (tag != tag or tag == UNKNOWN)):
        return None
    if isinstance(tag, Real | np.bool_) and float(tag).is_integer():
        return int(tag)  # type: ignore[arg-type]
    raise InputError(f"{place} holds {tag!r}; a tag is text or a whole number, or None if unknown")


def _listed(items: Any, name: str, of: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of {of}; got a {type(items).__name__}")
    return list(items)
