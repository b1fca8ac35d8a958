"""Bookmarks (Katakis, Tsoumakas and Vlahavas 2008), with the paper's recipes."""

from functools import cache

import numpy as np

from gspen.errors import InputError
from gspen.experiments.comparison import QUICK_ROWS, Split, compare_models, f1_findings
from gspen.experiments.study import Findings, Study, checksum
from gspen.formats import read

ROWS, TRAINING_ROWS = 87_856, 60_000  # The recipe validates on the last 12,000 of the latter.

_PUBLISHED = {
    "unary": "38.4 / 37.4",
    "struct": "39.7 / 38.9",
    "spen": "40.2 / 39.2",
    "gspen": "41.2 / 40.7",
    "dvn": "– / 37.1",
}


def reproduce(study: Study) -> Findings:
    """Compare the six models, testing on the file's last rows."""
    path = study.find("bookmarks", "bookmarks.arff")
    labels_path = study.find("bookmarks", "bookmarks.xml")

    @cache
    def load_split() -> Split:
        data = read(path, labels=labels_path)
        X, y = data.X, np.asarray(data.y)
        if len(y) != ROWS and not study.quick:
            raise InputError(f"{path}: Bookmarks has {ROWS:,} rows, but this has {len(y):,}")
        cut = len(y) * TRAINING_ROWS // ROWS
        split = Split(X[:cut], y[:cut], X[cut:], y[cut:])
        return split.head(QUICK_ROWS) if study.quick else split

    version = checksum([path, labels_path])
    scores = compare_models(study, "bookmarks", "paper-bookmarks", "f1", load_split, version)
    return f1_findings(scores, _PUBLISHED)
