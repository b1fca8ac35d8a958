"""The paper's OCR study: the four models by blend and training size, and GSPEN by solver."""

from dataclasses import replace
from functools import partial

import torch

from gspen.base.params import FitData
from gspen.experiments import plots
from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.letters import Words, draw_words
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.sequence.corpus import Corpus
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.solvers.solve import solve
from gspen.tables import table
from gspen.training.recipes import ABLATIONS, Recipe, stages_for

_BLENDS, _SIZES = (0.3, 0.5, 0.7), (200, 1000, 10_000)
_VALIDATION, _TEST = 300, 1000
_MAX_WORDS_SEEN = 50_000  # By the energy, over all its epochs. It takes most of the time.
_SOLVER_BLEND, _SOLVER_SIZE = 0.5, 1000
_STEPS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)

_SOLVERS = (
    ("frank-wolfe", 0.0),
    ("mirror-descent", 0.0),
    ("auto", 0.0),
    ("mirror-descent", 1.0),
    ("auto", 1.0),
)
"""Each solver, with the entropy off and, where it is defined, on."""


def reproduce(study: Study) -> Findings:
    recipe, seeds = study.recipe(SEQUENCE_RECIPES["paper-words"]), range(study.seeds)
    blends, sizes = (_BLENDS[1:], (100,)) if study.quick else (_BLENDS, _SIZES)
    models = []
    for size in sizes:
        for blend in blends:
            run = partial(_by_model, study, recipe, size, blend)
            runs = [
                study.run(f"words {size} blend {blend} seed {seed}", recipe, partial(run, seed))
                for seed in seeds
            ]
            scores = {model: [run[model]["word_accuracy"] for run in runs] for model in ABLATIONS}
            models.append({"size": size, "blend": blend, "word_accuracy": scores})

    size = sizes[0] if study.quick else _SOLVER_SIZE
    runs = [
        study.run(
            f"words solvers seed {seed}", recipe, partial(_by_solver, study, recipe, size, seed)
        )
        for seed in seeds
    ]
    solvers = [
        {
            "solver": solver,
            "temperature": temperature,
            "word_accuracy": [run["accuracies"][index] for run in runs],
            "steps": runs[0]["steps"],
            "objective": runs[0]["objectives"][index],
        }
        for index, (solver, temperature) in enumerate(_SOLVERS)
    ]
    pictures = {
        "words-accuracy.png": plots.accuracy_by_blend(models),
        "words-objective.png": plots.objective_by_step(solvers),
    }
    baseline = with_nlstruct(study, size)
    figures = {"models": models, "solvers": solvers, "nlstruct": baseline}
    return Findings(figures, _text(models, solvers, baseline, size), pictures)


def with_nlstruct(study: Study, size: int = _SOLVER_SIZE) -> Figures:
    """The share of words right by seed, for NLStruct and the two models that it is built on."""
    recipe, models = study.recipe(SEQUENCE_RECIPES["paper-words"]), ("unary", "struct", "nlstruct")

    def run(seed: int) -> Figures:
        training, validation, test = _words(study, size, _SOLVER_BLEND, seed)
        taggers = {m: SequenceParams(model=m, recipe=recipe, random_state=seed) for m in models}
        fitted = fit_together(taggers, FitData(*training, None, *validation))
        return {model: accuracies(tagger, *test)["word_accuracy"] for model, tagger in fitted}

    runs = [
        study.run(f"words nlstruct seed {n}", recipe, partial(run, n)) for n in range(study.seeds)
    ]
    return {model: [each[model] for each in runs] for model in models}


def _text(models: list[Figures], solvers: list[Figures], baseline: Figures, size: int) -> str:
    by_model = [
        [f"{row['size']:,}", str(row["blend"]), *map(percent, row["word_accuracy"].values())]
        for row in models
    ]
    by_solver = [
        [row["solver"], "on" if row["temperature"] else "off", percent(row["word_accuracy"])]
        for row in solvers
    ]
    parts = (
        "Words right, %:",
        table(["training words", "blend", *ABLATIONS], by_model, left=2),
        f"GSPEN by its solver, with {size:,} training words and a blend of {_SOLVER_BLEND}:",
        table(["solver", "entropy", "words right, %"], by_solver, left=2),
        "NLStruct, on the same words:",
        table(["model", "words right, %"], [[model, percent(x)] for model, x in baseline.items()]),
    )
    return "\n\n".join(parts)


def _words(study: Study, size: int, blend: float, seed: int) -> list[Words]:
    counts = (size,) * 3 if study.quick else (size, _VALIDATION, _TEST)
    return [draw_words(count, blend, 3 * seed + part) for part, count in enumerate(counts)]


def _by_model(study: Study, recipe: Recipe, size: int, blend: float, seed: int) -> Figures:
    training, validation, test = _words(study, size, blend, seed)
    *earlier, last = stages_for(recipe, "gspen")
    last = replace(last, epochs=min(last.epochs, _MAX_WORDS_SEEN // size))
    recipe = replace(recipe, stages=(*earlier, last))
    fitted = fit_together(four_models(recipe, seed), FitData(*training, None, *validation))
    return {model: accuracies(tagger, *test) for model, tagger in fitted}


def _by_solver(study: Study, recipe: Recipe, size: int, seed: int) -> Figures:
    training, validation, test = _words(study, size, _SOLVER_BLEND, seed)
    *earlier, last = stages_for(recipe, "gspen")
    # Without the entropy few examples break the margin, and the first gain takes several epochs.
    last, taggers = replace(last, epochs=min(last.epochs, 25), patience=8), {}
    for solver, temperature in _SOLVERS:
        stages = (*earlier, replace(last, solver=solver, temperature=temperature))
        variant = replace(recipe, stages=stages)
        taggers[solver, temperature] = SequenceParams(recipe=variant, random_state=seed)
    fitted = dict(fit_together(taggers, FitData(*training, None, *validation)))
    steps, paper = _STEPS[:3] if study.quick else _STEPS, fitted[last.solver, last.temperature]
    return {
        "accuracies": [accuracies(tagger, *test)["word_accuracy"] for tagger in fitted.values()],
        "steps": steps,
        "objectives": [_objectives(paper, validation, *each, steps) for each in _SOLVERS],
    }


@torch.no_grad()
def _objectives(
    tagger: SequencePipeline, words: Words, solver: str, temperature: float, steps: tuple[int, ...]
) -> list[float]:
    """The mean objective of one batch, under one model, after each number of steps."""
    examples = tagger.examples(Corpus.of(words.images, "X"))[1]
    objective = tagger.model.objective(examples.batch(examples.batch_indices(64)[0]))
    settings = replace(objective.settings, solver=solver, temperature=temperature, tol=0.0)
    return [
        solve(replace(objective, settings=replace(settings, max_iter=count))).value.mean().item()
        for count in steps
    ]
