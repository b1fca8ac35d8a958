"""An energy for graphs of any size, which reads each node's neighbourhood as a whole."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.regions import Scores, View

_NUM_RELATIONS = 4
_ABSENCE_SCALE = 3.0


class GraphContext(NamedTuple):
    """What a `NodeClassifier` gives its energy as `scores.context`. The padding is 0.

    Attributes:
        nodes: `[B, N, D]`: what the networks read of each node.
        edges: `[B, E, 2, F]`: a 1 and then the features, summed over the times that an edge is
            listed in its own direction, and in the other.
    """

    nodes: Tensor
    edges: Tensor


class Neighbourhood(BuiltInEnergy):
    """T = Σᵢ pᵢ · U softplus(W·(i's neighbours' beliefs, and the whole graph's) + bᵢ).

    Edge scores add up, one neighbour at a time. This can learn that one neighbour in some state is
    enough, that two are too many, or that a graph has one node in some state. The neighbours'
    beliefs are summed under several relations, to which each edge belongs by a learned degree. Of
    the graph it reads each state's share, and the chance that no other node is in that state.

    With a `GraphContext`, bᵢ and the relations depend on the features.
    """

    name = "neighbourhood"

    def __init__(
        self, num_states: int, *, hidden: int = 64, node_inputs: int = 0, edge_inputs: int = 0
    ) -> None:
        super().__init__()
        self.num_states, self.hidden = num_states, hidden
        self.node_inputs, self.edge_inputs = node_inputs, edge_inputs
        self.weight = nn.Parameter(torch.randn(_NUM_RELATIONS + 2, num_states, hidden) / 2)
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.node_weight = nn.Parameter(torch.randn(node_inputs, hidden) / (2 + node_inputs) ** 0.5)
        self.edge_weight = nn.Parameter(torch.randn(2 * edge_inputs, _NUM_RELATIONS))
        self.output = nn.Parameter(torch.zeros(hidden, num_states))

    def bind(self, scores: View) -> Bound:
        batch, nodes, _ = scores.unary.shape
        weight, output = self.weight.to(scores.unary), self.output.to(scores.unary)
        by_relation, by_share, by_absence = weight[:-2].flatten(0, 1), weight[-2], weight[-1]
        receivers, senders, relations = self._relations(scores)
        offset = self.bias.to(weight)
        if self.node_inputs:
            offset = offset + _context(scores).nodes @ self.node_weight.to(weight)
        sizes = scores.mask.sum(1).clamp_min(1).view(-1, 1, 1)

        def gather(values: Tensor, to: Tensor, origin: Tensor) -> Tensor:
            """Sum `[B·N, relations or 1, K]` along the edges, for each relation."""
            totals = values.new_zeros(batch * nodes, _NUM_RELATIONS, self.num_states)
            return totals.index_add_(0, to, values.index_select(0, origin) * relations[..., None])

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            own = beliefs.unary
            around = gather(own.flatten(0, 1)[:, None], receivers, senders).view(batch, nodes, -1)
            counts = own.sum(1, keepdim=True)
            absence = _ABSENCE_SCALE * (own - counts).exp()  # That no other node has the state.
            hidden = around @ by_relation + absence @ by_absence + offset
            hidden = hidden + (counts / sizes) @ by_share
            node_scores = functional.softplus(hidden) @ output

            def gradient() -> Scores:
                slopes = hidden.sigmoid() * (own @ output.T)
                by_around = slopes.flatten(0, 1) @ by_relation.T
                by_around = by_around.view(-1, _NUM_RELATIONS, self.num_states)
                as_neighbour = gather(by_around, senders, receivers).sum(1).view_as(own)
                as_share = slopes.sum(1, keepdim=True) @ by_share.T / sizes
                by_others = absence * (slopes @ by_absence.T)
                as_other = by_others - by_others.sum(1, keepdim=True)
                return Scores(node_scores + as_neighbour + as_share + as_other)

            return (own * node_scores).sum((1, 2)), gradient

        return value_and_grad

    def _relations(self, scores: View) -> tuple[Tensor, Tensor, Tensor]:
        """Return each edge in both directions: its two rows of `[B·N]`, and its relations' weights.

        Those fall with the root of the receiver's degree, so that a hub's sums stay in range.
        """
        batch, nodes, _ = scores.unary.shape
        starts = nodes * torch.arange(batch, device=scores.unary.device).view(-1, 1, 1)
        first, second = (scores.edges + starts)[scores.edge_mask].unbind(1)
        receivers, senders = torch.cat([first, second]), torch.cat([second, first])
        relations = scores.unary.new_ones(len(receivers), _NUM_RELATIONS)
        if self.edge_inputs:
            listed = _context(scores).edges[scores.edge_mask]
            both_ways = torch.cat([listed, listed.flip(1)]).flatten(1)
            relations = 2 * (both_ways @ self.edge_weight.to(both_ways)).sigmoid()
        degrees = torch.bincount(receivers, minlength=batch * nodes).to(relations)
        return receivers, senders, relations * degrees[receivers, None].rsqrt()


def _context(scores: View) -> GraphContext:
    context: object = scores.context
    assert isinstance(context, GraphContext)
    return context
