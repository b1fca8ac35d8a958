"""The label sets that training saw. In many tasks a few whole sets keep recurring.

The memory is a distribution over those sets alone: P(set) ∝ exp(sharpness · set·log-odds + bias).
Predictions are a mixture of it and the model.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_MOST_SETS = 4096
_MOST_ENTRIES = 1 << 22  # rows × sets, or rows × labels, that the settings are chosen on
_SHARES = np.arange(10) / 10
_JOINT_WEIGHT = 0.1  # Of whole sets' log loss, beside the labels', when settings are chosen.
_LEAST_GAIN = 0.5  # In the summed log loss, for each step up in share.
_TINY = 1e-9


@dataclass(frozen=True)
class Memory:
    sets: sparse.csr_array  # [sets, L]
    bias: Floats
    sharpness: float
    share: float  # of the mixture, for each label's probability
    joint_share: float  # and for the probability of a whole set

    @classmethod
    def fitted(
        cls, log_odds: Floats, probabilities: Floats, sets: Flags, weights: Floats
    ) -> Self | None:
        """From held-out log-odds and the model's probabilities. None if it does not help."""
        _, first, own = np.unique(
            np.packbits(sets, 1), axis=0, return_index=True, return_inverse=True
        )
        counts = np.bincount(own.ravel(), weights).astype(np.float64)
        kept = np.argsort(-counts, kind="stable")[:_MOST_SETS]
        table, counts = sparse.csr_array(sets[first[kept]], dtype=np.float32), counts[kept]
        rarity = -(table @ special.logit((weights @ sets + 0.5) / (weights.sum() + 1)))

        rows = slice(None, None, -(-len(sets) * max(table.shape) // _MOST_ENTRIES))
        truth, weights = sets[rows], weights[rows]
        model = _of_truth(probabilities[rows], truth)
        is_own = own.ravel()[rows, None] == kept
        others = counts - is_own * weights[:, None]  # A row must not remember itself.
        seen, fits = others > 1e-6 * counts, (table @ log_odds[rows].T).T
        log_counts, best = np.log(others.clip(_TINY)), (np.inf, cls(table, counts, 1, 0, 0))
        for sharpness, habit in product((0.5, 0.7, 1.0), (0.25, 0.5, 1.0)):
            logits = sharpness * fits + habit * (log_counts + 0.6 * sharpness * rarity)
            recalled = special.softmax(np.where(seen, logits, -1e30).astype(np.float32), 1) * seen
            share, loss = _best_share(model, _of_truth(recalled @ table, truth), weights)
            own_set = (recalled * is_own).sum(1, keepdims=True)
            joint_share, joint_loss = _best_share(model.prod(1, keepdims=True), own_set, weights)
            if (loss := loss + _JOINT_WEIGHT * joint_loss) < best[0]:
                bias = habit * (np.log(counts) + 0.6 * sharpness * rarity)
                best = loss, cls(table, bias, sharpness, share, joint_share)
        return best[1] if best[1].share or best[1].joint_share else None

    @cached_property
    def by_label(self) -> sparse.csr_array:
        return sparse.csr_array(self.sets.T, dtype=np.float64)

    def recall(self, log_odds: Floats, known: NDArray[np.int8] | None) -> "Recollection":
        weights = special.softmax(self.sharpness * (self.sets @ log_odds.T).T + self.bias, 1)
        shares = np.tile([self.share, self.joint_share], (len(weights), 1))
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
