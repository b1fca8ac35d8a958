"""The time that one call of inference may spend on searching."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULT_TIME_LIMIT = 60.0


class TimeBudget:
    """Seconds that run down only during a search, since some results are computed when read."""

    def __init__(self, seconds: float = DEFAULT_TIME_LIMIT) -> None:
        self.limit = seconds
        self.left = float(seconds)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Charge the time that the block takes."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.left -= time.perf_counter() - start
