"""Data files to arrays. A table's reader gives a `Table`, whose columns then get their roles."""

from gspen.formats.dataset import Dataset
from gspen.formats.reading import read, read_for_model, read_for_tagger
from gspen.formats.rules import read_rules
from gspen.formats.sequence_dataset import SequenceDataset
from gspen.formats.text_table import read_texts_for_model

__all__ = [
    "Dataset",
    "SequenceDataset",
    "read",
    "read_for_model",
    "read_for_tagger",
    "read_rules",
    "read_texts_for_model",
]
