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
from gspen.experiments.sources import ADVICE, DOWNLOADS, download
from gspen.storage.atomic import write_atomically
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
        """A data file, whether `data` is its own folder or the one above; or else a download."""
        for path in (self.data / folder / name, self.data / name) if self.data else ():
            if path.is_file():
                return path
        if self.data is not None and not self.data.is_dir():
            raise InputError(f"there is no folder {self.data}, which --data or GSPEN_DATA names")
        if folder in DOWNLOADS:
            return download(folder) / name
        cause = f"{self.data} holds neither {folder}/{name} nor {name}"
        if self.data is None:
            cause = f"this needs {folder}/{name}; give its place by --data or GSPEN_DATA"
        raise InputError(f"{cause}. {ADVICE[folder]}")

    def recipe(self, recipe: Recipe) -> Recipe:
        """The recipe, cut short if this is a smoke run."""
        if not self.quick:
            return recipe
        stages = (replace(stage, epochs=min(stage.epochs, 1)) for stage in recipe.stages)
        return replace(recipe, stages=tuple(stages))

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
    return mean_and_spread([100 * value for value in values], decimals)


def mean_and_spread(values: Sequence[float], decimals: int) -> str:
    """The mean and, of several, the standard deviation."""
    spread = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.{decimals}f}{spread}"
