"""What surrounds `gspen train`: its lock, its checkpoint and its place under `torchrun`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from gspen import __version__
from gspen.cli.signals import Terminated
from gspen.errors import DivergenceError, TeamError
from gspen.storage.atomic import is_stream
from gspen.work.journal import Journal, keeping
from gspen.work.locks import lock_output
from gspen.work.team import joined, team


@contextmanager
def taking_part(device: str) -> Iterator[str]:
    """Gives this process's device. Only the first process speaks, but for its errors."""
    with ExitStack() as stack:
        own = stack.enter_context(joined(device))
        if team().rank:
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield own


@contextmanager
def only_run_on(out: Path) -> Iterator[None]:
    """Refuse other runs with this output. The first process holds the lock for all of them."""
    with ExitStack() as stack:
        team().leaders(lambda: None if is_stream(out) else stack.enter_context(lock_output(out)))
        yield


@contextmanager
def checkpointed(out: Path, settings: dict[str, Any], *, resume: bool) -> Iterator[None]:
    """The checkpoint is removed once the block has ended well."""
    # Rounding depends on these too, and the model must be that of an unbroken run.
    run = {f"--{name.replace('random_state', 'seed')}": str(x) for name, x in settings.items()}
    run["gspen's version"], run["the number of processes"] = __version__, str(team().size)
    run["the number of threads"] = str(torch.get_num_threads())
    folder = out.with_name(f"{out.name}.checkpoint")
    journal = Journal(None if team().rank or is_stream(out) else folder, run, insist=resume)
    try:
        with keeping(journal):
            yield
    except DivergenceError:
        journal.discard(other_runs=False)  # To go on would be to diverge again.
        raise
    except (KeyboardInterrupt, Terminated, TeamError):
        if journal.exists:
            print(
                f"\nstopped; the same command with --resume goes on from {folder}", file=sys.stderr
            )
        raise
    journal.discard(other_runs=True)
