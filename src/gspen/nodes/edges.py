"""The scores of a graph's links: for the pair of labels, and for each end's label alone."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import fast_dropout

_LINKS_AT_ONCE = 1 << 14  # Their hidden layer then stays in the cache.
_AGREEMENT_SCALE = 10.0  # Whether neighbours agree is learned first, and is penalised least.


class LinkBatch(NamedTuple):
    """The links of a batch, whose nodes are numbered through all its graphs."""

    sources: Tensor  # [L]
    targets: Tensor  # [L]
    inputs: Tensor  # [L, F], which begin with a 1
    degrees: Tensor  # [n]


class LinkScores(nn.Module):
    """A table and a Potts weight that all links share, and a network's changes to them.

    The network reads a link's inputs and both its nodes'. It also scores the label of each end
    alone, and a node takes the mean of those scores. With no `hidden` units there is no network.
    Without `has_tables`, pairs have Potts weights alone, whose cost is linear in the classes.
    """

    def __init__(
        self,
        num_classes: int,
        node_inputs: int,
        link_inputs: int,
        *,
        hidden: int,
        dropout: float,
        has_tables: bool,
    ) -> None:
        super().__init__()
        self.num_classes, self.dropout, self.has_tables = num_classes, dropout, has_tables
        num_outputs = 1 + 2 * num_classes + has_tables * num_classes**2
        self.shared = nn.Parameter(torch.zeros(num_outputs))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.node_weight = nn.Parameter(_uniform(node_inputs, 2 * hidden))
        self.link_weight = nn.Parameter(_uniform(link_inputs, hidden))
        self.output = nn.Parameter(torch.zeros(hidden, num_outputs))

    def forward(self, unary: Tensor, inputs: Tensor, links: LinkBatch) -> tuple[Tensor, Tensor]:
        """Return the nodes' new scores `[n, K]`, and tables `[L, K, K]` or Potts weights `[L]`."""
        as_source, as_target = (inputs @ self.node_weight).tensor_split(2, 1)
        shared = torch.cat([_AGREEMENT_SCALE * self.shared[:1], self.shared[1:]])
        classes = self.num_classes
        totals, pairwise = torch.zeros_like(unary), []
        blocks = (part.split(_LINKS_AT_ONCE) for part in links[:3])
        for sources, targets, link_inputs in zip(*blocks, strict=True):
            hidden = as_source.index_select(0, sources) + as_target.index_select(0, targets)
            hidden = functional.relu(hidden.addmm(link_inputs, self.link_weight))
            hidden = fast_dropout(hidden, self.dropout) if self.training else hidden
            outputs = torch.addmm(shared, hidden, self.output)
            agreement, of_source, of_target, tables = outputs.tensor_split(
                [1, 1 + classes, 1 + 2 * classes], 1
            )
            totals.index_add_(0, sources, of_source).index_add_(0, targets, of_target)
            # The more neighbours a node has, the less each of them tells.
            scale = (links.degrees[sources] * links.degrees[targets]).pow(-0.25)
            if self.has_tables:
                diagonal = torch.diag_embed(agreement.expand(-1, classes))
                pairwise.append((tables.view_as(diagonal) + diagonal) * scale.view(-1, 1, 1))
            else:
                pairwise.append(agreement[:, 0] * scale)
        unary = self.log_scale.exp() * unary + totals / links.degrees[:, None]
        return unary, torch.cat(pairwise)


def _uniform(inputs: int, outputs: int) -> Tensor:
    return torch.empty(inputs, outputs).uniform_(-1, 1) / inputs**0.5
