"""Opens a file with its format's reader: on its own terms, or on those of a trained model."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from gspen.errors import InputError
from gspen.formats import libsvm
from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.detection import (
    detect_format,
    detect_training_format,
    first_lines,
    is_lone_word,
)
from gspen.formats.graphs import GraphDataset, read_graphs
from gspen.formats.images import stream_pictures
from gspen.formats.labels import LabelSpec
from gspen.formats.npz import holds_sequences, read_npz
from gspen.formats.opening import (
    OPTIONS,
    check_not_pictures,
    collector_paused,
    is_pictures,
    name_features,
    open_sheet,
    open_table,
    row_format,
)
from gspen.formats.record_ends import cut_into_records
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import folded
from gspen.formats.table_reading import read_table, stream_table, stream_with_known
from gspen.formats.targets import TargetDataset, read_targets
from gspen.formats.tokens import TokenFile, read_tokens
from gspen.formats.tokens.columns import ConllColumns
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.detection import has_sentence_breaks, looks_like_columns
from gspen.formats.tokens.plain_text import Prose
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.span_file import (
    SpanFile,
    holds_bare_texts,
    holds_spans,
    holds_token_lists,
    span_headings,
    warn_of_unused_spans,
)
from gspen.formats.tokens.syntax import TOKEN_HEADINGS
from gspen.formats.tokens.table import TokenTable
from gspen.formats.tokens.table_layout import holds_tokens
from gspen.streams import as_path

AnyDataset: TypeAlias = Dataset | TargetDataset | SequenceDataset | GraphDataset

_COLUMN_READERS: dict[str, type[TokenFile]] = {"conll": ConllColumns, "conllu": Conllu}


def read(
    path: str | os.PathLike[str],
    *,
    labels: LabelSpec | None = None,
    separator: str | None = None,
    types: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
    header: bool = True,
    sheet: str | int | None = None,
    targets: LabelSpec | None = None,
    edges: str | os.PathLike[str] | None = None,
) -> AnyDataset:
    r"""Read a file of label sets, of categorical targets, of sequences, or of graphs' nodes.

    Args:
        path: The file. A table is CSV, TSV, xlsx, Parquet, JSON or fastText's lines. Label sets
            may also be ARFF or LIBSVM, and sequences CoNLL, `.npz` or a tool's export of texts
            with spans. A text file may be compressed by gzip, bzip2 or xz. "-" is standard input.
        labels: The label columns, as a list or a comma-separated string of names, numbers from
            1, ranges such as "1-6" and patterns such as "TAG_*"; or a Mulan XML file. By
            default, a column named `labels` or `tags`, a Mulan XML beside the file or MEKA's
            `-C n` says which they are. A file of tokens has one such column: a number, a CoNLL-U
            column or MISC key, or a key of JSON Lines. A table of nodes has one too, by default
            `label`.
        separator: The text between the labels in a table's cell. By default it is whichever of
            `|`, `;`, `,` and a line break the column holds.
        types: The types of some columns, as `{"zip": "category"}` or `"zip=category"`: "number",
            "date", "category", "text" or "ignore". By default their cells decide.
        encoding: That of a text file, as Python names it. By default it is detected, and a pipe
            is UTF-8.
        header: Whether a table has a row of headings. Without one, its columns are named by
            their numbers from 1.
        sheet: A workbook's sheet, by name or by number from 1. By default, the first visible one.
        targets: The columns of a table or of ARFF that each hold a class, given as `labels` are.
        edges: A table of edges, with the columns `source`, `target` and optionally `graph`. `path`
            is then the table of nodes, with `id`, `label` and optionally `graph`.

    Returns:
        A data set, whose `X` and `y` are what an estimator's `fit` takes, and whose `label_names`
        are the labels or tags. For label sets it also has `feature_names`, `ids`, `weights`,
        `rules`, and `ignored`, which gives the reason for each column that is not learned from.
        With `targets`, `y` is a data frame and `target_names` are its columns. With `edges`, `X`
        is a list of `GraphData` and `y` has an array for each. In both, None is unknown.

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
    file = DataFile(
        _file_name(path, "path"),
        labels=labels,
        separator=separator,
        types=types,
        encoding=encoding,
        header=header,
        sheet=sheet,
        targets=targets,
        edges=None if edges is None else _file_name(edges, "edges"),
    )
    return read_for_training(file)


@collector_paused()
def read_for_training(file: DataFile, *, pictures: bool = True) -> AnyDataset:
    """Do what `read` does. Without `pictures`, a column of pictures' names is read as text."""
    if file.edges is not None:
        return read_graphs(file, pictures=pictures)
    if file.targets is not None:
        return read_targets(file, pictures=pictures)
    source = file.open_text()
    file_format = detect_training_format(file)
    file.check_options(*OPTIONS[file_format])
    if file_format == "npz":
        return read_npz(file.path)
    if file_format == "libsvm":
        return libsvm.read_libsvm(source)
    if file_format in _COLUMN_READERS:
        return read_tokens(_COLUMN_READERS[file_format](source), file.labels)
    table = open_table(file, file_format, ())
    if isinstance(table, Sheet) and file.separator is None and holds_spans(table, file.labels):
        file.check_options("a table of texts with spans", "labels", "encoding", "header", "sheet")
        return read_tokens(SpanFile(source, table, Segmenter()), file.labels)
    if isinstance(table, Sheet) and file.labels is None:
        warn_of_unused_spans(table)
    if isinstance(table, Sheet) and file.separator is None and holds_tokens(table, file.labels):
        file.check_options("a table of tokens", "labels", "encoding", "header", "sheet")
        return read_tokens(TokenTable(source, table, Segmenter()), file.labels)
    return read_table(table, file, None, pictures=pictures)


