"""The model for sequences: a document is a chain, which is cut between its sentences."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import Scaler
from gspen.encoders.tokens.contract import Extents, Shape, TokenEncoder
from gspen.energies.documents import Agreement
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.kernels.hashing import first_alike
from gspen.regions import UNKNOWN, Energy
from gspen.solvers.objective import Objective
from gspen.tagset import Tagset
from gspen.training.examples import Batch, Sequences
from gspen.training.model import Model, Problem, Tables
from gspen.training.recipes import Stage

_HIDDEN = 128
_RANK = 8
_LENGTH_STEP = 32  # Long chains are padded to a multiple of this, as each length needs its graph.


class _Transitions(Tables):
    """A CRF's parameters: one table for all edges, and scores for the first and the last tag."""

    def __init__(self, num_states: int) -> None:
        super().__init__(num_states, num_states)
        self.first = nn.Parameter(torch.zeros(num_states))
        self.last = nn.Parameter(torch.zeros(num_states))


class SequenceModel(Model):
    """`graph` is the longest chain in training. It limits only parts that have a fixed size.

    With no `encoder`, each position is scored from its own row of features.
    """

    def __init__(
        self, scaler: Scaler, graph: Graph, tagset: Tagset, encoder: TokenEncoder | None
    ) -> None:
        super().__init__(scaler, graph, len(tagset.states))
        self.tagset, self.encoder = tagset, encoder

    @property
    def size(self) -> tuple[int, ...]:
        return (self.num_states,)

    def position_scores(self, part: Sequences) -> Tensor:
        """`[rows, K]`."""
        assert self.scores is not None
        if part.scores is not None:
            return torch.from_numpy(part.scores).to(self.device)
        if self.encoder is None:
            return self.scores(self.scaler(part.features))
        return self.scores(part.features, Extents(part.sentence_lengths, part.lengths))

    def _problem(self, batch: Batch) -> Problem:
        part: Sequences = batch.part
        count, length = len(part), self._padded_length(batch)
        present = np.arange(length) < part.lengths[:, None]
        places = torch.from_numpy(np.flatnonzero(present)).to(self.device)

        def padded(rows: Tensor | np.ndarray) -> Tensor:
            rows = torch.as_tensor(rows, device=self.device)
            table = rows.new_zeros(count * length, *rows.shape[1:]).index_copy_(0, places, rows)
            return table.unflatten(0, (count, length))

        scores = self.position_scores(part)
        pairwise: Tensor | None = None
        if not math.isfinite(scores.detach().sum()):
            self._check_finite(batch, padded(scores))
        if isinstance(self.edges, Tables):
            pairwise = self.edges.tables
        elif self.edges is not None:  # An edge is scored from its second position.
            flat = padded(self.edges(self.scaler(part.features)))[:, 1:]
            pairwise = flat.unflatten(2, (self.num_states, self.num_states))
        if (legal := self.tagset.legal) is not None:
            pairwise = self._forbidden(legal.between) + (0 if pairwise is None else pairwise)
        for flags, table in zip((part.opens, np.roll(part.opens, -1)), self._ends(), strict=False):
            rows = torch.from_numpy(np.flatnonzero(flags)).to(self.device)
            scores = scores.index_add(0, rows, table.expand(len(rows), -1))

        graph = chain_of(length, chained=pairwise is not None)
        cut = pairwise is not None and part.opens.sum() > count
        return Problem(
            graph,
            padded(scores),
            pairwise,
            None if present.all() else torch.from_numpy(present).to(self.device),
            padded(~part.opens)[:, 1:] if cut else None,
            padded(_groups(part)) if isinstance(self.energy, Agreement) else None,
        )

    def _ends(self) -> list[Tensor]:
        """The scores of a sentence's first state and of its last, if there are any."""
        ends = []
        if isinstance(self.edges, _Transitions):
            ends.append(torch.stack([self.edges.first, self.edges.last]))
        if (legal := self.tagset.legal) is not None:
            ends.append(self._forbidden(np.stack([legal.first, legal.last])))
        return list(torch.stack(ends).sum(0)) if ends else []

    def _forbidden(self, allowed: np.ndarray) -> Tensor:
        return torch.from_numpy(np.where(allowed, 0, -np.inf).astype(np.float32)).to(self.device)

    def _padded_length(self, batch: Batch) -> int:
        lengths = batch.part.lengths
        longest, per_edge = (
            int(lengths.max()),
            isinstance(self.edges, Tables) and self.edges.tables.ndim == 3,
        )
        if not (per_edge or hasattr(self.energy, "num_nodes")):
            free = longest > 4 * _LENGTH_STEP and isinstance(self.energy, Agreement | None)
            return longest + -longest % _LENGTH_STEP if free else longest
        if longest > self.graph.num_nodes:
            raise InputError(
                f"this model's recipe fixes the length at {self.graph.num_nodes} or less, that of "
                f"the longest sequence in training; sequence {batch.indices[lengths.argmax()]} "
                f"has {longest}"
            )
        return self.graph.num_nodes

    def _possible(self, batch: Batch, objective: Objective) -> Tensor:
        """The tagger has made the labels legal, so they need no check."""
        extra = objective.polytope.graph.num_nodes - batch.labels.shape[1]
        labels = functional.pad(batch.labels, (0, extra), value=UNKNOWN).to(self.device)
        table = torch.from_numpy(self.tagset.possible).to(self.device)
        return table[labels.clamp_min(0)] | (labels == UNKNOWN)[..., None]

    def _new_scores(self, stage: Stage) -> nn.Module:
        if self.encoder is None:
            return self._perceptron(stage, self.num_states)
        hidden = stage.hidden[0] if stage.hidden else _HIDDEN
        return self.encoder.network(
            Shape(self.num_states, hidden, stage.dropout, stage.input_dropout)
        )

    def _new_edges(self, stage: Stage) -> nn.Module:
        if stage.network == "mlp":
            return self._perceptron(stage, self.num_states**2)
        if stage.network == "shared":
            return _Transitions(self.num_states)
        return Tables(self.graph.num_edges, self.num_states, self.num_states)

    def _new_energy(self, stage: Stage) -> Energy:
        if stage.network == "document":
            return Agreement(self.num_states, hidden=stage.hidden[0] if stage.hidden else _RANK)
        return super()._new_energy(stage)


def _groups(part: Sequences) -> np.ndarray:
    """What `Agreement` takes as its context, a row per token."""
    assert part.mentions is not None
    *relations, classes = np.ascontiguousarray(part.mentions.T)
    firsts = [first_alike(keys, part.lengths) for keys in relations]
    return np.stack([*firsts, classes.view(np.int64)], 1)


@lru_cache(maxsize=256)
def chain_of(length: int, *, chained: bool = True) -> Graph:
    return Graph.chain(length) if chained else Graph(length)
