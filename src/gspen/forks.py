"""Whether this process is a fork of one in which torch may have started threads."""

import os
import sys
from pathlib import Path

# The package imports this module first, so these describe the moment of `import gspen`.
_IMPORTED_IN = os.getpid()
_TORCH_CAME_FIRST = "torch" in sys.modules

_PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and runs the same program.


def inherited_torch() -> bool:
    """Return False only if torch was surely not loaded before a fork that made this process."""
    return os.getpid() != _IMPORTED_IN or (_TORCH_CAME_FIRST and _was_forked())


def _was_forked() -> bool:
    """Ask Linux. Elsewhere torch does not use GNU OpenMP, which is what a fork breaks."""
    try:
        status = Path("/proc/self/stat").read_bytes()
    except OSError:
        return False
    flags = status.rpartition(b")")[2].split()[6]  # The ninth field of proc_pid_stat(5).
    return bool(int(flags) & _PF_FORKNOEXEC)
