"""From a sequence model's inference to tags, their probabilities, entities and scores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.decoding.spans import span_probabilities, tag_marginals
from gspen.estimators.tag_inputs import Truth
from gspen.metrics import sequence_metrics, span_metrics
from gspen.spans import Codes, Marks
from gspen.tagset import Tagset
from gspen.training.examples import Sequences
from gspen.training.loop import Verdict
from gspen.training.sequences import SequenceModel

_POSITIONS = 1 << 13
_PAIR_ENTRIES = 1 << 23


class Tagging(NamedTuple):
    """Each has a row per position, or is empty if it was not asked for."""

    codes: Codes  # of the tags in the best labelling
    marginals: NDArray[np.float32]  # of the tags
    confidences: NDArray[np.float64]  # of the entity that begins there


def tag(
    model: SequenceModel, examples: Sequences, *, marginals: bool = False, entities: bool = False
) -> Tagging:
    tagset, count = model.tagset, len(examples.labels)
    out = Tagging(
        np.empty(count, np.int64),
        np.empty((count * marginals, len(tagset.tags)), np.float32),
        np.zeros(count * entities),
    )
    with_pairs = entities or (marginals and tagset.expanded and tagset.scheme == "IOB1")
    most = min(_POSITIONS, _PAIR_ENTRIES // model.num_states**2) if with_pairs else _POSITIONS
    if model.energy is None and not (model.encoder and model.encoder.reads_documents):
        # Then a sentence needs no other, and like lengths are easier to find. Errors name examples.
        examples = examples if model.encoder is None else examples.split(1)
    for batch, result in model.results(examples.batches(most, most_positions=most)):
        assert batch.mask is not None
        rows, places = examples.rows(batch.indices), batch.mask.numpy().nonzero()
        opens, best = examples.opens[rows], result.labels if model.encoder is None else result._mode
        out.codes[rows] = tagset.codes(best.cpu().numpy()[places], opens)
        if not (marginals or entities):
            continue
        beliefs, pairs = result.unary.cpu().numpy()[places], None
        if with_pairs:
            pairs = np.zeros((len(rows), model.num_states, model.num_states), np.float32)
            if not opens.all():
                pairs[~opens] = result.pairwise.cpu().numpy()[
                    places[0][~opens], places[1][~opens] - 1
                ]
        if marginals:
            out.marginals[rows] = tag_marginals(tagset, beliefs, pairs, opens)
        if entities and pairs is not None:
            marks = Marks.of(out.codes[rows], tagset.tags, opens)
            confidences = span_probabilities(tagset, marks, beliefs, pairs, opens)
            out.confidences[rows[marks.begins]] = confidences
    return out


def entities(tagset: Tagset, tagging: Tagging, opens: Any, lengths: Codes) -> list[list[Any]]:
    """For each sentence, a dict per entity."""
    starts, stops, kinds = Marks.of(tagging.codes, tagset.tags, opens).spans()
    ends = lengths.cumsum()
    owners = np.searchsorted(ends, starts, side="right")
    offsets, found = (ends - lengths)[owners], [[] for _ in lengths]  # type: ignore[var-annotated]
    columns = owners, kinds, starts - offsets, stops - offsets, tagging.confidences[starts]
    for owner, *fields in zip(*(column.tolist() for column in columns), strict=True):
        found[owner].append(dict(zip(("type", "start", "end", "confidence"), fields, strict=True)))
    return found


def measure(tagset: Tagset, examples: Sequences, truth: Truth, codes: Codes) -> dict[str, float]:
    sentences, known = examples.split(1), truth.codes >= 0
    right = truth.recoded(tagset.tags) == codes
    metrics = sequence_metrics(right, known, sentences.lengths, sentences.weights)
    if tagset.scheme is None:
        return metrics
    weights = np.repeat(examples.weights, examples.lengths)
    return metrics | span_metrics(
        truth.marks, Marks.of(codes, tagset.tags, examples.opens), weights
    )


def judge(model: SequenceModel, examples: Sequences, truth: Truth, metric: str) -> Verdict:
    tagging, codes = tag(model, examples, marginals=True), truth.recoded(model.tagset.tags)
    known = np.flatnonzero((codes >= 0) & (codes < len(model.tagset.tags)))
    likelihoods = tagging.marginals[known, codes[known]].clip(min=1e-7)
    weights = np.repeat(examples.weights, examples.lengths)[known]
    score = measure(model.tagset, examples, truth, tagging.codes)[metric]
    return Verdict(score, float(np.log(likelihoods) @ weights))
