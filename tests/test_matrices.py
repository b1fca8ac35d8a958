import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

from gspen import matrices

STORES = [np.asarray, sparse.csr_array]


def draw(seed, *shape):
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) * (random.random(shape) < 0.2)).astype(np.float32)


@pytest.mark.parametrize("first", STORES)
@pytest.mark.parametrize("second", STORES)
def test_a_product_is_dense_and_right_however_its_factors_are_stored(first, second):
    left, right = draw(0, 20, 7), draw(1, 7, 9)
    found = matrices.product(first(left), second(right))
    assert (type(found), found.dtype) == (np.ndarray, np.float32)
    np.testing.assert_allclose(found, left @ right, atol=1e-6)


def test_sparse_factors_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="cannot multiply"):
        matrices.product(sparse.csr_array(draw(0, 2, 7)), sparse.csr_array(draw(0, 5, 2)))


def test_unit_rows_have_length_one_and_an_empty_row_stays_empty():
    rows, idf = draw(0, 20, 7), np.arange(1, 8, dtype=np.float32)
    np.testing.assert_allclose(matrices.unit_rows(rows), normalize(rows), atol=1e-6)
    found = matrices.unit_rows(sparse.csr_array(rows), idf).toarray()
    np.testing.assert_allclose(found, normalize(rows * idf), atol=1e-6)


@pytest.mark.parametrize("width", [0, 1, 28, 64, 75])
def test_a_sparse_matrix_times_a_dense_one_of_any_width_and_layout(width):
    left, right = draw(0, 20, 7), draw(1, width, 7).T
    found = matrices.product(sparse.csr_array(left), right)
    np.testing.assert_allclose(found, left @ right, atol=1e-6)


def test_a_lookup_stands_for_the_columns_that_it_picks():
    left, right, rows = draw(0, 20, 7), draw(1, 3, 9), np.array([-1, 2, -1, -1, 0, 1, -1])
    found = matrices.product_by_lookup(sparse.csr_array(left), rows, right)
    np.testing.assert_allclose(found, left[:, [4, 5, 1]] @ right, atol=1e-6)
