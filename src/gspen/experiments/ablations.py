"""Several taggers on the same data, without training their common stages again."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from gspen.base.params import FitCache, FitData
from gspen.runtime import Runtime
from gspen.sequence.fitting import fit_pipeline
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline
from gspen.training.recipes import ABLATIONS, Recipe

Name = TypeVar("Name")


def four_models(recipe: str | Recipe, seed: int) -> dict[str, SequenceParams]:
    """Return the parameters of GSPEN and of its three ablations."""
    return {
        model: SequenceParams(model=model, recipe=recipe, random_state=seed) for model in ABLATIONS
    }


def fit_together(
    variants: Mapping[Name, SequenceParams], data: FitData, runtime: Runtime | None = None
) -> Iterator[tuple[Name, SequencePipeline]]:
    """Yield each variant's pipeline. They may differ only in `model` and in their stages."""
    cache = FitCache()
    for name, params in variants.items():
        yield name, fit_pipeline(params, data, runtime or Runtime(), cache=cache)


def accuracies(pipeline: SequencePipeline, X: object, y: object) -> dict[str, float]:
    """Return the shares of letters and of whole words that the pipeline reads rightly."""
    metrics = pipeline.evaluate(X, y)
    return {"char_accuracy": metrics["accuracy"], "word_accuracy": metrics["exact_match"]}
