"""What a trained model asks of a file."""

from dataclasses import dataclass, field

import numpy as np

from gspen.formats.notation import Notation


@dataclass(frozen=True, eq=False)
class Schema:
    """All of it was decided in training, so no file or part of one can change a column's meaning.

    Attributes:
        names: the features, or None if they go by position.
        width: how many features; None for one column of texts or pictures.
        label_names: the model's labels.
        labels_named: False if those are mere numbers, which a file's own labels stand in for.
        kinds: "number", "date" or "text" for each feature; None if X is a matrix of numbers.
        usual: each feature's stand-in for a missing value, if X is such a matrix.
        notation: how the training file wrote numbers and dates.
        pictures: whether the one column names pictures.
    """

    names: list[str] | None
    width: int | None
    label_names: list[str]
    labels_named: bool = True
    kinds: list[str] | None = None
    usual: np.ndarray | None = None
    notation: Notation = field(default_factory=Notation)
    pictures: bool = False
