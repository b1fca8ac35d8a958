"""What the command line does with files of tokens."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from gspen.base.delimited import DELIMITERS, tag_table
from gspen.base.task import DataFile
from gspen.errors import InputError
from gspen.formats import SequenceDataset
from gspen.formats.text import TextFile
from gspen.formats.tokens import (
    Sentence,
    TagColumn,
    TokenFile,
    open_for_tagging,
    open_tokens,
    read_tokens,
)
from gspen.formats.tokens.conllu import Conllu
from gspen.sequence.corpus import Corpus
from gspen.sequence.decoder import Entity
from gspen.sequence.pipeline import SequencePipeline, TaggedSentence

CONLL_FORMATS = ("conll", "conllu")

_CHUNK_TOKENS = 50_000
_DECIMALS = 4

_Entities = list[Entity] | None


def describe(data: SequenceDataset) -> str:
    tags = data.sequence_tags
    documents = f"{len(data.X):,} documents, " if data.has_documents else ""
    unknown = sum(each.count(None) for each in tags)
    counts = (
        f"{documents}{len(tags):,} sentences, {sum(map(len, tags)):,} tokens"
        + f" ({unknown:,} with no tag)" * bool(unknown)
        + f", {len(data.label_names):,} tags"
    )
    columns: dict[str, list[str]] = {}
    for column, role in data.roles.items():
        columns.setdefault(role, []).append(column)
    return counts + "".join(f"\n  {role}: {', '.join(names)}" for role, names in columns.items())


def read_labelled(file: DataFile, tag_column: TagColumn) -> SequenceDataset:
    """Read tokens and tags. Unless the file's options name a column, it is `tag_column`."""
    check_not_given("separator", file.separator)
    return read_tokens(open_tokens(TextFile(file.path), file.input_format), file.labels, tag_column)


def predict(pipeline: SequencePipeline, source: DataFile, form: str) -> Iterator[str]:
    path, input_format, names = source.path, source.input_format, list(pipeline.schema().tags)
    file = open_for_tagging(TextFile(path), input_format, names)
    hint = "; --input-format overrides this" if input_format is None else ""
    print(f"{path}: read as {file.format_name}{hint}", file=sys.stderr)
    if form == "conllu" and not isinstance(file, Conllu):
        raise InputError(
            f"CoNLL-U is written only for input in CoNLL-U, but {path} is {file.format_name}; "
            "name the output .conll, .csv or .jsonl"
        )
    annotated = _annotated(pipeline, file, with_entities=form == "jsonl")
    if form in DELIMITERS:
        sentences = (
            (
                number if sentence.id is None else sentence.id,
                zip(sentence.tokens, tags, strict=True),
            )
            for number, (sentence, tags, _) in enumerate(annotated)
        )
        return tag_table(["sentence_id", "token", "tag"], sentences, form)
    if form in CONLL_FORMATS:
        tagged = ((sentence, tags) for sentence, tags, _ in annotated)
        return file.as_conll(tagged, pipeline.tag_column, names)
    return (json.dumps(_record(*each), ensure_ascii=False) + "\n" for each in annotated)


def check_not_given(option: str, value: str | None) -> None:
    if value is not None:
        raise InputError(f"--{option} is for tables of label sets, but this model tags sequences")


def _annotated(
    pipeline: SequencePipeline, file: TokenFile, *, with_entities: bool
) -> Iterator[tuple[Sentence, list[Any], _Entities]]:
    for chunk in _chunks(file.documents()):
        sentences = [sentence for document in chunk for sentence in document]
        if any(sentence.tokens for sentence in sentences):
            corpus = Corpus.of(file.nested_tokens(chunk), "X")
            results = pipeline.tag_sentences(corpus, with_entities=with_entities)
        else:
            results = [
                TaggedSentence([], None if pipeline.model.tagset.scheme is None else [])
            ] * len(sentences)
        for sentence, (tags, entities) in zip(sentences, results, strict=True):
            yield sentence, tags, entities


def _chunks(documents: Iterable[list[Sentence]]) -> Iterator[list[list[Sentence]]]:
    """A document is never cut, as its sentences bear on each other's tags."""
    chunk, size = [], 0
    for document in documents:
        chunk.append(document)
        size += sum(len(sentence.tokens) for sentence in document)
        if size >= _CHUNK_TOKENS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _record(sentence: Sentence, tags: list[Any], entities: _Entities) -> dict[str, Any]:
    record = {} if sentence.id is None else {"id": sentence.id}
    record |= {"tokens": sentence.tokens, "tags": tags}
    if entities is not None:
        record["entities"] = [_entity(sentence, entity) for entity in entities]
    return record


def _entity(sentence: Sentence, entity: Entity) -> dict[str, Any]:
    start, end = entity["start"], entity["end"]
    record = {
        "type": entity["type"],
        "text": " ".join(sentence.tokens[start:end]),
        "start": start,
        "end": end,
        "confidence": round(entity["confidence"], _DECIMALS),
    }
    if sentence.text is not None:
        first, last = sentence.offsets[start][0], sentence.offsets[end - 1][1]
        record |= {"text": sentence.text[first:last], "start_char": first, "end_char": last}
    return record
