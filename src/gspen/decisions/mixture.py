"""A distribution over the label sets that recur in training, to be mixed with the model's own.

In many tasks a few whole sets keep recurring. Over those sets alone,

    P(set) ∝ exp(⟨set, scale · log-odds + curvature · softplus(log-odds)⟩ + bias).

`mixture_fitting` fits it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from gspen.decisions.set_sizes import SizePrior
from gspen.limits import MAX_SAVED_NEIGHBOURS
from gspen.matrices import Doubles, Flags, Matrix, product
from gspen.storage.checks import (
    check_array,
    check_kind,
    check_matrix,
    check_number,
    check_sparse,
    check_within,
    require,
)
from gspen.storage.state import Saveable, State

_TINY = 1e-9


@dataclass(frozen=True)
class Neighbours(Saveable):
    """The rows that each set was seen in. A set is likelier for a row that lies near them.

    Only models of release 0.1 have them: they are training data, which a new model does not keep.
    """

    kind = "neighbours"

    embeddings: Matrix  # [features, rows], unit vectors
    members: sparse.csr_array  # [sets, rows]: each row's weight
    concentration: float  # of a von Mises-Fisher kernel

    def log_density(self, cosines: np.ndarray) -> Doubles:
        """Return the log of each set's total weight, discounted by distance, `[n, sets]`."""
        nearness = np.exp((self.concentration * (cosines - 1)).clip(min=-60))
        return np.log((self.members @ nearness.T).T + 1e-35)

    def get_state(self) -> State:
        return {
            "embeddings": self.embeddings,
            "members": self.members,
            "concentration": self.concentration,
        }

    def check(self) -> None:
        check_number("the neighbours' concentration", self.concentration, high=1e4)
        check_sparse("the neighbours' sets", self.members, None, None)
        check_within("the neighbours' weights", self.members.data, 0)
        rows, limit = self.members.shape[1], MAX_SAVED_NEIGHBOURS
        check_matrix("the neighbours' embeddings", self.embeddings, np.float32, None, rows)
        # A sparse matrix's width is only declared, and prediction takes memory by it.
        require(rows <= limit, f"the mixture has {rows:,} neighbours; the limit is {limit:,}")


@dataclass(frozen=True)
class LabelSetMixture(Saveable):
    kind = "label-set-mixture"

    sets: sparse.csr_array  # [sets, labels]
    bias: Doubles
    scale: Doubles | float  # for each label, or for all
    label_share: float  # its share of each label's probability, beside the model's
    set_share: float  # and of a whole set's
    curvature: float = 0.0
    neighbours: Neighbours | None = None

    @cached_property
    def sets_by_label(self) -> sparse.csr_array:
        return sparse.csr_array(self.sets.T, dtype=np.float64)

    @cached_property
    def set_sizes(self) -> NDArray[np.integer]:
        return np.diff(self.sets.indptr)

    def posterior(
        self, log_odds: Doubles, known: NDArray[np.integer] | None, embeddings: Matrix | None
    ) -> "SetPosterior":
        """Return the distribution over the sets for some rows, given their `known` labels."""
        scores = self.scale * log_odds + self.curvature * np.logaddexp(0, log_odds)
        logits = (self.sets @ scores.T).T + self.bias
        if self.neighbours is not None:
            logits += self.neighbours.log_density(product(embeddings, self.neighbours.embeddings))
        weights = np.exp(logits - logits.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        shares = np.full((len(weights), 2), [self.label_share, self.set_share])
        if known is None:
            return SetPosterior(self, weights, shares)

        # Bayes' rule, in which the model's chance of the known labels takes them as independent.
        on, off = known == 1, known == 0
        weights *= on.sum(1, keepdims=True) == (self.sets @ (on.astype(float) - off).T).T
        evidence = weights.sum(1, keepdims=True)
        by_model = (special.log_expit(np.where(on, log_odds, -log_odds)) * (on | off)).sum(1)
        with np.errstate(divide="ignore"):
            shares = special.expit(special.logit(shares) + np.log(evidence) - by_model[:, None])
        weights = weights / np.where(evidence > 0, evidence, 1)
        return SetPosterior(self, weights, shares.clip(max=0.9))

    def get_state(self) -> State:
        return {
            "sets": self.sets,
            "bias": self.bias,
            "scale": self.scale,
            "label_share": self.label_share,
            "set_share": self.set_share,
            "curvature": self.curvature,
            "neighbours": self.neighbours,
        }

    def check(self) -> None:
        check_sparse("the mixture's sets", self.sets, None, None)
        check_within("the mixture's sets", self.sets.data, 0, 1)
        check_array("the mixture's bias", self.bias, np.float64, self.sets.shape[0])
        if isinstance(self.scale, np.ndarray):
            check_array("the mixture's scale", self.scale, np.float64, self.sets.shape[1])
        else:
            check_number("the mixture's scale", self.scale)
        check_number("the mixture's curvature", self.curvature, -1e6, 1e6)
        for share in (self.label_share, self.set_share):
            check_number("the mixture's share", share, high=1)
        if self.neighbours is not None:
            check_kind("the neighbours", self.neighbours, Neighbours)
            check_sparse("the neighbours' sets", self.neighbours.members, len(self.bias), None)


@dataclass(frozen=True)
class SetPosterior:
    """The mixture's distribution over its sets, for some rows."""

    mixture: LabelSetMixture
    weights: Doubles  # [n, sets]
    shares: Doubles  # [n, 2]: for labels, and for whole sets

    def mix(self, by_model: Doubles, by_set: Doubles | float = 1.0) -> Doubles:
        """Mix the model's mean of (label · a function of the set) with the sets' own."""
        by_sets = (self.mixture.sets_by_label @ (self.weights * by_set).T).T
        return by_model + self.shares[:, :1] * (by_sets - by_model)

    def likeliest_set(
        self, probabilities: Doubles, model_best: Flags, size_prior: SizePrior | None
    ) -> Flags:
        """Return the likeliest of the mixture's sets or, if that is likelier, the model's best."""
        sets, share = self.mixture.sets, self.shares[:, 1:]
        clipped = probabilities.clip(_TINY, 1 - _TINY)
        log_odds, log_empty = special.logit(clipped), np.log1p(-clipped).sum(1, keepdims=True)
        by_model = (sets @ log_odds.T).T + log_empty
        if size_prior is not None:  # Or a set that the prior has turned down would come back.
            best_size = model_best.sum(1, keepdims=True)
            by_model += size_prior.of_sizes(self.mixture.set_sizes) - size_prior.of_sizes(best_size)
        chances = share * self.weights + (1 - share) * np.exp(by_model)
        best_chance = (1 - share) * np.exp(
            (log_odds * model_best).sum(1, keepdims=True) + log_empty
        )
        likeliest = sets[chances.argmax(1)].toarray() > 0
        return np.where(chances.max(1, keepdims=True) > best_chance, likeliest, model_best)
