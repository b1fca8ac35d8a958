"""From the reader of tokens to a data set."""

from gspen.errors import warn
from gspen.formats.labels import LABELS_OPTION, LabelSpec
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.tokens.base import TagColumn, TokenFile, sole_column
from gspen.formats.tokens.columns import ConllColumns
from gspen.formats.tokens.span_file import SpanFile
from gspen.formats.tokens.table import TokenTable


def read_tokens(
    reader: TokenFile, labels: LabelSpec | None, model_column: TagColumn = None
) -> SequenceDataset:
    """Read a whole file. Its tags are in `labels`, or else where a model learnt its own."""
    if not isinstance(reader, TokenTable | SpanFile) and next(reader.sentences(), None) is None:
        raise reader.error("the file is empty, or has no tokens")
    select_tags(reader, labels, model_column)
    if isinstance(reader, SpanFile):
        return _read_spans(reader)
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


def select_tags(reader: TokenFile, labels: LabelSpec | None, model_column: TagColumn) -> None:
    """Have the reader take its tags from `labels`, or else from where a model learnt its own."""
    if labels is None:
        reader.select_tags(model_column if reader.understands(model_column) else None)
    elif (column := sole_column(labels)) is not None:
        reader.select_tags(column)
    else:
        raise reader.error(f"tokens have one column of tags, by name or number; got {labels!r}")


def _read_spans(reader: SpanFile) -> SequenceDataset:
    rows = list(reader.texts())
    types = sorted({span.type for row in rows for span in row.spans or ()})
    X, y = [row.text for row in rows], [row.spans for row in rows]
    return SequenceDataset(X, y, types, reader.roles(), reader.tag_column)
