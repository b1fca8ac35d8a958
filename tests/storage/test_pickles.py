"""Estimators through pickle, joblib and copy: those of today, and those of release 0.1.0."""

import copy
import importlib
import io
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gspen
from gspen.errors import InputError
from gspen.storage.migration.old_modules import BAGS
from tests.storage.observing import assert_agrees, examples, observe_estimator
from tests.storage.samples import RELEASE, recorded
from tests.toys import recipe, signs

KINDS = [
    *("base", "bert-table", "bilstm-vectors", "energy-reloaded", "features", "neighbours-sparse"),
    *("own-energy", "table", "words-own-energy"),
]

pytestmark = pytest.mark.filterwarnings("ignore:.*had none in training")


class Subclass(gspen.MultiLabelClassifier):
    def count_labels(self):
        return len(self.label_names_)


class Unpickler(pickle.Unpickler):
    """Notes the classes of gspen that a pickle names, and may put another in the estimator's."""

    def __init__(self, content, estimator_class=None):
        super().__init__(io.BytesIO(content))
        self.estimator_class, self.names = estimator_class, set()

    def find_class(self, module, name):
        if module.partition(".")[0] == "gspen":
            self.names.add(name)
        if name == "MultiLabelClassifier" and self.estimator_class:
            return self.estimator_class
        return super().find_class(module, name)


class Attributes:
    """Holds an old estimator's attributes as they were pickled."""


@pytest.fixture(autouse=True)
def _beside_the_encoders(tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASE)
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))


def content_of(name):
    return (RELEASE / f"{name}.pkl").read_bytes()


def assert_as_released(estimator, name):
    record = recorded(RELEASE / f"{name}.pkl")
    now, then = observe_estimator(estimator, record), record["observed"]
    for key in ("fitted", "labels", "probabilities"):
        assert_agrees(now[key], then[key], record.get("tolerance", 2e-4))


@pytest.mark.parametrize("name", [*KINDS, "all-parts", "bert-fine-tuned", "flair"])
def test_a_new_pickle_names_only_public_classes(name):
    content = pickle.dumps(pickle.loads(content_of(name)))
    unpickler = Unpickler(content)
    estimator = unpickler.load()
    assert unpickler.names <= {type(estimator).__name__, "Graph", "Recipe", "Stage"}
    assert b"gspen.rows" not in content
    assert b"gspen.sequence" not in content


@pytest.mark.parametrize("name", KINDS)
def test_a_deep_copy_predicts_the_same(name):
    assert_as_released(copy.deepcopy(pickle.loads(content_of(name))), name)


def test_a_deep_copy_shares_no_weights():
    original = pickle.loads(content_of("own-energy"))
    for weights in copy.deepcopy(original).pipeline_.model.parameters():
        weights.data.zero_()
    assert_as_released(original, "own-energy")


@pytest.mark.filterwarnings("error:.*not writable")
@pytest.mark.parametrize("mmap_mode", [None, "r"])
@pytest.mark.parametrize("name", KINDS)
def test_joblib_gives_an_estimator_that_predicts_the_same(name, mmap_mode, tmp_path):
    joblib.dump(pickle.loads(content_of(name)), tmp_path / "model.joblib")
    assert_as_released(joblib.load(tmp_path / "model.joblib", mmap_mode=mmap_mode), name)


@pytest.mark.filterwarnings("error:.*not writable")
@pytest.mark.parametrize("name", ["base", "f1", "words-documents"])
def test_a_released_joblib_file_opens_as_a_memory_map(name):
    assert_as_released(joblib.load(RELEASE / f"{name}.joblib", mmap_mode="r"), name)


def test_a_search_over_a_pipeline_is_pickled_whole():
    X, y = signs(60)
    steps = make_pipeline(StandardScaler(), Subclass(recipe=recipe(), random_state=0))
    search = GridSearchCV(steps, {"subclass__model": ["unary", "struct"]}, cv=2).fit(X, y)
    search.best_estimator_[-1].note = {"$kind": "mine", "sizes": (1, 2)}
    again = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(again.predict_proba(X), search.predict_proba(X))
    assert again.best_estimator_[-1].count_labels() == 3
    assert again.best_estimator_[-1].note == {"$kind": "mine", "sizes": (1, 2)}
    assert again.estimator[-1].get_params() == search.estimator[-1].get_params()


def test_a_pickle_of_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gspen.base.estimator.FORMAT_VERSION", 3)
        content = pickle.dumps(gspen.SequenceTagger())
    with pytest.raises(InputError, match=r"newer release.*upgrade gspen"):
        pickle.loads(content)


def test_a_pickle_from_a_gpu_that_is_absent_opens_on_the_cpu():
    state = pickle.loads(content_of("own-energy")).__getstate__()
    estimator = gspen.MultiLabelClassifier()
    with pytest.warns(UserWarning, match="was on cuda:99, which is absent"):
        estimator.__setstate__(state | {"device": "cuda:99"})
    assert_as_released(estimator, "own-energy")


def test_a_released_pickle_of_a_subclass_keeps_its_class_and_its_own_attributes():
    state = vars(Unpickler(content_of("table"), Attributes).load())
    own = {"note": {"kind": "mine", "sizes": (1, 2)}, "_cache": np.arange(3)}
    estimator = Subclass.__new__(Subclass)
    estimator.__setstate__(state | own)
    assert vars(estimator).keys() == {*estimator.get_params(), *own, "pipeline_"}
    assert all(getattr(estimator, name) is value for name, value in own.items())
    assert_as_released(estimator, "table")


def test_a_released_energy_from_a_model_file_serves_a_new_fit():
    estimator = clone(pickle.loads(content_of("energy-reloaded")))
    built = type(estimator.energy(3, 2))
    estimator.set_params(recipe=recipe(), graph="auto", rules=None).fit(*signs(60))
    assert built in (gspen.energies.MLP, gspen.energies.Quadratic)
    assert type(estimator.pipeline_.model.energy) is built


def test_a_released_pickle_opens_in_a_process_that_has_not_imported_gspen():
    record = recorded(RELEASE / "unary.pkl")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict({}).tolist())"
    command = [sys.executable, "-c", code.format(examples(record).tolist())]
    done = subprocess.run(command, input=content_of("unary"), capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(record["observed"]["labels"]["predict"])


def test_importing_gspen_imports_no_numpy_and_no_stand_in():
    code = "import sys, gspen; print({'numpy', 'torch', 'gspen.estimators'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_stand_in_holds_only_what_pickles_name():
    module = importlib.import_module("gspen.estimators.predictor")
    assert [name for name in vars(module) if not name.startswith("__")] == ["Decoder"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("gspen.estimators.classifier")


@pytest.mark.parametrize("module_name", BAGS)
def test_every_class_that_serves_as_a_bag_exists(module_name):
    module = importlib.import_module(module_name)
    assert [name for name in BAGS[module_name] if not hasattr(module, name)] == []
