"""A CSV file with a column of texts, a column of labels, and perhaps one of ids."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gspen.formats.dataset import Dataset
from gspen.formats.delimited import Record, records
from gspen.formats.images import name_images, unlisted_pictures, with_pictures
from gspen.formats.label_cells import label_sets
from gspen.formats.labels import LabelSpec, find_labels
from gspen.formats.table import Column, Table, located_error, parse_number
from gspen.formats.text import read_text

_SUFFIX = re.compile(r"\.[ct]sv(\.(gz|bz2|xz))?$", re.IGNORECASE)
_LABEL_HEADINGS = ("labels", "tags")
_INDEX_HEADINGS = ("", "Unnamed: 0")  # What pandas calls its row numbers.
_FIGURE = re.compile(r"[-+($€£\s]*\d[-\d.,:/\s]*[%)$€£]?")
_OPTION = "labels= (--labels on the command line)"
_ONLY_TEXTS = "a CSV gives one column of texts, and other features are read only from ARFF"


def is_csv(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name))


def read_texts(
    path: Path, labels: LabelSpec | None, separator: str | None, pictures: bool = True
) -> Dataset:
    """Every column must have a role, so that none is dropped unnoticed."""
    table, cells = _read_columns(path, labelled=True)
    column = _label_column(table, labels)
    if column is None:
        raise _no_labels(table)
    others = _spare(cells, column)
    if not others:
        raise table.error(f"there is no column of texts beside the labels in {column!r}")
    if len(others) > 1:
        raise table.error(
            f"{len(others)} columns could be features ({_some(others)}), but {_ONLY_TEXTS}"
        )
    _check_texts(table, others[0], cells[others[0]])
    sets = label_sets(table, cells[column], separator)
    if not any(sets):
        raise table.error(f"column {column!r} names no label at all")
    data = _assemble(cells, others[0], column, sets, [])
    return with_pictures(data, path, table.lines) if pictures and name_images(data.X) else data


def read_texts_for_model(
    path: Path,
    *,
    text_column: str | None,
    label_names: list[str],
    labelled: bool,
    labels: LabelSpec | None = None,
    separator: str | None = None,
    pictures: bool = False,
) -> Dataset:
    """If `labelled`, y has the model's labels and then the file's others; if not, no columns."""
    if pictures and not is_csv(path):
        if labelled:
            raise located_error(path, None, "pictures and their labels are listed in a CSV file")
        return unlisted_pictures(path)
    if not is_csv(path):
        raise located_error(path, None, "the model takes texts, which are read from .csv or .tsv")
    table, cells = _read_columns(path, labelled=labelled)
    text = _text_column(table, cells, text_column, labels)
    if not labelled:
        data = _assemble(cells, text, None, [[] for _ in table.lines], [])
        return with_pictures(data, path, table.lines) if pictures else data
    column, spare = _label_column(table, labels, text), _spare(cells, text)
    if column is None and len(spare) != 1:
        raise _no_labels(table)
    sets = label_sets(table, cells[spare[0] if column is None else column], separator, label_names)
    if column is None:
        # Training may have been told another heading, but the model's own labels give it away.
        if set(label_names).isdisjoint(name for names in sets for name in names):
            raise _no_labels(table)
        column = spare[0]
    data = _assemble(cells, text, column, sets, label_names)
    return with_pictures(data, path, table.lines) if pictures else data


def _read_columns(path: Path, *, labelled: bool) -> tuple[Table, dict[str, list[str]]]:
    """The headings and lines, and each column's cells."""
    found = list(records(path, read_text(path), _names_labels))
    start = next((at for at, record in enumerate(found) if not _is_empty(record)), None)
    if start is None:
        raise located_error(path, None, "the file is empty")
    header, *rows = found[start:]
    while rows and not rows[-1].cells:
        rows.pop()
    width = len(header.cells)
    # In a file of one column, a blank line is how a spreadsheet writes an empty text.
    rows = [row for row in rows if width == 1 or len(row.cells) > 1 or not _is_empty(row)]
    if labelled and (empty := [row.line for row in rows if _is_empty(row)]):
        message = f"{path}: skipped {len(empty)} empty row(s), the first on line {empty[0]}"
        warnings.warn(message, stacklevel=4)
        rows = [row for row in rows if not _is_empty(row)]
    if not rows:
        raise located_error(path, header.line, "no row follows the header")
    for line, row in rows:
        if row and len(row) != width:
            hint = "; put quotes around a cell that holds the delimiter" * (len(row) > width)
            cause = f"the row has {len(row)} cell(s), but the header on line {header.line} has"
            raise located_error(path, line, f"{cause} {width}{hint}")
    columns = zip(*(row.cells or [""] for row in rows), strict=True)
    named = [(name.strip(), list(cells)) for name, cells in zip(header.cells, columns, strict=True)]
    named = [(name, cells) for name, cells in named if name or any(map(str.strip, cells))]
    name, count = Counter(name for name, _ in named).most_common(1)[0]
    if count > 1:
        cause = f"are named {name!r}" if name else "have no name; the header must be the first row"
        raise located_error(path, header.line, f"{count} columns {cause}")
    headings = [Column(name, "string") for name, _ in named]
    return Table(path, headings, np.empty((len(rows), 0)), [row.line for row in rows]), dict(named)


