"""Chooses a `LabelSetMixture`'s settings by leave-one-out log loss."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, special

from gspen import matrices
from gspen.decisions.mixture import LabelSetMixture, Neighbours
from gspen.matrices import Doubles, Flags, Floats, Matrix
from gspen.runtime import Runtime

_MAX_SETS = 4096
_MAX_ENTRIES = 1 << 22  # rows × sets, or rows × labels, that the settings are chosen on
_SCALES = (0.5, 0.7, 1.0)
_PRIOR_POWERS = (0.25, 0.5, 1.0)  # How much it counts that a set is frequent.
_CONCENTRATIONS = (10.0, 20.0, 40.0)
_SHARES = np.arange(10) / 10
_SET_LOSS_WEIGHT = 0.1  # Of whole sets' log loss, beside the labels'.
_MIN_GAIN = 0.5  # In the summed log loss, for each step up in share.
_NEIGHBOURS_GAIN = 0.002  # They take time and space, so they must lower the loss by this share.


class _Neighbourhood(NamedTuple):
    neighbours: Neighbours | None
    log_ratio: Doubles | float  # what they add to the logits of each scored row's sets


def fit_mixture(
    log_odds: Floats,
    probabilities: Doubles,
    sets: Flags,
    weights: Doubles,
    embeddings: Matrix | None,
    runtime: Runtime,
) -> LabelSetMixture | None:
    """Fit it to out-of-fold log-odds and the model's probabilities. None if it does not help."""
    search = _LeaveOneOut(log_odds, probabilities, sets, weights)
    options = [_Neighbourhood(None, 0.0)]
    if embeddings is not None:
        options += search.neighbourhoods(embeddings)
    losses = runtime.map(None, lambda option: search.trial(option, 0.7, 0.5)[0], options)
    losses[0] *= 1 - _NEIGHBOURS_GAIN
    neighbourhood = options[int(np.argmin(losses))]

    grid = list(product(_SCALES, _PRIOR_POWERS))
    losses = runtime.map(None, lambda point: search.trial(neighbourhood, *point)[0], grid)
    _, mixture = search.trial(neighbourhood, *grid[int(np.argmin(losses))])
    return mixture if mixture.label_share or mixture.set_share else None


class _LeaveOneOut:
    """Scores settings on some of the rows, each of which is left out of the sets' counts."""

    def __init__(
        self, log_odds: Floats, probabilities: Doubles, sets: Flags, weights: Doubles
    ) -> None:
        packed = np.packbits(sets, 1)
        _, first_rows, set_of_row = np.unique(
            packed, axis=0, return_index=True, return_inverse=True
        )
        set_of_row = set_of_row.ravel()
        members = sparse.csr_array((weights, (set_of_row, np.arange(len(sets)))))
        kept = np.argsort(-members.sum(1), kind="stable")[:_MAX_SETS]
        self.members, self.counts = members[kept].astype(np.float32), members.sum(1)[kept]
        self.sets = sparse.csr_array(sets[first_rows[kept]], dtype=np.float32)
        self.rarity = -(self.sets @ special.logit((weights @ sets + 0.5) / (weights.sum() + 1)))

        width = max(*self.sets.shape, len(sets) // 4)  # Cosines are held only once.
        self.rows = rows = np.arange(0, len(sets), -(-len(sets) * width // _MAX_ENTRIES))
        self.truth, self.weights = sets[rows], weights[rows]
        self.model_likelihoods = _likelihoods(probabilities[rows], self.truth)
        self.is_true_set = set_of_row[rows, None] == kept
        other_counts = self.counts - self.is_true_set * self.weights[:, None]
        self.seen_elsewhere = other_counts > 1e-6 * self.counts
        self.log_counts = np.log(other_counts.clip(1e-9))
        self.set_scores = (self.sets @ log_odds[rows].T).T

    def neighbourhoods(self, embeddings: Matrix) -> Iterator[_Neighbourhood]:
        columns = matrices.transposed(embeddings)
        cosines = matrices.product(embeddings[self.rows], columns)
        cosines[np.arange(len(self.rows)), self.rows] = -np.inf
        for concentration in _CONCENTRATIONS:
            neighbours = Neighbours(columns, self.members, concentration)
            yield _Neighbourhood(neighbours, neighbours.log_density(cosines) - self.log_counts)

    def trial(
        self, neighbourhood: _Neighbourhood, scale: float, prior_power: float
    ) -> tuple[float, LabelSetMixture]:
        """Return the loss at the best shares, and the mixture."""
        neighbours, log_ratio = neighbourhood
        correction = 0.6 * scale * self.rarity  # The log-odds hold the labels' frequencies too.
        logits = scale * self.set_scores + prior_power * (self.log_counts + correction) + log_ratio
        masked = torch.from_numpy(np.where(self.seen_elsewhere, logits, -1e30)).float()
        posterior = masked.softmax(1).numpy() * self.seen_elsewhere

        by_label = _likelihoods(posterior @ self.sets, self.truth)
        label_share, label_loss = _best_share(self.model_likelihoods, by_label, self.weights)
        set_by_model = self.model_likelihoods.prod(1, keepdims=True)
        set_by_mixture = (posterior * self.is_true_set).sum(1, keepdims=True)
        set_share, set_loss = _best_share(set_by_model, set_by_mixture, self.weights)

        # The neighbours' density is a sum over rows, which already grows as the count.
        count_power = prior_power - (neighbours is not None)
        bias = prior_power * correction + count_power * np.log(self.counts)
        mixture = LabelSetMixture(self.sets, bias, scale, label_share, set_share, neighbours)
        return label_loss + _SET_LOSS_WEIGHT * set_loss, mixture


def _likelihoods(probabilities: Doubles, truth: Flags) -> Doubles:
    return np.where(truth, probabilities, 1 - probabilities).clip(min=0)


def _best_share(by_model: Doubles, by_sets: Doubles, weights: Doubles) -> tuple[float, float]:
    """Return the sets' share with the least log loss, and that loss, which is convex in it."""
    best_share, best_loss = 0.0, np.inf
    for share in _SHARES:
        loss = -weights @ np.log(by_model + share * (by_sets - by_model) + 1e-300).sum(1)
        if not loss < best_loss - _MIN_GAIN:
            break
        best_share, best_loss = float(share), loss
    return best_share, best_loss
