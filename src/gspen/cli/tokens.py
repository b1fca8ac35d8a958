"""The commands' work on files of tokens."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gspen.cli.checks import Layout, check_no_separator
from gspen.cli.delimited import DELIMITERS, tag_table
from gspen.errors import InputError
from gspen.estimators.tagger import Tagger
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

CONLL_FORMATS = ("conll", "conllu")

_CHUNK_TOKENS = 50_000
_DECIMALS = 4

_Entities = list[dict[str, Any]] | None


def describe(data: SequenceDataset) -> str:
    tags = data._sequence_tags
    documents = f"{len(data.X):,} documents, " if data._has_documents else ""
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


def read_labelled(
    path: Path, layout: Layout, usual: TagColumn, input_format: str | None = None
) -> SequenceDataset:
    check_no_separator(layout)
    return read_tokens(open_tokens(TextFile(path), input_format), layout["labels"], usual)


def predict(tagger: Tagger, path: Path, form: str, input_format: str | None) -> Iterator[str]:
    names = tagger.classes_.tolist()
    file = open_for_tagging(TextFile(path), input_format, names)
    hint = "; --input-format overrides this" if input_format is None else ""
    print(f"{path}: read as {file.format_name}{hint}", file=sys.stderr)
    if form == "conllu" and not isinstance(file, Conllu):
        raise InputError(
            f"CoNLL-U is written only for input in CoNLL-U, but {path} is {file.format_name}; "
            "name the output .conll, .csv or .jsonl"
        )
    annotated = _annotated(tagger, file, with_entities=form == "jsonl")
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
        return file.as_conll(tagged, tagger._tag_column, names)
    return (json.dumps(_record(*each), ensure_ascii=False) + "\n" for each in annotated)


def check_takes_files(tagger: Tagger) -> None:
    if tagger._takes == "features":
        raise InputError(
            "the model was trained on features that your own code made, which no file holds; "
            "use it from Python, through gspen.load"
        )


def _annotated(
    tagger: Tagger, file: TokenFile, *, with_entities: bool
) -> Iterator[tuple[Sentence, list[Any], _Entities]]:
    for chunk in _chunks(file.documents()):
        sentences = [sentence for document in chunk for sentence in document]
        if any(sentence.tokens for sentence in sentences):
            results = tagger._annotate(file.nested_tokens(chunk), with_entities=with_entities)
        else:
            results = [([], None if tagger.scheme_ is None else []) for _ in sentences]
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


def _entity(sentence: Sentence, entity: dict[str, Any]) -> dict[str, Any]:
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
