"""A sheet's columns in their roles: features, labels and an id."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

import numpy as np

from gspen.formats.dataset import NOTATION, Dataset, as_frame
from gspen.formats.images import name_images, with_pictures
from gspen.formats.labels import LabelSpec, find_labels
from gspen.formats.matrices import without_gaps
from gspen.formats.notation import MISSING, Notation
from gspen.formats.schema import Schema
from gspen.formats.sheet_labels import HEADINGS, Labelled, header_of, model_labels, own_labels
from gspen.formats.sheets import Rows, Sheet, open_sheet
from gspen.formats.table import excerpts, folded
from gspen.formats.text import TextFile
from gspen.formats.values import Values, kind_of

_INDEX_HEADINGS = ("", "Unnamed: 0", "__index_level_0__")  # What pandas calls its row numbers.


def read_sheet(
    source: TextFile, labels: LabelSpec | None, separator: str | None, pictures: bool
) -> Dataset:
    """Every column gets a role, so that none is dropped unnoticed."""
    sheet = _open(source, labels, ())
    rows = sheet.whole()
    labelled = own_labels(rows, labels, separator)
    if not (spare := _spare(rows, labelled.columns)):
        raise rows.error("there is no column of texts or other features beside the labels")
    kinds = {name: kind_of(rows, name) for name in spare if not _is_blank(rows.columns[name])}
    if not kinds:
        raise rows.error(f"every text in column {spare[0]!r} is empty")
    texts = [name for name, kind in kinds.items() if kind == "text"]
    images = [name for name in texts if pictures and name_images(rows.columns[name])]
    if len(kinds) == len(texts) == 1:
        data = _assemble(rows, rows.columns[texts[0]], texts, labelled)
        return with_pictures(data, rows.path, rows.lines) if images else data
    if images:
        raise rows.error(
            f"column {images[0]!r} names pictures, which must be the only feature; remove it or "
            "the others, or use --encoder tfidf to read it as text"
        )
    values = Values(sheet, kinds, Notation())
    frame = as_frame({name: values.column(rows, name) for name in kinds})
    frame.attrs[NOTATION] = list(values.notation)
    return _assemble(rows, frame, list(kinds), labelled)


def read_sheet_for_model(
    source: TextFile, model: Schema, labels: LabelSpec | None, separator: str | None
) -> Dataset:
    # The labels' names are no sign of the header: a cell that lists several would outvote it.
    sheet = _open(source, labels, model.names or ())
    rows = sheet.whole()
    features = _Features(sheet, rows, model, labels)
    taken = list(rows.columns.keys() - _spare(rows, features.columns))
    return features.read(rows, model_labels(rows, model, taken, labels, separator))


def stream_sheet(source: TextFile, model: Schema) -> Iterator[Dataset]:
    sheet = _open(source, None, model.names or ())
    parts = sheet.batches()
    first = next(parts)
    features = _Features(sheet, first, model, None)
    for rows in chain([first], parts):
        nothing = np.zeros((len(rows.lines), 0), np.int32)
        yield features.read(rows, Labelled(nothing, [], [], "the model"))


class _Features:
    """Where in a sheet a model's features are."""

    def __init__(self, sheet: Sheet, rows: Rows, model: Schema, labels: LabelSpec | None) -> None:
        self._model, self._header = model, header_of(rows)
        self._sources: list[tuple[str, str | None]]
        if model.names is None:
            self._sources = [(name, None) for name in self._by_position(rows, labels)]
        else:
            self._sources = list(map(self._source, model.names))
        plain = "text" if model.width is None else "number"
        pairs = zip(self._sources, model.kinds or [plain] * len(self._sources), strict=True)
        kinds = {column: kind if value is None else "text" for (column, value), kind in pairs}
        self.columns, self._values = list(kinds), Values(sheet, kinds, model.notation)

    def read(self, rows: Rows, labelled: Labelled) -> Dataset:
        model = self._model
        if model.width is None:
            data = _assemble(rows, rows.columns[self.columns[0]], self.columns, labelled)
            return with_pictures(data, rows.path, rows.lines) if model.pictures else data
        columns = [
            self._values.column(rows, name) if value is None else _holds(rows.columns[name], value)
            for name, value in self._sources
        ]
        if model.kinds and model.names:
            X = as_frame(dict(zip(model.names, columns, strict=True)))
        else:
            names = [name for name, _ in self._sources]
            X = without_gaps(np.column_stack(columns), model.usual, names, rows.error)
        return _assemble(rows, X, self.columns, labelled)

    def _source(self, name: str) -> tuple[str, str | None]:
        """A column and, for a feature such as `colour=red` of an ARFF file, the value."""
        if (column := self._header.find(name)) is not None:
            return column, None
        for at in reversed(range(len(name))):
            if name[at] == "=" and (column := self._header.find(name[:at])):
                return column, name[at + 1 :]
        role = "texts" if self._model.width is None else "features"
        raise self._header.error(
            f"there is no column {name!r} for the model's {role}; the header has "
            f"{excerpts([*self._header.positions])}"
        )

    def _by_position(self, rows: Rows, labels: LabelSpec | None) -> list[str]:
        model, header = self._model, self._header
        if model.width is None and (text := header.find("text")):
            return [text]
        if labels is None:
            own = map(header.find, model.label_names if model.labels_named else ())
            taken = [*filter(None, own), *(n for n in rows.columns if n.lower() in HEADINGS)]
        else:
            taken = find_labels(header, labels).names
        spare = _spare(rows, taken)
        if model.width is None and (len(spare) != 1 or kind_of(rows, spare[0]) != "text"):
            names = excerpts([*rows.columns])
            raise rows.error(f"cannot tell which of {names} holds the texts; name it 'text'")
        if model.width not in (None, len(spare)):
            raise rows.error(
                f"the model takes {model.width} features by position, as it has no names for "
                f"them, but the columns that are not labels give {len(spare)}"
            )
        return spare


