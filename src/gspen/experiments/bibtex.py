"""Bibtex (Katakis, Tsoumakas and Vlahavas 2008), with the paper's recipes."""

from functools import cache

import numpy as np

from gspen.experiments.comparison import QUICK_ROWS, Split, compare_models, f1_findings
from gspen.experiments.study import Findings, Study, checksum
from gspen.formats import read

_PUBLISHED = {
    "unary": "43.3 / 44.1",
    "struct": "45.8 / 46.1",
    "spen": "46.6 / 46.5",
    "gspen": "47.5 / 48.6",
    "dvn": "– / 44.7",
}


def reproduce(study: Study) -> Findings:
    """Compare the six models on the standard split."""
    training_path = study.find("bibtex", "bibtex-train.arff")
    test_path = study.find("bibtex", "bibtex-test.arff")
    labels_path = study.find("bibtex", "bibtex.xml")

    @cache
    def load_split() -> Split:
        training = read(training_path, labels=labels_path)
        test = read(test_path, labels=labels_path)
        split = Split(training.X, np.asarray(training.y), test.X, np.asarray(test.y))
        return split.head(QUICK_ROWS) if study.quick else split

    version = checksum([training_path, test_path, labels_path])
    scores = compare_models(study, "bibtex", "paper-bibtex", "f1", load_split, version)
    return f1_findings(scores, _PUBLISHED)
