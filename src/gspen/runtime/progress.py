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
    """Show a spinner on a terminal while the block runs, and then a line with its time."""
    console = Console(stderr=True, quiet=not visible, highlight=False)
    started = time.monotonic()
    is_live = visible and console.is_terminal
    with console.status(what) if is_live else nullcontext():
        yield
    console.print(f"{what} ({time.monotonic() - started:.0f} s)")


class EpochProgress:
    """Shows a stage's epochs: as a bar on a terminal or in a notebook, and as lines in a log."""

    def __init__(self, name: str, epochs: int, epochs_done: int = 0, *, visible: bool) -> None:
        self._name = f"{name:<6}"
        self._epoch = epochs_done
        self._status = ""
        self._started = self._last_printed = time.monotonic()
        self._console = Console(stderr=True, quiet=not visible, highlight=False, soft_wrap=True)
        self._is_live = visible and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = rich.progress.Progress(
            self._name,
            rich.progress.BarColumn(20),
            "{task.description}",
            rich.progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task("starting", total=epochs, completed=epochs_done)

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_live:
            self._bar.stop()
        if self._status:
            self._print_line()

    def advance(self, loss: float, best_score: float) -> None:
        """Record the end of an epoch."""
        self._epoch += 1
        self._status = (
            f"epoch {self._epoch}, loss {loss:.3f}, best validation score {best_score:.4f}"
        )
        self._bar.update(self._task, advance=1, description=self._status)
        is_line_due = time.monotonic() - self._last_printed > _SECONDS_BETWEEN_LINES
        if is_line_due and not self._is_live:
            self._print_line()

    def _print_line(self) -> None:
        self._last_printed = time.monotonic()
        seconds = self._last_printed - self._started
        self._console.print(f"{self._name} {self._status} ({seconds:.0f} s)")