def _open(source: TextFile, labels: LabelSpec | None, names: Sequence[str]) -> Sheet:
    asked = [labels, *labels.split(",")] if isinstance(labels, str) else labels
    given = [folded(x) for x in asked if isinstance(x, str)] if isinstance(asked, list) else []
    known = {*HEADINGS, *map(folded, names), *(name for name in given if not name.isdecimal())}
    patterns = [name for name in given if "*" in name]

    def is_known(name: str) -> bool:
        return folded(name) in known or any(fnmatchcase(folded(name), x) for x in patterns)

    return open_sheet(source, is_known)


def _holds(cells: list[str], value: str) -> np.ndarray:
    words = list(map(folded, cells))
    return np.array([np.nan if x in ("", "?") else x == folded(value) for x in words], float)


def _is_blank(cells: list[str]) -> bool:
    return all(cell.strip().lower() in MISSING for cell in cells)


def _id_column(rows: Rows, taken: Sequence[str]) -> str | None:
    return next((name for name in rows.columns if name.lower() == "id" and name not in taken), None)


def _is_index(rows: Rows, name: str) -> bool:
    return name in _INDEX_HEADINGS and all(x.strip().isdecimal() for x in rows.columns[name])


def _spare(rows: Rows, taken: Sequence[str]) -> list[str]:
    roles = {*taken, _id_column(rows, taken)}
    return [name for name in rows.columns if name not in roles and not _is_index(rows, name)]


def _assemble(rows: Rows, X: Any, features: list[str], labelled: Labelled) -> Dataset:
    used = [*features, *labelled.columns]
    ids, roles = _id_column(rows, used), set(used)
    ignored = {} if ids is None else {ids: "copied to predictions"}
    for name, cells in rows.columns.items():
        if name not in roles and name != ids:
            other = "empty" if _is_blank(cells) else "not a feature of the model"
            ignored[name] = "row numbers" if _is_index(rows, name) else other
    data = Dataset(
        X, labelled.y, labelled.names, features, None, labelled.source, features, ignored
    )
    keys = None if ids is None else list(map(str, rows.columns[ids]))
    return replace(data, rules=list(labelled.rules), ids=keys)
