"""The examples as each stage of a sequence model needs them."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from gspen.training.examples import Sequences
from gspen.training.loop import Trainer
from gspen.training.model import EnergyFactory, Model
from gspen.training.progress import waiting
from gspen.training.randomness import seeded
from gspen.training.recipes import Stage
from gspen.training.sequences import SequenceModel
from gspen.work import jobs
from gspen.work.team import team

Scores = NDArray[np.float32]

_LONGEST_DOCUMENT = 1024  # A longer one trains in parts: a step for each, in bounded memory.
_SENTENCES_AT_ONCE = 512


@dataclass
class Lessons:
    """Sentences where they suffice, and with their scores once those are frozen.

    Scores that have memorised the examples leave a later stage nothing to learn. So they come
    from copies of the model that were trained on other folds or, failing that, with dropout on.
    """

    examples: Sequences
    empty: SequenceModel
    seed: int
    energy: EnergyFactory | None = None
    verbose: bool = False
    _known: dict[object, Scores] = field(default_factory=dict)

    def __call__(self, model: Model) -> Sequences:
        examples, encoder = self.examples.split(_LONGEST_DOCUMENT), self.empty.encoder
        if earlier := self._frozen_by(model):
            folds = min(model.stages[-1].folds, int(examples.opens.sum()))
            if (key := (earlier, folds)) not in self._known:
                self._known[key] = self._unmemorised(model, examples, earlier, folds)
            examples = replace(examples, scores=self._known[key])
        reads_documents = not earlier and encoder is not None and encoder.reads_documents
        return examples if reads_documents or model.energy is not None else examples.split(1)

    def scored(self, model: Model, validation: Sequences) -> Sequences:
        """The one validation set, with its scores if the model's last stage cannot change them."""
        if not (earlier := self._frozen_by(model)):
            return validation
        if earlier not in self._known:
            self._known[earlier] = _scores(model, validation)
        return replace(validation, scores=self._known[earlier])

    def trainer(self) -> Trainer:
        """One that runs every stage to its end."""
        return Trainer(self.examples, None, self.seed, False, self.energy, lessons=self)

    def _frozen_by(self, model: Model) -> tuple[Stage, ...]:
        """The stages that settled the scores, if those are worth keeping."""
        if self.empty.encoder is None and not model.stages[-1].folds:
            return ()
        last = max(at for at, stage in enumerate(model.stages) if stage.part in ("scores", "all"))
        return tuple(model.stages[: last + 1]) if last + 1 < len(model.stages) else ()

    def _unmemorised(
        self, model: Model, examples: Sequences, stages: tuple[Stage, ...], folds: int
    ) -> Scores:
        if folds < 2:
            with seeded(self.seed, device=model.device), waiting("scoring", visible=self.verbose):
                return _scores(model.train(), examples)
        examples = examples if len(examples) >= 2 * folds else examples.split(1)
        # Neighbouring documents share their names and topics, which new ones will not.
        owners = np.arange(len(examples)) * folds // len(examples)

        def held_out(fold: int) -> Scores:
            held, rest = np.flatnonzero(owners == fold), np.flatnonzero(owners != fold)
            others = Lessons(examples.subset(rest), self.empty, self.seed + fold + 1, self.energy)
            with waiting(f"scores for fold {fold + 1} of {folds}", visible=self.verbose):
                return _scores(others.trainer().train(self.empty, stages)[0], examples.subset(held))

        return np.concatenate(jobs.each((self.seed, stages, folds), held_out, range(folds)))


@torch.no_grad()
def _scores(model: Model, examples: Sequences) -> Scores:
    assert isinstance(model, SequenceModel)
    scores = np.zeros((len(examples.labels), model.num_states), np.float32)

    def write() -> None:
        for group in team().mine(examples.groups(_SENTENCES_AT_ONCE)):
            scores[examples.rows(group)] = (
                model.position_scores(examples.subset(group)).cpu().numpy()
            )

    team().fill(write, scores)
    return scores
