"""Finds a file's format, and reads it: on its own terms, or on those of a trained model."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeAlias

from gspen.errors import InputError
from gspen.formats import libsvm
from gspen.formats.arff import ArffReader
from gspen.formats.compression import has_suffix
from gspen.formats.dataset import Dataset
from gspen.formats.images import is_image_name, stream_pictures
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.roles import LABEL_HEADINGS
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets import is_binary, is_csv, is_json, open_sheet
from gspen.formats.table import TableReader, folded
from gspen.formats.table_reading import read_table, read_table_for_model, stream_table
from gspen.formats.text import TextFile
from gspen.formats.tokens import holds_tokens, open_tokens, read_tokens
from gspen.formats.tokens.detection import first_lines, is_arff
from gspen.streams import as_path, is_dash

_Format: TypeAlias = Literal["npz", "libsvm", "arff", "sheet", "sheet or tokens"]

# The key of tokens, or the tags of spans where that key was given another name.
_JSON_TOKENS = re.compile(r'"tokens"\s*:(?!\s*\d)|"(ner_)?tags"\s*:\s*\[("O", ?)*"B-[A-Z]+"[],]')


def read(
    path: str | os.PathLike[str],
    *,
    labels: LabelSpec | None = None,
    separator: str | None = None,
    all_columns: bool = False,
) -> Dataset | SequenceDataset:
    r"""Read label sets from a table, ARFF or LIBSVM, or sequences from CoNLL, JSON Lines or `.npz`.

    Args:
        path: The file. A table is CSV, TSV, xlsx, Parquet or JSON Lines. A text file may be
            compressed by gzip, bzip2 or xz. "-" is standard input.
        labels: The label columns, as a list or a comma-separated string of names, numbers from
            1, ranges such as "1-6" and patterns such as "TAG_*"; or a Mulan XML file. By
            default, a column named `labels` or `tags`, a Mulan XML beside the file or MEKA's
            `-C n` says which they are. A file of tokens has one such column: a number, a CoNLL-U
            column or MISC key, or a key of JSON Lines.
        separator: The character between the labels in a table's cell. By default it is whichever
            of `|`, `;` and `,` the column holds.
        all_columns: Whether an ARFF file's strings and dates are features beside its others.

    Returns:
        A data set, whose `X` and `y` are what an estimator's `fit` takes, and whose `label_names`
        are the labels or tags. For label sets it also has `feature_names`, `ids`, `weights`,
        `rules`, and `ignored`, which gives the reason for each column that is not learned from.

    Raises:
        InputError: If the file cannot be read, or could be misread. The message gives the line.

    Examples:
        >>> from pathlib import Path
        >>> import gspen
        >>> text = "id,price,plan,labels\n7,$3.50,pro,billing|bug\n8,$12,free,bug\n"
        >>> _ = Path("tickets.csv").write_text(text)
        >>> data = gspen.read("tickets.csv")
        >>> data
        Dataset(2 examples, 2 features, 2 labels)
        >>> data.X["price"].tolist()
        [3.5, 12.0]
        >>> data.label_names, data.y.tolist()
        (['billing', 'bug'], [[1, 1], [0, 1]])
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name; got a {type(path).__name__}")
    return read_for_training(as_path(path), labels, separator, all_columns=all_columns)


def read_for_training(
    path: Path,
    labels: LabelSpec | None,
    separator: str | None,
    *,
    pictures: bool = True,
    all_columns: bool = False,
) -> Dataset | SequenceDataset:
    """Do what `read` does. Without `pictures`, a column of pictures' names is read as text."""
    source = TextFile(path)
    file_format = _detect_format(source)
    may_hold_tokens = file_format == "sheet or tokens" and (separator is None or not is_csv(path))
    if may_hold_tokens and holds_tokens(source, labels):
        if separator is not None:
            raise InputError(
                f"{path}: a separator is for a table's cells of labels, but this holds tokens"
            )
        return read_tokens(open_tokens(source), labels)
    _check_options(path, file_format, labels, separator)
    if file_format == "npz":
        return read_npz(path)
    if file_format == "libsvm":
        return libsvm.read_libsvm(source)
    reader = _open_table(source, file_format, labels, ())
    return read_table(reader, labels, separator, pictures=pictures, all_columns=all_columns)


