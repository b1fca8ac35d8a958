"""One of two processes: it saves its gradients, and then runs `gspen train` with brief recipes."""

import os
import signal
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import torch

from gspen.cli import commands, main
from gspen.encoders.features import Scaler
from gspen.graph import Graph
from gspen.training import cookbook
from gspen.training.examples import Rows
from gspen.training.label_sets import LabelSetModel
from gspen.training.learner import Learner
from gspen.training.trainer import Trainer
from gspen.training.randomness import seeded
from gspen.work import journal
from tests.toys import recipe, twins


def gradients():
    """Of a whole GSPEN, on a batch of which each process of the team takes its part."""
    X, y = twins(11)
    examples = Rows(X, y.astype(np.int8), np.linspace(1, 2, 11, dtype=np.float32))
    model, stages = LabelSetModel(Scaler(4, is_sparse=False), Graph.chain(4), 2), recipe().stages
    with seeded(0):
        for stage in stages:
            model.grow(stage)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
    learner = Learner(model, stages[-1], list(model.parameters()))
    Trainer(examples, None, 0, False)._step(learner, examples, np.arange(11), 0.5)
    return torch.cat([each.grad.flatten() for each in model.parameters()]).numpy()


def brief_recipe():
    default = cookbook.LABEL_SET_RECIPES["default"]
    return replace(
        default, stages=tuple(replace(each, epochs=3, hidden=(8,)) for each in default.stages)
    )


if __name__ == "__main__":
    rank, doomed = os.environ["RANK"], int(os.environ.get("DIE_AT_SHARED_STEP", 0))
    cookbook.LABEL_SET_RECIPES["default"], journal._SECONDS_BETWEEN_SAVES = brief_recipe(), 0
    checkpointed, step, steps = commands.checkpointed, Learner.step, count(1)

    def mortal_step(learner, *arguments):
        if learner.stage.part == "energy" and next(steps) == doomed and rank == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return step(learner, *arguments)

    def after_gradients(*arguments, **options):
        np.save(f"gradients-{rank}.npy", gradients())
        Learner.step = mortal_step
        return checkpointed(*arguments, **options)

    commands.checkpointed = after_gradients
    sys.exit(main())
