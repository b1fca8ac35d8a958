"""The sections that label sets and sequences share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gspen.drawing import Html, element, graph_svg, joined
from gspen.report import plots
from gspen.report.page import beside, chips, note, signed, table, titled
from gspen.solvers.solve import solve
from gspen.training.examples import Batch
from gspen.training.model import StructuredModel
from gspen.training.recipes import BASELINES

Ratio = tuple[np.ndarray, np.ndarray]
"""A measure, as a numerator and a denominator per example: it is the ratio of their sums."""

SHOWN = 12
_RESAMPLES = 1000
_BINS = 10
_GROUPS, _LARGEST_GROUP = 8, 8
_TITLES = {"nodes": "node scores alone", "whole_sets": "+ memory of whole sets"}


class Report(ABC):
    """What a kind of model must supply."""

    model: StructuredModel[Any]
    sample: Batch[Any]

    def parts(self) -> dict[str, Html]:
        return {
            "What each stage added": self.stages(),
            "Scores per label": self.per_label(),
            "Calibration": self.calibration(),
            "Worst mistakes": self.mistakes(),
            "The graph": self.graph(),
            "The energy": _without_groups(self.model) or self.energy(),
            "Where structure changed the answer": self.changes(),
            "Convergence": _convergence(self.model, self.sample),
        }

    @abstractmethod
    def stages(self) -> Html: ...

    @abstractmethod
    def per_label(self) -> Html: ...

    @abstractmethod
    def calibration(self) -> Html: ...

    @abstractmethod
    def mistakes(self) -> Html: ...

    @abstractmethod
    def graph(self) -> Html: ...

    @abstractmethod
    def energy(self) -> Html: ...

    @abstractmethod
    def changes(self) -> Html: ...


def stages(measures: Mapping[str, Mapping[str, Ratio]], history: list[Any], judged_by: str) -> Html:
    """`measures` has each part's, with the parts before it switched on."""
    rows = []
    before: Mapping[str, Ratio] = {}
    for part, own in measures.items():
        cells = [_with_change(ratio, before.get(name)) for name, ratio in own.items()]
        rows.append([_TITLES.get(part, f"+ {part}"), *cells])
        before = own
    dropped = [stage["part"] for stage in history if not stage["kept"]]
    trained = [stage for stage in history if stage["losses"] and stage["model"] != "untrained"]
    together = "A DVN's scores are trained with its energy, so alone they are no baseline."
    return joined(
        [
            note(
                "On this data, with the parts switched on in turn. Under each figure is its change "
                "from the row above, with a 95% bootstrap interval: in bold where that excludes 0."
            ),
            table(["", *next(iter(measures.values()))], rows),
            note(together) if any(stage["model"] == "dvn" for stage in history) else "",
            *[
                note(f"Training dropped the {part}, for doing harm on validation data.")
                for part in dropped
            ],
            titled("Training curves", plots.curves(trained, judged_by)) if trained else "",
        ]
    )


def _with_change(ratio: Ratio, before: Ratio | None) -> Html:
    def value(own: Ratio, counts: np.ndarray) -> float:
        return float(counts @ own[0] / max(counts @ own[1], 1e-30))

    size, random = len(ratio[0]), np.random.default_rng(0)
    figure = value(ratio, np.ones(size))
    if before is None:
        return joined([f"{figure:.4f}"])
    draws = (
        np.bincount(random.integers(size, size=size), minlength=size) for _ in range(_RESAMPLES)
    )
    low, high = np.quantile([value(ratio, x) - value(before, x) for x in draws], [0.025, 0.975])
    change = f"{figure - value(before, np.ones(size)):+.4f} ({low:+.4f} to {high:+.4f})"
    marked = element("b" if low > 0 or high < 0 else "span", change)
    return joined([f"{figure:.4f}", element("div", marked, class_="note")])


def per_label(kind: str, names: Sequence[str], hits: Any, true: Any, claimed: Any) -> Html:
    f1 = 2 * hits / np.maximum(true + claimed, 1)

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.3f}" if whole else "–"

    rows = [
        [
            names[at],
            f"{true[at]:,}",
            share(hits[at], claimed[at]),
            share(hits[at], true[at]),
            share(2 * hits[at], true[at] + claimed[at]),
        ]
        for at in np.argsort(-true, kind="stable")
    ]
    listed = table([kind, "true", "precision", "recall", "F1"], rows)
    return beside(listed, plots.by_frequency(true, f1)) if (true > 0).sum() > SHOWN else listed


