"""Model files and pickles of every kind, from each release. `released/README.md` lists them."""

import hashlib
import json
import pickle
import pkgutil
from importlib import import_module
from importlib.metadata import version

import joblib
import pytest
import torch
from sklearn.base import clone

import gspen
from gspen.energies.base import built_in_energies
from gspen.storage.container import FORMAT_VERSION, read_container
from gspen.storage.state import _KINDS, KIND
from tests.storage import user_code
from tests.storage.observing import (
    assert_agrees,
    observe_estimator,
    observe_network,
    observe_object,
    observe_program,
    parsed,
    plain,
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


@pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning")
@each_of(stored("objects/program.pt2", "objects/program.jit"))
def test_a_saved_program_gives_what_it_did(path):
    skip_under_other_libraries(path)
    program = torch.jit.load(path) if path.suffix == ".jit" else torch.export.load(path).module()
    record = recorded(path)
    assert "gspen::crf" in str(getattr(program, "inlined_graph", "")) or "gspen.crf" in program.code
    assert_agrees(observe_program(program, record), record["observed"], TOLERANCE)


@each_of(stored("objects/program.json"))
def test_the_operator_answers_a_saved_programs_calls_under_any_torch(path):
    calls = recorded(path)["calls"]
    results = [
        torch.ops.gspen.crf(*(torch.tensor(x) if isinstance(x, list) else x for x in arguments))
        for arguments in (call["arguments"] for call in calls)
    ]
    assert_agrees(plain(results), [call["result"] for call in calls], TOLERANCE)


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


def parts_of(tree):
    """Every dict within a file's description that stands for a part."""
    if isinstance(tree, dict):
        if KIND in tree:
            yield tree
        tree = list(tree.values())
    for item in tree if isinstance(tree, list) else ():
        yield from parts_of(item)


@pytest.fixture(scope="module")
def stored_parts():
    containers = map(read_container, stored("*.gspen"))
    current = [file.description for file in containers if file.format_version == FORMAT_VERSION]
    return list(parts_of(current))


def test_every_kind_of_part_is_in_a_stored_file(stored_parts):
    for module in pkgutil.walk_packages(gspen.__path__, "gspen."):
        if module.name != "gspen.__main__":
            import_module(module.name)
    kinds = {kind for kind, part in _KINDS.items() if part.__module__.startswith("gspen.")}
    # These come with a user's base, so only a pickle holds them.
    pickled = pickle.loads((FOLDER / "0.2.0" / "sets-own.pkl").read_bytes()).__getstate__()
    found = {part[KIND] for part in (*stored_parts, *parts_of(pickled))}
    assert kinds - found == {"train-state"}  # It is for checkpoints, which no other release reads.


def test_every_built_in_energy_is_in_a_stored_file(stored_parts):
    names = {part["name"] for part in stored_parts if part[KIND] == "energy"}
    assert names == set(built_in_energies())


def test_no_released_file_has_changed():
    listed = json.loads((FOLDER / "checksums.json").read_text())
    files = [path for path in FOLDER.rglob("*") if path.is_file()]
    sums = {
        path.relative_to(FOLDER).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
        if path.name not in ("README.md", "checksums.json", ".gitattributes")
    }
    assert sums == listed
