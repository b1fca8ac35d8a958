"""Graphs and tables as SVG and HTML, for notebooks and the report. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from scipy import sparse

POSITIVE, NEGATIVE, NEUTRAL = "#2166ac", "#d6604d", "#8c96a0"

_WIDTH, _HEIGHT, _MARGIN = 760, 440, 28
_ROUNDS = 200
_LONGEST_NAME = 22


class Html(str):
    """Markup. Any other string is text, and is escaped wherever it goes."""


def element(name: str, /, *children: object, **attributes: object) -> Html:
    """An attribute's `_` is written as `-`, and one at its end is dropped."""
    own = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{own}>{joined(children)}</{name}>")


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(each if isinstance(each, Html) else escape(str(each)) for each in parts))


def html_table(headings: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Html:
    """The first `left` columns are of text, and the others of figures."""

    def row(kind: str, cells: Sequence[object]) -> Html:
        sides = ["left"] * left + ["right"] * len(cells)
        aligned = (
            element(kind, x, style=f"text-align:{s}") for x, s in zip(cells, sides, strict=False)
        )
        return element("tr", *aligned)

    body = element("tbody", *(row("td", cells) for cells in rows))
    return element("table", element("thead", row("th", headings)), body)


def shortened(text: str, most: int = _LONGEST_NAME) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def graph_svg(names: Sequence[str], edges: np.ndarray, weights: np.ndarray | None = None) -> Html:
    """An edge with a weight is as thick as it is strong, and dashed if it is negative."""
    places, shapes = _layout(len(names), edges), []
    for at, (first, second) in enumerate(edges.tolist()):
        weight, (x1, y1), (x2, y2) = (
            0 if weights is None else weights[at],
            places[first],
            places[second],
        )
        style = {"stroke": POSITIVE if weight > 0 else NEGATIVE if weight < 0 else NEUTRAL}
        if weights is not None:
            style["stroke_width"] = f"{1 + 4 * abs(weight) / max(np.abs(weights).max(), 1e-12):.1f}"
            style["stroke_dasharray"] = "6 3" if weight < 0 else "none"
        shapes.append(element("line", x1=x1, y1=y1, x2=x2, y2=y2, opacity=0.6, **style))
    for name, (x, y) in zip(names, places.tolist(), strict=True):
        shapes.append(element("circle", element("title", name), cx=x, cy=y, r=4, fill=NEUTRAL))
        if len(names) <= 64:
            text = shortened(name)
            shapes.append(
                element(
                    "text",
                    text,
                    x=x,
                    y=y - 8,
                    text_anchor="middle",
                    font_size=12,
                    fill="currentColor",
                )
            )
    box = f"{-2 * _MARGIN} 0 {_WIDTH + 4 * _MARGIN} {_HEIGHT}"
    return element(
        "svg", *shapes, viewBox=box, role="img", style=f"max-width:{_WIDTH}px;width:100%"
    )


def _layout(count: int, edges: np.ndarray) -> np.ndarray:
    """Places whose distances are near those in the graph, by stress majorisation."""
    from scipy.sparse.csgraph import shortest_path  # Slow to import.

    links = sparse.csr_array(
        (np.ones(len(edges)), edges.reshape(-1, 2).T.astype(np.int32)), (count, count)
    )
    distances = shortest_path(links, directed=False, unweighted=True)
    apart = np.isinf(distances)
    distances[apart] = max(distances[~apart].max() / 2 + 1, count**0.5 / 2)
    centred = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centred @ distances**2 @ centred / 2)
    places = np.random.default_rng(0).normal(0, 0.01, (count, 2))
    places[:, : min(count, 2)] += (vectors * np.sqrt(values.clip(min=0)))[:, ::-1][:, :2]
    pulls = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    for _ in range(_ROUNDS if count > 1 else 0):
        offsets = places[:, None] - places
        lengths = np.linalg.norm(offsets, axis=2).clip(min=1e-9)
        wanted = places + offsets * (distances / lengths)[..., None]
        places = (places + (pulls[..., None] * wanted).sum(1) / pulls.sum(1, keepdims=True)) / 2
    room, spans = np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN, np.ptp(places, axis=0).clip(min=1e-9)
    scales = np.minimum(room / spans, min(1.8 * (room / spans).min(), 150))
    middle = (places.max(0) + places.min(0)) / 2
    return ((places - middle) * scales + room / 2 + _MARGIN).round(1)
