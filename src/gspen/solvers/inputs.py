"""The checks on a caller's tensors, which split them into finite scores and a polytope."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gspen.errors import InputError
from gspen.graph import Graph, GraphBatch
from gspen.oracles import Polytope, forest
from gspen.regions import Potts, PottsTables, Scores, check_table_size, first_index


def check_inputs(
    graph: Graph | Sequence[Graph] | GraphBatch,
    unary: Tensor,
    pairwise: Tensor | Potts | None,
    mask: object = None,
    edge_mask: object = None,
    *,
    defer: bool = False,
) -> tuple[Scores, Polytope]:
    """Check the tensors that `infer` takes. Return finite scores, and what is masked or -inf.

    With `defer`, each example's own scores are left for the kernels to check, where those can.
    """
    graph = graph if isinstance(graph, Graph) else check_graph(graph)
    check_scores("unary", unary)
    if isinstance(graph, GraphBatch):
        graph = _check_fit(graph, unary, pairwise)
    if unary.ndim != 3 or unary.shape[1] != graph.num_nodes or unary.shape[2] == 0:
        raise InputError(
            f"unary must have shape [batch, {graph.num_nodes}, states] for this graph; "
            f"got {list(unary.shape)}"
        )
    batch = unary.shape[0]
    if isinstance(pairwise, Tensor) and pairwise.ndim in (3, 4):  # An expanded view gets copied.
        examples = batch if pairwise.ndim == 4 else 1
        check_table_size(examples, graph.num_edges, unary.shape[2])
    mask = as_mask("mask", mask, (batch, graph.num_nodes), unary)
    edge_mask = as_mask("edge_mask", edge_mask, (batch, graph.num_edges), unary)
    if mask is not None:
        first, second = Polytope(graph).at_ends(mask[..., None])
        edge_mask = _both((first & second)[..., 0], edge_mask)
    if isinstance(graph, GraphBatch):
        real_nodes, real_edges = (flags.to(unary.device) for flags in graph.presence())
        mask = _both(real_nodes, mask)
        edge_mask = _both(real_edges, edge_mask)

    name = "Potts weights" if isinstance(pairwise, Potts) else "pairwise"
    tables = None
    if isinstance(pairwise, Potts):
        pairwise = _potts_weights(pairwise, unary, graph.num_edges)
        tables = torch.atleast_2d(pairwise) if graph.num_edges else None
    elif pairwise is not None:
        tables = _as_tables(pairwise, unary, graph.num_edges)
    dtype = working_type(unary, tables)
    unary = _as_type(unary, dtype)
    defer = defer and mask is None and edge_mask is None and forest.checks(graph, unary, tables)
    allowed_states = allowed_pairs = None
    if not defer:
        unary, allowed_states = _split(unary, mask, "unary", 3)
    if pairwise is not None and tables is not None:
        tables = _as_type(tables, dtype)
        if not defer or tables.shape[0] == 1:
            tables, allowed_pairs = _split(tables, edge_mask, name, pairwise.ndim)
    edge_scores = PottsTables(tables) if tables is not None and tables.ndim == 2 else tables
    polytope = Polytope(graph, mask, edge_mask, allowed_states, allowed_pairs, is_unchecked=defer)
    return Scores(unary, edge_scores), polytope


def check_graph(graph: object) -> Graph | GraphBatch:
    """Return a graph as it is, and a list of graphs as a batch."""
    if isinstance(graph, Graph | GraphBatch):
        return graph
    if not isinstance(graph, list | tuple):
        raise InputError(
            f"graph must be a gspen.Graph; got {type(graph).__name__}. "
            "For a graph per example, pass a list of them"
        )
    for example, item in enumerate(graph):
        if not isinstance(item, Graph):
            raise InputError(
                f"the graph of example {example} must be a gspen.Graph; got {type(item).__name__}"
            )
    return GraphBatch(graph)


def _check_fit(batch: GraphBatch, unary: Tensor, pairwise: object) -> GraphBatch:
    """Check that the scores have a row per graph, and are padded to the largest graph."""
    count = len(batch.graphs)
    if unary.ndim != 3:
        raise InputError(
            f"unary must have shape [{count}, {batch.num_nodes}, states] for these graphs; "
            f"got {list(unary.shape)}"
        )
    if len(unary) != count:
        lacking = "graph" if count < len(unary) else "scores"
        raise InputError(
            f"the list has {count} graphs, but unary has {len(unary)} examples: "
            f"example {min(count, len(unary))} has no {lacking}"
        )
    per_edge = pairwise.weights if isinstance(pairwise, Potts) else pairwise
    edge_axis = -1 if isinstance(pairwise, Potts) else -3
    edges = batch.num_edges
    if isinstance(per_edge, Tensor) and per_edge.ndim >= -edge_axis:
        edges = per_edge.shape[edge_axis]
    if count == 0:  # No graph contradicts the scores.
        return GraphBatch((), unary.shape[1], edges)
    edge_scores = "Potts" if isinstance(pairwise, Potts) else "pairwise"
    given = ("unary", "nodes", unary.shape[1]), (edge_scores, "edges", edges)
    for (name, regions, size), sizes in zip(given, batch.sizes.T, strict=True):
        if size != sizes.max():
            example = sizes.argmax()
            raise InputError(
                f"the graph of example {example} has {sizes[example]} {regions}, the most in the "
                f"batch, but {name} has scores for {size}; give it the size of the largest graph"
            )
    return batch


def _both(flags: Tensor, others: Tensor | None) -> Tensor:
    return flags if others is None else flags & others


def check_scores(name: str, scores: object) -> None:
    """Raise an `InputError` unless `scores` is a floating-point tensor."""
    if not isinstance(scores, Tensor):
        raise InputError(f"{name} must be a torch tensor; got {type(scores).__name__}")
    if not scores.is_floating_point():
        raise InputError(f"{name} must hold floating-point scores; got {scores.dtype}")


def working_type(*tensors: Tensor | None) -> torch.dtype:
    """Return float64 if any tensor has it, and else float32, even for half precision."""
    for tensor in tensors:
        if tensor is not None and tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32


def as_tensor(name: str, values: object, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Return a tensor, array or nested list of this shape as a tensor on the device of `like`."""
    if isinstance(values, Tensor):
        tensor = values if values.is_cpu and like.is_cpu else values.to(like.device)
    else:
        try:
            tensor = torch.as_tensor(values, device=like.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a tensor of shape {list(shape)}; {error}") from None
    if tensor.shape != shape:
        raise InputError(f"{name} must have shape {list(shape)}; got {list(tensor.shape)}")
    return tensor


def as_mask(
    name: str, mask: object, shape: tuple[int, ...], like: Tensor, *, copy: bool = True
) -> Tensor | None:
    """Return a mask as booleans. Results that are computed later need a `copy`."""
    if mask is None:
        return None
    given = as_tensor(name, mask, shape, like)
    if given.dtype is torch.bool:
        return given.clone() if copy else given
    flags = given.bool()
    if not torch.equal(flags, given):
        place = first_index(flags != given)
        value = given[tuple(place)].item()
        raise InputError(f"{name}{place} is {value}; a mask holds only 0 and 1")
    return flags


def _as_tables(pairwise: Tensor, unary: Tensor, edges: int) -> Tensor | None:
    """`pairwise` with four axes, or None if there are no edges."""
    check_scores("pairwise", pairwise)
    batch, _, states = unary.shape
    full = [batch, edges, states, states]
    if pairwise.ndim < 2 or list(pairwise.shape) != full[-pairwise.ndim :]:
        raise InputError(
            f"pairwise must have shape {full}, {full[1:]} or {full[2:]} for this graph and unary; "
            f"got {list(pairwise.shape)}"
        )
    if pairwise.device != unary.device:
        raise InputError(f"pairwise is on {pairwise.device}, but unary is on {unary.device}")
    if edges == 0:
        return None
    return pairwise if pairwise.ndim == 4 else pairwise[(None,) * (4 - pairwise.ndim)]


def _potts_weights(potts: Potts, unary: Tensor, edges: int) -> Tensor:
    """The weights as a tensor of shape `[]`, `[E]` or `[B, E]`, on the device of `unary`."""
    weights = potts.weights
    if not (isinstance(weights, Tensor) and weights.is_floating_point()):
        try:
            weights = torch.as_tensor(weights, dtype=working_type(unary), device=unary.device)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"Potts weights must be a number or a tensor; got {type(weights).__name__}"
            ) from None
    if weights.shape not in ((), (edges,), (len(unary), edges)):
        raise InputError(
            f"Potts weights must be a scalar, or have shape [{edges}] or [{len(unary)}, {edges}] "
            f"for this graph and unary; got {list(weights.shape)}"
        )
    if weights.ndim and weights.device != unary.device:
        raise InputError(f"Potts weights are on {weights.device}, but unary is on {unary.device}")
    return weights.to(unary.device)


