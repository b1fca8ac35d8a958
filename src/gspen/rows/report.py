"""The report on a classifier."""

from dataclasses import dataclass

import numpy as np
import torch

from gspen.base.contributions import log_odds_changes
from gspen.drawing import Html, joined, shortened
from gspen.formats import Dataset
from gspen.regions import Beliefs
from gspen.report import sections
from gspen.report.page import chips, note, page, signed, table
from gspen.rows.decoder import LabelSetPrediction
from gspen.rows.metrics import label_set_metrics, label_set_terms, pad_unseen
from gspen.rows.pipeline import LabelSetPipeline
from gspen.solvers.gradient_ascent import as_beliefs
from gspen.solvers.objective import Objective

_SAMPLE = 128
_EXCERPT = 200


def report(pipeline: LabelSetPipeline, data: Dataset, title: str) -> str:
    own = _Report(pipeline, data)
    lead = (
        f"A {pipeline.model.name} model of {len(own.names):,} labels, which aims for "
        f"{pipeline.metric}, on {len(data.y):,} examples."
    )
    return page(
        title, lead, label_set_metrics(data.y, pad_unseen(own.final.labels, data.y)), own.parts()
    )


@dataclass
class _Report(sections.Report):
    pipeline: LabelSetPipeline
    data: Dataset

    def __post_init__(self) -> None:
        self.model, self.names = self.pipeline.model, self.pipeline.label_names
        examples = self.pipeline.examples(self.data.X)
        self.layers = self.pipeline.predict_by_part(examples, self.pipeline.metric)
        self.final: LabelSetPrediction = list(self.layers.values())[-1]
        self.truth = self.data.y[:, : len(self.names)]
        self.known = ~np.isnan(self.truth)
        rows = np.unique(np.linspace(0, len(self.truth) - 1, _SAMPLE).astype(np.int64))
        self.sample = examples.batch(rows)

    def stages(self) -> Html:
        metric, measures = self.pipeline.metric, {}
        for part, own in self.layers.items():
            values, shares = label_set_terms(
                metric, self.data.y, pad_unseen(own.labels, self.data.y)
            )
            losses = self._losses(own).sum(1), 1.0 * self.known.any(1)
            measures[part] = {metric: (np.abs(values) * shares, shares), "log loss": losses}
        judged_by = "log loss" if self.pipeline.stack else metric
        return sections.stages(measures, self.pipeline.history, judged_by)

    def per_label(self) -> Html:
        true = self.data.y == 1
        claimed = (pad_unseen(self.final.labels, true) == 1) & ~np.isnan(self.data.y)
        counts = (each.sum(0) for each in (true & claimed, true, claimed))
        return sections.per_label("label", self.data.label_names, *counts)

    def calibration(self) -> Html:
        pairs = self.final.probabilities[self.known], self.truth[self.known]
        return sections.calibration(*pairs, "every label of every example")

    def mistakes(self) -> Html:
        losses, rows = self._losses(self.final), []
        wrong = self.known & (self.final.labels != self.truth)
        for row in np.argsort(-(losses * wrong).sum(1), kind="stable")[: sections.SHOWN]:
            order = [at for at in np.argsort(-losses[row]) if wrong[row, at]]
            lists = (
                chips(f"{self.names[at]} {self.final.probabilities[row, at]:.2g}" for at in own)
                for own in ([at for at in order if self.truth[row, at] == on] for on in (1, 0))
            )
            rows += [[self._example(row), *lists]] * bool(order)
        lead = note(
            "Those with the most log loss in their wrong labels, each shown with its probability."
        )
        return joined([lead, table(["example", "missed", "wrongly given"], rows, 3)])

    @torch.no_grad()
    def graph(self) -> Html:
        tables = self.model.objective(self.sample).scores.pairwise
        if tables is None:
            return note("This model has no edges.")
        edges, mean = self.model.graph.edges.numpy(), tables.mean(0).cpu().numpy()
        strengths = np.broadcast_to(
            mean[:, 0, 0] + mean[:, 1, 1] - mean[:, 0, 1] - mean[:, 1, 0], len(edges)
        )
        meaning = "A strength is what one label's being on adds to the other's log-odds."
        return sections.graph(self.names, edges, strengths, meaning)

    @torch.no_grad()
    def energy(self) -> Html:
        objective = self.model.objective(self.sample)
        usual = self.final.probabilities.mean(0)
        rows = []
        for first in range(0, len(usual), count := len(self.sample.indices)):
            labels = np.arange(first, first + count).clip(max=len(usual) - 1)
            slopes = []
            for state in (0, 1):
                on = np.tile(usual, (count, 1))
                on[np.arange(count), labels] = state
                assert objective.energy is not None
                beliefs = torch.as_tensor(on).to(objective.scores.unary)
                pull = objective.energy.with_gradient(_independent(beliefs, objective))[1].unary
                slopes.append((pull[..., 1] - pull[..., 0]).cpu().numpy())
            rows.append(slopes[1] - slopes[0])
        meaning = "A strength is what one label's being on adds to another's log-odds."
        return sections.groups(self.names, np.concatenate(rows)[: len(usual)], meaning)

    def changes(self) -> Html:
        before = self.layers["nodes"]
        changed = self.known & (before.labels != self.final.labels)
        right = self.final.labels == self.truth
        parts = log_odds_changes(
            {part: own.probabilities for part, own in self.layers.items()}, tuple(self.layers)
        )
        moved = np.abs(sum(parts.values()) - parts["nodes"]) * changed
        rows = []
        for row in np.argsort(-moved.max(1), kind="stable")[
            : min(sections.SHOWN, changed.any(1).sum())
        ]:
            at = int(np.where(changed[row], moved[row], -1).argmax())
            what = "added" if self.final.labels[row, at] else "removed"
            verdict = f"{what}, {'rightly' if right[row, at] else 'wrongly'}"
            figures = [signed(each[row, at]) for each in parts.values()]
            total = f"{self.final.probabilities[row, at]:.2f}"
            rows.append([self._example(row), self.names[at], verdict, *figures, total])
        lead = (
            f"Against the node scores alone, {(changed & right).sum():,} labels were put right and "
            f"{(changed & ~right).sum():,} made wrong. These moved most; the parts add up to the "
            "log-odds."
        )
        headings = [
            "example",
            "label",
            "",
            *(part.replace("_", " ") for part in parts),
            "probability",
        ]
        return joined([note(lead), table(headings, rows, 3)])

    def _losses(self, prediction: LabelSetPrediction) -> np.ndarray:
        likelihoods = np.where(
            self.truth == 1, prediction.probabilities, 1 - prediction.probabilities
        )
        return -np.log(likelihoods.clip(min=1e-7)) * self.known

    def _example(self, row: int) -> str:
        name = f"row {row + 1:,}" if self.data.ids is None else shortened(self.data.ids[row], 60)
        item = self.data.X[row] if isinstance(self.data.X, list) else None
        return f"{name}: {shortened(item, _EXCERPT)}" if isinstance(item, str) else name


def _independent(on: torch.Tensor, objective: Objective) -> Beliefs:
    unary, (first, second) = as_beliefs(on).unary, objective.polytope.graph.edges.unbind(1)
    return Beliefs(unary, lambda: unary[:, first, :, None] * unary[:, second, None, :])
