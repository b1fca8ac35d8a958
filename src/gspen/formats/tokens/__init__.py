"""Files of tokens: CoNLL columns, CoNLL-U, tables and plain text."""

from gspen.formats.tokens.base import Sentence, TagColumn, TokenFile
from gspen.formats.tokens.reading import read_tokens

__all__ = ["Sentence", "TagColumn", "TokenFile", "read_tokens"]
