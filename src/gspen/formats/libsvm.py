"""LIBSVM's multilabel format, with or without the Extreme Classification repository's header."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gspen.errors import InputError, warn
from gspen.formats.compression import has_suffix
from gspen.formats.dataset import Dataset
from gspen.formats.label_values import multi_hot
from gspen.formats.limits import MAX_COLUMNS, batches, check_labels, check_size
from gspen.formats.notation import MAX_FLOAT32, parse_number
from gspen.formats.schema import Schema
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

_HEADER = re.compile(r"([0-9]{1,30})\s+([0-9]{1,30})\s+([0-9]{1,30})")
_ROW_START = re.compile(r"([-+0-9.,]++(?:(?<=,)\s++[0-9,]++)*\s++)?(qid:\S+\s+)?[0-9]+:[-+.0-9]")
_LABELS_ALONE = re.compile(r"[\d,\s]+")
_LABEL = re.compile(r"\+?([0-9]{1,18})(\.0*)?")
_SAMPLE_SIZE = 50


class _Sizes(NamedTuple):
    """What the header declares."""

    num_rows: int
    num_features: int
    num_labels: int


class _Row(NamedTuple):
    line: int
    labels: list[int]
    indices: "array[int]"
    values: "array[float]"


def is_libsvm(source: TextFile) -> bool:
    """Return whether the name, or most of the first lines, are those of a LIBSVM file."""
    if has_suffix(source.path, ".svm", ".libsvm", ".svmlight"):
        return True
    sample = islice(_lines(source), _SAMPLE_SIZE)
    lines = [text for _, text in sample if not _LABELS_ALONE.fullmatch(text)]
    # A time of day in a file of tokens starts alike, but a tag follows it.
    rows = [text for text in lines if _ROW_START.match(text) and ":" in text.split()[-1]]
    return 2 * len(rows) > len(lines)


def read_libsvm(source: TextFile) -> Dataset:
    """Read a training file. Features are named by their indices, which fixes the first index."""
    sizes = _read_header(source)
    rows = list(_rows(source))
    first = 0 if sizes or any(0 in row.indices for row in rows) else 1
    last = sizes.num_features - 1 if sizes else max(max(row.indices, default=-1) for row in rows)
    if last < first:
        raise located_error(source.path, None, "no row has a feature")
    if not any(row.labels for row in rows):
        raise located_error(source.path, None, "no row has a label")
    feature_names = _numerals(first, last + 1)
    label_names = _numerals(0, sizes.num_labels) if sizes else []
    return _dataset(source, rows, feature_names, label_names)


def read_libsvm_for_model(source: TextFile, schema: Schema) -> Dataset:
    """Read a model's features, its labels, and then any other labels of the file."""
    feature_names = _feature_names(source, schema)
    if not all(name.isdecimal() for name in schema.label_names):
        raise located_error(source.path, None, "its labels are numbers, but the model's have names")
    return _dataset(source, list(_rows(source)), feature_names, schema.label_names)


def stream_libsvm(source: TextFile, schema: Schema, *, known: bool = False) -> Iterator[Dataset]:
    """Yield a model's features in batches. If `known`, y is 1 for a listed label, or else NaN."""
    feature_names = _feature_names(source, schema)
    for rows in batches(_rows(source)):
        data = _dataset(source, rows, feature_names, schema.label_names if known else None)
        if unseen := data.label_names[len(schema.label_names) :]:
            line = next(row.line for row in rows if int(unseen[0]) in row.labels)
            cause = f"the model has no label {unseen[0]!r}, so it cannot be given"
            raise located_error(source.path, line, cause)
        yield replace(data, y=np.where(data.y == 1, 1, np.nan))


def _numerals(start: int, stop: int) -> list[str]:
    return list(map(str, range(start, stop)))


def _feature_names(source: TextFile, schema: Schema) -> list[str]:
    """Return the indices that a model's features have in the file: from 0, or from 1."""
    count = schema.num_features
    if count is None or schema.types:
        raise located_error(source.path, None, "LIBSVM holds only numbers; the model takes more")
    numerals = _numerals(0, count + 1)
    from_zero, from_one = numerals[:-1], numerals[1:]
    if schema.feature_names in (from_zero, from_one):
        return schema.feature_names
    if _read_header(source):
        return from_zero
    for row in _rows(source):
        if 0 in row.indices:
            return from_zero
        if count in row.indices:
            return from_one
    raise located_error(
        source.path,
        None,
        "the model was not trained on LIBSVM, and no row tells whether features count from 0 or "
        f"from 1; add 0:0 or {count}:0 to a row",
    )


