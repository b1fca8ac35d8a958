"""On a forest the kernels check the scores. No way through `infer` may lose that check."""

import itertools
import math
import re

import pytest
import torch

import gspen
from gspen import Graph
from gspen.errors import InputError
from gspen.kernels.vector import LANES
from gspen.solvers import inputs
from tests import enumeration
from tests.problems import HOUSE, TREE, assert_close, random_case

both_temperatures = pytest.mark.parametrize("temperature", [0, 1])


@both_temperatures
@pytest.mark.parametrize("states", [1, 2, 3, LANES + 1])
@pytest.mark.parametrize("graph", [TREE, Graph.chain(2), Graph(1, [])], ids=["5", "2", "1"])
def test_a_flaw_is_named_wherever_it_is(temperature, states, graph):
    random = torch.Generator().manual_seed(states)
    for batch in (1, 2, LANES + 1, 70):
        case = random_case(graph, states, batch=batch).to(torch.float32)
        for name, table in zip(("unary", "pairwise"), case.scores, strict=True):
            entries = torch.randperm(table.numel(), generator=random)[:6].tolist()
            for entry in [0, table.numel() - 1, *entries] if entries else []:
                place = [int(i) for i in torch.unravel_index(torch.tensor(entry), table.shape)]
                flaw, text = (math.nan, "NaN") if entry % 2 else (math.inf, "+inf")
                former, table[*place] = float(table[*place]), flaw
                with pytest.raises(InputError, match=re.escape(f"{name}{place} is {text}")):
                    case.infer(temperature=temperature)
                table[*place] = former


@both_temperatures
def test_every_option_keeps_the_check(temperature):
    options = [
        {},
        {"entropy": "regions"},
        {"entropy": "bethe"},
        {"oracle": "exact"},
        {"solver": "mirror-descent"},
        {"constraints": [gspen.Count([0, 1], at_most=1)]},
        {"energy": lambda beliefs, scores: beliefs.unary[:, 0, 0]},
        {"mask": torch.ones(3, 5)},
    ]
    for graph, states, option in itertools.product((TREE, HOUSE), (2, 3), options):
        case = random_case(graph, states)
        case.unary[2, 4, 1] = math.nan
        for graphs, edges in itertools.product(
            (graph, [graph] * 3), (None, case.pairwise, case.pairwise[0], gspen.Potts(1.0))
        ):
            with pytest.raises(InputError, match=re.escape("unary[2, 4, 1] is NaN")):
                gspen.infer(graphs, case.unary, edges, temperature=temperature, **option)


@both_temperatures
@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("sharing", ["BEKK", "KK"])
def test_a_forbidden_score_late_in_the_batch_is_obeyed(temperature, states, sharing):
    for which in range(2):
        case = random_case(TREE, states, batch=LANES + 2, sharing=sharing)
        case.scores[which].view(-1)[-1] = -math.inf
        actual, expected = case.infer(temperature=temperature), enumeration.exact(case, temperature)
        assert_close([actual.value, actual.unary], [expected.value, expected.unary])
        assert actual.score.isfinite().all()


@both_temperatures
@pytest.mark.parametrize("states", [2, 3])
def test_a_value_that_overflows_is_named(temperature, states):
    unary = torch.zeros(2, 5, states)
    with pytest.raises(InputError, match="example 0 are too large"):
        gspen.infer(TREE, unary, torch.eye(states) * 1e38, temperature=temperature)


@both_temperatures
@pytest.mark.parametrize("states", [2, 3])
def test_finite_scores_are_read_by_the_kernels_alone(monkeypatch, temperature, states):
    monkeypatch.setattr(inputs, "_split", None)
    case = random_case(TREE, states, batch=70)
    actual, expected = case.infer(temperature=temperature), enumeration.exact(case, temperature)
    assert_close([actual.value, actual.unary], [expected.value, expected.unary])
