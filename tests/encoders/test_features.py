import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from gspen.encoders.features import Perceptron, Scaler, SparseRows
from tests.toys import signs, words


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def identity(size, **options):
    network = Perceptron([size, size], **options)
    network.weights[0].data = torch.eye(size)
    return network.requires_grad_(False)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_dense_data_is_standardised_however_it_is_stored(store):
    X = signs()[0] * np.float32([1, 10, 1e-3, 1e4, 1]) + np.float32([0, 500, 0, 0, -7])
    scaled = Scaler.fit(store(X), "auto")(store(X))
    np.testing.assert_allclose(scaled, StandardScaler().fit_transform(X), atol=1e-4)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_sparse_data_keeps_its_zeros_however_it_is_stored(store):
    X = words()[0] * np.linspace(-9, 20, 60, dtype=np.float32)
    rows = Scaler.fit(store(X), "auto")(store(X))
    assert isinstance(rows, SparseRows)
    np.testing.assert_allclose(
        identity(60)(rows), X / 2 ** np.ceil(np.log2(np.abs(X).max(0))), atol=1e-6
    )


@pytest.mark.parametrize("data", [signs, words])
def test_a_feature_that_never_varied_is_ignored_later(data):
    X = data()[0]
    X[:, 0] = 0
    scaler = Scaler.fit(X, "auto")
    X[:, 0] = 1e6
    assert not identity(X.shape[1])(scaler(X))[:, 0].any()


def test_the_largest_finite_features_stay_finite():
    X = np.float32([[3e38], [3e38], [3e38], [-3e38]])
    np.testing.assert_allclose(Scaler.fit(X, "auto")(X)[:, 0], np.r_[1, 1, 1, -3] / 3**0.5, 1e-5)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scaling", ["auto", "standard"])
@pytest.mark.parametrize("density", [1, 0.3, 0.05])
@pytest.mark.parametrize("outlier", [999999999, -3e38])
def test_an_outlier_does_not_flatten_its_column(store, scaling, density, outlier):
    rng = np.random.default_rng(0)
    X = np.float32(rng.uniform(0.6, 1, (400, 3)) * (rng.random((400, 3)) < density))
    spoiled = X.copy()
    spoiled[0, 1] = outlier
    clean, scaled = (identity(3)(Scaler.fit(store(x), scaling)(store(x))) for x in (X, spoiled))
    np.testing.assert_allclose(scaled[1:], clean[1:], atol=0.15)
    assert scaled.abs().max() <= 20


def test_scaling_can_be_switched_off():
    X = signs()[0] + 3
    np.testing.assert_array_equal(Scaler.fit(X, "none")(X), X)


@pytest.mark.parametrize("scale", [1, 0])
def test_sparse_and_dense_inputs_give_the_network_written_out(scale):
    X, network = scale * words(20)[0], Perceptron([60, 7, 3], dropout=0.5, flip=0.2).eval()
    first, second = (weight.detach().numpy() for weight in network.weights)
    for is_sparse in (True, False):
        scores = network(Scaler(60, is_sparse=is_sparse)(X)).detach()
        np.testing.assert_allclose(scores, (X @ first).clip(min=0) @ second, atol=1e-6)


def test_dropout_removes_its_share_and_keeps_the_mean():
    kept = identity(50, input_dropout=0.3)(torch.ones(400, 50))
    assert (kept == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_flips_touch_only_zeros_and_ones(is_sparse):
    X = np.tile(np.float32([0, 1, 7]), (4000, 1))
    changed = identity(3, flip=0.25)(Scaler(3, is_sparse=is_sparse)(X))
    np.testing.assert_allclose(changed.mean(0), [0.25, 0.75, 7], atol=0.02)


def test_a_silent_network_starts_at_zero():
    assert not Perceptron([4, 6, 2], zero_output=True)(torch.randn(5, 4)).any()
