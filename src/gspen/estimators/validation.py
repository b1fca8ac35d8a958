"""How a label-set model does on validation data, and whether its structure helps there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gspen.estimators.predictor import Decoder, Labels, beliefs, padded, with_nan
from gspen.metrics import label_set_score, label_set_terms
from gspen.regions import UNKNOWN
from gspen.tables import table
from gspen.training.examples import Rows
from gspen.training.loop import Verdict
from gspen.training.model import Model

Terms = dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]
"""For each measure, a value and a weight per row. The measure is their weighted mean."""

_RESAMPLES = 1000
_PLAIN_WEIGHT = 2 / 3  # Most predictions are made with no label known.
_LOSSES = {"log_loss": "log loss", "log_loss_half_known": "with half known"}


@dataclass(frozen=True)
class Validation:
    examples: Rows
    metric: str

    def by_metric(self, model: Model) -> Verdict:
        probabilities, chosen = Decoder().predict(model, self.examples.features, self.metric)
        if self.metric == "f1":
            threshold = Decoder.by_threshold(probabilities, self.examples).threshold
            chosen = (probabilities > threshold).astype(np.int64)
        truth, weights = with_nan(self.examples.labels), self.examples.weights
        score = label_set_score(self.metric, truth, padded(chosen, truth), weights)
        return Verdict(score, -float(_log_losses(probabilities, self._labels(model)) @ weights))

    def by_log_loss(self, model: Model) -> Verdict:
        """It is far less noisy than a metric. Known labels are where structure matters most."""
        losses = self._losses(model, lambda known: beliefs(model, self.examples.features, known))
        plain, informed = (
            np.average(values, weights=weights) for values, weights in losses.values()
        )
        score = -float(_PLAIN_WEIGHT * plain + (1 - _PLAIN_WEIGHT) * informed)
        return Verdict(score, score)

    def terms(self, model: Model, decoder: Decoder) -> Terms:
        inputs, truth = self.examples.features, with_nan(self.examples.labels)
        decode = partial(decoder.predict, model, inputs, places=self.examples.places)
        probabilities, chosen = decode(self.metric)

        def predict(known: Labels | None) -> NDArray[np.float64]:
            return probabilities if known is None else decode(None, known).probabilities

        score = label_set_terms(self.metric, truth, padded(chosen, truth), self.examples.weights)
        return {"score": score, **self._losses(model, predict)}

    def _losses(self, model: Model, predict: Callable[[Labels | None], NDArray[Any]]) -> Terms:
        labels, weights = self._labels(model), self.examples.weights.astype(np.float64)
        shown = self._shown[:, : labels.shape[1]]
        informed = predict(np.where(shown, labels, np.int8(UNKNOWN)))
        hidden = np.where(shown, np.int8(UNKNOWN), labels)
        losses = _log_losses(predict(None), labels), _log_losses(informed, hidden)
        return {name: (values, weights) for name, values in zip(_LOSSES, losses, strict=True)}

    def _labels(self, model: Model) -> Labels:
        return self.examples.labels[:, : model.graph.num_nodes]

    @cached_property
    def _shown(self) -> NDArray[np.bool_]:
        return np.random.default_rng(0).integers(2, size=self.examples.labels.shape, dtype=np.bool_)


def _log_losses(probabilities: NDArray[np.float64], labels: Labels) -> NDArray[np.float64]:
    likelihoods = np.select([labels == 1, labels == 0], [probabilities, 1 - probabilities], 1)
    return -np.log(likelihoods.clip(min=1e-7)).sum(1)


def summary(terms: Terms, unary: Terms) -> dict[str, Any]:
    """Each measure, and under "changes" its difference from `unary`'s, with a 95% interval."""
    figures: dict[str, Any] = {"changes": {}}
    for name, (values, weights) in terms.items():
        figures[name] = float(np.average(values, weights=weights))
        changes, random = (values - unary[name][0]) * weights, np.random.default_rng(0)
        draws = (random.integers(len(values), size=len(values)) for _ in range(_RESAMPLES))
        means = [changes[rows].sum() / max(weights[rows].sum(), 1e-30) for rows in draws]
        bounds = np.quantile(means, [0.025, 0.975]).tolist()
        figures["changes"][name] = [float(changes.sum() / weights.sum()), *bounds]
    return figures


def report(history: list[dict[str, Any]], metric: str) -> str:
    """The table of stages, and what it says about structure."""
    titles, sign = {"score": metric, **_LOSSES}, -1 if metric == "hamming_loss" else 1

    def change(stage: dict[str, Any], name: str) -> str:
        mean, *bounds = np.multiply(stage["changes"][name], sign if name == "score" else 1).round(4)
        nearer = min(bounds) if mean > 0 else max(bounds)  # It decides whether 0 is excluded.
        return f"{mean + 0:+.4f} ± {abs(nearer - mean):.4f}"

    first, *later = history
    rows = [[first["model"], first["part"], *(f"{abs(first[name]):.4f}" for name in titles), "yes"]]
    for stage in later:
        changes = (change(stage, name) for name in titles)
        rows.append([stage["model"], stage["part"], *changes, "yes" if stage["kept"] else "no"])
    headings = ["model", "trained", f"validation {metric}", *_LOSSES.values(), "kept"]
    if not later:
        return table(headings, rows, left=2)

    final, findings = [stage for stage in history if stage["kept"]][-1], []
    for name, title in {**titles, "log_loss_half_known": "log loss with half known"}.items():
        low, high = sorted(np.multiply(final["changes"][name][1:], 1 if name == "score" else -1))
        verdict = "helps" if low > 1e-6 else "hurts" if high < -1e-6 else "no clear change"
        findings.append(f"{title}: {verdict}")
    return (
        f"{table(headings, rows, left=2)}\n"
        "Later rows are changes from the first, with 95% bootstrap intervals.\n"
        f"Does structure help here? {'; '.join(findings)}."
    )
