"""The paper's OCR study: the four models by blend and training size, and GSPEN by solver."""

from dataclasses import replace
from functools import partial
from itertools import product

import torch

from gspen.experiments import plots
from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.letters import Words, draw_splits, fit_data
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.sequence.corpus import Corpus
from gspen.sequence.params import SequenceParams
from gspen.sequence.pipeline import SequencePipeline
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.solvers.solve import solve
from gspen.tables import table
from gspen.training.recipes import ABLATIONS, Recipe, stages_for

_BLENDS, _SIZES = (0.3, 0.5, 0.7), (200, 1000, 10_000)
_VALIDATION_SIZE, _TEST_SIZE = 300, 1000
_QUICK_SIZE = 100
_MAX_WORDS_SEEN = 50_000  # By the energy, over all its epochs. It takes most of the time.
_SOLVER_BLEND, _SOLVER_SIZE = 0.5, 1000
_STEPS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)
_NLSTRUCT_MODELS = ("unary", "struct", "nlstruct")

_SOLVERS = (
    ("frank-wolfe", 0.0),
    ("mirror-descent", 0.0),
    ("auto", 0.0),
    ("mirror-descent", 1.0),
    ("auto", 1.0),
)
"""Each solver, with the entropy off and, where it is defined, on."""


def reproduce(study: Study) -> Findings:
    """Run the three comparisons: of the four models, of the solvers, and with NLStruct."""
    recipe = study.recipe(SEQUENCE_RECIPES["paper-words"])
    size = _QUICK_SIZE if study.quick else _SOLVER_SIZE
    models = _compare_models(study, recipe)
    solvers = _compare_solvers(study, recipe, size)
    nlstruct = _compare_nlstruct(study, recipe, size)
    pictures = {
        "words-accuracy.png": plots.accuracy_by_blend(models),
        "words-objective.png": plots.objective_by_step(solvers),
    }
    figures = {"models": models, "solvers": solvers, "nlstruct": nlstruct}
    return Findings(figures, _text(models, solvers, nlstruct, size), pictures)


def _compare_models(study: Study, recipe: Recipe) -> list[Figures]:
    """Return a row for each training size and blend, with each model's word accuracy by seed."""
    sizes = (_QUICK_SIZE,) if study.quick else _SIZES
    blends = _BLENDS[1:] if study.quick else _BLENDS
    rows = []
    for size, blend in product(sizes, blends):
        compute = partial(_run_models, study, recipe, size, blend)
        runs = study.run_seeds(f"words {size} blend {blend}", recipe, compute)
        scores = {model: [run[model]["word_accuracy"] for run in runs] for model in ABLATIONS}
        rows.append({"size": size, "blend": blend, "word_accuracy": scores})
    return rows


def _compare_solvers(study: Study, recipe: Recipe, size: int) -> list[Figures]:
    """Return a row for each solver: its word accuracy by seed, and the first seed's objectives."""
    runs = study.run_seeds("words solvers", recipe, partial(_run_solvers, study, recipe, size))
    return [
        {
            "solver": solver,
            "temperature": temperature,
            "word_accuracy": [run["accuracies"][index] for run in runs],
            "steps": runs[0]["steps"],
            "objective": runs[0]["objectives"][index],
        }
        for index, (solver, temperature) in enumerate(_SOLVERS)
    ]


def _compare_nlstruct(study: Study, recipe: Recipe, size: int) -> Figures:
    """Return the word accuracy by seed, of NLStruct and the two models that it is built on."""
    runs = study.run_seeds("words nlstruct", recipe, partial(_run_nlstruct, study, recipe, size))
    return {model: [run[model] for run in runs] for model in _NLSTRUCT_MODELS}


