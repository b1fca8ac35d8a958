"""Trains a fold's network on sparse rows by kernels: the steps of `Trainer`, many times as fast."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gspen.kernels import adamw, perceptron
from gspen.kernels.blocks import aligned
from gspen.kernels.products import STRIP
from gspen.matrices import Floats, Indices, csr_arrays, is_sparse
from gspen.runtime import Runtime
from gspen.training.examples import RowExamples
from gspen.training.optimizer import TrainState, average_rate
from gspen.training.recipes import Stage
from gspen.training.trainer import report_divergence


class Parameters(NamedTuple):
    hidden_weights: Floats
    hidden_bias: Floats
    output_weights: Floats
    output_bias: Floats


def can_train(examples: RowExamples, stage: Stage, runtime: Runtime) -> bool:
    """Return whether the kernels suit these rows and this device, and do all that a stage asks."""
    is_plain_adam = stage.optimizer == "adam" and stage.schedule == "constant"
    has_extras = stage.ridge or stage.clip or stage.flip or not stage.epochs
    is_on_cpu = runtime.device.type == "cpu"
    return is_sparse(examples.features) and is_on_cpu and is_plain_adam and not has_extras


def train(
    examples: RowExamples,
    rows: Indices,
    stage: Stage,
    initial_bias: Floats,
    validation_loss: Callable[[Parameters], float],
    seed: int,
    runtime: Runtime,
) -> Parameters:
    """Train on these rows, and return the averaged parameters of the epoch that validates best."""
    network = _Network(examples, stage, initial_bias, np.random.default_rng([seed, 0]))
    key = "sparse network", seed, len(rows), stage
    state = runtime.checkpoints.get(key) or TrainState()
    if state.parameters:
        network.steps, network.state[:] = state.steps, state.parameters[0]

    for epoch in range(len(state.scores) + 1, stage.epochs + 1):
        network.run_epoch(rows, np.random.default_rng([seed, epoch]))
        with np.errstate(all="ignore"):
            score = -validation_loss(averaged := network.averaged())
        if not math.isfinite(score):
            report_divergence(stage, state, has_fallback=False)
            break
        if score > max(state.scores, default=-math.inf):
            state.best_epoch, state.best_weights = epoch, list(averaged)
        state.scores.append(score)
        if epoch - state.best_epoch >= stage.patience:
            break
        if runtime.checkpoints.is_due:
            state.steps, state.parameters = network.steps, [network.state]
            runtime.checkpoints.put(key, state)
    return Parameters(*map(np.asarray, state.best_weights))


class _Network:
    """Its `state` is the optimiser's, in each row of which the two layers lie end to end."""

    def __init__(
        self, examples: RowExamples, stage: Stage, initial_bias: Floats, random: np.random.Generator
    ) -> None:
        weights = examples.weights / np.float32(stage.batch_size)
        labels = np.ascontiguousarray(examples.labels)
        self._examples = csr_arrays(examples.features), labels, weights
        self._stage = stage
        num_features, num_units = examples.features.shape[1], stage.hidden[0]
        self._shapes = (num_features, num_units), (num_units, len(initial_bias))
        self._sizes = [(inputs + 1) * _padded(outputs) for inputs, outputs in self._shapes]
        self.steps = 0
        self.state = aligned(adamw.NUM_ROWS, sum(self._sizes), weights)
        self.state[:] = 0
        first, second = self._unpadded_layers(adamw.WEIGHTS)
        for matrix in (first[:-1], second[:-1]):
            matrix[:] = random.uniform(-1, 1, matrix.shape) / math.sqrt(len(matrix))
        second[-1] = initial_bias

    def run_epoch(self, rows: Indices, random: np.random.Generator) -> None:
        stage, order, key = self._stage, random.permutation(rows), random.bit_generator.random_raw()
        layers, gradients = self._layers(adamw.WEIGHTS), self._layers(adamw.GRADIENT)
        dropouts = float(stage.input_dropout), float(stage.dropout)
        rates = float(stage.learning_rate), float(stage.weight_decay)
        for batch in np.split(order, range(stage.batch_size, len(order), stage.batch_size)):
            perceptron.add_gradient(
                self._examples, batch, dropouts, np.uint64(key), layers, gradients
            )
            self.steps += 1
            adamw.step(self.state, self.steps, *rates, average_rate(stage, self.steps))

    def averaged(self) -> Parameters:
        """Return a copy of the moving averages."""
        first, second = (layer.copy() for layer in self._unpadded_layers(adamw.AVERAGES))
        return Parameters(first[:-1], first[-1], second[:-1], second[-1])

    def _layers(self, row: int) -> perceptron.Layers:
        first, second = np.split(self.state[row], self._sizes[:1])
        (num_features, _), (num_units, _) = self._shapes
        return first.reshape(num_features + 1, -1), second.reshape(num_units + 1, -1)

    def _unpadded_layers(self, row: int) -> perceptron.Layers:
        (first, second), (num_units, num_labels) = self._layers(row), self._shapes[1]
        return first[:, :num_units], second[:, :num_labels]


def _padded(width: int) -> int:
    return -(-width // STRIP) * STRIP
