"""Each example's loss, from a row per position. They need no solver and no padding."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gspen.matrices import Flags, Indices
from gspen.regions import UNKNOWN
from gspen.sequence.chains import Chains, OutOfRangeError
from gspen.sequence.examples import SequenceExamples

_RARE = 1e-20  # The reciprocal of a smaller belief, which is its gradient, could overflow.


def cross_entropy(scores: Tensor, examples: SequenceExamples) -> Tensor:
    """Return the negative log-likelihood of tags that are independent."""
    labels = torch.from_numpy(examples.labels).to(scores.device, torch.long)
    losses = functional.cross_entropy(scores, labels, ignore_index=UNKNOWN, reduction="none")
    return _sum_runs(losses, examples.lengths)


def chain_loss(chains: Chains, scores: Tensor, examples: SequenceExamples) -> Tensor:
    """Return the negative log-likelihood of labels that are all states."""
    return sum_sentences(chains.log_loss(scores, examples.labels.astype(np.int64)), examples)


def marginal_loss(beliefs: Tensor, possible: Flags, examples: SequenceExamples) -> Tensor:
    """Return −Σᵢ log pᵢ(the possible states)."""
    likelihoods = (beliefs * torch.from_numpy(possible.astype(np.float32))).sum(1)
    likelihoods = likelihoods.where(torch.from_numpy(examples.labels != UNKNOWN), 1)
    if likelihoods.min() < _RARE:
        raise OutOfRangeError
    return _sum_runs(-likelihoods.log(), examples.lengths)


def sum_sentences(losses: Tensor, examples: SequenceExamples) -> Tensor:
    """Return each example's sum of a loss per sentence."""
    if len(losses) == len(examples):
        return losses
    return _sum_runs(losses, np.bincount(examples.example_of_sentence))


def _sum_runs(values: Tensor, lengths: Indices) -> Tensor:
    runs = torch.from_numpy(np.arange(len(lengths)).repeat(lengths)).to(values.device)
    return values.new_zeros(len(lengths)).index_add_(0, runs, values)
