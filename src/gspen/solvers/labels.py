"""From a solver's solution to a labelling."""

from torch import Tensor

from gspen.energies.base import full_precision
from gspen.solvers.local_search import best_labelling
from gspen.solvers.objective import Objective, Solution


def best_labels(objective: Objective, solution: Solution) -> Tensor:
    """Return `Result.labels`, `[B, N]`."""
    if solution.labels is not None:
        return solution.labels
    if objective.settings.temperature == 0:
        with full_precision(objective.scores.unary.device):
            return best_labelling(objective, solution)
    return objective.oracle.best(solution.gradient).labels


def modal_labels(objective: Objective, solution: Solution) -> Tensor:
    """Return the likeliest labelling of the distribution whose marginals the beliefs are.

    It is `best_labels` once the solver has converged, and needs no step that training never took.
    At a temperature of 0 it is `best_labels` always.
    """
    if solution.source is None or objective.settings.temperature == 0:
        return best_labels(objective, solution)
    return objective.oracle.best(solution.source[0]).labels
