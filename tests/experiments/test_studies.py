import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from gspen import SequenceTagger
from gspen.base.params import FitData
from gspen.cli.app import app
from gspen.errors import InputError
from gspen.experiments import demo, letters
from gspen.experiments.ablations import fit_together, four_models
from tests.toys import MODELS, chain_recipe, marginals, noisy, sentences


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GSPEN_DATA", raising=False)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write_handwriting(folder):
    words = [[0, 1], [1, 2, 0], [2, 2], [0, 2, 1], [1, 1, 0]] * 20
    arrays = {"pixels": np.concatenate(noisy(words, 0.1)), "labels": np.concatenate(words)}
    folder.mkdir()
    np.savez(
        folder / "letters.npz", lengths=list(map(len, words)), folds=np.arange(100) % 2, **arrays
    )


def test_words_repeat_with_their_seed_and_come_from_a_list_of_50():
    first, again, other = (letters.draw_words(600, 0.5, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.images, again.images)
    assert first.letters != other.letters
    assert np.shape(first.images) == (600, 5, 28 * 28)
    assert len(set(map(tuple, first.letters + other.letters))) == 50


def test_models_fitted_together_are_those_that_fit_gives():
    X, y = sentences(40)
    together = dict(fit_together(four_models(chain_recipe(), seed=0), FitData(X, y)))
    for model in MODELS:
        alone = SequenceTagger(model=model, recipe=chain_recipe(), random_state=0).fit(X, y)
        np.testing.assert_array_equal(marginals(together[model], X), marginals(alone, X))


def test_the_demo_s_picture_has_the_format_of_its_name_or_goes_to_standard_output(run, monkeypatch):
    stages = tuple(replace(stage, epochs=1) for stage in demo._RECIPE.stages)
    monkeypatch.setattr(demo, "_RECIPE", replace(demo._RECIPE, stages=stages))
    monkeypatch.setattr(demo, "_SIZES", (60, 60, 60))
    run("demo --out words.JPG")
    with Image.open("words.JPG") as picture:
        assert picture.format == "JPEG"
    piped = run("demo --out -")
    assert piped.stdout_bytes.startswith(b"\x89PNG")
    assert "letters right" in piped.stderr


def test_the_demo_reports_four_models_and_saves_a_picture(run, monkeypatch):
    stages = tuple(replace(stage, epochs=min(stage.epochs, 4)) for stage in demo._RECIPE.stages)
    monkeypatch.setattr(demo, "_RECIPE", replace(demo._RECIPE, stages=stages))
    result = run("demo --json --blend 0.7")
    assert "1,000 noisy words, the paper's middle setting" in result.stderr
    scores = json.loads(result.stdout)
    assert list(scores) == list(MODELS)
    assert scores["gspen"]["word_accuracy"] > scores["unary"]["word_accuracy"]
    assert all(row["char_accuracy"] >= row["word_accuracy"] for row in scores.values())
    with Image.open("gspen-demo.png") as picture:
        assert picture.format == "PNG"


def test_the_words_study_covers_each_solver_and_draws_its_plots(run, tmp_path):
    figures = json.loads(run("reproduce words --quick --json").stdout)
    assert all(list(row["word_accuracy"]) == list(MODELS) for row in figures["models"])
    assert len({(row["solver"], row["temperature"]) for row in figures["solvers"]}) == 5
    for row in figures["solvers"]:
        if row["solver"] == "auto":  # It never takes a step that lowers the objective.
            assert np.diff(row["objective"]).min() > -1e-4
    assert list(figures["nlstruct"]) == ["unary", "struct", "nlstruct"]
    assert len(list(tmp_path.glob("results/quick-words-*.png"))) == 2


def test_the_handwriting_study_has_both_splits_and_does_not_repeat_finished_runs(run, tmp_path):
    write_handwriting(tmp_path / "ocr")
    first, again = (run("reproduce handwriting --quick --data .") for _ in range(2))
    assert "unseen words" in first.stdout
    assert "same 5 words recur" in first.stdout
    assert again.stdout == first.stdout
    assert (first.stderr.count("already in"), again.stderr.count("already in")) == (0, 2)


@pytest.mark.parametrize(
    ("option", "message"),
    [("", "--data or GSPEN_DATA"), ("--data results", "holds neither"), ("--data .", "must hold")],
)
def test_missing_or_damaged_data_is_named(run, tmp_path, option, message):
    (tmp_path / "letters.npz").write_text("no archive")
    with pytest.raises(InputError, match=message):
        run(f"reproduce handwriting {option}")
