"""From a sequence model's inference to tags, their probabilities, and entities."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
import torch

from gspen.matrices import Doubles, Flags, Floats, Indices
from gspen.regions import UNKNOWN
from gspen.runtime import Workers
from gspen.sequence.chains import OutOfRangeError
from gspen.sequence.decision import Decision, drop_entities
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.model import SequenceModel
from gspen.sequence.reranking import Candidates, Reranking
from gspen.sequence.span_beliefs import (
    EdgeTransitions,
    SharedTransitions,
    Transitions,
    log_conditionals,
    span_probabilities,
    tag_marginals,
)
from gspen.sequence.span_limits import as_limits, over_limits, within_limits
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from gspen.solvers.labels import best_labels, modal_labels
from gspen.solvers.objective import Objective, Solution
from gspen.training.examples import Batch
from gspen.training.prediction import predict_in_batches

_POSITIONS_PER_THREAD = 1 << 13  # Each thread's part of a batch should fit its cache.
_SENTENCES_PER_BATCH = 512  # for the node scores alone


class Tagging(NamedTuple):
    """Each has a row per position."""

    codes: Indices  # of the tags that are given
    marginals: Floats  # of the tags; it has no columns unless asked for
    confidences: Doubles  # of the entity that begins there; 0 unless asked for
    log_conditionals: Doubles  # of the tag, given those before it; 0 unless asked for

    def log_probabilities(self, lengths: Indices) -> Doubles:
        """Return that of all the tags of each sentence, which have these `lengths`."""
        sentences = np.repeat(np.arange(len(lengths)), lengths)
        return np.bincount(sentences, self.log_conditionals, len(lengths)).astype(float)


class Entity(TypedDict):
    type: str
    start: int
    end: int
    confidence: float


def decode(
    model: SequenceModel,
    examples: SequenceExamples,
    decision: Decision = Decision(),  # noqa: B008 (it is immutable)
    *,
    given: bool = False,
    rules: Mapping[str, int] | None = None,
    with_marginals: bool = False,
    with_confidences: bool = False,
    with_conditionals: bool = False,
    workers: Workers | None = None,
) -> Tagging:
    """Run the model, and turn its states into the user's tags.

    If `given`, they keep to the examples' labels. `rules` has the most spans of some types that an
    example may have.
    """
    wanted = _Wanted(
        with_marginals, with_confidences or decision.min_confidence > 0, with_conditionals
    )
    batch_decoder = _BatchDecoder(model, decision, wanted, given, rules or {})
    workers = workers or Workers()
    tagging = batch_decoder.decode_all(examples, workers)

    def decode_again(simpler: SequenceModel, units: SequenceExamples, chosen: Indices) -> None:
        again = replace(batch_decoder, model=simpler).decode_all(units.subset(chosen), workers)
        columns: tuple[np.ndarray, ...] = tagging
        for column, values in zip(columns, again, strict=True):
            column[units.rows(chosen)] = values

    # Records are reranked one by one, but rules count the spans of a whole document.
    if model.reranks and rules and examples.num_sentences > len(examples):
        span_tags = SpanTags.of(tagging.codes, model.tagset.tags, examples.starts_sentence)
        decode_again(model.only("edges"), examples, over_limits(span_tags, examples.lengths, rules))
    # Where the answer is no pattern that the energy has learned, the node scores decide alone.
    if model.lexicon is not None and model.energy is not None:
        new = np.flatnonzero(model.lexicon.lacks(tagging.codes, examples.sentence_lengths))
        if rules:
            decode_again(model.only(), examples, np.unique(examples.example_of_sentence[new]))
        else:
            decode_again(model.only(), examples.sentences(), new)
    return tagging


class _Wanted(NamedTuple):
    marginals: bool
    confidences: bool
    conditionals: bool


class _Inferred(NamedTuple):
    """What inference found, with a row per position."""

    states: Indices
    beliefs: Floats | None = None  # These two are there if the decoder needs them.
    transitions: Callable[[], Transitions] | None = None
    has_edges: bool = True
    candidates: Candidates | None = None


@dataclass(frozen=True)
class _BatchDecoder:
    model: SequenceModel
    decision: Decision
    wanted: _Wanted
    given: bool
    rules: Mapping[str, int]

    def decode_all(self, examples: SequenceExamples, workers: Workers) -> Tagging:
        model, encoder = self.model, self.model.encoder
        reads_documents = encoder is not None and encoder.reads_documents
        if model.reranks:
            if reads_documents and examples.scores is None:
                examples = replace(examples, scores=all_node_scores(model, examples, workers))
            examples = examples.sentences()
        elif model.energy is None and encoder is not None and not (reads_documents or self.rules):
            # None needs another, and like lengths are easier to find.
            examples = examples.sentences()
        # All workers must form the same batches, whatever their threads.
        size = _POSITIONS_PER_THREAD * (min(torch.get_num_threads(), 4) if workers.size == 1 else 1)
        batches = examples.batch_indices(size, max_positions=size)
        tagging = self._new_tagging(len(examples.labels))
        predict_in_batches(self._decode, examples, batches, tagging, workers)
        return tagging

    def _new_tagging(self, rows: int) -> Tagging:
        width = len(self.model.tagset.tags) if self.wanted.marginals else 0
        marginals = np.zeros((rows, width), np.float32)
        return Tagging(np.zeros(rows, np.int64), marginals, np.zeros(rows), np.zeros(rows))

    def _decode(self, batch: Batch[SequenceExamples]) -> Tagging:
        tagset, wanted, starts = self.model.tagset, self.wanted, batch.examples.starts_sentence
        states, beliefs, find_transitions, has_edges, candidates = self._infer(batch)
        tagging = self._new_tagging(len(starts))
        tagging.codes[:] = tagset.codes(states, starts)
        if beliefs is None or find_transitions is None:
            return tagging

        transitions = None
        marginals_need_edges = wanted.marginals and tagset.scheme == "IOB1"
        if wanted.confidences or marginals_need_edges or (wanted.conditionals and has_edges):
            transitions = find_transitions()
        if wanted.marginals or self.decision.by_position:
            marginals = tag_marginals(tagset, beliefs, transitions, starts)
            if candidates is not None:
                marginals = candidates.adjust_marginals(marginals, tagset, starts)
            if wanted.marginals:
                tagging.marginals[:] = marginals
            if self.decision.by_position:
                tagging.codes[:] = marginals.argmax(1)
        if wanted.confidences:
            assert transitions is not None
            spans = SpanTags.of(tagging.codes, tagset.tags, starts).spans()
            confidences = span_probabilities(tagset, spans, beliefs, transitions, starts)
            if candidates is not None:
                confidences = candidates.adjust_spans(confidences, spans, tagset, starts)
            tagging.confidences[spans.starts] = confidences
            is_doubtful = confidences < self.decision.min_confidence
            if self.given:
                is_doubtful &= ~spans.hold_any(batch.examples.labels != UNKNOWN)
            tagging.codes[:] = drop_entities(
                tagset, tagging.codes, starts, spans.subset(is_doubtful)
            )
        if wanted.conditionals:
            states = tagset.labels(tagging.codes, starts)
            tagging.log_conditionals[:] = log_conditionals(states, beliefs, transitions, starts)
            if candidates is not None:
                tagging.log_conditionals[starts] += candidates.log_factors_of(states, starts)
        return tagging

    def _infer(self, batch: Batch[SequenceExamples]) -> _Inferred:
        model, starts = self.model, batch.examples.starts_sentence
        needs_beliefs = any(self.wanted) or self.decision.by_position
        if model.infers_by_rows and not (self.given or self.rules):
            with suppress(OutOfRangeError):
                chains, scores, _ = model.infer_by_rows(batch)
                if not needs_beliefs:
                    return _Inferred(chains.best(scores))
                _, beliefs, transitions = chains.marginals(scores)
                return _Inferred(chains.best(scores), beliefs.numpy(), transitions)

        objective, solution = model.infer(batch, given=self.given)
        graph = objective.polytope.graph
        mask = batch.examples.mask(graph.num_nodes)
        reranking = model.rerank(objective, solution.value) if model.reranks else None
        return _Inferred(
            self._best_states(objective, solution, reranking).cpu().numpy()[mask],
            solution.beliefs.unary.cpu().numpy()[mask] if needs_beliefs else None,
            partial(_transitions, objective, solution, mask, starts),
            has_edges=graph.num_edges > 0,
            candidates=None if reranking is None else Candidates.of(reranking, mask),
        )

    def _best_states(
        self, objective: Objective, solution: Solution, reranking: Reranking | None
    ) -> torch.Tensor:
        tagset, rules = self.model.tagset, self.rules
        if reranking is not None:
            best = reranking.best(as_limits(rules, tagset).to(self.model.device) if rules else None)
            states = reranking.paths[torch.arange(len(best)), best]
        elif self.model.encoder is None:
            states = best_labels(objective, solution)
        else:
            states = modal_labels(objective, solution)
        if not rules:
            return states
        scores = solution.gradient if solution.source is None else solution.source[0]
        return within_limits(states, objective, scores, rules, tagset)


def entities(
    tagset: Tagset, tagging: Tagging, starts_sentence: Flags, lengths: Indices
) -> list[list[Entity]]:
    """Return the entities of each sentence, which have these `lengths`."""
    starts, stops, types = SpanTags.of(tagging.codes, tagset.tags, starts_sentence).spans()
    sentence_ends = lengths.cumsum()
    sentences = np.searchsorted(sentence_ends, starts, side="right")
    offsets = (sentence_ends - lengths)[sentences]
    columns = sentences, types, starts - offsets, stops - offsets, tagging.confidences[starts]
    by_sentence: list[list[Entity]] = [[] for _ in lengths]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for sentence, entity_type, start, end, confidence in rows:
        entity = Entity(type=entity_type, start=start, end=end, confidence=confidence)
        by_sentence[sentence].append(entity)
    return by_sentence


@torch.no_grad()
def all_node_scores(model: SequenceModel, examples: SequenceExamples, workers: Workers) -> Floats:
    """Return each position's score for each state."""

    def score_batch(batch: Batch[SequenceExamples]) -> list[Floats]:
        return [model.node_scores(batch.examples).cpu().numpy()]

    scores = np.zeros((len(examples.labels), model.num_states), np.float32)
    batches = examples.batch_indices(_SENTENCES_PER_BATCH)
    predict_in_batches(score_batch, examples, batches, [scores], workers)
    return scores


def _transitions(
    objective: Objective, solution: Solution, mask: Flags, starts: Flags
) -> Transitions:
    """Return those of the beliefs. Under the solver's last scores, a sentence is a plain chain."""
    num_states = solution.beliefs.unary.shape[2]
    if solution.source is not None and not objective.oracle.iterates:
        scores, temperature = solution.source
        unary, table = (x.cpu().numpy() / temperature for x in objective.polytope.forbid(scores))
        if table.size == num_states**2:
            return SharedTransitions.of_scores(unary[mask], table[0, 0], starts)
    edges = np.zeros((len(starts), num_states, num_states), np.float32)
    if not starts.all():
        examples, positions = mask.nonzero()
        pairwise = solution.beliefs.pairwise.cpu().numpy()
        edges[~starts] = pairwise[examples[~starts], positions[~starts] - 1]
    return EdgeTransitions(edges)
