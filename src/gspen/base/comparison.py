"""What each stage gains over the first on validation data, and the table that training prints."""

from dataclasses import asdict, replace
from typing import NamedTuple, cast

import numpy as np

from gspen.base.bootstrap import ratio_interval
from gspen.base.pipeline import Comparison, StageSummary
from gspen.matrices import Doubles
from gspen.tables import table
from gspen.training.trainer import StageRecord

_FIGURES = ("score", "log_loss", "log_loss_half_known")


class RowValues(NamedTuple):
    """A figure is the weighted mean of these."""

    values: Doubles
    weights: Doubles

    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))


def compare(figures: dict[str, RowValues], reference: dict[str, RowValues]) -> Comparison:
    """Return each figure, and its change from the reference's on the same rows."""
    changes = {}
    for name, (values, weights) in figures.items():
        gains = (values - reference[name].values) * weights
        changes[name] = [float(gains.sum() / weights.sum()), *ratio_interval(gains, weights)]
    return Comparison(
        log_loss=figures["log_loss"].mean(),
        log_loss_half_known=figures["log_loss_half_known"].mean(),
        changes=changes,
    )


def summarise(
    record: StageRecord, figures: dict[str, RowValues], first: dict[str, RowValues]
) -> StageSummary:
    """Return a stage's entry of the history, with the metric in place of the trainer's score."""
    scored = replace(record, score=figures["score"].mean())
    return cast(StageSummary, {**asdict(scored), **compare(figures, first)})


def comparison_table(history: list[StageSummary], metric: str) -> str:
    """Return the first stage's figures, and each later stage's changes from them."""
    first, *later = history
    headings = ["model", "trained", f"validation {metric}", "log loss", "with half known", "kept"]
    figures = first["score"], first["log_loss"], first["log_loss_half_known"]
    rows = [[first["model"], first["part"], *(f"{abs(x):.4f}" for x in figures), "yes"]]
    signs = [-1 if metric == "hamming_loss" else 1, 1, 1]  # That score is the loss, negated.
    for stage in later:
        changes = map(_format_change, (stage["changes"][name] for name in _FIGURES), signs)
        rows.append([stage["model"], stage["part"], *changes, "yes" if stage["kept"] else "no"])
    if not later:
        return table(headings, rows, left=2)

    final = [stage for stage in history if stage["kept"]][-1]["changes"]
    findings = [
        f"{metric}: {_finding(final['score'], 1)}",
        f"log loss: {_finding(final['log_loss'], -1)}",
        f"log loss with half known: {_finding(final['log_loss_half_known'], -1)}",
    ]
    notes = ["Later rows are changes from the first, with 95% bootstrap intervals."]
    if not all(stage["kept"] for stage in later):
        notes.append("A row's model is named for its own part and those that were kept before it.")
    notes.append(f"Does structure help here? {'; '.join(findings)}.")
    return "\n".join([table(headings, rows, left=2), *notes])


def _format_change(change: list[float], sign: int) -> str:
    mean, *bounds = np.multiply(change, sign).round(4)
    nearer = min(bounds) if mean > 0 else max(bounds)  # It decides whether 0 is excluded.
    return f"{mean + 0:+.4f} ± {abs(nearer - mean):.4f}"


def _finding(change: list[float], sign_of_gain: int) -> str:
    low, high = sorted(np.multiply(change[1:], sign_of_gain))
    return "helps" if low > 1e-6 else "hurts" if high < -1e-6 else "no clear change"
