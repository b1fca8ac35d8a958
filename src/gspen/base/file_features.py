"""What the commands say of the features of a training table, and what they ask of its like."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gspen.formats import Schema
from gspen.formats.column_types import infer_types, second_type
from gspen.formats.dataset import Features
from gspen.formats.frames import is_frame, is_mixed, notation_of, read_frame
from gspen.formats.roles.keys import find_keys
from gspen.formats.table import ColumnType
from gspen.matrices import take

_MAX_LISTED = 6
_PLURALS = {"number": "numbers", "date": "dates", "category": "categories", "text": "texts"}


def describe_features(features: Features) -> list[str]:
    """Return a line for each type of feature, and for each column that is ignored."""
    X, ignored = features.X, features.ignored
    if is_frame(X) and (keys := find_keys(read_frame(X, "X"))):
        X, ignored = X.drop(columns=list(keys)), ignored | keys
    used = [name for name in features.feature_columns if name not in ignored]
    lines = _describe_types(X, used)
    for name, reason in ignored.items():
        lines.append(f"ignored: {name or 'the unnamed column'} ({reason})")
    return lines


def without_lone_categories(features: Features) -> Features:
    """Drop each nominal value of an ARFF file that one row alone has: a model holds its name."""
    X, names, columns = features.X, features.feature_names, set(features.feature_columns)
    indicators = [at for at, name in enumerate(names) if name not in columns]
    if not indicators or not columns or isinstance(X, list):
        return features
    counts = np.ravel((take(X, indicators, axis=1) == 1).sum(axis=0))
    kept = np.delete(np.arange(len(names)), np.compress(counts == 1, indicators))
    if not 0 < len(kept) < len(names):
        return features
    return replace(features, X=take(X, kept, axis=1), feature_names=[names[at] for at in kept])


def expected_schema(features: Features, label_names: list[str]) -> Schema:
    """Return what a model will ask of a file, once it is trained on these features."""
    X, names = features.X, features.feature_names
    if X is None:
        return Schema([], 0, label_names)
    if isinstance(X, list):
        return Schema(names, None, label_names, pictures=bool(pictures_in(X)))
    if not is_frame(X):
        return Schema(names, len(names), label_names, means=np.ravel(X.mean(0)))
    types = list(infer_types(read_frame(X, "X")).values())
    return Schema(names, len(names), label_names, types=types, notation=notation_of(X))


def has_texts_or_pictures(X: object) -> bool:
    return isinstance(X, list) or "text" in _column_types(X).values()


def pictures_in(X: object) -> list[Path]:
    """Return X if it is a list of pictures' paths, or else an empty list."""
    return X if isinstance(X, list) and isinstance(X[0], Path) else []


def abridged(names: list[str], unit: str) -> str:
    """Return the names, or the first and last few of them, and their count."""
    shown = names if len(names) <= _MAX_LISTED else [*names[:3], "...", *names[-2:]]
    return f"{', '.join(shown)} ({len(names):,} {unit if len(names) != 1 else unit[:-1]})"


def _describe_types(X: object, columns: list[str]) -> list[str]:
    if X is None:
        return ["no features"]
    if isinstance(X, list):
        return [f"{'pictures' if pictures_in(X) else 'texts'}: {columns[0]}"]
    types = _column_types(X)
    lines = [] if types else [f"features: {abridged(columns, 'columns')}"]
    for column_type, plural in _PLURALS.items():
        if names := [name for name in types if types[name] == column_type]:
            lines.append(f"{plural}: {abridged(names, 'columns')}")
    if names := _columns_read_twice(X):
        lines.append(f"codes or quantities, as the labels show: {abridged(names, 'columns')}")
    return lines


def _columns_read_twice(X: object) -> list[str]:
    if not is_frame(X):
        return []
    table = read_frame(X, "X")
    types = infer_types(table)
    return [field.name for field in types if second_type(table, field, types[field])]


def _column_types(X: object) -> dict[str, ColumnType]:
    """Return what fitting will take each column for, or nothing if X is no mixed data frame."""
    if not is_mixed(X):
        return {}
    types = infer_types(read_frame(X, "X"))
    return {field.name: column_type for field, column_type in types.items()}
