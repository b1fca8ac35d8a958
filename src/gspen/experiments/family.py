"""Several taggers on the same data, without training their common stages again."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from gspen.estimators.public import SequenceTagger
from gspen.training.recipes import FAMILY, Recipe

Name = TypeVar("Name")


def four_models(recipe: str | Recipe, **settings: Any) -> dict[str, SequenceTagger]:
    return {model: SequenceTagger(model=model, recipe=recipe, **settings) for model in FAMILY}


def fit_together(
    taggers: Mapping[Name, SequenceTagger], X: Any, y: Any, X_val: Any = None, y_val: Any = None
) -> Iterator[tuple[Name, SequenceTagger]]:
    """Fit each in turn, as its own `fit` would. They may differ only in `model` and in stages."""
    prepared = next(iter(taggers.values()))._prepare(X, y, None, X_val, y_val)
    for name, tagger in taggers.items():
        yield name, tagger._fit(prepared)


def accuracies(tagger: SequenceTagger, X: Any, y: Any) -> dict[str, float]:
    metrics = tagger._metrics(X, y)
    return {"char_accuracy": metrics["accuracy"], "word_accuracy": metrics["exact_match"]}