def read_for_model(
    path: Path, schema: Schema, labels: LabelSpec | None = None, separator: str | None = None
) -> Dataset:
    """Read a model's features as X. y has its labels, and then any others of the file."""
    if schema.pictures and _is_picture_or_folder(path):
        raise InputError(f"{path}: pictures and their labels are listed in a CSV file")
    source = TextFile(path)
    file_format = _detect_label_set_format(source)
    _check_options(path, file_format, labels, separator)
    if file_format == "libsvm":
        return libsvm.read_libsvm_for_model(source, schema)
    reader = _open_table(source, file_format, labels, schema.feature_names or ())
    return read_table_for_model(reader, schema, labels, separator)


def stream_for_model(path: Path, schema: Schema) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time. Labels are neither needed nor read."""
    if schema.pictures and _is_picture_or_folder(path):
        return stream_pictures(path)
    source = TextFile(path)
    file_format = _detect_label_set_format(source)
    if file_format == "libsvm":
        return libsvm.stream_libsvm(source, schema)
    reader = _open_table(source, file_format, None, schema.feature_names or ())
    return stream_table(reader, schema)


def read_for_tagger(path: Path, *, num_features: int, labelled: bool) -> SequenceDataset:
    """Read sequences of feature vectors for a tagger that takes `num_features`."""
    if not holds_sequences(path):
        raise InputError(f"{path}: the model tags sequences, which are read from .npz files")
    data = read_npz(path, labelled=labelled)
    width = data.X[0].shape[1]
    if width != num_features:
        raise InputError(f"{path}: a position has {width} features; the model takes {num_features}")
    return data


def _detect_format(source: TextFile) -> _Format:
    path = source.path
    if holds_sequences(path):
        return "npz"
    if is_binary(path):
        return "sheet"
    if is_csv(path):
        return "sheet or tokens"
    if has_suffix(path, ".arff") or is_arff(source):
        return "arff"
    if is_json(source):
        has_tokens = any(map(_JSON_TOKENS.search, first_lines(source)))
        return "sheet or tokens" if has_tokens else "sheet"
    return "libsvm" if libsvm.is_libsvm(source) else "sheet or tokens"


def _detect_label_set_format(source: TextFile) -> _Format:
    file_format = _detect_format(source)
    if file_format == "npz":
        raise InputError(f"{source.path}: it holds sequences, but the model predicts label sets")
    return file_format


def _open_table(
    source: TextFile, file_format: _Format, labels: LabelSpec | None, features: Sequence[str]
) -> TableReader:
    """Return the reader of a table. The names that the caller expects help to find a header.

    A model's labels are not among them: a cell that lists several would outvote the header.
    """
    if file_format == "arff":
        return ArffReader(source)
    if isinstance(labels, str):
        labels = [labels, *labels.split(",")]
    items = labels if isinstance(labels, list) else []
    requested = [folded(item) for item in items if isinstance(item, str)]
    names = {*LABEL_HEADINGS, *map(folded, features)}
    names.update(name for name in requested if not name.isdecimal())
    patterns = [name for name in requested if "*" in name]

    def is_expected(heading: str) -> bool:
        name = folded(heading)
        return name in names or any(fnmatchcase(name, pattern) for pattern in patterns)

    return open_sheet(source, is_expected)


def _is_picture_or_folder(path: Path) -> bool:
    return (path.is_dir() and not is_dash(path)) or is_image_name(path.name)


def _check_options(
    path: Path, file_format: _Format, labels: LabelSpec | None, separator: str | None
) -> None:
    if separator is not None and file_format in ("arff", "libsvm", "npz"):
        raise InputError(f"{path}: a separator is for a table's cells of labels, as in a .csv file")
    if labels is not None and file_format in ("libsvm", "npz"):
        raise InputError(f"{path}: it has no columns to choose labels from")
