import numba
import numpy as np
import pytest

from gspen.kernels.blocks import add_lanes, pack, transpose, unpack
from gspen.kernels.elementary import exp, log
from gspen.kernels.vector import LANES, load_first, store_first

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SIZES = [1, LANES - 1, LANES, LANES + 1, 2 * LANES + 3]


def _exp_and_log(values, powers, logarithms):
    for start in range(0, len(values), LANES):
        count = len(values) - start
        vector = load_first(values, start, count)
        store_first(powers, start, count, exp(vector))
        store_first(logarithms, start, count, log(vector))


@pytest.fixture(scope="module")
def elementary():
    # Not cached on disk: Numba would not notice a change to the functions under test.
    compiled = numba.njit(_exp_and_log)

    def apply(values):
        out = np.full((2, len(values) + LANES), 7, values.dtype)
        compiled(values, *out)
        assert (out[:, len(values) :] == 7).all()
        return out[:, : len(values)]

    return apply


@pytest.mark.parametrize(
    ("dtype", "low", "high", "tol"),
    [(np.float32, -5, 5, 4e-7), (np.float32, -85, 87, 1.6e-6), (np.float64, -700, 700, 5e-16)],
)
def test_exp_is_accurate(elementary, dtype, low, high, tol):
    values = np.linspace(low, high, 200_001).astype(dtype)
    np.testing.assert_allclose(elementary(values)[0], np.exp(values.astype(float)), rtol=tol)


@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 3e-7), (np.float64, 5e-16)])
def test_log_is_accurate_even_near_one(elementary, dtype, tol):
    values = np.r_[np.geomspace(1e-37, 1e38, 100_001), np.linspace(0.5, 2, 100_000)].astype(dtype)
    np.testing.assert_allclose(elementary(values)[1], np.log(values.astype(float)), rtol=tol)


@both_types
def test_special_values_are_exact(elementary, dtype):
    powers, logarithms = elementary(np.array([0, -np.inf, np.nan, -1e3, -1e30, 1], dtype))
    assert powers[:5].tolist() == [1, 0, 0, 0, 0]
    assert logarithms[5] == 0


@both_types
@pytest.mark.parametrize("rows", SIZES)
def test_transpose_fills_its_corner_and_nothing_else(dtype, rows):
    for columns in SIZES:
        source = np.arange(rows * columns, dtype=dtype).reshape(rows, columns)
        target = np.full((columns + 1, rows + 2), -1, dtype)
        transpose(source, target)
        np.testing.assert_array_equal(
            target, np.pad(source.T, [(0, 1), (0, 2)], constant_values=-1)
        )


@both_types
@pytest.mark.parametrize("rows", SIZES)
def test_blocks_hold_an_example_per_lane(dtype, rows):
    for columns in SIZES:
        batch = np.arange(rows * columns, dtype=dtype).reshape(rows, columns)
        block, restored = np.empty((columns, LANES), dtype), np.zeros_like(batch)
        total = np.zeros(columns, dtype)
        for start in range(0, rows, LANES):
            pack(batch, start, block)
            examples = np.minimum(start + np.arange(LANES), rows - 1)
            np.testing.assert_array_equal(block.T, batch[examples])
            unpack(block, start, rows, restored)
            add_lanes(block, rows - start, total)
        np.testing.assert_array_equal(restored, batch)
        np.testing.assert_array_equal(total, batch.sum(0))
