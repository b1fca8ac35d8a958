"""The kernel cache saves time, and is never needed."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("resource")

# Permissions do not stop root, but nobody can make a folder where a file is.
PROGRAM = """
import pathlib, resource, numba
from gspen.kernels.runtime import kernel

def double(x):
    return 2 * x

def run(cache):
    numba.config.CACHE_DIR = cache
    compiled = kernel(double)
    assert compiled(21) == 42
    return len(compiled.stats.cache_hits), len(list(pathlib.Path().rglob("*.nb[ic]*")))

print("no folder", *run("__pycache__/numba"))
before = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
print("no room", *run("cache"))
resource.setrlimit(resource.RLIMIT_FSIZE, before)
print("first", *run("cache"))
print("second", *run("cache"))
next(pathlib.Path().rglob("*.nbi")).write_bytes(b"")
print("emptied", *run("cache"))
"""


def test_a_kernel_runs_with_no_folder_no_room_or_a_damaged_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (blocked := tmp_path / "__pycache__").touch()
    env = {**os.environ, "HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    command = [sys.executable, "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    hits_and_files = ["no folder 0 0", "no room 0 0", "first 0 2", "second 1 2", "emptied 0 1"]
    assert done.stdout.splitlines() == hits_and_files, done.stderr