def calibration(probabilities: np.ndarray, outcomes: np.ndarray, of: str) -> Html:
    if not len(probabilities):
        return note("Nothing was predicted.")
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    counts, claimed, found = (
        np.bincount(bins, each, _BINS) for each in (None, probabilities, outcomes)
    )
    error, used = np.abs(claimed - found).sum() / counts.sum(), counts > 0
    text = f"For {of}. The diagonal is perfect; this is off by {error:.4f} on average."
    picture = plots.reliability(
        claimed[used] / counts[used], found[used] / counts[used], counts[used]
    )
    return joined([note(text), picture])


def graph(names: Sequence[str], edges: np.ndarray, strengths: np.ndarray, meaning: str) -> Html:
    strongest = np.argsort(-np.abs(strengths), kind="stable")
    pairs = strongest[edges[strongest, 0] != edges[strongest, 1]]
    drawn = [*pairs[strengths[pairs] >= 0][:SHOWN], *pairs[strengths[pairs] < 0][: SHOWN // 2]]
    nodes, ends = np.unique(edges[drawn], return_inverse=True)
    parts = [note(f"{meaning} Drawn: {len(drawn)} strong ones of {len(edges):,}; dashes repel.")]
    if drawn:
        parts.append(graph_svg([names[n] for n in nodes], ends.reshape(-1, 2), strengths[drawn]))
    lists = []
    for title, sign in (("Strongest attractions", 1), ("Strongest repulsions", -1)):
        chosen = [at for at in strongest if sign * strengths[at] > 0][:SHOWN]
        rows = [[*(names[end] for end in edges[at]), signed(strengths[at])] for at in chosen]
        lists.append(titled(title, table(["first", "second", "strength"], rows, 2)))
    return joined([*parts, beside(*lists)])


def groups(names: Sequence[str], coupling: np.ndarray, meaning: str, *more: Html) -> Html:
    """Each grows from the strongest pair left, while a newcomer is a third as strongly tied."""
    ties = (coupling + coupling.T) / 2
    np.fill_diagonal(ties, 0)
    if not np.abs(ties).max() > 1e-4:
        return note("The energy ties no two of them together.")
    left = ties.copy()
    rows: list[list[Html]] = []
    while len(rows) < _GROUPS and (strongest := left.max()) > 1e-4:
        group = list(np.unravel_index(left.argmax(), left.shape))
        while len(group) < _LARGEST_GROUP:
            pulls = left[group].min(0)  # With itself, each member's is 0.
            if pulls.max() < strongest / 3:
                break
            group.append(pulls.argmax())
        strength = ties[np.ix_(group, group)].sum() / (len(group) * (len(group) - 1))
        rows.append([chips(names[at] for at in group), signed(strength)])
        left[group], left[:, group] = 0, 0
    first, second = np.triu_indices(len(ties), 1)
    worst = [
        at for at in np.argsort(ties[first, second])[:_GROUPS] if ties[first[at], second[at]] < 0
    ]
    apart = [
        [chips([names[first[at]], names[second[at]]]), signed(ties[first[at], second[at]])]
        for at in worst
    ]
    lists = {"Groups that it holds together": rows, "Pairs that it keeps apart": apart}
    tables = (titled(title, table(["", "strength"], own)) for title, own in lists.items())
    return joined([note(meaning), beside(*more, *tables)])


def _without_groups(model: StructuredModel[Any]) -> Html | None:
    if model.energy is None:
        return note("This model has no energy.")
    if model.name == "nlstruct":
        return note("NLStruct's energy reads scores times beliefs, so it has no groups of its own.")
    return None


@torch.no_grad()
def _convergence(model: StructuredModel[Any], batch: Batch[Any]) -> Html:
    objective = model.objective(batch)
    if objective.energy is None and not objective.oracle.iterates:
        return note(
            "Inference is exact, in one pass: there is no energy, and the graph has no cycle."
        )
    own = objective.settings.max_iter
    steps = sorted({1, 2, 3, 5, 10, 20, 40, own or 1})
    limit = "sweeps" if objective.energy is None else "max_iter"
    settings = [replace(objective.settings, **{limit: n}, tol=None, with_gap=True) for n in steps]  # type: ignore[arg-type]
    solutions = [solve(replace(objective, settings=each)) for each in settings]
    beliefs = np.array([each.beliefs.unary.cpu().numpy() for each in solutions])
    measures = {"largest change still to come": np.abs(beliefs - beliefs[-1]).max((2, 3))}
    text = f"For {beliefs.shape[1]} examples: how far a belief still moves, up to step {steps[-1]}."
    if model.name not in BASELINES:
        measures["gap"] = np.array([each.gap.cpu().numpy() for each in solutions])
        text += " The gap is 0 at a stationary point, which need not be the best one."
    if objective.settings.tol == 0:
        text += f" It was trained through {own} step(s), and so stops there."
    return joined([note(text), plots.convergence(steps, measures, own)])
