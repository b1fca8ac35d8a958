"""The two ways to read a file: on its own terms, or on those of a trained model."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gspen.errors import InputError
from gspen.formats import arff_reading, libsvm, sheet_reading
from gspen.formats.dataset import Dataset
from gspen.formats.images import is_image_name, unlisted_pictures
from gspen.formats.labels import LabelSpec
from gspen.formats.limits import batches
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets import is_binary, is_csv, is_json
from gspen.formats.text import TextFile
from gspen.formats.tokens import holds_tokens, open_tokens, read_tokens
from gspen.formats.tokens.detection import first_lines, is_arff
from gspen.streams import as_path, is_dash

_ARFF = re.compile(r"\.arff(\.(gz|bz2|xz))?$", re.IGNORECASE)
# The key of tokens, or the tags of spans where that key was given another name.
_OF_TOKENS = re.compile(r'"tokens"\s*:(?!\s*\d)|"(ner_)?tags"\s*:\s*\[("O", ?)*"B-[A-Z]+"[],]')


def read(
    path: str | os.PathLike[str],
    *,
    labels: LabelSpec | None = None,
    separator: str | None = None,
    all_columns: bool = False,
) -> Dataset | SequenceDataset:
    """Read label sets from a table, ARFF or LIBSVM, or sequences from CoNLL, JSON Lines or `.npz`.

    Args:
        path: the file. A table is CSV, TSV, xlsx, Parquet or JSON Lines. A text file may be
            compressed by gzip, bzip2 or xz. "-" is standard input.
        labels: the label columns, as a list or a comma-separated string of names, numbers from
            1, ranges such as "1-6" and patterns such as "TAG_*"; or a Mulan XML file. By
            default, a column named `labels` or `tags`, a Mulan XML beside the file or MEKA's
            `-C n` says which they are. A file of tokens has one such column: a number, a CoNLL-U
            column or MISC key, or a key of JSON Lines.
        separator: the character between the labels in a table's cell. By default it is whichever
            of `|`, `;` and `,` the column holds.
        all_columns: whether an ARFF file's strings and dates are features beside its others.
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
    source = TextFile(path)
    form = _format(source)
    if form == "other" and separator is None and holds_tokens(source, labels):
        return read_tokens(open_tokens(source), labels)
    if form == "other" and not is_csv(path) and holds_tokens(source, labels):
        raise InputError(
            f"{path}: a separator is for a table's cells of labels, but this holds tokens"
        )
    _check_options(path, form, labels, separator)
    if form == "npz":
        return read_npz(path)
    if form == "libsvm":
        return libsvm.read_libsvm(source)
    if form == "arff":
        return arff_reading.read_arff_data(source, labels, all_columns)
    return sheet_reading.read_sheet(source, labels, separator, pictures)


def read_for_model(
    path: Path, model: Schema, labels: LabelSpec | None = None, separator: str | None = None
) -> Dataset:
    """X has the model's features. y has its labels, and then any others of the file."""
    if model.pictures and _is_pictures(path):
        raise InputError(f"{path}: pictures and their labels are listed in a CSV file")
    source = TextFile(path)
    form = _format_of_label_sets(source)
    _check_options(path, form, labels, separator)
    if form == "libsvm":
        return libsvm.read_libsvm_for_model(source, model)
    if form == "arff":
        return arff_reading.read_arff_for_model(source, model, labels)
    return sheet_reading.read_sheet_for_model(source, model, labels, separator)


def stream_for_model(path: Path, model: Schema) -> Iterator[Dataset]:
    """The model's features, a batch of rows at a time. Labels are neither needed nor read."""
    if model.pictures and _is_pictures(path):
        data = unlisted_pictures(path)
        parts = batches(data.X)
        return (replace(data, X=X, y=data.y[: len(X)], ids=list(map(str, X))) for X in parts)
    source = TextFile(path)
    form = _format_of_label_sets(source)
    if form == "libsvm":
        return libsvm.stream_libsvm(source, model)
    if form == "arff":
        return arff_reading.stream_arff_data(source, model)
    return sheet_reading.stream_sheet(source, model)


def read_for_tagger(path: Path, *, num_features: int, labelled: bool) -> SequenceDataset:
    if not holds_sequences(path):
        raise InputError(f"{path}: the model tags sequences, which are read from .npz files")
    data = read_npz(path, labelled=labelled)
    if (found := data.X[0].shape[1]) != num_features:
        raise InputError(f"{path}: a position has {found} features; the model takes {num_features}")
    return data


def _format(source: TextFile) -> str:
    """Files of tokens and of delimited cells look alike, and are both "other"."""
    path = source.path
    if holds_sequences(path):
        return "npz"
    if is_binary(path):
        return "sheet"
    if is_csv(path):
        return "other"
    if _ARFF.search(path.name) or is_arff(source):
        return "arff"
    if is_json(source):
        return "other" if any(map(_OF_TOKENS.search, first_lines(source))) else "sheet"
    return "libsvm" if libsvm.is_libsvm(source) else "other"


def _format_of_label_sets(source: TextFile) -> str:
    if (form := _format(source)) == "npz":
        raise InputError(f"{source.path}: it holds sequences, but the model predicts label sets")
    return form


def _is_pictures(path: Path) -> bool:
    return (path.is_dir() and not is_dash(path)) or is_image_name(path.name)


def _check_options(path: Path, form: str, labels: LabelSpec | None, separator: str | None) -> None:
    if separator is not None and form in ("arff", "libsvm", "npz"):
        raise InputError(f"{path}: a separator is for a table's cells of labels, as in a .csv file")
    if labels is not None and form in ("libsvm", "npz"):
        raise InputError(f"{path}: it has no columns to choose labels from")
