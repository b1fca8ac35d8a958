"""An inference result in a notebook."""

from typing import NamedTuple

from torch import Tensor

_MAX_EXAMPLES, _MAX_NODES = 8, 40


class _NodeLabel(NamedTuple):
    node: int
    label: int
    belief: float  # in that label


class _ExampleRow(NamedTuple):
    nodes: list[_NodeLabel]
    has_more_nodes: bool
    value: float
    gap: float
    iterations: int


def result_html(
    summary: str, beliefs: Tensor, labels: Tensor, value: Tensor, gap: Tensor, iterations: Tensor
) -> str:
    """Return a table of the first examples' labels, shaded by belief. Masked nodes are left out."""
    from gspen.markup import render  # Inference needs no Jinja.

    rows = []
    for example, unary in enumerate(beliefs.detach()[:_MAX_EXAMPLES]):
        unmasked = unary.sum(1).nonzero()[:, 0].tolist()
        nodes = []
        for node in unmasked[:_MAX_NODES]:
            label = int(labels[example, node])
            nodes.append(_NodeLabel(node, label, unary[node, label].item()))
        row = _ExampleRow(
            nodes,
            has_more_nodes=len(unmasked) > _MAX_NODES,
            value=value[example].item(),
            gap=gap[example].item(),
            iterations=int(iterations[example]),
        )
        rows.append(row)
    return render("templates/result.html", summary=summary, examples=rows)
