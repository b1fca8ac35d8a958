"""The label set with the highest expected F1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gspen.kernels import f_measure
from gspen.matrices import Doubles, Flags, Indices
from gspen.storage.checks import check_array, check_number, require
from gspen.storage.state import Saveable, State

_PRIOR_ROWS = 5.0  # The fit is drawn towards independence with the weight of this many examples.


@dataclass(frozen=True)
class ExpectedF1Decoder(Saveable):
    """The General F-measure Maximizer (Dembczyński et al. 2011), with one set size for each label.

    What a label adds to F1 depends on the size of the true set, given that the set holds it. So
    the decoder predicts each label's *inverse size*: the mean of 1 / (`mean_size` + that size). It
    is a line in what independent labels would give, plus the label's own offset.
    """

    kind = "expected-f1"

    mean_size: float
    max_size: int
    line: Doubles  # the intercept and the slope
    offsets: Doubles
    empty_ratio: float  # how much more often a set is empty than independent labels would make it

    @classmethod
    def fit(cls, probabilities: Doubles, sets: Flags, weights: Doubles) -> Self:
        """Fit it to out-of-fold probabilities and the true sets."""
        sizes, (rows, labels) = sets.sum(1), sets.nonzero()
        mean_size = float((weights @ sizes + 1) / (weights.sum() + 1))
        independent = 1 / (mean_size + 1 + probabilities.sum(1)[rows] - probabilities[rows, labels])
        errors = 1 / (mean_size + sizes[rows]) - independent

        inputs = np.column_stack([np.ones_like(independent), independent])
        weighted = inputs.T * weights[rows]
        ridge = _PRIOR_ROWS * np.diag([1, (2 * mean_size) ** -2]) / 100
        correction = np.linalg.solve(weighted @ inputs + ridge, weighted @ errors)
        counts = np.bincount(labels, weights[rows], sets.shape[1])
        residuals = np.bincount(labels, weights[rows] * (errors - inputs @ correction), len(counts))
        offsets = residuals / (counts + _PRIOR_ROWS)

        seen_empty, expected_empty = weights @ (sizes == 0), weights @ (1 - probabilities).prod(1)
        empty_ratio = float((seen_empty + 0.1) / (expected_empty + 0.1))
        return cls(mean_size, int(sizes.max()), correction + np.array([0, 1]), offsets, empty_ratio)

    def inverse_sizes(self, probabilities: Doubles) -> Doubles:
        """Return each label's inverse size, `[n, labels]`."""
        others = probabilities.sum(1, keepdims=True) - probabilities
        inverses = self.line[0] + self.offsets + self.line[1] / (self.mean_size + 1 + others)
        return inverses.clip(
            1 / (self.mean_size + probabilities.shape[1]), 1 / (self.mean_size + 1)
        )

    def decode(self, probabilities: Doubles, inverse_sizes: Doubles, allowed: Flags) -> Flags:
        """Return the set of `allowed` labels with the highest expected F1."""
        chances, sizes = probabilities * allowed, 1 / inverse_sizes - self.mean_size
        likeliest = (-chances).argsort(1)[:, : 2 * self.max_size + 8].copy()
        chosen = np.zeros(chances.shape, bool)
        chances, sizes = np.ascontiguousarray(chances), np.ascontiguousarray(sizes)
        expected_f1 = f_measure.best_sets(chances, sizes, likeliest, chosen)
        return chosen & (expected_f1 > self._f1_of_empty(probabilities, chances.max(1)))[:, None]

    def decode_legal(
        self,
        probabilities: Doubles,
        inverse_sizes: Doubles,
        start: Flags,
        best_legal: Callable[[Doubles, Indices], Flags],
        may_be_empty: Flags,
    ) -> Flags:
        """Return legal sets of high expected F1, by Dinkelbach's method for ratios.

        Each step takes the best legal set under a linear model of F1 at the last one. It ends at
        the best of all if the labels' set sizes are equal, and they differ little.

        Args:
            probabilities: `[n, labels]`.
            inverse_sizes: Likewise.
            start: The sets to start from, which need not be legal.
            best_legal: Given the labels' gains in some rows, and those rows' numbers, it returns
                the legal sets that gain most.
            may_be_empty: Whether the empty set is legal in each row.
        """
        all_sizes = 1 / inverse_sizes - self.mean_size
        best, best_f1 = np.zeros_like(start), np.full(len(start), -np.inf)
        rows, chosen = np.arange(len(start)), start
        while len(rows):
            chances, sizes = probabilities[rows], all_sizes[rows]
            totals = chosen.sum(1, keepdims=True) + sizes
            cost_of_a_label = (2 * chances * chosen / totals**2).sum(1, keepdims=True)
            chosen = best_legal(2 * chances / totals - cost_of_a_label, rows)
            f1 = (2 * chances * chosen / (chosen.sum(1, keepdims=True) + sizes)).sum(1)
            has_gained = f1 > best_f1[rows]
            rows, chosen = rows[has_gained], chosen[has_gained]
            best[rows], best_f1[rows] = chosen, f1[has_gained]
        empty_f1 = self._f1_of_empty(probabilities, probabilities.max(1))
        return best & ~(may_be_empty & (best_f1 <= empty_f1))[:, None]

    def _f1_of_empty(self, probabilities: Doubles, highest: Doubles) -> Doubles:
        """The empty set has an F1 of 1 if the truth is empty, and 0 otherwise."""
        return np.minimum(self.empty_ratio * (1 - probabilities).prod(1), 1 - highest)

    def get_state(self) -> State:
        return {
            "mean_size": self.mean_size,
            "max_size": self.max_size,
            "line": self.line,
            "offsets": self.offsets,
            "empty_ratio": self.empty_ratio,
        }

    def check(self) -> None:
        check_array("the sizes' line", self.line, np.float64, 2)
        check_array("the sizes' offsets", self.offsets, np.float64, None)
        labels = len(self.offsets)
        check_number("the mean size of a set", self.mean_size, 1e-30, labels + 1)
        check_number("the chance of an empty set", self.empty_ratio)
        is_size = type(self.max_size) is int and 0 <= self.max_size <= labels
        require(is_size, f"the largest set has {self.max_size!r:.40} of {labels} labels")
