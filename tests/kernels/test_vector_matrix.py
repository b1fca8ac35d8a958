import itertools

import numba
import numpy as np

from gspen.kernels.vector import LANES
from gspen.kernels.vector_matrix import add_outer_products, max_sum, sum_product


def _both_products(vector, matrix, sums, peaks):
    sum_product(vector, matrix, sums)
    max_sum(vector, matrix, peaks)


def test_products_match_numpy_at_every_width_and_write_no_further():
    products, random = numba.njit(_both_products), np.random.default_rng(0)
    for rows in (1, 2, 5):
        for width in range(LANES, 9 * LANES):
            vector, matrix = (random.normal(size=s).astype("f") for s in (rows, (rows, width)))
            sums, peaks = np.full((2, width + LANES), 7, "f")
            products(vector, matrix, sums[:width], peaks[:width])
            np.testing.assert_allclose(sums[:width], vector @ matrix, atol=1e-5)
            np.testing.assert_array_equal(peaks[:width], (vector[:, None] + matrix).max(0))
            assert (sums[width:] == 7).all()
            assert (peaks[width:] == 7).all()


def test_outer_products_are_added_to_the_total():
    add = numba.njit(lambda left, right, total: add_outer_products(left, right, total))
    random = np.random.default_rng(0)
    for terms, width in itertools.product((0, 1, 9), range(LANES, 10 * LANES, LANES)):
        left, right = (random.normal(size=(terms, size)).astype("f") for size in (6, width))
        total = np.ones((6, width))
        add(left, right, total)
        np.testing.assert_allclose(total, 1 + left.T @ right, atol=1e-5)
