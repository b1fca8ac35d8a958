"""Which columns of a table hold its labels."""

import math
from collections.abc import Collection
from dataclasses import replace

from gspen.errors import InputError
from gspen.formats.label_cells import holds_names
from gspen.formats.label_syntax import parse_flag
from gspen.formats.labels import (
    LABEL_HEADINGS,
    LABELS_OPTION,
    LabelColumns,
    LabelSpec,
    check_not_empty,
    declared_labels,
    requested_labels,
)
from gspen.formats.roles.keys import free_fields
from gspen.formats.schema import Schema
from gspen.formats.table import Field, Table, excerpts


def training_labels(table: Table, spec: LabelSpec | None) -> LabelColumns:
    """Return the label columns of a training file."""
    labels = _named_labels(table, spec, taken=()) or _by_other_heading(table, table.names)
    if labels is None:
        raise _no_labels_error(table)
    check_not_empty(table, labels)
    _check_present(table, labels, taken=())
    return _listed_in(labels.names) if _are_listed(table, labels.names, ()) else labels


def reserved_for_labels(table: Table, schema: Schema, spec: LabelSpec | None) -> set[str]:
    """Return the columns that a model must not take as features, if those go by position."""
    if schema.feature_names is not None:
        return set()
    named = requested_labels(table, spec) if spec is not None else declared_labels(table)
    reserved = set(named.names if named else ())
    if spec is None:
        reserved.update(_label_headings(table))
    if schema.labels_are_named:  # Otherwise they are numbers, and a feature may be named "1".
        reserved.update(field.name for field in map(table.find, schema.label_names) if field)
    return reserved


def model_labels(
    table: Table, schema: Schema, spec: LabelSpec | None, features: Collection[str]
) -> LabelColumns:
    """Return the columns of the model's labels, and then those of the file's other labels."""
    free = [field.name for field in free_fields(table, features)]
    named = _named_labels(table, spec, features)
    if named and table.is_arff:  # An XML file or a count may date from other attributes.
        named = replace(named, names=[name for name in named.names if name in free])
    if named:
        _check_present(table, named, features)
    fields = {label: table.find(label) for label in schema.label_names}
    columns = {label: x.name for label, x in fields.items() if x and x.name not in features}
    matched = list(columns.values())

    is_own_column = named and len(named.names) == 1 and named.names == matched
    if named and not is_own_column and _are_listed(table, named.names, schema.label_names):
        return _listed_in(named.names)
    if named and not schema.labels_are_named:
        if len(named.names) != len(fields):
            raise table.error(
                f"the model takes {len(fields)} labels by position, as it has no names for them, "
                f"but the file declares {len(named.names)}"
            )
        return named
    if len(matched) == len(fields):
        others = [name for name in named.names if name not in matched] if named else []
        return LabelColumns([*matched, *others], "the model")
    if named or matched or table.is_arff:
        absent = next(label for label in schema.label_names if label not in columns)
        raise table.error(f"there is no column for label {absent!r} of the model")
    if labels_by_heading := _by_other_heading(table, free):
        return _listed_in(labels_by_heading.names)
    if len(free) > 1 and all(map(str.isdecimal, free)):  # The table has no header.
        known = set(schema.label_names)
        free = [name for name in free if known.intersection(table.texts(table.by_name[name]))]
        if len(free) != 1:
            raise table.error(f"give the numbers of the labels' columns with {LABELS_OPTION}")
    # Training may have been told other headings.
    are_numbered = len({name.rstrip("0123456789") for name in free}) == 1
    if are_numbered and _are_listed(table, free, schema.label_names):
        return _listed_in(free, is_guess=True)
    raise no_model_labels_error(table)


def has_labels(table: Table, schema: Schema, features: Collection[str]) -> bool:
    """Return whether `evaluate` would find columns of labels in the table."""
    try:
        model_labels(table, schema, None, features)
    except InputError:
        return False
    return True


