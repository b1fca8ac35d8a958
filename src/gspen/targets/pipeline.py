"""The fitted pipeline for several targets: preprocessor → stack → model → decoder."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch

from gspen.base.class_values import value_from_state, value_state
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
from gspen.matrices import Doubles, count_rows
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking.stack import Stack
from gspen.storage.checks import check_kind, require
from gspen.storage.state import State
from gspen.targets.coding import Codes, TargetCoding, split_in_half
from gspen.targets.confidence import TargetConfidence
from gspen.targets.decoder import TargetDecoder, TargetPrediction
from gspen.targets.inputs import check_rows_align, read_features
from gspen.targets.metrics import METRICS, check_any_known, row_values, target_metrics
from gspen.targets.model import TargetModel
from gspen.targets.params import RuleList, TargetParams
from gspen.targets.records import as_records
from gspen.targets.rules import TargetRules, as_rules
from gspen.training.examples import RowExamples


@dataclass(kw_only=True)
class TargetPipeline(Pipeline):
    """With a `stack` the model reads its logits, and otherwise the preprocessor's features.

    Attributes:
        preprocessor: None if there are no features.
        listed_rules: Those in force. `tune` replaces them and `metric`, and leaves `params`.
    """

    kind = "targets"

    params: TargetParams
    coding: TargetCoding
    preprocessor: RowPreprocessor | None
    stack: Stack | None
    model: TargetModel
    metric: str
    listed_rules: list[tuple[object, ...]]
    confidence: TargetConfidence
    history: list[StageSummary]

    @property
    def target_names(self) -> list[str]:
        return self.coding.names

    @property
    def classes(self) -> list[list[Any]]:
        return [target.classes for target in self.coding.targets]

    @cached_property
    def rules(self) -> TargetRules:
        return TargetRules(self.listed_rules, self.coding)

    @property
    def decoder(self) -> TargetDecoder:
        return TargetDecoder(self.model, self.metric, self.rules)

    def predict(self, X: object, *, known: object = None, runtime: Runtime | None = None) -> Any:
        """Return the classes that suit the metric, shaped and typed as y was."""
        prediction = self.decoder.predict(*self._examples_given(X, known, runtime))
        index = next((table.index for table in (X, known) if hasattr(table, "iloc")), None)  # type: ignore[attr-defined]
        return self.coding.decode(prediction.classes, index)

    def predict_proba(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> list[Doubles]:
        """Return `[n, classes]` for each target."""
        decoder = replace(self.decoder, metric="accuracy")  # It needs no search.
        prediction = decoder.predict(*self._examples_given(X, known, runtime))
        return self.coding.split(prediction.probabilities)

    def predict_records(
        self, X: object, known: object = None, runtime: Runtime | None = None
    ) -> list[Record]:
        examples, given = self._examples_given(X, known, runtime)
        prediction = self.decoder.predict(examples, given)
        confidence = self.confidence.predict(prediction, given)
        return as_records(prediction, confidence, self.coding, ids_of(X))

    def tune(self, X: object, y: object, goal: Goal, runtime: Runtime) -> Tuned[Self]:
        if goal.precision is not None:
            raise InputError(
                "every target always gets a class, so there is no precision to aim for; act only "
                "on the rows whose confidence is high enough"
            )
        metric, rules = self.metric if goal.metric is None else goal.metric, self.rules
        check_choice("metric", metric, METRICS)
        held_out = self.labelled_examples(X, y, runtime)
        if goal.rules is not None:
            rules = as_rules(cast(RuleList, goal.rules), self.coding)
            rules.warn_of_broken(held_out.labels, "tuning")
        tuned = replace(self, metric=metric, listed_rules=rules.listed)
        tuned.confidence = self.confidence.fit(tuned.decoder, held_out)

        def figures(pipeline: TargetPipeline) -> dict[str, float]:
            metrics = pipeline.evaluate(X, y, runtime=runtime)
            return {name: metrics[name] for name in METRICS}

        return Tuned(tuned, figures(self), figures(tuned))

    def score(
        self, X: object, y: object, sample_weight: object, *, runtime: Runtime | None = None
    ) -> float:
        """Return the pipeline's own metric."""
        examples, given = self.scored_examples(X, y, None, runtime)
        weights = None if sample_weight is None else as_weights(sample_weight, len(examples))
        predicted = self.decoder.predict(examples, given).classes
        return row_values(self.metric, examples.labels, predicted, weights).mean()

    def evaluate(
        self, X: object, y: object, *, known: object = None, runtime: Runtime | None = None
    ) -> dict[str, Any]:
        examples, given = self.scored_examples(X, y, known, runtime)
        predicted = self.decoder.predict(examples, given).classes
        return target_metrics(examples.labels, predicted, self.target_names)

    def explain(
        self, X: object, *, known: object = None, runtime: Runtime | None = None
    ) -> dict[str, list[Doubles]]:
        by_part = self.predict_by_part(*self._examples_given(X, known, runtime))
        probabilities = {part: prediction.probabilities for part, prediction in by_part.items()}
        changes = log_odds_changes(probabilities, PARTS)
        return {part: self.coding.split(table) for part, table in changes.items()}

    def predict_by_part(
        self, examples: RowExamples, known: Codes | None = None
    ) -> dict[str, TargetPrediction]:
        """Return the predictions as each part is switched on, in the order of training."""
        return {
            part: replace(self.decoder, model=model).predict(examples, known)
            for part, model in cumulative_models(self.model).items()
        }

    def labelled_examples(self, X: object, y: object, runtime: Runtime | None) -> RowExamples:
        """Return all rows as the model reads them, with their true classes."""
        truth = self.coding.encode(y)
        check_any_known(truth, "y")
        check_rows_align(y, "y", X, "X")
        examples = self._examples(X, len(truth), runtime)
        check_same_rows(examples.features, truth, "X", "y")
        return replace(examples, labels=truth)

    def scored_examples(
        self, X: object, y: object, known: object, runtime: Runtime | None
    ) -> tuple[RowExamples, Codes | None]:
        """Return rows with the classes that are scored, and those that the model is given.

        With no features and nothing known, all rows would get one answer. So each is then given a
        random half of itself.
        """
        examples = self.labelled_examples(X, y, runtime)
        if known is not None:
            check_rows_align(known, "known", y, "y")
            given = self.coding.encode_known(known)
            check_same_rows(examples.features, given, "y", "known")
            hidden = np.where(given == UNKNOWN, examples.labels, UNKNOWN)
            check_any_known(hidden, "y, beyond the cells that are given,")
            return replace(examples, labels=hidden), self.rules.close(given)
        if self.preprocessor is None:
            shown, hidden = split_in_half(examples.labels)
            return replace(examples, labels=hidden), self.rules.close_where_legal(shown)
        return examples, None

    def schema(self) -> Schema:
        if self.preprocessor is None:
            return Schema([], 0, self.target_names, self.coding.are_named)
        return self.preprocessor.schema(self.target_names, self.coding.are_named)

    @property
    def trained_metric(self) -> str:
        return self.params.metric

    def stage_table(self) -> str:
        table = comparison_table(self.history, self.trained_metric)
        if self.preprocessor is not None:
            return table
        return f"{table}\nWith no features, {self.trained_metric} is also with half of a row known."

    @property
    def device(self) -> torch.device:
        return self.model.device

    def to(self, device: torch.device) -> Self:
        if self.preprocessor is not None:
            self.preprocessor.to(device)
        self.model.to(device)
        return self

    def get_state(self) -> State:
        return {
            "params": self.params.to_state(self.model.energy, self.model.size),
            "coding": self.coding,
            "preprocessor": self.preprocessor,
            "stack": self.stack,
            "model": self.model,
            "metric": self.metric,
            "listed_rules": list(map(value_state, self.listed_rules)),
            "confidence": self.confidence,
            "history": self.history,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        state["params"] = TargetParams.from_state(state["params"])
        state["listed_rules"] = list(map(value_from_state, state["listed_rules"]))
        return cls(**state)

    def check(self) -> None:
        super().check()
        check_kind("the targets", self.coding, TargetCoding)
        check_kind("the preprocessor", self.preprocessor, RowPreprocessor, type(None))
        check_kind("the stack", self.stack, Stack, type(None))
        check_kind("the model", self.model, TargetModel)
        check_kind("the confidence", self.confidence, TargetConfidence)
        for metric in (self.metric, self.trained_metric):
            require(metric in METRICS, f"the metric is {metric!r:.40}")
        model, num_classes = self.model, self.coding.num_classes
        require(np.array_equal(model.num_classes, num_classes), "the model is for other targets")
        _ = self.rules  # Building them checks them.

        read: int | None = 0 if model.scaler is None else model.scaler.num_features
        if self.stack is not None:
            assert self.stack.scaler is not None
            sizes = model.combinations.scored_sizes(num_classes)
            fits = model.scaler is None and np.array_equal(self.stack.num_classes, sizes)
            require(fits, "the stack does not score the model's classes")
            read = self.stack.scaler.num_inputs
        given = 0 if self.preprocessor is None else self.preprocessor.num_features
        require(read == given, f"the model reads {read} features, but is given {given}")

    def _examples(self, X: object, num_rows: int | None, runtime: Runtime | None) -> RowExamples:
        features = read_features(self.preprocessor, X, "X", num_rows, runtime or Runtime())
        if self.stack is not None and count_rows(features):
            with full_precision(torch.device("cpu")):
                features = self.stack.predict(features)
        elif self.stack is not None:
            features = np.empty((0, len(self.stack.bias)), np.float32)
        return RowExamples.unlabelled(features, len(self.target_names))

    def _examples_given(
        self, X: object, known: object, runtime: Runtime | None
    ) -> tuple[RowExamples, Codes | None]:
        if known is None:
            return self._examples(X, None, runtime), None
        check_rows_align(known, "known", X, "X")
        given = self.coding.encode_known(known)
        examples = self._examples(X, len(given), runtime)
        check_same_rows(examples.features, given, "X", "known")
        return examples, self.rules.close(given)
