"""The contract holds for every combination of features, through `infer` and the layer."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from gspen.oracles import Oracle
from gspen.solvers import objective
from tests import enumeration
from tests.enumeration import Answer, flatten
from tests.oracles import references
from tests.oracles.compositions import (
    STATES,
    concave,
    concave_with_edges,
    count_rows,
    legal_scores,
    linear_maximum,
    place_of,
    random_composition,
)
from tests.oracles.test_contract import assert_consistent
from tests.problems import assert_close, gradients, noise_like

METHODS = [("auto", 0), ("lp", 0), ("ilp", 0), ("exact", 0), ("auto", 1.5), ("exact", 0.7)]
ROUNDS = 1  # Each further round draws every combination's problem anew.


class Features(NamedTuple):
    seed: int
    as_list: bool
    is_potts: bool
    with_counts: bool
    with_energy: bool
    oracle: str
    temperature: float

    def __str__(self):
        flags = [name for name, value in self._asdict().items() if value is True]
        return "-".join([str(self.seed), self.oracle, str(self.temperature), *flags])

    @property
    def problem(self):
        flags = {name: getattr(self, name) for name in ("as_list", "is_potts", "with_counts")}
        return random_composition(self.seed, **flags)

    @property
    def energy(self):
        return (concave, concave_with_edges)[self.seed // 3 % 2] if self.with_energy else None

    @property
    def options(self):
        steps = {"max_iter": 4} if self.with_energy and not self.temperature else {}
        return {
            "oracle": self.oracle,
            "temperature": self.temperature,
            "energy": self.energy,
        } | steps

    @property
    def compiled(self):
        is_slow = self.with_energy and self.oracle == "auto" and self.temperature > 0
        return is_slow or self.seed % 7 > 2


COMBINATIONS = [
    (*flags, *method)
    for *flags, method in product(*[(False, True)] * 4, METHODS)
    if not (flags[2] and method[0] == "exact")
]


@pytest.fixture(params=[Features(n, *c) for n, c in enumerate(COMBINATIONS * ROUNDS)], ids=str)
def features(request, monkeypatch):
    monkeypatch.setattr(objective, "Oracle", partial(Oracle, compiled=request.param.compiled))
    return request.param


def own_part(result, row, case):
    """An example's value and beliefs, without the padding, which must be 0."""
    nodes, edges = case.graph.num_nodes, case.graph.num_edges
    assert not result.unary[row, nodes:].any()
    assert not result.pairwise[row, edges:].any()
    assert not result.labels[row, nodes:].any()
    fields = result.value[row], result.unary[row, :nodes], result.pairwise[row, :edges]
    return Answer(*(field[None].double() for field in fields))


def flat_scores(case):
    """The scores as a vector, and which of them may have belief."""
    nodes, edges = case.present
    unary = case.unary.where(nodes[..., None], -math.inf)
    scores = flatten(Answer(None, unary, case.tables.where(edges[..., None, None], -math.inf)))[0]
    return scores, scores > -math.inf


def energy_and_slopes(energy, answer):
    beliefs = Answer(None, *(table.clone().requires_grad_() for table in answer[1:]))
    value = 0 * beliefs.unary.sum((1, 2)) if energy is None else energy(beliefs, None)
    return value.detach(), Answer(None, *gradients(value, beliefs[1:]))


def assert_legal(case, limits, answer, tol):
    beliefs = flatten(answer)[0]
    assert_consistent(case, answer, tol)
    assert not beliefs[~flat_scores(case)[1]].any()
    rows, at_least, at_most = count_rows(case, limits)
    totals = rows @ beliefs.numpy()
    assert (at_least - tol <= totals).all()
    assert (totals <= at_most + tol).all()


def assert_best(features, case, limits, answer, gap, tol):
    """At temperature 0, the beliefs attain the value, and the gap bounds what is left."""
    energy_value, _ = energy_and_slopes(features.energy, answer)
    assert_close(answer.value, enumeration.expected_score(case, answer) + energy_value, tol)
    best = legal_scores(case, limits, features.energy).max()
    assert answer.value + gap >= best - tol
    if features.with_energy:
        return
    if features.oracle == "lp":
        scores, free = flat_scores(case)
        best = torch.tensor(linear_maximum(case, limits, scores.numpy(), free.numpy()))
    assert answer.value <= best + tol
    assert gap == 0 or features.oracle == "auto"


