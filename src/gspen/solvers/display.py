"""An inference result in a notebook."""

from torch import Tensor

from gspen.drawing import Html, element, html_table, joined

_MAX_EXAMPLES, _MAX_NODES = 8, 40


def result_html(summary: str, beliefs: Tensor, labels: Tensor, *figures: Tensor) -> Html:
    """`figures` are the value, the gap and the iterations."""
    sure = beliefs.detach().gather(2, labels[..., None])[..., 0]
    present, rows = beliefs.detach().sum(2) > 0, []
    for example in range(min(len(labels), _MAX_EXAMPLES)):
        nodes = present[example].nonzero()[:, 0].tolist()
        cells = [
            _node(n, int(labels[example, n]), float(sure[example, n])) for n in nodes[:_MAX_NODES]
        ]
        value, gap, steps = (each[example].item() for each in figures)
        shown = joined([*cells, " …" * (len(nodes) > _MAX_NODES)])
        rows.append([example, shown, f"{value:.4g}", f"{gap:.2g}", steps])
    table = html_table(
        ["example", "labels, paler where unsure", "value", "gap", "iterations"], rows, 2
    )
    return element("div", element("code", summary), table)


def _node(node: int, label: int, belief: float) -> Html:
    colour = f"rgba(67,147,195,{0.7 * belief:.2f})"
    style = f"display:inline-block;padding:0 .35em;margin:1px;background:{colour}"
    return element("span", label, title=f"node {node}: belief {belief:.3f}", style=style)