def no_model_labels_error(table: Table) -> InputError:
    """Return the error for a table that has a trained model's features, but not its labels."""
    return table.error(
        "there is no column named labels or tags, or as one of the model's labels; the header has "
        f"{excerpts(table.names)}. Add the labels, or name their columns with {LABELS_OPTION}. "
        "Only predict without --known needs none"
    )


def _no_labels_error(table: Table) -> InputError:
    """Return the error for a training file in which nothing says where the labels are."""
    if table.is_arff:
        return table.error(
            f"cannot tell which columns are labels. Give them with {LABELS_OPTION} as names, "
            "numbers such as 1-6, a pattern such as 'TAG_*' or a Mulan XML file, or put MEKA's "
            "'-C n' in the relation name. For attributes that each hold a class, give --targets"
        )
    candidates = [field.name for field in table.fields if _holds_flags(table, field)]
    hint = f", perhaps {excerpts(candidates)}" if len(candidates) > 1 else ""
    return table.error(
        f"the header has no column named labels or tags, only {excerpts(table.names)}; name the "
        f"labels' columns with {LABELS_OPTION}{hint}. If that row is no header, also give "
        f"--no-header. {_hint_of_other_tasks(table)}"
    )


def _hint_of_other_tasks(table: Table) -> str:
    if table.find("source") and table.find("target"):
        return "If these are a graph's edges, give its nodes first, and this file with --edges"
    return "For columns that each hold a class, give --targets instead"


def _named_labels(
    table: Table, spec: LabelSpec | None, taken: Collection[str]
) -> LabelColumns | None:
    """Return the columns that the option names, or else a heading, an XML file or MEKA's `-C`."""
    if spec is not None:
        return requested_labels(table, spec)
    headings = [name for name in _label_headings(table) if name not in taken]
    if len(headings) > 1:
        raise table.error(
            f"any of {excerpts(headings)} could hold the labels; choose with {LABELS_OPTION}"
        )
    return LabelColumns(headings, "the header") if headings else declared_labels(table)


def _label_headings(table: Table) -> list[str]:
    """Return the columns named `labels` or `tags`. In ARFF, such an attribute counts a word."""
    return [] if table.is_arff else [name for name in table.names if name.lower() in LABEL_HEADINGS]


def _by_other_heading(table: Table, names: list[str]) -> LabelColumns | None:
    """Return the column `label`, or spaCy's `cats`, for a table that names its labels no better.

    Beside `label_text` or `label2`, `label` is not chosen: the other would give the answer away.
    """
    chosen = [name for name in names if "label" in name.lower()]
    if not chosen and "cats" in names:
        are_objects = any(text.startswith("{") for text in table.texts(table.by_name["cats"]))
        chosen = ["cats"] if are_objects else []
    if table.is_arff or len(chosen) != 1 or chosen[0].lower() not in ("label", "cats"):
        return None
    return LabelColumns(chosen, "the header")


def _are_listed(table: Table, names: list[str], known: Collection[str]) -> bool:
    if table.is_arff:
        return False
    return len(names) == 1 or holds_names(table, [table.by_name[name] for name in names], known)


def _listed_in(names: list[str], *, is_guess: bool = False) -> LabelColumns:
    source = f"column {names[0]!r}" + (f" to {names[-1]!r}" if len(names) > 1 else "")
    return LabelColumns(names, source, are_listed=True, is_guess=is_guess)


def _check_present(table: Table, labels: LabelColumns, taken: Collection[str]) -> None:
    absent = [name for name in labels.names if name not in table.by_name or name in taken]
    if absent:
        others = f" (nor for {len(absent) - 1} more)" if len(absent) > 1 else ""
        raise table.error(f"there is no column for label {absent[0]!r} of {labels.source}{others}")


def _holds_flags(table: Table, field: Field) -> bool:
    flags = set(map(parse_flag, set(table.texts(field))))
    return {0, 1} <= flags and math.inf not in flags
