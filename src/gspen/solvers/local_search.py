"""The best labelling that can be found under an energy, at τ = 0.

The solver's beliefs are a mixture of labellings, and the best labelling under its final gradient
can be arbitrarily bad. The search starts from the best of the solver's vertices and of roundings
of the beliefs, and repeats three steps until an example stops improving:

1. Evaluate the energy and its gradient after each single move, which gives one node another state.
2. Fit a quadratic model of the score over sets of moves, and maximise it by tabu search. The model
   is exact for the node and edge scores, for single moves, and for an energy that is quadratic.
3. Score the model's proposals with the energy itself, and keep the best.

An energy that the model does not fit may have peaks far away, such as the patterns that it has
learned. So the first round also climbs from labellings that are scattered over the whole space.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gspen.kernels import local_search as kernels
from gspen.kernels.runtime import Array
from gspen.oracles import Polytope
from gspen.oracles.bridge import array, problem_arrays
from gspen.oracles.topology import topology
from gspen.regions import Scores
from gspen.solvers.objective import Objective, Solution

MAX_MOVES = 32
MAX_ROUNDS = 10
RESTARTS = 32
_STEPS_PER_RESTART = 2
_MAX_STACKED_ENTRIES = 1 << 20  # of the beliefs that one call of the energy gets


@torch.no_grad()
def best_labelling(objective: Objective, solution: Solution) -> Tensor:
    """Return labels `[B, N]` that score no less than any of the solution's vertices."""
    unary = objective.scores.unary
    batch, nodes, states = unary.shape
    vertices = solution.vertices or (objective.oracle.best(solution.gradient).labels,)
    if batch == 0 or states == 1:
        return vertices[-1]
    search = _Search(objective, solution)
    starts = np.concatenate([array(torch.stack(vertices)), kernels.roundings(search.beliefs)])
    labels, score = _best_of(starts, search.scores(starts))

    active = np.isfinite(score)
    for round_number in range(MAX_ROUNDS):
        proposals, predicted, tolerance = search.propose(labels, score, active)
        scores = search.scores(proposals)
        fits = np.isclose(scores, predicted, rtol=0, atol=search.num_moves * tolerance).all(0)
        if round_number == 0 and not fits.all():
            restarts = search.restarts()
            proposals = np.concatenate([proposals, restarts])
            scores = np.concatenate([scores, np.where(fits, -np.inf, search.scores(restarts))])

        new_labels, new_score = _best_of(proposals, scores)
        improved = active & (new_score > score + tolerance)
        labels[improved], score[improved] = new_labels[improved], new_score[improved]
        # A model that fits, and holds every move, would be the same in the next round.
        active = improved & ~(fits & (search.num_moves == nodes * (states - 1)))
        if not active.any():
            break
    return torch.from_numpy(labels).to(unary.device)


def _best_of(labellings: Array, scores: Array) -> tuple[Array, Array]:
    return labellings[scores.argmax(0), np.arange(scores.shape[1])], scores.max(0)


class _Search:
    """The steps of the search. They work on stacks of C labellings per example, `[C, B, N]`."""

    def __init__(self, objective: Objective, solution: Solution) -> None:
        assert objective.energy is not None
        unary, polytope = objective.scores.unary, objective.polytope
        batch, nodes, states = unary.shape
        self.energy, self.device = objective.energy, unary.device
        self.tables = _tables(polytope, objective.scores)
        self.gradient = _tables(polytope, solution.gradient)
        self.beliefs = array(solution.beliefs.unary)
        self.num_moves = min(MAX_MOVES, nodes * (states - 1))
        self.rounding_error = 8 * torch.finfo(unary.dtype).eps
        edge_entries = polytope.graph.num_edges * states**2 if self.energy.reads_edges else 0
        self.per_call = max(1, _MAX_STACKED_ENTRIES // (batch * (nodes * states + edge_entries)))

    def scores(self, labellings: Array) -> Array:
        """⟨θ, y⟩ + T(y), `[C, B]`. It is -inf where y is illegal, or its energy is not finite."""
        energies = [array(self.energy.of_labellings(part)) for _, part in self._parts(labellings)]
        return kernels.add_table_scores(self.tables, labellings, np.concatenate(energies))

    def propose(self, labels: Array, score: Array, active: Array) -> tuple[Array, Array, Array]:
        """Return the model's best labellings, their scores under it, and the rounding error."""
        moves = kernels.choose_moves(self.gradient, self.beliefs, labels, self.num_moves)
        moves[~active] = -1
        value_parts, slope_parts = [], []
        for _, part in self._parts(kernels.neighbours(labels, moves)):
            values, gradients = self.energy.of_labellings_with_gradient(part)
            value_parts.append(array(values))
            slope_parts.append(kernels.slopes_along(array(gradients), labels, moves))
        energies, slopes = np.concatenate(value_parts), np.concatenate(slope_parts)
        proposals, gains = kernels.propose(self.tables, labels, moves, energies, slopes)
        size = np.where(active, np.abs(energies[0]) + np.abs(score) + 1, 0)
        return proposals, score + gains, self.rounding_error * size

    def restarts(self) -> Array:
        """Return scattered labellings, each moved up the energy's gradient."""
        labellings = kernels.scattered(self.tables, RESTARTS)
        for _ in range(_STEPS_PER_RESTART):
            for rows, part in self._parts(labellings):
                _, gradients = self.energy.of_labellings_with_gradient(part)
                kernels.climb(self.tables, labellings[rows], array(gradients))
        return labellings

    def _parts(self, labellings: Array) -> Iterator[tuple[slice, Tensor]]:
        for start in range(0, len(labellings), self.per_call):
            rows = slice(start, start + self.per_call)
            yield rows, torch.from_numpy(labellings[rows]).to(self.device)


def _tables(polytope: Polytope, scores: Scores) -> kernels.Tables:
    unary, pairwise, mask, edge_mask = problem_arrays(polytope, *polytope.forbid(scores))
    shape = topology(polytope.graph)
    return unary, pairwise, mask, edge_mask, shape.starts, shape.ends, shape.node_at
