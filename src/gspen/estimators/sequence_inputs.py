"""The tagger's door: sequences and their tags as users hold them, checked once."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.features import Matrix
from gspen.errors import InputError
from gspen.estimators.inputs import as_features
from gspen.regions import UNKNOWN

Tag = str | int


def as_sequences(sequences: Any, name: str, width: int | None) -> tuple[Matrix, NDArray[np.int64]]:
    """All positions' features as one matrix, and the sequences' lengths."""
    parts, lengths = [], []
    for index, sequence in enumerate(_listed(sequences, name, "sequences")):
        place = f"{name}[{index}]"
        if not sparse.issparse(sequence) and hasattr(sequence, "__len__") and not len(sequence):
            lengths.append(0)
            continue
        plain = (
            isinstance(sequence, np.ndarray)
            and sequence.ndim == 2
            and sequence.dtype.kind in "fiub"
        )
        if not (plain and sequence.shape[1] and np.abs(sequence).max() <= np.finfo(np.float32).max):
            sequence = as_features(sequence, place)  # Slower, but it says what is wrong.
        width = width or sequence.shape[1]
        if sequence.shape[1] != width:
            raise InputError(f"{place} has {sequence.shape[1]} features per position, not {width}")
        parts.append(sequence)
        lengths.append(sequence.shape[0])
    if any(map(sparse.issparse, parts)):
        features = sparse.vstack(list(map(sparse.csr_array, parts)), format="csr", dtype=np.float32)
    else:
        features = np.concatenate([np.empty((0, width or 0)), *parts], dtype=np.float32)
    return features, np.array(lengths, np.int64)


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
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of {of}; got a {type(items).__name__}")
    return list(items)
