"""Where a graph's nodes and edges go in a picture. `templates/drawing.html` makes it an SVG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

POSITIVE, NEGATIVE, NEUTRAL = "#2166ac", "#d6604d", "#8c96a0"

_WIDTH, _HEIGHT, _MARGIN = 760, 440, 28
_ITERATIONS = 200
_MAX_STRETCH = 1.8  # Of one axis against the other.
_MAX_EDGE_LENGTH = 150

_Points = NDArray[np.float64]  # [nodes, 2]


class Dot(NamedTuple):
    """A node."""

    name: str
    x: float
    y: float


class Line(NamedTuple):
    """An edge."""

    start: Dot
    end: Dot
    colour: str
    width: float
    dashed: bool


class Drawing(NamedTuple):
    """A graph, laid out."""

    dots: list[Dot]
    lines: list[Line]
    width: int = _WIDTH
    height: int = _HEIGHT
    margin: int = _MARGIN
    dot_colour: str = NEUTRAL


def draw_graph(
    names: Sequence[str], edges: NDArray[np.integer], weights: NDArray[np.floating] | None = None
) -> Drawing:
    """Lay out a graph. An edge is as thick as its weight is large, and dashed if it is negative."""
    points = _fit_to_picture(_stress_majorisation(_graph_distances(len(names), edges)))
    dots = [Dot(name, x, y) for name, (x, y) in zip(names, points.tolist(), strict=True)]

    weights = np.zeros(len(edges)) if weights is None else weights
    largest = float(np.abs(weights).max(initial=1e-12))
    lines = []
    for (first, second), weight in zip(edges.tolist(), weights.tolist(), strict=True):
        colour = POSITIVE if weight > 0 else NEGATIVE if weight < 0 else NEUTRAL
        width = 1 + 4 * abs(weight) / largest
        lines.append(Line(dots[first], dots[second], colour, width, dashed=weight < 0))
    return Drawing(dots, lines)


def _graph_distances(num_nodes: int, edges: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return the shortest paths' lengths, and a moderate distance where there is no path."""
    from scipy.sparse.csgraph import shortest_path  # Slow to import.

    ends = edges.reshape(-1, 2).T.astype(np.int32)
    adjacency = sparse.csr_array((np.ones(len(edges)), ends), (num_nodes, num_nodes))
    distances = shortest_path(adjacency, directed=False, unweighted=True)
    unreachable = np.isinf(distances)
    distances[unreachable] = max(distances[~unreachable].max() / 2 + 1, num_nodes**0.5 / 2)
    return distances


def _stress_majorisation(distances: NDArray[np.float64]) -> _Points:
    """Return points that are about these distances apart (Gansner, Koren and North 2004)."""
    points = _classical_scaling(distances)
    if len(points) == 1:
        return points
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    for _ in range(_ITERATIONS):
        offsets = points[:, None] - points
        lengths = np.linalg.norm(offsets, axis=2).clip(min=1e-9)
        targets = points + offsets * (distances / lengths)[..., None]
        mean_targets = (weights[..., None] * targets).sum(1) / weights.sum(1, keepdims=True)
        points = (points + mean_targets) / 2
    return points


def _classical_scaling(distances: NDArray[np.float64]) -> _Points:
    """Return a first layout, with a little noise so that no two points coincide."""
    count = len(distances)
    centring = np.eye(count) - 1 / count
    eigenvalues, eigenvectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    coordinates = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
    leading = coordinates[:, ::-1][:, :2]
    points = np.random.default_rng(0).normal(0, 0.01, (count, 2))
    points[:, : leading.shape[1]] += leading
    return points


def _fit_to_picture(points: _Points) -> _Points:
    """Scale and shift the points, so that they lie in the middle of the picture."""
    room = np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN
    scales = room / np.ptp(points, axis=0).clip(min=1e-9)
    scales = scales.clip(max=min(_MAX_STRETCH * scales.min(), _MAX_EDGE_LENGTH))
    middle = (points.max(0) + points.min(0)) / 2
    return ((points - middle) * scales + room / 2 + _MARGIN).round(1)
