"""Damaged and inconsistent model files. GSPEN_FUZZ multiplies the number of random trials.

A file of release 0.1 is tried as it is, in format 1, and as it is saved again, in format 2.
"""

import copy
import functools
import os
import random
import socket
from itertools import product

import numpy as np
import pytest
from safetensors.numpy import save

import gspen
from gspen.errors import InputError
from gspen.storage.container import read_container
from tests.storage.observing import examples, labels_of
from tests.storage.samples import FILES, FOLDER, RELEASE, predictions, recorded, write_as

TRIALS = 20 * int(os.environ.get("GSPEN_FUZZ", "1"))
ODD = (None, True, -1, 0, 1, 7, 10**7, 10**12, 10**30, 0.5, np.nan, np.inf, "", "x", [], [0], {})
OTHER_KINDS = [
    RELEASE / f"{name}.gspen"
    for name in (
        *("arrays-fixed", "arrays-named", "bert-frozen", "bert-table", "bilstm-bert"),
        *("bilstm-vectors", "flair", "neighbours", "neighbours-sparse", "table", "vit-pictures"),
    )
]
NEW_IN_FORMAT_2 = [
    FOLDER / "0.2.0" / f"{name}.gspen"
    for name in (
        *("sets-rules", "sets-texts", "sets-low-rank", "targets-rules", "targets-alone"),
        *("targets-network", "nodes-tables", "nodes-texts", "nodes-potts", "tags-spans"),
        *("tags-records", "tags-incomplete", "tags-lexicon", "tags-bilstm"),
    )
]

every_file = pytest.mark.parametrize("source", FILES, ids=lambda path: path.stem)
every_format = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It would take most of the time.
    monkeypatch.chdir(RELEASE)  # The files name their pretrained encoders by relative paths.
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    # An edit may turn an encoder's folder into a name, which must not be looked up.
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it went online"))
    return tmp_path / "model.gspen"


@pytest.fixture(scope="module")
def in_format(tmp_path_factory):
    """A function from a format version and a released file to that model's file in that format."""

    @functools.cache
    def convert(version, source):
        if version == read_container(source).format_version:
            return source
        gspen.load(source).save(saved := tmp_path_factory.mktemp("saved") / source.name)
        assert read_container(saved).format_version == version
        return saved

    return convert


def probabilities(model, source):
    """Predict the examples that were recorded with a file, and return all the probabilities."""
    record = recorded(source)
    if source in FILES:
        return predictions(model, record)[1]
    X = examples(record)
    if not isinstance(model, gspen.SequenceTagger):
        known = labels_of(model, record, "known")
        model.predict_records(X, known if X is None else None)
        return np.concatenate(list(model.predict_proba(X, known=known)), axis=None)
    model.predict_records(X)
    marginals = model.predict_marginals(X)
    while isinstance(marginals[0], list):
        marginals = [item for items in marginals for item in items]
    if record["takes"] == "texts":
        marginals = [token["probabilities"] for token in marginals]
    return np.array([list(position.values()) for position in marginals])


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except InputError as error:
        return error


