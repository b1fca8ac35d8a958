"""The public door, with no energy: what goes in, and what comes out."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import gspen
from gspen import Graph
from gspen.errors import InputError
from tests import enumeration
from tests.enumeration import exact
from tests.problems import SHARINGS, assert_close, gradients, random_case

both_layouts = pytest.mark.parametrize("states", [2, 3])


def answer(result):
    return result.value, result.unary, result.pairwise


@both_layouts
@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("temperature", [0, 1, np.float32(2.5)])
@pytest.mark.parametrize("entropy", ["tree", "bethe"])
def test_on_a_forest_results_and_gradients_are_exact(states, sharing, temperature, entropy):
    case = random_case(states=states, sharing=sharing, masks=True, forbid=True).tracked()
    result = case.infer(temperature=temperature, entropy=entropy)
    expected = exact(case, float(temperature))
    assert_close(answer(result), expected)
    assert_close(result.labels, exact(case, 0).unary.argmax(2), 0)
    assert not result.gap.any()
    totals = (
        answer.value + answer.unary[:, 0, 0] * answer.pairwise[:, 1, 0, 1]
        for answer in (result, expected)
    )
    assert_close(*(gradients(total, case.scores) for total in totals))


def test_with_no_energy_the_limits_govern_the_sweeps():
    case = random_case()
    assert case.infer(entropy="regions", max_iter=3).iterations.tolist() == [3, 3, 3]
    rough, fine = (case.infer(entropy="regions", tol=tol) for tol in (1e-2, None))
    assert (rough.iterations < fine.iterations).all()
    assert (rough.gap <= 1e-2).all()
    assert_close(answer(fine), enumeration.regions_optimum(case), 1e-8)


@both_layouts
@pytest.mark.parametrize("entropy", ["tree", "regions"])
@pytest.mark.parametrize("temperature", [1e-6, 1e-30, 1e-42, 1e-320])
def test_a_vanishing_temperature_gives_the_best_labelling(states, entropy, temperature):
    case = random_case(states=states).to(torch.float32)
    assert_close(answer(case.infer(temperature=temperature, entropy=entropy)), exact(case, 0), 1e-5)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_single(half):
    rounded = random_case(forbid=True).to(half)
    for pairwise in (rounded.pairwise, rounded.pairwise.float()):
        case = rounded.scored(rounded.unary, pairwise).tracked()
        result, expected = case.infer(), exact(case)
        assert {table.dtype for table in answer(result)} == {torch.float32}
        assert_close(answer(result), expected, 2e-6)
        by_unary = gradients(result.value, case.scores)[0]
        assert_close(by_unary, expected.unary, torch.finfo(half).eps)


def test_one_double_table_makes_the_result_double():
    case = random_case()
    assert_close(answer(replace(case, unary=case.unary.float()).infer()), exact(case), 1e-12)


@both_layouts
@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"entropy": "regions"}], ids=str)
def test_memory_layout_does_not_matter(states, options):
    def scattered(table):
        backwards = list(reversed(range(table.ndim)))
        return table.permute(backwards).contiguous().permute(backwards)

    def outcome(case):
        result = case.infer(**options)
        total = result.value + result.unary.mT.square().sum((1, 2)) + result.pairwise.sum((1, 2, 3))
        return *answer(result), *gradients(total, case.scores)

    case = random_case(states=states, masks=True).tracked()
    masks = {"mask": scattered(case.mask), "edge_mask": scattered(case.edge_mask)}
    assert_close(outcome(replace(case.map(scattered), **masks)), outcome(case), 1e-12)


@pytest.mark.parametrize(
    "convert", [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.byte, torch.Tensor.float]
)
def test_a_mask_may_be_anything_that_holds_zeros_and_ones(convert):
    case = random_case(masks=True)
    given = replace(case, mask=convert(case.mask), edge_mask=convert(case.edge_mask))
    assert_close(answer(given.infer()), exact(case))


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("temperature", [0, 1])
def test_fields_read_later_ignore_changes_to_the_inputs(sharing, temperature):
    case = random_case(sharing=sharing, masks=True)
    result, expected = case.infer(temperature=temperature), exact(case, temperature)
    labels = exact(case, 0).unary.argmax(2)
    for table in (*case.scores, case.mask, case.edge_mask):
        table.zero_()
    assert_close((result.pairwise, result.labels), (expected.pairwise, labels))


@pytest.mark.parametrize("field", ["labels", "pairwise"])
def test_changing_tables_too_large_to_copy_is_noticed(field):
    case = random_case(Graph.chain(3), 200, batch=2)
    result = case.infer()
    case.pairwise.zero_()
    with pytest.raises(RuntimeError, match="pairwise was changed in place"):
        getattr(result, field)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_edge_beliefs_first_read_without_gradients_still_have_them(mode):
    case = random_case(sharing="KK").tracked()
    result = case.infer()
    with mode():
        _ = result.pairwise
    assert_close(*(gradients(answer.pairwise**2, case.scores) for answer in (result, exact(case))))


@pytest.mark.parametrize("entropy", ["tree", "regions"])
def test_the_default_device_does_not_matter(entropy):
    case = random_case(masks=True)
    with torch.device("meta"):
        actual = answer(case.infer(entropy=entropy))
    assert_close(actual, answer(case.infer(entropy=entropy)), 0)


def spoiled(shape, place, value):
    table = torch.zeros(shape)
    table[place] = value
    return table


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": [(0, 1)]}, "graph of example 0 must be a gspen.Graph; got tuple"),
        ({"oracle": "lp"}, "oracle 'lp' needs temperature=0"),
        ({"oracle": "ilp"}, "oracle 'ilp' needs temperature=0"),
        ({"unary": np.zeros((4, 3, 2))}, "unary must be a torch tensor; got ndarray"),
        ({"unary": torch.zeros(4, 3, 2).long()}, "floating-point scores; got torch.int64"),
        ({"unary": torch.zeros(3, 2)}, "shape [batch, 3, states] for this graph; got [3, 2]"),
        ({"unary": torch.zeros(4, 2, 2)}, "shape [batch, 3, states] for this graph; got [4, 2, 2]"),
        ({"unary": torch.zeros(4, 3, 0)}, "shape [batch, 3, states] for this graph; got [4, 3, 0]"),
        ({"unary": spoiled((4, 3, 2), (2, 1, 0), math.nan)}, "unary[2, 1, 0] is NaN"),
        ({"unary": spoiled((4, 3, 2), (3, 0, 1), math.inf)}, "unary[3, 0, 1] is +inf"),
        ({"unary": spoiled((4, 3, 2), (3, 0), -math.inf)}, "example 3 has no legal labelling"),
        ({"pairwise": [[0.0]]}, "pairwise must be a torch tensor; got list"),
        ({"pairwise": torch.zeros(3, 3)}, "shape [4, 2, 2, 2], [2, 2, 2] or [2, 2] for this"),
        ({"pairwise": torch.zeros(2, 2, device="meta")}, "is on meta, but unary is on cpu"),
        ({"pairwise": spoiled((2, 2), (1, 0), math.nan)}, "pairwise[1, 0] is NaN"),
        ({"pairwise": spoiled((2, 2, 2), (1, 0, 1), math.inf)}, "pairwise[1, 0, 1] is +inf"),
        ({"mask": torch.ones(4, 2)}, "mask must have shape [4, 3]; got [4, 2]"),
        ({"mask": spoiled((4, 3), (1, 2), 0.5)}, "mask[1, 2] is 0.5; a mask holds only 0 and 1"),
        ({"mask": [[1, 1, 1], [1]]}, "mask must be a tensor of shape [4, 3]"),
        ({"edge_mask": "all"}, "edge_mask must be a tensor of shape [4, 2]"),
        ({"edge_mask": torch.ones(2)}, "edge_mask must have shape [4, 2]; got [2]"),
        ({"energy": min, "context": torch.ones(3)}, "context needs a row per example, 4; got [3]"),
        ({"temperature": -1}, "temperature must be a finite number, at least 0; got -1"),
        ({"temperature": math.nan}, "temperature must be a finite number"),
        ({"entropy": "exact"}, "entropy must be one of 'tree', 'bethe', 'regions'; got 'exact'"),
        ({"solver": "fw"}, "solver must be one of 'auto', 'frank-wolfe', 'mirror-descent'"),
        ({"oracle": None}, "oracle must be one of 'auto'"),
        ({"solver": "frank-wolfe"}, "solver 'frank-wolfe' needs temperature=0"),
        ({"max_iter": 0}, "max_iter must be a whole number, at least 1; got 0"),
        ({"tol": -1e-3}, "tol must be a finite number, at least 0"),
    ],
)
def test_bad_input_is_an_error_that_names_the_place_and_cause(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        gspen.infer(**{"graph": Graph.chain(3), "unary": torch.zeros(4, 3, 2), **changes})


def test_a_shared_table_is_judged_only_where_some_example_uses_it():
    case = replace(random_case(sharing="EKK"), edge_mask=torch.tensor([[0, 1, 1, 1]] * 3) > 0)
    case.pairwise[0] = math.nan
    assert_close(answer(case.infer()), exact(case))
    case.edge_mask[2, 0] = True
    with pytest.raises(InputError, match=re.escape("pairwise[0, 0, 0] is NaN")):
        case.infer()
