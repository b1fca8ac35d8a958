from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional

from gspen.errors import DivergenceError
from gspen.regions import UNKNOWN
from gspen.runtime import Runtime
from gspen.runtime.checkpoints import CheckpointStore
from gspen.stacking import network, sparse_network
from gspen.stacking.folds import FoldedData
from gspen.stacking.recipe import BLEND
from gspen.training.examples import RowExamples

ROWS = np.arange(50)
STAGE = replace(BLEND, hidden=(70,), batch_size=50, epochs=6, learning_rate=0.01)


def draw(num_labels=5):
    random = np.random.default_rng(0)
    X = sparse.random_array((50, 30), density=0.1, rng=random, dtype=np.float32, format="csr")
    labels = random.choice(np.int8([0, 1, UNKNOWN]), (50, num_labels))
    return RowExamples(labels, random.uniform(0.5, 2, 50).astype(np.float32), X)


def train(examples, stage, losses, runtime=None):
    """Return the result, and the parameters of each epoch, which has the next of `losses`."""
    seen, losses = [], iter(losses)

    def validation_loss(parameters):
        seen.append(parameters)
        return next(losses)

    bias = np.full(examples.labels.shape[1], -1, np.float32)
    arguments = examples, ROWS, stage, bias, validation_loss, 0, runtime or Runtime()
    return sparse_network.train(*arguments), seen


def initial(examples):
    return train(examples, replace(STAGE, learning_rate=1e-30), [0] * 6)[0]


@pytest.mark.parametrize("num_labels", [1, 70])
def test_without_dropout_the_steps_are_those_of_autograd_and_torch_s_adamw(num_labels):
    examples = draw(num_labels)
    stage = replace(STAGE, dropout=0, input_dropout=0, averaging=0, weight_decay=0.5)
    found, _ = train(examples, stage, range(6, 0, -1))

    expected = first, first_bias, second, second_bias = [
        torch.tensor(values, requires_grad=True) for values in initial(examples)
    ]
    X, y = torch.tensor(examples.features.toarray()), torch.tensor(examples.labels)
    weights = (y != UNKNOWN) * torch.tensor(examples.weights)[:, None]
    optimizer = torch.optim.AdamW(expected, 0.01, weight_decay=0.5)
    for _ in range(6):
        optimizer.zero_grad()
        log_odds = (X @ first + first_bias).relu() @ second + second_bias
        losses = functional.binary_cross_entropy_with_logits(
            log_odds, (y == 1).float(), weights, reduction="none"
        )
        losses.sum(1).mean().backward()
        optimizer.step()
    for values, tensor in zip(found, expected, strict=True):
        np.testing.assert_allclose(values, tensor.detach(), atol=2e-4)


@pytest.mark.parametrize(("input_dropout", "dropout"), [(0.2, 0.0), (0.0, 0.7), (0.2, 0.7)])
def test_dropout_keeps_its_share_and_the_mean(input_dropout, dropout):
    # Each row has a feature of its own, and every hidden unit is alive and has a slope of 1/2.
    count, units = 4000, 64
    X = sparse.eye_array(count, dtype=np.float32, format="csr")
    examples = (X.indptr, X.indices, X.data), np.zeros((count, 1), np.int8), X.data
    layers = np.full((count + 1, units), 1e-9, "f"), np.zeros((units + 1, 64), "f")
    layers[1][:-1, 0] = 1
    gradients = tuple(map(np.zeros_like, layers))
    sparse_network.perceptron.add_gradient(
        examples, np.arange(count), (input_dropout, dropout), np.uint64(5), layers, gradients
    )
    slopes = gradients[0][:-1]
    assert (slopes != 0).mean() == pytest.approx((1 - input_dropout) * (1 - dropout), rel=0.03)
    assert slopes.mean() == pytest.approx(0.5, rel=0.03)


def test_training_ends_with_its_patience_and_keeps_its_best_epoch():
    found, seen = train(draw(), replace(STAGE, patience=2), [3, 1, 2, 1, 0, 0])
    assert len(seen) == 4
    np.testing.assert_array_equal(found.hidden_weights, seen[1].hidden_weights)


def test_divergence_keeps_the_best_epoch_or_is_an_error():
    with pytest.warns(UserWarning, match="diverged.*in epoch 2"):
        train(draw(), STAGE, [2, 1, np.nan])
    with pytest.raises(DivergenceError, match="lower its learning_rate"):
        fit(replace(STAGE, learning_rate=1e38))


def test_an_interrupted_fold_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(CheckpointStore, "is_due", True)
    runtime = Runtime(checkpoints=CheckpointStore(tmp_path))
    with pytest.raises(StopIteration):
        train(draw(), STAGE, [6, 5, 4], runtime)
    resumed, seen = train(draw(), STAGE, [3, 2, 1], runtime)
    assert len(seen) == 3
    np.testing.assert_equal(resumed, train(draw(), STAGE, range(6, 0, -1))[0])


def fit(stage):
    examples = draw()
    data = FoldedData(examples.features, examples.labels, examples.weights, ROWS % 5, ROWS, 0)
    return network.submit(data, Runtime(), stage)().out_of_fold


def test_folds_on_several_threads_give_what_one_thread_does(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = fit(STAGE)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    np.testing.assert_array_equal(fit(STAGE), expected)


@pytest.mark.parametrize(
    "change", [{"optimizer": "sgd"}, {"schedule": "linear"}, {"ridge": 9.0}, {"clip": 1e-9}]
)
def test_what_the_kernels_lack_is_left_to_torch(change):
    assert sparse_network.can_train(draw(), STAGE, Runtime())
    assert not sparse_network.can_train(draw(), replace(STAGE, **change), Runtime())
