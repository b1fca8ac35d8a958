"""The readers of tables that are stored a row at a time: CSV, xlsx, Parquet, JSON and fastText."""
