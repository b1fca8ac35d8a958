"""From a sequence model's inference to tags, their probabilities, and entities."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch.nn import functional

from gspen.matrices import Doubles, Flags, Floats, Indices
from gspen.runtime import Workers
from gspen.sequence.decision import Decision, drop_entities
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.model import SequenceModel, chain_graph
from gspen.sequence.span_beliefs import log_conditionals, span_probabilities, tag_marginals
from gspen.sequence.spans import SpanTags
from gspen.sequence.tagset import Tagset
from gspen.solvers.infer import infer
from gspen.solvers.labels import best_labels, modal_labels
from gspen.solvers.objective import Objective, Solution
from gspen.training.examples import Batch
from gspen.training.prediction import predict_in_batches

_POSITIONS_PER_THREAD = 1 << 13  # Each thread's part of a batch should fit its cache.
_MAX_EDGE_ENTRIES = 1 << 22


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
    tagset, workers = model.tagset, workers or Workers()
    # Under IOB1 a state's tag depends on the state before it.
    marginals_need_edges = with_marginals and tagset.expanded and tagset.scheme == "IOB1"
    with_confidences |= decision.min_confidence > 0

    def new_tagging(rows: int) -> Tagging:
        marginals = np.zeros((rows, len(tagset.tags) if with_marginals else 0), np.float32)
        return Tagging(np.zeros(rows, np.int64), marginals, np.zeros(rows), np.zeros(rows))

    def decode_batch(batch: Batch[SequenceExamples]) -> Tagging:
        objective, solution = model.infer(batch, given=given)
        graph = objective.polytope.graph
        mask, starts = batch.examples.mask(graph.num_nodes), batch.examples.starts_sentence
        if decision.by_position:
            states = solution.beliefs.unary.argmax(2)
        else:
            states = (best_labels if model.encoder is None else modal_labels)(objective, solution)
        tagging = new_tagging(len(starts))
        tagging.codes[:] = tagset.codes(states.cpu().numpy()[mask], starts)
        if not (with_marginals or with_confidences or with_conditionals):
            return tagging

        beliefs = solution.beliefs.unary.cpu().numpy()[mask]
        runs: Iterable[tuple[slice, Floats | None]] = [(slice(None), None)]
        if with_confidences or marginals_need_edges or (with_conditionals and graph.num_edges):
            runs = _edge_beliefs(objective, solution, mask, starts)
        for rows, edges in runs:
            run = Tagging._make(column[rows] for column in tagging)
            fill(run, beliefs[rows], edges, starts[rows])
        return tagging

    def fill(tagging: Tagging, beliefs: Floats, edges: Floats | None, starts: Flags) -> None:
        """Complete, in place, the tagging of some sentences, which has their best codes."""
        if with_marginals:
            tagging.marginals[:] = tag_marginals(tagset, beliefs, edges, starts)
        if with_confidences:
            assert edges is not None
            spans = SpanTags.of(tagging.codes, tagset.tags, starts).spans()
            confidences = span_probabilities(tagset, spans, beliefs, edges, starts)
            tagging.confidences[spans.starts] = confidences
            doubtful = spans.subset(confidences < decision.min_confidence)
            tagging.codes[:] = drop_entities(tagset, tagging.codes, starts, doubtful)
        if with_conditionals:
            states = tagset.labels(tagging.codes, starts)
            tagging.log_conditionals[:] = log_conditionals(states, beliefs, edges, starts)

    if model.energy is None and model.encoder is not None and not model.encoder.reads_documents:
        examples = examples.sentences()  # None needs another, and like lengths are easier to find.
    # All workers must form the same batches, whatever their threads.
    size = _POSITIONS_PER_THREAD * (min(torch.get_num_threads(), 4) if workers.size == 1 else 1)
    batches = examples.batch_indices(size, max_positions=size)
    tagging = new_tagging(len(examples.labels))
    predict_in_batches(decode_batch, examples, batches, tagging, workers)
    return tagging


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


def _edge_beliefs(
    objective: Objective, solution: Solution, mask: Flags, starts: Flags
) -> Iterator[tuple[slice, Floats]]:
    """Yield, for runs of sentences, the joint beliefs of each position and the one before it.

    Those of a whole document might not fit in memory. Given the solver's last scores, though, its
    sentences are independent chains.
    """
    num_states = solution.beliefs.unary.shape[2]
    if solution.source is not None and not objective.oracle.iterates:
        scores, temperature = solution.source
        unary, table = objective.polytope.forbid(scores)
        if table.numel() == num_states**2:
            yield from _chain_edge_beliefs(unary[mask.nonzero()], table[0, 0], temperature, starts)
            return
    edges = np.zeros((len(starts), num_states, num_states), np.float32)
    if not starts.all():
        examples, positions = mask.nonzero()
        pairwise = solution.beliefs.pairwise.cpu().numpy()
        edges[~starts] = pairwise[examples[~starts], positions[~starts] - 1]
    yield slice(None), edges


def _chain_edge_beliefs(
    unary: torch.Tensor, table: torch.Tensor, temperature: float, starts: Flags
) -> Iterator[tuple[slice, Floats]]:
    """Run each run of sentences as one chain, which is cut between them."""
    sentence_rows = np.flatnonzero(starts)
    runs = sentence_rows // max(1, _MAX_EDGE_ENTRIES // table.numel())
    first_rows = sentence_rows[np.diff(runs, prepend=-1) != 0]
    for start, stop in pairwise([*first_rows, len(starts)]):
        count = int(stop - start)
        length = 1 << count.bit_length()  # Few lengths need few graphs.
        # The positions begin at node 1, so that edge i ends at position i.
        nodes = torch.arange(length, device=unary.device)[None]
        joined = torch.zeros(1, length - 1, dtype=torch.bool, device=unary.device)
        joined[0, 1:count] = torch.from_numpy(~starts[start + 1 : stop])
        result = infer(
            chain_graph(length),
            functional.pad(unary[start:stop], (0, 0, 1, length - 1 - count))[None],
            table,
            mask=(nodes > 0) & (nodes <= count),
            edge_mask=joined,
            temperature=temperature,
        )
        yield slice(start, stop), result.pairwise[0, :count].cpu().numpy()
