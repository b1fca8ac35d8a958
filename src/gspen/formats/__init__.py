"""Data files to arrays: a format's reader gives a `Table`, whose columns then get their roles."""

from gspen.formats.dataset import Dataset
from gspen.formats.reading import read, read_for_model

__all__ = ["Dataset", "read", "read_for_model"]
