"""X as this task takes it: anything that label sets take, or no features at all."""

import numpy as np
import pandas as pd

from gspen.base.classes import check_not_a_feature, check_same_order
from gspen.base.preprocessor import RowPreprocessor
from gspen.errors import InputError
from gspen.matrices import Matrix
from gspen.runtime import Runtime


def has_features(X: object) -> bool:
    """Return whether X is more than None, or than a table with no columns."""
    return X is not None and tuple(getattr(X, "shape", ()))[1:] != (0,)


def check_rows_align(table: object, name: str, other: object, other_name: str) -> None:
    """Refuse two data frames whose indexes have the same rows in different orders."""
    if isinstance(table, pd.DataFrame | pd.Series) and isinstance(other, pd.DataFrame | pd.Series):
        check_same_order(table.index, other.index, name, f"the rows of {other_name}")


def check_no_leak(X: object, y: object) -> None:
    """Refuse a data frame of features that still has a column of y."""
    targets = y.to_frame() if isinstance(y, pd.Series) else y
    if isinstance(X, pd.DataFrame) and isinstance(targets, pd.DataFrame):
        for label, column in X.loc[:, X.columns.isin(targets.columns)].items():
            check_not_a_feature(column, targets[label], "X")


def read_features(
    preprocessor: RowPreprocessor | None,
    X: object,
    name: str,
    num_rows: int | None,
    runtime: Runtime,
) -> Matrix:
    """Return the features of X. A model without any needs `num_rows`, unless X gives them."""
    if preprocessor is not None:
        if X is None:
            raise InputError(f"{name} is None, but the model was trained on features")
        return preprocessor.transform(X, name, runtime)
    if has_features(X):
        raise InputError(f"the model was trained with no features, so {name} must be None")
    if X is None and num_rows is None:
        raise InputError("the model has no features, so it needs known: the rows to complete")
    return np.zeros((num_rows if X is None else np.shape(X)[0], 0), np.float32)  # type: ignore
