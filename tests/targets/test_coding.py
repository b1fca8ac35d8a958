"""Classes of every ordinary type come back as they were given."""

import datetime
import enum
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gspen import InputError
from gspen.regions import UNKNOWN
from gspen.storage.model_file import read_file, write_file
from gspen.storage.state import from_tree, to_tree
from gspen.targets.coding import TargetCoding

DAYS = ["2024-03-01", "2023-12-31", "2024-03-01"]
FRAME = pd.DataFrame(
    {
        "text": ["b", "", "é"],
        "objects": pd.Series(["b", "a", "b"], dtype=object),
        "mixed": [1, "1", (2, None)],
        "small": np.array([3, -100, 3], np.int8),
        "huge": [2**70, 0, 1],
        "nullable": pd.array([1, 2, 1], "Int32"),
        "single": np.array([0.1, np.inf, 0.1], np.float32),
        "flag": [True, False, True],
        "grade": pd.Categorical(["low", "high", "low"], ["low", "unused", "high"], ordered=True),
        "bin": pd.cut([1, 7, 2], [0, 5, 10]),
        "day": pd.to_datetime(DAYS),
        "local": pd.to_datetime(DAYS).tz_localize("Europe/Oslo"),
        "month": pd.PeriodIndex(DAYS, freq="M"),
        "wait": pd.to_timedelta([1, 2, 1], "h"),
        "date": list(map(datetime.date.fromisoformat, DAYS)),
        "price": [Decimal("1.50"), Decimal(2), Decimal(2)],
        7: [b"\x00", b"a", b"a"],
    }
)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def round_trip(y, folder):
    write_file(folder / "coding", TargetCoding.fit(y))
    coding = read_file(folder / "coding")
    return coding.decode(coding.encode(y))


def test_a_frame_comes_back_from_a_file_with_its_values_and_types(tmp_path):
    pd.testing.assert_frame_equal(round_trip(FRAME, tmp_path), FRAME, check_exact=True)
    pd.testing.assert_series_equal(round_trip(FRAME["grade"], tmp_path), FRAME["grade"])


@pytest.mark.parametrize(
    "y",
    [
        np.array([["a", "long"], ["b", "x"]]),
        np.array([[1, 5], [2, 5]], np.uint8),
        np.array([[1, "a"], [2.5, "b"]], object),
        np.array([DAYS], "datetime64[D]").T,
        np.array([True, False]),
    ],
    ids=lambda y: str(y.dtype),
)
def test_an_array_comes_back_with_its_shape_and_type(y, tmp_path):
    np.testing.assert_array_equal(round_trip(y, tmp_path), y, strict=True)


def test_lists_keep_their_numbers_beside_their_text(tmp_path):
    assert round_trip([[1, "a"], [2, "b"]], tmp_path).tolist() == [[1, "a"], [2, "b"]]


def test_a_value_of_the_user_s_own_type_needs_a_pickle(tmp_path):
    y = [[Colour.RED], [Colour.BLUE]]
    with pytest.raises(InputError, match="cannot hold your own class value"):
        round_trip(y, tmp_path)
    coding = from_tree(pickle.loads(pickle.dumps(to_tree(TargetCoding.fit(y)))), check=False)
    assert coding.decode(coding.encode(y)).tolist() == y


def test_every_kind_of_gap_is_unknown():
    for y in (
        [["a"], [None], [np.nan], [pd.NA], [pd.NaT]],
        np.ma.masked_array([[5], [1], [2], [3], [4]], [[0], [1], [1], [1], [1]]),
    ):
        assert TargetCoding.fit(y).encode(y).ravel().tolist() == [0, *[UNKNOWN] * 4]


def test_known_goes_by_name_and_may_leave_out_targets():
    coding = TargetCoding.fit(FRAME[["text", "small", "flag"]])
    for known in (pd.DataFrame({"flag": [True], "small": [3.0]}), [{"small": 3, "flag": True}]):
        assert coding.encode_known(known).tolist() == [[UNKNOWN, 1, 1]]


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ([["b", None], ["z", True]], "row 1: column 'text' gives the class 'z', which training"),
        (pd.DataFrame({"txet": ["b"]}), "column 'txet', which is not a target"),
        ([["b"]], "known has 1 columns, but the model has 2 targets"),
    ],
)
def test_a_fault_in_known_is_named(known, message):
    with pytest.raises(InputError, match=message):
        TargetCoding.fit(FRAME[["text", "flag"]]).encode_known(known)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [None, None]}), "column 'b' has no known value"),
        ([["a", "b"], ["c"]], "rows of one length"),
        (pd.DataFrame({"tags": [["a"], ["b"]]}), "'tags' must hold one class per row"),
        (np.arange(3000.0)[:, None], "3,000 classes"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
    ],
)
def test_a_fault_in_y_is_named(y, message):
    with pytest.raises(InputError, match=message):
        TargetCoding.fit(y)
