"""A small run of the paper's OCR task, and a picture of what each model reads."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from gspen.base.params import FitData
from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.letters import SIDE, Words, draw_words
from gspen.experiments.plots import render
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

_SHOWN = 8


def run(blend: float, seed: int, form: str = "png") -> tuple[dict[str, dict[str, float]], bytes]:
    """Each model's accuracy on fresh words, and the picture in the format `form`."""
    training, validation, test = (
        draw_words(count, blend, 3 * seed + part) for part, count in enumerate((3000, 400, 1000))
    )
    taggers = dict(
        fit_together(
            four_models(_RECIPE, seed), FitData(*training, None, *validation), Runtime(verbose=True)
        )
    )
    scores = {name: accuracies(tagger, *test) for name, tagger in taggers.items()}
    return scores, render(_draw(taggers, test), form)


def _draw(taggers: Mapping[str, SequencePipeline], words: Words) -> Figure:
    """The first few test words, unselected. A wrong letter is a red capital."""
    images, truths = words.images[:_SHOWN], words.letters[:_SHOWN]
    readings: dict[str, Sequence[Sequence[object]]] = {"truth": truths}
    readings |= {name: tagger.predict(images) for name, tagger in taggers.items()}
    figure = Figure(figsize=(9, 4.2), dpi=110)
    axes = figure.add_axes((0.01, 0.01, 0.98, 0.98))
    axes.set(xlim=(0, 5.6 + 2.6 * len(readings)), ylim=(1.1 * _SHOWN, -0.8))
    axes.set_axis_off()
    for row, letters in enumerate(images):
        strip, top = np.hstack(list(letters.reshape(-1, SIDE, SIDE))), 1.1 * row
        axes.imshow(strip, cmap="gray", vmin=0, vmax=1, extent=(0, 5, top + 1, top))
    for column, (name, read) in enumerate(readings.items()):
        middle = 6.8 + 2.6 * column
        axes.text(middle, -0.35, name, ha="center", va="center", size=13, weight="bold")
        for row, (word, truth) in enumerate(zip(read, truths, strict=True)):
            for place, (letter, wanted) in enumerate(zip(word, truth, strict=True)):
                right = letter == wanted
                axes.text(
                    middle + 0.36 * (place - 2),
                    1.1 * row + 0.65,
                    wanted if right else str(letter).upper(),
                    color="black" if right else "tab:red",
                    family="monospace",
                    ha="center",
                    size=15,
                )
    return figure
