"""A CRF with no energy in plain torch, which never branches on a value and checks nothing.

So `torch.func` can transform it, in any order and either mode, and ONNX can express it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gspen.layers.crf_eager import EagerCRF
from gspen.oracles.logspace import soften
from gspen.regions import UNKNOWN
from gspen.solvers.inputs import working_type

Step = Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the carry, a position's scores and presence, and the moves, to a new carry and an output."""

Scan = Callable[[Step, Tensor, Tensor, Tensor, Tensor], Tensor]
"""Takes a step at each position, and stacks the outputs."""

_MAX_DRIFT = 64  # The kernel levels Viterbi's scores past this. Rounding alike keeps ties alike.


def unrolled(step: Step, carry: Tensor, scores: Tensor, present: Tensor, moves: Tensor) -> Tensor:
    """A `Scan` by a loop in Python, which a tracer records for one length."""
    outputs = []
    for position in zip(scores.unbind(), present.unbind(), strict=True):
        carry, output = step(carry, *position, moves)
        outputs.append(output)
    return torch.stack(outputs)


class Sequences(NamedTuple):
    """A batch with the positions first."""

    emissions: Tensor  # [T, B, K]; 0 where masked
    present: Tensor  # [T, B, 1]
    possible: Tensor  # [T, B, K]; the tags that are given, and all of them where masked
    first: Tensor  # [B, K]
    between: Tensor  # [K, K]
    last: Tensor  # [B, K]

    @classmethod
    def of(
        cls, crf: EagerCRF, emissions: Tensor, mask: Tensor | None, tags: Tensor | None
    ) -> "Sequences":
        """Take the caller's tensors, in the layer's layout."""
        emissions = emissions.to(working_type(emissions, crf.parameters[1]))
        present = torch.ones_like(emissions[..., 0]) if mask is None else mask
        present = present.to(emissions.device, torch.bool)[..., None]
        possible = _possible(tags, emissions) | ~present
        inputs = emissions.where(present, 0), present, possible
        emissions, present, possible = (swap_layout(crf, tensor) for tensor in inputs)
        first, between, last = crf.tables(emissions.dtype)
        shape = emissions.shape[1:]
        return cls(emissions, present, possible, first.expand(shape), between, last.expand(shape))

    def given_tags(self) -> "Sequences":
        """Forbid the tags that are not possible."""
        return self._replace(emissions=self.emissions.where(self.possible, -math.inf))


def swap_layout(crf: EagerCRF, values: Tensor) -> Tensor:
    """Go from the layer's layout to one with the positions first, or back."""
    return values.transpose(0, 1) if crf.batch_first else values


def compute(
    crf: EagerCRF,
    output: str,
    emissions: Tensor,
    mask: Tensor | None,
    tags: Tensor | None,
    weights: Tensor | None,
    costs: Tensor | None,
) -> Tensor:
    """Return what `EagerCRF.compute` does, for any output that has derivatives."""
    batch = Sequences.of(crf, emissions, mask, tags)
    if output == "marginals":
        return swap_layout(crf, log_marginals(batch.given_tags()).exp().where(batch.present, 0))
    if costs is not None:
        batch = batch._replace(emissions=batch.emissions - costs.to(batch.emissions).log())
    if crf.loss.name == "marginal":
        by_position = soften(log_marginals(batch).where(batch.possible, -math.inf), 1.0)[1]
        values = by_position.where(batch.present[..., 0], 0).sum(0)
    else:
        hamming = (~batch.possible).to(batch.emissions) * crf.loss.margin
        augmented = batch._replace(emissions=batch.emissions + hamming)
        values = _log_partition(batch.given_tags()) - _log_partition(augmented)
    weights = None if weights is None else weights.to(values)
    return crf.reduce(values, output, weights, emissions, swap_layout(crf, batch.present[..., 0]))


def log_marginals(batch: Sequences, scan: Scan = unrolled) -> Tensor:
    """Return each tag's log-probability, `[T, B, K]`, by the forward-backward algorithm."""
    emissions, present, _, first, between, last = batch
    before = scan(_sum_product, first, emissions, present, between)
    after = scan(_sum_product, last, emissions.flip(0), present.flip(0), between.T).flip(0)
    return soften(before + emissions + after, 1.0)[0]


def viterbi(batch: Sequences, scan: Scan) -> tuple[Tensor, Tensor]:
    """Return the best tags `[T, B]`, and scores `[T, B]` that are -inf if no path is legal."""
    emissions, present, _, first, between, last = batch
    best = scan(_max_product, first, emissions, present, between)
    totals = scan(_backtrack, last, best.flip(0), present.flip(0), between.T).flip(0)
    return totals.argmax(2).where(present[..., 0], UNKNOWN), totals.amax(2)


def _log_partition(batch: Sequences) -> Tensor:
    """Return log Z, `[B]`, by the forward algorithm."""
    emissions, present, _, first, between, last = batch
    is_last = present & (present.cumsum(0) == present.sum(0))
    emissions = emissions + last.where(is_last, 0)
    before = unrolled(_sum_product, first, emissions, present, between)
    return soften(before + emissions, 1.0)[1].where(present[..., 0], 0).sum(0)


def _sum_product(
    message: Tensor, scores: Tensor, present: Tensor, moves: Tensor
) -> tuple[Tensor, Tensor]:
    """Pass a message through a position, normalised. The output is the message that came in."""
    filtered = soften(message + scores, 1.0)[0]
    onward = soften(filtered.unsqueeze(2) + moves, 1.0, 1)[1]
    return onward.where(present, message), message.clone()


def _max_product(
    message: Tensor, scores: Tensor, present: Tensor, moves: Tensor
) -> tuple[Tensor, Tensor]:
    """Pass a message through a position. The output is the score of the best path to each tag."""
    best = message + scores
    peak = best.amax(1, keepdim=True)
    best = best - peak.where(peak.abs() > _MAX_DRIFT, 0)
    return (best.unsqueeze(2) + moves).amax(1).where(present, message), best


def _backtrack(link: Tensor, best: Tensor, present: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """Choose a position's tag, given the scores `link` of the move to the tag after it."""
    totals = best + link
    return moves[totals.argmax(1)].where(present, link), totals


def _possible(tags: Tensor | None, emissions: Tensor) -> Tensor:
    """Return which tags are possible, shaped as the emissions."""
    if tags is None:
        return torch.ones_like(emissions, dtype=torch.bool)
    tags = tags.to(emissions.device)
    if tags.ndim == 3:
        return tags
    tags = (tags if tags.is_floating_point() else tags.long())[..., None]
    return (tags == UNKNOWN) | (tags == torch.arange(emissions.shape[2], device=tags.device))
