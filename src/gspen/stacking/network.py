"""A network with one hidden layer, which shares what it learns between the labels."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.encoders.features import Scaler
from gspen.matrices import (
    Floats,
    Indices,
    Matrix,
    chunks,
    is_sparse,
    product,
    product_by_lookup,
    row_slice,
)
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.stacking import sparse_network
from gspen.stacking.folds import BaseModel, FittedBase, FoldedData, PendingFit, logit
from gspen.stacking.quantised import QuantisedMatrix
from gspen.stacking.sparse_network import Parameters
from gspen.storage.checks import check_array, check_indices, require
from gspen.storage.state import State
from gspen.training.energy_spec import EnergyFactory
from gspen.training.examples import Batch, RowExamples
from gspen.training.model import StagedModel, new_perceptron
from gspen.training.recipes import Stage
from gspen.training.trainer import Trainer, ValidationScore

_MAX_FEATURES = 4096  # Each step updates every weight. Rare features are the linear model's.
# A fold's network has fewer hidden units than its stage asks for, where it would exceed these.
_MAX_INPUT_WEIGHTS, _MAX_OUTPUT_WEIGHTS = 1 << 18, 1 << 21
_MIN_UNITS, _UNITS_PER_LABEL = 32, 2
_MAX_LABELS_SEEN = 1 << 30  # epochs × rows × labels
_STEPS_PER_EPOCH = 64
_MAX_BATCH_SIZE = 512


@dataclass(frozen=True)
class Network(BaseModel):
    """The mean of several networks is one network, with all their hidden units."""

    kind = "network"

    num_features: int
    columns: Indices  # the features that it reads
    hidden_weights: Floats | QuantisedMatrix
    hidden_bias: Floats
    output_weights: Floats | QuantisedMatrix
    output_bias: Floats

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        """Return the network that reads all of its features."""
        num_features = len(parameters.hidden_weights)
        return cls(num_features, np.arange(num_features), *parameters)

    def log_odds(self, features: Matrix) -> Floats:
        second = _values(self.output_weights)
        log_odds = np.empty((features.shape[0], len(self.output_bias)), np.float32)
        for rows in chunks(features, max(second.shape)):
            hidden = self._times_hidden_weights(row_slice(features, rows)) + self.hidden_bias
            log_odds[rows] = product(np.maximum(hidden, 0), second) + self.output_bias
        return log_odds

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_features, len(self.output_bias)

    def get_state(self) -> State:
        return {
            "num_features": self.num_features,
            "columns": self.columns,
            "hidden_weights": self.hidden_weights,
            "hidden_bias": self.hidden_bias,
            "output_weights": self.output_weights,
            "output_bias": self.output_bias,
        }

    def check(self) -> None:
        check_array("the network's columns", self.columns, np.int64, None)
        check_indices("the network's columns", self.columns, self.num_features)
        inputs = len(self.columns)
        require(inputs <= self.num_features, "the network reads more features than there are")
        check_array("the network's hidden bias", self.hidden_bias, np.float32, None)
        check_array("the network's output bias", self.output_bias, np.float32, None)
        hidden, labels = len(self.hidden_bias), len(self.output_bias)
        first, second = _values(self.hidden_weights), _values(self.output_weights)
        check_array("the network's hidden layer", first, np.float32, inputs, hidden)
        check_array("the network's output layer", second, np.float32, hidden, labels)

    def _times_hidden_weights(self, features: Matrix) -> Floats:
        weights = _values(self.hidden_weights)
        if len(self.columns) == features.shape[1]:
            return product(features, weights)
        if is_sparse(features):
            return product_by_lookup(features, self._input_of_feature, weights)
        return product(features[:, self.columns], weights)

    @cached_property
    def _input_of_feature(self) -> Indices:
        """Each feature's place among `columns`, or -1. SciPy is slow to pick columns of a row."""
        places = np.full(self.num_features, -1)
        places[self.columns] = np.arange(len(self.columns))
        return places


def _values(weights: Floats | QuantisedMatrix) -> Floats:
    return weights.values if isinstance(weights, QuantisedMatrix) else weights


class _TrainedNetwork(StagedModel[RowExamples]):
    """One fold's network, as torch trains it: by each known label's cross-entropy."""

    def __init__(self, num_features: int, reads_sparse: bool, initial_bias: Floats) -> None:
        super().__init__()
        self.scaler = Scaler(num_features, is_sparse=reads_sparse)
        self.initial_bias = initial_bias

    def grow(self, stage: Stage, energy: EnergyFactory | None = None) -> list[nn.Parameter]:
        self.layers = new_perceptron(stage, self.scaler.num_features, len(self.initial_bias))
        self.layers.biases[-1].data.copy_(torch.from_numpy(self.initial_bias))
        self.stages.append(stage)
        return list(self.to(self.device, torch.float32).parameters())

    def loss(self, batch: Batch[RowExamples]) -> Tensor:
        log_odds = self.layers(self.scaler(batch.examples.features))
        self._check_finite(batch, log_odds)
        labels = torch.from_numpy(batch.examples.labels).to(self.device)
        on, known = (labels == 1).float(), (labels != UNKNOWN).float()
        losses = functional.binary_cross_entropy_with_logits(log_odds, on, known, reduction="none")
        return losses.sum(1)

    def as_arrays(self) -> Parameters:
        hidden, output = (weights.numpy(force=True) for weights in self.layers.weights)
        hidden_bias, output_bias = (bias.numpy(force=True) for bias in self.layers.biases)
        return Parameters(hidden, hidden_bias, output, output_bias)


