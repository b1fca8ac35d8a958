import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gspen.base.preprocessor_choice import fit_preprocessor
from gspen.encoders.statistics import typical_values, without_outliers
from gspen.encoders.tokens.attributes import Attributes
from tests.encoders.tokens.pretrained_helpers import RUNTIME, text_of

stores = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


@stores
@pytest.mark.parametrize("density", [1, 0.05])
def test_clean_columns_have_no_outlier_and_keep_their_means(store, density):
    rng = np.random.default_rng(0)
    draws = [rng.normal(5, 1, 900), rng.lognormal(size=900), rng.poisson(0.5, 900), np.ones(900)]
    X = np.float32(np.column_stack(draws) * (rng.random((900, 4)) < density))
    matrix = store(X)
    assert without_outliers(matrix) is matrix
    np.testing.assert_allclose(typical_values(matrix), X.mean(0), rtol=1e-4)


@stores
def test_a_stand_in_is_moved_by_no_outlier_and_is_no_share_of_one_cell(store):
    X = np.zeros((200, 2), np.float32)
    X[:, 0] = np.linspace(10, 20, 200)
    X[5:9, 0] = 999999999
    X[50:53] = 15, 4321  # One row, and two copies of it.
    np.testing.assert_allclose(typical_values(store(X)), [15, 0], rtol=0.02)


def test_a_gap_in_a_table_is_filled_as_without_the_outlier():
    X = pd.DataFrame({"load": [np.nan, 999999999, *np.linspace(1, 3, 50)]})
    _, features = fit_preprocessor(X, None, None, RUNTIME)
    assert features[0, 0] == pytest.approx(2, abs=0.05)


def test_an_outlier_among_a_tokens_features_does_not_flatten_the_rest():
    text = text_of([[[("size", size)] for size in (999999999, *np.linspace(1, 4, 30))]])
    values = Attributes.fit(text, "", "cpu").transform(text, RUNTIME).matrix.data
    np.testing.assert_allclose(values, [20, *np.linspace(0.25, 1, 30)], rtol=1e-6)
