"""Damaged and inconsistent model files. GSPEN_FUZZ multiplies the number of random trials."""

import copy
import os
import random

import numpy as np
import pytest
from safetensors.numpy import save

import gspen
from gspen.errors import InputError
from gspen.storage import read_model, write_model
from tests.storage.samples import FILES, FOLDER, predictions, recorded

TRIALS = 20 * int(os.environ.get("GSPEN_FUZZ", "1"))
ODD = (None, True, -1, 0, 1, 7, 10**7, 10**12, 10**30, 0.5, np.nan, np.inf, "", "x", [], [0], {})

every_file = pytest.mark.parametrize("source", FILES, ids=lambda path: path.stem)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It would take most of the time.
    return tmp_path / "model.gspen"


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
        if key not in ("recipe", "history_") and isinstance(value[key], dict | list):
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
    array = arrays.pop(name := rng.choice(sorted(arrays)))
    odd = array.copy()
    if odd.size:
        values = [np.nan, np.inf, -1, 0] if odd.dtype.kind == "f" else [-1, 0, 1, 2**31 - 1]
        odd.flat[rng.randrange(odd.size)] = np.array(rng.choice(values)).astype(odd.dtype)
    kind = rng.choice(["f2", "f4", "f8", "i1", "i4", "i8", "u8", "?"])
    with np.errstate(all="ignore"):
        options = [odd, odd, odd, array.astype(kind), array[:-1], array[:0], array[None], array.T]
    options += [array[::-1], array[..., 1:], np.concatenate([array, array]), None]
    if (chosen := options[choice := rng.randrange(len(options))]) is not None:
        arrays[name] = chosen
    return f"{name}, change {choice}"


@every_file
def test_a_file_cut_anywhere_is_refused_as_cut_short(source, path):
    content = source.read_bytes()
    for size in random.Random(0).choices(range(10, len(content)), k=TRIALS):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"model\.gspen: .*cut short"):
            gspen.load(path)


@every_file
def test_a_flipped_bit_is_refused_unless_it_changes_no_value(source, path):
    content, description = source.read_bytes(), repr(read_model(source)[0])
    header = 8 + int.from_bytes(content[:8], "little")
    for bit in random.Random(0).choices(range(8 * len(content)), k=2 * TRIALS):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        if isinstance(found := outcome(read_model, path), InputError):
            assert any(cause in str(found) for cause in ("altered", "cut short", "not a gspen"))
        else:  # The seventeenth digit of a number may not count.
            assert bit // 8 < header
            assert repr(found[0]) == description


@every_file
def test_any_edit_is_refused_at_load_or_leaves_a_model_that_predicts(source, path):
    rng, then, original = random.Random(source.stem), recorded(source), read_model(source)
    for trial in range(TRIALS):
        description, arrays = copy.deepcopy(original)
        edit = change_array(arrays, rng) if trial % 2 else change_description(description, rng)
        write_model(path, description, arrays)
        if isinstance(model := outcome(gspen.load, path), InputError):
            assert str(model).startswith(str(path)), edit
        # A sound model may take other input than the original did.
        elif not isinstance(found := outcome(predictions, model, then), InputError):
            assert ((found[1] >= 0) & (found[1] <= 1 + 1e-4)).all(), edit


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("paper", "model.num_features", 10**12, "call for more than the \\d+ weights"),
        ("paper", "model.num_nodes", 10**12, "limit is 50,000,000"),
        ("paper", "model.num_nodes", 10**7, "call for more"),
        ("paper", "model.stages.0.hidden", [10**6, 10**6], "call for more"),
        ("paper", "model.energy.arguments.hidden", 10**11, "call for more"),
        ("paper", "fitted.label_names_", ["a"], "1 label names, and should be 3"),
        ("paper", "features.width", 10**9, "reads 60 features"),
        ("table", "model.stages.2.max_iter", 10**12, "steps; the limit is 1,000,000"),
        ("table", "ensemble.fields.scorers.0.fields.weights.shape.1", 10**12, "should have"),
        ("table", "decoder.fields.sizes.fields.largest", -9, "largest set has -9"),
        ("tagger", "model.num_nodes", 10**7, "not a chain"),
        ("tagger", "fitted._tags", ["a", "b", "b"], "not distinct"),
        ("documents", "model.stages.0.hidden", [10**9], "call for more"),
        ("documents", "tagging.takes", "arrays", "but its encoder tokens"),
    ],
)
def test_an_inconsistent_description_is_refused_with_the_cause(path, name, place, value, cause):
    description, arrays = read_model(FOLDER / f"v1-{name}.gspen")
    *way, last = (int(key) if key.isdigit() else key for key in place.split("."))
    owner = description
    for key in way:
        owner = owner[key]
    owner[last] = value
    write_model(path, description, arrays)
    with pytest.raises(InputError, match=cause):
        gspen.load(path)


@pytest.mark.parametrize(
    ("name", "array", "index", "value", "cause"),
    [
        ("paper", "scores.weights.0", (0, 0), np.nan, "scores.weights.0 holds NaN"),
        ("paper", "scaler.spread", 0, 0, "scaler.spread has a value outside"),
        ("paper", "graph", (0, 0), 3, "names a node that does not exist"),
        ("table", "ensemble.scorers.1.branches", (0, 0), 4, "feature outside 0 to 3"),
        ("table", "ensemble.scorers.1.branches", (0, 1), 0, "leads back"),
        ("table", "ensemble.scorers.1.branches", (0, 2), 60, "to no node"),
        ("table", "ensemble.scorers.1.roots", 1, -1, "roots has an index outside"),
        ("table", "ensemble.scorers.1.shares.1", 0, 4, "index outside 0 to 3"),
        ("table", "ensemble.scorers.1.shares.2", -1, 0, "rows do not match"),
        ("sparse", "ensemble.scorers.2.columns", 0, 62, "index outside 0 to 61"),
        ("sparse", "ensemble.scaling.measured", 0, -1, "index outside 0 to 60"),
        ("texts", "texts.words", -2, ord("\n"), "one entry for each column"),
        ("documents", "encoder.keys", -1, 1, "keys are not distinct and in order"),
        ("documents", "encoder.counts", 0, -1, "counts has a value outside"),
        ("features", "encoder.scales", 0, 0, "scales has a value outside"),
    ],
)
def test_an_impossible_entry_is_refused_with_the_cause(path, name, array, index, value, cause):
    description, arrays = read_model(FOLDER / f"v1-{name}.gspen")
    arrays[array][index] = value
    write_model(path, description, arrays)
    with pytest.raises(InputError, match=cause):
        gspen.load(path)


@pytest.mark.parametrize("record", ["[" * 10**5 + "]" * 10**5, "9" * 5000, "[]"], ids=len)
def test_json_that_python_cannot_hold_is_refused(path, record):
    path.write_bytes(save({}, metadata={"gspen": record}))
    with pytest.raises(InputError, match="altered"):
        gspen.load(path)


def test_a_deeply_nested_description_is_refused(path):
    description, arrays = read_model(FOLDER / "v1-table.gspen")
    for _ in range(700):
        description["ensemble"] = [description["ensemble"]]
    write_model(path, description, arrays)
    with pytest.raises(InputError, match=r"model\.gspen: "):
        gspen.load(path)


def test_a_changed_version_number_is_damage_and_not_a_newer_release(path):
    path.write_bytes(FILES[0].read_bytes().replace(b'version\\": 1', b'version\\": 3'))
    with pytest.raises(InputError, match="altered"):
        gspen.load(path)
