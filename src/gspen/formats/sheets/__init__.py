"""The readers of tables that are stored a row at a time: CSV, xlsx, Parquet, JSON and fastText."""

from gspen.formats.sheets.opening import (
    is_binary,
    is_csv,
    is_json,
    is_table_of_texts,
    is_workbook,
    open_sheet,
)

__all__ = ["is_binary", "is_csv", "is_json", "is_table_of_texts", "is_workbook", "open_sheet"]
