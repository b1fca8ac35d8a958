"""Files of tokens: CoNLL columns, CoNLL-U, JSON Lines and plain text."""

from gspen.formats.tokens.base import Sentence, TagColumn, TokenFile
from gspen.formats.tokens.reading import open_for_tagging, open_tokens, read_tokens
from gspen.formats.tokens.table_or_tokens import holds_tokens

__all__ = [
    "Sentence",
    "TagColumn",
    "TokenFile",
    "holds_tokens",
    "open_for_tagging",
    "open_tokens",
    "read_tokens",
]
