"""What the command line does with files of tokens."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, NamedTuple

from gspen.base.delimited import DELIMITERS, tag_table
from gspen.base.pipeline import Record
from gspen.errors import InputError
from gspen.formats import DataFile, SequenceDataset, open_tokens
from gspen.formats.tokens import Sentence, TagColumn, TokenFile, read_tokens
from gspen.formats.tokens.conllu import Conllu
from gspen.formats.tokens.reading import select_tags
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.span_file import SpanFile
from gspen.sequence.corpus import Corpus
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.records import TaggedSentence, sentence_record, text_record
from gspen.sequence.tag_names import as_numbers, name_tags
from gspen.sequence.tagset import Tag

CONLL_FORMATS = ("conll", "conllu")

_TOKENS_PER_CHUNK = 50_000


class _SentencePrediction(NamedTuple):
    sentence: Sentence
    tagged: TaggedSentence


def describe(data: SequenceDataset) -> str:
    """Return the counts of what a file holds, and a line for each role that its columns have."""
    counts = _text_counts(data) if data.has_texts else _token_counts(data)
    columns_of_role = defaultdict(list)
    for column, role in data.roles.items():
        columns_of_role[role].append(column)
    roles = [f"  {role}: {', '.join(columns)}" for role, columns in columns_of_role.items()]
    return "\n".join([", ".join(counts), *roles])


def describe_segmenter(segmenter: Segmenter) -> str:
    """Return a line on how a model cuts raw text."""
    unit = "a document of sentences" if segmenter.splits_sentences else "one sequence"
    return f"tokenizer: {segmenter.tokenizer}; a raw text is {unit}"


def read_labelled(
    file: DataFile, tag_column: TagColumn, segmenter: Segmenter | None = None
) -> SequenceDataset:
    """Read tokens and tags. Unless the file's options name a column, it is `tag_column`."""
    reader = open_tokens(file, None, segmenter)
    return read_tokens(reader, file.labels, tag_column)


