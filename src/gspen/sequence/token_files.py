"""What the command line does with files of tokens."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from gspen.base.delimited import DELIMITERS, tag_table
from gspen.errors import InputError
from gspen.formats import DataFile, SequenceDataset, open_tokens
from gspen.formats.tokens import Sentence, TagColumn, TokenFile, read_tokens
from gspen.formats.tokens.conllu import Conllu
from gspen.sequence.corpus import Corpus
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.records import TaggedSentence
from gspen.sequence.tagset import Tag

CONLL_FORMATS = ("conll", "conllu")

_TOKENS_PER_CHUNK = 50_000


class _SentencePrediction(NamedTuple):
    sentence: Sentence
    tagged: TaggedSentence


def describe(data: SequenceDataset) -> str:
    """Return the counts of what a file holds, and a line for each role that its columns have."""
    sentences = data.sequence_tags
    tokens = f"{sum(map(len, sentences)):,} tokens"
    if num_unknown := sum(tags.count(None) for tags in sentences):
        tokens += f" ({num_unknown:,} with no tag)"
    counts = [f"{len(sentences):,} sentences", tokens, f"{len(data.label_names):,} tags"]
    if data.has_documents:
        counts.insert(0, f"{len(data.X):,} documents")

    columns_of_role = defaultdict(list)
    for column, role in data.roles.items():
        columns_of_role[role].append(column)
    roles = [f"  {role}: {', '.join(columns)}" for role, columns in columns_of_role.items()]
    return "\n".join([", ".join(counts), *roles])


def read_labelled(file: DataFile, tag_column: TagColumn) -> SequenceDataset:
    """Read tokens and tags. Unless the file's options name a column, it is `tag_column`."""
    reader = open_tokens(file)
    return read_tokens(reader, file.labels, tag_column)


def predict(pipeline: SequencePipeline, file: DataFile, output_format: str) -> Iterator[str]:
    """Return the lines of output for a file of tokens or text, computed as they are read."""
    model_tags = pipeline.schema().tags
    reader = open_tokens(file, model_tags)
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
    return map(_json_line, chain.from_iterable(pieces))


def _predictions(
    pipeline: SequencePipeline, reader: TokenFile, *, tags_only: bool
) -> Iterator[_SentencePrediction]:
    for chunk in _chunks(reader.documents()):
        sentences = [sentence for document in chunk for sentence in document]
        if any(sentence.tokens for sentence in sentences):
            corpus = Corpus.of(reader.nested_tokens(chunk), "X")
            tagged = pipeline.tag_sentences(corpus, tags_only=tags_only)
            yield from map(_SentencePrediction, sentences, tagged)
        else:
            has_spans = pipeline.model.tagset.scheme is not None
            for sentence in sentences:
                yield _SentencePrediction(
                    sentence, TaggedSentence([], [] if has_spans else None, 1.0)
                )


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


def _json_line(prediction: _SentencePrediction) -> str:
    sentence, tagged = prediction
    record = tagged.record(sentence.tokens)
    if sentence.text is not None:  # An entity is then quoted from the text, with its place there.
        for entity in record.get("entities", ()):
            start_char = sentence.offsets[entity["start"]][0]
            end_char = sentence.offsets[entity["end"] - 1][1]
            text = sentence.text[start_char:end_char]
            entity |= {"text": text, "start_char": start_char, "end_char": end_char}
    key = {} if sentence.id is None else {"id": sentence.id}
    return json.dumps(key | record, ensure_ascii=False) + "\n"
