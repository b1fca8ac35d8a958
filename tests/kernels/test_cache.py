"""The kernel cache saves time, and is never needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gspen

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


PROBE = """
from gspen.kernels import between
from gspen.kernels.runtime import kernel

@kernel
def scale(x):
    return between.FACTOR * x
"""
CALL = "from gspen.kernels.probe import scale; print(scale(7), len(scale.stats.cache_hits))"


def test_a_kernel_is_compiled_anew_if_and_only_if_a_module_that_it_uses_changes(tmp_path):
    compiled = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(gspen.__file__).parent, tmp_path / "gspen", ignore=compiled)
    kernels = tmp_path / "gspen" / "kernels"
    (kernels / "probe.py").write_text(PROBE)
    (kernels / "between.py").write_text("from gspen.kernels.vector import FACTOR\n")

    def result_and_hits_after(module, line):
        with (kernels / module).open("a") as file:
            print(line, file=file)
        command = [sys.executable, "-c", CALL]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert result_and_hits_after("vector.py", "FACTOR = 2") == ["14", "0"]
    assert result_and_hits_after("chain.py", "FACTOR = 5") == ["14", "1"]
    assert result_and_hits_after("vector.py", "FACTOR = 3") == ["21", "0"]
