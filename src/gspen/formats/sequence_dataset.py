"""What `read` gives for a file of sequences."""

from dataclasses import dataclass, field
from typing import Any

from gspen.documents import Document


@dataclass(frozen=True, eq=False, repr=False)
class SequenceDataset:
    """Sequences with their tags.

    Attributes:
        X: Per sequence, a list of tokens or a float32 array `[positions, features]`. Where the
            file marks documents, a `Document` of such sequences per document. For a file of
            spans, the texts.
        y: A list of tags per sequence, with None for unknown; nested as X is. For a text, a
            list of `(start, end, type)`, or None if it was not annotated.
        label_names: The tags or the spans' types that occur, sorted.
        roles: What each column of a file of tokens was taken for.
        tag_column: The column that the tags were read from.
    """

    X: list[Any]
    y: list[Any]
    label_names: list[Any]
    roles: dict[str, str] = field(default_factory=dict)
    tag_column: str | int | None = None

    @property
    def has_documents(self) -> bool:
        return bool(self.X) and isinstance(self.X[0], Document)

    @property
    def has_texts(self) -> bool:
        return bool(self.X) and isinstance(self.X[0], str)

    @property
    def sequence_tags(self) -> list[list[Any]]:
        """The tags of each sequence, whether or not the sequences are in documents."""
        return [tags for document in self.y for tags in document] if self.has_documents else self.y

    def __repr__(self) -> str:
        if self.has_texts:
            return f"SequenceDataset({len(self.X)} texts, {len(self.label_names)} types of span)"
        documents = f" in {len(self.X)} documents" if self.has_documents else ""
        sequences = f"{len(self.sequence_tags)} sequences{documents}"
        return f"SequenceDataset({sequences}, {len(self.label_names)} tags)"
