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
def join_quietly(device: str) -> Iterator[tuple[Workers, str]]:
    """Join the workers, and yield them with this one's device. Only the first one prints."""
    with ExitStack() as stack:
        workers, worker_device = stack.enter_context(join_workers(device))
        if workers.rank > 0:
            devnull = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(devnull))
            stack.enter_context(redirect_stderr(devnull))
        yield workers, worker_device


@contextmanager
def exclusive_output(out: Path, workers: Workers) -> Iterator[None]:
    """Refuse other runs with this output. The first worker holds the lock for all of them."""
    with ExitStack() as stack:

        def lock() -> None:
            if not is_stream(out):
                stack.enter_context(lock_output(out))

        workers.on_first(lock)
        yield


@contextmanager
def checkpointed(
    out: Path, settings: dict[str, object], workers: Workers, *, resume: bool
) -> Iterator[CheckpointStore]:
    """Yield the store of this run's checkpoint, and remove that once the block has ended well."""
    folder = out.with_name(f"{out.name}.checkpoint")
    is_writer = workers.rank == 0 and not is_stream(out)
    run = _describe_run(settings, workers)
    store = CheckpointStore(folder if is_writer else None, run, require_resume=resume)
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


def _describe_run(settings: dict[str, object], workers: Workers) -> dict[str, str]:
    """Return what a resumed run must share with the stopped one, by its name in messages."""
    options = {
        "--seed" if name == "random_state" else f"--{name}": str(value)
        for name, value in settings.items()
    }
    # Rounding depends on these too, and the model must be that of an unbroken run.
    return options | {
        "gspen's version": __version__,
        "the number of processes": str(workers.size),
        "the number of threads": str(torch.get_num_threads()),
    }
