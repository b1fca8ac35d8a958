"""The combinations of classes that recur in training. Nothing of a single row is kept."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gspen.matrices import Floats, Indices
from gspen.regions import UNKNOWN
from gspen.storage.checks import check_array, check_number, check_within, require
from gspen.storage.state import Saveable, State
from gspen.targets.coding import Codes

MIN_ROWS = 2  # A combination that one row alone has would give that row away.

_MAX_KEPT = 4096
_MAX_ENTRIES = 1 << 22  # combinations × all classes
_MAX_SCORED = 32  # Each costs the base models as much as a label does.
_MIN_ROWS_TO_SCORE = 5
_MIN_SHARE_SCORED = 0.5


@dataclass(frozen=True)
class Combinations(Saveable):
    """The commonest come first.

    Attributes:
        classes: `[combinations, targets]`.
        weights: The total weight of each one's rows.
        num_rows: How many rows have each.
        num_scored: The base models score so many of the first, as the classes of a further target.
            Its last class stands for all other combinations. With 0 there is no such target.
        lone_share: The share of all distinct combinations that a single row has.
    """

    kind = "combinations"

    classes: NDArray[np.int32]
    weights: Floats
    num_rows: Indices
    num_scored: int
    lone_share: float

    @classmethod
    def find(cls, labels: Codes, weights: Floats, num_classes: Indices, *, to_score: bool) -> Self:
        """Find those that recur among the rows whose classes are all known."""
        complete = labels[(labels != UNKNOWN).all(1)]
        distinct, counts = np.unique(complete, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        limit = min(_MAX_KEPT, _MAX_ENTRIES // num_classes.sum())
        kept = order[counts[order] >= MIN_ROWS][:limit]

        scored = kept[counts[kept] >= _MIN_ROWS_TO_SCORE][:_MAX_SCORED]
        # With nested targets, the finest one's classes are the combinations already.
        are_new = len(distinct) > num_classes.max()
        are_common = counts[scored].sum() >= _MIN_SHARE_SCORED * len(complete)
        num_scored = len(scored) if to_score and are_new and are_common else 0
        lone_share = float((counts == 1).sum() / max(len(counts), 1))
        classes = distinct[kept].astype(np.int32)
        uncounted = cls(classes, np.zeros(0, np.float32), counts[kept], num_scored, lone_share)
        return uncounted.counted_in(labels, weights)

    def __len__(self) -> int:
        return len(self.classes)

    def counted_in(self, labels: Codes, weights: Floats) -> Self:
        """Return the same combinations, with their counts in these rows."""
        places = self.places_of(labels)
        totals = np.bincount(places, weights, len(self) + 1)[:-1].astype(np.float32)
        num_rows = np.bincount(places, minlength=len(self) + 1)[:-1]
        return replace(self, weights=totals, num_rows=num_rows)

    def places_of(self, labels: Codes) -> Indices:
        """Return each row's combination, or `len(self)` if it is none of these."""
        places = {row.tobytes(): place for place, row in enumerate(self.classes)}
        rows = labels.astype(np.int32)
        return np.array([places.get(row.tobytes(), len(self)) for row in rows], np.int64)

    def with_scored_target(self, labels: Codes) -> Codes:
        """Return the labels with the further target that the base models score, if there is one."""
        if not self.num_scored:
            return labels
        scored = np.minimum(self.places_of(labels), self.num_scored)
        return np.column_stack([labels, np.where((labels == UNKNOWN).any(1), UNKNOWN, scored)])

    def scored_sizes(self, num_classes: Indices) -> Indices:
        """Return the number of classes of each column of `with_scored_target`."""
        return np.append(num_classes, self.num_scored + 1) if self.num_scored else num_classes

    def get_state(self) -> State:
        return {
            "classes": self.classes,
            "weights": self.weights,
            "num_rows": self.num_rows,
            "num_scored": self.num_scored,
            "lone_share": self.lone_share,
        }

    def check(self) -> None:
        count = len(self)
        require(count <= _MAX_KEPT, f"there are {count:,} combinations")
        check_array("the combinations' weights", self.weights, np.float32, count)
        check_within("the combinations' weights", self.weights, 0)
        check_array("the combinations' rows", self.num_rows, np.int64, count)
        check_number("the number of scored combinations", self.num_scored, high=count)
        require(type(self.num_scored) is int, "the number of scored combinations is not whole")
        check_number("the share of lone combinations", self.lone_share, high=1)

    def check_fits(self, num_classes: Indices) -> None:
        """Check a file's combinations against its targets."""
        check_array("the combinations", self.classes, np.int32, len(self), len(num_classes))
        exist = ((self.classes >= 0) & (self.classes < num_classes)).all()
        require(exist, "a combination has a class that its target lacks")
        require(len(self) * num_classes.sum() <= _MAX_ENTRIES, "the combinations are too many")
