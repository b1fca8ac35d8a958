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
from gspen.encoders.tokens.lexical import Lexical
from gspen.errors import InputError
from gspen.formats.tokens.segmenter import Segmenter
from gspen.matrices import Doubles, Indices
from gspen.runtime import Runtime
from gspen.sequence import decoder, records, texts, tuning
from gspen.sequence.corpus import Corpus
from gspen.sequence.decision import Decision
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.inputs import ArrayLayout
from gspen.sequence.known import labels_of_spans, labels_of_tags
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.metrics import tagging_metrics
from gspen.sequence.model import SequenceModel
from gspen.sequence.params import SequenceParams
from gspen.sequence.preprocessor import Positions, SequencePreprocessor
from gspen.sequence.records import TaggedSentence, TaggedText
from gspen.sequence.rules import check_rules, span_limits
from gspen.sequence.span_limits import check_known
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
    """Its predictions are nested as X is: a list per sequence, within a list per document.

    For raw texts they are a list per text.
    """

    kind = "sequences"

    params: SequenceParams
    preprocessor: SequencePreprocessor
    model: SequenceModel
    metric: str
    history: list[StageSummary]
    tag_column: str | int | None = None
    tag_names: list[str] | None = None  # for the numbers that the command line's files have
    decision: Decision = field(default_factory=Decision)
    calibrator: ConfidenceCalibrator = field(default_factory=ConfidenceCalibrator)

    def predict(
        self, X: object, known: object = None, *, runtime: Runtime | None = None
    ) -> list[Any]:
        corpus = Corpus.of(X, "X")
        if self.preprocessor.takes_as_texts(corpus):
            corpus, tagged = self.tag_sentences(corpus, known)
            return [list(map(tuple, records.text_spans(x))) for x in _by_text(corpus, tagged)]
        positions, examples = self.examples(corpus, known)
        tagging = self.decode(examples, given=known is not None, tags_only=True)
        return positions.nested(self._tags(tagging))

    def predict_entities(self, X: object, known: object = None) -> list[Any]:
        if self.model.tagset.scheme is None:
            raise InputError("this tagger's tags mark no spans: its scheme_ is None")
        corpus, tagged = self.tag_sentences(Corpus.of(X, "X"), known)
        if corpus.texts is not None:
            return list(map(records.text_entities, _by_text(corpus, tagged)))
        return corpus.nested(sentence.entities for sentence in tagged)

    def predict_marginals(self, X: object, known: object = None) -> list[Any]:
        positions, examples = self.examples(Corpus.of(X, "X"), known)
        with self._inference():
            marginals = decoder.decode(
                self.model, examples, given=known is not None, with_marginals=True
            ).marginals
        rows = [dict(zip(self.model.tagset.tags, row, strict=True)) for row in marginals.tolist()]
        if positions.corpus.texts is not None:
            return positions.nested([{"probabilities": row} for row in rows])
        return positions.nested(rows)

    def predict_records(
        self, X: object, known: object = None, *, runtime: Runtime | None = None
    ) -> list[Record]:
        """Return a record per sequence, as in a file; or per text, if training had spans."""
        corpus, tagged = self.tag_sentences(Corpus.of(X, "X"), known)
        if self.preprocessor.input_kind != "tokens":
            return [sentence.record() for sentence in tagged]
        if corpus.texts is None:
            return list(map(TaggedSentence.record, tagged, corpus.sentences))
        if self.preprocessor.segmenter.from_spans:
            return list(map(records.text_record, _by_text(corpus, tagged)))
        return [
            {"id": number, **records.sentence_record(*pair)}
            for number, text in enumerate(_by_text(corpus, tagged))
            for pair in text
        ]

    def tag_sentences(
        self, corpus: Corpus, known: object = None, *, tags_only: bool = False
    ) -> tuple[Corpus, list[TaggedSentence]]:
        """Return the corpus, with any raw texts cut, and what the model says of each sentence."""
        tagset = self.model.tagset
        positions, examples = self.examples(corpus, known)
        tagging = self.decode(examples, given=known is not None, tags_only=tags_only)
        tags = positions.per_sentence(self._tags(tagging))
        if tags_only:
            return positions.corpus, list(map(TaggedSentence, tags))
        entities: Iterable[list[decoder.Entity] | None] = repeat(None)
        if tagset.scheme is not None:
            starts = examples.starts_sentence
            entities = decoder.entities(tagset, tagging, starts, positions.lengths)
        confidences = self.confidences(tagging, positions.lengths).tolist()
        return positions.corpus, list(map(TaggedSentence, tags, entities, confidences))

    @property
    def span_limits(self) -> dict[str, int] | None:
        """The most spans that the rules allow of each type that they name."""
        return span_limits(check_rules(self.params.rules, self.model.tagset))

    def decode(
        self, examples: SequenceExamples, *, given: bool = False, tags_only: bool = False
    ) -> decoder.Tagging:
        """Return the tags that the decision gives, and what their confidences are made from."""
        with self._inference():
            return decoder.decode(
                self.model,
                examples,
                self.decision,
                given=given,
                rules=self.span_limits,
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
        tuned = replace(self)
        if goal.rules is not None:
            tuned.params = replace(self.params, rules=check_rules(goal.rules, self.model.tagset))
        if goal.metric is not None or goal.precision is not None:
            with self._inference():
                tuned.decision = tuning.choose_decision(self.model, data, goal, tuned.span_limits)
        tagging = tuned.decode(data.examples)
        tuned.calibrator = tuning.calibrate(self.calibrator, self.model.tagset, tagging, data)
        return Tuned(tuned, before, self._metrics(data, tagging))

    def explain(self, X: object, *, runtime: Runtime | None = None) -> list[Any]:
        positions, examples = self.examples(Corpus.of(X, "X"))
        by_part = {
            part: decoder.decode(
                model, examples, self.decision, rules=self.span_limits, with_marginals=True
            )
            for part, model in cumulative_models(self.model).items()
        }
        codes = list(by_part.values())[-1].codes
        rows = np.arange(len(codes))
        of_predicted = {part: tagging.marginals[rows, codes] for part, tagging in by_part.items()}
        changes = [change.tolist() for change in log_odds_changes(of_predicted, PARTS).values()]
        tags = [self.model.tagset.tags[code] for code in codes]
        rows_of_parts = zip(tags, *changes, strict=True)
        return positions.nested([dict(zip(("tag", *PARTS), x, strict=True)) for x in rows_of_parts])

    def schema(self) -> SequenceSchema:
        input_kind, width = self.preprocessor.input_kind, self.preprocessor.layout.width
        return SequenceSchema(input_kind, width, self.model.tagset.tags, self.tag_column)

    def examples(self, corpus: Corpus, known: object = None) -> tuple[Positions, SequenceExamples]:
        """Return X once it is checked, and as the model reads it, with the `known` labels."""
        labels = None
        if known is not None and self.preprocessor.takes_as_texts(corpus):
            spans = texts.spans_of(known, "known", corpus)
            corpus = texts.cut_texts(corpus, self.preprocessor.segmenter, spans)
            labels = labels_of_spans(spans, corpus, self.model.tagset)
        positions = self.preprocessor.check(corpus)
        if known is not None and labels is None:
            labels = labels_of_tags(known, corpus, positions.lengths, self.model.tagset)
        if labels is not None and self.span_limits:
            check_known(labels, positions.example_lengths, self.span_limits, self.model.tagset)
        examples = self.preprocessor.transform(positions, Runtime())
        return positions, examples if labels is None else replace(examples, labels=labels)

    def labelled(self, X: object, y: object, sample_weight: object = None) -> LabelledSequences:
        """Return X as the model reads it, with the tags to compare its own with."""
        positions, examples = self.examples(Corpus.of(X, "X"))
        examples = replace(examples, weights=as_weights(sample_weight, len(examples)))
        return LabelledSequences(examples, self.targets(y, positions))

    def targets(self, y: object, positions: Positions) -> TagTargets:
        """Return y, checked against X, and ready to be compared with the model's tags."""
        return self.preprocessor.targets(y, "y", positions, self.model.tagset)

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
            "segmenter": self.preprocessor.segmenter,
            "tag_names": self.tag_names,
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
            model.input_kind,
            layout,
            model.encoder,
            bool(state["expects_documents"]),
            state["segmenter"],
        )
        params = SequenceParams(**state["params"])
        gazetteers = model.encoder.gazetteers if isinstance(model.encoder, Lexical) else None
        rules = check_rules(params.rules if isinstance(params.rules, list) else None, model.tagset)
        return cls(
            params=replace(params, gazetteers=gazetteers, rules=rules),
            preprocessor=preprocessor,
            model=model,
            metric=state["metric"],
            history=state["history"],
            tag_column=state["tag_column"],
            tag_names=state["tag_names"],
            decision=state["decision"],
            calibrator=state["calibrator"],
        )

    def check(self) -> None:
        super().check()
        require(self.metric in ("accuracy", "f1"), f"the metric is {self.metric!r:.40}")
        require(isinstance(self.tag_column, str | int | None), "the tags' column is not a name")
        check_kind("the segmenter", self.preprocessor.segmenter, Segmenter)
        if self.tag_names is not None:
            check_names("names of tags", self.tag_names, None)
        check_kind("the decision", self.decision, Decision)
        self.decision.check_fits(self.model.tagset)
        check_kind("the calibrator", self.calibrator, ConfidenceCalibrator)
        self.calibrator.check_fits()
        width, names = self.preprocessor.layout
        if names is not None:
            check_names("feature names", names, width)

    def _tags(self, tagging: decoder.Tagging) -> list[Tag]:
        return np.array(self.model.tagset.tags, object)[tagging.codes].tolist()

    def _metrics(self, data: LabelledSequences, tagging: decoder.Tagging) -> dict[str, float]:
        return tagging_metrics(self.model.tagset, data.examples, data.targets, tagging.codes)

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Inference mode is quicker, but the user's own energy may need autograd's tensors."""
        with torch.inference_mode() if self.params.energy is None else nullcontext():
            yield


def _by_text(corpus: Corpus, tagged: list[TaggedSentence]) -> list[TaggedText]:
    remaining = iter(tagged)
    return [[(sentence, next(remaining)) for sentence in text] for text in corpus.texts or ()]
