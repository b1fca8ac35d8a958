"""Finds a file's format, and reads it: on its own terms, or on those of a trained model."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeAlias

from gspen.errors import InputError
from gspen.formats import libsvm
from gspen.formats.arff import ArffReader
from gspen.formats.compression import has_suffix
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.images import is_image_name, stream_pictures
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.roles import LABEL_HEADINGS
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets import (
    check_table_options,
    is_binary,
    is_csv,
    is_json,
    is_table_of_texts,
    open_sheet,
)
from gspen.formats.sheets.fasttext import is_fasttext, is_plain_texts, open_fasttext
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import TableReader, folded
from gspen.formats.table_reading import read_table, read_table_for_model, stream_table
from gspen.formats.text import TextFile
from gspen.formats.tokens import is_conll, open_tokens, read_if_tokens, read_tokens
from gspen.formats.tokens.detection import first_lines, has_sentence_breaks, is_arff
from gspen.streams import as_path, is_dash

_Format: TypeAlias = Literal["npz", "libsvm", "arff", "fasttext", "sheet", "sheet or tokens"]


def read(
    path: str | os.PathLike[str],
    *,
    labels: LabelSpec | None = None,
    separator: str | None = None,
    types: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
    header: bool = True,
    sheet: str | int | None = None,
) -> Dataset | SequenceDataset:
    r"""Read label sets from a table, ARFF or LIBSVM, or sequences from CoNLL, JSON Lines or `.npz`.

    Args:
        path: The file. A table is CSV, TSV, xlsx, Parquet, JSON or fastText's lines. A text
            file may be compressed by gzip, bzip2 or xz. "-" is standard input.
        labels: The label columns, as a list or a comma-separated string of names, numbers from
            1, ranges such as "1-6" and patterns such as "TAG_*"; or a Mulan XML file. By
            default, a column named `labels` or `tags`, a Mulan XML beside the file or MEKA's
            `-C n` says which they are. A file of tokens has one such column: a number, a CoNLL-U
            column or MISC key, or a key of JSON Lines.
        separator: The text between the labels in a table's cell. By default it is whichever of
            `|`, `;`, `,` and a line break the column holds.
        types: The types of some columns, as `{"zip": "category"}` or `"zip=category"`: "number",
            "date", "category", "text" or "ignore". By default their cells decide.
        encoding: That of a text file, as Python names it. By default it is detected, and a pipe
            is UTF-8.
        header: Whether a table has a row of headings. Without one, its columns are named by
            their numbers from 1.
        sheet: A workbook's sheet, by name or by number from 1. By default, the first visible one.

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
    file = DataFile(
        as_path(path),
        labels=labels,
        separator=separator,
        types=types,
        encoding=encoding,
        header=header,
        sheet=sheet,
    )
    return read_for_training(file)


def read_for_training(file: DataFile, *, pictures: bool = True) -> Dataset | SequenceDataset:
    """Do what `read` does. Without `pictures`, a column of pictures' names is read as text."""
    with _collector_paused():
        return _read_any_format(file, pictures)


def _read_any_format(file: DataFile, pictures: bool) -> Dataset | SequenceDataset:
    path, labels, separator = file.path, file.labels, file.separator
    source = file.open_text()
    file_format = _detect_format(source)
    may_hold_tokens = file_format == "sheet or tokens" and (separator is None or not is_csv(path))
    may_hold_tokens = may_hold_tokens and (file.header or has_sentence_breaks(first_lines(source)))
    if may_hold_tokens and is_conll(source, labels):
        if separator is not None:
            raise InputError(
                f"{path}: a separator is for a table's cells of labels, but this holds tokens"
            )
        return read_tokens(open_tokens(file), labels)
    _check_options(file, file_format)
    if file_format == "npz":
        return read_npz(path)
    if file_format == "libsvm":
        return libsvm.read_libsvm(source)
    reader = _open_table(file, source, file_format, ())
    tokens = read_if_tokens(file, reader) if isinstance(reader, Sheet) else None
    if tokens is not None:
        return tokens
    return read_table(reader, file, pictures=pictures)


def read_for_model(file: DataFile, schema: Schema) -> Dataset:
    """Read a model's features as X. y has its labels, and then any others of the file."""
    if schema.pictures and _is_picture_or_folder(file.path):
        raise InputError(f"{file.path}: pictures and their labels are listed in a CSV file")
    source = file.open_text()
    file_format = _detect_label_set_format(source)
    _check_options(file, file_format)
    if file_format == "libsvm":
        return libsvm.read_libsvm_for_model(source, schema)
    reader = _open_table(file, source, file_format, schema.feature_names or ())
    with _collector_paused():
        return read_table_for_model(reader, file, schema)


