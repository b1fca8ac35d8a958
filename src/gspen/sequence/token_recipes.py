"""The default recipe for tokens, which depends on the encoder and on the amount of data."""

import math
from dataclasses import replace
from functools import partial

from gspen.sequence.bilstm_cnn_recipe import BILSTM_CNN_SCORES
from gspen.training.recipes import Recipe, Stage

_stage = partial(Stage, schedule="linear")

_WINDOW_SCORES = _stage(
    part="scores",
    hidden=(128,),
    dropout=0.3,
    input_dropout=0.3,
    learning_rate=6e-3,
    weight_decay=0.3,
    epochs=8,
)
_BILSTM_SCORES = _stage(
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
# The stage that trains an encoder's network, by the encoder's `kind`.
_SCORES = {
    "lexical": _WINDOW_SCORES,
    "features": _WINDOW_SCORES,
    "bilstm-cnn": BILSTM_CNN_SCORES,
    "frozen": _BILSTM_SCORES,
    "flair": _BILSTM_SCORES,
    "fine-tune": _stage(
        part="scores",
        dropout=0.1,
        learning_rate=4e-5,
        weight_decay=0.01,
        clip=1.0,
        batch_size=32,
        epochs=3,
    ),
}
_EDGES = _stage(part="edges", network="shared", learning_rate=2e-2, batch_size=256, epochs=2)
_ENERGY = _stage(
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
# The BiLSTM-CNN drops most words in training, so its scores with dropout are as those of new text.
_FOLDS = {"lexical": 3, "features": 3, "bilstm-cnn": 0, "fine-tune": 0}
_DEFAULT_FOLDS = 2
# With so many, a copy that trains briefly on half of them errs much as the model does on new text.
_MANY_SENTENCES = 10_000
_STEPS_PER_EPOCH = 50
_MAX_EPOCHS_FACTOR = 4


def token_recipe(encoder_kind: str, num_sentences: int) -> Recipe:
    """Return the recipe for an encoder of this kind, and for this many sentences of training."""
    folds = _FOLDS.get(encoder_kind, _DEFAULT_FOLDS)
    fold_epochs = None
    if encoder_kind == "lexical" and num_sentences >= _MANY_SENTENCES:
        folds, fold_epochs = 2, _WINDOW_SCORES.epochs // 2
    edges = replace(_EDGES, folds=folds, fold_epochs=fold_epochs)
    energy = replace(_ENERGY, folds=folds, fold_epochs=fold_epochs)
    if encoder_kind == "lexical":  # Its scores leave the energy most to learn.
        energy = replace(energy, epochs=6)
    if encoder_kind == "features":  # They do not say which tokens are the same word.
        energy = replace(energy, network="convolutional", hidden=(32,))
    stages = _SCORES[encoder_kind], edges, energy
    adapted = tuple(_adapt_to_size(stage, num_sentences) for stage in stages)
    return Recipe(stages=adapted, validation_share=0.1)


def _adapt_to_size(stage: Stage, num_sentences: int) -> Stage:
    """Give a stage enough steps on little data: by smaller batches, and then by more epochs."""
    batch_size = max(stage.batch_size // 8, num_sentences // _STEPS_PER_EPOCH)
    batch_size = min(stage.batch_size, batch_size)
    steps_per_epoch = math.ceil(num_sentences / batch_size)
    factor = min(_MAX_EPOCHS_FACTOR, max(1, _STEPS_PER_EPOCH / steps_per_epoch))
    return replace(stage, batch_size=batch_size, epochs=round(stage.epochs * factor))
