"""JSON Lines: a record per sentence, or per document if its lists are nested or it is text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gspen.errors import InputError
from gspen.formats.text import TextFile
from gspen.formats.tokens.prose import sentences_of
from gspen.formats.tokens.sentences import OPTION, Sentence, TagColumn, TokenFile

_TAG_KEYS = ("tags", "ner_tags", "labels")
_DOCUMENT_KEYS = ("doc_id", "document_id", "document")
_UNKNOWN = -100
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class JsonLines(TokenFile):
    format_name = "JSON Lines"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        self.has_documents = False
        self._keys: dict[str, None] = {}
        self._tag = ""
        for _, record in self._records():
            self._keys |= dict.fromkeys(record)
            self.has_documents |= "tokens" not in record or _is_nested(record["tokens"])
        self._document = next((key for key in _DOCUMENT_KEYS if key in self._keys), None)
        self.has_documents |= self._document is not None

    def choose_tags(self, column: TagColumn) -> None:
        found = [
            key for key in (_TAG_KEYS if column is None else [str(column)]) if key in self._keys
        ]
        if self._keys and "tokens" not in self._keys:
            raise self.error("no record has 'tokens', the list that the tags belong to")
        if len(found) > 1:
            raise self.error(f"any of {found} could hold the tags; choose with {OPTION}")
        if self._keys and found in ([], ["tokens"]):
            wanted = "tags, ner_tags or labels" if column is None else f"tags under {column!r}"
            raise self.error(
                f"no record has {wanted}; choose one of {list(self._keys)[:8]} with {OPTION}"
            )
        self.labelled, self._tag = True, "".join(found)
        self.tag_column = None if column is None else self._tag

    def understands(self, column: TagColumn) -> bool:
        return column is None or column in self._keys

    def roles(self) -> dict[str, str]:
        roles = {"id": "copied to predictions", self._document: "documents", self._tag: "tags"}
        roles |= {"tokens": "tokens"} if "tokens" in self._keys else {"text": "plain text"}
        return {f"key {key!r}": roles.get(key, "ignored") for key in self._keys}

    def sentences(self) -> Iterator[Sentence]:
        document, previous = 0, None
        kinds: set[type] = set()
        for number, record in self._records():
            key = record.get(self._document) if self._document else None
            document += key is None or key != previous
            previous = key
            try:
                sentences = self._sentences_in(record)
            except InputError as error:
                raise self.error(str(error), number) from None
            for sentence in sentences:
                kinds.update(map(type, sentence.tags))
                if {str, int} <= kinds:
                    raise self.error("some tags are text and others numbers; use one kind", number)
                sentence.document, sentence.id = document, record.get("id")
                yield sentence

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self.source.lines(), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if _SURROGATE.search(line):
                    json.dumps(record, ensure_ascii=False).encode()
            except UnicodeEncodeError:
                raise self.error("a \\u escape is half of a surrogate pair", number) from None
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "it is too long or too deep")
                raise self.error(
                    f"expected one whole JSON object per line ({cause})", number
                ) from None
            if not isinstance(record, dict):
                raise self.error('expected a JSON object, such as {"tokens": [...]}', number)
            yield number, record

    def _sentences_in(self, record: dict[str, Any]) -> list[Sentence]:
        if "tokens" not in record:
            if self.labelled or not isinstance(text := record.get("text"), str):
                other = "" if self.labelled else ", nor a string under 'text'"
                raise InputError(f"the record has no 'tokens'{other}")
            # An empty text keeps its line, so that no id goes missing from the predictions.
            return list(sentences_of(text)) or [Sentence(text=text)]
        nested = _is_nested(record["tokens"])
        sentences = [
            Sentence(_tokens(x)) for x in (record["tokens"] if nested else [record["tokens"]])
        ]
        if self.labelled:
            if self._tag not in record:
                raise InputError(f"the record has no {self._tag!r}; write null for unknown tags")
            given = record[self._tag]
            lists = [given] * len(sentences) if given is None or not nested else given
            if not isinstance(lists, list) or len(lists) != len(sentences):
                raise InputError(f"{self._tag!r} must hold a list per sentence, as 'tokens' does")
            for sentence, tags in zip(sentences, lists, strict=True):
                sentence.tags = _tags(self._tag, tags, len(sentence.tokens))
        return sentences


def _is_nested(tokens: object) -> bool:
    return isinstance(tokens, list) and bool(tokens) and isinstance(tokens[0], list)


def _tokens(tokens: object) -> list[str]:
    if not isinstance(tokens, list):
        raise InputError(f"'tokens' must be a list of strings; found {_shown(tokens)}")
    for token in tokens:
        if not isinstance(token, str):
            raise InputError(f"a token must be a string; found {_shown(token)}")
    return tokens


def _tags(key: str, tags: object, count: int) -> list[str | int | None]:
    if tags is None:
        return [None] * count
    if not isinstance(tags, list):
        raise InputError(f"{key!r} must be a list with a tag per token; found {_shown(tags)}")
    if len(tags) != count:
        raise InputError(f"there are {count} token(s), but {len(tags)} tag(s) in {key!r}")
    return [_tag(tag) for tag in tags]


def _tag(tag: object) -> str | int | None:
    if tag is None or tag == _UNKNOWN or tag != tag:
        return None
    if isinstance(tag, str) and tag.strip():
        return tag
    # pandas writes whole numbers as floats when some are missing.
    if type(tag) is int or (isinstance(tag, float) and tag.is_integer()):
        return int(tag)
    raise InputError(f"a tag must be a name, a whole number or null; found {_shown(tag)}")


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:40]
