import numpy as np
import pytest
import torch

from gspen.sequence.examples import SequenceExamples
from gspen.training.examples import RowExamples


def numbered(lengths):
    """Each position's feature and label, and each weight, is the number of its sequence."""
    numbers = np.arange(len(lengths))
    owners = np.repeat(numbers, lengths)
    starts, weights = np.diff(owners, prepend=-1) != 0, numbers.astype(np.float32)
    return SequenceExamples(owners, weights, owners[:, None], np.array(lengths), starts)


def epoch(examples, size, shuffle=False):
    return list(map(examples.batch, examples.batch_indices(size, shuffle=shuffle)))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_holds_each_row_once_with_its_own_labels_and_weight(shuffle):
    numbers = np.arange(23)
    rows = RowExamples(numbers[:, None], numbers.astype(np.float32), numbers[:, None])
    batches = epoch(rows, 5, shuffle)
    assert sorted(np.concatenate([batch.indices for batch in batches])) == list(numbers)
    for batch in batches:
        examples = batch.examples
        for values in (examples.features[:, 0], examples.labels[:, 0], examples.weights):
            assert values.tolist() == batch.indices.tolist()


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_holds_each_sequence_once_with_little_padding(shuffle):
    lengths = np.random.default_rng(0).integers(0, 60, 500)
    batches = epoch(numbered(lengths), 16, shuffle)
    assert sorted(np.concatenate([each.indices for each in batches])) == list(lengths.nonzero()[0])
    for batch in batches:
        owners = np.repeat(batch.indices, lengths[batch.indices]).tolist()
        assert batch.examples.features[:, 0].tolist() == batch.examples.labels.tolist() == owners
        assert batch.examples.weights.tolist() == batch.indices.tolist()
    # Batches drawn at random would be about half padding.
    padded = sum(len(batch.indices) * batch.examples.lengths.max() for batch in batches)
    assert padded < 1.35 * lengths.sum()


def test_a_very_long_sequence_is_batched_alone():
    batches = epoch(numbered([3, 50_000, 2, 3]), 64)
    assert sorted(sorted(batch.indices) for batch in batches) == [[0, 2, 3], [1]]
