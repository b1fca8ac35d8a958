"""A file of plain text, for a tagger to cut and tag."""

from collections.abc import Iterator

from gspen.formats.text import TextFile
from gspen.formats.tokens.base import TagColumn, TokenFile
from gspen.formats.tokens.segmenter import Segmenter
from gspen.formats.tokens.sentence import Sentence


class Prose(TokenFile):
    """A file is one document. Each line is a text if it is typed, or for a model of records."""

    def __init__(self, source: TextFile, segmenter: Segmenter) -> None:
        super().__init__(source)
        self._segmenter = segmenter
        self._is_one_text = source.is_whole and segmenter.splits_sentences
        self.has_documents = segmenter.splits_sentences
        self.format_name = "plain text" if self._is_one_text else "plain text, a text per line"

    def select_tags(self, column: TagColumn) -> None:
        raise self.error("plain text has no tags")

    def understands(self, column: TagColumn) -> bool:
        return False

    def roles(self) -> dict[str, str]:
        return {}

    def sentences(self) -> Iterator[Sentence]:
        if self._is_one_text:
            sentences = self._segmenter.cut(self.source.text(own_line_ends=True))
            for sentence in sentences:
                # A model of spans writes a line per text, and each has an id.
                sentence.record = 0 if self._segmenter.from_spans else None
                if sentence.tokens:
                    yield sentence
            return
        for number, line in enumerate(self.source.lines(), self.source.first_line - 1):
            for sentence in self._segmenter.cut(line):
                sentence.document = sentence.record = number
                if sentence.tokens:
                    yield sentence
