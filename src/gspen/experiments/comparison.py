"""The six models on one split of a set of label sets, without training common stages again."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gspen.base.params import FitCache, FitData
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.matrices import Matrix
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams
from gspen.rows.recipes import label_set_recipe
from gspen.runtime import Runtime
from gspen.tables import table
from gspen.training.recipes import MODELS

QUICK_ROWS = 200

Scores = dict[str, dict[str, list[float]]]
"""By model, and then by "validation", "test" and "seconds": a figure for each seed."""


@dataclass(frozen=True)
class Split:
    """Training and test data. The recipe takes its validation rows from the end of `X`."""

    X: Matrix
    y: np.ndarray
    X_test: Matrix
    y_test: np.ndarray

    def head(self, count: int) -> "Split":
        """Return the first rows of both parts."""
        return Split(self.X[:count], self.y[:count], self.X_test[:count], self.y_test[:count])


def compare_models(
    study: Study,
    name: str,
    recipe_name: str,
    metric: str,
    load_split: Callable[[], Split],
    data_version: object,
) -> Scores:
    """Train and test each model with each seed. The seconds are those of its new stages.

    `load_split` is called only for runs that have not been finished on this `data_version`.
    """
    runs: dict[str, list[Figures]] = {model: [] for model in MODELS}
    for seed in range(study.seeds):
        shared_cache = FitCache()
        for model in MODELS:
            recipe = study.recipe(label_set_recipe(recipe_name, model))
            params = LabelSetParams(model=model, metric=metric, recipe=recipe, random_state=seed)
            cache = FitCache() if model == "dvn" else shared_cache  # DVN's recipe is another.
            compute = partial(_train_and_test, params, load_split, cache)
            run = study.run(f"{name} {model} seed {seed}", (recipe, data_version), compute)
            runs[model].append(run)
    return {
        model: {key: [run[key] for run in runs[model]] for key in ("validation", "test", "seconds")}
        for model in MODELS
    }


def f1_findings(scores: Scores, published: Mapping[str, str]) -> Findings:
    """Put the models' F1 beside the published figures."""
    rows = [
        [model, percent(f1["validation"]), percent(f1["test"]), published.get(model, "–")]
        for model, f1 in scores.items()
    ]
    headings = ["F1, %", "validation", "test", "published, validation / test"]
    return Findings({"f1": scores, "published": dict(published)}, table(headings, rows))


def _train_and_test(
    params: LabelSetParams, load_split: Callable[[], Split], cache: FitCache
) -> Figures:
    split = load_split()
    started = time.monotonic()
    pipeline = fit_pipeline(params, FitData(split.X, split.y), Runtime(), cache=cache)
    return {  # The score of a loss is negative.
        "validation": abs(pipeline.history[-1]["score"]),
        "test": abs(pipeline.score(split.X_test, split.y_test, None)),
        "seconds": time.monotonic() - started,
    }
