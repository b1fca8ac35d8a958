"""Opens the reader of a table, whatever its format and its task."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gspen.errors import InputError
from gspen.formats.arff.rows import ArffReader
from gspen.formats.data_file import DataFile
from gspen.formats.detection import (
    detect_format,
    is_plain_texts,
)
from gspen.formats.images import is_image_name
from gspen.formats.labels import expected_headings
from gspen.formats.schema import Schema
from gspen.formats.sheets.csv import open_csv
from gspen.formats.sheets.excel import open_workbook
from gspen.formats.sheets.fasttext import open_fasttext
from gspen.formats.sheets.jsonl import open_jsonl
from gspen.formats.sheets.parquet import open_parquet
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import TableReader, excerpts
from gspen.streams import is_dash

# What messages call each format, and then the options that it takes.
OPTIONS = {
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


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, whose searches of a large file's rows grow faster than it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def row_format(file: DataFile, *, takes_texts: bool = False) -> str:
    """Return the format of a file that has a row per example, and so is no file of tokens."""
    file_format = detect_format(file)
    if file_format not in ("conll", "conllu"):
        return file_format
    return "fasttext" if takes_texts and file.header and is_plain_texts(file) else "csv"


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


def open_table(
    file: DataFile, file_format: str, features: Sequence[str], targets: Sequence[str] = ()
) -> TableReader:
    """Return the reader of a table or of ARFF. A model's features and targets show the header."""
    if file_format == "arff":
        return ArffReader(file.open_text())
    is_expected = expected_headings(file.labels or file.targets, [*features, *targets])
    sheet = open_sheet(file, file_format, is_expected)
    has_features = {field.name for field in sheet.fields}.issuperset(features)
    if file.header and _are_numbered(features) and not has_features:
        may_lack_header = "header" in OPTIONS[file_format]
        hint = ", or give --no-header if the table has no header" if may_lack_header else ""
        raise InputError(
            f"{file.path}: the model's features are the numbered columns {excerpts(features)}; "
            f"name them so{hint}"
        )
    return sheet


def name_features(sheet: TableReader, file: DataFile, features: Sequence[str]) -> TableReader:
    """Name the columns of a table that has no header, and lacks some of training's columns.

    It must have the features alone, or end in the model's only one.
    """
    if file.header or not isinstance(sheet, Sheet):
        return sheet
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


def is_pictures(file: DataFile, schema: Schema) -> bool:
    """Return whether a model of pictures is given a picture or a folder, in place of a table."""
    path = file.path
    return schema.pictures and ((path.is_dir() and not is_dash(path)) or is_image_name(path.name))


def check_not_pictures(file: DataFile, schema: Schema) -> None:
    """Refuse a picture or a folder where labels are needed."""
    if is_pictures(file, schema):
        raise InputError(f"{file.path}: pictures and their labels are listed in a CSV file")


def _are_numbered(features: Sequence[str]) -> bool:
    return bool(features) and all(name.isdecimal() and name != "0" for name in features)
