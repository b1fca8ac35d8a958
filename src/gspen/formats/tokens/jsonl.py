"""JSON Lines: a record per sentence, or per document if its lists are nested or it is text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gspen.errors import InputError
from gspen.formats.text import TextFile
from gspen.formats.tokens.base import LABELS_OPTION, Sentence, TagColumn, TokenFile
from gspen.formats.tokens.prose import sentences_of

_TAG_KEYS = ("tags", "ner_tags", "labels")
_DOCUMENT_KEYS = ("doc_id", "document_id", "document")
_UNKNOWN_TAG = -100
_MAX_KEYS_SHOWN = 8
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class JsonLines(TokenFile):
    """The reader of records that have a list under "tokens", or plain text under "text"."""

    format_name = "JSON Lines"

    def __init__(self, source: TextFile) -> None:
        super().__init__(source)
        self.has_documents = False
        self._keys: dict[str, None] = {}  # Those of all records, in order.
        for _, record in self._records():
            self._keys |= dict.fromkeys(record)
            self.has_documents |= "tokens" not in record or _is_nested(record["tokens"])
        self._document_key = next((key for key in _DOCUMENT_KEYS if key in self._keys), None)
        self.has_documents |= self._document_key is not None
        self._tag_key = ""

    def select_tags(self, column: TagColumn) -> None:
        candidates = _TAG_KEYS if column is None else [str(column)]
        present = [key for key in candidates if key in self._keys]
        if self._keys and "tokens" not in self._keys:
            raise self.error("no record has 'tokens', the list that the tags belong to")
        if len(present) > 1:
            raise self.error(f"any of {present} could hold the tags; choose with {LABELS_OPTION}")
        if self._keys and present in ([], ["tokens"]):
            wanted = "tags, ner_tags or labels" if column is None else f"tags under {column!r}"
            keys = list(self._keys)[:_MAX_KEYS_SHOWN]
            raise self.error(f"no record has {wanted}; choose one of {keys} with {LABELS_OPTION}")
        self.reads_tags = True
        self._tag_key = present[0] if present else ""
        self.tag_column = None if column is None else self._tag_key

    def understands(self, column: TagColumn) -> bool:
        return column is None or column in self._keys

    def roles(self) -> dict[str, str]:
        roles = {
            "id": "copied to predictions",
            self._document_key: "documents",
            self._tag_key: "tags",
        }
        roles |= {"tokens": "tokens"} if "tokens" in self._keys else {"text": "plain text"}
        return {f"key {key!r}": roles.get(key, "ignored") for key in self._keys}

    def sentences(self) -> Iterator[Sentence]:
        document, previous_id = 0, None
        tag_types: set[type] = set()
        for number, record in self._records():
            document_id = record.get(self._document_key) if self._document_key else None
            if document_id is None or document_id != previous_id:
                document += 1
            previous_id = document_id
            try:
                sentences = self._sentences_in(record)
            except InputError as error:
                raise self.error(str(error), number) from None
            for sentence in sentences:
                tag_types.update(map(type, sentence.tags))
                if {str, int} <= tag_types:
                    raise self.error("some tags are text and others numbers; use one kind", number)
                sentence.document = document
                sentence.id = record.get("id")
                yield sentence

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield each record, after its line's number."""
        for number, line in enumerate(self.source.lines(), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if _SURROGATE_ESCAPE.search(line):
                    json.dumps(record, ensure_ascii=False).encode()  # It refuses a lone one.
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
            return self._sentences_of_text(record)
        is_nested = _is_nested(record["tokens"])
        token_lists = record["tokens"] if is_nested else [record["tokens"]]
        sentences = [Sentence(_check_tokens(tokens)) for tokens in token_lists]
        if not self.reads_tags:
            return sentences

        key = self._tag_key
        if key not in record:
            raise InputError(f"the record has no {key!r}; write null for unknown tags")
        tag_lists = record[key]
        if tag_lists is None or not is_nested:
            tag_lists = [tag_lists] * len(sentences)
        if not isinstance(tag_lists, list) or len(tag_lists) != len(sentences):
            raise InputError(f"{key!r} must hold a list per sentence, as 'tokens' does")
        for sentence, tags in zip(sentences, tag_lists, strict=True):
            sentence.tags = _check_tags(key, tags, len(sentence.tokens))
        return sentences

    def _sentences_of_text(self, record: dict[str, Any]) -> list[Sentence]:
        if self.reads_tags:
            raise InputError("the record has no 'tokens'")
        text = record.get("text")
        if not isinstance(text, str):
            raise InputError("the record has no 'tokens', nor a string under 'text'")
        # An empty text keeps its line, so that no id goes missing from the predictions.
        return list(sentences_of(text)) or [Sentence(text=text)]


def _is_nested(tokens: object) -> bool:
    return isinstance(tokens, list) and bool(tokens) and isinstance(tokens[0], list)


def _check_tokens(tokens: object) -> list[str]:
    if not isinstance(tokens, list):
        raise InputError(f"'tokens' must be a list of strings; found {_as_json(tokens)}")
    for token in tokens:
        if not isinstance(token, str):
            raise InputError(f"a token must be a string; found {_as_json(token)}")
    return tokens


def _check_tags(key: str, tags: object, count: int) -> list[str | int | None]:
    if tags is None:
        return [None] * count
    if not isinstance(tags, list):
        raise InputError(f"{key!r} must be a list with a tag per token; found {_as_json(tags)}")
    if len(tags) != count:
        raise InputError(f"there are {count} token(s), but {len(tags)} tag(s) in {key!r}")
    return [_check_tag(tag) for tag in tags]


def _check_tag(tag: object) -> str | int | None:
    """Return a name, a whole number, or None for what stands for an unknown tag."""
    is_nan = tag != tag
    if tag is None or tag == _UNKNOWN_TAG or is_nan:
        return None
    if isinstance(tag, str) and tag.strip():
        return tag
    # pandas writes whole numbers as floats when some are missing.
    if type(tag) is int or (isinstance(tag, float) and tag.is_integer()):
        return int(tag)
    raise InputError(f"a tag must be a name, a whole number or null; found {_as_json(tag)}")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:40]
