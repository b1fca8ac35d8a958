"""What the studies share: their options, their data, their finished runs and their findings."""

import hashlib
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gspen import __version__
from gspen.errors import InputError
from gspen.experiments.sources import ADVICE, DOWNLOADS, download
from gspen.storage.atomic import write_atomically
from gspen.training.recipes import Recipe

Figures = dict[str, Any]
"""Results, as any JSON object."""


@dataclass(frozen=True)
class Findings:
    """What a study gives: its figures, the text that presents them, and pictures by file name."""

    figures: Figures
    text: str
    pictures: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """The options of `gspen reproduce`."""

    out: Path
    data: Path | None = None
    seeds: int = 1
    quick: bool = False
    encoders: tuple[str, ...] = ()

    def find(self, folder: str, name: str) -> Path:
        """Return a data set's file: from `data`, or its `folder` there, or else by a download."""
        if self.data is None:
            cause = f"this needs {folder}/{name}; give its place by --data or GSPEN_DATA"
        else:
            for path in (self.data / folder / name, self.data / name):
                if path.is_file():
                    return path
            if not self.data.is_dir():
                raise InputError(
                    f"there is no folder {self.data}, which --data or GSPEN_DATA names"
                )
            cause = f"{self.data} holds neither {folder}/{name} nor {name}"
        if folder in DOWNLOADS:
            return download(folder) / name
        raise InputError(f"{cause}. {ADVICE[folder]}")

    def recipe(self, recipe: Recipe) -> Recipe:
        """Return the recipe, cut short if this is a smoke run."""
        if not self.quick:
            return recipe
        stages = (replace(stage, epochs=min(stage.epochs, 1)) for stage in recipe.stages)
        return replace(recipe, stages=tuple(stages))

    def run(self, name: str, settings: object, compute: Callable[[], Figures]) -> Figures:
        """Return what `compute` gives, or gave before with the same settings and release."""
        path = self._run_path(name, settings)
        with suppress(OSError, ValueError):
            figures = json.loads(path.read_bytes())
            print(f"{name}: already in {path}", file=sys.stderr)
            return figures
        started = time.monotonic()
        figures = compute()
        with write_atomically(path) as file:
            file.write(json.dumps(figures).encode())
        print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        return figures

    def run_seeds(
        self, name: str, settings: object, compute: Callable[[int], Figures]
    ) -> list[Figures]:
        """Return a `run` for each seed, which `compute` is called with."""
        return [
            self.run(f"{name} seed {seed}", settings, partial(compute, seed))
            for seed in range(self.seeds)
        ]

    def _run_path(self, name: str, settings: object) -> Path:
        identity = repr((name, settings, self.quick, __version__))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        stem = re.sub(r"[^0-9A-Za-z._]+", "-", name)
        return self.out / "runs" / f"{stem[:100]}-{digest[:12]}.json"


def checksum(paths: Iterable[Path]) -> str:
    """Return a digest of the files' contents, which tells one version of the data from another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def percent(values: Sequence[float], decimals: int = 1) -> str:
    """Format fractions as `mean_and_spread` does, in percent."""
    return mean_and_spread([100 * value for value in values], decimals)


def mean_and_spread(values: Sequence[float], decimals: int) -> str:
    """Format the mean and, of several values, the standard deviation."""
    spread = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.{decimals}f}{spread}"