def _run_models(study: Study, recipe: Recipe, size: int, blend: float, seed: int) -> Figures:
    training, validation, test = _draw_data(study, size, blend, seed)
    *earlier, energy_stage = stages_for(recipe, "gspen")
    epochs = min(energy_stage.epochs, _MAX_WORDS_SEEN // size)
    recipe = replace(recipe, stages=(*earlier, replace(energy_stage, epochs=epochs)))
    pipelines = fit_together(four_models(recipe, seed), fit_data(training, validation))
    return {model: accuracies(pipeline, *test) for model, pipeline in pipelines}


def _run_solvers(study: Study, recipe: Recipe, size: int, seed: int) -> Figures:
    training, validation, test = _draw_data(study, size, _SOLVER_BLEND, seed)
    *earlier, energy_stage = stages_for(recipe, "gspen")
    # Without the entropy few examples break the margin, and the first gain takes several epochs.
    energy_stage = replace(energy_stage, epochs=min(energy_stage.epochs, 25), patience=8)
    variants = {}
    for solver, temperature in _SOLVERS:
        stages = (*earlier, replace(energy_stage, solver=solver, temperature=temperature))
        variant = replace(recipe, stages=stages)
        variants[solver, temperature] = SequenceParams(recipe=variant, random_state=seed)
    pipelines = dict(fit_together(variants, fit_data(training, validation)))

    as_in_paper = pipelines[energy_stage.solver, energy_stage.temperature]
    steps = _STEPS[:3] if study.quick else _STEPS
    return {
        "accuracies": [
            accuracies(pipeline, *test)["word_accuracy"] for pipeline in pipelines.values()
        ],
        "steps": steps,
        "objectives": [
            _objectives(as_in_paper, validation, solver, temperature, steps)
            for solver, temperature in _SOLVERS
        ],
    }


def _run_nlstruct(study: Study, recipe: Recipe, size: int, seed: int) -> Figures:
    training, validation, test = _draw_data(study, size, _SOLVER_BLEND, seed)
    variants = {
        model: SequenceParams(model=model, recipe=recipe, random_state=seed)
        for model in _NLSTRUCT_MODELS
    }
    pipelines = fit_together(variants, fit_data(training, validation))
    return {model: accuracies(pipeline, *test)["word_accuracy"] for model, pipeline in pipelines}


def _draw_data(study: Study, size: int, blend: float, seed: int) -> list[Words]:
    sizes = (size, size, size) if study.quick else (size, _VALIDATION_SIZE, _TEST_SIZE)
    return draw_splits(sizes, blend, seed)


@torch.no_grad()
def _objectives(
    pipeline: SequencePipeline,
    words: Words,
    solver: str,
    temperature: float,
    steps: tuple[int, ...],
) -> list[float]:
    """Return the mean objective of one batch of words, after each number of a solver's steps."""
    _, examples = pipeline.examples(Corpus.of(words.images, "X"))
    first_batch = examples.batch(examples.batch_indices(64)[0])
    objective = pipeline.model.objective(first_batch)
    settings = replace(objective.settings, solver=solver, temperature=temperature, tol=0.0)
    values = []
    for num_steps in steps:
        solution = solve(replace(objective, settings=replace(settings, max_iter=num_steps)))
        values.append(solution.value.mean().item())
    return values


def _text(models: list[Figures], solvers: list[Figures], nlstruct: Figures, size: int) -> str:
    model_rows = [
        [f"{row['size']:,}", str(row["blend"]), *map(percent, row["word_accuracy"].values())]
        for row in models
    ]
    solver_rows = [
        [row["solver"], "on" if row["temperature"] else "off", percent(row["word_accuracy"])]
        for row in solvers
    ]
    nlstruct_rows = [[model, percent(scores)] for model, scores in nlstruct.items()]
    paragraphs = (
        "Words right, %:",
        table(["training words", "blend", *ABLATIONS], model_rows, left=2),
        f"GSPEN by its solver, with {size:,} training words and a blend of {_SOLVER_BLEND}:",
        table(["solver", "entropy", "words right, %"], solver_rows, left=2),
        "NLStruct, on the same words:",
        table(["model", "words right, %"], nlstruct_rows),
    )
    return "\n\n".join(paragraphs)
