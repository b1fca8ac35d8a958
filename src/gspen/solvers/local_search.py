"""The best labelling that can be found under an energy, at τ = 0.

The solver's beliefs are a mixture of labellings, and the best labelling under its final gradient
can be arbitrarily bad. The search starts from the best of the solver's vertices, of roundings of
the beliefs, and of the labellings with one state throughout. It repeats three steps until an
example stops improving:

1. Evaluate the energy and its gradient after each single move, which gives one node another state.
2. Fit a quadratic model of the score over sets of moves, and maximise it by tabu search. The model
   is exact for the node and edge scores, for single moves, and for an energy that is quadratic.
3. Score the model's proposals with the energy itself, and keep the best.

Where that model does not fit, the energy may have a kink nearby, as a budget has. So a second model
takes the least of its tangents, which is exact for such an energy. It may also have peaks far away,
such as the patterns that it has learned. So the first round climbs from scattered labellings too.

With counts, the starts are repaired, the tabu search keeps only legal sets of moves, and any other
labelling scores -inf.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import local_search as kernels
from gspen.kernels.runtime import Array
from gspen.oracles import Polytope
from gspen.oracles.bridge import array, problem_arrays
from gspen.oracles.counts_bridge import CountedBatch
from gspen.oracles.topology import topology
from gspen.regions import Scores
from gspen.solvers.objective import Objective, Solution

MAX_MOVES = 32
MAX_ROUNDS = 10
RESTARTS = 32
_STEPS_PER_RESTART = 2
_MAX_STACKED_ENTRIES = 1 << 21  # that one call of the energy may need


@torch.no_grad()
def best_labelling(objective: Objective, solution: Solution) -> Tensor:
    """Return labels `[B, N]` that score no less than any of the solution's vertices."""
    assert objective.energy is not None
    unary = objective.scores.unary
    vertices = solution.vertices or (objective.oracle.best(solution.gradient).labels,)
    if len(unary) == 0 or unary.shape[2] == 1:
        return vertices[-1].long()
    with objective.energy.keeping_statistics():
        labels = _Search(objective, solution).run(vertices)
    return torch.from_numpy(labels).to(unary.device)


class _Best(NamedTuple):
    """A labelling for each example, and its score."""

    labels: Array
    score: Array

    @classmethod
    def of(cls, labellings: Array, scores: Array) -> "_Best":
        """Pick each example's best of `labellings` `[C, B, N]`."""
        return cls(labellings[scores.argmax(0), np.arange(scores.shape[1])], scores.max(0))

    def or_better(self, other: "_Best", allowed: Array | bool = True) -> "_Best":
        """Take the other labelling where it scores more, among the `allowed` examples."""
        better = allowed & (other.score > self.score)
        labels = np.where(better[:, None], other.labels, self.labels)
        return _Best(labels, np.where(better, other.score, self.score))


