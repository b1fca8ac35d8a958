"""The label sets that training saw. In many tasks a few whole sets keep recurring.

The memory is a distribution over those sets alone: P(set) ∝ exp(sharpness · set·log-odds + bias),
raised for the sets of nearby rows. Predictions are a mixture of it and the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse, special

from gspen import matrices
from gspen.matrices import Matrix
from gspen.work import jobs

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_MOST_SETS = 4096
_MOST_ENTRIES = 1 << 22  # rows × sets, or rows × labels, that the settings are chosen on
_SHARES = np.arange(10) / 10
_JOINT_WEIGHT = 0.1  # Of whole sets' log loss, beside the labels', when settings are chosen.
_LEAST_GAIN = 0.5  # In the summed log loss, for each step up in share.
_CLOSENESSES = (10.0, 20.0, 40.0)
_NEIGHBOURS_GAIN = 0.002  # They take time and space, so they must lower the loss by this share.
_TINY = 1e-9


@dataclass(frozen=True)
class Neighbours:
    """The rows that each set was seen in. A set is likelier for a row that lies near them."""

    places: Matrix  # [features, rows], unit vectors
    members: sparse.csr_array  # [sets, rows]: each row's weight
    closeness: float

    def pull(self, cosines: np.ndarray) -> Floats:
        """`[n, sets]`: the log of each set's rows' total weight, discounted by their distance."""
        nearness = np.exp((self.closeness * (cosines - 1)).clip(min=-60))
        return np.log((self.members @ nearness.T).T + 1e-35)


@dataclass(frozen=True)
class Memory:
    sets: sparse.csr_array  # [sets, L]
    bias: Floats
    sharpness: float
    share: float  # of the mixture, for each label's probability
    joint_share: float  # and for the probability of a whole set
    neighbours: Neighbours | None = None

    @classmethod
    def fitted(
        cls,
        log_odds: Floats,
        probabilities: Floats,
        sets: Flags,
        weights: Floats,
        places: Matrix | None = None,
    ) -> "Memory | None":
        """From held-out log-odds and the model's probabilities. None if it does not help."""
        search = _Search(log_odds, probabilities, sets, weights)
        options = [search.alone, *(() if places is None else search.with_neighbours(places))]
        losses = jobs.each(None, lambda option: search.trial(option, 0.7, 0.5)[0], options)
        losses[0] *= 1 - _NEIGHBOURS_GAIN
        best = options[int(np.argmin(losses))]
        settings = list(product((0.5, 0.7, 1.0), (0.25, 0.5, 1.0)))
        losses = jobs.each(None, lambda each: search.trial(best, *each)[0], settings)
        memory = search.trial(best, *settings[int(np.argmin(losses))])[1]
        return memory if memory.share or memory.joint_share else None

    @cached_property
    def by_label(self) -> sparse.csr_array:
        return sparse.csr_array(self.sets.T, dtype=np.float64)

    def recall(
        self, log_odds: Floats, known: NDArray[np.int8] | None, places: Matrix | None = None
    ) -> "Recollection":
        logits = self.sharpness * (self.sets @ log_odds.T).T + self.bias
        if self.neighbours is not None:
            logits += self.neighbours.pull(matrices.product(places, self.neighbours.places))
        weights = np.exp(logits - logits.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        shares = np.full((len(weights), 2), [self.share, self.joint_share])
        if known is None:
            return Recollection(self, weights, shares)
        # Bayes' rule, in which the model's chance of the known labels takes them as independent.
        on, off = known == 1, known == 0
        weights *= on.sum(1, keepdims=True) == (self.sets @ (on.astype(float) - off).T).T
        mass = weights.sum(1, keepdims=True)
        by_model = (special.log_expit(np.where(on, log_odds, -log_odds)) * (on | off)).sum(1)
        with np.errstate(divide="ignore"):
            shares = special.expit(special.logit(shares) + np.log(mass) - by_model[:, None])
        return Recollection(self, weights / np.where(mass > 0, mass, 1), shares.clip(max=0.9))


@dataclass(frozen=True)
class Recollection:
    """The memory's distribution for some rows."""

    memory: Memory
    weights: Floats  # [n, sets]
    shares: Floats  # [n, 2]: for labels, and for whole sets

    def mixed(self, own: Floats, by_set: Floats | float = 1.0) -> Floats:
        """Mix the model's `own` mean of (label · some function of the set) with the memory's."""
        recalled = (self.memory.by_label @ (self.weights * by_set).T).T
        return own + self.shares[:, :1] * (recalled - own)

    def likeliest(self, probabilities: Floats, best: Flags) -> Flags:
        """The likeliest remembered set, or else the model's `best`."""
        clipped, share = probabilities.clip(_TINY, 1 - _TINY), self.shares[:, 1:]
        odds, empty = special.logit(clipped), np.log1p(-clipped).sum(1, keepdims=True)
        sets = self.memory.sets
        chances = share * self.weights + (1 - share) * np.exp((sets @ odds.T).T + empty)
        own = (1 - share) * np.exp((odds * best).sum(1, keepdims=True) + empty)
        remembered = sets[chances.argmax(1)].toarray() > 0
        return np.where(chances.max(1, keepdims=True) > own, remembered, best)


_Option = tuple[Neighbours | None, Floats | float]
"""Neighbours, and what they add to each judged row's logits."""


class _Search:
    """Judges a memory's settings on some of its own rows, none of which may remember itself."""

    alone: _Option = None, 0.0

    def __init__(
        self, log_odds: Floats, probabilities: Floats, sets: Flags, weights: Floats
    ) -> None:
        packed = np.packbits(sets, 1)
        _, first, own = np.unique(packed, axis=0, return_index=True, return_inverse=True)
        members = sparse.csr_array((weights, (own.ravel(), np.arange(len(sets)))))
        kept = np.argsort(-members.sum(1), kind="stable")[:_MOST_SETS]
        self.members, self.counts = members[kept].astype(np.float32), members.sum(1)[kept]
        self.sets = sparse.csr_array(sets[first[kept]], dtype=np.float32)
        self.rarity = -(self.sets @ special.logit((weights @ sets + 0.5) / (weights.sum() + 1)))

        width = max(*self.sets.shape, len(sets) // 4)  # Cosines are held only once.
        self.rows = rows = np.arange(0, len(sets), -(-len(sets) * width // _MOST_ENTRIES))
        self.truth, self.weights = sets[rows], weights[rows]
        self.model = _of_truth(probabilities[rows], self.truth)
        self.is_own = own.ravel()[rows, None] == kept
        others = self.counts - self.is_own * self.weights[:, None]
        self.seen, self.fits = others > 1e-6 * self.counts, (self.sets @ log_odds[rows].T).T
        self.log_counts = np.log(others.clip(_TINY))

    def with_neighbours(self, places: Matrix) -> Iterator[_Option]:
        columns = matrices.transposed(places)
        cosines = matrices.product(places[self.rows], columns)
        cosines[np.arange(len(self.rows)), self.rows] = -np.inf
        for closeness in _CLOSENESSES:
            neighbours = Neighbours(columns, self.members, closeness)
            yield neighbours, neighbours.pull(cosines) - self.log_counts

    def trial(self, option: _Option, sharpness: float, habit: float) -> tuple[float, Memory]:
        """The loss, and the memory. `habit` is how much it counts that a set is frequent."""
        (neighbours, pull), prior = option, 0.6 * sharpness * self.rarity
        logits = sharpness * self.fits + habit * (self.log_counts + prior) + pull
        logits = torch.from_numpy(np.where(self.seen, logits, -1e30)).float()
        recalled = logits.softmax(1).numpy() * self.seen
        by_label = _of_truth(recalled @ self.sets, self.truth)
        share, loss = _best_share(self.model, by_label, self.weights)
        whole = self.model.prod(1, keepdims=True), (recalled * self.is_own).sum(1, keepdims=True)
        joint_share, joint_loss = _best_share(*whole, self.weights)
        # The neighbours' pull is a sum over rows, which already grows as the count.
        bias = habit * prior + (habit - (neighbours is not None)) * np.log(self.counts)
        memory = Memory(self.sets, bias, sharpness, share, joint_share, neighbours)
        return loss + _JOINT_WEIGHT * joint_loss, memory


def _of_truth(probabilities: Floats, truth: Flags) -> Floats:
    return np.where(truth, probabilities, 1 - probabilities).clip(min=0)


def _best_share(model: Floats, memory: Floats, weights: Floats) -> tuple[float, float]:
    """The memory's share with the least log loss, and that loss. The loss is convex in it."""
    best = 0.0, np.inf
    for share in _SHARES:
        loss = -weights @ np.log(model + share * (memory - model) + 1e-300).sum(1)
        if not loss < best[1] - _LEAST_GAIN:
            break
        best = float(share), loss
    return best
