import copy
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from gspen import Graph, MultiLabelClassifier, SequenceTagger, Stage
from gspen.base.params import FitData
from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.experiments.ablations import fit_together, four_models
from gspen.rows.model import LabelSetModel
from gspen.runtime import Runtime
from gspen.training.examples import RowExamples
from gspen.training.trainer import Trainer, ValidationScore
from tests.toys import MODELS, chain_recipe, clear_signs, marginals, recipe, sentences, signs

X, y = signs()
NOISY = recipe(scores={"hidden": (8,), "dropout": 0.3, "averaging": 0.9, "epochs": 3})


def probabilities(seed=0, recipe=NOISY, model="gspen"):
    classifier = MultiLabelClassifier(model=model, recipe=recipe, random_state=seed)
    return classifier.fit(X, y).predict_proba(X)


def scripted(stages, scores, energy=None):
    """Train with validation scores fixed beforehand. Also return the weights that got each."""
    scores, validated = iter(scores), []

    def validate(model):
        validated.append(copy.deepcopy(model.state_dict()))
        return ValidationScore(*next(scores))

    examples = RowExamples(y, np.ones(len(y), np.float32), X)
    trainer = Trainer(
        examples=examples,
        seed=0,
        runtime=Runtime(),
        validate=validate,
        selective=True,
        energy=energy,
    )
    result = trainer.train(LabelSetModel(Graph.chain(3), Scaler.fit(X, "auto")), stages)
    return result.model, result.records, validated


@pytest.mark.parametrize("averaging", [0, 0.9])
def test_training_stops_when_patience_ends_and_returns_its_best_epoch(averaging):
    stage = Stage(part="scores", patience=3, averaging=averaging)
    model, [record], validated = scripted([stage], [(0.5, -2), (0.7, -1), *[(0.6, -3)] * 98])
    assert (record.best_epoch, record.score, record.scores) == (2, 0.7, [0.5, 0.7, 0.6, 0.6, 0.6])
    torch.testing.assert_close(model.state_dict(), validated[1], rtol=0, atol=0)


def test_a_flat_metric_does_not_stop_training_while_the_likelihood_rises():
    stage = Stage(part="scores", patience=2, epochs=6)
    _, [record], _ = scripted([stage], [(0.5, epoch) for epoch in range(6)])
    assert record.best_epoch == 6


@pytest.mark.parametrize(("score", "name"), [(0.4, "unary"), (0.5, "struct")])
def test_a_stage_is_dropped_only_if_it_hurts(score, name):
    stages = [Stage(part="scores", epochs=1), Stage(part="edges", epochs=1)]
    model, records, _ = scripted(stages, [(0.5, 0), (score, 0)])
    assert (model.name, records[1].kept) == (name, name == "struct")


def test_edges_that_hurt_stay_for_an_own_energy_to_read():
    def energy(*size):
        return lambda beliefs, scores: beliefs.pairwise[:, 1, 1, 1]

    stages = [Stage(part=part, epochs=1) for part in ("scores", "edges", "energy")]
    assert scripted(stages, [(0.5, 0), (0.4, 0), (0.3, 0)], energy)[0].name == "gspen"


def test_a_stage_trains_only_its_part_and_all_spares_what_the_caller_froze():
    class Own(torch.nn.Module):
        def __init__(self, *size):
            super().__init__()
            self.free = torch.nn.Parameter(torch.zeros(()))
            self.frozen = torch.nn.Parameter(torch.ones(()), requires_grad=False)

        def forward(self, beliefs, scores):
            return (self.free + self.frozen) * beliefs.unary[..., 1].prod(1)

    stages = [Stage(part=part, epochs=1) for part in ("scores", "energy", "all")]
    *_, (first, second, third) = scripted(stages, [(0, 0)] * 3, Own)
    assert first["scores.weights.0"].equal(second["scores.weights.0"])
    assert not second["scores.weights.0"].equal(third["scores.weights.0"])
    assert 0 != second["energy.free"] != third["energy.free"]
    assert third["energy.frozen"] == 1