def places(value):
    """Every container and key within JSON, but for the settings that only a new fit reads."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if key not in ("recipe", "history", "history_") and isinstance(value[key], dict | list):
            yield from places(value[key])


def change_description(description, rng):
    every = list(places(description))
    (owner, key), (other, other_key) = rng.choice(every), rng.choice(every)
    if rng.random() < 0.15:
        del owner[key]
        return f"without {key}"
    owner[key] = copy.deepcopy(rng.choice(ODD) if rng.random() < 0.8 else other[other_key])
    return f"{key} = {owner[key]!r:.80}"


def change_array(arrays, rng):
    name = rng.choice(sorted(arrays))
    array = arrays.pop(name)
    odd = array.copy()
    if odd.size:
        values = [np.nan, np.inf, -1, 0] if odd.dtype.kind == "f" else [-1, 0, 1, 2**31 - 1]
        odd.flat[rng.randrange(odd.size)] = np.array(rng.choice(values)).astype(odd.dtype)
    kind = rng.choice(["f2", "f4", "f8", "i1", "i4", "i8", "u8", "?"])
    rows = np.atleast_1d(array)
    with np.errstate(all="ignore"):
        options = [odd, odd, odd, array.astype(kind), rows[:-1], rows[:0], array[None], array.T]
    options += [rows[::-1], rows[..., 1:], np.concatenate([rows, rows]), None]
    if (chosen := options[choice := rng.randrange(len(options))]) is not None:
        arrays[name] = chosen
    return f"{name}, change {choice}"


@every_format
@every_file
def test_a_file_cut_anywhere_is_refused_as_cut_short(source, version, in_format, path):
    content = in_format(version, source).read_bytes()
    for size in random.Random(0).choices(range(10, len(content)), k=TRIALS):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"model\.gspen: .*cut short"):
            gspen.load(path)


@every_format
@every_file
def test_a_flipped_bit_is_refused_unless_it_changes_no_value(source, version, in_format, path):
    source = in_format(version, source)
    content, description = source.read_bytes(), repr(read_container(source).description)
    header = 8 + int.from_bytes(content[:8], "little")
    for bit in random.Random(0).choices(range(8 * len(content)), k=2 * TRIALS):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        if isinstance(result := outcome(read_container, path), InputError):
            assert any(cause in str(result) for cause in ("altered", "cut short", "not a gspen"))
        else:  # The seventeenth digit of a number may not count.
            assert bit // 8 < header
            assert repr(result.description) == description


@pytest.mark.filterwarnings("ignore:.*had none in training")
@pytest.mark.parametrize(
    ("source", "version"),
    [*product([*FILES, *OTHER_KINDS], [1, 2]), *product(NEW_IN_FORMAT_2, [2])],
    ids=lambda value: getattr(value, "stem", None),
)
def test_any_edit_is_refused_at_load_or_leaves_a_model_that_predicts(
    source, version, in_format, path
):
    rng, original = random.Random(source.stem), read_container(in_format(version, source))
    for trial in range(TRIALS):
        _, description, arrays = copy.deepcopy(original)
        edit = change_array(arrays, rng) if trial % 2 else change_description(description, rng)
        write_as(version, path, description, arrays)
        if isinstance(model := outcome(gspen.load, path), InputError):
            assert str(model).startswith(str(path)), edit
        # A sound model may take other input than the original did.
        elif not isinstance(result := outcome(probabilities, model, source), InputError):
            assert ((result >= 0) & (result <= 1 + 1e-4)).all(), edit


def assert_refused(source, place, value, cause, path):
    """Set the value at a dotted place of a file's description, and load the file."""
    version, description, arrays = read_container(source)
    *way, last = (int(key) if key.isdigit() else key for key in place.split("."))
    owner = description
    for key in way:
        owner = owner[key]
    owner[last] = value
    write_as(version, path, description, arrays)
    with pytest.raises(InputError, match=cause):
        gspen.load(path)


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("paper", "estimator", "Segmenter", "upgrade gspen"),
        ("paper", "parameters.novelty", 1, "upgrade gspen"),
        ("paper", "model.energy.name", "Attention", "upgrade gspen"),
        ("paper", "model.num_features", 10**12, "features, but its scaler has 60"),
        ("paper", "model.num_nodes", 10**12, "limit is 50,000,000"),
        ("paper", "model.num_nodes", 10**7, "call for more than the \\d+ weights"),
        ("paper", "model.num_states", 3, "2 states, and not 3"),
        ("paper", "model.stages.0.hidden", [10**6, 10**6], "call for more"),
        ("paper", "model.energy.arguments.hidden", 10**11, "call for more"),
        ("paper", "fitted.label_names_", ["a"], "1 label names, and should be 3"),
        ("paper", "features.width", 10**9, "reads 60 features"),
        ("table", "model.stages.2.max_iter", 10**12, "steps; the limit is 1,000,000"),
        ("table", "ensemble.fields.scorers.0.fields.weights.shape.1", 10**12, "should have"),
        ("table", "decoder.fields.sizes.fields.largest", -9, "largest set has -9"),
        ("texts", "features.width", 4, "both texts and numbers"),
        ("tagger", "model.num_nodes", 10**7, "not a chain"),
        ("tagger", "fitted._tags", ["a", "b", "b"], "not distinct"),
        ("tagger", "fitted.n_features_in_", 4, "reads 3 features, but is given 4"),
        ("documents", "model.stages.0.hidden", [10**9], "call for more"),
        ("documents", "tagging.takes", "arrays", "but its encoder tokens"),
    ],
)
def test_an_inconsistent_description_of_format_1_is_refused(path, name, place, value, cause):
    assert_refused(FOLDER / f"v1-{name}.gspen", place, value, cause, path)


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("paper", "model.graph.num_nodes", 10**12, "limit is 50,000,000"),
        ("paper", "model.graph.num_nodes", 10**7, "call for more than the \\d+ weights"),
        ("paper", "model.stages.0.hidden", [10**6, 10**6], "call for more"),
        ("paper", "model.energy.arguments.hidden", 10**11, "call for more"),
        ("paper", "model.energy", {"$kind": "user-object", "value": 1}, "object of your own"),
        ("paper", "label_names", ["a"], "1 label names, and should be 3"),
        ("paper", "preprocessor.num_columns", 10**9, "reads 60 features"),
        ("table", "model.stages.2.max_iter", 10**12, "steps; the limit is 1,000,000"),
        ("table", "stack.base_models.0.weights.shape.1", 10**12, "should have"),
        ("table", "stack.base_models.1.num_features", 10**9, "should have"),
        ("table", "decoder.expected_f1.max_size", -9, "largest set has -9"),
        ("table", "stack.base_models.2.kernel.gamma", 10**30, "gamma is 1000"),
        ("table", "params.encoder", 7, "encoder cannot be a 7"),
        ("documents", "model.stages.2.tol", 10**30, "tolerance is 1000"),
        ("tagger", "model.graph.num_nodes", 10**7, "not a chain"),
        ("tagger", "model.tagset.tags", ["a", "b", "b"], "not distinct"),
        ("documents", "model.stages.0.hidden", [10**9], "call for more"),
    ],
)
def test_an_inconsistent_description_is_refused(in_format, path, name, place, value, cause):
    assert_refused(in_format(2, FOLDER / f"v1-{name}.gspen"), place, value, cause, path)


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("bert-frozen", "reference.name", None, "name cannot be a None"),
        ("bert-frozen", "reference.folder", 7, "folder cannot be a 7"),
        ("bert-frozen", "reference.commit", "main", "commit is 'main'"),
        ("flair", "names.0", 7, "not a list of names"),
        ("flair", "files", [], "0 files of language models, and should be 2"),
    ],
)
def test_a_misnamed_pretrained_encoder_is_refused(in_format, path, name, place, value, cause):
    source = in_format(2, RELEASE / f"{name}.gspen")
    assert_refused(source, f"model.encoder.{place}", value, cause, path)


