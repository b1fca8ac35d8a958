"""The report on a tagger."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gspen.base.contributions import cumulative_models, log_odds_changes
from gspen.drawing import Html, element, joined, shortened
from gspen.regions import Beliefs
from gspen.report import sections
from gspen.report.page import chips, note, page, signed, table, titled
from gspen.sequence import decoder
from gspen.sequence.corpus import Corpus
from gspen.sequence.metrics import matched_spans, tagging_metrics
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.spans import Marks
from gspen.solvers.solve import solve

_SAMPLE, _LONGEST_SAMPLED = 32, 512
_CONTEXT = 7
_PROBES = 4
_SELF_ATTRACTIONS = 8


def report(pipeline: SequencePipeline, X: Any, y: Any, title: str) -> str:
    own = _Report(pipeline, X, y)
    scheme = f", in scheme {pipeline.model.tagset.scheme}" if pipeline.model.tagset.scheme else ""
    lead = (
        f"A {pipeline.model.name} model of {len(own.tags):,} tags{scheme}, on "
        f"{own.examples.starts_sentence.sum():,} sequences with {len(own.codes):,} positions."
    )
    metrics = tagging_metrics(pipeline.model.tagset, own.examples, own.truth, own.final.codes)
    return page(title, lead, metrics, own.parts())


@dataclass
class _Report(sections.Report):
    pipeline: SequencePipeline
    X: Any
    y: Any

    def __post_init__(self) -> None:
        self.model, self.tagset = self.pipeline.model, self.pipeline.model.tagset
        self.tags, self.states = (list(map(str, x)) for x in (self.tagset.tags, self.tagset.states))
        self.positions, self.examples = self.pipeline.examples(Corpus.of(self.X, "X"))
        self.truth = self.pipeline.targets(self.y, self.positions)
        self.codes, self.known = self.truth.recoded(self.tagset.tags), self.truth.codes >= 0
        has_spans = self.tagset.scheme is not None
        self.layers = {
            part: decoder.decode(
                model, self.examples, with_marginals=True, with_confidences=has_spans
            )
            for part, model in cumulative_models(self.model).items()
        }
        self.final = list(self.layers.values())[-1]
        self.sureness = self.final.marginals[np.arange(len(self.codes)), self.final.codes]
        parts = self.examples.split(_LONGEST_SAMPLED)
        self.sample = parts.batch(
            np.unique(np.linspace(0, len(parts) - 1, _SAMPLE).astype(np.int64))
        )

    def stages(self) -> Html:
        owners, measures = np.repeat(np.arange(len(self.examples)), self.examples.lengths), {}

        def totals(*places: np.ndarray) -> Any:
            return tuple(np.bincount(owners[at], minlength=len(self.examples)) for at in places)

        for part, own in self.layers.items():
            measures[part] = {"accuracy": totals(own.codes == self.codes, self.known)}
            if self.tagset.scheme is not None:
                hits, true, claimed = totals(*self._spans(own))
                measures[part] = {"entity F1": (2 * hits, true + claimed), **measures[part]}
        return sections.stages(measures, self.pipeline.history, self.pipeline.metric)

    def per_label(self) -> Html:
        if self.tagset.scheme is None:
            true, claimed = (
                np.array([*map(str, self.truth.tags)])[self.truth.codes],
                np.array(self.tags)[self.final.codes],
            )
            lists = [true[self.codes == self.final.codes], true[self.known], claimed[self.known]]
        else:
            hits, starts, found = self._spans(self.final)
            kinds = self.truth.marks.kinds
            lists = [kinds[hits], kinds[starts], self._marks(self.final).kinds[found]]
        names = np.unique(np.concatenate(lists))
        counts = (np.bincount(np.searchsorted(names, each), minlength=len(names)) for each in lists)
        return sections.per_label(
            "entity" if self.tagset.scheme else "tag", names.tolist(), *counts
        )

    def calibration(self) -> Html:
        if self.tagset.scheme is None:
            right = self.codes == self.final.codes
            return sections.calibration(
                self.sureness[self.known], right[self.known], "the tags that are given"
            )
        hits, _, found = self._spans(self.final)
        of = "the confidences of the entities that are found"
        return sections.calibration(self.final.confidences[found], np.isin(found, hits), of)

    def mistakes(self) -> Html:
        rows = [
            [
                self._around(at),
                self._true(at),
                self.tags[self.final.codes[at]],
                f"{self.sureness[at]:.4f}",
            ]
            for at in self._top(self.sureness, self.known & (self.codes != self.final.codes))
        ]
        lead = note("The wrong tags that the model was surest of. Some may be faults of the data.")
        return joined([lead, table(["place", "true", "given", "probability"], rows, 3)])

    @torch.no_grad()
    def graph(self) -> Html:
        tables = (
            None if self.model.edges is None else self.model.objective(self.sample).scores.pairwise
        )
        if tables is None:
            legal = " Only the scheme ties neighbouring tags together." * bool(self.tagset.scheme)
            return note(f"This model has no learned edges.{legal}")
        mean, moves = tables.mean((0, 1)).cpu().numpy(), self.tagset.legal
        pairs = np.argwhere(np.ones_like(mean) if moves is None else moves.between)
        centred = mean - mean.mean(0) - mean.mean(1, keepdims=True) + mean.mean()
        meaning = "A sequence is a chain. A strength is the score of one state's following another."
        return sections.graph(
            self.states, pairs, centred[tuple(pairs.T)], meaning + self._about_states
        )

    @torch.no_grad()
    def energy(self) -> Html:
        """Set one position of each example to each state in turn, and see which other responds."""
        objective, count = self.model.objective(self.sample), len(self.states)
        assert objective.energy is not None
        found, random = solve(objective).beliefs, np.random.default_rng(0)
        usual, examples = found.unary.cpu().numpy(), np.arange(len(found.unary))
        # The commonest state, such as O, is where an energy has least to say.
        interest = usual.sum(2) * 1.01 - usual[..., usual.sum((0, 1)).argmax()]
        coupling = np.zeros((count, count))
        for _ in range(_PROBES):
            probed, slopes = (interest * random.random(interest.shape)).argmax(1), []
            for state in torch.eye(count).to(found.unary):
                unary = found.unary.clone()
                unary[examples, probed] = state
                pull = objective.energy.with_gradient(Beliefs(unary, lambda: found.pairwise))[1]
                slopes.append(pull.unary.cpu().numpy())
            changes = np.array(slopes) - np.mean(slopes, 0)
            changes -= changes.mean(3, keepdims=True)
            changes[:, examples, probed] = 0
            coupling += (
                changes[:, examples, np.abs(changes).sum((0, 3)).argmax(1)].mean(1) / _PROBES
            )
        meaning = (
            "A strength is what one position's state adds, through the energy, to the score of a "
            "state at the other position that responds most."
        )
        own = np.argsort(-coupling.diagonal(), kind="stable")[:_SELF_ATTRACTIONS]
        rows = [[chips([self.states[at]]), signed(coupling[at, at])] for at in own]
        itself = titled("States that attract their like", table(["", "strength"], rows))
        return sections.groups(self.states, coupling, meaning + self._about_states, itself)

    @property
    def _about_states(self) -> str:
        return (
            " States begin (B), continue (I) or end (E) a span, or are one (S)."
            * self.tagset.expanded
        )

    def changes(self) -> Html:
        before, places = self.layers["nodes"].codes, (np.arange(len(self.codes)), self.final.codes)
        changed = self.known & (before != self.final.codes)
        marginals = {part: own.marginals[places] for part, own in self.layers.items()}
        parts = log_odds_changes(marginals, tuple(self.layers))
        rows = [
            [
                self._around(at),
                f"{self.tags[before[at]]} → {self.tags[self.final.codes[at]]}",
                self._true(at),
                *(signed(each[at]) for each in parts.values()),
                f"{self.sureness[at]:.2f}",
            ]
            for at in self._top(sum(parts.values()) - parts["nodes"], changed)
        ]
        better, worse = (
            (changed & (each == self.codes)).sum() for each in (self.final.codes, before)
        )
        lead = (
            f"Against the node scores alone, {better:,} tags were put right and {worse:,} made "
            "wrong. These moved most; the parts add up to the new tag's log-odds."
        )
        return joined(
            [note(lead), table(["place", "change", "true", *parts, "probability"], rows, 3)]
        )

    def _marks(self, found: decoder.Tagging) -> Marks:
        return Marks.of(found.codes, self.tagset.tags, self.examples.starts_sentence)

    def _spans(self, found: decoder.Tagging) -> tuple[np.ndarray, ...]:
        return matched_spans(self.truth.marks, self._marks(found))

    def _top(self, values: Any, among: np.ndarray) -> list[int]:
        """The highest places, one to a sentence."""
        places = np.flatnonzero(among)
        places = places[np.argsort(-values[places], kind="stable")]
        firsts = np.unique(self.examples.starts_sentence.cumsum()[places], return_index=True)[1]
        return places[np.sort(firsts)[: sections.SHOWN]].tolist()

    def _true(self, at: int) -> str:
        return str(self.truth.tags[self.truth.codes[at]])

    def _around(self, at: int) -> Html:
        ends = self.positions.lengths.cumsum()
        sentence = int(np.searchsorted(ends, at, side="right"))
        start, stop = ends[sentence] - self.positions.lengths[sentence], ends[sentence]
        if self.pipeline.model.input_kind != "tokens":
            return joined([f"sequence {sentence + 1:,}, position {at - start + 1:,}"])
        first, last = max(start, at - _CONTEXT), min(stop, at + _CONTEXT + 1)
        words = [shortened(word, 40) for word in self.positions.items[first:last]]
        before, (own, *after) = words[: at - first], words[at - first :]
        marked = " ".join([*before, ""]), element("mark", own), " ".join(["", *after, ""])
        return joined(["… " * int(first > start), *marked, "…" * int(last < stop)])
