"""Progress, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Self

import rich.progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def spinner(what: str, *, visible: bool) -> Iterator[None]:
    """For work that has no epochs: a spinner on a terminal, and then a line with the time."""
    console, started = Console(stderr=True, quiet=not visible, highlight=False), time.monotonic()
    with console.status(what) if visible and console.is_terminal else nullcontext():
        yield
    console.print(f"{what} ({time.monotonic() - started:.0f} s)")


class EpochProgress:
    """A bar on a terminal or in a notebook, and a line now and then in a log."""

    def __init__(self, name: str, epochs: int, done: int = 0, *, visible: bool) -> None:
        self._console = Console(stderr=True, quiet=not visible, highlight=False, soft_wrap=True)
        self._live = visible and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = rich.progress.Progress(
            f"{name:<6}",
            rich.progress.BarColumn(20),
            "{task.description}",
            rich.progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task("starting", total=epochs, completed=done)
        self._name, self._epoch, self._status = name, done, ""
        self._started = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._bar.stop()
        if self._status:
            self._print()

    def advance(self, loss: float, best: float) -> None:
        self._epoch += 1
        self._status = f"epoch {self._epoch}, loss {loss:.3f}, best validation score {best:.4f}"
        self._bar.update(self._task, advance=1, description=self._status)
        if not self._live and time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._print()

    def _print(self) -> None:
        self._printed = time.monotonic()
        self._console.print(
            f"{self._name:<6} {self._status} ({self._printed - self._started:.0f} s)"
        )
