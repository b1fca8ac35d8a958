from dataclasses import replace

import numpy as np
import pytest
import torch

import gspen
from gspen.errors import InputError
from gspen.regions import UNKNOWN
from gspen.rows.decoder import LabelSetDecoder
from gspen.rows.fused import fused_beliefs
from gspen.rows.model import LabelSetModel
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.training.examples import RowExamples

FOREST = gspen.Graph(7, [(1, 0), (1, 2), (3, 2), (2, 6), (4, 5)])
SCORES, EDGES, ENERGY = LABEL_SET_RECIPES["default"].stages[:3]


def random_model(spread=0.5, graph=FOREST, edges=EDGES, **settings):
    torch.manual_seed(0)
    model = LabelSetModel(graph, None)
    for stage in filter(None, (SCORES, edges, replace(ENERGY, **settings))):
        for parameter in model.grow(stage):
            parameter.data.normal_(std=spread)
    return model.requires_grad_(False)


def random_rows(spread=3.0):
    random = np.random.default_rng(0)
    labels = random.choice(np.int8([0, 1, UNKNOWN, UNKNOWN]), (200, 7))
    log_odds = random.normal(size=labels.shape, scale=spread).astype(np.float32)
    return RowExamples(labels, np.ones(200, np.float32), log_odds)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("edges", [EDGES, None])
@pytest.mark.parametrize(("spread", "steps"), [(0, 2), (0.3, 1), (0.3, 2), (8, 2), (8, 4)])
def test_the_kernel_takes_the_solver_s_steps(spread, steps, edges, given):
    model, rows = random_model(spread, edges=edges, max_iter=steps), random_rows()
    _, solution = model.infer(rows.batch(np.arange(200)), given=given)
    errors = np.abs(
        fused_beliefs(model, rows, given=given) - solution.beliefs.unary[..., 1].numpy()
    )
    # Where a step gains next to nothing, the solver's rounding decides its next rate.
    assert np.quantile(errors.max(1), 0.9) < 2e-5
    assert errors.max() < 1e-3


def test_known_labels_overrule_scores_of_any_size():
    rows = random_rows(1e4)
    beliefs, is_known = fused_beliefs(random_model(), rows, given=True), rows.labels != UNKNOWN
    np.testing.assert_array_equal(beliefs[is_known], rows.labels[is_known])


@pytest.mark.parametrize(
    "change",
    [
        {"graph": gspen.Graph.complete(7)},
        {"edges": replace(EDGES, network="table")},
        {"network": "quadratic"},
        {"solver": "mirror-descent"},
        {"temperature": 0.5},
        {"entropy": "regions"},
        {"tol": None},
    ],
)
def test_any_other_model_is_left_to_the_solver(change):
    assert fused_beliefs(random_model(**change), random_rows(), given=False) is None


def test_overflow_is_still_reported():
    model, rows = random_model().eval(), random_rows()
    rows.features[3, 1] = -np.inf
    with pytest.raises(InputError, match="the scores of example 3 overflow"):
        LabelSetDecoder().predict(model, rows, None)
    model.energy.shared[5] = np.inf
    with pytest.raises(InputError, match="the energy is"):
        LabelSetDecoder().predict(model, random_rows(), None)
