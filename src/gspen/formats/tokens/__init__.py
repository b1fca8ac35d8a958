"""Files of tokens: CoNLL columns, CoNLL-U, tables, plain text, and texts with spans."""

from gspen.formats.tokens.base import TagColumn, TokenFile
from gspen.formats.tokens.reading import read_tokens
from gspen.formats.tokens.sentence import Sentence

__all__ = ["Sentence", "TagColumn", "TokenFile", "read_tokens"]
