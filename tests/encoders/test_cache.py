import sys
from functools import partial

import numpy as np
import pytest

from gspen.encoders.cache import Chunk, cache_folder, compute_rows, digest
from gspen.runtime import Runtime

MATRIX = np.arange(24, dtype=np.float16).reshape(12, 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(interrupt=None, verbose=False):
    """The rows, and which of their three chunks had to be computed."""
    computed = []

    def compute(index):
        if index == interrupt:
            raise KeyboardInterrupt
        computed.append(index)
        return MATRIX[4 * index : 4 * index + 4]

    chunks = [Chunk(str(index), 4, partial(compute, index)) for index in range(3)]
    rows = compute_rows(chunks, 2, Runtime(verbose=verbose), cache=True)
    np.testing.assert_array_equal(rows.read(), MATRIX)
    return rows, computed


def test_rows_are_taken_as_from_an_array():
    first, second = np.array([11, 0, 5, 5, 3]), np.array([4, 0, 2])
    np.testing.assert_array_equal(run()[0][first][second].read(), MATRIX[first][second])


def test_an_interrupted_run_resumes():
    with pytest.raises(KeyboardInterrupt):
        run(interrupt=2)
    assert (run()[1], run()[1]) == ([2], [])


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-3], lambda x: b"!" + x[1:]])
def test_a_damaged_file_is_computed_again(folder, damage):
    run()
    (folder / "1.f16").write_bytes(damage((folder / "1.f16").read_bytes()))
    assert (run()[1], run()[1]) == ([1], [])


@pytest.mark.parametrize(
    "block", [lambda f: f.touch(), lambda f: (f / "0.f16").mkdir(parents=True)]
)
def test_a_cache_that_cannot_be_written_warns_once(folder, block):
    block(folder)
    with pytest.warns(UserWarning, match="set GSPEN_CACHE") as caught:
        run()
    assert len(caught) == 1


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_goes_to_stderr_if_asked_for(verbose, capsys):
    run(verbose=verbose)
    out, err = capsys.readouterr()
    assert (out, "Computing features" in err, bool(err)) == ("", verbose, verbose)


def test_a_digest_tells_where_its_parts_end():
    assert digest(["ab", "c"]) != digest(["a", "bc"])


@pytest.mark.skipif(sys.platform != "linux", reason="the folders are those of Linux")
def test_the_folder_is_the_platforms_unless_one_is_chosen(folder, tmp_path, monkeypatch):
    assert cache_folder() == folder
    monkeypatch.setenv("GSPEN_CACHE", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_folder() == tmp_path / "xdg" / "gspen"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache" / "gspen"
