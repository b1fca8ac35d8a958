"""From data files to X and y.

`detection` finds the format, and `reading` opens its reader. A table then takes the same
four steps, whatever its format:

1. A reader gives a `Table`, whose cells keep the types that the format stores: `sheets` for CSV,
   xlsx, Parquet and JSON Lines, `arff`, and `frames` for a data frame.
2. `roles` says which columns are the labels, the id and the features, and which are ignored.
3. `column_types` says whether a feature holds numbers, dates, categories or texts.
4. `feature_values` and `label_values` build X and y. `conversion` reads numbers and dates.

LIBSVM, `.npz` and files of tokens have no columns to choose from, and go straight to a data set.
"""

from gspen.formats.data_file import DataFile
from gspen.formats.dataset import Dataset
from gspen.formats.reading import (
    open_tokens,
    read,
    read_for_model,
    read_for_tagger,
    stream_for_model,
)
from gspen.formats.rules import read_rules
from gspen.formats.schema import GraphSchema, Schema
from gspen.formats.sequence_dataset import SequenceDataset

__all__ = [
    "DataFile",
    "Dataset",
    "GraphSchema",
    "Schema",
    "SequenceDataset",
    "open_tokens",
    "read",
    "read_for_model",
    "read_for_tagger",
    "read_rules",
    "stream_for_model",
]
