"""The six models on one split of a set of label sets, without training common stages again."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gspen.base.params import FitCache, FitData
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams
from gspen.rows.recipes import label_set_recipe
from gspen.runtime import Runtime
from gspen.tables import table
from gspen.training.recipes import MODELS

_QUICK_ROWS = 200


@dataclass(frozen=True)
class Split:
    """The recipe takes its validation rows from the end of `X`."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any

    def head(self, study: Study) -> "Split":
        rows = slice(_QUICK_ROWS if study.quick else None)
        return Split(self.X[rows], self.y[rows], self.X_test[rows], self.y_test[rows])


def checksum(paths: Iterable[Path]) -> str:
    whole = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def compare(
    study: Study, name: str, recipe: str, metric: str, split: Callable[[], Split], data: object
) -> dict[str, dict[str, list[float]]]:
    """For each model its `validation` and `test` score, and its own stages' `seconds`, by seed.

    `data` tells one version of the data from another.
    """
    runs: dict[str, list[Figures]] = {model: [] for model in MODELS}
    for seed in range(study.seeds):
        shared = FitCache()
        for model in MODELS:
            own = study.recipe(label_set_recipe(recipe, model))
            params = LabelSetParams(model=model, metric=metric, recipe=own, random_state=seed)
            compute = partial(_run, params, split, FitCache() if model == "dvn" else shared)
            runs[model].append(study.run(f"{name} {model} seed {seed}", (own, data), compute))
    return {
        model: {key: [run[key] for run in own] for key in own[0]} for model, own in runs.items()
    }


def _run(params: LabelSetParams, split: Callable[[], Split], cache: FitCache) -> Figures:
    data, started = split(), time.monotonic()
    pipeline = fit_pipeline(params, FitData(data.X, data.y), Runtime(), cache=cache)
    return {
        "validation": abs(pipeline.history[-1]["score"]),
        "test": abs(pipeline.score(data.X_test, data.y_test, None)),
        "seconds": time.monotonic() - started,
    }


def f1_findings(figures: Figures, published: Mapping[str, str]) -> Findings:
    rows = [
        [model, percent(own["validation"]), percent(own["test"]), published.get(model, "–")]
        for model, own in figures.items()
    ]
    headings = ["F1, %", "validation", "test", "published, validation / test"]
    return Findings({"f1": figures, "published": dict(published)}, table(headings, rows))