def stream_for_model(file: DataFile, schema: Schema) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time. Labels are neither needed nor read."""
    if schema.pictures and _is_picture_or_folder(file.path):
        file.check_options("a picture or a folder")
        return stream_pictures(file.path)
    source = file.open_text()
    file_format = _detect_label_set_format(source)
    _check_options(file, file_format)
    if file_format == "libsvm":
        return libsvm.stream_libsvm(source, schema)
    features = schema.feature_names or []
    takes_texts = schema.takes_list and not schema.pictures and features in ([], ["text"])
    is_nameless = file_format == "sheet or tokens" and not is_csv(file.path)
    if takes_texts and is_nameless and file.header and is_plain_texts(source):
        file_format = "fasttext"
    reader = _open_table(file, source, file_format, features)
    if not file.header and isinstance(reader, Sheet):
        reader = _name_features(reader, features)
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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, whose searches of a large file's rows grow faster than it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _detect_format(source: TextFile) -> _Format:
    path = source.path
    if holds_sequences(path):
        return "npz"
    if is_binary(path):
        return "sheet"
    if is_csv(path) and not is_json(source):
        return "fasttext" if is_fasttext(source) else "sheet or tokens"
    if has_suffix(path, ".arff") or is_arff(source):
        return "arff"
    if is_json(source):
        return "sheet"
    if is_fasttext(source):
        return "fasttext"
    if libsvm.is_libsvm(source):
        return "libsvm"
    return "sheet" if is_table_of_texts(source) else "sheet or tokens"


def _detect_label_set_format(source: TextFile) -> _Format:
    file_format = _detect_format(source)
    if file_format == "npz":
        raise InputError(f"{source.path}: it holds sequences, but the model predicts label sets")
    return file_format


def _open_table(
    file: DataFile, source: TextFile, file_format: _Format, features: Sequence[str]
) -> TableReader:
    """Return the reader of a table. The names that the caller expects help to find a header.

    A model's labels are not among them: a cell that lists several would outvote the header.
    """
    if file_format == "arff":
        return ArffReader(source)
    if file_format == "fasttext":
        return open_fasttext(source)
    labels = file.labels
    if isinstance(labels, str):
        labels = [labels, *labels.split(",")]
    items = labels if isinstance(labels, list) else []
    requested = [folded(item) for item in items if isinstance(item, str)]
    names = {*LABEL_HEADINGS, *(name for name in requested if not name.isdecimal())}
    # A row of data may hold a number or two by chance.
    names.update(folded(name) for name in features if len(features) > 2 or not name.isdecimal())
    patterns = [name for name in requested if "*" in name]

    def is_expected(heading: str) -> bool:
        name = folded(heading)
        return name in names or any(fnmatchcase(name, pattern) for pattern in patterns)

    sheet = open_sheet(source, is_expected, header=file.header, sheet=file.sheet)
    has_features = {field.name for field in sheet.fields}.issuperset(features)
    if file.header and _are_numbered(features) and not has_features:
        raise InputError(
            f"{file.path}: the model's columns are numbered, but the header does not name them "
            "so; if the table has no header, give --no-header"
        )
    return sheet


def _name_features(sheet: Sheet, features: Sequence[str]) -> Sheet:
    """Name the columns of a table without a header, where it lacks those of the labels.

    The features are then its last columns, if it has no others or if none stood between them.
    """
    width, count = len(sheet.fields), len(features)
    if _are_numbered(features):
        numbers = list(map(int, features))
        are_adjacent = max(numbers) - min(numbers) == count - 1
        is_clear = width < max(numbers) and (width == count or (are_adjacent and width > count))
    else:
        is_clear = width == count == 1
    if not is_clear:
        return sheet
    last = zip(sheet.fields[-count:], features, strict=True)
    renamed = [replace(field, name=name) for field, name in last]
    return replace(sheet, fields=[*sheet.fields[:-count], *renamed])


def _are_numbered(features: Sequence[str]) -> bool:
    return bool(features) and all(name.isdecimal() and name != "0" for name in features)


def _is_picture_or_folder(path: Path) -> bool:
    return (path.is_dir() and not is_dash(path)) or is_image_name(path.name)


def _check_options(file: DataFile, file_format: _Format) -> None:
    path = file.path
    if file_format == "npz":
        file.check_options("an .npz file")
    elif file_format == "libsvm":
        file.check_options("LIBSVM", "encoding")
    elif file_format in ("arff", "fasttext"):
        content = "ARFF" if file_format == "arff" else "in fastText's format"
        file.check_options(content, "types", "encoding")
    else:
        check_table_options(file)
    if file.separator is not None and file_format in ("arff", "fasttext", "libsvm", "npz"):
        raise InputError(f"{path}: a separator is for a table's cells of labels, as in a .csv file")
    if file.labels is not None and file_format in ("libsvm", "npz"):
        raise InputError(f"{path}: it has no columns to choose labels from")
