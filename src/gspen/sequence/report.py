"""What the report on a tagger shows. `templates/report.html` lays it out."""

from typing import NamedTuple

import numpy as np
import torch

from gspen.base.contributions import cumulative_models, log_odds_changes
from gspen.energies.records import Record
from gspen.formats import SequenceDataset
from gspen.matrices import Doubles, Flags, Indices
from gspen.regions import Beliefs
from gspen.report import performance, structure
from gspen.report.page import Changes, Report, evenly_spaced
from gspen.report.performance import Ratio
from gspen.report.trade_offs import Claims, Counts, TradeOffs, measure_trade_offs
from gspen.sequence.corpus import Corpus
from gspen.sequence.decoder import Tagging, decode
from gspen.sequence.labelled import LabelledSequences
from gspen.sequence.metrics import matched_spans, tagging_metrics
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.spans import SpanTags
from gspen.sequence.tuning import judge_entities, judge_sentences
from gspen.solvers.objective import Objective
from gspen.solvers.solve import solve

_SAMPLE_SIZE, _MAX_SAMPLED_LENGTH = 32, 512
_MAX_LISTED = 12
_CONTEXT_TOKENS = 7  # on either side
_NUM_PROBES = 4


class _Excerpt(NamedTuple):
    """A token amid its neighbours."""

    before: list[str]
    token: str
    after: list[str]
    is_cut_before: bool
    is_cut_after: bool


class _Place(NamedTuple):
    sentence: int  # from 1
    position: int  # in the sentence, from 1
    excerpt: _Excerpt | None  # if the model reads tokens


class _WrongTag(NamedTuple):
    place: _Place
    true_tag: str
    predicted_tag: str
    probability: float


class _ChangedTag(NamedTuple):
    """A position at which the whole model differs from its node scores."""

    place: _Place
    old_tag: str
    new_tag: str
    true_tag: str
    log_odds: list[float]  # each part's share in the new tag's
    probability: float


