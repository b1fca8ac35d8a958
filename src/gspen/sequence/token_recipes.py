"""The default recipe for tokens, which depends on the encoder and on the amount of data."""

import math
from dataclasses import replace
from functools import partial

from gspen.training.recipes import Recipe, Stage

_Stage = partial(Stage, schedule="linear")

_BAGS = _Stage(
    part="scores",
    hidden=(128,),
    dropout=0.3,
    input_dropout=0.3,
    learning_rate=6e-3,
    weight_decay=0.3,
    epochs=8,
)
_RECURRENT = _Stage(
    part="scores",
    hidden=(128,),
    dropout=0.5,
    input_dropout=0.3,
    learning_rate=3e-3,
    weight_decay=0.1,
    clip=5.0,
    batch_size=32,
    epochs=8,
)
_SCORES = {
    "lexical": _BAGS,
    "features": _BAGS,
    "bilstm-cnn": replace(_RECURRENT, learning_rate=5e-3, input_dropout=0.4, epochs=12),
    "frozen": _RECURRENT,
    "flair": _RECURRENT,
    "fine-tune": _Stage(
        part="scores",
        dropout=0.1,
        learning_rate=4e-5,
        weight_decay=0.01,
        clip=1.0,
        batch_size=32,
        epochs=3,
    ),
}
_EDGES = _Stage(part="edges", network="shared", learning_rate=2e-2, batch_size=256, epochs=2)
_ENERGY = _Stage(
    part="energy",
    network="document",
    loss="marginal",
    max_iter=1,
    tol=0.0,  # Prediction takes the same steps as training, and so needs no gaps.
    learning_rate=3e-2,
    batch_size=256,
    epochs=3,
)

# Each fold trains the scores once more, which for a fine-tuned model would take hours.
_FOLDS = {"lexical": 3, "features": 3, "fine-tune": 0}
_STEPS_PER_EPOCH = 50
_MAX_REPEATS = 4


def token_recipe(kind: str, sentences: int) -> Recipe:
    folds = _FOLDS.get(kind, 2)
    # Features of the caller's own do not say which tokens are the same word.
    energy = (
        replace(_ENERGY, network="convolutional", hidden=(32,)) if kind == "features" else _ENERGY
    )
    stages = _SCORES[kind], replace(_EDGES, folds=folds), replace(energy, folds=folds)
    return Recipe(stages=tuple(_sized(stage, sentences) for stage in stages), validation_share=0.1)


def _sized(stage: Stage, sentences: int) -> Stage:
    """With little data, smaller batches and then more epochs keep the steps from being too few."""
    size = min(stage.batch_size, max(stage.batch_size // 8, sentences // _STEPS_PER_EPOCH))
    repeats = min(_MAX_REPEATS, _STEPS_PER_EPOCH / math.ceil(sentences / size))
    return replace(stage, batch_size=size, epochs=round(stage.epochs * max(1, repeats)))