def test_a_seed_repeats_a_run_and_another_does_not():
    np.testing.assert_array_equal(probabilities(3), probabilities(3))
    assert not np.allclose(probabilities(3), probabilities(4))


def test_a_seed_repeats_a_run_in_several_threads_at_once():
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(probabilities, [0, 0, 0]):
            np.testing.assert_array_equal(result, probabilities())


def test_the_callers_random_streams_are_left_alone():
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()

    before = states()
    probabilities()
    assert states() == before


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_torch_mode_changes_nothing(mode):
    with mode():
        inside = probabilities()
    np.testing.assert_array_equal(inside, probabilities())


def test_a_model_fitted_under_another_default_type_predicts_alike_without_it():
    torch.set_default_dtype(torch.float64)
    try:
        classifier = MultiLabelClassifier(recipe=NOISY, random_state=0).fit(X, y)
        inside = classifier.predict_proba(X)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(inside, classifier.predict_proba(X))


def test_divergence_is_called_by_its_name():
    with pytest.raises(InputError, match="'scores' diverged; lower its learning_rate"):
        probabilities(recipe=recipe(scores={"hidden": (4, 4), "learning_rate": 1e30}))


def test_a_later_stage_that_diverges_leaves_the_model_of_the_one_before():
    wild = recipe(edges={"network": "mlp", "hidden": (4, 4), "learning_rate": 1e30})
    with pytest.warns(UserWarning, match="'edges' diverged.*lower its learning_rate.*before this"):
        kept = probabilities(model="struct", recipe=wild)
    np.testing.assert_array_equal(kept, probabilities(model="unary", recipe=recipe()))


def test_a_stage_that_diverges_late_keeps_its_best_epoch(monkeypatch):
    expected, loss, calls = (
        probabilities(model="unary", recipe=recipe(scores={"epochs": 2})),
        LabelSetModel.loss,
        count(),
    )
    monkeypatch.setattr(
        LabelSetModel, "loss", lambda *x: loss(*x) * (np.nan if next(calls) > 6 else 1)
    )
    with pytest.warns(UserWarning, match="diverged.*at its best, in epoch"):
        np.testing.assert_array_equal(probabilities(model="unary", recipe=recipe()), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "sgd", "clip": 1.0, "learning_rate": 0.01},
        {"loss": "ssvm", "margin": 1.0, "temperature": 0, "solver": "frank-wolfe"},
        {"loss": "ssvm", "entropy": "regions", "solver": "mirror-descent", "sweeps": 3},
        {"network": "quadratic", "with_edges": True, "with_scores": True},
    ],
)
def test_other_ways_to_train_the_energy_keep_an_easy_task_solved(changes):
    plain = recipe(energy={"learning_rate": 0.01, **changes})
    joint = replace(plain, stages=(*plain.stages, Stage(part="all", epochs=1, max_iter=3)))
    X, y = clear_signs()
    for each in (plain, joint):
        classifier = MultiLabelClassifier(recipe=each, random_state=0).fit(X, y)
        assert ((classifier.predict_proba(X) > 0.5) == y).mean() > 0.9


def test_taggers_fitted_together_equal_those_fitted_alone():
    X, y = sentences()
    shared = chain_recipe(scores={"hidden": (8,), "dropout": 0.3, "epochs": 2})
    pipelines = dict(fit_together(four_models(shared, seed=1), FitData(X, y)))
    assert tuple(pipelines) == MODELS
    for name, pipeline in pipelines.items():
        alone = SequenceTagger(model=name, recipe=shared, random_state=1).fit(X, y)
        together = SequenceTagger()
        together.pipeline_ = pipeline
        assert alone.history_ == together.history_
        np.testing.assert_array_equal(marginals(alone, X), marginals(together, X))


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_goes_to_standard_error_and_only_if_asked(capsys, verbose):
    MultiLabelClassifier(recipe=NOISY, random_state=0, verbose=verbose).fit(X, y)
    out, err = capsys.readouterr()
    assert not out
    assert ("validation f1" in err and "epoch 3" in err) if verbose else not err