# An array's name in format 1 and in format 2.
BRANCHES = "ensemble.scorers.1.branches", "/stack/base_models/1/branches"
ROOTS = "ensemble.scorers.1.roots", "/stack/base_models/1/roots"
LEAF_COLUMNS = "ensemble.scorers.1.shares.1", "/stack/base_models/1/leaves/indices"
LEAF_ROWS = "ensemble.scorers.1.shares.2", "/stack/base_models/1/leaves/indptr"
NETWORK_COLUMNS = "ensemble.scorers.2.columns", "/stack/base_models/2/columns"
MEASURED_COLUMNS = "ensemble.scaling.measured", "/stack/scaler/measured"


@every_format
@pytest.mark.parametrize(
    ("name", "array_names", "index", "value", "cause"),
    [
        (
            "paper",
            ("scores.weights.0", "/model/weights/scores.weights.0"),
            (0, 0),
            np.nan,
            "scores.weights.0 holds NaN",
        ),
        ("paper", ("scaler.spread", "/model/scaler/spread"), 0, 0, "spread has a value that is"),
        ("paper", ("graph", "/model/graph/edges"), (0, 0), 3, "names a node that does not exist"),
        ("table", BRANCHES, (0, 0), 4, "feature outside 0 to 3"),
        ("table", BRANCHES, (0, 1), 0, "leads back"),
        ("table", BRANCHES, (0, 2), 60, "to no node"),
        ("table", ROOTS, 1, -1, "roots has an index outside"),
        ("table", LEAF_COLUMNS, 0, 4, "index outside 0 to 3"),
        ("table", LEAF_ROWS, -1, 0, "rows do not match"),
        ("sparse", NETWORK_COLUMNS, 0, 62, "index outside 0 to 61"),
        ("sparse", MEASURED_COLUMNS, 0, -1, "index outside 0 to 60"),
        ("documents", ("encoder.keys", "/model/encoder/keys"), -1, 1, "keys are not distinct and"),
        ("documents", ("encoder.counts", "/model/encoder/counts"), 0, -1, "counts has a value out"),
        ("features", ("encoder.scales", "/model/encoder/scales"), 0, 0, "scales has a value that"),
    ],
)
def test_an_impossible_entry_is_refused_with_the_cause(
    version, in_format, path, name, array_names, index, value, cause
):
    _, description, arrays = read_container(in_format(version, FOLDER / f"v1-{name}.gspen"))
    arrays[array_names[version - 1]][index] = value
    write_as(version, path, description, arrays)
    with pytest.raises(InputError, match=cause):
        gspen.load(path)


@pytest.mark.parametrize(
    ("version", "name"), [(1, "texts.words"), (2, "/preprocessor/encoder/words/keys")]
)
def test_a_repeated_word_is_refused(version, name, in_format, path):
    _, description, arrays = read_container(in_format(version, FOLDER / "v1-texts.gspen"))
    arrays[name] = np.tile(arrays[name], 2)
    write_as(version, path, description, arrays)
    with pytest.raises(InputError, match="one entry for each column"):
        gspen.load(path)


@pytest.mark.parametrize("record", ["[" * 10**5 + "]" * 10**5, "9" * 5000, "[]"], ids=len)
def test_json_that_python_cannot_hold_is_refused(path, record):
    path.write_bytes(save({}, metadata={"gspen": record}))
    with pytest.raises(InputError, match="altered"):
        gspen.load(path)


@pytest.mark.parametrize(("version", "key"), [(1, "ensemble"), (2, "stack")])
def test_a_deeply_nested_description_is_refused(version, key, in_format, path):
    _, description, arrays = read_container(in_format(version, FOLDER / "v1-table.gspen"))
    for _ in range(700):
        description[key] = [description[key]]
    write_as(version, path, description, arrays)
    with pytest.raises(InputError, match=r"model\.gspen: "):
        gspen.load(path)


@pytest.mark.parametrize(("version", "altered"), [(1, 2), (1, 3), (2, 1), (2, 3)])
def test_a_changed_version_number_is_damage_and_not_another_release(
    version, altered, in_format, path
):
    content = in_format(version, FILES[0]).read_bytes()
    path.write_bytes(content.replace(b'version\\": %d' % version, b'version\\": %d' % altered))
    with pytest.raises(InputError, match="altered"):
        gspen.load(path)
