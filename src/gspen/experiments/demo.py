"""A small run of the paper's OCR task, and a picture of what each model reads."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.letters import SIDE, Words, draw_splits, fit_data
from gspen.experiments.plots import encode
from gspen.runtime import Runtime
from gspen.sequence.pipeline import SequencePipeline
from gspen.training.recipes import Recipe, Stage

_RECIPE = Recipe(
    stages=(
        Stage(
            part="scores",
            hidden=(200, 200),
            dropout=0.5,
            learning_rate=2e-3,
            averaging=0.95,
            epochs=12,
        ),
        Stage(part="edges", network="shared", learning_rate=5e-2, averaging=0.9, epochs=3),
        Stage(
            part="energy",
            hidden=(128,),
            margin=1.0,
            max_iter=5,
            learning_rate=3e-2,
            averaging=0.95,
            epochs=5,
        ),
    ),
    selective=False,
)

TRAINING_WORDS = 1000  # The middle one of the paper's three sizes.
_SIZES = (TRAINING_WORDS, 400, 1000)  # training, validation and test
_NUM_SHOWN = 8
# The picture's lengths are in sides of a letter's image.
_ROW_HEIGHT, _COLUMN_WIDTH, _LETTER_WIDTH = 1.1, 2.6, 0.36


def run_demo(
    blend: float, seed: int, image_format: str
) -> tuple[dict[str, dict[str, float]], bytes]:
    """Train the four models. Return their accuracies on fresh words, and the picture."""
    training, validation, test = draw_splits(_SIZES, blend, seed)
    data = fit_data(training, validation)
    pipelines = dict(fit_together(four_models(_RECIPE, seed), data, Runtime(verbose=True)))
    scores = {model: accuracies(pipeline, *test) for model, pipeline in pipelines.items()}
    return scores, encode(_draw_readings(pipelines, test), image_format)


def _draw_readings(pipelines: Mapping[str, SequencePipeline], words: Words) -> Figure:
    """Draw the first few words, unselected, each beside what the models read."""
    images, truths = words.images[:_NUM_SHOWN], words.letters[:_NUM_SHOWN]
    readings = {"truth": truths}
    readings |= {model: pipeline.predict(images) for model, pipeline in pipelines.items()}

    figure = Figure(figsize=(9, 4.2), dpi=110)
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98))
    axes.set_xlim(0, 5.6 + _COLUMN_WIDTH * len(readings))
    axes.set_ylim(_ROW_HEIGHT * _NUM_SHOWN, -0.8)
    axes.set_axis_off()
    for row, letters in enumerate(images):
        strip = np.hstack(list(letters.reshape(-1, SIDE, SIDE)))
        top = _ROW_HEIGHT * row
        axes.imshow(strip, cmap="gray", vmin=0, vmax=1, extent=(0, len(letters), top + 1, top))
    for column, (heading, column_words) in enumerate(readings.items()):
        x = 6.8 + _COLUMN_WIDTH * column
        axes.text(x, -0.35, heading, ha="center", va="center", size=13, weight="bold")
        for row, (word, truth) in enumerate(zip(column_words, truths, strict=True)):
            _write_word(axes, x, _ROW_HEIGHT * row + 0.65, word, truth)
    return figure


def _write_word(axes: Axes, x: float, y: float, word: list[str], truth: list[str]) -> None:
    """Write a word, centred on `x`. A wrong letter is a red capital."""
    for position, (letter, true_letter) in enumerate(zip(word, truth, strict=True)):
        is_right = letter == true_letter
        axes.text(
            x + _LETTER_WIDTH * (position - len(word) // 2),
            y,
            letter if is_right else letter.upper(),
            color="black" if is_right else "tab:red",
            family="monospace",
            ha="center",
            size=15,
        )
