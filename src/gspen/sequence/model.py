"""The model for sequences: a document is a chain, which is cut between its sentences."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gspen.encoders.features import Scaler
from gspen.encoders.tokens.attributes import Attributes
from gspen.encoders.tokens.base import EncodedTokens, Lengths, NetworkSettings, TokenEncoder
from gspen.energies.base import full_precision
from gspen.energies.documents import Agreement
from gspen.energies.records import Record
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.kernels.hashing import first_alike
from gspen.losses import Loss
from gspen.matrices import Flags
from gspen.regions import UNKNOWN, Energy
from gspen.sequence.chains import Chains, OutOfRangeError
from gspen.sequence.examples import SequenceExamples
from gspen.sequence.lexicon import Lexicon
from gspen.sequence.reranking import Reranking
from gspen.sequence.row_losses import chain_loss, cross_entropy, marginal_loss, sum_sentences
from gspen.sequence.single_step import single_step, takes_single_step
from gspen.sequence.span_losses import Annotation, expected_in_spans, span_log_z
from gspen.sequence.tagset import Tagset
from gspen.solvers.objective import Objective
from gspen.solvers.solve import maximum, solve
from gspen.storage.checks import check_kind, require
from gspen.storage.state import Saveable, State
from gspen.training.energy_spec import EnergyFactory, EnergySpec
from gspen.training.examples import Batch
from gspen.training.model import BatchScores, StructuredModel, Tables, new_perceptron
from gspen.training.model_state import check_parts, get_parts, restore_parts
from gspen.training.recipes import Stage, built_in_energy

_DEFAULT_HIDDEN = 128
_MIN_BELIEF = 1e-20
_LENGTH_STEP = 32  # Long chains are padded to a multiple of this, as each length needs its graph.


class RowSolution(NamedTuple):
    """The answer of inference, with a row per position: the sentences' chains under some scores."""

    chains: Chains
    scores: Tensor
    beliefs: Tensor | None  # if an energy has needed them


class Transitions(Tables):
    """A CRF's parameters: one table for all edges, and scores for the first and the last tag."""

    def __init__(self, num_states: int) -> None:
        super().__init__(num_states, num_states)
        self.first = nn.Parameter(torch.zeros(num_states))
        self.last = nn.Parameter(torch.zeros(num_states))


