"""`infer`, and the result that it returns."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from gspen.counts import Count, check_constraints
from gspen.graph import Graph
from gspen.oracles import Polytope
from gspen.oracles.forest import NotFiniteError
from gspen.regions import Energy, Potts, Scores
from gspen.solvers.display import result_html
from gspen.solvers.eager import is_transformed, uncompiled
from gspen.solvers.inputs import check_inputs
from gspen.solvers.labels import best_labels
from gspen.solvers.linear import wants_edges
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings
from gspen.solvers.solve import solve
from gspen.solvers.transforms import Untransformed

uncompiled_inference = uncompiled(
    "Inference by gspen.infer or GSPEN",
    "Call it on the scores that your program returns or, for a chain, use gspen.CRF.",
)


class Result:
    """What `infer` found for a batch. Masked entries of the beliefs and labels are 0.

    Examples:
        >>> import gspen, torch
        >>> result = gspen.infer(gspen.Graph.chain(2), torch.zeros(1, 2, 2), torch.zeros(2, 2))
        >>> result.unary
        tensor([[[0.5000, 0.5000],
                 [0.5000, 0.5000]]])
        >>> round(result.value.exp().item(), 3)  # Z, which here counts the labellings
        4.0
    """

    def __init__(self, objective: Objective, borrowed: Tensor | None = None) -> None:
        self._objective = objective
        self._solution = solve(objective)
        self._with_gradients = torch.is_grad_enabled()
        self._borrowed = None if borrowed is None else (borrowed, _version_of(borrowed))
        self._has_edge_beliefs = borrowed is not None and wants_edges(objective)

    @property
    def unary(self) -> Tensor:
        """The node beliefs, `[B, N, K]`."""
        return self._solution.beliefs.unary

    @cached_property
    @uncompiled_inference
    def pairwise(self) -> Tensor:
        """The edge beliefs, `[B, E, K, K]`."""
        if not self._has_edge_beliefs:
            self._check_unchanged("pairwise")
        return self._solution.beliefs.pairwise

    @cached_property
    def labels(self) -> Tensor:
        """A state per node, `[B, N]`.

        At a temperature of 0 it is the labelling with the highest `score` that was found. Above 0
        it is the best labelling under the scores plus the energy's final gradient.
        """
        if self._value_is_score and self._solution.labels is not None:
            return self._solution.labels
        return self._labels.clone()  # The caller may change these, and `score` needs them.

    @cached_property
    @uncompiled_inference
    def score(self) -> Tensor:
        """⟨scores, labels⟩ + energy(labels), `[B]`. Differentiable, with the labels held fixed."""
        if self._value_is_score:
            return self.value
        self._check_unchanged("score")
        objective = self._objective
        with torch.set_grad_enabled(self._with_gradients):
            score = objective.polytope.score(objective.scores, self._labels)
            if objective.energy is None or len(score) == 0:
                return score
            with objective.energy.keeping_statistics():
                return score + objective.energy.of_labellings(self._labels[None])[0]

    @property
    def _value_is_score(self) -> bool:
        settings = self._objective.settings
        plain = self._objective.energy is None and settings.oracle != "lp"
        return plain and settings.temperature == 0

    @cached_property
    @uncompiled_inference
    def _labels(self) -> Tensor:
        if self._solution.labels is None:
            self._check_unchanged("labels")
        return best_labels(self._objective, self._solution)

    @property
    def value(self) -> Tensor:
        """The objective at the beliefs, `[B]`. With no energy it is log Z at a temperature of 1."""
        return self._solution.value

    @property
    def gap(self) -> Tensor:
        """How far each example is from a stationary point, `[B]`. 0 means converged."""
        return self._solution.gap

    @property
    def iterations(self) -> Tensor:
        """The solver's steps or, with no energy, the oracle's sweeps, `[B]`."""
        return self._solution.iterations

    def _check_unchanged(self, field: str) -> None:
        if self._borrowed is not None and _version_of(self._borrowed[0]) != self._borrowed[1]:
            raise RuntimeError(
                f"pairwise was changed in place after inference; read .{field} first"
            )

    def _repr_html_(self) -> str:
        figures = self.value, self.gap, self.iterations
        return result_html(repr(self), self.unary, self.labels, *figures)

    def __repr__(self) -> str:
        batch, nodes, states = self.unary.shape
        gap = float(self.gap.max()) if batch else 0.0
        return f"<Result for {batch} examples of {nodes} nodes and {states} states; gap {gap:.2g}>"


class _TransformedResult(Result):
    """A `Result` under `torch.func`. Each field that is read runs inference once more."""

    def __init__(self, compute: Callable[[str], Tensor]) -> None:
        self._field = cache(compute)
        self._field("value")  # Bad input is an error now, as it is eagerly.

    unary = property(lambda self: self._field("unary"))
    pairwise = property(lambda self: self._field("pairwise"))
    labels = property(lambda self: self._field("labels"))
    score = property(lambda self: self._field("score"))
    value = property(lambda self: self._field("value"))
    gap = property(lambda self: self._field("gap"))
    iterations = property(lambda self: self._field("iterations"))

    def __repr__(self) -> str:
        return "<Result under torch.func>"


def infer(
    graph: Graph | Sequence[Graph],
    unary: Tensor,
    pairwise: Tensor | Potts | None = None,
    *,
    energy: Energy | None = None,
    temperature: float = 1.0,
    entropy: str = "tree",
    solver: str = "auto",
    oracle: str = "auto",
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    context: Tensor | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    constraints: Iterable[Count] | None = None,
    time_limit: float = 60.0,
) -> Result:
    """Maximise ⟨scores, p⟩ + energy(p, scores) + temperature·entropy(p) over beliefs p.

    Args:
        graph: N nodes and E edges, or a list with a graph per example. N and E are then the most
            that any has. The scores are padded to them, with anything at all.
        unary: `[B, N, K]` scores. -inf forbids a state.
        pairwise: `[B, E, K, K]`, `[E, K, K]` or `[K, K]` scores. Entry `[e, a, b]` scores edge e's
            first node in state a with its second in state b. -inf forbids a pair. Or a
            `gspen.Potts`, which scores only whether the two states are equal.
        energy: `energy(beliefs, scores) -> [B]`, higher is better.
        temperature: 0 seeks the best labelling; 1, with no energy, gives a CRF's marginals.
        entropy: "tree", "bethe", or the paper's "regions".
        solver: "auto", or the paper's "frank-wolfe" or "mirror-descent".
        oracle: "auto" chooses from the graph. At a temperature of 0, "lp" solves the linear
            relaxation, whose beliefs may be fractional, and "ilp" finds the exact best labelling.
            "exact" eliminates variables, at any temperature, on a graph of small treewidth.
        mask: `[B, N]`. A node that is False is absent, and so are its edges.
        edge_mask: `[B, E]`, likewise.
        context: A tensor with a row per example, which the energy gets as `scores.context`.
        max_iter: The most steps of the solver or, with no energy, sweeps of the oracle.
        tol: The relative gap at which an example stops.
        constraints: A list of `gspen.Count`. The labels keep them, and the beliefs in expectation.
        time_limit: The seconds that a call may spend on searching. `math.inf` lifts the limit.

    Returns:
        A `Result`, with the beliefs, the labels, and how far each example is from converged.

    Raises:
        InputError: If a score is NaN, or if an example has no legal labelling, or none was found.

    References:
        Graber and Schwing, "Graph Structured Prediction Energy Networks", NeurIPS 2019.

    Examples:
        The middle node leans to state 0, but neighbours like to agree:

        >>> import gspen, torch
        >>> graph = gspen.Graph.chain(3)
        >>> unary = torch.tensor([[[0.0, 2.0], [0.5, 0.0], [0.0, 1.0]]])
        >>> gspen.infer(graph, unary, torch.eye(2), temperature=0).labels
        tensor([[1, 1, 1]])

        An energy can ask for what no edge can, such as exactly one node in state 1:

        >>> def one_on(beliefs, scores):
        ...     return -10 * (beliefs.unary[..., 1].sum(1) - 1) ** 2
        >>> gspen.infer(graph, unary, torch.eye(2), energy=one_on, temperature=0).labels
        tensor([[1, 0, 0]])
    """
    settings = Settings(
        temperature=temperature,
        entropy=entropy,
        solver=solver,
        oracle=oracle,
        max_iter=max_iter,
        tol=tol,
        constraints=check_constraints(constraints),
        time_limit=time_limit,
    )
    return infer_with(settings, graph, unary, pairwise, mask, edge_mask, context, energy)


@uncompiled_inference
def infer_with(
    settings: Settings,
    graph: Graph | Sequence[Graph],
    unary: Tensor,
    pairwise: Tensor | Potts | None,
    mask: Tensor | None,
    edge_mask: Tensor | None,
    context: Tensor | None,
    energy: Energy | None,
) -> Result:
    """Run `infer` with settings that have been checked."""
    if is_transformed():
        arguments = Untransformed((unary, pairwise, mask, edge_mask, context), energy)

        def field(name: str, *values: Any) -> Tensor:
            return getattr(infer_with(settings, graph, *values), name)

        return _TransformedResult(lambda name: arguments.call(partial(field, name)))

    inputs = graph, unary, pairwise, mask, edge_mask
    if energy is None and settings.takes_one_pass_on_a_forest:
        try:
            return _result(settings, *check_inputs(*inputs, defer=True), context, energy)
        except NotFiniteError:
            pass  # The full checks name the place of a NaN, and take -inf as forbidding.
    return _result(settings, *check_inputs(*inputs), context, energy)


def _result(
    settings: Settings,
    scores: Scores,
    polytope: Polytope,
    context: Tensor | None,
    energy: Energy | None,
) -> Result:
    borrowed = None
    if settings.temperature > 0 or energy is not None or settings.oracle == "lp":
        # Some fields are computed when read, by when an optimiser may have changed the scores.
        tables = scores.pairwise
        if energy is None and isinstance(tables, Tensor) and _too_large_to_copy(tables):
            borrowed = tables
        scores = scores.map(lambda table: table if table is borrowed else table.clone())
    result = Result(Objective.of(scores, polytope, settings, energy, context), borrowed)
    if energy is not None:
        _ = result.score  # Later, whatever the energy reads may have changed.
    return result


def _version_of(tensor: Tensor) -> int:
    """Return how often the tensor has been changed in place."""
    return tensor._version  # noqa: SLF001 (torch has no public equal)


def _too_large_to_copy(pairwise: Tensor) -> bool:
    """Return whether a copy of these tables could take longer than inference does."""
    return pairwise.numel() > 1 << 16 and pairwise.shape[0] > 1 and not pairwise.is_inference()
