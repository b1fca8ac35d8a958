"""Files of named columns, a row at a time: CSV, TSV, xlsx, Parquet and JSON Lines."""

from gspen.formats.sheets.opening import is_binary, is_csv, is_json, open_sheet
from gspen.formats.sheets.sheet import Rows, Sheet

__all__ = ["Rows", "Sheet", "is_binary", "is_csv", "is_json", "open_sheet"]
