"""The fitted pipeline for label sets: preprocessor → stack → model → decoder."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch

from gspen.base.contributions import PARTS, cumulative_models, log_odds_changes
from gspen.base.inputs import as_weights
from gspen.base.pipeline import Pipeline, StageSummary
from gspen.decisions.rules import Rules
from gspen.energies.base import full_precision
from gspen.formats import Schema
from gspen.matrices import Doubles, count_rows
from gspen.rows import labels as label_inputs
from gspen.rows.decoder import LabelSetDecoder, LabelSetPrediction
from gspen.rows.metrics import METRICS, label_set_metrics, label_set_score, pad_unseen, with_nan
from gspen.rows.model import LabelSetModel
from gspen.rows.params import LabelSetParams
from gspen.rows.preprocessor import RowPreprocessor
from gspen.rows.stage_table import comparison_table
from gspen.runtime import Runtime
from gspen.stacking.stack import Stack
from gspen.storage.checks import check_kind, check_names, require
from gspen.storage.state import State
from gspen.training.examples import RowExamples


@dataclass(kw_only=True)
class LabelSetPipeline(Pipeline):
    """With a `stack` the model reads its log-odds, and otherwise the preprocessor's features.

    Attributes:
        label_names: One for each label.
        labels_are_named: False if those are mere column numbers.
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
        if self.stack is None:
            return RowExamples.unlabelled(features, count)
        if not count_rows(features):
            return RowExamples.unlabelled(np.empty((0, count), np.float32), count)
        with full_precision(torch.device("cpu")):
            stacked = self.stack.predict(features)
        return RowExamples.unlabelled(stacked.logits, count, stacked.embeddings)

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
    def rules(self) -> Rules:
        return Rules(cast(list[list[str | int]], self.params.rules or []), self.label_names)

    def stage_table(self) -> str:
        if self.stack is None:
            return super().stage_table()
        return comparison_table(self.history, self.metric)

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
        examples = self.examples(X, runtime)
        if known is not None:
            shape = len(examples), len(self.label_names)
            given = label_inputs.as_known_labels(known, shape, self._names_if_given)
            examples = replace(examples, labels=self.rules.close(given))
        with torch.inference_mode():
            return self.decoder.predict(
                self.model, examples, metric, given=known is not None, rules=self.rules
            )

    def _truth_and_prediction(
        self, X: object, y: object, runtime: Runtime | None
    ) -> tuple[np.ndarray, np.ndarray]:
        predicted = self.predict(X, runtime=runtime).labels
        truth = label_inputs.as_labels_like(y, "y", len(self.label_names), self._names_if_given)
        label_inputs.check_same_rows(predicted, truth, "X", "y")
        return with_nan(truth), pad_unseen(predicted, truth)

    @property
    def _names_if_given(self) -> list[str] | None:
        return self.label_names if self.labels_are_named else None
