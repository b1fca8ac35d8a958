"""Opens a file with its format's reader: on its own terms, or on those of a trained model."""

import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gspen.errors import InputError
from gspen.formats import libsvm
from gspen.formats.arff.rows import ArffReader
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.detection import (
    detect_format,
    detect_training_format,
    first_lines,
    is_lone_word,
    is_plain_texts,
)
from gspen.formats.images import is_image_name, stream_pictures
from gspen.formats.labels import LabelSpec, expected_headings
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.record_ends import cut_into_records
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets.csv import open_csv
from gspen.formats.sheets.excel import open_workbook
from gspen.formats.sheets.fasttext import open_fasttext
from gspen.formats.sheets.jsonl import open_jsonl
from gspen.formats.sheets.parquet import open_parquet
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import TableReader, folded
from gspen.formats.table_reading import read_table, stream_table, stream_with_known
from gspen.formats.tokens import TokenFile, read_tokens
from gspen.formats.tokens.columns import ConllColumns
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.detection import looks_like_columns
from gspen.formats.tokens.prose import Prose
from gspen.formats.tokens.syntax import TOKEN_HEADINGS
from gspen.formats.tokens.table import TokenTable
from gspen.formats.tokens.table_layout import holds_tokens
from gspen.streams import as_path, is_dash

# What messages call each format, and then the options that it takes.
_OPTIONS = {
    "npz": ("an .npz file",),
    "libsvm": ("LIBSVM", "encoding"),
    "arff": ("ARFF", "labels", "types", "encoding"),
    "fasttext": ("a text per line", "labels", "types", "encoding"),
    "parquet": ("Parquet", "labels", "separator", "types"),
    "xlsx": ("a workbook", "labels", "separator", "types", "header", "sheet"),
    "jsonl": ("JSON", "labels", "separator", "types", "encoding"),
    "csv": ("a table in text", "labels", "separator", "types", "encoding", "header"),
    "conll": ("a file of tokens", "labels", "encoding"),
    "conllu": ("CoNLL-U", "labels", "encoding"),
    "text": ("plain text", "labels", "encoding"),
}
_TOKEN_READERS: dict[str, type[TokenFile]] = {
    "conll": ConllColumns,
    "conllu": Conllu,
    "text": Prose,
}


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


@_collector_paused()
def read_for_training(file: DataFile, *, pictures: bool = True) -> Dataset | SequenceDataset:
    """Do what `read` does. Without `pictures`, a column of pictures' names is read as text."""
    source = file.open_text()
    file_format = detect_training_format(file)
    file.check_options(*_OPTIONS[file_format])
    if file_format == "npz":
        return read_npz(file.path)
    if file_format == "libsvm":
        return libsvm.read_libsvm(source)
    if file_format in _TOKEN_READERS:
        return read_tokens(_TOKEN_READERS[file_format](source), file.labels)
    table = _open_table(file, file_format, ())
    if isinstance(table, Sheet) and file.separator is None and holds_tokens(table, file.labels):
        file.check_options("a table of tokens", "labels", "encoding", "header", "sheet")
        return read_tokens(TokenTable(source, table), file.labels)
    return read_table(table, file, None, pictures=pictures)


@_collector_paused()
def read_for_model(file: DataFile, schema: Schema) -> Dataset:
    """Read a model's features as X. y has its labels, and then any others of the file."""
    if schema.pictures and _is_picture_or_folder(file.path):
        raise InputError(f"{file.path}: pictures and their labels are listed in a CSV file")
    file_format = _label_set_format(file)
    if file_format == "libsvm":
        return libsvm.read_libsvm_for_model(file.open_text(), schema)
    return read_table(_open_table(file, file_format, schema.feature_names or ()), file, schema)


