"""What makes sequences records, such as references or addresses, and how they are trained."""

from dataclasses import replace

import numpy as np

from gspen.energies.records import Record
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.tagset import Tagset
from gspen.training.recipes import Recipe, Stage

_MIN_FIELDS = 1.5  # Distinct ones, in the mean. A sentence of news has about one type of entity.
_MAX_REPEATED_SHARE = 0.25
_MAX_DOCUMENTS_SHARE = 0.1


def are_records(data: LabelledSequences, tagset: Tagset) -> bool:
    """Return whether the examples are single sequences, with several fields that seldom repeat."""
    examples, codes = data.examples, data.targets.codes
    if examples.num_sentences > (1 + _MAX_DOCUMENTS_SHARE) * len(examples):
        return False
    starts = examples.starts_sentence
    if tagset.scheme is None:
        begins, fields = (codes >= 0) & (starts | (codes != np.roll(codes, 1))), codes
    else:
        span_tags = data.targets.span_tags
        begins, fields = span_tags.begins, np.unique(span_tags.types, return_inverse=True)[1]
    occurrences = np.column_stack([starts.cumsum(), fields])[begins]
    num_distinct = len(np.unique(occurrences, axis=0))
    are_varied = num_distinct >= _MIN_FIELDS * examples.num_sentences
    return are_varied and num_distinct >= (1 - _MAX_REPEATED_SHARE) * len(occurrences)


def for_records(recipe: Recipe, *, has_window: bool, has_own_energy: bool) -> Recipe:
    """Return the default recipe for tokens, as it is for records.

    Records are few, and a tenth of them cannot tell a better stage from a worse one. So no stage
    is dropped, and the energy's penalty keeps it from harm.
    """

    def adapted(stage: Stage) -> Stage:
        if stage.part == "scores" and has_window:
            return replace(stage, network=Record.name, epochs=round(1.25 * stage.epochs))
        if stage.part == "edges":
            return replace(stage, ridge=0.5, learning_rate=0.05, epochs=2 * stage.epochs)
        if stage.part == "energy" and not has_own_energy:
            return replace(stage, network=Record.name, learning_rate=0.1, ridge=0.7)
        return stage

    return replace(recipe, stages=tuple(map(adapted, recipe.stages)), selective=False)
