import json
import pickle

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save

from gspen.errors import InputError
from gspen.storage import container
from gspen.storage.container import FORMAT_VERSION, read_container, write_container

DESCRIPTION = {"labels": ["né", "007"], "history": {"scores": 0.25, "edges": None}}
ARRAYS = {
    "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "strided": np.arange(6)[::2],
    "big_endian": np.array([1.5, -np.inf], dtype=">f8"),
    "scalar": np.array(True),
    "empty": np.zeros((0, 2), dtype=np.int32),
}


@pytest.fixture
def path(tmp_path):
    write_container(tmp_path / "model.gspen", DESCRIPTION, ARRAYS)
    return tmp_path / "model.gspen"


def test_what_was_written_comes_back_writable_and_outlives_the_file(path):
    version, description, arrays = read_container(path)
    assert version == FORMAT_VERSION
    path.write_bytes(b"")
    assert repr(description) == repr(DESCRIPTION)
    assert arrays.keys() == ARRAYS.keys()
    for name, array in arrays.items():
        assert array.tolist() == ARRAYS[name].tolist()
        assert (array.shape, array.dtype.name) == (ARRAYS[name].shape, ARRAYS[name].dtype.name)
        assert array.flags.writeable


def test_the_safetensors_library_reads_the_file(path):
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["gspen"])
        assert file.get_tensor("strided").tolist() == [0, 2, 4]
    assert (record["description"], record["format_version"]) == (DESCRIPTION, FORMAT_VERSION)


def test_the_same_model_gives_the_same_bytes(path):
    again = path.with_name("again")
    write_container(again, DESCRIPTION, dict(reversed(ARRAYS.items())))
    assert again.read_bytes() == path.read_bytes()


def test_a_change_to_any_byte_is_found(path):
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        with pytest.raises(InputError, match=r"model\.gspen: "):
            read_container(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[:40], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content + b"\n", "altered"),
        (lambda content: content.replace(b"0.25", b"0.75"), "altered"),
        (lambda content: content.replace(b"F32", b"I32"), "altered"),
        (lambda content: content.replace(b"[3,2]", b"[2,3]"), "altered"),
        (lambda content: pickle.dumps(DESCRIPTION), "not a gspen model"),
        (lambda content: b"@relation some text\n", "not a gspen model"),
        (lambda content: save({"w": np.ones(2)}), "safetensors file is not a gspen model"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(path, change, cause):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=rf"model\.gspen: .*{cause}"):
        read_container(path)


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", FORMAT_VERSION + 1)
        write_container(path, {}, {})
    with pytest.raises(InputError, match=f"version {FORMAT_VERSION + 1}.*upgrade gspen"):
        read_container(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.gspen"):
        read_container(tmp_path / "absent.gspen")