def stream_for_model(file: DataFile, schema: Schema, *, known: bool = False) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time.

    Labels are read only if `known`. y then has those that the file gives, and NaN for the others.
    """
    if schema.pictures and _is_picture_or_folder(file.path):
        if known:
            raise InputError(f"{file.path}: pictures and their labels are listed in a CSV file")
        file.check_options("a picture or a folder")
        return stream_pictures(file.path)
    features = schema.feature_names or []
    takes_texts = schema.takes_list and not schema.pictures and features in ([], ["text"])
    file_format = _label_set_format(file, takes_texts=takes_texts)
    cut_into_records(file, file_format)
    if file_format == "libsvm":
        return libsvm.stream_libsvm(file.open_text(), schema, known=known)
    table = _open_table(file, file_format, features)
    if not file.header and isinstance(table, Sheet):
        table = _name_features(table, features)
    return stream_with_known(table, file, schema) if known else stream_table(table, file, schema)


def open_tokens(file: DataFile, model_tags: Collection[object] | None = None) -> TokenFile:
    """Return a file's reader. With `model_tags`, it is to be tagged, and so may be plain text."""
    source = file.open_text()
    file_format = _token_format(file, model_tags)
    file.check_options(*_OPTIONS[file_format])
    cut_into_records(file, file_format)
    if file_format in _TOKEN_READERS:
        return _TOKEN_READERS[file_format](source)
    if (
        file_format == "jsonl"
        and model_tags is not None
        and not any(map(str.strip, source.lines()))
    ):
        return Prose(source)  # No records need no predictions.
    sheet = open_sheet(file, file_format, lambda heading: folded(heading) in TOKEN_HEADINGS)
    table = TokenTable(source, sheet)
    if source.is_whole or table.has_independent_rows:
        return table
    source.cut(None)
    return open_tokens(file, model_tags)


def read_for_tagger(path: Path, *, num_features: int, labelled: bool) -> SequenceDataset:
    """Read sequences of feature vectors for a tagger that takes `num_features`."""
    if not holds_sequences(path):
        raise InputError(f"{path}: the model tags sequences, which are read from .npz files")
    data = read_npz(path, labelled=labelled)
    width = data.X[0].shape[1]
    if width != num_features:
        raise InputError(f"{path}: a position has {width} features; the model takes {num_features}")
    return data


def open_sheet(file: DataFile, file_format: str, is_expected: Callable[[str], bool]) -> Sheet:
    """Return a table's reader. `is_expected` helps to find a header that is below a title."""
    if file_format == "parquet":
        return open_parquet(file.path)
    if file_format == "xlsx":
        return open_workbook(file.path, is_expected if file.header else None, file.sheet)
    if file_format == "jsonl":
        return open_jsonl(file.open_text())
    if file_format == "fasttext":
        return open_fasttext(file.open_text())
    return open_csv(file.open_text(), is_expected if file.header else None)


def _label_set_format(file: DataFile, *, takes_texts: bool = False) -> str:
    """Return the format of a file for a model of label sets, and check the options against it."""
    file_format = detect_format(file)
    if file_format == "npz":
        raise InputError(f"{file.path}: it holds sequences, but the model predicts label sets")
    if file_format in _TOKEN_READERS:
        file_format = "fasttext" if takes_texts and file.header and is_plain_texts(file) else "csv"
    file.check_options(*_OPTIONS[file_format])
    return file_format


def _token_format(file: DataFile, model_tags: Collection[object] | None) -> str:
    """Return the format of a file for a tagger: the one that is given, or else the detected one."""
    if file.input_format not in (None, "table"):
        return str(file.input_format)
    file_format = detect_format(file)
    if file_format in ("npz", "arff"):
        raise InputError(
            f"{file.path}: the model tags tokens, which are read from CoNLL columns, CoNLL-U, a "
            "table or plain text"
        )
    if file_format in ("parquet", "xlsx", "jsonl", "csv"):
        return file_format
    if file.input_format == "table":
        return "csv"
    if file_format == "conllu":
        return file_format
    lines = first_lines(file)
    is_columns = model_tags is None or looks_like_columns(lines, model_tags)
    # A lone word may be the first token of a sentence that is still arriving.
    is_columns |= not file.open_text().is_whole and is_lone_word(lines)
    return "conll" if is_columns else "text"


def _open_table(file: DataFile, file_format: str, features: Sequence[str]) -> TableReader:
    if file_format == "arff":
        return ArffReader(file.open_text())
    sheet = open_sheet(file, file_format, expected_headings(file.labels, features))
    has_features = {field.name for field in sheet.fields}.issuperset(features)
    if file.header and _are_numbered(features) and not has_features:
        raise InputError(
            f"{file.path}: the model's columns are numbered, but the header does not name them "
            "so; if the table has no header, give --no-header"
        )
    return sheet


def _name_features(sheet: Sheet, features: Sequence[str]) -> Sheet:
    """Name the columns of a table that has no header, and lacks some of training's columns.

    It must have the features alone, or end in the model's only one.
    """
    width, count = len(sheet.fields), len(features)
    if _are_numbered(features):
        is_clear = width < max(map(int, features)) and count in (1, width)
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