def assert_stationary(features, case, limits, answer):
    """Above temperature 0, the beliefs attain the value, and no direction improves on them."""
    temperature, beliefs = features.temperature, flatten(answer)[0]
    energy_value, slopes = energy_and_slopes(features.energy, answer)
    if features.oracle == "exact":
        shifted = case.scored(case.unary + slopes.unary, case.tables + slopes.pairwise)
        expected = enumeration.exact(shifted, temperature)
        linear = expected.value - flatten(slopes)[0] @ flatten(expected)[0]
        tol = 1e-4 if features.with_energy else 1e-12
        assert_close(answer, expected._replace(value=linear + energy_value), tol)
        return
    entropy = temperature * references.entropy_of(case, answer, "tree")
    attained = enumeration.expected_score(case, answer) + entropy + energy_value
    assert_close(answer.value, attained, 1e-5)
    assert answer.value >= legal_scores(case, limits, features.energy).max() - 1e-5
    held = beliefs > 0
    by_entropy = -temperature * references.counts(case, "tree")[0] * (1 + beliefs.log())
    gradient = (flat_scores(case)[0] + flatten(slopes)[0] + by_entropy).where(held, 0)
    assert linear_maximum(case, limits, gradient.numpy(), held.numpy()) < gradient @ beliefs + 1e-2


def test_inference(features):
    problem = features.problem
    double = problem.infer(**features.options)
    single = problem.map(torch.Tensor.float).infer(**features.options)
    assert single.unary.dtype == single.value.dtype == single.score.dtype == torch.float32
    for (result, tol), (row, case) in product(
        [(double, 1e-6), (single, 1e-4)], enumerate(problem.cases)
    ):
        answer = own_part(result, row, case)
        assert_legal(case, problem.limits, answer, tol)
        scores = legal_scores(case, problem.limits, features.energy)
        labels = result.labels[row, : case.graph.num_nodes]
        assert_close(result.score[row], scores[place_of(labels)], tol)
        if features.oracle in ("ilp", "exact") and not features.with_energy:
            assert_close(result.score[row], scores.max(), tol)
        if not features.temperature:
            assert_best(features, case, problem.limits, answer, result.gap[row], tol)
        elif result is double:
            assert_stationary(features, case, problem.limits, answer)
    if features.temperature:
        assert_close((single.value, single.unary), (double.value, double.unary), 5e-3)


def test_losses_and_their_gradients(features):
    problem = features.problem
    name = "marginal" if features.temperature and features.seed // 6 % 3 else "ssvm"
    truths = [torch.arange(case.graph.num_nodes) % STATES for case in problem.cases]
    labels = pad_sequence(truths, True, -100)
    # The "marginal" loss is differentiated through the solver's steps, however many they are.
    steps = {"max_iter": 3} if features.with_energy and name == "marginal" else {}
    options = features.options | steps

    tracked = problem.map(lambda table: table.clone().requires_grad_())
    losses = tracked.loss(labels, loss=name, **options)
    result = tracked.infer(**options)
    for row, (case, truth) in enumerate(zip(problem.cases, truths, strict=True)):
        present = case.present[0][0]
        if name == "marginal":
            expected = -result.unary[row, torch.arange(len(truth)), truth][present].log().sum()
        else:
            scores = legal_scores(case, problem.limits, features.energy)
            expected = (result.value[row] - scores[place_of(truth * present)]).clamp_min(0)
        assert_close(losses[row], expected, 1e-5)

    actual = gradients(losses, tracked.scores)
    for gradient, table in zip(actual, problem.scores, strict=True):
        assert gradient.isfinite().all()
        assert not gradient[~table.isfinite()].any()
    if not features.temperature and features.with_energy:
        return  # The gradient holds the beliefs fixed, and a few steps leave them unconverged.
    step, directions = 1e-4, [noise_like(table, seed=1) for table in problem.scores]
    above, below = (
        problem.scored(
            *(
                table + sign * step * along
                for table, along in zip(problem.scores, directions, strict=True)
            )
        )
        .map(torch.Tensor.requires_grad_)
        .loss(labels, loss=name, **options)
        .sum()
        for sign in (1, -1)
    )
    slope = sum(
        (gradient * along).sum() for gradient, along in zip(actual, directions, strict=True)
    )
    assert_close(slope, (above - below) / (2 * step), 2e-3)
