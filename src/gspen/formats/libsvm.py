"""LIBSVM's multilabel format, with or without the Extreme Classification repository's header."""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gspen.errors import InputError, warn
from gspen.formats.dataset import Dataset
from gspen.formats.limits import MAX_COLUMNS, batches, check_labels, check_size
from gspen.formats.schema import Schema
from gspen.formats.table import located_error, parse_number
from gspen.formats.text import TextFile

_SUFFIX = re.compile(r"\.(svm|libsvm|svmlight)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_HEADER = re.compile(r"([0-9]{1,30})\s+([0-9]{1,30})\s+([0-9]{1,30})")
_START = re.compile(r"([-+0-9.,]++(?:(?<=,)\s++[0-9,]++)*\s++)?(qid:\S+\s+)?[0-9]+:[-+.0-9]")
_LABEL = re.compile(r"\+?([0-9]{1,18})(\.0*)?")
_LARGEST = float(np.finfo(np.float32).max)


class _Row(NamedTuple):
    line: int
    labels: list[int]
    indices: "array[int]"
    values: "array[float]"


def is_libsvm(source: TextFile) -> bool:
    if _SUFFIX.search(source.path.name):
        return True
    lines = [line for _, line in islice(_lines(source), 50) if not re.fullmatch(r"[\d,\s]+", line)]
    # A time of day in a file of tokens starts alike, but a tag follows it.
    rows = [line for line in lines if _START.match(line) and ":" in line.split()[-1]]
    return 2 * len(rows) > len(lines)


def read_libsvm(source: TextFile) -> Dataset:
    """Features are named by their indices, so a later file's are never counted from elsewhere."""
    header, rows = _header(source), list(_rows(source))
    first = 0 if header or any(0 in row.indices for row in rows) else 1
    last = header[1] - 1 if header else max(max(row.indices, default=-1) for row in rows)
    if last < first:
        raise located_error(source.path, None, "no row has a feature")
    if not any(row.labels for row in rows):
        raise located_error(source.path, None, "no row has a label")
    labels = list(map(str, range(header[2]))) if header else []
    return _assemble(source, rows, first, list(map(str, range(first, last + 1))), labels)


def read_libsvm_for_model(source: TextFile, model: Schema) -> Dataset:
    first, names = _numbering(source, model)
    if not all(name.isdecimal() for name in model.label_names):
        raise located_error(source.path, None, "its labels are numbers, but the model's have names")
    return _assemble(source, list(_rows(source)), first, names, model.label_names)


def stream_libsvm(source: TextFile, model: Schema) -> Iterator[Dataset]:
    first, names = _numbering(source, model)
    for rows in batches(_rows(source)):
        yield _assemble(source, rows, first, names, None)


def _numbering(source: TextFile, model: Schema) -> tuple[int, list[str]]:
    """The index of the model's first feature, and the features' names."""
    if (width := model.width) is None or model.kinds:
        raise located_error(source.path, None, "LIBSVM holds only numbers; the model takes more")
    numbered = list(map(str, range(width + 1)))
    if model.names in (numbered[:-1], numbered[1:]):
        return int(model.names[0]), model.names
    if _header(source):
        return 0, numbered[:-1]
    for row in _rows(source):
        if 0 in row.indices or width in row.indices:
            return (0, numbered[:-1]) if 0 in row.indices else (1, numbered[1:])
    raise located_error(
        source.path,
        None,
        "the model was not trained on LIBSVM, and no row tells whether features count from 0 or "
        f"from 1; add 0:0 or {width}:0 to a row",
    )


def _lines(source: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source.lines(), 1):
        # scikit-learn writes a row with neither labels nor features as one space.
        if (content := line.partition("#")[0].strip()) or line == " ":
            yield number, content


def _header(source: TextFile) -> tuple[int, int, int] | None:
    """The declared numbers of rows, features and labels."""
    line, text = next(_lines(source), (0, ""))
    if not (sizes := _HEADER.fullmatch(text)):
        return None
    rows, features, labels = map(int, sizes.groups())
    check_size(source.path, features, MAX_COLUMNS, "features", line)
    check_labels(source.path, 1, labels, line)
    return rows, features, labels


def _rows(source: TextFile) -> Iterator[_Row]:
    header, count = _header(source), 0
    for line, text in islice(_lines(source), bool(header), None):
        try:
            row = _parse(line, text)
            for what, found, at in (("feature", row.indices, 1), ("label", row.labels, 2)):
                if header and (last := max(found, default=-1)) >= header[at]:
                    raise InputError(
                        f"{what} {last} does not exist; the header declares 0 to {header[at] - 1}"
                    )
        except InputError as error:
            raise located_error(source.path, line, error) from None
        count += 1
        yield row
    if header and count != header[0]:
        cause = f"the header declares {header[0]:,} rows, but {count:,} follow"
        raise located_error(source.path, None, f"{cause}; is the file cut short?")
    if not count:
        raise located_error(source.path, None, "the file has no rows")


def _parse(line: int, text: str) -> _Row:
    words, row = text.split(), _Row(line, [], array("i"), array("f"))
    start = next((at for at, word in enumerate(words) if ":" in word), len(words))
    for word in filter(None, map(str.strip, " ".join(words[:start]).split(","))):
        if not (label := _LABEL.fullmatch(word)):
            raise InputError(f"labels are whole numbers from 0, with commas; found {word[:40]!r}")
        row.labels.append(int(label[1]))
    for word in words[start:]:
        index, _, written = word.partition(":")
        if index == "qid":
            continue
        if not index.isdecimal() or (value := parse_number(written)) is None:
            raise InputError(f"expected a feature as index:value; found {word[:40]!r}")
        if len(index) > 18 or int(index) > MAX_COLUMNS:
            raise InputError(f"feature {index[:40]} is past the limit of {MAX_COLUMNS:,}")
        if abs(value) > _LARGEST:
            raise InputError(f"{word[:40]!r} is not finite in float32")
        row.indices.append(int(index))
        row.values.append(value)
    if len(set(row.indices)) < len(row.indices):
        raise InputError("a feature is given twice")
    return row


def _assemble(
    source: TextFile, rows: list[_Row], first: int, names: list[str], labels: list[str] | None
) -> Dataset:
    """`labels` come first, and then the rows' others. None leaves them all unread."""
    if first and (line := next((row.line for row in rows if 0 in row.indices), None)):
        raise located_error(source.path, line, "it has a feature 0, but training counted from 1")
    indices = np.concatenate([np.asarray(row.indices) for row in rows]) - first
    values = np.concatenate([np.asarray(row.values) for row in rows])
    starts = np.cumsum([0, *(len(row.indices) for row in rows)]).astype(np.int32)
    width = max(len(names), int(indices.max(initial=0)) + 1)
    X = sparse.csr_array((values, indices, starts), shape=(len(rows), width))
    if width > len(names):
        message = f"{source.path}: features after {names[-1]} were not in training, and are ignored"
        warn(message)
        X = X[:, : len(names)]
    X.sort_indices()
    X.eliminate_zeros()
    sets = [[] if labels is None else row.labels for row in rows]
    y, labels = _label_matrix(source, sets, labels or [])
    return Dataset(X, y, labels, names, None, "the start of each row", names, {})


def _label_matrix(
    source: TextFile, sets: list[list[int]], known: Iterable[str]
) -> tuple[np.ndarray, list[str]]:
    found = map(str, sorted({label for row in sets for label in row}))
    places = {name: at for at, name in enumerate(dict.fromkeys([*known, *found]))}
    check_labels(source.path, len(sets), len(places))
    y = np.zeros((len(sets), len(places)), np.int32)
    for row, labels in enumerate(sets):
        y[row, [places[str(label)] for label in labels]] = 1
    return y, list(places)
