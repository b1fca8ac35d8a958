"""What the studies share: their options, their data, their finished runs and their findings."""

import hashlib
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gspen import __version__
from gspen.errors import InputError
from gspen.storage import write_atomically
from gspen.training.recipes import Recipe

Figures = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    figures: Figures  # for JSON
    text: str
    pictures: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    out: Path
    data: Path | None = None
    seeds: int = 1
    quick: bool = False
    encoders: tuple[str, ...] = ()

    def find(self, folder: str, name: str) -> Path:
        """A data file, whether `data` is its own folder or the one above."""
        if self.data is None:
            raise InputError(f"this needs {folder}/{name}; give its place by --data or GSPEN_DATA")
        for path in (self.data / folder / name, self.data / name):
            if path.is_file():
                return path
        raise InputError(f"{self.data} holds neither {folder}/{name} nor {name}")

    def recipe(self, recipe: Recipe) -> Recipe:
        """The recipe, cut short if this is a smoke run."""
        if not self.quick:
            return recipe
        return replace(recipe, stages=tuple(replace(stage, epochs=1) for stage in recipe.stages))

    def run(self, name: str, settings: object, compute: Callable[[], Figures]) -> Figures:
        """What `compute` gives, or gave before with the same settings and release."""
        key = hashlib.sha256(repr((name, settings, self.quick, __version__)).encode()).hexdigest()
        path = self.out / "runs" / f"{re.sub(r'[^0-9A-Za-z._]+', '-', name)[:100]}-{key[:12]}.json"
        with suppress(OSError, ValueError):
            figures = json.loads(path.read_bytes())
            print(f"{name}: already in {path}", file=sys.stderr)
            return figures
        started, figures = time.monotonic(), compute()
        with write_atomically(path) as file:
            file.write(json.dumps(figures).encode())
        print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        return figures


def percent(values: Sequence[float], decimals: int = 1) -> str:
    """The mean and, of several, the standard deviation."""
    spread = f" ± {100 * statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{100 * statistics.fmean(values):.{decimals}f}{spread}"
