import numpy as np
import pytest
import torch

from gspen.training.examples import Rows, Sequences


def numbered(lengths):
    """Each position's feature and label, and each weight, is the number of its sequence."""
    numbers = np.arange(len(lengths))
    owners = np.repeat(numbers, lengths)
    opens = np.diff(owners, prepend=-1) != 0
    return Sequences(owners[:, None], owners, numbers.astype(np.float32), np.array(lengths), opens)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_holds_each_row_once_with_its_own_labels_and_weight(shuffle):
    numbers = np.arange(23)
    rows = Rows(numbers[:, None], numbers[:, None], numbers.astype(np.float32))
    batches = list(rows.batches(5, shuffle=shuffle))
    assert sorted(np.concatenate([batch.indices for batch in batches])) == list(numbers)
    for batch in batches:
        for values in (batch.features[:, 0], batch.labels[:, 0], batch.weights):
            assert values.tolist() == batch.indices.tolist()


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_holds_each_sequence_once_with_little_padding(shuffle):
    lengths = np.random.default_rng(0).integers(0, 60, 500)
    batches = list(numbered(lengths).batches(16, shuffle=shuffle))
    assert sorted(np.concatenate([each.indices for each in batches])) == list(lengths.nonzero()[0])
    for batch in batches:
        owners = np.repeat(batch.indices, lengths[batch.indices]).tolist()
        assert batch.features[:, 0].tolist() == batch.labels[batch.mask].tolist() == owners
        assert batch.weights.tolist() == batch.indices.tolist()
    # Batches drawn at random would be about half padding.
    assert sum(batch.mask.numel() for batch in batches) < 1.35 * lengths.sum()


def test_a_very_long_sequence_is_batched_alone():
    batches = numbered([3, 50_000, 2, 3]).batches(64)
    assert sorted(sorted(batch.indices) for batch in batches) == [[0, 2, 3], [1]]