def _is_empty(record: Record) -> bool:
    return not any(map(str.strip, record.cells))


def _names_labels(headings: list[str]) -> bool:
    return len(headings) > 1 and any(name.lower() in _LABEL_HEADINGS for name in headings)


def _label_column(table: Table, spec: LabelSpec | None, text: str | None = None) -> str | None:
    if spec is None:
        names = [n for n in table.positions if n.lower() in _LABEL_HEADINGS and n != text]
        if len(names) > 1:
            raise table.error(f"any of {_some(names)} could hold the labels; choose with {_OPTION}")
        return next(iter(names), None)
    names = find_labels(table, spec).names
    if len(names) > 1:
        raise table.error(
            f"labels names {len(names)} columns, but a CSV lists each row's labels in one cell; "
            "a column per label is read only from ARFF"
        )
    if names[0] not in table.positions or names[0] == text:
        raise table.error(f"there is no column of labels named {names[0]!r}")
    return names[0]


def _text_column(
    table: Table, cells: dict[str, list[str]], wanted: str | None, labels: LabelSpec | None
) -> str:
    if wanted in cells:
        return wanted
    if same := [name for name in cells if name.lower() == (wanted or "text").lower()]:
        return same[0]
    if wanted is not None:
        raise table.error(
            f"there is no column {wanted!r} for the model's texts; the header has {_some([*cells])}"
        )
    others = _spare(cells, _label_column(table, labels))
    if len(others) != 1:
        raise table.error(f"cannot tell which of {_some([*cells])} holds the texts; name it 'text'")
    _check_texts(table, others[0], cells[others[0]])
    return others[0]


def _id_column(cells: dict[str, list[str]], *taken: str | None) -> str | None:
    return next((name for name in cells if name.lower() == "id" and name not in taken), None)


def _is_index(name: str, cells: list[str]) -> bool:
    return name in _INDEX_HEADINGS and all(cell.isdecimal() for cell in cells)


def _spare(cells: dict[str, list[str]], taken: str | None) -> list[str]:
    roles = (taken, _id_column(cells, taken))
    return [name for name in cells if name not in roles and not _is_index(name, cells[name])]


def _check_texts(table: Table, name: str, cells: list[str]) -> None:
    filled = [cell for cell in map(str.strip, cells) if cell]
    if not filled:
        raise table.error(f"every text in column {name!r} is empty")
    figures = sum(parse_number(x) is not None or bool(_FIGURE.fullmatch(x[:80])) for x in filled)
    if 2 * figures > len(filled):
        raise table.error(f"column {name!r} holds numbers, but {_ONLY_TEXTS}")


def _no_labels(table: Table) -> Exception:
    return table.error(
        f"the first row has no column named labels or tags, only {_some([*table.positions])}; "
        f"name the one that lists each row's labels with {_OPTION}"
    )


def _assemble(
    cells: dict[str, list[str]],
    text: str,
    labels: str | None,
    sets: list[list[str]],
    known: list[str],
) -> Dataset:
    names = [*known, *sorted({name for row in sets for name in row}.difference(known))]
    columns = {name: column for column, name in enumerate(names)}
    y = np.zeros((len(sets), len(names)), np.int32)
    for row, chosen in enumerate(sets):
        y[row, [columns[name] for name in chosen]] = 1
    ids = _id_column(cells, text, labels)
    ignored = {
        name: "row numbers" if _is_index(name, column) else "not a feature of the model"
        for name, column in cells.items()
        if name not in (text, labels, ids)
    }
    return Dataset(
        X=cells[text],
        y=y,
        label_names=names,
        feature_names=[text],
        weights=None,
        label_source="the model" if labels is None else f"column {labels!r}",
        feature_columns=[text],
        ignored=ignored if ids is None else {ids: "copied to predictions", **ignored},
        ids=None if ids is None else cells[ids],
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join([*(repr(name[:24]) for name in names[:4]), *["..."] * (len(names) > 4)])
