"""What `read` gives for a file of label sets, and the part that other tables share with it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """A table's X, and the columns behind it, as in a `Dataset`. X is None if it has no column."""

    X: Any
    feature_names: list[str]
    feature_columns: list[str]
    ignored: dict[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Examples with their labels, and the role that each column of the file was given.

    Attributes:
        X: [n, features] float32, CSR if the file has sparse rows; or n texts or paths; or a data
            frame, from a table or from ARFF with missing values, strings or dates.
        y: [n, labels] of 0 and 1: int32, or float32 with NaN if some label is unknown.
        label_names: One per column of y.
        feature_names: One per column of X; a nominal column gives a `name=value` per value.
        weights: [n], or None if no row has a weight.
        label_source: What said which columns are labels, such as "bibtex.xml".
        feature_columns: The file's columns that X was made from.
        ignored: The file's other columns, each with the reason.
        rules: ("implies", child, parent) for each nested label of a Mulan XML.
        ids: The cells of the `id` column, or None.
        num_merged_rows: How many rows only added labels to an earlier row's example.
    """

    X: Any
    y: np.ndarray
    label_names: list[str]
    feature_names: list[str]
    weights: np.ndarray | None = None
    label_source: str = "the model"
    feature_columns: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    rules: list[tuple[str, str, str]] = field(default_factory=list)
    ids: list[str] | None = None
    num_merged_rows: int = 0

    @property
    def features(self) -> Features:
        return Features(self.X, self.feature_names, self.feature_columns, self.ignored)

    def __repr__(self) -> str:
        if isinstance(self.X, list):
            return f"Dataset({len(self.X)} texts, {len(self.label_names)} labels)"
        examples, features = self.X.shape
        return f"Dataset({examples} examples, {features} features, {len(self.label_names)} labels)"
