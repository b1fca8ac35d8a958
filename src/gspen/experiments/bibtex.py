"""Bibtex (Katakis, Tsoumakas and Vlahavas 2008), with the paper's recipes."""

from functools import cache

from gspen.experiments.comparison import Split, checksum, compare, f1_findings
from gspen.experiments.study import Findings, Study
from gspen.formats import read

_PUBLISHED = {
    "unary": "43.3 / 44.1",
    "struct": "45.8 / 46.1",
    "spen": "46.6 / 46.5",
    "gspen": "47.5 / 48.6",
    "dvn": "– / 44.7",
}


def reproduce(study: Study) -> Findings:
    names = "bibtex-train.arff", "bibtex-test.arff", "bibtex.xml"
    *parts, labels = (study.find("bibtex", name) for name in names)

    @cache
    def split() -> Split:
        training, test = (read(path, labels=labels) for path in parts)
        return Split(training.X, training.y, test.X, test.y).head(study)

    figures = compare(study, "bibtex", "paper-bibtex", "f1", split, checksum([*parts, labels]))
    return f1_findings(figures, _PUBLISHED)
