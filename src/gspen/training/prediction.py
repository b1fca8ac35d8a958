"""The one way to run a model over many examples: in batches, which the workers share."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from gspen.matrices import Indices
from gspen.runtime import Workers
from gspen.training.examples import Batch, ExamplesT


@torch.no_grad()
def predict_in_batches(
    predict: Callable[[Batch[ExamplesT]], Sequence[np.ndarray]],
    examples: ExamplesT,
    batches: list[Indices],
    outputs: Sequence[np.ndarray],
    workers: Workers,
) -> None:
    """Fill `outputs`, which start as 0 and have a row for each row of the examples.

    `predict` gives a batch's rows of each output. Every worker must pass the same `batches`.
    """

    def write() -> None:
        for indices in workers.shard(batches):
            rows = examples.rows(indices)
            for output, values in zip(outputs, predict(examples.batch(indices)), strict=True):
                output[rows] = values

    workers.fill(write, *outputs)
