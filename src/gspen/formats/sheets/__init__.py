"""The readers of tables that are stored a row at a time: CSV, TSV, xlsx, Parquet and JSON Lines."""

from gspen.formats.sheets.opening import is_binary, is_csv, is_json, open_sheet

__all__ = ["is_binary", "is_csv", "is_json", "open_sheet"]
