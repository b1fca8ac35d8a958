"""Writes that the system itself refuses. A limit on the size of files stops even root."""

import errno
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import gspen
from gspen.cli import main
from gspen.errors import InputError
from gspen.storage.atomic import write_atomically
from tests.storage.samples import FOLDER

resource = pytest.importorskip("resource")


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "out" / "old").parent.mkdir()
    path.write_bytes(b"old")
    yield path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def exit_code(arguments, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gspen", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code


@pytest.mark.parametrize("size", [100, 10**6], ids=["at the flush", "at the write"])
def test_an_old_file_survives_a_write_that_runs_out_of_room(old, size):
    refused = pytest.raises(InputError, match=r"cannot write .*old: ")
    with refused, room_for(10), write_atomically(old) as file:
        file.write(bytes(size))


def test_an_old_model_survives_a_save_that_runs_out_of_room(old):
    model = gspen.load(FOLDER / "v1-paper.gspen")
    with pytest.raises(InputError, match="cannot write"), room_for(1000):
        model.save(old)


def test_an_old_file_survives_a_full_disk_at_the_rename(old, monkeypatch):
    def replace(source, target):
        raise OSError(errno.ENOSPC, "No space left", str(source))

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(InputError, match="No space left"), write_atomically(old) as file:
        file.write(b"new")


def test_old_predictions_survive_a_full_disk(old, tmp_path, monkeypatch, capsys):
    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left")

    (texts := tmp_path / "new.csv").write_text("text\nA wet cat\n")
    model = shutil.copy(FOLDER / "v1-texts.gspen", tmp_path)
    monkeypatch.setattr(os, "fsync", fsync)
    assert exit_code(["predict", model, texts, "--out", old], monkeypatch) == 2
    assert f"cannot write {old}: No space left" in capsys.readouterr().err


def test_no_room_for_out_is_reported_before_the_data_is_read(old, tmp_path, monkeypatch, capsys):
    (data := tmp_path / "unreadable.arff").touch()
    with room_for(0):
        code = exit_code(["train", data, "--out", old], monkeypatch)
    assert code == 2
    assert f"cannot write {old}" in capsys.readouterr().err
