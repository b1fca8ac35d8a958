"""What the command line does with files of tokens."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gspen.base.delimited import DELIMITERS, tag_table
from gspen.errors import InputError
from gspen.formats import DataFile, SequenceDataset
from gspen.formats.tokens import Sentence, TagColumn, TokenFile, open_tokens, read_tokens
from gspen.formats.tokens.conllu import Conllu
from gspen.sequence.corpus import Corpus
from gspen.sequence.decoder import Entity
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.tagset import Tag

CONLL_FORMATS = ("conll", "conllu")

_TOKENS_PER_CHUNK = 50_000
_DECIMALS = 4


class _SentencePrediction(NamedTuple):
    sentence: Sentence
    tags: list[Tag]
    entities: list[Entity] | None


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
    check_not_given("separator", file.separator)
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
    predictions = _predictions(pipeline, reader, with_entities=output_format == "jsonl")
    if output_format in DELIMITERS:
        return tag_table(["sentence_id", "token", "tag"], _table_rows(predictions), output_format)
    if output_format in CONLL_FORMATS:
        tagged = ((sentence, tags) for sentence, tags, _ in predictions)
        return reader.as_conll(tagged, pipeline.tag_column, model_tags)
    return map(_json_line, predictions)


def check_not_given(option: str, value: object) -> None:
    """Refuse an option that only tables of label sets have."""
    if value is not None:
        raise InputError(f"--{option} is for tables of label sets, but this model tags sequences")


def _predictions(
    pipeline: SequencePipeline, reader: TokenFile, *, with_entities: bool
) -> Iterator[_SentencePrediction]:
    for chunk in _chunks(reader.documents()):
        sentences = [sentence for document in chunk for sentence in document]
        if any(sentence.tokens for sentence in sentences):
            corpus = Corpus.of(reader.nested_tokens(chunk), "X")
            tagged = pipeline.tag_sentences(corpus, with_entities=with_entities)
            for sentence, (tags, entities) in zip(sentences, tagged, strict=True):
                yield _SentencePrediction(sentence, tags, entities)
        else:
            has_spans = pipeline.model.tagset.scheme is not None
            for sentence in sentences:
                yield _SentencePrediction(sentence, [], [] if has_spans else None)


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
    for number, (sentence, tags, _) in enumerate(predictions):
        sentence_id = number if sentence.id is None else sentence.id
        yield sentence_id, zip(sentence.tokens, tags, strict=True)


def _json_line(prediction: _SentencePrediction) -> str:
    sentence, tags, entities = prediction
    record: dict[str, object] = {} if sentence.id is None else {"id": sentence.id}
    record |= {"tokens": sentence.tokens, "tags": tags}
    if entities is not None:
        record["entities"] = [_entity_record(sentence, entity) for entity in entities]
    return json.dumps(record, ensure_ascii=False) + "\n"


def _entity_record(sentence: Sentence, entity: Entity) -> dict[str, object]:
    """Return an entity with its text and, if the tokens were cut from text, its place there."""
    start, end = entity["start"], entity["end"]
    record = {
        "type": entity["type"],
        "text": " ".join(sentence.tokens[start:end]),
        "start": start,
        "end": end,
        "confidence": round(entity["confidence"], _DECIMALS),
    }
    if sentence.text is not None:
        start_char = sentence.offsets[start][0]
        end_char = sentence.offsets[end - 1][1]
        text = sentence.text[start_char:end_char]
        record |= {"text": text, "start_char": start_char, "end_char": end_char}
    return record
