"""The node scores on which a sequence model's later stages train.

Scores that have memorised the examples leave a later stage nothing to learn. So they come from
copies of the model that were trained on other folds or, in a stage with no folds, with dropout on.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gspen.matrices import Floats
from gspen.runtime import Runtime
from gspen.sequence.decoder import all_node_scores
from gspen.sequence.duplicates import duplicate_groups
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.model import SequenceModel
from gspen.training.energy_spec import EnergyFactory
from gspen.training.randomness import seeded
from gspen.training.recipes import Stage
from gspen.training.trainer import Trainer

_MAX_DOCUMENT_LENGTH = 1024  # A longer one trains in parts: a step for each, in bounded memory.


@dataclass(frozen=True)
class OutOfFoldScores:
    """Gives each stage its examples. Scores are computed once, and then kept in `cache`."""

    examples: SequenceExamples
    empty: SequenceModel
    seed: int
    runtime: Runtime
    energy: EnergyFactory | None = None
    cache: dict[object, Floats] = field(default_factory=dict)

    def examples_for(self, model: SequenceModel) -> SequenceExamples:
        """Return the examples for the model's last stage: as sentences, where those suffice."""
        examples, encoder = self.examples.split(_MAX_DOCUMENT_LENGTH), self.empty.encoder
        scoring_stages = self._finished_scoring_stages(model)
        if scoring_stages:
            stage = model.stages[-1]
            folds = min(stage.folds, examples.num_sentences)
            if folds > 1 and stage.fold_epochs is not None:
                scoring_stages = tuple(
                    replace(earlier, epochs=min(earlier.epochs, stage.fold_epochs))
                    for earlier in scoring_stages
                )
            key = scoring_stages, folds
            if key not in self.cache and folds < 2:
                self.cache[key] = self._with_dropout(model, examples)
            elif key not in self.cache:
                self.cache[key] = self._by_folds(examples, scoring_stages, folds)
            examples = replace(examples, scores=self.cache[key])
        reads_documents = not scoring_stages and encoder is not None and encoder.reads_documents
        reads_documents |= model.energy is not None and not model.reranks
        if not model.reads_mentions:  # Every batch would copy them.
            examples = replace(examples, mentions=None)
        return examples if reads_documents else examples.sentences()

    def with_frozen_scores(
        self, model: SequenceModel, validation: SequenceExamples
    ) -> SequenceExamples:
        """Return the one validation set, with its scores if the last stage cannot change them."""
        scoring_stages = self._finished_scoring_stages(model)
        if not scoring_stages:
            return validation
        if scoring_stages not in self.cache:
            self.cache[scoring_stages] = all_node_scores(model, validation, self.runtime.workers)
        return replace(validation, scores=self.cache[scoring_stages])

    def train(self, stages: list[Stage] | tuple[Stage, ...]) -> SequenceModel:
        """Return a model that has trained on all the examples, for every epoch of each stage."""
        trainer = Trainer(
            examples=self.examples,
            seed=self.seed,
            runtime=self.runtime,
            energy=self.energy,
            examples_for=self.examples_for,
        )
        return trainer.train(self.empty, stages).model

    def _finished_scoring_stages(self, model: SequenceModel) -> tuple[Stage, ...]:
        """Return the stages that settled the node scores, if those are frozen and worth keeping."""
        if self.empty.encoder is None and not model.stages[-1].folds:
            return ()
        parts = [stage.part for stage in model.stages]
        count = 1 + max(index for index, part in enumerate(parts) if part in ("scores", "all"))
        return tuple(model.stages[:count]) if count < len(parts) else ()

    def _with_dropout(self, model: SequenceModel, examples: SequenceExamples) -> Floats:
        with seeded(self.seed, device=model.device), self.runtime.status("scoring"):
            return all_node_scores(model.train(), examples, self.runtime.workers)

    def _by_folds(
        self, examples: SequenceExamples, stages: tuple[Stage, ...], folds: int
    ) -> Floats:
        if len(examples) < 2 * folds:
            examples = examples.sentences()
        # Neighbouring documents share their names and topics, which new ones will not.
        groups = duplicate_groups(examples)
        folds = min(folds, int(groups.max()) + 1)
        fold_of_example = groups * folds // (groups.max() + 1)
        alone = self.runtime.for_job()

        def score_fold(fold: int) -> Floats:
            held_out = examples.subset(np.flatnonzero(fold_of_example == fold))
            others = examples.subset(np.flatnonzero(fold_of_example != fold))
            copy = OutOfFoldScores(others, self.empty, self.seed + fold + 1, alone, self.energy)
            with self.runtime.status(f"scores for fold {fold + 1} of {folds}"):
                return all_node_scores(copy.train(stages), held_out, alone.workers)

        by_fold = self.runtime.map((self.seed, stages, folds), score_fold, range(folds))
        scores = np.empty((len(examples.labels), self.empty.num_states), np.float32)
        scores[examples.rows(np.argsort(fold_of_example, kind="stable"))] = np.concatenate(by_fold)
        return scores