class SequenceReport(Report):
    """The report on tagged sequences. Its arrays have an entry per position of all of them."""

    template = "sequence/templates/report.html"

    def __init__(self, pipeline: SequencePipeline, data: SequenceDataset) -> None:
        self.pipeline = pipeline
        self.model = pipeline.model
        self.tagset = pipeline.model.tagset
        self.tag_names = [str(tag) for tag in self.tagset.tags]
        self.state_names = [str(state) for state in self.tagset.states]
        self.has_spans = self.tagset.scheme is not None

        self.positions, self.examples = pipeline.examples(Corpus.of(data.X, "X"))
        pieces = self.examples.split(_MAX_SAMPLED_LENGTH)
        self.sample = pieces.batch(evenly_spaced(len(pieces), _SAMPLE_SIZE))
        self.targets = pipeline.targets(data.y, self.positions)
        self.labelled = LabelledSequences(self.examples, self.targets)
        self.truth = self.targets.recoded(self.tagset.tags)
        self.known = self.targets.codes >= 0

        self.by_part = {
            part: decode(
                model,
                self.examples,
                pipeline.decision,
                rules=pipeline.span_limits,
                with_marginals=True,
                with_confidences=self.has_spans,
                with_conditionals=True,
            )
            for part, model in cumulative_models(pipeline.model).items()
        }
        self.tagging = list(self.by_part.values())[-1]
        self.predicted = self.tagging.codes
        self.right = self.predicted == self.truth
        self.probabilities = self._probabilities_of_predicted(self.tagging)

    def metrics(self) -> dict[str, float]:
        return tagging_metrics(self.tagset, self.examples, self.targets, self.predicted)

    def stages(self) -> performance.Stages:
        example_of = np.repeat(np.arange(len(self.examples)), self.examples.lengths)

        def per_example(positions: Flags | Indices) -> Indices:
            return np.bincount(example_of[positions], minlength=len(self.examples))

        terms: dict[str, dict[str, Ratio]] = {part: {} for part in self.by_part}
        for part, tagging in self.by_part.items():
            if self.has_spans:
                spans = matched_spans(self.targets.span_tags, self._span_tags(tagging))
                num_correct, num_true, num_predicted = map(per_example, spans)
                terms[part]["entity F1"] = Ratio(2 * num_correct, num_true + num_predicted)
            num_right = per_example(tagging.codes == self.truth)
            terms[part]["accuracy"] = Ratio(num_right, per_example(self.known))
        return performance.compare_stages(terms, self.pipeline.history, self.pipeline.metric)

    def label_scores(self) -> performance.LabelScores:
        correct, true, predicted = self._entity_types() if self.has_spans else self._tags()
        names = np.unique(np.concatenate([true, predicted]))

        def count(occurrences: np.ndarray) -> Indices:
            return np.bincount(np.searchsorted(names, occurrences), minlength=len(names))

        return performance.score_labels(
            names.tolist(), count(correct), count(true), count(predicted)
        )

    def trade_offs(self) -> TradeOffs:
        if self.has_spans:
            untuned = self.tagging
            if self.pipeline.decision.min_confidence:
                untuned = decode(self.pipeline.model, self.examples, with_confidences=True)
            candidates = Claims(*judge_entities(self.tagset, untuned, self.labelled))
        else:
            candidates = Claims(self.probabilities[self.known], self.right[self.known])
        present = Counts(*map(len, self._entity_types() if self.has_spans else self._tags()))

        confidences = self.pipeline.confidences(self.tagging, self.examples.sentence_lengths)
        right, _ = judge_sentences(self.tagset, self.tagging, self.labelled)
        scored = np.logical_or.reduceat(self.known, np.flatnonzero(self.examples.starts_sentence))
        return measure_trade_offs(candidates, present, Claims(confidences[scored], right[scored]))

    def calibration(self) -> performance.Calibration | None:
        if not self.has_spans:
            probabilities = self.probabilities[self.known]
            return performance.measure_calibration(probabilities, self.right[self.known])
        confidences, right = judge_entities(self.tagset, self.tagging, self.labelled)
        return performance.measure_calibration(confidences, right)

    def mistakes(self) -> list[_WrongTag]:
        return [
            _WrongTag(
                self._place(position),
                true_tag=self._true_tag(position),
                predicted_tag=self.tag_names[self.predicted[position]],
                probability=self.probabilities[position],
            )
            for position in self._highest(self.probabilities, among=self.known & ~self.right)
        ]

    @torch.no_grad()
    def edges(self) -> structure.Edges | None:
        pairwise = self.model.objective(self.sample).scores.tables
        if self.model.edges is None or pairwise is None:  # A scheme alone gives scores too.
            return None
        table = pairwise.mean((0, 1)).cpu().numpy()
        centred = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
        legal = self.tagset.legal
        transitions = np.argwhere(np.ones_like(table) if legal is None else legal.between)
        strengths = centred[transitions[:, 0], transitions[:, 1]]
        return structure.strongest_edges(self.state_names, transitions, strengths)

    @torch.no_grad()
    def energy_ties(self) -> structure.EnergyTies:
        """Probe the energy at a few random positions of each sampled example."""
        if isinstance(self.model.energy, Record):
            pairs = self.model.energy.pair_scores.cpu().numpy()
            return structure.find_ties(self.tagset.fields, pairs)
        objective = self.model.objective(self.sample)
        beliefs = solve(objective).beliefs
        unary = beliefs.unary.cpu().numpy()
        # The commonest state, such as O, is where an energy has least to say. Padding gets 0.
        commonest_state = unary.sum((0, 1)).argmax()
        priorities = unary.sum(2) * 1.01 - unary[..., commonest_state]

        random = np.random.default_rng(0)
        coupling = np.zeros((len(self.state_names),) * 2)
        for _ in range(_NUM_PROBES):
            probed = (priorities * random.random(priorities.shape)).argmax(1)
            coupling += _energy_response(objective, beliefs, probed) / _NUM_PROBES
        return structure.find_ties(self.state_names, coupling)

    @torch.no_grad()
    def repeats(self) -> list[structure.Tie]:
        """Return what a record's second field of each type adds to its score, the least first."""
        assert isinstance(self.model.energy, Record)
        scores = self.model.energy.repeat_scores.cpu().numpy()
        return [structure.Tie([self.tagset.fields[x]], scores[x]) for x in np.argsort(scores)]

    def changes(self) -> Changes:
        probabilities = {
            part: self._probabilities_of_predicted(tagging)
            for part, tagging in self.by_part.items()
        }
        log_odds = log_odds_changes(probabilities, tuple(self.by_part))
        gains = sum(log_odds.values()) - log_odds["nodes"]
        before = self.by_part["nodes"].codes
        changed = self.known & (before != self.predicted)
        largest = [
            _ChangedTag(
                self._place(position),
                old_tag=self.tag_names[before[position]],
                new_tag=self.tag_names[self.predicted[position]],
                true_tag=self._true_tag(position),
                log_odds=[shares[position] for shares in log_odds.values()],
                probability=self.probabilities[position],
            )
            for position in self._highest(gains, among=changed)
        ]
        num_corrected = (changed & self.right).sum()
        num_spoiled = (changed & (before == self.truth)).sum()
        return Changes(num_corrected, num_spoiled, list(log_odds), largest)

    def _probabilities_of_predicted(self, tagging: Tagging) -> np.ndarray:
        """Return the marginals that `tagging` gives to the whole model's tags."""
        return tagging.marginals[np.arange(len(self.predicted)), self.predicted]

    def _span_tags(self, tagging: Tagging) -> SpanTags:
        return SpanTags.of(tagging.codes, self.tagset.tags, self.examples.starts_sentence)

    def _entity_types(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the type of each entity that is correct, that is true, and that is predicted."""
        true_tags, predicted_tags = self.targets.span_tags, self._span_tags(self.tagging)
        correct, true, predicted = matched_spans(true_tags, predicted_tags)
        return true_tags.types[correct], true_tags.types[true], predicted_tags.types[predicted]

    def _tags(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the correct, the true and the predicted tags, where the true one is known."""
        true = np.array([str(tag) for tag in self.targets.tags])[self.targets.codes]
        predicted = np.array(self.tag_names)[self.predicted]
        return true[self.right], true[self.known], predicted[self.known]

    def _highest(self, values: Doubles, among: Flags) -> list[int]:
        """Return the positions with the highest values, at most one from each sentence."""
        positions = np.flatnonzero(among)
        positions = positions[np.argsort(-values[positions], kind="stable")]
        sentences = self.examples.starts_sentence.cumsum()[positions]
        _, first_in_sentence = np.unique(sentences, return_index=True)
        return positions[np.sort(first_in_sentence)[:_MAX_LISTED]].tolist()

    def _true_tag(self, position: int) -> str:
        return str(self.targets.tags[self.targets.codes[position]])

    def _place(self, position: int) -> _Place:
        stops = self.positions.lengths.cumsum()
        sentence = int(np.searchsorted(stops, position, side="right"))
        stop = int(stops[sentence])
        start = stop - int(self.positions.lengths[sentence])
        excerpt = None
        if self.pipeline.model.input_kind == "tokens":
            excerpt = _excerpt(self.positions.items[start:stop], position - start)
        return _Place(sentence + 1, position - start + 1, excerpt)


def _excerpt(tokens: list[str], position: int) -> _Excerpt:
    start, stop = max(0, position - _CONTEXT_TOKENS), position + _CONTEXT_TOKENS + 1
    return _Excerpt(
        before=tokens[start:position],
        token=tokens[position],
        after=tokens[position + 1 : stop],
        is_cut_before=start > 0,
        is_cut_after=stop < len(tokens),
    )


def _energy_response(objective: Objective, beliefs: Beliefs, probed: Indices) -> np.ndarray:
    """Set each example's `probed` position to each state in turn, and see which other responds.

    Returns:
        The mean change in the energy's gradient there, `[state that is set, state that responds]`.
    """
    assert objective.energy is not None
    num_examples, _, num_states = beliefs.unary.shape
    examples = np.arange(num_examples)
    gradients = []
    for one_hot in torch.eye(num_states).to(beliefs.unary):
        unary = beliefs.unary.clone()
        unary[examples, probed] = one_hot
        _, gradient = objective.energy.with_gradient(Beliefs(unary, lambda: beliefs.pairwise))
        gradients.append(gradient.unary.cpu().numpy())

    responses = np.array(gradients) - np.mean(gradients, 0)  # [states, examples, positions, states]
    responses -= responses.mean(3, keepdims=True)
    responses[:, examples, probed] = 0
    most_responsive = np.abs(responses).sum((0, 3)).argmax(1)
    return responses[:, examples, most_responsive].mean(1)