class _Search:
    """The steps of the search. They work on stacks of C labellings per example, `[C, B, N]`."""

    def __init__(self, objective: Objective, solution: Solution) -> None:
        assert objective.energy is not None
        unary = objective.scores.unary
        polytope = objective.polytope
        batch, nodes, states = unary.shape
        self.energy = objective.energy
        self.device = unary.device
        self.counts = polytope.counts
        self.mask = None if polytope.mask is None else polytope.mask.cpu()
        self.counted = None if self.counts is None else CountedBatch(polytope, solution.gradient)
        self.tables = _tables(polytope, objective.scores)
        self.gradient = _tables(polytope, solution.gradient)
        self.beliefs = array(solution.beliefs.unary)
        self.num_moves = min(MAX_MOVES, nodes * (states - 1))
        all_moves = topology(polytope.graph).adjacency.sizes[:, 0] * (states - 1)  # [B or 1]
        self.own_moves = np.minimum(all_moves, MAX_MOVES)
        self.has_every_move = all_moves <= MAX_MOVES
        self.rounding_error = 8 * torch.finfo(unary.dtype).eps
        edge_entries = polytope.graph.num_edges * states**2 if self.energy.reads_edges else 0
        entries = nodes * states + nodes**2 + edge_entries  # It may compare all pairs of nodes.
        self.per_call = max(1, _MAX_STACKED_ENTRIES // (batch * entries))

    def run(self, vertices: Sequence[Tensor]) -> Array:
        """Return the best labels found, `[B, N]`."""
        best = self.start(vertices)
        active = np.isfinite(best.score)
        for round_number in range(MAX_ROUNDS):
            limits = self.limits(best.labels)
            moves = kernels.choose_moves(
                self.gradient, self.beliefs, best.labels, limits, self.num_moves
            )
            moves[~active] = -1
            energies, slopes = self.around(best.labels, moves)
            size = np.where(active, np.abs(energies[0]) + np.abs(best.score) + 1, 0)
            tolerance = self.rounding_error * size
            to_beat = best._replace(score=best.score + tolerance)

            proposals, gains = self.propose(best, moves, energies, slopes, by_tangents=False)
            scores = self.scores(proposals)
            candidate = to_beat.or_better(_Best.of(proposals, scores), active)
            error = self.own_moves * tolerance
            fits = np.isclose(scores, best.score + gains, rtol=0, atol=error).all(0)
            if (misfit := active & ~fits).any():
                moves[~misfit] = -1
                proposals, _ = self.propose(best, moves, energies, slopes, by_tangents=True)
                candidate = candidate.or_better(self.best_of(proposals), misfit)
                if round_number == 0:
                    candidate = candidate.or_better(self.best_of(self.restarts()), misfit)

            improved = candidate.score > to_beat.score
            best = best.or_better(candidate, improved)
            # A model that fits, and holds every move, would be the same in the next round.
            active = improved & ~(fits & self.has_every_move)
            if not active.any():
                break
        return best.labels

    def start(self, vertices: Sequence[Tensor]) -> _Best:
        """Return the best of the vertices, the roundings and the constant labellings."""
        others = [kernels.roundings(self.beliefs), kernels.constant(self.tables, RESTARTS)]
        others = [self.repaired(labellings) for labellings in others]
        visited = array(torch.stack(tuple(vertices)))
        return self.best_of(
            np.concatenate([visited, *others], dtype=visited.dtype, casting="unsafe")
        )

    def best_of(self, labellings: Array) -> _Best:
        """Score labellings, and return each example's best."""
        best = None
        for start in range(0, len(labellings), self.per_call):
            part = labellings[start : start + self.per_call].astype(np.int64, copy=False)
            candidate = _Best.of(part, self.scores(part))
            best = candidate if best is None else best.or_better(candidate)
        assert best is not None
        return best

    def scores(self, labellings: Array) -> Array:
        """⟨θ, y⟩ + T(y), `[C, B]`. It is -inf where y is illegal, or its energy is not finite."""
        energies = [array(self.energy.of_labellings(part)) for _, part in self._parts(labellings)]
        scores = kernels.add_table_scores(self.tables, labellings, np.concatenate(energies))
        if self.counts is not None:
            scores[
                array(self.counts.broken(torch.from_numpy(labellings), self.mask).any(2))
            ] = -np.inf
        return scores

    def limits(self, labels: Array) -> kernels.Limits:
        """Return how far the counts may fall and rise from `labels`."""
        if self.counts is None:
            nothing = np.empty((0, 0), np.int64)
            return nothing.ravel(), nothing.ravel(), nothing, nothing
        starts, entries = self.counts.by_cell
        totals = array(self.counts.totals_of(torch.from_numpy(labels), self.mask))
        return (
            starts,
            self.counts.rows[entries],
            totals - self.counts.lower,
            self.counts.upper - totals,
        )

    def repaired(self, labellings: Array) -> Array:
        """Change labellings in place so that they keep the counts, where a greedy repair can."""
        if self.counted is not None:
            for labels in labellings:
                self.counted.repair(labels, np.ones(len(labels), bool), passes=0)
        return labellings

    def around(self, labels: Array, moves: Array) -> tuple[Array, Array]:
        """Return the energy at `labels` and after each move, and its slopes along every move."""
        energies = []
        slopes = []
        for _, part in self._parts(kernels.neighbours(labels, moves)):
            values, gradients = self.energy.of_labellings_with_gradient(part)
            energies.append(array(values))
            slopes.append(kernels.slopes_along(array(gradients), labels, moves))
        return np.concatenate(energies), np.concatenate(slopes)

    def propose(
        self, best: _Best, moves: Array, energies: Array, slopes: Array, *, by_tangents: bool
    ) -> tuple[Array, Array]:
        """Return the best labellings under a model of the energy, and their predicted gains."""
        limits = self.limits(best.labels)
        return kernels.propose(
            self.tables, limits, best.labels, moves, energies, slopes, by_tangents
        )

    def restarts(self) -> Array:
        """Return scattered labellings, each moved up the energy's gradient."""
        labellings = kernels.scattered(self.tables, RESTARTS)
        for _ in range(_STEPS_PER_RESTART):
            for rows, part in self._parts(labellings):
                _, gradients = self.energy.of_labellings_with_gradient(part)
                kernels.climb(self.tables, labellings[rows], array(gradients))
        return self.repaired(labellings)

    def _parts(self, labellings: Array) -> Iterator[tuple[slice, Tensor]]:
        """Cut a stack of labellings into parts that one call of the energy can take."""
        for start in range(0, len(labellings), self.per_call):
            rows = slice(start, start + self.per_call)
            yield rows, torch.from_numpy(labellings[rows]).to(self.device)


def _tables(polytope: Polytope, scores: Scores) -> kernels.Tables:
    unary, pairwise, mask, edge_mask = problem_arrays(polytope, *polytope.forbid_entries(scores))
    if pairwise.ndim == 2:  # The kernels take Potts weights as tables of one entry.
        pairwise = pairwise[..., None, None]
    layout = topology(polytope.graph).adjacency
    return unary, pairwise, mask, edge_mask, layout.starts, layout.ends, layout.node_at