def submit(data: FoldedData, runtime: Runtime, stage: Stage) -> PendingFit:
    """Train a network for each fold, which stops early on the rows that the fold holds out."""
    columns, held_out = _most_frequent_features(data.features), data.held_out()
    examples = RowExamples(data.labels, data.weights, data.features[:, columns])
    batch_size = int(np.clip(len(examples) // _STEPS_PER_EPOCH, stage.batch_size, _MAX_BATCH_SIZE))
    hidden = min(stage.hidden[0], _affordable_units(len(columns), len(data.prior)))
    epochs = min(stage.epochs, max(1, _MAX_LABELS_SEEN // data.labels.size))
    stage = replace(
        stage, network="mlp", hidden=(hidden,), batch_size=batch_size, epochs=epochs, models=None
    )

    by_kernels = sparse_network.can_train(examples, stage, runtime)
    train = sparse_network.train if by_kernels else _train_by_torch
    # Torch spreads each step over its threads, and the kernels take a fold on each.
    folds_per_job = torch.get_num_threads() if by_kernels else 1
    stopped = Event()

    def train_fold(fold: int) -> Network:
        held_features = examples.features[held_out[fold]]

        def validation_loss(parameters: Parameters) -> float:
            if stopped.is_set():
                raise CancelledError
            return data.log_loss(Network.of(parameters).log_odds(held_features), held_out[fold])

        rows, seed = np.flatnonzero(~held_out[fold]), data.seed + fold
        bias, alone = logit(data.prior), runtime.for_job()
        return Network.of(train(examples, rows, stage, bias, validation_loss, seed, alone))

    def train_folds(first: int) -> list[Network]:
        folds = range(len(held_out))[first : first + folds_per_job]
        if len(folds) == 1:
            return [train_fold(first)]
        with ThreadPoolExecutor(len(folds)) as pool:
            try:
                return list(pool.map(train_fold, folds))
            except BaseException:
                stopped.set()  # Or Ctrl-C would wait for the folds to end.
                raise

    firsts = range(0, len(held_out), folds_per_job)
    wait = runtime.submit(("network", folds_per_job), train_folds, firsts)
    return lambda: _average(data, columns, [network for job in wait() for network in job])


def _train_by_torch(
    examples: RowExamples,
    rows: Indices,
    stage: Stage,
    initial_bias: Floats,
    validation_loss: Callable[[Parameters], float],
    seed: int,
    runtime: Runtime,
) -> Parameters:
    """Do what `sparse_network.train` does, for any rows, stage and device."""

    def validate(model: _TrainedNetwork) -> ValidationScore:
        score = -validation_loss(model.as_arrays())
        return ValidationScore(score, score)

    trainer = Trainer(examples=examples.subset(rows), seed=seed, runtime=runtime, validate=validate)
    empty = _TrainedNetwork(examples.features.shape[1], is_sparse(examples.features), initial_bias)
    return trainer.train(empty.to(runtime.device), [stage]).model.as_arrays()


def _affordable_units(num_features: int, num_labels: int) -> int:
    by_inputs = max(_MAX_INPUT_WEIGHTS // num_features, _UNITS_PER_LABEL * num_labels)
    return max(min(by_inputs, _MAX_OUTPUT_WEIGHTS // num_labels), _MIN_UNITS)


def _average(data: FoldedData, columns: Indices, networks: list[Network]) -> FittedBase:
    out_of_fold = np.empty(data.labels.shape, np.float32)
    for rows, network in zip(data.held_out(), networks, strict=True):
        out_of_fold[rows] = network.log_odds(data.features[rows][:, columns])
    first = np.hstack([_values(network.hidden_weights) for network in networks])
    second = np.vstack([_values(network.output_weights) for network in networks])
    average = Network(
        data.features.shape[1],
        columns,
        QuantisedMatrix.of(first),
        np.hstack([network.hidden_bias for network in networks]),
        QuantisedMatrix.of(second / np.float32(len(networks))),
        np.mean([network.output_bias for network in networks], axis=0),
    )
    return FittedBase(average, out_of_fold)


def _most_frequent_features(features: Matrix) -> Indices:
    """A choice by the labels would leak them into the out-of-fold scores."""
    if not is_sparse(features) or features.shape[1] <= _MAX_FEATURES:
        return np.arange(features.shape[1])
    mass = np.bincount(features.indices, np.square(features.data), features.shape[1])
    return np.sort(np.argsort(-mass, kind="stable")[:_MAX_FEATURES])
