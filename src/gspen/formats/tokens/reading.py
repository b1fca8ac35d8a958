"""From a file to its reader, and from the reader to a data set."""

from collections.abc import Collection, Iterable
from numbers import Integral

from gspen.errors import warn
from gspen.formats.labels import LabelSpec
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.text import TextFile
from gspen.formats.tokens import detection
from gspen.formats.tokens.base import LABELS_OPTION, TagColumn, TokenFile
from gspen.formats.tokens.columns import ConllColumns
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.jsonl import JsonLines
from gspen.formats.tokens.prose import Prose
from gspen.formats.tokens.table_or_tokens import check_not_table

_READERS: dict[str, type[TokenFile]] = {
    "conll": ConllColumns,
    "conllu": Conllu,
    "jsonl": JsonLines,
    "text": Prose,
}


def open_tokens(source: TextFile, input_format: str | None = None) -> TokenFile:
    """Return the reader of a file that should have tags."""
    if input_format is None:
        check_not_table(source)
    return _READERS[input_format or detection.format_by_syntax(source) or "conll"](source)


def open_for_tagging(
    source: TextFile, input_format: str | None, model_tags: Collection[object]
) -> TokenFile:
    """Return the reader of a file that needs no tags, and so may be plain text."""
    if input_format is None:
        check_not_table(source)
        input_format = detection.format_by_syntax(source)
    if input_format is None:
        has_columns = detection.looks_like_columns(detection.first_lines(source), model_tags)
        input_format = "conll" if has_columns else "text"
    return _READERS[input_format](source)


def read_tokens(
    reader: TokenFile, labels: LabelSpec | None, model_column: TagColumn = None
) -> SequenceDataset:
    """Read a whole file. Its tags are in `labels`, or else where a model learnt its own."""
    if next(reader.sentences(), None) is None:
        raise reader.error("the file is empty, or has no tokens")
    if labels is None:
        reader.select_tags(model_column if reader.understands(model_column) else None)
    else:
        reader.select_tags(_one_column(reader, labels))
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


def _one_column(reader: TokenFile, labels: object) -> str | int:
    """Return the one name or number that `labels` must be, or hold."""
    if isinstance(labels, Iterable) and not isinstance(labels, str):
        chosen = list(labels)
        labels = chosen[0] if len(chosen) == 1 else chosen
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        return int(labels)
    if not isinstance(labels, str):
        raise reader.error(f"tokens have one column of tags, by name or number; got {labels!r}")
    return labels
