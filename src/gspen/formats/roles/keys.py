"""The columns that identify a row, and say nothing about it: the id, and pandas' row numbers."""

from collections.abc import Collection

from gspen.formats.table import Field, Table

_INDEX_HEADINGS = ("", "Unnamed: 0", "__index_level_0__")


def is_id_name(name: str) -> bool:
    return name.lower() == "id"


def find_id(table: Table, taken: Collection[str]) -> Field | None:
    """Return the first column named `id` that is not `taken` by another role."""
    fields = (field for field in table.fields if is_id_name(field.name))
    return next((field for field in fields if field.name not in taken), None)


def is_row_numbers(table: Table, field: Field) -> bool:
    """Return whether the column is the index that pandas saves with a data frame."""
    if field.name not in _INDEX_HEADINGS:
        return False
    return all(text.strip().isdecimal() for text in table.texts(field))


def free_fields(table: Table, taken: Collection[str]) -> list[Field]:
    """Return the columns that are neither `taken` by another role, nor the id or row numbers."""
    id_field = find_id(table, taken)
    return [
        field
        for field in table.fields
        if field.name not in taken and field is not id_field and not is_row_numbers(table, field)
    ]
