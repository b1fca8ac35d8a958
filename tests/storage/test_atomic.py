import errno
import os
import stat

import pytest

from gspen.errors import InputError
from gspen.storage.atomic import check_writable, write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write(path, content=b"new"):
    with write_atomically(path) as file:
        file.write(content)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    return path


def test_the_old_content_stays_until_the_block_ends(old):
    with write_atomically(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert contents(old.parent) == {"out": b"new"}


@pytest.mark.parametrize(
    "failure", [KeyboardInterrupt(), FileNotFoundError(errno.ENOENT, "gone", "another file")]
)
def test_a_failure_in_the_block_passes_through_and_changes_nothing(old, failure):
    with pytest.raises(type(failure)), write_atomically(old):
        raise failure
    assert contents(old.parent) == {"out": b"old"}


def test_a_full_disk_is_reported_under_the_users_path(old, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError) as caught:
        write(old)
    assert str(caught.value) == f"cannot write {old}: No space left"
    assert contents(old.parent) == {"out": b"old"}


@posix_only
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(old):
    old.chmod(0o604)
    new = old.with_name("new")
    previous = os.umask(0o027)
    try:
        write(new)
        write(old)
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (new, old)] == [0o640, 0o604]


@posix_only
def test_a_symbolic_link_is_followed(old):
    link = old.with_name("link")
    link.symlink_to(old.name)
    write(link)
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


@posix_only
def test_a_pipe_is_written_directly(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@posix_only
def test_a_descriptor_that_appends_to_a_file_goes_on_appending(old):
    with old.open("ab") as log:
        write(f"/dev/fd/{log.fileno()}")
    assert old.read_bytes() == b"oldnew"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing/out", "there is no folder"), (".", "it is a folder"), ("new/", "it is a folder")],
)
@pytest.mark.parametrize("attempt", [check_writable, write])
def test_an_impossible_target_is_refused(tmp_path, attempt, name, cause):
    with pytest.raises(InputError, match=cause):
        attempt(f"{tmp_path}/{name}")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("name", ["out", "new"])
def test_lack_of_permission_is_found_early(old, monkeypatch, name):
    monkeypatch.setattr(os, "access", lambda *_: False)  # chmod would not stop root.
    with pytest.raises(InputError, match=f"{name}: no permission"):
        check_writable(old.with_name(name))
