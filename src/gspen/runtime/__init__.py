"""Where a run computes: its device, its processes, its checkpoint and its progress.

Whoever needs one of them is given a `Runtime`. Only `gspen train` gives it several workers or a
checkpoint folder.
"""

from gspen.runtime.checkpoints import CheckpointStore
from gspen.runtime.context import Runtime, check_device
from gspen.runtime.workers import Workers

__all__ = ["CheckpointStore", "Runtime", "Workers", "check_device"]
