"""What surrounds `gspen train`: its lock, its checkpoint and its place under `torchrun`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from gspen import __version__
from gspen.cli.signals import Terminated
from gspen.errors import DivergenceError, WorkerError
from gspen.runtime import CheckpointStore, Workers
from gspen.runtime.locks import lock_output
from gspen.runtime.workers import join_workers
from gspen.storage.atomic import is_stream


@contextmanager
def taking_part(device: str) -> Iterator[tuple[Workers, str]]:
    """Give the workers, and this one's device. Only the first speaks, but for errors."""
    with ExitStack() as stack:
        workers, own_device = stack.enter_context(join_workers(device))
        if workers.rank:
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield workers, own_device


@contextmanager
def only_run_on(out: Path, workers: Workers) -> Iterator[None]:
    """Refuse other runs with this output. The first process holds the lock for all of them."""
    with ExitStack() as stack:
        workers.on_first(lambda: None if is_stream(out) else stack.enter_context(lock_output(out)))
        yield


@contextmanager
def checkpointed(
    out: Path, settings: dict[str, object], workers: Workers, *, resume: bool
) -> Iterator[CheckpointStore]:
    """The checkpoint is removed once the block has ended well."""
    # Rounding depends on these too, and the model must be that of an unbroken run.
    run = {f"--{name.replace('random_state', 'seed')}": str(x) for name, x in settings.items()}
    run["gspen's version"], run["the number of processes"] = __version__, str(workers.size)
    run["the number of threads"] = str(torch.get_num_threads())
    folder = out.with_name(f"{out.name}.checkpoint")
    store = CheckpointStore(
        None if workers.rank or is_stream(out) else folder, run, require_resume=resume
    )
    try:
        yield store
    except DivergenceError:
        store.discard(other_runs=False)  # To go on would be to diverge again.
        raise
    except (KeyboardInterrupt, Terminated, WorkerError):
        if store.exists:
            print(
                f"\nstopped; the same command with --resume goes on from {folder}", file=sys.stderr
            )
        raise
    store.discard(other_runs=True)
