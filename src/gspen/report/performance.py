"""How well a model does on the data: by stage, by label, and in its calibration."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gspen.base.bootstrap import paired_interval, ratio
from gspen.base.pipeline import StageSummary
from gspen.matrices import Flags, Indices
from gspen.report import plots

_MIN_LABELS_PLOTTED = 13
_CALIBRATION_BINS = 10


class Ratio(NamedTuple):
    """A metric's terms for each example. The metric is the ratio of their sums."""

    numerators: np.ndarray
    denominators: np.ndarray


class PartScore(NamedTuple):
    """A metric once a part is switched on and, but for the first part, what that changed."""

    value: float
    change: float | None = None
    interval: list[float] | None = None


class Stages(NamedTuple):
    """What each stage added."""

    scores: dict[str, dict[str, PartScore]]  # by part, and then by metric
    dropped: list[str]  # the parts that training did not keep
    is_dvn: bool
    training_curves: plots.Plot | None


class LabelScore(NamedTuple):
    """A label's scores. One that would divide by 0 is None."""

    name: str
    support: int
    precision: float | None
    recall: float | None
    f1: float | None


class LabelScores(NamedTuple):
    """The commonest label comes first. There is a plot only if there are many."""

    labels: list[LabelScore]
    plot: plots.Plot | None


class Calibration(NamedTuple):
    """The expected calibration error, and the reliability diagram."""

    error: float
    plot: plots.Plot


def compare_stages(
    terms: Mapping[str, Mapping[str, Ratio]], history: list[StageSummary], validation_metric: str
) -> Stages:
    """Compare each part with the one before it. `terms` are by part, and then by metric."""
    scores = {}
    previous: Mapping[str, Ratio] = {}
    for part, metrics in terms.items():
        scores[part] = {name: _part_score(metrics[name], previous.get(name)) for name in metrics}
        previous = metrics
    trained = [stage for stage in history if stage["losses"] and stage["model"] != "untrained"]
    return Stages(
        scores,
        dropped=[stage["part"] for stage in history if not stage["kept"]],
        is_dvn=any(stage["model"] == "dvn" for stage in history),
        training_curves=plots.training_curves(trained, validation_metric) if trained else None,
    )


def score_labels(
    names: Sequence[str], num_correct: Indices, num_true: Indices, num_predicted: Indices
) -> LabelScores:
    """Score each label, from how often it is rightly predicted, is true, and is predicted."""
    labels = []
    for label in np.argsort(-num_true, kind="stable"):
        correct, true, predicted = num_correct[label], num_true[label], num_predicted[label]
        score = LabelScore(
            names[label],
            support=true,
            precision=_fraction(correct, predicted),
            recall=_fraction(correct, true),
            f1=_fraction(2 * correct, true + predicted),
        )
        labels.append(score)

    occurs = num_true > 0
    if occurs.sum() < _MIN_LABELS_PLOTTED:
        return LabelScores(labels, None)
    f1 = 2 * num_correct[occurs] / (num_true + num_predicted)[occurs]
    return LabelScores(labels, plots.f1_by_frequency(num_true[occurs], f1))


def measure_calibration(probabilities: np.ndarray, outcomes: Flags) -> Calibration | None:
    """Bin the probabilities, and compare each bin's mean with how often it came true."""
    if not len(probabilities):
        return None
    bins = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    expected = np.bincount(bins, probabilities)
    observed = np.bincount(bins, outcomes)
    error = np.abs(expected - observed).sum() / counts.sum()

    used = counts > 0
    counts, expected, observed = counts[used], expected[used], observed[used]
    return Calibration(error, plots.reliability(expected / counts, observed / counts, counts))


def _part_score(terms: Ratio, previous: Ratio | None) -> PartScore:
    value = float(ratio(*terms))
    if previous is None:
        return PartScore(value)
    change = float(_difference_of_ratios(*terms, *previous))
    return PartScore(value, change, paired_interval(_difference_of_ratios, *terms, *previous))


def _difference_of_ratios(*terms: np.ndarray, axis: int = -1) -> np.ndarray:
    return ratio(terms[0], terms[1], axis) - ratio(terms[2], terms[3], axis)


def _fraction(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
