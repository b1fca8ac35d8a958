"""The oracles under test. To put another through the contract, add a `Subject` to `SUBJECTS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
import torch

from gspen import Count, Graph
from gspen.counts import count_matrix
from gspen.oracles import Oracle
from gspen.solvers.inputs import check_inputs
from tests import enumeration
from tests.enumeration import Answer
from tests.oracles import references
from tests.problems import HOUSE, TREE, random_cyclic, random_forest, ring


@dataclass(frozen=True)
class Subject:
    """An oracle, the graphs that it takes, and an independent solution of its problem."""

    name: str
    compiled: bool
    temperature: float
    entropy: str = "tree"
    exact: bool = True  # It does not iterate, and agrees with enumeration.
    cyclic: bool = False
    method: str = "auto"
    reference: Callable = enumeration.optimum
    tolerances: tuple[float, float] = (5e-6, 1e-12)  # in float32 and float64
    counted: bool = False  # It goes through the wrapper for counts, with one that always holds.

    def __str__(self):
        return f"{self.name}-{'compiled' if self.compiled else 'torch'}"

    def __call__(self, case):
        scores, polytope = check_inputs(
            case.graph, case.unary, case.pairwise, case.mask, case.edge_mask
        )
        if self.counted:
            _, nodes, states = scores.unary.shape
            count = Count([0] * states, range(states), at_most=1)
            polytope = replace(polytope, counts=count_matrix((count,), nodes, states))
        oracle = Oracle(polytope, self.entropy, compiled=self.compiled, method=self.method)
        if self.temperature:
            return Answer(*oracle.marginals(scores, self.temperature, edges=True)[:3])
        vertex = oracle.best(scores)
        assert not vertex.labels[~case.present[0]].any()
        beliefs = vertex.beliefs(polytope, scores.unary)
        return Answer(vertex.value, beliefs.unary, beliefs.pairwise)

    @property
    def by_highs(self):
        return self.method in ("lp", "ilp")

    @property
    def graph(self):
        return HOUSE if self.cyclic else TREE

    def line(self, nodes):
        return ring(nodes) if self.cyclic else Graph.chain(nodes)

    def random_graph(self, nodes, seed):
        return (random_cyclic if self.cyclic else random_forest)(nodes, seed)

    def expected(self, case):
        return self.reference(case, self.temperature, self.entropy)

    def solvable(self, case):
        """The examples for which it owes the exact answer."""
        if self.temperature or not self.cyclic or self.method != "auto":
            return case
        return case[references.linear_optimum(case).value < self.expected(case).value + 1e-9]

    def tol(self, dtype=torch.float64):
        return self.tolerances[dtype == torch.float64]


_ITERATIVE = {"exact": False, "tolerances": (3e-5, 1e-8)}
_SMOOTH = {**_ITERATIVE, "cyclic": True, "reference": references.smooth_optimum}
SUBJECTS = [
    subject
    for compiled in (True, False)
    for subject in (
        Subject("best", compiled, 0.0),
        Subject("marginals", compiled, 0.7),
        Subject("regions", compiled, 0.7, "regions", **_ITERATIVE),
        Subject("exact-best", compiled, 0.0, cyclic=True, method="exact"),
        Subject("exact-marginals", compiled, 0.7, cyclic=True, method="exact"),
        Subject("cyclic-best", compiled, 0.0, exact=False, cyclic=True),
        *(
            Subject(f"cyclic-{e}", compiled, 1.3, e, **_SMOOTH)
            for e in ("tree", "bethe", "regions")
        ),
    )
] + [
    Subject("counted-best", True, 0.0, counted=True),
    Subject("counted-marginals", True, 0.7, counted=True),
    Subject("ilp", True, 0.0, cyclic=True, method="ilp"),
    Subject("lp", True, 0.0, "tree", False, True, "lp", references.linear_optimum, (5e-6, 1e-9)),
]


def every(condition):
    return pytest.mark.parametrize("subject", list(filter(condition, SUBJECTS)), ids=str)
