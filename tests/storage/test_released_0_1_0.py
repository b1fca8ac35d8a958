"""Model files and pickles of release 0.1.0, of every kind. `released/README.md` lists them."""

import hashlib
import json
import pickle
from importlib.metadata import version

import joblib
import pytest
import torch
from sklearn.base import clone

import gspen
from tests.storage import user_code
from tests.storage.observing import (
    assert_agrees,
    observe_estimator,
    observe_network,
    observe_object,
    parsed,
    run,
)
from tests.storage.samples import FOLDER, RELEASE, recorded
from tests.toys import sentences, signs

OBJECTS = RELEASE / "objects"
TOLERANCE = 2e-4
OPENERS = {
    ".gspen": gspen.load,
    ".pkl": lambda path: pickle.loads(path.read_bytes()),
    ".joblib": joblib.load,
    ".pt": lambda path: torch.load(path, weights_only=False),
}
ESTIMATORS = sorted(path for path in RELEASE.iterdir() if path.suffix in OPENERS)
WITH_COMMANDS = [
    path for path in ESTIMATORS if path.suffix == ".gspen" and "commands" in recorded(path)
]


@pytest.fixture(autouse=True)
def _beside_the_encoders(tmp_path, monkeypatch):
    """The files name their pretrained encoders by relative paths."""
    monkeypatch.chdir(RELEASE)
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))


def opened(path):
    """A pickle of another library's objects may not open under a later version of that library."""
    for library, then in recorded(path).get("pickles_need", {}).items():
        if path.suffix != ".gspen" and version(library).split(".")[:2] != then.split(".")[:2]:
            pytest.skip(f"it holds objects of {library} {then}")
    return OPENERS[path.suffix](path)


def assert_as_released(estimator, record):
    then = dict(record["observed"])
    if not record.get("labels_hold", True):
        del then["labels"]
    assert_agrees(observe_estimator(estimator, record), then, record.get("tolerance", TOLERANCE))


@pytest.mark.filterwarnings("ignore:.*had none in training")
@pytest.mark.parametrize("path", ESTIMATORS, ids=lambda path: path.name)
def test_an_estimator_opens_whole_and_can_be_stored_again(path, tmp_path):
    estimator, record = opened(path), recorded(path)
    assert_as_released(estimator, record)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()

    assert_as_released(pickle.loads(pickle.dumps(estimator)), record)
    if not record.get("holds_code"):
        estimator.save(tmp_path / "again.gspen")
        # A model file holds a built-in energy as data, and a seed only if it is a number.
        for name in ("energy", "random_state"):
            record["observed"]["parameters"].pop(name, None)
        assert_as_released(gspen.load(tmp_path / "again.gspen"), record)


@pytest.mark.parametrize("path", WITH_COMMANDS, ids=lambda path: path.name)
def test_the_commands_print_what_they_did(path, tmp_path, capsys):
    record, again = recorded(path), tmp_path / "again.gspen"
    gspen.load(path).save(again)
    for model in (path, again):
        for command in record["commands"]:
            name, *arguments = command["words"]
            run(name, model, *arguments)
            output = parsed(capsys.readouterr().out)
            assert_agrees(output, command["output"], record.get("tolerance", TOLERANCE), name)


@pytest.mark.parametrize("suffix", [".pkl", ".joblib", ".pt"])
def test_a_network_with_the_layers_gives_what_it_did(suffix):
    path = OBJECTS / f"network{suffix}"
    record = recorded(path)
    assert_agrees(observe_network(opened(path), record), record["observed"], TOLERANCE)


def test_the_layers_load_their_state_dicts():
    network, record = user_code.Network(), recorded(OBJECTS / "network.pt")
    network.load_state_dict(torch.load(OBJECTS / "network-state.pt"))
    assert_agrees(observe_network(network, record), record["observed"], TOLERANCE)


@pytest.mark.parametrize("name", ["energies", "settings", "datasets", "frames"])
def test_other_documented_objects_open_whole(name):
    path = OBJECTS / f"{name}.pkl"
    observed = {key: observe_object(item) for key, item in opened(path).items()}
    assert_agrees(observed, recorded(path)["observed"], TOLERANCE)


@pytest.mark.filterwarnings("ignore:.*break a rule")
@pytest.mark.parametrize(
    ("name", "data", "parts"),
    [
        ("classifier", signs, ["scores", "edges", "energy"]),
        ("tagger", sentences, ["scores", "edges"]),
    ],
)
def test_an_estimator_that_was_not_yet_fitted_trains(name, data, parts):
    estimator = opened(OBJECTS / "settings.pkl")[name]
    estimator.fit(*data())
    assert [stage["part"] for stage in estimator.history_] == parts


def test_no_released_file_has_changed():
    listed = json.loads((FOLDER / "checksums.json").read_text())
    files = [path for path in FOLDER.rglob("*") if path.is_file()]
    sums = {
        path.relative_to(FOLDER).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
        if path.name not in ("README.md", "checksums.json", ".gitattributes")
    }
    assert sums == listed
