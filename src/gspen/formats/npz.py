"""Sequences of feature vectors, from a NumPy archive with `features`, `lengths` and `labels`."""

from pathlib import Path

import numpy as np

from gspen.errors import InputError
from gspen.formats.limits import check_archive
from gspen.formats.sequence_dataset import SequenceDataset

_NAMES = ("features", "lengths", "labels")
_UNKNOWN = -100
_MAX_LENGTH = 2.0**40


def holds_sequences(path: Path) -> bool:
    """Return whether the name is that of a NumPy archive."""
    return path.suffix.lower() == ".npz"


def read_npz(path: Path, *, labelled: bool = True) -> SequenceDataset:
    """Read the sequences. Unless `labelled`, no labels are needed, and all tags are unknown."""
    try:
        arrays = _load(path, _NAMES if labelled else _NAMES[:2])
        lengths = _check_lengths(arrays["lengths"])
        features = _check_features(arrays["features"], lengths)
        tags = _check_tags(arrays["labels"], lengths) if labelled else [None] * len(features)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    spans = [slice(end - size, end) for end, size in zip(lengths.cumsum(), lengths, strict=True)]
    names = sorted({tag for tag in tags if tag is not None})
    X = [features[span] for span in spans]
    y = [tags[span] for span in spans]
    return SequenceDataset(X, y, names)


def _load(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    try:
        check_archive(path)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if missing := [name for name in names if name not in archive.files]:
                raise InputError(f"there is no array {missing[0]!r}; the file has {archive.files}")
            return {name: np.asarray(archive[name]) for name in names}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None
    except Exception as error:  # Damage can surface from zipfile, a decompressor or a parser.
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds Python objects, which are never unpickled; join the sequences with "
                "numpy.concatenate, save their lengths, and convert text with astype(str)"
            ) from None
        raise InputError(f"it is damaged, or was not written by numpy.savez ({error})") from None


def _check_lengths(lengths: np.ndarray) -> np.ndarray:
    if lengths.ndim != 1 or not len(lengths) or lengths.dtype.kind not in "fiu":
        raise InputError(f"lengths must hold a number per sequence; got {_describe(lengths)}")
    exact = lengths.astype(float)
    is_valid = (exact >= 0) & (exact == exact.round()) & (exact < _MAX_LENGTH)
    if not is_valid.all():
        index = is_valid.argmin()
        raise InputError(f"lengths[{index}] is {lengths[index]}; it must be a whole number from 0")
    return lengths.astype(np.int64)


def _check_features(features: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if features.dtype.kind not in "biuf" or not features.size:
        raise InputError(f"features must hold numbers; got {_describe(features)}")
    with np.errstate(over="ignore"):
        rows = _join_positions("features", features, lengths, axes=2).astype(np.float32)
    is_finite = np.isfinite(rows)
    if not is_finite.all():
        row, column = np.argwhere(~is_finite)[0]
        index = np.searchsorted(lengths.cumsum(), row, side="right")
        raise InputError(
            f"sequence {index}, position {row - lengths[:index].sum()}: feature {column} is "
            f"{rows[row, column]}; features must be finite in float32"
        )
    return rows


def _check_tags(labels: np.ndarray, lengths: np.ndarray) -> list[str | int | None]:
    labels = _join_positions("labels", labels, lengths, axes=1)
    if labels.dtype.kind == "S":
        try:
            labels = np.char.decode(labels, "utf-8")
        except UnicodeDecodeError as error:
            raise InputError(f"the label {error.object!r} is not UTF-8; save it as text") from None
    if labels.dtype.kind == "U":
        return labels.tolist()
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), _UNKNOWN, labels)
    is_numeric = labels.dtype.kind in "biuf"
    if not is_numeric or not all(float(label).is_integer() for label in np.unique(labels)):
        raise InputError(f"labels must hold text or whole numbers; got {_describe(labels)}")
    return [None if label == _UNKNOWN else int(label) for label in labels.tolist()]


def _join_positions(name: str, array: np.ndarray, lengths: np.ndarray, axes: int) -> np.ndarray:
    """Return a row per position, from sequences that are end to end or padded to one length."""
    if array.ndim == axes and len(array) == lengths.sum():
        return array
    if array.ndim == axes + 1 and len(array) == len(lengths) and array.shape[1] >= lengths.max():
        return array[np.arange(array.shape[1]) < lengths[:, None]]
    rest = ", features" if axes == 2 else ""
    raise InputError(
        f"by the lengths, {name} must have shape [{lengths.sum()}{rest}] or, padded, "
        f"[{len(lengths)}, {lengths.max()} or more{rest}]; got {list(array.shape)}"
    )


def _describe(array: np.ndarray) -> str:
    return f"{array.dtype} of shape {list(array.shape)}"
