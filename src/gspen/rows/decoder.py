"""From a model's beliefs to probabilities, and to the label sets that suit a metric."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gspen.decisions.expected_f1 import ExpectedF1Decoder
from gspen.decisions.mixture import LabelSetMixture, SetPosterior
from gspen.decisions.set_sizes import SetScores, SizePrior
from gspen.graph import Graph
from gspen.matrices import Doubles, Flags, Indices, row_slice
from gspen.rows.fused import fused_beliefs
from gspen.rows.model import LabelSetModel
from gspen.rows.rules import LabelRules, keep_known, take_rows
from gspen.rows.sizes import batch_size
from gspen.runtime import Workers
from gspen.solvers.labels import best_labels
from gspen.solvers.objective import Objective, Solution
from gspen.storage.checks import check_array, check_kind, check_number, require
from gspen.storage.state import Saveable, State
from gspen.training.examples import Batch, RowExamples
from gspen.training.prediction import predict_in_batches

_BATCH_SIZE = 256
_NO_RULES = LabelRules()


class LabelSetPrediction(NamedTuple):
    probabilities: Doubles  # [n, labels]
    labels: NDArray[np.int64]  # [n, labels] of 0 and 1

    def first(self, count: int) -> "LabelSetPrediction":
        """Return the prediction of the first labels alone."""
        return LabelSetPrediction(self.probabilities[:, :count], self.labels[:, :count])


@dataclass(frozen=True)
class LabelSetDecoder(Saveable):
    """For F1 it takes the best set in expectation, or else the labels above `threshold`.

    If it has `thresholds`, one for each label, they decide whatever the metric.

    Under rules it takes the best legal set. A decoder of release 0.1 `is_greedy`: it chooses
    without the rules, drops the less likely of two labels in conflict, and adds what is implied.
    """

    kind = "label-set-decoder"

    threshold: float = 0.5
    expected_f1: ExpectedF1Decoder | None = None
    mixture: LabelSetMixture | None = None
    thresholds: Doubles | None = None
    size_prior: SizePrior | None = None
    is_greedy: bool = False

    def predict(
        self,
        model: LabelSetModel,
        examples: RowExamples,
        metric: str | None,
        *,
        given: bool = False,
        rules: LabelRules = _NO_RULES,
        workers: Workers | None = None,
    ) -> LabelSetPrediction:
        """Run the model, and decode. With no `metric`, the labels are left as 0.

        If `given`, it keeps to the examples' known labels, which must be closed under the rules.
        """
        count = model.graph.num_nodes
        all_known = examples.labels if given else None
        examples = replace(examples, labels=examples.labels[:, :count])
        is_greedy = self.is_greedy and bool(rules) and rules.are_pairs
        binding = _NO_RULES if is_greedy else rules

        def predict_batch(batch: Batch[RowExamples]) -> list[np.ndarray]:
            beliefs = fused_beliefs(model, batch.examples, given=given)
            if beliefs is None or metric == "exact_match":
                objective, solution = model.infer(batch, given=given)
            if beliefs is None:
                beliefs = solution.beliefs.unary[..., 1].cpu().numpy().astype(float)
            beliefs = beliefs.clip(0, 1)
            known = take_rows(all_known, batch.indices)
            posterior = self._set_posterior(
                examples, batch, batch.examples.labels if given else None
            )
            mixed = posterior.mix(beliefs).clip(0, 1) if posterior else beliefs
            all_probabilities = rules.project(mixed, known)
            if metric is None:
                return [all_probabilities]

            probabilities = all_probabilities[:, :count]
            if self.thresholds is not None:
                chosen = binding.best(probabilities - self.thresholds, known)
            elif metric == "exact_match":
                chosen = self._likeliest(objective, solution, beliefs, posterior, binding, known)
            elif metric == "f1" and self.expected_f1 is not None:
                allowed = probabilities > 0
                if is_greedy:
                    allowed = rules.pairs.drop_conflicts(allowed, probabilities)
                sizes = self._inverse_sizes(beliefs, mixed, posterior)
                chosen = self._best_for_f1(probabilities, sizes, allowed, binding, known)
            else:
                threshold = self.threshold if metric == "f1" else 0.5
                chosen = binding.best(probabilities - threshold, known)
            if is_greedy:
                chosen = rules.pairs.add_implied(rules.pairs.drop_conflicts(chosen, probabilities))
            return [all_probabilities, rules.derived.maxima(chosen)]

        shape = len(examples), count + len(rules.derived_names)
        prediction = LabelSetPrediction(np.zeros(shape), np.zeros(shape, np.int64))
        outputs = [prediction.probabilities] if metric is None else prediction
        batches = examples.batch_indices(batch_size(_BATCH_SIZE, shape[1]))
        predict_in_batches(predict_batch, examples, batches, outputs, workers or Workers())
        return prediction

    def get_state(self) -> State:
        return {
            "threshold": self.threshold,
            "expected_f1": self.expected_f1,
            "mixture": self.mixture,
            "thresholds": self.thresholds,
            "size_prior": self.size_prior,
            "is_greedy": self.is_greedy,
        }

    def check(self) -> None:
        check_number("the threshold", self.threshold, -1, 2)
        check_kind("the decoder for F1", self.expected_f1, ExpectedF1Decoder, type(None))
        check_kind("the mixture", self.mixture, LabelSetMixture, type(None))
        check_kind("the prior on sizes", self.size_prior, SizePrior, type(None))
        check_kind("is_greedy", self.is_greedy, bool)

    def check_fits(self, num_labels: int, embedding_size: int | None) -> None:
        """Check a file's decoder against its model, and against its stack if it has one."""
        if self.thresholds is not None:
            check_array("the thresholds", self.thresholds, np.float64, num_labels)
        if self.expected_f1 is not None:
            count = len(self.expected_f1.offsets)
            require(count == num_labels, f"the decoder has {count} labels, and not {num_labels}")
        if self.mixture is None:
            return
        require(embedding_size, "there is a mixture of label sets, but no stack to give log-odds")
        count = self.mixture.sets.shape[1]
        require(count == num_labels, f"the mixture has {count} labels, and not {num_labels}")
        if self.mixture.neighbours is not None:
            fits = self.mixture.neighbours.embeddings.shape[0] == embedding_size
            require(fits, "the neighbours' embeddings are not the stack's")

    def _set_posterior(
        self, examples: RowExamples, batch: Batch[RowExamples], known: NDArray[np.integer] | None
    ) -> SetPosterior | None:
        if self.mixture is None:
            return None
        rows = slice(batch.indices[0], batch.indices[-1] + 1)
        embeddings = None if examples.embeddings is None else row_slice(examples.embeddings, rows)
        return self.mixture.posterior(batch.examples.features.astype(float), known, embeddings)

    def _likeliest(
        self,
        objective: Objective,
        solution: Solution,
        beliefs: Doubles,
        posterior: SetPosterior | None,
        rules: LabelRules,
        known: NDArray[np.integer] | None,
    ) -> Flags:
        """Return the model's likeliest legal set, unless the prior or the mixture has a better."""
        chosen = keep_known(best_labels(objective, solution).cpu().numpy() == 1, known)
        rows = np.flatnonzero(~rules.allow(chosen, known))
        if len(rows) or self.size_prior is not None:
            scores = SetScores.from_tables(solution.gradient, cast(Graph, objective.polytope.graph))
        if len(rows):
            of_rows = scores._replace(nodes=scores.nodes[rows], edges=scores.edges[rows])
            chosen[rows] = rules.likeliest(of_rows, take_rows(known, rows))

        def if_legal(candidates: Flags) -> Flags:
            candidates = keep_known(candidates, known)
            return np.where(rules.allow(candidates, known)[:, None], candidates, chosen)

        if self.size_prior is not None:
            trained = None if known is None else known[:, : chosen.shape[1]]
            chosen = if_legal(self.size_prior.likeliest_set(scores, beliefs, chosen, trained))
        if posterior is not None:
            chosen = if_legal(posterior.likeliest_set(beliefs, chosen, self.size_prior))
        return chosen

    def _inverse_sizes(
        self, beliefs: Doubles, mixed: Doubles, posterior: SetPosterior | None
    ) -> Doubles:
        """`beliefs` are the model's own, and `mixed` are before known labels and rules."""
        assert self.expected_f1 is not None
        inverse_sizes = self.expected_f1.inverse_sizes(beliefs)
        if posterior is not None:  # The sets of the mixture know their own sizes.
            by_set = 1 / (self.expected_f1.mean_size + posterior.mixture.set_sizes)
            joint = posterior.mix(beliefs * inverse_sizes, by_set)
            np.divide(joint, mixed, out=inverse_sizes, where=mixed > 1e-12)
        return inverse_sizes

    def _best_for_f1(
        self,
        probabilities: Doubles,
        inverse_sizes: Doubles,
        allowed: Flags,
        rules: LabelRules,
        known: NDArray[np.integer] | None,
    ) -> Flags:
        """Return the best of all sets or, where that breaks a rule, the best legal one."""
        assert self.expected_f1 is not None
        chosen = keep_known(self.expected_f1.decode(probabilities, inverse_sizes, allowed), known)
        rows = np.flatnonzero(~rules.allow(chosen, known))
        if not len(rows):
            return chosen
        given = take_rows(known, rows)

        def best_legal(gains: Doubles, some: Indices) -> Flags:
            return rules.best(gains, take_rows(given, some))

        may_be_empty = rules.allow(np.zeros_like(chosen[rows]), given)
        chosen[rows] = self.expected_f1.decode_legal(
            probabilities[rows], inverse_sizes[rows], chosen[rows], best_legal, may_be_empty
        )
        return chosen
