"""Keeps two runs from working on one output at once."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gspen.errors import InputError


@contextmanager
def lock_output(out: Path) -> Iterator[None]:
    """Hold the lock on an output for the block, or raise if another run holds it.

    The operating system frees the lock when its process ends, so the lock file that a killed run
    leaves behind stops nobody. The next run removes it.
    """
    path = _lock_path(out)
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another run is working on {out}; wait for it to end, or give another --out"
        ) from None
    except OSError as error:
        raise InputError(f"cannot lock {out}: {error.strerror or error}") from None
    try:
        yield
    finally:
        # Removed while held: later, it could be the next run's. Windows removes it on release.
        with suppress(OSError):
            path.unlink()
        lock.release()


def _lock_path(out: Path) -> Path:
    """Return the lock file, which is the same for every link that leads to the output."""
    target = Path(os.path.realpath(out))
    # A digest, since the output's name may already be as long as a name can be.
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.with_name(f".gspen-{digest}.lock")
