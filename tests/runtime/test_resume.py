import os
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import gspen
from gspen.cli.app import app
from gspen.errors import DivergenceError, InputError
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import CheckpointStore, checkpoints
from gspen.sequence import fitting
from gspen.stacking import network, trees
from gspen.training.optimizer import StageOptimizer
from tests.corpora import token_recipe, write_news
from tests.toys import twins, write_arff


def train(data, *options):
    words = ["train", data, "--out", "model", *options]
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 0)
    default = LABEL_SET_RECIPES["default"]
    monkeypatch.setattr(network, "_STEPS_PER_EPOCH", 2)
    monkeypatch.setattr(trees, "_MAX_TREES", 16)
    monkeypatch.setattr(trees, "_MIN_TREES", 16)
    brief = tuple(replace(stage, epochs=2, batch_size=24, hidden=(8,)) for stage in default.stages)
    monkeypatch.setitem(LABEL_SET_RECIPES, "default", replace(default, stages=brief))
    scores = {"dropout": 0.3, "schedule": "linear", "epochs": 2, "averaging": 0.5}
    monkeypatch.setattr(fitting, "token_recipe", lambda *_: token_recipe(folds=2, scores=scores))
    write_arff(tmp_path / "sets.arff", *twins(60))
    write_news(tmp_path / "news.conll", 20)


def interrupt_after(monkeypatch, saves):
    put, calls = CheckpointStore.put, count(1)

    def put_and_stop(*arguments):
        put(*arguments)
        if arguments[0].folder and next(calls) % saves == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointStore, "put", put_and_stop)


@pytest.mark.parametrize(("data", "saves"), [("sets.arff", 11), ("news.conll", 5)])
def test_a_run_that_is_stopped_again_and_again_ends_the_same(data, saves, tmp_path, monkeypatch):
    step, steps = StageOptimizer.step, []
    monkeypatch.setattr(StageOptimizer, "step", lambda *x: steps.append(1) or step(*x))
    train(data)
    expected, needed = (tmp_path / "model").read_bytes(), len(steps)
    (tmp_path / "model").unlink()

    interrupt_after(monkeypatch, saves)
    stops = 0
    while (result := train(data, "--resume")).exit_code:
        assert "--resume goes on" in result.stderr
        assert (stops := stops + 1) < 30
    assert stops > 4
    assert (tmp_path / "model").read_bytes() == expected
    assert len(steps) == 2 * needed  # No step was taken twice.
    assert not (tmp_path / "model.checkpoint").exists()


@pytest.mark.parametrize("data", ["sets.arff", "news.conll"])
def test_other_data_or_settings_are_refused_and_the_checkpoint_stays(data, tmp_path, monkeypatch):
    interrupt_after(monkeypatch, 3)
    train(data)
    saved = sorted(tmp_path.glob("model.checkpoint/*"))
    with pytest.raises(InputError, match="cannot resume: --seed changed"):
        train(data, "--resume", "--seed", "1")
    write_arff(tmp_path / "sets.arff", twins(60)[0], np.flipud(twins(60)[1]))
    (tmp_path / "news.conll").write_text(
        (tmp_path / "news.conll").read_text().replace("like", "love", 1)
    )
    with pytest.raises(InputError, match="cannot resume: the data changed"):
        train(data, "--resume")
    assert sorted(tmp_path.glob("model.checkpoint/*")) == saved
    assert "starting anew" in train(data).stderr


