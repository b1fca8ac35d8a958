from contextlib import suppress

import pytest
import scipy.linalg  # noqa: F401 (it loads SciPy's OpenBLAS)
from threadpoolctl import ThreadpoolController

from gspen.runtime.blas import one_blas_thread


@pytest.fixture
def counts():
    """Gives OpenBLAS two threads, and returns a function that reads how many it has."""
    libraries = ThreadpoolController().select(threading_layer="pthreads")
    if not libraries.info():
        pytest.skip("no BLAS here has threads of its own")
    with libraries.limit(limits=2):
        yield lambda: {library["num_threads"] for library in libraries.info()}


def test_the_threads_come_back_after_an_error(counts):
    with suppress(KeyboardInterrupt), one_blas_thread():
        assert counts() == {1}
        raise KeyboardInterrupt
    assert counts() == {2}


def test_the_threads_come_back_after_blocks_that_overlap(counts):
    first, second = one_blas_thread(), one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert counts() == {2}
