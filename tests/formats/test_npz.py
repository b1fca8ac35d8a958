import numpy as np
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import read_for_tagger

FEATURES = np.arange(10).reshape(5, 2)
ARRAYS = {"features": FEATURES, "lengths": [2, 0, 3], "labels": [0, 1, 2, 1, 0]}
SEQUENCES = [[[0, 1], [2, 3]], [], [[4, 5], [6, 7], [8, 9]]]


@pytest.fixture
def npz(tmp_path):
    def write(save=np.savez, **changes):
        arrays = {k: v for k, v in {**ARRAYS, **changes}.items() if v is not None}
        save(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return write


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"save": np.savez_compressed},
        {"features": np.asfortranarray(FEATURES.astype(">f8"))},
        {"lengths": np.float16([2, 0, 3])},
        {"lengths": np.uint8([2, 0, 3]), "labels": np.float32(ARRAYS["labels"])},
        {"notes": np.array([{"never": "read"}])},
    ],
)
def test_sequences_are_cut_by_their_lengths(npz, changes):
    data = gspen.read(npz(**changes))
    assert [each.tolist() for each in data.X] == SEQUENCES
    assert {each.dtype.name for each in data.X} == {"float32"}
    assert (data.y, data.label_names) == ([[0, 1], [], [2, 1, 0]], [0, 1, 2])


def test_padding_is_never_read(npz):
    features, labels = np.full((3, 4, 2), np.nan), np.full((3, 4), 0.5)
    features[0, :2], features[2, :3] = FEATURES[:2], FEATURES[2:]
    labels[0, :2], labels[2, :3] = [0, 1], [2, 1, 0]
    data = gspen.read(npz(features=features, labels=labels))
    assert [each.tolist() for each in data.X] == SEQUENCES
    assert data.y == [[0, 1], [], [2, 1, 0]]


@pytest.mark.parametrize(
    ("labels", "first"),
    [
        (["é", "007", "a", "a", "a"], ["é", "007"]),
        (["é".encode(), b"b", b"a", b"a", b"a"], ["é", "b"]),
        ([-100, 7, 0, 0, 0], [None, 7]),
        ([np.nan, 7, 0, 0, 0], [None, 7]),
    ],
)
def test_tags_are_text_or_numbers_and_may_be_unknown(npz, labels, first):
    assert gspen.read(npz(labels=labels)).y[0] == first


def test_prediction_needs_no_labels(npz):
    data = read_for_tagger(npz(labels=None), num_features=2, labelled=False)
    assert [each.tolist() for each in data.X] == SEQUENCES


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": None}, "no array 'lengths'"),
        ({"labels": None}, "no array 'labels'"),
        ({"lengths": [2, 2]}, r"features must have shape \[4, features\]"),
        ({"lengths": [6, -1]}, r"lengths\[1\] is -1"),
        ({"lengths": [2.5, 2.5]}, r"lengths\[0\] is 2.5"),
        ({"lengths": [np.nan]}, r"lengths\[0\] is nan"),
        ({"lengths": 5}, "a number per sequence"),
        ({"labels": [0, 1]}, r"labels must have shape \[5\]"),
        ({"labels": [0, 1, 0.5, 0, 0]}, "text or whole numbers"),
        ({"labels": [b"\xe9", b"\xe8", b"a", b"a", b"a"]}, "not UTF-8"),
        ({"features": FEATURES.astype(str)}, "must hold numbers"),
        ({"features": np.where(FEATURES == 7, np.nan, 0)}, "sequence 2, position 1: feature 1"),
        ({"features": np.where(FEATURES == 4, 1e300, 0)}, "sequence 2, position 0: feature 0"),
        ({"features": FEATURES.astype(object)}, "never unpickled"),
    ],
)
def test_a_fault_is_named_with_its_file(npz, changes, message):
    with pytest.raises(InputError, match=rf"data\.npz: .*{message}"):
        gspen.read(npz(**changes))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_byte_is_reported_or_changes_nothing(npz, save):
    path = npz(save)
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x21]) + content[place + 1 :])
        try:
            data = gspen.read(path)
        except InputError:
            continue
        assert [each.tolist() for each in data.X] == SEQUENCES
        assert data.y == [[0, 1], [], [2, 1, 0]]


@pytest.mark.parametrize("size", [0, 100])
def test_a_file_cut_short_is_reported(npz, size):
    (path := npz()).write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="damaged"):
        gspen.read(path)
