"""The fitted pipeline for label sets: preprocessor → stack → model → decoder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch

from gspen.base.comparison import comparison_table
from gspen.base.contributions import PARTS, cumulative_models, log_odds_changes
from gspen.base.inputs import as_weights
from gspen.base.pipeline import Pipeline, Record, StageSummary
from gspen.base.preprocessor import RowPreprocessor
from gspen.base.row_examples import check_same_rows, ids_of
from gspen.base.tuning import Goal, Tuned
from gspen.energies.base import full_precision
from gspen.errors import InputError, check_choice
from gspen.formats import Schema
from gspen.formats.table import excerpts
from gspen.matrices import Doubles, count_rows
from gspen.regions import UNKNOWN
from gspen.rows import labels as label_inputs
from gspen.rows.confidence import LabelSetConfidence
from gspen.rows.decoder import LabelSetDecoder, LabelSetPrediction
from gspen.rows.metrics import METRICS, label_set_metrics, label_set_score, pad_unseen, with_nan
from gspen.rows.model import LabelSetModel
from gspen.rows.params import LabelSetParams, RuleList
from gspen.rows.records import Answers, as_records
from gspen.rows.rules import LabelRules
from gspen.rows.sizes import check_size
from gspen.rows.tuning import HeldOut, Tuning
from gspen.runtime import Runtime
from gspen.stacking.stack import Stack
from gspen.storage.checks import check_kind, check_names, require
from gspen.storage.state import State
from gspen.training.examples import RowExamples


@dataclass(kw_only=True)
class LabelSetPipeline(Pipeline):
    """With a `stack` the model reads its log-odds, and otherwise the preprocessor's features.

    Attributes:
        label_names: One for each trained label. `rules.names` adds those that are derived.
        labels_are_named: False if those are mere column numbers.
        confidence: As training calibrated it. That of a released model is not calibrated.
        tuning: What `tune` has put in place of that and of the rules in `params`.
    """

    kind = "label-sets"

    params: LabelSetParams
    preprocessor: RowPreprocessor
    stack: Stack | None
    model: LabelSetModel
    decoder: LabelSetDecoder
    label_names: list[str]
    labels_are_named: bool
    metric: str
    history: list[StageSummary]
    confidence: LabelSetConfidence = field(default_factory=LabelSetConfidence)
    tuning: Tuning | None = None

    def predict(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> LabelSetPrediction:
        """Return the probabilities, and the labels that suit the metric."""
        return self._decode(X, known, self.metric, runtime)

    def predict_proba(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> Doubles:
        """Return the probabilities alone."""
        return self._decode(X, known, None, runtime).probabilities

    def answer(self, X: object, *, known: object = None, runtime: Runtime | None = None) -> Answers:
        """Return what `predict` does, and each row's confidence."""
        examples = self._examples_given(X, known, runtime)
        prediction = self._decode_examples(examples, self.metric, given=known is not None)
        confidence = self.confidence_in(prediction, None if known is None else examples.labels)
        return Answers(*prediction, confidence)

    def confidence_in(
        self, prediction: LabelSetPrediction, known: np.ndarray | None = None
    ) -> Doubles:
        """Return the probability that each row of this pipeline's prediction is wholly right."""
        count = len(self.label_names)  # The derived labels are right if the trained are.
        known = None if known is None else known[:, :count]
        return (self.tuning or self).confidence.predict(prediction.first(count), known)

    def predict_records(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> list[Record]:
        answers = self.answer(X, known=known, runtime=runtime)
        return list(as_records(answers, self.rules.names, ids_of(X)))

    def tune(self, X: object, y: object, goal: Goal, runtime: Runtime) -> Tuned[Self]:
        if goal.metric is not None:
            check_choice("metric", goal.metric, METRICS)
        rules = self.rules_for(goal)
        truth, names = label_inputs.as_labels_like(y, "y", rules, are_named=self.labels_are_named)
        return self.tune_on_labels(X, truth, names, rules, goal, runtime)

    def rules_for(self, goal: Goal) -> LabelRules:
        """Return the rules that the pipeline has once it is tuned for this goal."""
        if goal.rules is None:
            return self.rules
        return label_inputs.as_rules(cast(RuleList, goal.rules), self.label_names)

    def tune_on_labels(
        self,
        X: object,
        truth: np.ndarray,
        names: list[str],
        rules: LabelRules,
        goal: Goal,
        runtime: Runtime,
    ) -> Tuned[Self]:
        """Tune on 0, 1 and UNKNOWN, for the trained labels and then any others."""
        own_labels = truth[:, : len(self.label_names)]
        if goal.rules is not None:
            label_inputs.warn_of_broken(rules, own_labels, "tuning")
        examples = self.examples(X, runtime)
        check_same_rows(examples.features, truth, "X", "y")
        labelled = np.flatnonzero((own_labels != UNKNOWN).any(1))
        if not len(labelled):
            raise InputError("y has no known label to tune on")
        if (truth == 1).any() and not (own_labels == 1).any():
            raise InputError(f"y has none of the model's labels: {excerpts(self.label_names)}")
        if not (own_labels == 0).any() and goal.rules is None:
            raise InputError("y has no label that is known to be off, so no error can be measured")

        def held_out_under(rules: LabelRules) -> HeldOut:
            labelled_rows = replace(examples, labels=rules.arrange(truth, names)[0])
            return HeldOut(self.model, labelled_rows.subset(labelled), runtime.workers, rules)

        held_out = held_out_under(rules)
        decoder = replace(self.decoder, is_greedy=False)
        metric, precision = goal.metric or self.metric, goal.precision
        if goal.metric is not None:
            decoder = held_out.aim_for_metric(decoder, metric)
        elif precision is None and self.tuning is not None:  # New rules must keep the promise.
            precision = self.tuning.precision
        if precision is not None:
            metric, precision = self.trained_metric, float(precision)
            decoder = held_out.aim_for_precision(decoder, precision)

        confidence = held_out.sample().calibrate(self.confidence, decoder, metric)
        tuning = Tuning(self.trained_metric, precision, rules.listed, confidence)
        tuned = replace(self, decoder=decoder, metric=metric, tuning=tuning)
        before = held_out_under(self.rules).figures(self.decoder, self.metric)
        return Tuned(tuned, before, held_out.figures(decoder, metric))

    def score(
        self, X: object, y: object, sample_weight: object, *, runtime: Runtime | None = None
    ) -> float:
        """Return the pipeline's own metric, of which higher is better."""
        truth, predicted = self._truth_and_prediction(X, y, runtime)
        weights = None if sample_weight is None else as_weights(sample_weight, len(truth))
        return label_set_score(self.metric, truth, predicted, weights)

    def evaluate(self, X: object, y: object, *, runtime: Runtime | None = None) -> dict[str, float]:
        return label_set_metrics(*self._truth_and_prediction(X, y, runtime))

    def explain(self, X: object, *, runtime: Runtime | None = None) -> dict[str, Doubles]:
        by_part = self.predict_by_part(self.examples(X, runtime), metric=None)
        probabilities = {part: prediction.probabilities for part, prediction in by_part.items()}
        return log_odds_changes(probabilities, (*PARTS, "whole_sets"))

    def schema(self) -> Schema:
        return self.preprocessor.schema(self.label_names, self.labels_are_named)

    def examples(self, X: object, runtime: Runtime | None = None) -> RowExamples:
        """Return X as the model reads it, without labels."""
        features = self.preprocessor.transform(X, "X", runtime or Runtime())
        count = len(self.label_names)
        check_size("X", count_rows(features), count)
        if self.stack is None:
            return RowExamples.unlabelled(features, count)
        if not count_rows(features):
            return RowExamples.unlabelled(np.empty((0, count), np.float32), count)
        with full_precision(torch.device("cpu")):
            log_odds = self.stack.predict(features)
        mixture = self.decoder.mixture
        has_neighbours = mixture is not None and mixture.neighbours is not None
        embeddings = self.stack.embeddings(features) if has_neighbours else None
        return RowExamples.unlabelled(log_odds, count, embeddings)

    @torch.inference_mode()
    def predict_by_part(
        self, examples: RowExamples, metric: str | None
    ) -> dict[str, LabelSetPrediction]:
        """Return the predictions as each part is switched on, in the order of training."""
        without_mixture = replace(self.decoder, mixture=None)
        predictions = {
            part: without_mixture.predict(model, examples, metric, rules=self.rules)
            for part, model in cumulative_models(self.model).items()
        }
        if self.decoder.mixture is not None:
            whole = self.decoder.predict(self.model, examples, metric, rules=self.rules)
            predictions["whole_sets"] = whole
        return predictions

    @cached_property
    def rules(self) -> LabelRules:
        return LabelRules((self.tuning or self.params).rules or [], self.label_names)

    @property
    def trained_metric(self) -> str:
        return self.metric if self.tuning is None else self.tuning.trained_metric

    def stage_table(self) -> str:
        if self.stack is None:
            return super().stage_table()
        return comparison_table(self.history, self.trained_metric)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def to(self, device: torch.device) -> Self:
        self.preprocessor.to(device)
        self.model.to(device)
        return self

    def get_state(self) -> State:
        return {
            "params": self.params.to_state(self.model.energy, self.model.size),
            "preprocessor": self.preprocessor,
            "stack": self.stack,
            "model": self.model,
            "decoder": self.decoder,
            "label_names": self.label_names,
            "labels_are_named": self.labels_are_named,
            "metric": self.metric,
            "history": self.history,
            "confidence": self.confidence,
            "tuning": self.tuning,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        state["params"] = LabelSetParams.from_state(state["params"])
        return cls(**state)

    def check(self) -> None:
        super().check()
        check_kind("the preprocessor", self.preprocessor, RowPreprocessor)
        check_kind("the model", self.model, LabelSetModel)
        check_kind("the decoder", self.decoder, LabelSetDecoder)
        check_kind("the confidence", self.confidence, LabelSetConfidence)
        check_kind("the tuning", self.tuning, Tuning, type(None))
        num_labels, num_features = self.model.graph.num_nodes, self.preprocessor.num_features
        check_names("label names", self.label_names, num_labels)
        require(isinstance(self.labels_are_named, bool), "labels_are_named is not true or false")
        require(self.metric in METRICS, f"the metric is {self.metric!r:.40}")
        _ = self.rules  # Building them checks them.

        is_stacked = self.model.scaler is None
        require(
            is_stacked == (self.stack is not None), "the stack does not go with the first stage"
        )
        if self.stack is None:
            read, embedding_size = self.model.num_inputs, None
        else:
            check_kind("the stack", self.stack, Stack)
            assert self.stack.scaler is not None
            is_binary = self.stack.num_classes.tolist() == [2] * num_labels
            require(is_binary, f"the stack does not score {num_labels} labels")
            read, embedding_size = self.stack.scaler.num_inputs, self.stack.scaler.num_outputs
        require(
            read == num_features, f"the model reads {read} features, but is given {num_features}"
        )
        self.decoder.check_fits(num_labels, embedding_size)

    def _decode(
        self, X: object, known: object, metric: str | None, runtime: Runtime | None
    ) -> LabelSetPrediction:
        examples = self._examples_given(X, known, runtime)
        return self._decode_examples(examples, metric, given=known is not None)

    def _examples_given(self, X: object, known: object, runtime: Runtime | None) -> RowExamples:
        examples = self.examples(X, runtime)
        if known is not None:
            given = label_inputs.as_known_labels(
                known, len(examples), self.rules, are_named=self.labels_are_named
            )
            examples = replace(examples, labels=self.rules.close(given))
        return examples

    @torch.inference_mode()
    def _decode_examples(
        self, examples: RowExamples, metric: str | None, *, given: bool
    ) -> LabelSetPrediction:
        return self.decoder.predict(self.model, examples, metric, given=given, rules=self.rules)

    def _truth_and_prediction(
        self, X: object, y: object, runtime: Runtime | None
    ) -> tuple[np.ndarray, np.ndarray]:
        predicted = self.predict(X, runtime=runtime).labels
        given = label_inputs.as_labels_like(y, "y", self.rules, are_named=self.labels_are_named)
        truth, _ = self.rules.arrange(*given)
        check_same_rows(predicted, truth, "X", "y")
        return with_nan(truth), pad_unseen(predicted, truth)