def predict(
    pipeline: SequencePipeline, file: DataFile, output_format: str, *, known: bool
) -> Iterator[str]:
    """Return the lines of output for a file of tokens or text, computed as they are read."""
    model_tags = pipeline.schema().tags
    segmenter = pipeline.preprocessor.segmenter
    reader = open_tokens(file, model_tags, segmenter)
    if known:
        select_tags(reader, file.labels, pipeline.tag_column)
    hint = "; --input-format overrides this" if file.input_format is None else ""
    print(f"{file.path}: read as {reader.format_name}{hint}", file=sys.stderr)
    if output_format == "conllu" and not isinstance(reader, Conllu):
        raise InputError(
            f"CoNLL-U is written only for input in CoNLL-U, but {file.path} is "
            f"{reader.format_name}; name the output .conll, .csv or .jsonl"
        )
    tags_only = output_format != "jsonl"
    pieces = (_predictions(pipeline, reader, tags_only=tags_only) for _ in reader.source.pieces())
    if output_format in DELIMITERS:
        rows = _table_rows(chain.from_iterable(pieces))
        return tag_table(["sentence_id", "token", "tag"], rows, output_format)
    if output_format in CONLL_FORMATS:
        tags = (((sentence, tagged.tags) for sentence, tagged in piece) for piece in pieces)
        return chain.from_iterable(
            reader.as_conll(piece, pipeline.tag_column, model_tags) for piece in tags
        )
    records = (record for piece in pieces for record in _records(piece, segmenter))
    return (json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _text_counts(data: SequenceDataset) -> list[str]:
    texts = f"{len(data.X):,} texts"
    if num_unknown := data.y.count(None):
        texts += f" ({num_unknown:,} not annotated or not accepted, and so left out)"
    num_spans = sum(len(spans or ()) for spans in data.y)
    return [texts, f"{num_spans:,} spans", f"{len(data.label_names):,} types"]


def _token_counts(data: SequenceDataset) -> list[str]:
    sentences = data.sequence_tags
    tokens = f"{sum(map(len, sentences)):,} tokens"
    if num_unknown := sum(tags.count(None) for tags in sentences):
        tokens += f" ({num_unknown:,} with no tag)"
    counts = [f"{len(sentences):,} sentences", tokens, f"{len(data.label_names):,} tags"]
    return [f"{len(data.X):,} documents", *counts] if data.has_documents else counts


def _predictions(
    pipeline: SequencePipeline, reader: TokenFile, *, tags_only: bool
) -> Iterator[_SentencePrediction]:
    for chunk in _chunks(reader.documents()):
        sentences = [sentence for document in chunk for sentence in document]
        if any(sentence.tokens for sentence in sentences):
            corpus, known = _corpus_and_known(pipeline, reader, chunk)
            _, tagged = pipeline.tag_sentences(corpus, known, tags_only=tags_only)
            yield from map(_SentencePrediction, sentences, tagged)
        else:
            has_spans = pipeline.model.tagset.scheme is not None
            for sentence in sentences:
                yield _SentencePrediction(
                    sentence, TaggedSentence([], [] if has_spans else None, 1.0)
                )


def _corpus_and_known(
    pipeline: SequencePipeline, reader: TokenFile, documents: list[list[Sentence]]
) -> tuple[Corpus, object]:
    """Return some documents as X, and the tags or spans that the file gives, if it was asked to."""
    if not reader.reads_tags:
        return Corpus.of(reader.nested_tokens(documents), "X"), None
    firsts, path = [document[0] for document in documents], reader.source.path
    X: list[Any]
    if isinstance(reader, SpanFile):
        X, known = [first.text for first in firsts], [first.spans for first in firsts]
    else:
        X, known = reader.nested_tokens(documents), reader.nested_tags(documents)
    if pipeline.tag_names is not None:
        known = name_tags(known, pipeline.tag_names, path)
    elif isinstance(pipeline.model.tagset.tags[0], int):  # Columns hold only text.
        known = as_numbers(known)
    places = [first.place or f"{path}, line {first.lines[0]}" for first in firsts]
    return replace(Corpus.of(X, "X"), places=places), known


def _chunks(documents: Iterable[list[Sentence]]) -> Iterator[list[list[Sentence]]]:
    """Yield runs of whole documents, since a document's sentences bear on each other's tags."""
    chunk, num_tokens = [], 0
    for document in documents:
        chunk.append(document)
        num_tokens += sum(len(sentence.tokens) for sentence in document)
        if num_tokens >= _TOKENS_PER_CHUNK:
            yield chunk
            chunk, num_tokens = [], 0
    if chunk:
        yield chunk


def _table_rows(
    predictions: Iterable[_SentencePrediction],
) -> Iterator[tuple[object, Iterable[tuple[str, Tag]]]]:
    """Yield each sentence's id, or else its number, with its tokens and their tags."""
    for number, (sentence, tagged) in enumerate(predictions):
        sentence_id = number if sentence.id is None else sentence.id
        yield sentence_id, zip(sentence.tokens, tagged.tags, strict=True)


def _records(predictions: Iterable[_SentencePrediction], segmenter: Segmenter) -> Iterator[Record]:
    """Yield a record per sentence or, for a model that was trained on spans, per raw text."""
    for _, group in groupby(predictions, lambda prediction: prediction.sentence.record):
        first = next(group)
        text = chain([first], group)  # noqa: B031 (the rest of the group)
        if segmenter.from_spans and first.sentence.text is not None:
            yield _key(first.sentence) | text_record(list(text))
        else:
            yield from (_key(x.sentence) | sentence_record(*x) for x in text)


def _key(sentence: Sentence) -> Record:
    """Return a sentence's id or, if it was cut from one of several texts, that text's number."""
    identifier = sentence.record if sentence.id is None else sentence.id
    return {} if identifier is None else {"id": identifier}
