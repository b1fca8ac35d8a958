"""How large a label set is, given that it holds a label. The best set for F1 depends on that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_PRIOR_ROWS = 5.0  # The fit is drawn towards independence with the weight of this many examples.


@dataclass(frozen=True)
class Sizes:
    """Predicts a label's worth: the mean of 1 / (`typical` + the set's size), if the label is on.

    It is a line in what independent labels would give, plus each label's own offset.
    """

    typical: float
    largest: int
    line: Floats
    offsets: Floats
    emptiness: float  # how much more often a set is empty than independent labels would make it

    @classmethod
    def fitted(
        cls, probabilities: Floats, sets: NDArray[np.bool_], weights: Floats, *, per_label: bool
    ) -> Self:
        sizes, (rows, labels) = sets.sum(1), sets.nonzero()
        typical = float((weights @ sizes + 1) / (weights.sum() + 1))
        guess = 1 / (typical + 1 + probabilities.sum(1)[rows] - probabilities[rows, labels])
        inputs, error = np.column_stack([np.ones_like(guess), guess]), 1 / (typical + sizes[rows])
        error -= guess
        weighted = inputs.T * weights[rows]
        ridge = _PRIOR_ROWS * np.diag([1, (2 * typical) ** -2]) / 100
        line = np.linalg.solve(weighted @ inputs + ridge, weighted @ error)
        counts, totals = (
            np.bincount(labels, weights[rows] * each, sets.shape[1])
            for each in (1, error - inputs @ line)
        )
        empty = (weights @ (sizes == 0) + 0.1) / (weights @ (1 - probabilities).prod(1) + 0.1)
        offsets = per_label * totals / (counts + _PRIOR_ROWS)
        return cls(typical, int(sizes.max()), line + np.array([0, 1]), offsets, float(empty))

    def worth(self, probabilities: Floats) -> Floats:
        others = probabilities.sum(1, keepdims=True) - probabilities
        worth = self.line[0] + self.offsets + self.line[1] / (self.typical + 1 + others)
        return worth.clip(1 / (self.typical + probabilities.shape[1]), 1 / (self.typical + 1))

    def best_for_f1(
        self, probabilities: Floats, worth: Floats, allowed: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """The `allowed` labels with the highest expected F1.

        This is the General F-measure Maximizer (Dembczyński et al. 2011), with one set size for
        each label in place of a distribution.
        """
        count, rows = min(probabilities.shape[1], 2 * self.largest + 8), np.arange(len(worth))
        shares = probabilities * allowed
        top = np.argpartition(-shares, count - 1, axis=1)[:, :count]
        shares, sizes = shares[rows[:, None], top], 1 / worth[rows[:, None], top] - self.typical
        lengths = np.arange(1, count + 1)
        gains = 2 * shares[:, None] / (lengths[:, None] + sizes[:, None])  # [n, length, label]
        expected = (np.sort(gains) * np.tri(count)[:, ::-1]).sum(2)
        best = expected.argmax(1)
        ranks = np.argsort(np.argsort(-gains[rows, best], kind="stable"))
        empty = np.minimum(self.emptiness * (1 - probabilities).prod(1), 1 - shares.max(1))
        chosen = np.zeros_like(allowed)
        chosen[rows[:, None], top] = (ranks <= best[:, None]) & (shares > 0)
        return chosen & (expected[rows, best] > empty)[:, None]
