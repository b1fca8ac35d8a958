import re
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest

import gspen


@pytest.fixture
def unstyled(tmp_path):
    """A workbook with no default style, as many programs export them."""
    book = openpyxl.Workbook()
    for row in (["text", "labels"], ["hello there", "a"], ["bye now", "b"]):
        book.active.append(row)
    book.save(tmp_path / "styled.xlsx")
    path = tmp_path / "unstyled.xlsx"
    with zipfile.ZipFile(tmp_path / "styled.xlsx") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<cellStyles.*</cellStyles>", b"", old.read(name)))
    return path


def test_nothing_is_said_about_styles(unstyled):
    with pytest.warns(UserWarning, match="no default style"):
        openpyxl.load_workbook(unstyled)
    with warnings.catch_warnings(action="error"):
        assert gspen.read(unstyled).label_names == ["a", "b"]


def test_another_thread_s_warning_shows_while_a_workbook_is_opened(unstyled, monkeypatch):
    load, meeting = openpyxl.load_workbook, threading.Barrier(2, timeout=30)

    def load_after_a_pause(*arguments, **options):
        meeting.wait()
        meeting.wait()
        return load(*arguments, **options)

    monkeypatch.setattr(openpyxl, "load_workbook", load_after_a_pause)
    with (
        warnings.catch_warnings(record=True, action="always") as shown,
        ThreadPoolExecutor() as pool,
    ):
        reading = pool.submit(gspen.read, unstyled)
        meeting.wait()
        warnings.warn("mine", stacklevel=1)
        monkeypatch.undo()
        meeting.wait()
        reading.result()
    assert [str(each.message) for each in shown] == ["mine"]
