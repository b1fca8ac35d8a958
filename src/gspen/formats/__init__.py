"""Data files to arrays and data frames. A reader finds the columns, which then get their roles."""

from gspen.formats.dataset import Dataset
from gspen.formats.reading import read, read_for_model, read_for_tagger, stream_for_model
from gspen.formats.rules import read_rules
from gspen.formats.schema import Schema
from gspen.formats.sequence_dataset import SequenceDataset

__all__ = [
    "Dataset",
    "Schema",
    "SequenceDataset",
    "read",
    "read_for_model",
    "read_for_tagger",
    "read_rules",
    "stream_for_model",
]
