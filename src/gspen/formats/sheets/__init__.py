"""The readers of tables that are stored a row at a time: CSV, xlsx, Parquet, JSON and fastText."""

from gspen.formats.sheets.opening import (
    check_table_options,
    is_binary,
    is_csv,
    is_json,
    is_table_of_texts,
    open_sheet,
)

__all__ = [
    "check_table_options",
    "is_binary",
    "is_csv",
    "is_json",
    "is_table_of_texts",
    "open_sheet",
]
