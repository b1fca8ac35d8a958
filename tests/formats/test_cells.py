"""Single cells: dates, and lists of labels."""

from datetime import UTC, datetime

import pandas as pd
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats.dates import date_readings


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "day_first", "month_first"),
    [
        ("2024-02-03", (2024, 2, 3), (2024, 2, 3)),
        ("2024/2/3 4:05", (2024, 2, 3, 4, 5), (2024, 2, 3, 4, 5)),
        ("2024-02-03T04:05:06+01:00", (2024, 2, 3, 3, 5, 6), (2024, 2, 3, 3, 5, 6)),
        ("3/2/2024", (2024, 2, 3), (2024, 3, 2)),
        ("03-02-69, 1:05 PM", (1969, 2, 3, 13, 5), (1969, 3, 2, 13, 5)),
        ("31/12/24", (2024, 12, 31), None),
        ("12/31/1066", None, (1066, 12, 31)),
        ("03.02.2024", (2024, 2, 3), None),
        ("3-Feb-24", (2024, 2, 3), (2024, 2, 3)),
        ("february 3, 2024", (2024, 2, 3), (2024, 2, 3)),
    ],
)
def test_a_date_is_read_under_each_order_that_fits(text, day_first, month_first):
    expected = {"day": day_first, "month": month_first}
    assert date_readings(text) == {order: utc(*x) for order, x in expected.items() if x}


@pytest.mark.parametrize(
    "text",
    ["2024", "20240203", "1.2.3", "10.1.100", "2024-13-01", "1/2024/3", "3 cats 24", "1/2/24 x"],
)
def test_what_only_resembles_a_date_is_none(text):
    assert date_readings(text) == {}


def read_labels(tmp_path, cell):
    pd.DataFrame({"text": ["x"], "labels": [cell]}).to_csv(tmp_path / "a.csv", index=False)
    return gspen.read(tmp_path / "a.csv").label_names


@pytest.mark.parametrize("names", [["a", "b"], ["both ' and \""], ["back\\slash", "no\xa0break"]])
def test_any_list_of_names_that_pandas_writes_is_read(tmp_path, names):
    assert read_labels(tmp_path, names) == names


def test_a_list_that_is_typed_by_hand_is_read(tmp_path):
    assert read_labels(tmp_path, """[ 'a',"b" ]""") == ["a", "b"]


@pytest.mark.parametrize("cell", ["['a', 'b''c']", "['a'] # b", "['a', 'b", "[['a'], 'b']"])
def test_a_python_literal_that_is_no_list_of_names_is_refused(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 2: .* not a whole list"):
        read_labels(tmp_path, cell)
