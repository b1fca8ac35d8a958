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
from gspen.rows.model import LabelSetModel
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime, checkpoints
from gspen.training.examples import RowExamples
from gspen.training.optimizer import StageOptimizer
from gspen.training.randomness import seeded
from gspen.training.trainer import Trainer
from tests.toys import recipe, twins


def gradients(workers):
    """Of a whole GSPEN, on a batch of which each worker takes its share."""
    X, y = twins(11)
    examples = RowExamples(y.astype(np.int8), np.linspace(1, 2, 11, dtype=np.float32), X)
    model, stages = LabelSetModel(Graph.chain(4), Scaler(4, is_sparse=False)), recipe().stages
    with seeded(0):
        for stage in stages:
            model.grow(stage)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
    optimizer = StageOptimizer(model, stages[-1], list(model.parameters()), workers)
    trainer = Trainer(examples=examples, seed=0, runtime=Runtime(workers=workers))
    trainer._step(optimizer, examples, np.arange(11), 0.5)
    return torch.cat([each.grad.flatten() for each in model.parameters()]).numpy()


def brief_recipe():
    default = LABEL_SET_RECIPES["default"]
    return replace(
        default, stages=tuple(replace(each, epochs=3, hidden=(8,)) for each in default.stages)
    )


if __name__ == "__main__":
    rank, doomed = os.environ["RANK"], int(os.environ.get("DIE_AT_SHARED_STEP", 0))
    LABEL_SET_RECIPES["default"], checkpoints._SECONDS_BETWEEN_SAVES = brief_recipe(), 0
    checkpointed, step, steps = commands.checkpointed, StageOptimizer.step, count(1)

    def mortal_step(optimizer, *arguments):
        if optimizer.stage.part == "energy" and next(steps) == doomed and rank == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return step(optimizer, *arguments)

    def after_gradients(out, settings, workers, **options):
        np.save(f"gradients-{rank}.npy", gradients(workers))
        StageOptimizer.step = mortal_step
        return checkpointed(out, settings, workers, **options)

    commands.checkpointed = after_gradients
    sys.exit(main())
