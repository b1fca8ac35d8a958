"""What a trained model asks of a file."""

from dataclasses import dataclass, field

import numpy as np

from gspen.formats.notation import Notation
from gspen.formats.table import ColumnType


@dataclass(frozen=True, eq=False)
class Schema:
    """A model's features and labels. Training fixed them, so no file can change their meaning.

    Attributes:
        feature_names: The features' names, or None if they go by position.
        num_features: How many there are, or None for one column of texts or pictures.
        label_names: The model's labels.
        labels_are_named: False if those are mere numbers, which a file's labels stand in for.
        types: Each feature's type, or None if X is a matrix of numbers.
        means: What stands in for each feature's missing values, if X is such a matrix.
        notation: How the training file wrote numbers and dates.
        pictures: Whether the one column names pictures.
    """

    feature_names: list[str] | None
    num_features: int | None
    label_names: list[str]
    labels_are_named: bool = True
    types: list[ColumnType] | None = None
    means: np.ndarray | None = None
    notation: Notation = field(default_factory=Notation)
    pictures: bool = False

    @property
    def takes_list(self) -> bool:
        """Whether X is a list of texts or pictures."""
        return self.num_features is None

    @property
    def takes_plain_texts(self) -> bool:
        """Whether a file with a text per line can give X."""
        return self.takes_list and not self.pictures and self.feature_names in (None, [], ["text"])


@dataclass(frozen=True, eq=False)
class GraphSchema:
    """The features of a model's nodes and edges. None stands for no features."""

    nodes: Schema | None
    edges: Schema | None
