"""Bookmarks (Katakis, Tsoumakas and Vlahavas 2008), with the paper's recipes."""

from functools import cache

from gspen.errors import InputError
from gspen.experiments.comparison import Split, checksum, compare, f1_findings
from gspen.experiments.study import Findings, Study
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
    path, labels = (study.find("bookmarks", name) for name in ("bookmarks.arff", "bookmarks.xml"))

    @cache
    def split() -> Split:
        data = read(path, labels=labels)
        if len(data.y) != ROWS and not study.quick:
            raise InputError(f"{path}: Bookmarks has {ROWS:,} rows, but this has {len(data.y):,}")
        cut = len(data.y) * TRAINING_ROWS // ROWS
        return Split(data.X[:cut], data.y[:cut], data.X[cut:], data.y[cut:]).head(study)

    figures = compare(study, "bookmarks", "paper-bookmarks", "f1", split, checksum([path, labels]))
    return f1_findings(figures, _PUBLISHED)
