"""From a file to its reader, and from the reader to a data set."""

from collections.abc import Collection
from numbers import Integral

from gspen.errors import warn
from gspen.formats.data_file import DataFile
from gspen.formats.labels import LabelSpec
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.sheets import check_table_options, open_sheet
from gspen.formats.sheets.jsonl import open_jsonl
from gspen.formats.sheets.sheet import Sheet
from gspen.formats.table import folded
from gspen.formats.tokens import detection
from gspen.formats.tokens.base import LABELS_OPTION, TagColumn, TokenFile
from gspen.formats.tokens.columns import ConllColumns
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.prose import Prose
from gspen.formats.tokens.syntax import TOKEN_HEADINGS
from gspen.formats.tokens.table import TokenTable
from gspen.formats.tokens.table_layout import TableLayout
from gspen.formats.tokens.table_or_tokens import check_may_hold_tokens, is_table

_TEXT_READERS: dict[str, type[TokenFile]] = {"conll": ConllColumns, "conllu": Conllu, "text": Prose}
_MAX_TABLE_WIDTH = 200  # A wider table holds features.


def open_tokens(file: DataFile, model_tags: Collection[object] | None = None) -> TokenFile:
    """Return a file's reader. With `model_tags`, it is to be tagged, and so may be plain text."""
    source = file.open_text()
    input_format = file.input_format or _detect_format(file, model_tags)
    if input_format in _TEXT_READERS:
        file.check_options("a file of tokens", "encoding")
        return _TEXT_READERS[input_format](source)
    check_table_options(file)
    if input_format == "jsonl":
        return TokenTable(source, open_jsonl(source))
    sheet = open_sheet(source, _is_token_heading, header=file.header, sheet=file.sheet)
    return TokenTable(source, sheet)


def read_if_tokens(file: DataFile, sheet: Sheet) -> SequenceDataset | None:
    """Read a table if it holds tokens and their tags. Otherwise it holds sets of labels."""
    column = _sole_column(file.labels)
    has_other_labels = file.separator is not None or (file.labels is not None and column is None)
    if has_other_labels or len(sheet.fields) > _MAX_TABLE_WIDTH:
        return None
    if not TableLayout(sheet, column).holds_tokens():
        return None
    file.check_options("a table of tokens", "encoding", "header", "sheet")
    return read_tokens(TokenTable(file.open_text(), sheet), file.labels)


def read_tokens(
    reader: TokenFile, labels: LabelSpec | None, model_column: TagColumn = None
) -> SequenceDataset:
    """Read a whole file. Its tags are in `labels`, or else where a model learnt its own."""
    if not isinstance(reader, TokenTable) and next(reader.sentences(), None) is None:
        raise reader.error("the file is empty, or has no tokens")
    if labels is None:
        reader.select_tags(model_column if reader.understands(model_column) else None)
    elif (column := _sole_column(labels)) is not None:
        reader.select_tags(column)
    else:
        raise reader.error(f"tokens have one column of tags, by name or number; got {labels!r}")
    documents = list(reader.documents())
    tags = [tag for document in documents for sentence in document for tag in sentence.tags]
    names = sorted({tag for tag in tags if tag is not None})
    is_guessed = isinstance(reader, ConllColumns) and labels is None
    if is_guessed and len(names) > max(len(tags) / 2, 10):
        warn(
            f"{reader.source.path}: the last column has {len(names)} values in {len(tags)} rows, "
            f"so it may hold words and not tags; choose the column with {LABELS_OPTION}"
        )
    X = reader.nested_tokens(documents)
    y = reader.nested_tags(documents)
    return SequenceDataset(X, y, names, reader.roles(), reader.tag_column)


def _detect_format(file: DataFile, model_tags: Collection[object] | None) -> str:
    source = file.open_text()
    check_may_hold_tokens(source)
    if is_table(source):
        return "table"
    lines = detection.first_lines(source)
    if not file.header and not detection.has_sentence_breaks(lines):
        return "table"
    if conllu := detection.format_by_syntax(source):
        return conllu
    is_columns = model_tags is None or detection.looks_like_columns(lines, model_tags)
    return "conll" if is_columns else "text"


def _is_token_heading(heading: str) -> bool:
    return folded(heading) in TOKEN_HEADINGS


def _sole_column(labels: object) -> TagColumn:
    """Return the one name or number that `labels` is or holds, or else None."""
    if isinstance(labels, Collection) and not isinstance(labels, str) and len(labels) == 1:
        (labels,) = labels
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        return int(labels)
    return labels if isinstance(labels, str) else None
