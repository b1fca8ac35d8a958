"""Model files and pickles of every kind, from each release. `released/README.md` lists them."""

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
from tests.storage.samples import FOLDER, RELEASE, RELEASES, recorded
from tests.toys import sentences, signs

TOLERANCE = 2e-4
OPENERS = {
    ".gspen": gspen.load,
    ".pkl": lambda path: pickle.loads(path.read_bytes()),
    ".joblib": joblib.load,
    ".pt": lambda path: torch.load(path, weights_only=False),
}


def stored(*patterns):
    """The files of all releases that match any of the patterns."""
    return sorted(path for folder in RELEASES for glob in patterns for path in folder.glob(glob))


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda x: x.relative_to(FOLDER).as_posix())


ESTIMATORS = stored(*(f"*{suffix}" for suffix in OPENERS))
WITH_COMMANDS = [path for path in stored("*.gspen") if "commands" in recorded(path)]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def _in_its_folder(path, monkeypatch):
    """Models name their pretrained encoders, and records their inputs, by relative paths."""
    monkeypatch.chdir(path.parent)


def skip_under_other_libraries(path):
    """Another library's objects may not open under another version of that library."""
    for library, then in recorded(path).get("pickles_need", {}).items():
        if path.suffix != ".gspen" and version(library).split(".")[:2] != then.split(".")[:2]:
            pytest.skip(f"it holds objects of {library} {then}")


def opened(path):
    skip_under_other_libraries(path)
    return OPENERS[path.suffix](path)


def assert_as_released(estimator, record, but_for=()):
    """`but_for` names the parameters that need not be as they were."""
    then = dict(record["observed"])
    then["parameters"] = {k: v for k, v in then["parameters"].items() if k not in but_for}
    if not record.get("labels_hold", True):
        del then["labels"]
    assert_agrees(observe_estimator(estimator, record), then, record.get("tolerance", TOLERANCE))


@pytest.mark.filterwarnings("ignore:.*had none in training")
@pytest.mark.usefixtures("_in_its_folder")
@each_of(ESTIMATORS)
def test_an_estimator_opens_whole_and_can_be_stored_again(path, tmp_path):
    estimator, record = opened(path), recorded(path)
    restated = record.get("restated", [])
    but_for = restated if path.suffix == ".gspen" else []
    assert_as_released(estimator, record, but_for)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()

    assert_as_released(pickle.loads(pickle.dumps(estimator)), record, but_for)
    if not record.get("holds_code"):
        estimator.save(tmp_path / "again.gspen")
        # A model file holds a built-in energy as data, and a seed only if it is a number.
        but_for = ["energy", "random_state", *restated]
        assert_as_released(gspen.load(tmp_path / "again.gspen"), record, but_for)


@pytest.mark.usefixtures("_in_its_folder")
@each_of(WITH_COMMANDS)
def test_the_commands_print_what_they_did(path, tmp_path, capsys):
    record, again = recorded(path), tmp_path / "again.gspen"
    gspen.load(path).save(again)
    for model in (path, again):
        for command in record["commands"]:
            name, *arguments = command["words"]
            run(name, model, *arguments)
            output = parsed(capsys.readouterr().out)
            assert_agrees(output, command["output"], record.get("tolerance", TOLERANCE), name)


@each_of(stored("objects/network.pkl", "objects/network.joblib", "objects/network.pt"))
def test_a_network_with_the_layers_gives_what_it_did(path):
    record = recorded(path)
    observed = observe_network(opened(path), record)
    assert_agrees(observed, record["observed"], record.get("tolerance", TOLERANCE))


@each_of(stored("objects/network-state.pt"))
def test_the_layers_load_their_state_dicts(path):
    network, record = user_code.Network(), recorded(path.with_name("network.pt"))
    network.load_state_dict(torch.load(path))
    observed = observe_network(network, record)
    assert_agrees(observed, record["observed"], record.get("tolerance", TOLERANCE))


def test_the_operator_that_saved_programs_name_keeps_its_schema():
    assert str(torch.ops.gspen.crf.default._schema) == (
        "gspen::crf(str output, str options, bool batch_first, Tensor start_transitions, "
        "Tensor transitions, Tensor end_transitions, Tensor emissions, Tensor? mask, "
        "Tensor? tags, Tensor? weights, Tensor? costs) -> Tensor"
    )


@each_of([path for path in stored("objects/*.pkl") if path.stem != "network"])
def test_other_documented_objects_open_whole(path):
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
    estimator = opened(RELEASE / "objects" / "settings.pkl")[name]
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