def _lines(source: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold a row or the header, without comments, and with their numbers."""
    for number, line in enumerate(source.lines(), 1):
        content = line.partition("#")[0].strip()
        # scikit-learn writes a row with neither labels nor features as one space.
        if content or line == " ":
            yield number, content


def _read_header(source: TextFile) -> _Sizes | None:
    line, text = next(_lines(source), (0, ""))
    match = _HEADER.fullmatch(text)
    if match is None:
        return None
    sizes = _Sizes(*map(int, match.groups()))
    check_size(source.path, sizes.num_features, MAX_COLUMNS, "features", line)
    check_labels(source.path, 1, sizes.num_labels, line)
    return sizes


def _rows(source: TextFile) -> Iterator[_Row]:
    """Yield the rows, which are checked against the header if there is one."""
    sizes = _read_header(source)
    count = 0
    for line, text in islice(_lines(source), 1 if sizes else 0, None):
        try:
            row = _parse_row(line, text)
            if sizes:
                _check_declared("feature", max(row.indices, default=-1), sizes.num_features)
                _check_declared("label", max(row.labels, default=-1), sizes.num_labels)
        except InputError as error:
            raise located_error(source.path, line, error) from None
        count += 1
        yield row
    if sizes and count != sizes.num_rows:
        cause = f"the header declares {sizes.num_rows:,} rows, but {count:,} follow"
        raise located_error(source.path, None, f"{cause}; is the file cut short?")
    if not count:
        raise located_error(source.path, None, "the file has no rows")


def _check_declared(what: str, index: int, count: int) -> None:
    if index >= count:
        raise InputError(f"{what} {index} does not exist; the header declares 0 to {count - 1}")


def _parse_row(line: int, text: str) -> _Row:
    row = _Row(line, [], array("i"), array("f"))
    words = text.split()
    start = next((position for position, word in enumerate(words) if ":" in word), len(words))
    labels = " ".join(words[:start]).split(",")
    for word in filter(None, map(str.strip, labels)):
        label = _LABEL.fullmatch(word)
        if label is None:
            raise InputError(f"labels are whole numbers from 0, with commas; found {word[:40]!r}")
        row.labels.append(int(label[1]))
    for word in words[start:]:
        index, _, written = word.partition(":")
        if index == "qid":
            continue
        value = parse_number(written)
        if not index.isdecimal() or value is None:
            raise InputError(f"expected a feature as index:value; found {word[:40]!r}")
        if len(index) > 18 or int(index) > MAX_COLUMNS:
            raise InputError(f"feature {index[:40]} is past the limit of {MAX_COLUMNS:,}")
        if abs(value) > MAX_FLOAT32:
            raise InputError(f"{word[:40]!r} is not finite in float32")
        row.indices.append(int(index))
        row.values.append(value)
    if len(set(row.indices)) < len(row.indices):
        raise InputError("a feature is given twice")
    return row


def _dataset(
    source: TextFile, rows: list[_Row], feature_names: list[str], known_labels: list[str] | None
) -> Dataset:
    """Return the data set, with the known labels and then the others. None reads no labels."""
    X = _feature_matrix(source, rows, feature_names)
    row_labels = [[] if known_labels is None else row.labels for row in rows]
    used = sorted({label for labels in row_labels for label in labels})
    label_names = list(dict.fromkeys([*(known_labels or []), *map(str, used)]))
    y = multi_hot(source.path, [list(map(str, labels)) for labels in row_labels], label_names)
    origin = "the start of each row"
    return Dataset(
        X, y, label_names, feature_names, label_source=origin, feature_columns=feature_names
    )


def _feature_matrix(source: TextFile, rows: list[_Row], names: list[str]) -> sparse.csr_array:
    first = int(names[0])
    for row in rows if first else ():
        if 0 in row.indices:
            cause = "it has a feature 0, but training counted from 1"
            raise located_error(source.path, row.line, cause)
    indices = np.concatenate([np.asarray(row.indices) for row in rows]) - first
    values = np.concatenate([np.asarray(row.values) for row in rows])
    starts = np.cumsum([0, *(len(row.indices) for row in rows)]).astype(np.int32)
    width = max(len(names), int(indices.max(initial=0)) + 1)
    X = sparse.csr_array((values, indices, starts), shape=(len(rows), width))
    if width > len(names):
        warn(f"{source.path}: features after {names[-1]} were not in training, and are ignored")
        X = X[:, : len(names)]
    X.sort_indices()
    X.eliminate_zeros()
    return X
