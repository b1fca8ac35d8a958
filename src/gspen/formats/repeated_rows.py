"""Tables with a row for each label: rows with one id and equal features are one example."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from gspen.errors import warn
from gspen.formats.label_values import narrowed
from gspen.formats.notation import is_missing
from gspen.formats.roles import Roles
from gspen.formats.table import Cells, Field, Table

_RULE = "rows with one id and equal features are one example"
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)  # As Excel saves a long id.
# Chance gives fewer conflicts than this share of the rows, unless few rows are distinct.
_MIN_SHARE_OF_CONFLICTS, _MIN_SHARE_OF_DISTINCT = 0.05, 0.1


def merge_rows(table: Table, roles: Roles, y: np.ndarray) -> tuple[Table, np.ndarray]:
    """Return each example's first row, and the labels that any of its rows has."""
    if table.is_arff:
        return table, y
    ids = _ids(table, roles)
    lists_one_label = roles.labels.are_listed and (y == 1).sum(1).max() == 1
    if not any(ids):
        if lists_one_label:
            _warn_of_missing_ids(table, roles, y)
        return table, y
    if lists_one_label and "" in ids:
        for row, features in enumerate(_features(table, roles)):
            if not ids[row] and not any(features):
                cause = (
                    "the row has only a label; if that is the row above's, repeat its other cells"
                )
                raise table.error(cause, row)
    num_ids = len(set(filter(None, ids))) + ids.count("")
    if num_ids == table.num_rows:
        return table, y

    first_rows: dict[object, int] = {}
    keys = enumerate(zip(ids, _features(table, roles), strict=True))
    firsts = [first_rows.setdefault(key, row) if key[0] else row for row, key in keys]
    kept, examples = np.unique(firsts, return_inverse=True)
    if lists_one_label and len(kept) > num_ids:
        warn(
            f"{table.source}: {len(kept) - num_ids:,} row(s) repeat an id with other features, so "
            "they stay separate examples; to join them, leave out the column that differs"
        )
    if len(kept) == table.num_rows:
        return table, y
    warn(f"{table.source}: {_RULE}, so its {table.num_rows:,} rows give {len(kept):,}")
    merged = y[kept]
    np.fmax.at(merged, examples, y)
    return _select(table, kept.tolist()), narrowed(merged)


def drop_repeats(tables: Iterable[Table], roles: Roles) -> Iterator[Table]:
    """Yield batches with each example's first row alone."""
    import sqlite3

    num_rows = num_examples = 0
    # A temporary database remembers the rows on disk, so that memory stays flat.
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE examples (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        for table in tables:
            kept = []
            for row, key in enumerate(
                zip(_ids(table, roles), _features(table, roles), strict=True)
            ):
                digest = hashlib.blake2b(repr(key).encode(), digest_size=16).digest()
                added = seen.execute("INSERT OR IGNORE INTO examples VALUES (?)", [digest])
                if added.rowcount or not key[0]:
                    kept.append(row)
            num_rows += table.num_rows
            num_examples += len(kept)
            if kept:
                yield _select(table, kept)
    if num_examples < num_rows:
        warn(f"{table.source}: {_RULE}, so its {num_rows:,} rows give {num_examples:,}")


def _ids(table: Table, roles: Roles) -> list[str]:
    """Return each row's id, or "" where that is missing or has lost its last digits."""
    if roles.example_id is None:
        return [""] * table.num_rows
    texts = map(str.strip, table.texts(roles.example_id))
    return ["" if is_missing(text) or _ROUNDED.fullmatch(text) else text for text in texts]


def _features(table: Table, roles: Roles) -> Iterator[tuple[str, ...]]:
    fields = dict.fromkeys(feature.field for feature in roles.features)
    return zip(*(map(str.strip, table.texts(field)) for field in fields), strict=True)


def _warn_of_missing_ids(table: Table, roles: Roles, y: np.ndarray) -> None:
    """Warn of a row per label without ids. Equal features alone may be chance, so none merge."""
    features = list(_features(table, roles))
    num_distinct = len(set(features))
    num_conflicts = len(set(zip(features, y.argmax(1).tolist(), strict=True))) - num_distinct
    are_many = num_conflicts > _MIN_SHARE_OF_CONFLICTS * table.num_rows
    if are_many and num_distinct > _MIN_SHARE_OF_DISTINCT * table.num_rows:
        warn(
            f"{table.source}: every row has one label, and {num_conflicts:,} repeat another row's "
            "features with another label. They stay separate examples; if an example has a row "
            "for each of its labels, add a column named id to join them"
        )


def _select(table: Table, rows: Sequence[int]) -> Table:
    def cells(field: Field) -> Cells:
        column = table.cells(field)
        return [column[row] for row in rows]

    return replace(table, lines=[table.lines[row] for row in rows], cells=cells)
