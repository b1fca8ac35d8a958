"""The fitted pipeline for sequences: preprocessor → model → decoder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from gspen.base.contributions import PARTS, cumulative_models, log_odds_changes
from gspen.base.inputs import as_weights
from gspen.base.pipeline import Pipeline, Record, StageSummary
from gspen.base.tuning import Goal, Tuned
from gspen.decisions.confidence import ConfidenceCalibrator
from gspen.errors import InputError
from gspen.matrices import Doubles, Indices
from gspen.runtime import Runtime
from gspen.sequence import decoder, tuning
from gspen.sequence.corpus import Corpus
from gspen.sequence.decision import Decision
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.inputs import ArrayLayout
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.metrics import tagging_metrics
from gspen.sequence.model import SequenceModel
from gspen.sequence.params import SequenceParams
from gspen.sequence.preprocessor import Positions, SequencePreprocessor
from gspen.sequence.records import TaggedSentence
from gspen.sequence.tagset import Tag
from gspen.sequence.targets import TagTargets
from gspen.storage.checks import check_kind, check_names, require
from gspen.storage.state import State


class SequenceSchema(NamedTuple):
    """What a file must give."""

    input_kind: str  # "tokens", "arrays", or the user's own "features"
    num_features: int | None  # for arrays
    tags: tuple[Tag, ...]
    tag_column: str | int | None  # of the file that the command line trained on


@dataclass(kw_only=True)
class SequencePipeline(Pipeline):
    """Its predictions are nested as X is: a list per sequence, within a list per document."""

    kind = "sequences"

    params: SequenceParams
    preprocessor: SequencePreprocessor
    model: SequenceModel
    metric: str
    history: list[StageSummary]
    tag_column: str | int | None = None
    decision: Decision = field(default_factory=Decision)
    calibrator: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)

    def predict(self, X: object, *, runtime: Runtime | None = None) -> list[Any]:
        corpus = Corpus.of(X, "X")
        return corpus.nested(tagged.tags for tagged in self.tag_sentences(corpus, tags_only=True))

    def predict_entities(self, X: object) -> list[Any]:
        if self.model.tagset.scheme is None:
            raise InputError("this tagger's tags mark no spans: its scheme_ is None")
        corpus = Corpus.of(X, "X")
        return corpus.nested(tagged.entities for tagged in self.tag_sentences(corpus))

    def predict_marginals(self, X: object) -> list[Any]:
        positions, examples = self.examples(Corpus.of(X, "X"))
        with self._inference():
            marginals = decoder.decode(self.model, examples, with_marginals=True).marginals
        tags = self.model.tagset.tags
        return positions.nested([dict(zip(tags, row, strict=True)) for row in marginals.tolist()])

    def predict_records(self, X: object, *, runtime: Runtime | None = None) -> list[Record]:
        """Return a record per sequence. As in a file, those of documents follow one another."""
        corpus = Corpus.of(X, "X")
        tagged = self.tag_sentences(corpus)
        if self.preprocessor.input_kind != "tokens":
            return [sentence.record() for sentence in tagged]
        return list(map(TaggedSentence.record, tagged, corpus.sentences))

    def tag_sentences(self, corpus: Corpus, *, tags_only: bool = False) -> list[TaggedSentence]:
        """Return each sentence's tags, its confidence and, if there is a scheme, its entities."""
        tagset = self.model.tagset
        positions, examples = self.examples(corpus)
        tagging = self.decode(examples, tags_only=tags_only)
        tags = positions.per_sentence(np.array(tagset.tags, object)[tagging.codes].tolist())
        if tags_only:
            return list(map(TaggedSentence, tags))
        entities: Iterable[list[decoder.Entity] | None] = repeat(None)
        if tagset.scheme is not None:
            starts = examples.starts_sentence
            entities = decoder.entities(tagset, tagging, starts, positions.lengths)
        confidences = self.confidences(tagging, positions.lengths).tolist()
        return list(map(TaggedSentence, tags, entities, confidences))

    def decode(self, examples: SequenceExamples, *, tags_only: bool = False) -> decoder.Tagging:
        """Return the tags that the decision gives, and what their confidences are made from."""
        with self._inference():
            return decoder.decode(
                self.model,
                examples,
                self.decision,
                with_confidences=not tags_only and self.model.tagset.scheme is not None,
                with_conditionals=not tags_only,
            )

    def confidences(self, tagging: decoder.Tagging, lengths: Indices) -> Doubles:
        """Return for sentences of these `lengths` the probability that all their tags are right."""
        calibrated = self.calibrator.predict(tagging.log_probabilities(lengths))
        return np.where(lengths > 0, calibrated, 1.0)

    def evaluate(
        self, X: object, y: object, *, sample_weight: object = None, runtime: Runtime | None = None
    ) -> dict[str, float]:
        data = self.labelled(X, y, sample_weight)
        return self._metrics(data, self.decode(data.examples, tags_only=True))

    def tune(self, X: object, y: object, goal: Goal, runtime: Runtime) -> Tuned[Self]:
        tuning.check_goal(goal, self.model.tagset)
        data = self.labelled(X, y)
        before = self._metrics(data, self.decode(data.examples, tags_only=True))
        with self._inference():
            tuned = replace(self, decision=tuning.choose_decision(self.model, data, goal))
        tagging = tuned.decode(data.examples)
        tuned.calibrator = tuning.calibrate(self.calibrator, self.model.tagset, tagging, data)
        return Tuned(tuned, before, self._metrics(data, tagging))

    def explain(self, X: object, *, runtime: Runtime | None = None) -> list[Any]:
        positions, examples = self.examples(Corpus.of(X, "X"))
        by_part = {
            part: decoder.decode(model, examples, self.decision, with_marginals=True)
            for part, model in cumulative_models(self.model).items()
        }
        codes = list(by_part.values())[-1].codes
        rows = np.arange(len(codes))
        of_predicted = {part: tagging.marginals[rows, codes] for part, tagging in by_part.items()}
        changes = [change.tolist() for change in log_odds_changes(of_predicted, PARTS).values()]
        tags = [self.model.tagset.tags[code] for code in codes]
        records = zip(tags, *changes, strict=True)
        return positions.nested([dict(zip(("tag", *PARTS), x, strict=True)) for x in records])

    def schema(self) -> SequenceSchema:
        input_kind, width = self.preprocessor.input_kind, self.preprocessor.layout.width
        return SequenceSchema(input_kind, width, self.model.tagset.tags, self.tag_column)

    def examples(self, corpus: Corpus) -> tuple[Positions, SequenceExamples]:
        """Return X once it is checked, and as the model reads it, without tags."""
        positions = self.preprocessor.check(corpus)
        return positions, self.preprocessor.transform(positions, Runtime())

    def labelled(self, X: object, y: object, sample_weight: object = None) -> LabelledSequences:
        """Return X as the model reads it, with the tags to compare its own with."""
        positions, examples = self.examples(Corpus.of(X, "X"))
        examples = replace(examples, weights=as_weights(sample_weight, len(examples)))
        return LabelledSequences(examples, self.targets(y, positions))

    def targets(self, y: object, positions: Positions) -> TagTargets:
        """Return y, checked against X, and ready to be compared with the model's tags."""
        targets = TagTargets.of(y, "y", positions.corpus, positions.lengths)
        return targets.comparable_with(self.model.tagset)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def to(self, device: torch.device) -> Self:
        if self.model.encoder is not None:
            self.model.encoder.to(device)
        self.model.to(device)
        return self

    def get_state(self) -> State:
        return {
            "params": self.params.to_state(self.model.energy, self.model.size),
            "model": self.model,  # It holds the preprocessor's encoder too.
            "feature_names": self.preprocessor.layout.names,
            "expects_documents": self.preprocessor.expects_documents,
            "metric": self.metric,
            "history": self.history,
            "tag_column": self.tag_column,
            "decision": self.decision,
            "calibrator": self.calibrator,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = state["model"]
        check_kind("the model", model, SequenceModel)
        width = None if model.scaler is None else model.scaler.num_features
        layout = ArrayLayout(width, state["feature_names"])
        preprocessor = SequencePreprocessor(
            model.input_kind, layout, model.encoder, bool(state["expects_documents"])
        )
        return cls(
            params=SequenceParams(**state["params"]),
            preprocessor=preprocessor,
            model=model,
            metric=state["metric"],
            history=state["history"],
            tag_column=state["tag_column"],
            decision=state["decision"],
            calibrator=state["calibrator"],
        )

    def check(self) -> None:
        super().check()
        require(self.metric in ("accuracy", "f1"), f"the metric is {self.metric!r:.40}")
        require(isinstance(self.tag_column, str | int | None), "the tags' column is not a name")
        check_kind("the decision", self.decision, Decision)
        self.decision.check_fits(self.model.tagset)
        check_kind("the calibrator", self.calibrator, ConfidenceCalibrator)
        self.calibrator.check_fits()
        width, names = self.preprocessor.layout
        if names is not None:
            check_names("feature names", names, width)

    def _metrics(self, data: LabelledSequences, tagging: decoder.Tagging) -> dict[str, float]:
        return tagging_metrics(self.model.tagset, data.examples, data.targets, tagging.codes)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Inference mode is quicker, but the user's own energy may need autograd's tensors."""
        with torch.inference_mode() if self.params.energy is None else nullcontext():
            yield
