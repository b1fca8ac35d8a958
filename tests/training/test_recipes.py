import json
from dataclasses import asdict

import numpy as np
import pytest

from gspen import Recipe, Stage
from gspen.errors import InputError
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.training.recipes import stages_for

SCORES = Stage(part="scores")
PARTS = {
    "unary": {"scores"},
    "struct": {"scores", "edges"},
    "spen": {"scores", "energy"},
    "gspen": {"scores", "edges", "energy"},
}


@pytest.mark.parametrize("model", PARTS)
def test_every_named_recipe_builds_every_model(model):
    for recipe in (*LABEL_SET_RECIPES.values(), *SEQUENCE_RECIPES.values()):
        assert {stage.part for stage in stages_for(recipe, model)} - {"all"} == PARTS[model]


def test_a_stage_may_serve_only_some_models():
    wanted, other = Stage(part="edges", models=("struct",)), Stage(part="edges", models=("gspen",))
    assert stages_for(Recipe(stages=(SCORES, other, wanted)), "struct") == [SCORES, wanted]


@pytest.mark.parametrize("parts", [["scores"], ["edges", "scores"], ["scores", "edges", "edges"]])
def test_a_recipe_must_add_each_part_once_and_scores_first(parts):
    with pytest.raises(InputError, match="needs one stage for each"):
        stages_for(Recipe(stages=[Stage(part=part) for part in parts]), "struct")


def test_numpy_settings_from_a_search_can_be_hashed_and_saved():
    stage = Stage(part="scores", hidden=np.array([4]), epochs=np.int64(2), dropout=np.float32(0.5))
    assert {stage} == {Stage(part="scores", hidden=(4,), epochs=2, dropout=0.5)}
    assert Stage(**json.loads(json.dumps(asdict(stage)))) == stage


@pytest.mark.parametrize(
    "fields",
    [
        {"network": "table"},
        {"hidden": 8},
        {"hidden": None},
        {"hidden": (0,)},
        {"models": "gspen"},
        {"models": ()},
        {"dropout": 1.0},
        {"epochs": -1},
        {"learning_rate": None},
        {"learning_rate": float("nan")},
        {"optimizer": "lbfgs"},
        {"loss": "marginal", "temperature": 0},
    ],
)
def test_a_bad_field_of_a_stage_is_named(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        Stage(part="scores", **fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stages": ()}, "stages must be"),
        ({"stages": SCORES}, "stages must be"),
        ({"validation_share": 1.0}, "validation_share"),
        ({"validation_share": "0.2"}, "validation_share"),
        ({"stages": (Stage(part="scores", flip=0.1),)}, "scaling='none'"),
    ],
)
def test_a_bad_field_of_a_recipe_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        Recipe(**{"stages": (SCORES,), **fields})
