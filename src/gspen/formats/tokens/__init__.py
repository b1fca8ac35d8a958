"""Files of tokens: CoNLL columns, CoNLL-U, tables and plain text."""

from gspen.formats.tokens.base import Sentence, TagColumn, TokenFile
from gspen.formats.tokens.reading import open_tokens, read_if_tokens, read_tokens
from gspen.formats.tokens.table_or_tokens import is_conll

__all__ = [
    "Sentence",
    "TagColumn",
    "TokenFile",
    "is_conll",
    "open_tokens",
    "read_if_tokens",
    "read_tokens",
]
