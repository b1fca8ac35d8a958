"""`Runtime`, and the independent jobs that it divides among the workers and checkpoints."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import joblib
import torch

from gspen.errors import InputError
from gspen.runtime.checkpoints import CheckpointStore
from gspen.runtime.progress import spinner
from gspen.runtime.workers import Workers

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Runtime:
    """By default it is one silent process on the CPU, which keeps no checkpoint.

    All workers run the same program, so every one must reach each call of `begin`, `submit` and
    `map`.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    verbose: bool = False
    workers: Workers = field(default_factory=Workers)
    checkpoints: CheckpointStore = field(default_factory=CheckpointStore)

    def quiet(self) -> Self:
        """Return the same runtime, showing no progress."""
        return replace(self, verbose=False)

    def for_job(self) -> Self:
        """Return the runtime for use within a job, which one worker does alone and quietly."""
        return replace(self, verbose=False, workers=Workers())

    def status(self, what: str) -> AbstractContextManager[None]:
        """Show what the block is doing, and then how long it took."""
        return spinner(what, visible=self.verbose)

    def begin(self, data: Callable[[], object]) -> None:
        """Before any job, check that the checkpoint and all workers have the same `data()`."""
        if self.checkpoints.folder is None and self.workers.size == 1:
            return
        digests = self.workers.gather(joblib.hash(data(), "sha1"))
        if len(set(digests)) > 1:
            raise InputError("the processes have different data; give each the same files")
        self.checkpoints.resumed = self.workers.on_first(lambda: self.checkpoints.begin(digests[0]))

    def map(
        self, name: object, job: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> list[Outcome]:
        """Return the outcome of a job for each item. See `submit`."""
        return self.submit(name, job, items)()

    def submit(
        self, name: object, job: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> Callable[[], list[Outcome]]:
        """Do this worker's share of the jobs, and return a function that waits for the rest.

        `name` tells these jobs from all others of the run. Their outcomes are checkpointed under
        it, and so must be values of a state. With None they are not.
        """
        workers = self.workers
        checkpoints = CheckpointStore() if name is None else self.checkpoints
        entries = {index: checkpoints.get((name, index)) for index in range(len(items))}
        if checkpoints.resumed:  # Only then, as asking makes all wait for the slowest.
            entries = workers.gather(entries)[0]
        missing = [index for index, entry in entries.items() if entry is None]

        done_here: dict[int, Outcome] = {}
        failure = None
        try:
            for index in workers.distribute(missing):
                done_here[index] = job(items[index])
                checkpoints.put((name, index), done_here[index])
        except InputError as error:
            if workers.size == 1:
                raise
            failure = error  # All must hear of it, when they next meet.

        def report() -> dict[int, Outcome]:
            if failure is not None:
                raise failure
            return done_here

        def wait() -> list[Outcome]:
            for share in workers.on_all(report):
                entries.update(share)
            for index in missing:
                if index not in done_here:
                    checkpoints.put((name, index), entries[index])
            return list(entries.values())

        return wait


def check_device(name: str | torch.device) -> torch.device:
    """Return the torch device of this name, or raise if it cannot do what the models need."""
    try:
        # Some devices, such as "mps", have no float64; "meta" holds no numbers at all.
        probe = torch.ones(1, dtype=torch.float64, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"device {name!r} cannot be used; give 'cpu', or a device that is present and has "
            f"float64. Torch says: {cause:.140}"
        ) from None
    return probe.device
