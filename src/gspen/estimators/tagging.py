"""From a sequence model's inference to tags, their probabilities, entities and scores."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from gspen.decoding.spans import span_probabilities, tag_marginals
from gspen.estimators.tag_inputs import Truth
from gspen.metrics import sequence_metrics, span_metrics
from gspen.solvers.infer import Result, infer
from gspen.spans import Codes, Flags, Marks
from gspen.tagset import Tagset
from gspen.training.examples import Sequences
from gspen.training.loop import Verdict
from gspen.training.sequences import SequenceModel, chain_of
from gspen.work.team import team

_POSITIONS = 1 << 13
_PAIR_ENTRIES = 1 << 22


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
        np.zeros(count, np.int64),
        np.zeros((count * marginals, len(tagset.tags)), np.float32),
        np.zeros(count * entities),
    )
    team().fill(lambda: _write(model, examples, out, marginals, entities), *out)
    return out


def _write(
    model: SequenceModel, examples: Sequences, out: Tagging, marginals: bool, entities: bool
) -> None:
    tagset = model.tagset
    with_pairs = entities or (marginals and tagset.expanded and tagset.scheme == "IOB1")
    if model.energy is None and not (model.encoder and model.encoder.reads_documents):
        # Then a sentence needs no other, and like lengths are easier to find. Errors name examples.
        examples = examples if model.encoder is None else examples.split(1)
    # Each thread's part should fit its cache; but all of a team must form the same groups.
    most = _POSITIONS * (min(torch.get_num_threads(), 4) if team().size == 1 else 1)
    groups = team().mine(examples.groups(most, most_positions=most))
    for batch, result in model.results(map(examples.batch, groups)):
        assert batch.mask is not None
        rows, places = examples.rows(batch.indices), batch.mask.numpy().nonzero()
        opens, best = examples.opens[rows], result.labels if model.encoder is None else result._mode
        out.codes[rows] = tagset.codes(best.cpu().numpy()[places], opens)
        if not (marginals or entities):
            continue
        beliefs = result.unary.cpu().numpy()[places]
        blocks = _edge_beliefs(result, places, opens) if with_pairs else [(slice(None), None)]
        for part, pairs in blocks:
            own = beliefs[part], pairs, opens[part]
            if marginals:
                out.marginals[rows[part]] = tag_marginals(tagset, *own)
            if entities and pairs is not None:
                marks = Marks.of(out.codes[rows[part]], tagset.tags, opens[part])
                confidences = span_probabilities(tagset, marks, own[0], pairs, own[2])
                out.confidences[rows[part][marks.begins]] = confidences


def _edge_beliefs(
    result: Result, places: tuple[Any, ...], opens: Flags
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """For runs of sentences, the beliefs of each position and the one before it.

    Those of a whole document might not fit in memory. Given the solver's last scores, though, its
    sentences are independent chains.
    """
    source, objective = result._solution.source, result._objective
    states = result.unary.shape[2]
    tables = None if source is None else objective.polytope.forbid(source[0])
    if (
        source is None
        or tables is None
        or tables[1].numel() > states**2
        or objective.oracle.iterates
    ):
        pairs = np.zeros((len(opens), states, states), np.float32)
        if not opens.all():
            pairs[~opens] = result.pairwise.cpu().numpy()[places[0][~opens], places[1][~opens] - 1]
        yield slice(None), pairs
        return
    unary, starts = tables[0][places], np.flatnonzero(opens)
    firsts = starts[np.diff(starts // max(1, _PAIR_ENTRIES // states**2), prepend=-1) != 0]
    for start, stop in pairwise([*firsts, len(opens)]):
        length = 1 << int(stop - start).bit_length()  # Few lengths need few graphs.
        steps = torch.arange(length, device=unary.device)[None]
        joined = torch.zeros(1, length - 1, dtype=torch.bool, device=unary.device)
        joined[0, 1 : stop - start] = torch.from_numpy(~opens[start + 1 : stop])
        found = infer(
            chain_of(length),
            functional.pad(unary[start:stop], (0, 0, 1, length - 1 - (stop - start)))[None],
            tables[1][0, 0],
            mask=(steps > 0) & (steps <= stop - start),
            edge_mask=joined,
            temperature=source[1],
        )
        yield slice(start, stop), found.pairwise[0, : stop - start].cpu().numpy()


def entities(tagset: Tagset, tagging: Tagging, opens: Flags, lengths: Codes) -> list[list[Any]]:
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
