"""A model's distribution over whole rows, given the classes that are known."""

from abc import ABC, abstractmethod
from functools import cached_property

from torch import Tensor

from gspen.losses.labels import possible_states
from gspen.regions import UNKNOWN
from gspen.solvers.labels import modal_labels
from gspen.solvers.objective import Objective
from gspen.solvers.solve import solve

_MIN_PROBABILITY = 1e-12


class Posterior(ABC):
    """The distribution for a batch. The labels `[B, N]` that it is asked about keep to the known.

    Attributes:
        graph: The same distribution without the mixture of combinations, if it has one.
    """

    graph: "GraphPosterior"

    @property
    @abstractmethod
    def marginals(self) -> Tensor:
        """Each class's probability, `[B, N, K]`."""

    @abstractmethod
    def log_probability(self, labels: Tensor) -> Tensor:
        """Return the log-probability `[B]` of the labels. Those that are UNKNOWN are summed out."""

    @abstractmethod
    def candidates(self) -> list[Tensor]:
        """Return some labellings, among which the likeliest is sought."""

    def cell_log_loss(self, labels: Tensor) -> Tensor:
        """Return −Σᵢ log p(labelᵢ) over the labels that are not UNKNOWN, `[B]`."""
        likelihoods = self.marginals.gather(2, labels.clamp_min(0)[..., None])[..., 0]
        return -((likelihoods + _MIN_PROBABILITY).log() * (labels != UNKNOWN)).sum(1)


class GraphPosterior(Posterior):
    """The distribution over the graph whose marginals are the solver's beliefs.

    Attributes:
        scores: Its scores, which include an energy's last gradient.
    """

    def __init__(self, objective: Objective, known: Tensor | None = None) -> None:
        self._objective = objective if known is None else _given(objective, known)
        self._solution = solve(self._objective)
        self.scores, self._temperature = self._solution.source or (self._solution.gradient, 1.0)

    @property
    def graph(self) -> "GraphPosterior":  # type: ignore[override]
        return self

    @property
    def marginals(self) -> Tensor:
        return self._solution.beliefs.unary

    def log_probability(self, labels: Tensor) -> Tensor:
        if (labels == UNKNOWN).any():
            oracle = _given(self._objective, labels).oracle
            value = oracle.marginals(self.scores, self._temperature).value
        else:
            value = self._objective.polytope.score(self.scores, labels)
        return (value - self._log_normaliser) / self._temperature

    def candidates(self) -> list[Tensor]:
        return [modal_labels(self._objective, self._solution)]

    @cached_property
    def _log_normaliser(self) -> Tensor:
        if self._objective.energy is None and self._solution.source is not None:
            return self._solution.value
        return self._objective.oracle.marginals(self.scores, self._temperature).value


def _given(objective: Objective, labels: Tensor) -> Objective:
    num_states = objective.scores.unary.shape[2]
    return objective.given(possible_states("labels", labels, None, num_states))