@collector_paused()
def read_for_model(file: DataFile, schema: Schema) -> Dataset:
    """Read a model's features as X. y has its labels, and then any others of the file."""
    check_not_pictures(file, schema)
    file_format = _label_set_format(file)
    if file_format == "libsvm":
        return libsvm.read_libsvm_for_model(file.open_text(), schema)
    return read_table(open_table(file, file_format, schema.feature_names or ()), file, schema)


def stream_for_model(file: DataFile, schema: Schema, *, known: bool = False) -> Iterator[Dataset]:
    """Yield a model's features, a batch of rows at a time.

    Labels are read only if `known`. y then has those that the file gives, and NaN for the others.
    """
    if known:
        check_not_pictures(file, schema)
    if is_pictures(file, schema):
        file.check_options("a picture or a folder")
        return stream_pictures(file.path)
    file_format = _label_set_format(file, takes_texts=schema.takes_plain_texts)
    cut_into_records(file, file_format)
    if file_format == "libsvm":
        return libsvm.stream_libsvm(file.open_text(), schema, known=known)
    features = schema.feature_names or []
    table = name_features(open_table(file, file_format, features), file, features)
    return stream_with_known(table, file, schema) if known else stream_table(table, file, schema)


def open_tokens(
    file: DataFile, model_tags: Collection[object] | None = None, segmenter: Segmenter | None = None
) -> TokenFile:
    """Return a file's reader. With `model_tags`, it is to be tagged, and so may be plain text."""
    segmenter = segmenter or Segmenter()
    source = file.open_text()
    file_format = _token_format(file, model_tags, segmenter)
    file.check_options(*OPTIONS[file_format])
    cut_into_records(file, file_format, has_text_per_line=not segmenter.splits_sentences)
    if file_format in _COLUMN_READERS:
        return _COLUMN_READERS[file_format](source)
    if file_format == "text" or (
        file_format == "jsonl"
        and model_tags is not None
        and not any(map(str.strip, source.lines()))
    ):
        return Prose(source, segmenter)  # No records need no predictions.
    sheet = open_sheet(file, file_format, lambda heading: folded(heading) in TOKEN_HEADINGS)
    if segmenter.from_spans:
        # For a model of spans, they count even beside a set of labels.
        has_spans = span_headings(sheet) if file.labels is None else holds_spans(sheet, file.labels)
        has_texts = bool(has_spans) or holds_bare_texts(sheet)
    else:  # A model of tokens would rather tag the file's own.
        has_own_tokens = model_tags is not None and holds_token_lists(sheet)
        has_texts = not has_own_tokens and holds_spans(sheet, file.labels)
    if has_texts:
        return SpanFile(source, sheet, segmenter)
    table = TokenTable(source, sheet, segmenter)
    if source.is_whole or table.has_independent_rows:
        return table
    source.cut(None)
    return open_tokens(file, model_tags, segmenter)


def read_for_tagger(path: Path, *, num_features: int, labelled: bool) -> SequenceDataset:
    """Read sequences of feature vectors for a tagger that takes `num_features`."""
    if not holds_sequences(path):
        raise InputError(f"{path}: the model tags sequences, which are read from .npz files")
    data = read_npz(path, labelled=labelled)
    width = data.X[0].shape[1]
    if width != num_features:
        raise InputError(f"{path}: a position has {width} features; the model takes {num_features}")
    return data


def _label_set_format(file: DataFile, *, takes_texts: bool = False) -> str:
    """Return the format of a file for a model of label sets, and check the options against it."""
    file_format = row_format(file, takes_texts=takes_texts)
    if file_format == "npz":
        raise InputError(f"{file.path}: it holds sequences, but the model predicts label sets")
    file.check_options(*OPTIONS[file_format])
    return file_format


def _token_format(
    file: DataFile, model_tags: Collection[object] | None, segmenter: Segmenter
) -> str:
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
    has_lone_words = all(len(line.split()) < 2 for line in lines) and not has_sentence_breaks(lines)
    if model_tags is not None and segmenter.from_spans and has_lone_words:
        return "text"  # Such as codes, or addresses in a script without spaces.
    is_columns = model_tags is None or looks_like_columns(lines, model_tags)
    # A lone word may be the first token of a sentence that is still arriving.
    is_columns |= not file.open_text().is_whole and is_lone_word(lines)
    return "conll" if is_columns else "text"


def _file_name(path: object, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be a file's name; got a {type(path).__name__}")
    return as_path(path)
