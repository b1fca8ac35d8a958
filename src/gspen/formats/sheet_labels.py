"""A sheet's labels: a column for each, or one column that lists them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gspen.formats.label_cells import label_sets
from gspen.formats.labels import Labels, LabelSpec, declared_labels, find_labels
from gspen.formats.limits import check_labels
from gspen.formats.mulan import Rule
from gspen.formats.notation import MISSING, TRUTHS
from gspen.formats.schema import Schema
from gspen.formats.sheets import Rows
from gspen.formats.table import Column, Table, excerpts

HEADINGS = ("labels", "tags")
_OPTION = "labels= (--labels on the command line)"
_FLAGS = TRUTHS | {"t": 1.0, "f": 0.0, "1": 1.0, "0": 0.0}
_FLAGS |= {f"{bit}{mark}{zeros}": bit for bit in (0, 1) for mark in ".," for zeros in ("0", "00")}


class Labelled(NamedTuple):
    y: np.ndarray
    names: list[str]
    columns: list[str]
    source: str
    rules: tuple[Rule, ...] = ()


def header_of(rows: Rows) -> Table:
    columns = [Column(name, "string") for name in rows.columns]
    return Table(rows.path, columns, np.empty((0, 0)), rows.lines)


def own_labels(rows: Rows, spec: LabelSpec | None, separator: str | None) -> Labelled:
    table = header_of(rows)
    if (found := _label_columns(table, spec, ())) is None:
        raise _no_labels(rows)
    if len(found.names) > 1:
        return _flagged(rows, found, found.names, separator)
    if not (labelled := _listed(rows, found.names[0], separator, [])).names:
        raise rows.error(f"column {found.names[0]!r} names no label at all")
    return labelled


def model_labels(
    rows: Rows,
    model: Schema,
    taken: Sequence[str],
    spec: LabelSpec | None,
    separator: str | None,
) -> Labelled:
    """The model's labels, then the file's others. `taken` are the columns with another role."""
    table, known = header_of(rows), model.label_names
    found = _label_columns(table, spec, taken)
    spare = [name for name in rows.columns if name not in taken]
    own = [column for column in map(table.find, known) if column is not None and column in spare]
    if found and len(found.names) == 1 and found.names != own:
        return _listed(rows, found.names[0], separator, known)
    if len(own) == len(known):
        others = [name for name in found.names if name not in own] if found else []
        return _flagged(rows, Labels([*own, *others], "the model"), [*known, *others], separator)
    if found and not model.labels_named and len(found.names) == len(known):
        return _flagged(rows, found, known, separator)
    if found or own:
        absent = next(name for name in known if table.find(name) not in own)
        raise rows.error(f"there is no column for label {absent!r} of the model")
    # Training may have been told another heading, but the model's own labels give it away.
    if len(spare) == 1:
        labelled = _listed(rows, spare[0], separator, known)
        if labelled.y[:, : len(known)].any():
            return labelled
    raise _no_labels(rows)


def _label_columns(table: Table, spec: LabelSpec | None, taken: Sequence[str]) -> Labels | None:
    if spec is None:
        names = [n for n in table.positions if n.lower() in HEADINGS and n not in taken]
        if len(names) > 1:
            raise table.error(
                f"any of {excerpts(names)} could hold the labels; choose with {_OPTION}"
            )
        found = Labels(names, "the header") if names else declared_labels(table)
    else:
        found = find_labels(table, spec)
    for name in found.names if found else ():
        if name not in table.positions or name in taken:
            raise table.error(f"there is no column of labels named {name!r}")
    return found


def _listed(rows: Rows, column: str, separator: str | None, known: list[str]) -> Labelled:
    sets = label_sets(header_of(rows), rows.columns[column], separator, known)
    names = [*known, *sorted({name for row in sets for name in row}.difference(known))]
    check_labels(rows.path, len(sets), len(names))
    places = {name: place for place, name in enumerate(names)}
    y = np.zeros((len(sets), len(names)), np.int32)
    for row, chosen in enumerate(sets):
        y[row, [places[name] for name in chosen]] = 1
    return Labelled(y, names, [column], f"column {column!r}")


def _flagged(rows: Rows, found: Labels, names: list[str], separator: str | None) -> Labelled:
    if separator is not None:
        raise rows.error("a separator is for one column that lists labels, but each has its own")
    y = np.empty((len(rows.lines), len(names)), np.float32)
    for at, name in enumerate(found.names):
        cells = rows.columns[name]
        meanings = {cell: _flag(cell) for cell in set(cells)}
        y[:, at] = [meanings[cell] for cell in cells]
        if np.isinf(y[:, at]).any():
            row = int(np.isinf(y[:, at]).argmax())
            raise rows.error(
                f"label {name!r} holds {cells[row][:40]!r}; a label must be 0 or 1, no or yes, "
                "false or true, or empty if unknown",
                row,
            )
    if not (unknown := np.isnan(y)).any():
        return Labelled(y.astype(np.int32), names, found.names, found.source, found.rules)
    if (y == 1).any() and not (y == 0).any():
        raise rows.error(
            "no label is ever off, so an empty cell may mean off or unknown; write 0 for off",
            int(unknown.any(1).argmax()),
        )
    return Labelled(y, names, found.names, found.source, found.rules)


def _flag(cell: str) -> float:
    word = cell.strip().lower()
    return math.nan if word in MISSING else _FLAGS.get(word, math.inf)


def _no_labels(rows: Rows) -> Exception:
    flags = [
        name
        for name, cells in rows.columns.items()
        if {0, 1} <= (found := set(map(_flag, set(cells)))) and math.inf not in found
    ]
    return rows.error(
        f"the header has no column named labels or tags, only {excerpts([*rows.columns])}; name "
        f"the labels' columns with {_OPTION}" + f", perhaps {excerpts(flags)}" * (len(flags) > 1)
    )
