"""Several taggers on the same data, without training their common stages again."""

from collections.abc import Iterator, Mapping
from typing import Any

from gspen.estimators.tagger import SequenceTagger
from gspen.training.recipes import MODELS, Recipe


def four_models(recipe: str | Recipe, **settings: Any) -> dict[str, SequenceTagger]:
    return {model: SequenceTagger(model=model, recipe=recipe, **settings) for model in MODELS}


def fit_together(
    taggers: Mapping[str, SequenceTagger], X: Any, y: Any, X_val: Any = None, y_val: Any = None
) -> Iterator[tuple[str, SequenceTagger]]:
    """Fit each in turn, as its own `fit` would. They may differ only in `model` and in stages."""
    prepared = next(iter(taggers.values()))._prepare(X, y, None, X_val, y_val)
    for name, tagger in taggers.items():
        yield name, tagger._fit(*prepared)
