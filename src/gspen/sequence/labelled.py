"""Examples together with the tags that the user gave them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gspen.errors import InputError
from gspen.matrices import Floats, Indices
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.tagset import Tagset
from gspen.sequence.targets import TagTargets


@dataclass(frozen=True)
class LabelledSequences:
    examples: SequenceExamples
    targets: TagTargets

    @classmethod
    def for_training(
        cls, examples: SequenceExamples, targets: TagTargets, tagset: Tagset, weights: Floats
    ) -> Self:
        """Give the examples their weights, and the labels that a model with this tagset learns."""
        labels = tagset.labels(targets.recoded(tagset.tags), examples.starts_sentence)
        return cls(replace(examples, labels=labels, weights=weights), targets)

    def __len__(self) -> int:
        return len(self.examples)

    def subset(self, indices: Indices) -> Self:
        examples = self.examples.subset(indices)
        codes = self.targets.codes[self.examples.rows(indices)]
        return type(self)(
            examples, replace(self.targets, codes=codes, lengths=examples.sentence_lengths)
        )

    def drop_unlabelled(self, name: str) -> Self:
        """Return the examples that have at least one known tag and a positive weight."""
        example_of_row = np.repeat(np.arange(len(self)), self.examples.lengths)
        counts = (self.targets.codes >= 0) & (self.examples.weights[example_of_row] > 0)
        labelled = np.unique(example_of_row[counts])
        if not len(labelled):
            raise InputError(f"{name} has no known tag")
        return self if len(labelled) == len(self) else self.subset(labelled)

    def split_if_few(self, validation_share: float) -> Self:
        """Cut the documents into parts, if they are too few to set this share of them aside."""
        if len(self) * validation_share >= 1:
            return self
        size = max(1, int(len(self.targets.codes) * validation_share / 4))
        return type(self)(self.examples.split(size), self.targets).drop_unlabelled("y")
