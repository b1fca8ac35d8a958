"""A network with one hidden layer, which shares what it learns between the labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from gspen.encoders.features import Scaler
from gspen.graph import Graph
from gspen.matrices import Floats, Matrix, chunks, part, product
from gspen.scorers.task import Fitted, Pending, Task, log_odds
from gspen.training.examples import Rows
from gspen.training.label_sets import LabelSetModel
from gspen.training.loop import Trainer, Verdict
from gspen.training.model import Model
from gspen.training.recipes import Stage
from gspen.work import jobs

_MOST_FEATURES = 4096  # Each step updates every weight. Rare features are the linear scorer's.
_STEPS_PER_EPOCH = 64


@dataclass(frozen=True)
class Network:
    """The mean of several networks is one network, with all their hidden units."""

    columns: NDArray[np.int64]  # the features that it reads
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats

    def __call__(self, features: Matrix) -> Floats:
        if len(self.columns) < features.shape[1]:
            features = features[:, self.columns]
        hidden = (
            np.maximum(product(part(features, rows), self.first) + self.first_bias, 0)
            for rows in chunks(features, len(self.first_bias))
        )
        return np.concatenate([product(each, self.second) for each in hidden]) + self.second_bias


def start(task: Task, stage: Stage, device: torch.device) -> Pending:
    columns = _informative(task)
    examples = Rows(task.features[:, columns], task.labels, task.weights)
    size = int(np.clip(len(examples) // _STEPS_PER_EPOCH, stage.batch_size, 512))
    stage = replace(stage, network="mlp", batch_size=size, models=None)
    splits = list(task.splits())

    def train(fold: int) -> list[Any]:
        held = splits[fold]
        features = examples.features[held]

        def judge(model: Model) -> Verdict:
            likelihood = -task.loss(_as_network(model)(features), held)
            return Verdict(likelihood, likelihood)

        scaler = Scaler(len(columns), is_sparse=sparse.issparse(task.features))
        empty = LabelSetModel(scaler, Graph(len(task.prior)), 2, bias=log_odds(task.prior))
        trainer = Trainer(examples.subset(np.flatnonzero(~held)), judge, task.seed + fold, False)
        network = _as_network(trainer.train(empty.to(device), [stage])[0])
        return [network, network(features)]

    finish = jobs.start("network", train, range(len(splits)), (Network,))
    return lambda: _joined(task, columns, finish())


def _joined(task: Task, columns: NDArray[np.int64], folds: list[list[Any]]) -> Fitted:
    networks, scores = [network for network, _ in folds], np.empty(task.labels.shape, np.float32)
    for held, (_, own) in zip(task.splits(), folds, strict=True):
        scores[held] = own
    joined = Network(
        columns,
        np.hstack([each.first for each in networks]),
        np.hstack([each.first_bias for each in networks]),
        np.vstack([each.second for each in networks]) / np.float32(len(networks)),
        np.mean([each.second_bias for each in networks], axis=0),
    )
    return joined, scores


def _as_network(model: Model) -> Network:
    assert model.scores is not None
    first, second, first_bias, second_bias = (
        p.numpy(force=True) for p in model.scores.parameters()
    )
    return Network(np.arange(len(first)), first, first_bias, second, second_bias)


def _informative(task: Task) -> NDArray[np.int64]:
    """The most frequent features. A choice by the labels would leak them into held-out scores."""
    if not sparse.issparse(task.features) or task.features.shape[1] <= _MOST_FEATURES:
        return np.arange(task.features.shape[1])
    mass = np.bincount(task.features.indices, np.square(task.features.data), task.features.shape[1])
    return np.sort(np.argsort(-mass, kind="stable")[:_MOST_FEATURES])
