"""A tagger's way from X and y to a trained model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.estimators import tagging
from gspen.estimators.sequence_reader import Positions, Reader
from gspen.estimators.tag_inputs import Truth
from gspen.graph import Graph
from gspen.tagset import Tagset, completed
from gspen.training.examples import Indices, Sequences
from gspen.training.lessons import Lessons
from gspen.training.loop import Trainer, Verdict
from gspen.training.model import Model
from gspen.training.progress import waiting
from gspen.training.recipes import FOR_LABEL_SETS, Recipe, Stage
from gspen.training.sequences import SequenceModel


@dataclass(frozen=True)
class Labelled:
    examples: Sequences
    truth: Truth

    @classmethod
    def of(cls, examples: Sequences, truth: Truth, tagset: Tagset, weights: Any) -> Self:
        labels = tagset.labels(truth.recoded(tagset.tags), examples.opens)
        return cls(replace(examples, labels=labels, weights=weights), truth)

    def __len__(self) -> int:
        return len(self.examples)

    def subset(self, indices: Indices) -> Self:
        part, codes = self.examples.subset(indices), self.truth.codes[self.examples.rows(indices)]
        return type(self)(part, replace(self.truth, codes=codes, lengths=part.sentence_lengths))

    def useful(self, name: str) -> Self:
        """Those of the examples that can teach something."""
        owners = np.repeat(np.arange(len(self)), self.examples.lengths)
        useful = np.unique(owners[(self.truth.codes >= 0) & (self.examples.weights[owners] > 0)])
        if not len(useful):
            raise InputError(f"{name} has no known tag")
        return self if len(useful) == len(self) else self.subset(useful)

    def divisible(self, share: float) -> Self:
        """With documents in parts, if they are too few to set this share of them aside."""
        if len(self) * share >= 1:
            return self
        parts = self.examples.split(max(1, int(len(self.truth.codes) * share / 4)))
        return type(self)(parts, self.truth).useful("y")


@dataclass(frozen=True)
class Course:
    """All that comes before training. Taggers that share it also share their first stages."""

    reader: Reader
    metric: str
    lessons: Lessons
    trainer: Trainer
    everything: Lessons | None  # with the validation examples, if those were set aside

    @property
    def num_sentences(self) -> int:
        return int((self.everything or self.lessons).examples.opens.sum())

    def train(self, stages: list[Stage]) -> tuple[Model, list[Any]]:
        model, records = self.trainer.train(self.lessons.empty, stages)
        if self.everything is not None:
            with waiting("scores, again with the validation data", visible=self.trainer.verbose):
                scores = self.everything.trainer().train(self.lessons.empty, stages[:1])[0].scores
            model = model.with_scores(scores)
        return model, records


def learnable(
    y: Any, positions: Positions, wanted: str | None, takes: str, *, expand: bool
) -> tuple[Tagset, Truth]:
    """The tags that a model will have, and y made legal."""
    given = Truth.of(y, "y", positions.corpus, positions.lengths)
    if not given.tags:
        raise InputError("y has no known tag")
    if (scheme := given.scheme(wanted, wary=takes == "arrays")) is None:
        return Tagset(tuple(given.tags)), given
    legal = given.repaired(scheme, "y", positions.corpus)
    return Tagset(
        tuple(sorted(completed({*given.tags, *legal.tags}, scheme))), scheme, expand
    ), legal


def judge_for(lessons: Lessons, validation: Labelled, metric: str) -> Callable[[Model], Verdict]:
    def judge(model: Model) -> Verdict:
        assert isinstance(model, SequenceModel)
        examples = lessons.scored(model, validation.examples)
        return tagging.judge(model, examples, validation.truth, metric)

    return judge


def empty_model(
    reader: Reader, tagset: Tagset, recipe: Recipe, training: Sequences, validation: Sequences
) -> SequenceModel:
    if reader.encoder is not None:
        return SequenceModel(Scaler(0, is_sparse=False), Graph(1), tagset, reader.encoder)
    longest = int(max(training.lengths.max(), validation.lengths.max()))
    scaler = Scaler.fitted(training.features, recipe.scaling)
    return SequenceModel(scaler, Graph.chain(longest), tagset, None)


def check_model(model: str, recipe: Recipe, takes: str) -> None:
    if model == "dvn":
        raise InputError("model 'dvn' is for label sets, as it learns their F1")
    if model == "nlstruct" and takes != "arrays":
        raise InputError("model 'nlstruct' is for label sets and for sequences of arrays")
    check_networks(recipe.stages, takes)


def check_networks(stages: Iterable[Stage], takes: str) -> None:
    for stage in stages:
        if stage.network in FOR_LABEL_SETS:
            raise InputError(f"the recipe's network {stage.network!r} is for label sets only")
        if stage.network == "document" and takes != "tokens":
            raise InputError("the recipe's network 'document' is for sequences of tokens only")
        sized = stage.network in ("mlp", "table", "quadratic") and stage.part in ("edges", "energy")
        if sized and takes != "arrays":
            raise InputError(
                f"the recipe's network {stage.network!r} for the {stage.part} is for arrays; "
                "tokens take 'shared' edges, and a 'document', 'convolutional' or 'pooled' energy"
            )
