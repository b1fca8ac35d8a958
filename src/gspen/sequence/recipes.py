"""The named recipes for sequences of arrays. `token_recipes` has the default for tokens."""

from functools import partial

from gspen.training.recipes import Recipe, Stage

_DEFAULT = Recipe(
    stages=(
        Stage(
            part="scores",
            hidden=(512,),
            dropout=0.3,
            input_dropout=0.1,
            learning_rate=3e-3,
            averaging=0.99,
            patience=5,
        ),
        Stage(part="edges", network="shared", learning_rate=3e-2, averaging=0.95, patience=2),
        Stage(
            part="energy",
            network="convolutional",
            width=9,
            loss="marginal",
            max_iter=3,
            learning_rate=2e-2,
            averaging=0.98,
            patience=3,
        ),
    ),
    validation_share=0.1,
)

# For the word recognition task of Graber and Schwing (2019).
_words_stage = partial(Stage, margin=1.0, entropy="regions", sweeps=10, clip=1.0, averaging=0.95)

_PAPER_WORDS = Recipe(
    stages=(
        _words_stage(part="scores", hidden=(200, 200), dropout=0.5, batch_size=32),
        _words_stage(part="edges", network="table", learning_rate=3e-2, epochs=50, patience=3),
        _words_stage(
            part="energy",
            hidden=(1000,),
            with_edges=True,
            solver="mirror-descent",
            max_iter=10,
            learning_rate=3e-3,
            epochs=50,
            patience=3,
        ),
        Stage(
            part="energy",
            models=("nlstruct",),
            margin=1.0,
            averaging=0.9,
            patience=3,
            hidden=(256,),
            entropy="regions",
            sweeps=10,
            clip=1.0,
            learning_rate=3e-3,
            epochs=30,
        ),
    ),
    selective=False,
)

SEQUENCE_RECIPES = {"default": _DEFAULT, "paper-words": _PAPER_WORDS}
