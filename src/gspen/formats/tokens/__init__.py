"""Files of tokens: CoNLL columns, CoNLL-U, JSON Lines and plain text."""

from gspen.formats.tokens.reading import holds_tokens, open_for_tagging, open_tokens, read_tokens
from gspen.formats.tokens.sentences import Sentence, TagColumn, TokenFile

__all__ = [
    "Sentence",
    "TagColumn",
    "TokenFile",
    "holds_tokens",
    "open_for_tagging",
    "open_tokens",
    "read_tokens",
]
