"""Cleaning up when the program is told to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Terminated(BaseException):
    """SIGTERM or SIGHUP arrived. Like `KeyboardInterrupt`, it is no `Exception`."""


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the block so that it removes its files, then die of the signal.

    A signal that is ignored, as SIGHUP is under `nohup`, stays ignored.
    """
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise Terminated

    handled = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    except Terminated:
        # A container's first process survives the signal below, and exits as a shell would say.
        raise SystemExit(128 + received[0]) from None
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