class SummedParts(nn.Module):
    """A network scores parts, such as a state's field and its role, and a state sums its own."""

    parts: Tensor

    def __init__(self, network: nn.Module, parts: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("parts", torch.from_numpy(parts).float(), persistent=False)

    def forward(self, tokens: EncodedTokens, lengths: Lengths) -> Tensor:
        scores, num_states = self.network(tokens, lengths), self.parts.shape[1]
        return scores[:, :num_states].addmm(scores[:, num_states:], self.parts)


class SequenceModel(StructuredModel[SequenceExamples], Saveable):
    """It has an `encoder` of tokens, or a `scaler` for positions that are rows of numbers.

    `graph` is the longest chain in training. It limits only the parts that have a fixed size.

    Attributes:
        annotation: In training, how incomplete the tags are, if they are.
        lexicon: The sequences of tags that its energy has learned, if they recur.
    """

    kind = "sequence-model"

    def __init__(
        self,
        graph: Graph,
        tagset: Tagset,
        *,
        scaler: Scaler | None = None,
        encoder: TokenEncoder | None = None,
        annotation: Annotation | None = None,
    ) -> None:
        super().__init__(graph, len(tagset.states))
        self.tagset, self.scaler, self.encoder = tagset, scaler, encoder
        self.annotation = annotation
        self.lexicon: Lexicon | None = None

    @property
    def size(self) -> tuple[int, ...]:
        return (self.num_states,)

    @property
    def input_kind(self) -> str:
        if self.encoder is None:
            return "arrays"
        return "features" if isinstance(self.encoder, Attributes) else "tokens"

    @property
    def reads_mentions(self) -> bool:
        """Whether the energy relates the tokens of a document."""
        return getattr(self.energy, "needs", None) == "mentions"

    @property
    def reranks(self) -> bool:
        """Whether the energy is that of records, which reranks and is no part of the objective."""
        return isinstance(self.energy, Record)

    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        is_record = isinstance(energy, EnergySpec) and energy.name == Record.name
        return super().grow(stage, None if is_record else energy)  # It is not of the states' size.

    def objective(self, batch: Batch[SequenceExamples]) -> Objective:
        if self.reranks:
            return self.only("edges").objective(batch)
        return super().objective(batch)

    def with_lexicon(self, lexicon: Lexicon | None) -> Self:
        model = self._shallow_copy()
        model.lexicon = lexicon
        return model

    def rerank(self, objective: Objective, log_z: Tensor) -> Reranking:
        assert isinstance(self.energy, Record)
        return Reranking.of(objective, log_z, self.energy, self.tagset)

    def loss(self, batch: Batch[SequenceExamples]) -> Tensor:
        examples, stage = batch.examples, self.stages[-1]
        if self._has_only_legal_spans:
            return self._span_loss(batch)
        if self._has_independent_tags:
            return cross_entropy(self._finite_scores(batch), examples)
        if self.reranks:
            objective = self.objective(batch)
            possible = self._possible_states(batch, objective)
            return self.rerank(objective, maximum(objective)).loss(possible)
        if self.annotation is not None:
            return self._incomplete_loss(batch, self.annotation)
        if self.infers_by_rows:
            with suppress(OutOfRangeError):
                if self._is_likelihood and self._are_states(examples.labels):
                    chains, scores, _ = self.infer_by_rows(batch)
                    return chain_loss(chains, scores, examples)
                if stage.part == "energy" and stage.loss == "marginal" and not stage.reveal:
                    beliefs = self.infer_by_rows(batch).beliefs
                    assert beliefs is not None
                    return marginal_loss(beliefs, self._states_of(examples.labels), examples)
        return super().loss(batch)

    def node_scores(self, examples: SequenceExamples) -> Tensor:
        """Return each position's score for each state, `[rows, K]`."""
        assert self.scores is not None
        if examples.scores is not None:
            return torch.from_numpy(examples.scores).to(self.device)
        if self.scaler is not None:
            return self.scores(self.scaler(examples.features))
        return self.scores(examples.features, Lengths(examples.sentence_lengths, examples.lengths))

    def batch_scores(self, batch: Batch[SequenceExamples]) -> BatchScores:
        examples, length = batch.examples, self._padded_length(batch)
        mask, starts = examples.mask(length), examples.starts_sentence
        places = torch.from_numpy(np.flatnonzero(mask)).to(self.device)

        def padded(rows: Tensor | np.ndarray) -> Tensor:
            rows = torch.as_tensor(rows, device=self.device)
            table = rows.new_zeros(mask.size, *rows.shape[1:]).index_copy_(0, places, rows)
            return table.unflatten(0, mask.shape)

        scores = self._with_end_scores(self._finite_scores(batch), starts)
        pairwise: Tensor | None = self.edges.tables if isinstance(self.edges, Tables) else None
        if self.edges is not None and pairwise is None:  # An edge is scored from its second end.
            assert self.scaler is not None
            flat = padded(self.edges(self.scaler(examples.features)))[:, 1:]
            pairwise = flat.unflatten(2, (self.num_states, self.num_states))
        pairwise = self._with_legal_moves(pairwise)

        is_cut = pairwise is not None and examples.num_sentences > len(examples)
        return BatchScores(
            chain_graph(length, with_edges=pairwise is not None),
            padded(scores),
            pairwise,
            mask=None if mask.all() else torch.from_numpy(mask).to(self.device),
            edge_mask=padded(~starts)[:, 1:] if is_cut else None,
            context=padded(_mention_groups(examples)) if self.reads_mentions else None,
        )

    @property
    def infers_by_rows(self) -> bool:
        """Whether `infer_by_rows` applies, as it does to the default taggers of tokens."""
        stage, energy = self.stages[-1], self.energy
        has_chains = self.encoder is not None and (self.edges or self.tagset.legal) is not None
        is_exact = stage.temperature == 1 and stage.entropy != "regions"
        is_plain = isinstance(energy, Agreement) and energy.has_closed_form()
        is_quick = energy is None or (is_plain and takes_single_step(stage))
        return has_chains and is_exact and is_quick and self.device.type == "cpu"

    def infer_by_rows(self, batch: Batch[SequenceExamples]) -> RowSolution:
        """Return what `infer` finds, sooner. It may raise an `OutOfRangeError`."""
        examples = batch.examples
        with full_precision(self.device):
            scores = self._with_end_scores(self._finite_scores(batch), examples.starts_sentence)
            table = self._with_legal_moves(getattr(self.edges, "tables", None))
            assert table is not None
            chains = Chains(examples.sentence_lengths, table)
            if not isinstance(self.energy, Agreement):
                return RowSolution(chains, scores, None)
            context = torch.from_numpy(_mention_groups(examples))
            energy_grad = self.energy.bind_rows(context, examples.lengths)
            return RowSolution(chains, *single_step(scores, chains, energy_grad, examples))

    def get_state(self) -> State:
        return {
            "tagset": self.tagset,
            "scaler": self.scaler,
            "encoder": self.encoder,
            "lexicon": self.lexicon,
            **get_parts(self),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        tagset, scaler, encoder = state["tagset"], state["scaler"], state["encoder"]
        check_kind("the tagset", tagset, Tagset)
        if encoder is None:
            check_kind("the scaler", scaler, Scaler)
        else:
            check_kind("the encoder", encoder, TokenEncoder)
            require(scaler is None, "the model has both an encoder and a scaler")
        model = cls(Graph(**state["graph"]), tagset, scaler=scaler, encoder=encoder)
        model.lexicon = state.get("lexicon")
        check_networks(state["stages"], model.input_kind)
        restore_parts(model, state, pretrained_scores=bool(encoder and encoder.is_fine_tuned))
        return model

    def check(self) -> None:
        check_parts(self)
        check_kind("the lexicon", self.lexicon, Lexicon, type(None))
        require(getattr(self.energy, "needs", None) != "log-odds", "the energy is for label sets")
        require(self.input_kind == "tokens" or not self.reads_mentions, "the energy is for tokens")
        nodes = self.graph.num_nodes
        is_chain = self.graph.num_edges == nodes - 1 and self.graph == Graph.chain(nodes)
        require(is_chain, "the graph is not a chain")

    @property
    def _is_likelihood(self) -> bool:
        """Whether the loss is the exact likelihood of a model without an energy."""
        stage = self.stages[-1]
        is_likelihood = Loss(stage.loss, stage.margin).is_likelihood and stage.temperature == 1
        is_exact = stage.entropy != "regions" and not stage.reveal
        return is_likelihood and is_exact and self.energy is None

    @property
    def _has_independent_tags(self) -> bool:
        """Whether the loss is the likelihood of tokens' tags that nothing joins."""
        has_no_moves = self.edges is None and self.tagset.legal is None
        return self._is_likelihood and has_no_moves and self.encoder is not None

    @property
    def _has_only_legal_spans(self) -> bool:
        """Whether the loss is the likelihood of BIOES states, whose moves have no scores."""
        has_scores_alone = self.edges is None and self.tagset.expanded
        return self._is_likelihood and has_scores_alone and self.device.type == "cpu"

    def _are_states(self, labels: NDArray[np.integer]) -> bool:
        """Return whether each label leaves just one state possible."""
        return bool(labels.min() >= 0 and labels.max() < self.num_states)

    def _states_of(self, labels: NDArray[np.integer]) -> Flags:
        """Return the states that each label leaves possible, `[rows, K]`."""
        return self.tagset.states_of_label[labels.clip(min=0)] | (labels == UNKNOWN)[:, None]

    def _finite_scores(self, batch: Batch[SequenceExamples]) -> Tensor:
        """Return the node scores, `[rows, K]`, or raise the error for those that overflow."""
        scores = self.node_scores(batch.examples)
        if not math.isfinite(scores.detach().sum()):
            by_example = scores.split(batch.examples.lengths.tolist())
            self._check_finite(batch, pad_sequence(list(by_example), batch_first=True))
        return scores

    def _span_loss(self, batch: Batch[SequenceExamples]) -> Tensor:
        """Return that likelihood's loss, in time linear in the states.

        It lets two spans of one type meet even if IOB1's tags lack a B for it, which only
        prediction must forbid.
        """
        examples, tagset = batch.examples, self.tagset
        scores, lengths = self._finite_scores(batch), examples.sentence_lengths
        has_tag, labels = tagset.tag_of_state[-1] >= 0, examples.labels
        if self._are_states(labels):
            losses = span_log_z(scores, has_tag, lengths, less=labels.astype(np.int64))
        else:
            given = scores
            if self.annotation is not None:
                given = scores + self._overlooking(labels == UNKNOWN, self.annotation)
            log_z_given = span_log_z(given, self._states_of(labels) & has_tag, lengths)
            losses = span_log_z(scores, has_tag, lengths) - log_z_given
        if self.annotation is not None:
            share = expected_in_spans(scores, has_tag, lengths) / len(scores)
            losses = losses + self.annotation.ratio_penalty(share)
        return sum_sentences(losses, examples).float()

    def _incomplete_loss(self, batch: Batch[SequenceExamples], annotation: Annotation) -> Tensor:
        """Return the log loss of what is marked, and the penalty on the share of spans."""
        examples, objective = batch.examples, self.objective(batch)
        possible, solution = self._possible_states(batch, objective), solve(objective)
        beliefs, is_unmarked = solution.beliefs.unary, possible.all(2)
        is_in_span = torch.from_numpy(self.tagset.field_of_state >= 0).to(self.device)
        in_spans = beliefs[..., is_in_span].sum(2)
        if self.stages[-1].loss == "marginal":
            if_marked = (beliefs * possible).sum(2).clamp_min(_MIN_BELIEF)
            losses = -(1 - annotation.recall * in_spans).where(is_unmarked, if_marked).log().sum(1)
        else:
            given = objective.plus(self._overlooking(is_unmarked, annotation)).given(possible)
            losses = solution.value - maximum(given)
        sentences = torch.from_numpy(np.bincount(examples.example_of_sentence)).to(self.device)
        return losses + sentences * annotation.ratio_penalty(in_spans.sum() / len(examples.labels))

    def _overlooking(self, is_unmarked: Tensor | np.ndarray, annotation: Annotation) -> Tensor:
        """Return, for each position and state, the log-probability of a span that is unmarked."""
        counted = torch.from_numpy(self.tagset.counted_states).to(self.device)
        is_unmarked = torch.as_tensor(is_unmarked, device=self.device)
        return (is_unmarked[..., None] & counted) * math.log(1 - annotation.recall)

    def _with_end_scores(self, scores: Tensor, starts: Flags) -> Tensor:
        """Return node scores plus those of a sentence's first state and of its last."""
        ends, legal = [], self.tagset.legal
        if isinstance(self.edges, Transitions):
            ends.append(torch.stack([self.edges.first, self.edges.last]))
        if legal is not None:
            ends.append(self._forbidding(np.stack([legal.first, legal.last])))
        if not ends:
            return scores
        first, last = torch.stack(ends).sum(0)
        by_place = torch.stack([torch.zeros_like(first), first, last, first + last])
        places = torch.from_numpy(starts + 2 * np.roll(starts, -1)).to(self.device)
        return scores + by_place.index_select(0, places)

    def _with_legal_moves(self, pairwise: Tensor | None) -> Tensor | None:
        """Return edge scores that forbid what the scheme does."""
        if self.tagset.legal is None:
            return pairwise
        forbidden = self._forbidding(self.tagset.legal.between)
        return forbidden if pairwise is None else forbidden + pairwise

    def _forbidding(self, allowed: np.ndarray) -> Tensor:
        return torch.from_numpy(np.where(allowed, 0, -np.inf).astype(np.float32)).to(self.device)

    def _padded_length(self, batch: Batch[SequenceExamples]) -> int:
        lengths = batch.examples.lengths
        longest = int(lengths.max())
        has_table_per_edge = isinstance(self.edges, Tables) and self.edges.tables.ndim == 3
        if has_table_per_edge or hasattr(self.energy, "num_nodes"):
            if longest > self.graph.num_nodes:
                raise InputError(
                    f"this model's recipe fixes the length at {self.graph.num_nodes} or less, that "
                    "of the longest sequence in training; sequence "
                    f"{batch.indices[lengths.argmax()]} has {longest}"
                )
            return self.graph.num_nodes
        ignores_padding = self.energy is None or self.reads_mentions
        if ignores_padding and longest > 4 * _LENGTH_STEP:
            return longest + -longest % _LENGTH_STEP
        return longest

    def _possible_states(self, batch: Batch[SequenceExamples], objective: Objective) -> Tensor:
        """The labels were made legal before training, so they need no check."""
        mask = batch.examples.mask(objective.polytope.graph.num_nodes)
        padded = np.full(mask.shape, UNKNOWN)
        padded[mask] = batch.examples.labels
        labels = torch.from_numpy(padded).to(self.device)
        states_of_label = torch.from_numpy(self.tagset.states_of_label).to(self.device)
        return states_of_label[labels.clamp_min(0)] | (labels == UNKNOWN)[..., None]

    def _new_scores(self, stage: Stage) -> nn.Module:
        if self.encoder is None:
            assert self.scaler is not None
            return new_perceptron(stage, self.scaler.num_features, self.num_states)
        hidden = stage.hidden[0] if stage.hidden else _DEFAULT_HIDDEN
        settings = NetworkSettings(self.num_states, hidden, stage.dropout, stage.input_dropout)
        if stage.network != Record.name:
            return self.encoder.network(settings)
        parts = _parts_of_states(self.tagset)
        settings = settings._replace(
            num_states=self.num_states + len(parts),
            reads_whole_sequence=True,
        )
        return SummedParts(self.encoder.network(settings), parts)

    def _new_energy(self, stage: Stage) -> Energy:
        if stage.network == Record.name:
            return Record(len(self.tagset.fields))
        return super()._new_energy(stage)

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "mlp":
            assert self.scaler is not None
            return new_perceptron(stage, self.scaler.num_features, self.num_states**2)
        if stage.network == "shared":
            return Transitions(self.num_states)
        return Tables(self.graph.num_edges, self.num_states, self.num_states)


def check_networks(stages: Iterable[Stage], input_kind: str) -> None:
    """Refuse a recipe's networks that sequences of this kind cannot use."""
    for stage in stages:
        name = stage.network
        energy = built_in_energy(name) if stage.part == "energy" else None
        if name in ("blend", "association") or (energy and energy.needs == "log-odds"):
            raise InputError(f"the recipe's network {name!r} is for label sets only")
        if name == Record.name and input_kind == "arrays":
            raise InputError(f"the recipe's network {name!r} is for tokens and features only")
        if energy and energy.needs == "mentions" and input_kind != "tokens":
            raise InputError(f"the recipe's network {name!r} is for sequences of tokens only")
        has_fixed_size = energy is not None and "num_nodes" in energy.argument_names()
        needs_arrays = has_fixed_size or (stage.part == "edges" and name != "shared")
        if needs_arrays and input_kind != "arrays":
            raise InputError(
                f"the recipe's network {name!r} for the {stage.part} is for arrays; "
                "tokens take 'shared' edges, and a 'document', 'record', 'convolutional' or "
                "'pooled' energy"
            )


@lru_cache(maxsize=256)
def chain_graph(length: int, *, with_edges: bool = True) -> Graph:
    return Graph.chain(length) if with_edges else Graph(length)


def _parts_of_states(tagset: Tagset) -> np.ndarray:
    """Return `[parts, K]`: which states have each field, and each role. Rare fields need that."""
    if tagset.scheme is None:
        return np.empty((0, len(tagset.states)))
    roles, _ = tagset.roles_and_types
    of_fields = tagset.field_of_state == np.arange(len(tagset.fields))[:, None]
    return np.vstack([of_fields, roles == np.unique(roles)[:, None]])


def _mention_groups(examples: SequenceExamples) -> np.ndarray:
    """Return what the energy "document" takes as its context, a row per token."""
    assert examples.mentions is not None
    *relations, classes = np.ascontiguousarray(examples.mentions.T)
    firsts = [first_alike(keys, examples.lengths) for keys in relations]
    return np.stack([*firsts, classes.view(np.int64)], 1)
