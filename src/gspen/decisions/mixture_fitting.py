"""Fits a `LabelSetMixture` to the label sets that recur. Nothing of a single example is kept."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from gspen.decisions.conditional_logit import fit_conditional_logit
from gspen.decisions.mixture import LabelSetMixture
from gspen.matrices import Doubles, Flags, Floats, Indices, product, transposed

_MIN_EXAMPLES = 2  # A set that one example alone has could give that example away.
_MAX_SETS = 4096
_MAX_ENTRIES = 1 << 21  # rows × sets, or rows × labels, that the parameters are fitted on
_SHARES = np.arange(10) / 10
_MIN_GAIN = 0.5  # In the summed log loss, for each step up in share.

# The fit starts from these, and a ridge draws it back to them.
_SCALE, _COUNT_POWER, _RARITY_WEIGHT = 0.7, 0.5, 0.2
_SHARED_RIDGE, _OWN_RIDGE = 2.0, 4.0
_LABEL_SCALE_UNIT = 0.2  # Log-odds span several units, so a scale must move less than a bias.


class _RecurringSets(NamedTuple):
    sets: sparse.csr_array  # [sets, labels]
    counts: Doubles  # the total weight of each set's rows
    set_of_row: Indices  # -1 where a row's set does not recur
    other_counts: Doubles  # a row's set's count without that row; 0 if it would not recur


class _Rows(NamedTuple):
    """Examples, along the last axis of each array, where sums over sets and labels are quickest."""

    log_odds: Floats  # [labels, n]
    softplus: Floats
    own_sets: Indices  # -1 where a row's set does not recur
    count_changes: Doubles  # of its log count without the row; -inf if it would then not recur

    @classmethod
    def of(
        cls, log_odds: Doubles, set_of_row: Indices, other_counts: Doubles, counts: Doubles
    ) -> Self:
        by_label = np.ascontiguousarray(log_odds.T, np.float32)
        with np.errstate(divide="ignore"):
            changes = np.log(other_counts.clip(min=0) / counts[set_of_row])
        return cls(by_label, np.logaddexp(0, by_label), set_of_row, changes)

    def subset(self, chosen: Flags) -> Self:
        return type(self)(*(values.compress(chosen, axis=-1) for values in self))


def fit_mixture(
    log_odds: Doubles, probabilities: Doubles, sets: Flags, weights: Doubles
) -> LabelSetMixture | None:
    """Fit it to out-of-fold log-odds and the model's probabilities. None if it does not help.

    Each row must be a distinct example: its copies are in its weight. It is scored as if the sets
    had been counted without it, so that the shares allow for the sets that training never saw.
    """
    recurring = _find_recurring(sets, weights)
    if not len(recurring.counts):
        return None
    frequencies = (weights @ sets + 0.5) / (weights.sum() + 1)
    step = -(-len(sets) * max(recurring.sets.shape) // _MAX_ENTRIES)
    log_odds, probabilities = log_odds[::step], probabilities[::step]
    sets, weights = sets[::step], weights[::step]
    set_of_row, other_counts = recurring.set_of_row[::step], recurring.other_counts[::step]

    is_remembered = other_counts > 0
    logit = _SetLogit(
        recurring.sets, recurring.counts, special.logit(frequencies), log_odds.mean(0)
    )
    rows = _Rows.of(log_odds, set_of_row, other_counts, recurring.counts)
    parameters = logit.fit(rows.subset(is_remembered), weights[is_remembered])
    posterior = special.softmax(logit.left_out(parameters, rows), 0).T.astype(float)

    by_model = _likelihoods(probabilities, sets)
    label_share = _best_share(by_model, _likelihoods(posterior @ recurring.sets, sets), weights)
    of_true_set = posterior[np.arange(len(sets)), set_of_row] * is_remembered
    set_share = _best_share(by_model.prod(1, keepdims=True), of_true_set[:, None], weights)
    if not (label_share or set_share):
        return None
    scale, curvature, bias, _ = logit.unpack(parameters)
    return LabelSetMixture(recurring.sets, bias, scale, label_share, set_share, curvature)


def _find_recurring(sets: Flags, weights: Doubles) -> _RecurringSets:
    """Return the commonest of the sets that several distinct examples have."""
    packed = np.packbits(sets, 1)
    _, first_rows, distinct = np.unique(packed, axis=0, return_index=True, return_inverse=True)
    distinct = distinct.ravel()
    counts, num_examples = np.bincount(distinct, weights).astype(float), np.bincount(distinct)
    recurs = np.flatnonzero(num_examples >= _MIN_EXAMPLES)
    kept = recurs[np.argsort(-counts[recurs], kind="stable")[:_MAX_SETS]]

    numbers = np.full(len(counts), -1)
    numbers[kept] = np.arange(len(kept))
    recurs_without = (numbers >= 0) & (num_examples > _MIN_EXAMPLES)
    other_counts = (counts[distinct] - weights) * recurs_without[distinct]
    kept_sets = sparse.csr_array(sets[first_rows[kept]], dtype=np.float32)
    return _RecurringSets(kept_sets, counts[kept], numbers[distinct], other_counts)


@dataclass(frozen=True)
class _SetLogit:
    """The mixture's logits, as an affine function of a vector of parameters.

    The first five are shared: the scale, the curvature, and the weights in a set's bias of its
    log count, its rarity and its size. Each label's own scale and bias follow, and then each set's.
    """

    sets: sparse.csr_array
    counts: Doubles
    base_log_odds: Doubles  # of each label's frequency, which the log-odds hold as the counts do
    mean_log_odds: Doubles  # about which a label's own scale turns

    def fit(self, rows: _Rows, weights: Doubles) -> Doubles:
        """Return the parameters, given rows whose sets would recur without them."""
        sets_by_label, own = transposed(self.sets), (rows.own_sets, np.arange(len(weights)))

        def pull_back(gradient: Floats) -> Doubles:
            by_label, by_set = product(sets_by_label, gradient), gradient.sum(1)
            label_bias = by_label.sum(1)
            by_scale = np.einsum("ij,ij->i", by_label, rows.log_odds)
            shared = [
                by_scale.sum(),
                np.einsum("ij,ij->i", by_label, rows.softplus).sum(),
                by_set @ np.log(self.counts) + gradient[own] @ rows.count_changes,
                -label_bias @ self.base_log_odds,
                label_bias.sum(),
            ]
            label_scale = _LABEL_SCALE_UNIT * (by_scale - label_bias * self.mean_log_odds)
            return np.concatenate([shared, label_scale, label_bias, by_set])

        num_sets, num_labels = self.sets.shape
        return fit_conditional_logit(
            lambda parameters: self.left_out(parameters, rows),
            pull_back,
            rows.own_sets,
            weights,
            np.repeat([_SHARED_RIDGE, _OWN_RIDGE], [5, 2 * num_labels + num_sets]),
        )

    def unpack(self, parameters: Doubles) -> tuple[Doubles, float, Doubles, float]:
        """Return the mixture's scale, curvature and bias, and the power of a set's count."""
        num_labels = self.sets.shape[1]
        ends = np.cumsum([5, num_labels, num_labels])
        shared, label_scale, label_bias, set_bias = np.split(parameters, ends)
        scale, curvature, power, rarity, size = shared + np.array(
            [_SCALE, 0, _COUNT_POWER, _RARITY_WEIGHT, 0]
        )
        label_scale = _LABEL_SCALE_UNIT * label_scale
        by_label = (
            label_bias + size - rarity * self.base_log_odds - label_scale * self.mean_log_odds
        )
        bias = set_bias + self.sets @ by_label + power * np.log(self.counts)
        return scale + label_scale, float(curvature), bias, power

    def left_out(self, parameters: Doubles, rows: _Rows) -> Floats:
        """Return the logits `[sets, n]`, with each row left out of the counts."""
        scale, curvature, bias, power = self.unpack(parameters)
        scores = scale.astype(np.float32)[:, None] * rows.log_odds + curvature * rows.softplus
        logits = product(self.sets, scores)
        logits += bias.astype(np.float32)[:, None]
        counted = np.flatnonzero(rows.own_sets >= 0)
        changes = rows.count_changes[counted]
        recurs = np.isfinite(changes)
        logits[rows.own_sets[counted], counted] += np.where(recurs, power * changes, -1e30)
        return logits


def _likelihoods(probabilities: Doubles, truth: Flags) -> Doubles:
    return np.where(truth, probabilities, 1 - probabilities).clip(min=0)


def _best_share(by_model: Doubles, by_sets: Doubles, weights: Doubles) -> float:
    """Return the sets' share with the least log loss, which is convex in it."""
    best_share, best_loss = 0.0, np.inf
    for share in _SHARES:
        loss = -weights @ np.log(by_model + share * (by_sets - by_model) + 1e-300).sum(1)
        if not loss < best_loss - _MIN_GAIN:
            break
        best_share, best_loss = float(share), loss
    return best_share
