"""The model for the nodes of graphs: a stack scores each node, and each example has its graph."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.neighbourhoods import GraphContext
from gspen.graph import Graph, GraphBatch
from gspen.losses import Loss
from gspen.losses.labels import possible_states
from gspen.nodes.edges import LinkBatch, LinkScores
from gspen.nodes.examples import GraphExamples
from gspen.nodes.recipes import check_network
from gspen.regions import UNKNOWN, Energy, Potts
from gspen.solvers.objective import Objective
from gspen.storage.checks import check_kind, check_number, require
from gspen.storage.state import Saveable, State
from gspen.training.energy_spec import EnergySpec
from gspen.training.examples import Batch
from gspen.training.model import BatchScores, StructuredModel
from gspen.training.model_state import check_parts, get_parts, restore_parts
from gspen.training.recipes import Stage

_MAX_REVEALED = 0.95
_PROBABILITY_SCALE = 2.0  # It brings probabilities near the spread of the standardised inputs.


class NodeModel(StructuredModel[GraphExamples], Saveable):
    """Inference always keeps to the examples' `known` labels, and the networks read them too.

    Attributes:
        node_inputs: How many of a node's features the networks read.
        edge_inputs: And of an edge's.
        has_tables: Whether an edge scores every pair of classes, or only their being equal.
    """

    kind = "node-model"

    def __init__(
        self, num_classes: int, node_inputs: int, edge_inputs: int, has_tables: bool
    ) -> None:
        super().__init__(Graph(1), num_classes)
        self.node_inputs, self.edge_inputs, self.has_tables = node_inputs, edge_inputs, has_tables

    @property
    def size(self) -> tuple[int, ...]:
        return (self.num_states,)

    def batch_scores(self, batch: Batch[GraphExamples]) -> BatchScores:
        examples = batch.examples
        graphs = GraphBatch([links.graph for links in examples.links])
        unary = self._tensor(examples.log_probabilities)
        inputs = self._node_inputs(examples)
        links, edges, is_reversed = self._links(examples, graphs.num_edges)

        def by_edge(values: Tensor, slots: Tensor, width: int = 1) -> Tensor:
            """Add up the links' values in `[B, E · width, ...]`."""
            totals = values.new_zeros(len(examples) * graphs.num_edges * width, *values.shape[1:])
            return totals.index_add_(0, slots, values).unflatten(0, (len(examples), -1))

        pairwise: Tensor | Potts | None = None
        if self.edges is not None:
            unary, by_link = self.edges(unary, inputs, links)
            if self.has_tables:
                pairwise = by_edge(
                    torch.where(is_reversed[:, None, None], by_link.mT, by_link), edges
                )
            else:
                pairwise = Potts(by_edge(by_link, edges))
        context = None
        if self.energy is not None:
            listed = by_edge(links.inputs, 2 * edges + is_reversed, 2)
            shape = len(examples), graphs.num_edges, 2, listed.shape[2]
            context = GraphContext(self._padded(inputs, examples), listed.view(shape))
        unary = self._padded(unary, examples)
        self._check_finite(batch, unary)
        return BatchScores(graphs, unary, pairwise, context=cast(Any, context))

    def objective(self, batch: Batch[GraphExamples]) -> Objective:
        objective = super().objective(batch)
        if (batch.examples.known == UNKNOWN).all():
            return objective
        return objective.given(self._allowed(batch.examples.known, batch.examples))

    def loss(self, batch: Batch[GraphExamples]) -> Tensor:
        """Reveal a random part of some graphs' labels, and return the loss of the other labels."""
        examples, stage = batch.examples, self.stages[-1]
        chances, shares = torch.rand(2, len(examples)).numpy()
        # Most shares are high, as they are when all of training's labels are given.
        shares = np.where(chances < stage.reveal, _MAX_REVEALED * np.sqrt(shares), 0)
        is_revealed = torch.rand(len(examples.labels)).numpy() < shares[examples.graph_of]
        known = np.where(is_revealed, examples.labels, examples.known)
        batch = replace(batch, examples=replace(examples, known=known))
        objective = self.objective(batch)
        losses = Loss(stage.loss, stage.margin)(objective, self._possible_states(batch, objective))
        return losses / self._tensor(1 - shares)  # So that every label counts once, on average.

    def mean_link_table(self, examples: GraphExamples) -> np.ndarray | None:
        """Return the mean scores `[K, K]` from a link's source to its target, if there are any."""
        links, _, _ = self._links(examples, 0)
        if self.edges is None or not len(links.sources):
            return None
        unary = self._tensor(examples.log_probabilities)
        mean = self.edges(unary, self._node_inputs(examples), links)[1].mean(0).numpy(force=True)
        return np.asarray(mean if self.has_tables else mean * np.eye(self.num_states))

    def _padded(self, rows: Tensor, examples: GraphExamples) -> Tensor:
        """Return `[B, N, ...]` from a row per node."""
        is_node = self._tensor(np.arange(examples.num_nodes.max()) < examples.num_nodes[:, None])
        padded = rows.new_zeros(*is_node.shape, *rows.shape[1:])
        return padded.index_put_((is_node,), rows)

    def get_state(self) -> State:
        sizes = [self.num_states, self.node_inputs, self.edge_inputs]
        return {"sizes": sizes, "has_tables": self.has_tables, **get_parts(self)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        num_classes, node_inputs, edge_inputs = state["sizes"]
        model = cls(num_classes, node_inputs, edge_inputs, state["has_tables"])
        for stage in state["stages"]:
            check_network(stage)
        restore_parts(model, state)
        return model

    def check(self) -> None:
        check_parts(self)
        check_kind("has_tables", self.has_tables, bool)
        for size in (self.num_states, self.node_inputs, self.edge_inputs):
            check_kind("a size of the model", size, int)
            check_number("a size of the model", size)
        sizes = {"num_states": self.num_states, **self._context_sizes}
        fits = all(getattr(self.energy, name, 0) in (0, size) for name, size in sizes.items())
        require(fits, "the energy is for other classes or features")

    @property
    def _context_sizes(self) -> dict[str, int]:
        return {
            "node_inputs": self.num_states + self.node_inputs,
            "edge_inputs": 1 + self.edge_inputs,
        }

    def _node_inputs(self, examples: GraphExamples) -> Tensor:
        """Return each node's probabilities, or else its known label, and then its features.

        A node that the stack was trained on has probabilities that are too good. Where it is met
        again its label is known, so the networks never see those.
        """
        known = self._tensor(examples.known).long()
        certain = functional.one_hot(known.clamp_min(0), self.num_states)
        estimated = self._tensor(examples.log_probabilities).exp()
        probabilities = torch.where(known[:, None] == UNKNOWN, estimated, certain)
        return torch.cat([_PROBABILITY_SCALE * probabilities, self._tensor(examples.inputs)], 1)

    def _links(self, examples: GraphExamples, num_edges: int) -> tuple[LinkBatch, Tensor, Tensor]:
        """Return the batch's links, each one's edge in `[B · E]`, and whether that is reversed."""
        graphs = examples.links
        pairs = zip(graphs, examples.starts, strict=True)
        ends = self._tensor(np.concatenate([links.ends + start for links, start in pairs]))
        inputs = self._tensor(np.concatenate([links.inputs for links in graphs]))
        edges = [links.edges + index * num_edges for index, links in enumerate(graphs)]
        is_reversed = np.concatenate([links.is_reversed for links in graphs])
        sources, targets = ends.T.contiguous()
        batch = LinkBatch(
            sources,
            targets,
            functional.pad(inputs, (1, 0), value=1),
            self._tensor(examples.degrees),
        )
        return batch, self._tensor(np.concatenate(edges)), self._tensor(is_reversed)

    def _possible_states(self, batch: Batch[GraphExamples], objective: Objective) -> Tensor:
        examples = batch.examples
        return self._allowed(
            np.where(examples.is_scored, examples.labels, examples.known), examples
        )

    def _allowed(self, codes: np.ndarray, examples: GraphExamples) -> Tensor:
        """Return the states `[B, N, K]` that these classes leave possible."""
        possible = possible_states("labels", self._tensor(codes), None, self.num_states)
        return ~self._padded(~possible, examples)

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self.device, torch.float32 if tensor.is_floating_point() else None)

    def _new_scores(self, stage: Stage) -> None:
        return None

    def _new_edges(self, stage: Stage) -> nn.Module:
        return LinkScores(
            self.num_states,
            *self._context_sizes.values(),
            hidden=stage.hidden[0] if stage.network == "mlp" else 0,
            dropout=stage.dropout,
            has_tables=self.has_tables,
        )

    def _new_energy(self, stage: Stage) -> Energy:
        hidden = {"hidden": stage.hidden[0]} if stage.hidden else {}
        options = {"num_states": self.num_states, "with_scores": stage.with_scores, **hidden}
        return EnergySpec.from_options(stage.network, **options, **self._context_sizes)()