def _as_type(scores: Tensor, dtype: torch.dtype) -> Tensor:
    return scores if scores.dtype is dtype else scores.to(dtype)  # Even a no-op `to` is slow.


def _split(
    scores: Tensor, present: Tensor | None, name: str, given_axes: int
) -> tuple[Tensor, Tensor | None]:
    """Finite scores, and which entries are allowed. What lies under the mask is never judged."""
    if present is not None:
        if present.shape != scores.shape[:2]:  # A shared table counts wherever one edge uses it.
            present = present.sum_to_size(scores.shape[:2]) > 0
        present = present.view(*present.shape, *[1] * (scores.ndim - 2))
        if not scores.requires_grad and math.isfinite(scores.sum()):
            return scores * present.to(scores.dtype), None  # `where` is several times as slow.
        scores = torch.where(present, scores, 0)
    if math.isfinite((scores.detach() if scores.requires_grad else scores).sum()):
        return scores, None
    if (invalid := scores.isnan() | scores.isposinf()).any():
        place = first_index(invalid)
        value = "NaN" if scores[tuple(place)].isnan() else "+inf"
        where = place[-given_axes:] if given_axes else ""
        raise InputError(f"{name}{where} is {value}; a score must be finite, or -inf to forbid")
    allowed = ~scores.isneginf()
    return torch.where(allowed, scores, 0), None if allowed.all() else allowed
