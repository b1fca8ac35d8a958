"""The pairs of nodes that are known to interact."""

from collections.abc import Callable, Hashable, Sequence, Sized
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from gspen.dependence import MutualInformation
from gspen.errors import InputError, check_count
from gspen.limits import MAX_EDGES, MAX_NODES

_MAX_DRAWN = 144

Owner = TypeVar("Owner")
Derived = TypeVar("Derived")


class Graph:
    """An immutable, undirected graph over the nodes `0 .. num_nodes - 1`.

    Args:
        num_nodes: How many nodes there are.
        edges: Pairs of nodes. Their order, and the order within a pair, are kept: entry
            `[e, a, b]` of a pairwise table scores edge e's first node in state a with its second
            in state b.

    Raises:
        InputError: For a self-loop, a repeated edge or a node that does not exist.

    Examples:
        >>> import gspen
        >>> graph = gspen.Graph(3, [(0, 1), (2, 1)])
        >>> graph
        <Graph of 3 nodes and 2 edges>
        >>> graph.edges.tolist()
        [[0, 1], [2, 1]]
    """

    def __init__(self, num_nodes: int, edges: ArrayLike = ()) -> None:
        check_count("num_nodes", num_nodes)
        self._num_nodes = int(num_nodes)
        _check_size(self._num_nodes, 0)
        self._pairs = _checked_pairs(edges, self._num_nodes)

    @classmethod
    def chain(cls, n: int) -> Self:
        """Build the chain with the edges (0, 1), (1, 2), ..., (n - 2, n - 1).

        Args:
            n: The number of nodes.

        Examples:
            >>> import gspen
            >>> gspen.Graph.chain(3).edges.tolist()
            [[0, 1], [1, 2]]
        """
        check_count("n", n)
        _check_size(int(n), int(n) - 1)
        return cls(n, np.column_stack([np.arange(n - 1), np.arange(1, n)]))

    @classmethod
    def star(cls, n: int, hub: int = 0) -> Self:
        """Build the star with an edge (hub, node) for each other node, in order.

        Args:
            n: The number of nodes.
            hub: The node at the centre.

        Examples:
            >>> import gspen
            >>> gspen.Graph.star(3, hub=1).edges.tolist()
            [[1, 0], [1, 2]]
        """
        check_count("n", n)
        check_count("hub", hub, least=0)
        if hub >= n:
            raise InputError(f"hub {hub} does not exist; the nodes are 0 to {n - 1}")
        _check_size(int(n), int(n) - 1)
        others = np.delete(np.arange(int(n)), hub)
        return cls(n, np.column_stack([np.full_like(others, hub), others]))

    @classmethod
    def grid(cls, h: int, w: int) -> Self:
        """Build the grid that joins each node to its right and lower neighbours.

        Nodes are numbered row by row. All edges to the right come first, then all edges downward.

        Args:
            h: The number of rows.
            w: The number of columns.

        Examples:
            >>> import gspen
            >>> gspen.Graph.grid(2, 2).edges.tolist()
            [[0, 1], [2, 3], [0, 2], [1, 3]]
        """
        check_count("h", h)
        check_count("w", w)
        h, w = int(h), int(w)  # A product of NumPy's integers could overflow.
        _check_size(h * w, 2 * h * w - h - w)
        nodes = np.arange(h * w).reshape(h, w)
        right = np.column_stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()])
        down = np.column_stack([nodes[:-1].ravel(), nodes[1:].ravel()])
        return cls(h * w, np.concatenate([right, down]))

    @classmethod
    def complete(cls, n: int) -> Self:
        """Build the graph with every edge (i, j) for i < j, in lexicographic order.

        Args:
            n: The number of nodes.

        Examples:
            >>> import gspen
            >>> gspen.Graph.complete(3).edges.tolist()
            [[0, 1], [0, 2], [1, 2]]
        """
        check_count("n", n)
        _check_size(int(n), int(n) * (int(n) - 1) // 2)
        return cls(n, np.column_stack(np.triu_indices(n, k=1)))

    @classmethod
    def from_adjacency(cls, matrix: ArrayLike | sparse.sparray) -> Self:
        """Build the graph that an adjacency matrix describes.

        Args:
            matrix: Square, and dense or sparse. It gives an edge (i, j), with i < j, wherever
                `matrix[i, j]` or `matrix[j, i]` is not 0. The edges are in lexicographic order.

        Examples:
            >>> import gspen
            >>> gspen.Graph.from_adjacency([[0, 0, 1], [0, 0, 0], [1, 1, 0]]).edges.tolist()
            [[0, 2], [1, 2]]
        """
        try:
            values = matrix if sparse.issparse(matrix) else np.asarray(_numpy(matrix), float)
            entries = sparse.coo_array(values)
        except (TypeError, ValueError):
            raise InputError("an adjacency matrix must be a square matrix of numbers") from None
        if entries.ndim != 2 or entries.shape[0] != entries.shape[1]:
            raise InputError(f"an adjacency matrix must be square; got {list(entries.shape)}")
        faults = {
            "is NaN": np.isnan(entries.data),
            "is a self-loop; clear the diagonal": (entries.row == entries.col)
            & (entries.data != 0),
        }
        for cause, faulty in faults.items():
            if faulty.any():
                row = entries.row[faulty.argmax()]
                column = entries.col[faulty.argmax()]
                raise InputError(f"entry [{row}, {column}] of the adjacency matrix {cause}")
        pairs = np.sort(np.column_stack(entries.nonzero()), axis=1)
        return cls(entries.shape[0], np.unique(pairs, axis=0))

    @classmethod
    def from_edge_index(
        cls, edge_index: ArrayLike | torch.Tensor, num_nodes: int
    ) -> tuple[Self, torch.Tensor]:
        """Build a graph from edges as PyTorch Geometric holds them.

        Self-loops are dropped, and of the columns that join the same two nodes the first is kept.

        Args:
            edge_index: `[2, E]` node numbers, with a column per edge.
            num_nodes: How many nodes there are.

        Returns:
            The graph, and the numbers of the columns that are its edges, in order. Index the edges'
            attributes with them. They are on the device of `edge_index`.

        Examples:
            >>> import gspen
            >>> graph, kept = gspen.Graph.from_edge_index([[0, 1, 1, 2], [1, 0, 1, 1]], 3)
            >>> graph.edges.tolist(), kept.tolist()
            ([[0, 1], [2, 1]], [0, 3])
        """
        graph = cls(num_nodes)
        columns = _checked_columns(edge_index, graph.num_nodes)
        kept = _first_of_each(_pair_keys(columns[0], columns[1], graph.num_nodes))
        kept = kept[columns[0, kept] != columns[1, kept]]
        _check_size(0, len(kept))
        graph._pairs = np.column_stack([columns[0, kept], columns[1, kept]])
        device = edge_index.device if isinstance(edge_index, torch.Tensor) else None
        return graph, torch.as_tensor(kept, device=device)

    @classmethod
    def from_networkx(cls, graph: Any, nodes: Sequence[Hashable] | None = None) -> Self:
        """Build a graph with the edges of a networkx graph, in its order.

        Args:
            graph: The networkx graph.
            nodes: Its nodes, such that `nodes[i]` becomes node i. By default nodes 0 to n − 1 keep
                their numbers, and others count as in `graph.nodes`.

        Examples:
            >>> import gspen, networkx
            >>> roads = networkx.Graph([("Oslo", "Bergen")])
            >>> gspen.Graph.from_networkx(roads, nodes=["Bergen", "Oslo"]).edges.tolist()
            [[1, 0]]
        """
        if not (hasattr(graph, "nodes") and callable(getattr(graph, "edges", None))):
            raise InputError(f"graph must be a networkx graph; got {type(graph).__name__}")
        if nodes is None:
            numbers = range(len(graph.nodes))
            nodes = numbers if set(graph.nodes) == set(numbers) else list(graph.nodes)
        number = {node: index for index, node in enumerate(nodes)}
        if len(number) != len(nodes):
            raise InputError("nodes names a node twice")
        if missing := [node for node in graph.nodes if node not in number]:
            raise InputError(f"the graph has a node {missing[0]!r}, which nodes does not name")
        return cls(len(nodes), [(number[first], number[second]) for first, second in graph.edges()])

    @classmethod
    def chow_liu(cls, labels: ArrayLike | sparse.sparray) -> Self:
        """Build the spanning tree with the most mutual information between labels.

        Args:
            labels: `[examples, nodes]` whole numbers, with NaN or -100 where unknown.

        References:
            Chow and Liu, "Approximating discrete probability distributions with dependence
            trees", IEEE Transactions on Information Theory, 1968.

        Examples:
            >>> import gspen
            >>> labels = [[0, 0, 0], [0, 1, 0], [1, 1, 1], [1, 1, 1], [0, 0, 1], [0, 0, 0]]
            >>> gspen.Graph.chow_liu(labels).edges.tolist()
            [[0, 1], [0, 2]]
        """
        information = MutualInformation(_numpy(labels))
        return cls(information.num_labels, information.spanning_tree())

    @classmethod
    def strongest_pairs(cls, labels: ArrayLike | sparse.sparray, k: int) -> Self:
        """Build the graph of the pairs with the most mutual information, strongest first.

        Args:
            labels: `[examples, nodes]` whole numbers, with NaN or -100 where unknown.
            k: The most edges that the graph may have.

        Examples:
            >>> import gspen
            >>> labels = [[0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1]]
            >>> gspen.Graph.strongest_pairs(labels, k=1).edges.tolist()
            [[0, 2]]
        """
        check_count("k", k, least=0)
        information = MutualInformation(_numpy(labels))
        count = information.num_labels
        _check_size(count, min(k, count * (count - 1) // 2))
        return cls(count, information.strongest(int(k)))

    @property
    def num_nodes(self) -> int:
        """The number of nodes, N."""
        return self._num_nodes

    @property
    def num_edges(self) -> int:
        """The number of edges, E."""
        return len(self._pairs)

    @property
    def edges(self) -> torch.Tensor:
        """A copy of the edges' node numbers, `[E, 2]`, in the order given."""
        return torch.from_numpy(self._pairs.copy())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return self.num_nodes == other.num_nodes and np.array_equal(self._pairs, other._pairs)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.num_nodes, self._pairs.tobytes()))

    def __reduce__(self) -> tuple[type[Self], tuple[int, NDArray[np.int64]]]:
        # The cached hash differs between processes, so it must not travel.
        return type(self), (self.num_nodes, self._pairs)

    def __repr__(self) -> str:
        return f"<Graph of {self.num_nodes} nodes and {self.num_edges} edges>"

    def _repr_html_(self) -> str:
        from gspen.drawing import draw_graph
        from gspen.markup import render  # Inference needs no Jinja.

        num_drawn = min(self.num_nodes, _MAX_DRAWN)
        edges = self.edges.numpy()
        edges = edges[(edges < num_drawn).all(1)][: 10 * _MAX_DRAWN]
        drawing = draw_graph([str(node) for node in range(num_drawn)], edges)
        is_whole = num_drawn == self.num_nodes and len(edges) == self.num_edges
        return render(
            "templates/graph.html", summary=repr(self), drawing=drawing, is_whole=is_whole
        )


class GraphBatch:
    """A graph per example. `num_nodes` and `num_edges` are the sizes that all are padded to.

    By default those are the largest graph's. `sizes` `[B, 2]` holds each graph's own.
    """

    def __init__(
        self, graphs: Sequence[Graph], num_nodes: int | None = None, num_edges: int | None = None
    ) -> None:
        self.graphs = tuple(graphs)
        sizes = [(graph.num_nodes, graph.num_edges) for graph in self.graphs]
        self.sizes: NDArray[np.int64] = np.array(sizes, np.int64).reshape(-1, 2)
        most_nodes, most_edges = self.sizes.max(0, initial=0).tolist()
        self.num_nodes: int = most_nodes if num_nodes is None else num_nodes
        self.num_edges: int = most_edges if num_edges is None else num_edges

    @cached_property
    def _pairs(self) -> NDArray[np.int64]:
        pairs = [graph._pairs for graph in self.graphs]  # noqa: SLF001 (`edges` would copy each)
        return stack_rows(pairs, self.num_edges).reshape(len(pairs), self.num_edges, 2)

    @property
    def edges(self) -> torch.Tensor:
        """A copy of the edges' node numbers, `[B, E, 2]`. The padding is (0, 0)."""
        return torch.from_numpy(self._pairs.copy())

    def presence(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return which nodes `[B, N]` and which edges `[B, E]` are not padding."""
        nodes = np.arange(self.num_nodes) < self.sizes[:, :1]
        edges = np.arange(self.num_edges) < self.sizes[:, 1:]
        return torch.from_numpy(nodes), torch.from_numpy(edges)

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[Graph, ...], int, int]]:
        return type(self), (self.graphs, self.num_nodes, self.num_edges)

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes} nodes and {self.num_edges} edges"
        return f"<{len(self.graphs)} graphs of up to {sizes}>"


def cached_with(graph: Owner, build: Callable[[Owner], Derived]) -> Derived:
    """Return `build(graph)`, which is computed once and lives as long as the graph does."""
    attributes = vars(graph)
    if build.__qualname__ not in attributes:
        attributes[build.__qualname__] = build(graph)
    derived: Derived = attributes[build.__qualname__]
    return derived


def stack_rows(rows: Sequence[NDArray[Any]], length: int, padding: int = 0) -> NDArray[Any]:
    """Stack arrays, each padded to `length` along its first axis."""
    if not rows:
        return np.full((0, length), padding)
    stacked = np.full((len(rows), length, *rows[0].shape[1:]), padding, rows[0].dtype)
    for index, row in enumerate(rows):
        stacked[index, : len(row)] = row
    return stacked


def _numpy(values: Any) -> Any:
    """Return a tensor as an array, and anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    values = values.to_dense()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _check_size(nodes: int, edges: int) -> None:
    for name, count, limit in (("nodes", nodes, MAX_NODES), ("edges", edges, MAX_EDGES)):
        if count > limit:
            raise InputError(f"the graph would have {count:,} {name}; the limit is {limit:,}")


def _as_array(edges: Any) -> NDArray[Any]:
    if not isinstance(edges, Sized):
        edges = list(islice(edges, MAX_EDGES + 1))  # An iterator may never end.
    _check_size(0, len(edges))
    edges = _numpy(edges)
    return np.array(edges if isinstance(edges, np.ndarray) else list(edges))


def _checked_pairs(edges: ArrayLike, num_nodes: int) -> NDArray[np.int64]:
    try:
        pairs = _as_array(edges)
    except InputError:
        raise
    except (OverflowError, TypeError, ValueError):
        raise InputError("edges must be a list of pairs of node numbers") from None
    if pairs.shape[:1] == (0,):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InputError(f"edges must have shape [E, 2]; got {list(pairs.shape)}")
    if pairs.dtype.kind not in "iu":
        raise InputError(f"edges must hold whole node numbers; got {pairs.dtype} values")
    pairs = np.ascontiguousarray(pairs, np.int64)

    keys = _pair_keys(pairs[:, 0], pairs[:, 1], num_nodes)
    in_range = pairs.min() >= 0 and pairs.max() < num_nodes
    if in_range and (pairs[:, 0] != pairs[:, 1]).all() and np.diff(np.sort(keys)).all():
        return pairs

    repeated = np.ones(len(pairs), bool)
    repeated[_first_of_each(keys)] = False
    faults = {
        f"names a node that does not exist; the nodes are 0 to {num_nodes - 1}": (
            (pairs < 0) | (pairs >= num_nodes)
        ).any(1),
        "is a self-loop; put such scores in `unary`": pairs[:, 0] == pairs[:, 1],
        "repeats an earlier edge; list each pair once, in either direction": repeated,
    }
    for cause, faulty in faults.items():
        if faulty.any():
            edge = int(faulty.argmax())
            raise InputError(f"edge {edge}, {tuple(pairs[edge].tolist())}, {cause}")
    return pairs


def _checked_columns(edge_index: object, num_nodes: int) -> NDArray[np.int64]:
    try:
        columns = np.asarray(_numpy(edge_index))
    except (OverflowError, TypeError, ValueError):
        raise InputError("edge_index must be two equally long rows of node numbers") from None
    if columns.ndim != 2 or len(columns) != 2:
        advice = "; transpose a list of pairs" if columns.shape[1:] == (2,) else ""
        raise InputError(f"edge_index must have shape [2, E]; got {list(columns.shape)}{advice}")
    if columns.size and columns.dtype.kind not in "iu":
        raise InputError(f"edge_index must hold whole node numbers; got {columns.dtype} values")
    if columns.size and (columns.min() < 0 or columns.max() >= num_nodes):
        column = ((columns < 0) | (columns >= num_nodes)).any(0).argmax()
        raise InputError(
            f"column {column} of edge_index, {tuple(columns[:, column].tolist())}, names a node "
            f"that does not exist; the nodes are 0 to {num_nodes - 1}"
        )
    return columns.astype(np.int64, copy=False)


def _pair_keys(
    first: NDArray[np.int64], second: NDArray[np.int64], num_nodes: int
) -> NDArray[np.int64]:
    """Return a number for each pair of nodes, which is the same in either direction."""
    return np.minimum(first, second) * num_nodes + np.maximum(first, second)


def _first_of_each(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the places where a key first occurs, in order. `np.unique` sorts far more slowly."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[:1]] - 1))
    return np.sort(np.minimum.reduceat(order, starts))
