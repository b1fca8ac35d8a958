"""Models of the UAI 2014 competition, whose exact answers come from variable elimination."""

import math

import pytest
import torch

from tests import enumeration
from tests.uai import read_marginals, read_model

BEST = {
    "Segmentation_11": -56.0368,
    "Segmentation_13": -49.8587,
    "Segmentation_14": -92.3336,
    "Grids_12": 695.8249,
    "DBN_11": 133.4642,
}
LOG10_Z = {"Segmentation_11": -23.9961, "Grids_12": 303.0860, "DBN_11": 58.5307}


@pytest.fixture
def case(data_folder, name):
    return read_model(data_folder / "formats" / "uai" / f"{name}.uai")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", BEST)
def test_the_bounds_hold_and_segmentations_are_solved_exactly(case, name, dtype):
    result = case.to(dtype).infer(temperature=0)
    assert result.value == pytest.approx(enumeration.score(case, result.labels), abs=1e-3)
    assert result.value - 1e-3 <= BEST[name] <= result.value + result.gap + 1e-3
    if name.startswith("Segmentation"):
        assert result.value.item() == pytest.approx(BEST[name], abs=1e-4)
        assert result.gap < 1e-4


@pytest.mark.parametrize("name", ["Segmentation_11", "Grids_12"])
def test_the_integer_program_finds_the_best_score(case, name):
    value = case.infer(temperature=0, oracle="ilp").value
    assert value.item() == pytest.approx(BEST[name], abs=1e-4)


@pytest.mark.parametrize("name", LOG10_Z)
def test_elimination_finds_the_best_score_log_z_and_the_marginals(case, name, data_folder):
    best = case.infer(temperature=0, oracle="exact")
    assert best.value.item() == pytest.approx(BEST[name], abs=1e-4)
    assert best.value == pytest.approx(enumeration.score(case, best.labels))
    result = case.infer(oracle="exact")
    assert result.value.item() / math.log(10) == pytest.approx(LOG10_Z[name], abs=1e-4)
    published = read_marginals(data_folder / "formats" / "uai" / f"{name}.uai.MAR")
    assert (result.unary[0] - published).abs().max() < 1e-5


@pytest.mark.parametrize("name", LOG10_Z)
def test_the_tree_entropy_bounds_log_z(case, name):
    assert case.to(torch.float32).infer().value >= LOG10_Z[name] * math.log(10)


@pytest.mark.parametrize("name", ["Segmentation_11"])
def test_the_beliefs_of_a_segmentation_are_near_its_marginals(case, name, data_folder):
    exact = read_marginals(data_folder / "formats" / "uai" / f"{name}.uai.MAR")
    assert (case.infer().unary[0] - exact).abs().mean() < 0.2