def test_a_damaged_part_is_done_again_and_no_other_file_is_removed(tmp_path, monkeypatch):
    train("news.conll", "--model", "unary")
    expected = (tmp_path / "model").read_bytes()
    with monkeypatch.context() as patch:
        interrupt_after(patch, 3)
        train("news.conll", "--model", "unary")
    largest = max(tmp_path.glob("model.checkpoint/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    (notes := tmp_path / "model.checkpoint" / "notes.txt").write_text("mine")
    with pytest.warns(UserWarning, match="damaged.*done again"):
        train("news.conll", "--model", "unary", "--resume")
    assert (tmp_path / "model").read_bytes() == expected
    assert list(notes.parent.iterdir()) == [notes]


def test_training_goes_on_where_no_checkpoint_can_be_written(tmp_path):
    (tmp_path / "model.checkpoint").write_text("in the way")
    with pytest.warns(UserWarning, match="without a new checkpoint") as warned:
        assert train("news.conll", "--model", "unary").exit_code == 0
    assert len(warned) == 1


def test_a_checkpoint_whose_run_is_unknown_is_refused_and_kept(tmp_path, monkeypatch):
    interrupt_after(monkeypatch, 3)
    train("news.conll")
    saved = sorted(tmp_path.glob("model.checkpoint/*"))
    for part in saved:
        part.write_text("")
    with pytest.raises(InputError, match="cannot resume"):
        train("news.conll", "--resume", "--seed", "1")
    assert sorted(tmp_path.glob("model.checkpoint/*")) == saved


def test_an_older_release_s_checkpoint_is_refused_and_goes_once_a_model_is_saved(tmp_path):
    (folder := tmp_path / "model.checkpoint").mkdir()
    (folder / f"{'0' * 24}.part").write_text("")
    with pytest.raises(InputError, match=r"cannot resume: .* gspen's version changed"):
        train("news.conll", "--model", "unary", "--resume")
    assert train("news.conll", "--model", "unary").exit_code == 0
    assert not folder.exists()


def test_a_checkpoint_outlives_other_runs_until_a_model_is_saved(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.glob("model.checkpoint/*")}

    def diverge(*_):
        raise DivergenceError("diverged")

    with monkeypatch.context() as patch:
        interrupt_after(patch, 3)
        train("news.conll")
        first = contents()
        patch.setattr(torch, "get_num_threads", lambda: 77)
        assert "the number of threads changed" in train("news.conll").stderr
    assert contents().items() > first.items()
    with monkeypatch.context() as patch:
        patch.setattr(StageOptimizer, "step", diverge)
        both = contents()
        with pytest.raises(DivergenceError):
            train("news.conll", "--seed", "1")
    assert contents() == both
    assert "resuming" in train("news.conll", "--resume").stderr
    assert not (tmp_path / "model.checkpoint").exists()


def test_parts_of_a_run_on_other_data_are_never_loaded(tmp_path, monkeypatch):
    X, y = twins(60)
    write_arff(tmp_path / "opposite.arff", X, 1 - y)
    train("sets.arff")
    expected = (tmp_path / "model").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "discard", lambda *_, **__: None)
        train("opposite.arff")
        others = {path: path.read_bytes() for path in tmp_path.glob("model.checkpoint/*")}
    begin = CheckpointStore.begin

    def begin_beside_another_run(*arguments):
        resuming = begin(*arguments)
        for path, content in others.items():
            path.write_bytes(content)
        return resuming

    monkeypatch.setattr(CheckpointStore, "begin", begin_beside_another_run)
    train("sets.arff")
    assert (tmp_path / "model").read_bytes() == expected


def test_a_second_run_is_refused_while_the_first_trains(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("model")
    begin, refusals = CheckpointStore.begin, []

    def begin_and_start_another(*arguments):
        for out in ("model", "link", str(tmp_path / "model")):
            with pytest.raises(InputError, match="another run is working on") as refusal:
                app(["train", "sets.arff", "--out", out], standalone_mode=False)
            refusals.append(refusal)
        return begin(*arguments)

    monkeypatch.setattr(CheckpointStore, "begin", begin_and_start_another)
    assert train("news.conll", "--model", "unary").exit_code == 0
    assert len(refusals) == 3
    assert isinstance(gspen.load("model"), gspen.SequenceTagger)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "link",
        "model",
        "news.conll",
        "sets.arff",
    ]


HOLD = """
import sys, pathlib
from gspen.runtime.locks import lock_output
with lock_output(pathlib.Path("model")), lock_output(pathlib.Path("words.json")):
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_another_process_keeps_an_output_only_until_it_is_killed(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as other:
        assert other.stdout.readline().strip() == b"locked"
        with pytest.raises(InputError, match="another run is working on model"):
            train("news.conll")
        with pytest.raises(InputError, match="another run is working on words"):
            CliRunner().invoke(app, ["reproduce", "words", "--out", "."], catch_exceptions=False)
        other.kill()
    assert train("news.conll", "--model", "unary").exit_code == 0


def test_a_model_that_is_written_to_a_stream_has_it_to_itself(tmp_path):
    words = ["train", "news.conll", "--model", "unary", "--out", os.devnull]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert (result.stdout, "| unary" in result.stderr) == ("", True)
