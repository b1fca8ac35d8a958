"""`gspen.load(path, encoder=folder)`, on the released models that name a pretrained encoder."""

import json
import pickle
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import gspen
from gspen.cli.app import app
from gspen.errors import InputError
from gspen.storage.container import read_container, write_container
from tests.encoders.tokens.pretrained_helpers import save_model
from tests.storage.samples import RELEASE
from tests.storage.test_damaged import probabilities

pytest.importorskip("transformers")

BERT = ("bert-texts", "bert-table", "bert-frozen", "bert-fine-tuned", "bilstm-bert")
FOLDERS = dict.fromkeys(BERT, "bert") | {"vit-pictures": "vit", "flair": "flair"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Work where the encoders' names lead nowhere."""
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "pictures", "pictures")


@pytest.mark.filterwarnings("ignore:.*had none in training")
@pytest.mark.parametrize("name", FOLDERS)
def test_a_copy_predicts_as_the_original_also_after_pickling(name, tmp_path, monkeypatch):
    source = RELEASE / f"{name}.gspen"
    model = gspen.load(source, encoder=shutil.copytree(RELEASE / FOLDERS[name], "copy"))
    actual = [probabilities(each, source) for each in (model, pickle.loads(pickle.dumps(model)))]
    monkeypatch.chdir(RELEASE)
    np.testing.assert_array_equal(actual, [probabilities(gspen.load(source), source)] * 2)


def test_a_copy_stands_in_for_the_hub_on_the_command_line(tmp_path):
    gspen.load(RELEASE / "bert-texts.gspen").save("m")
    _, description, arrays = read_container("m")
    on_the_hub = {"name": "some/model", "folder": None, "commit": "0" * 40}
    description["preprocessor"]["encoder"] |= on_the_hub
    write_container("m", description, arrays)
    (tmp_path / "new.csv").write_text("text\na cat\n")
    words = ["predict", "m", "new.csv", "--encoder", str(RELEASE / "bert")]
    assert json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)[
        "probabilities"
    ]


@pytest.mark.parametrize("name", BERT)
def test_another_model_is_refused_at_once(name, tmp_path):
    (other := tmp_path / "other").mkdir()
    save_model(other, "bert")
    with pytest.raises(InputError, match=r"^encoder '.*other' is not the one .* Give a copy of"):
        gspen.load(RELEASE / f"{name}.gspen", encoder=other)


@pytest.mark.parametrize(
    ("name", "folder", "cause"),
    [
        ("texts", RELEASE / "bert", "has no pretrained encoder"),
        ("words", RELEASE / "bert", "has no pretrained encoder"),
        ("bert-texts", "absent", "'absent' is not a folder"),
        ("bert-texts", "pictures", "^cannot load encoder"),
        ("vit-pictures", RELEASE / "bert", "^cannot load encoder|not a model of pictures"),
        ("flair", "pictures", r"lacks the file .*forward\.lm"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused_with_the_cause(name, folder, cause):
    with pytest.raises(InputError, match=cause):
        gspen.load(RELEASE / f"{name}.gspen", encoder=folder)
