import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from gspen.base.params import FitCache, FitData
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams
from gspen.runtime import Runtime
from tests.toys import recipe, twins


@pytest.mark.parametrize(
    "settings", [{"recipe": recipe()}, {"base": LogisticRegression()}], ids=["features", "stack"]
)
def test_a_fit_that_shares_the_stages_of_one_without_edges_equals_a_fit_alone(settings):
    X, y = twins()

    def fit(model, cache):
        params = LabelSetParams(model=model, random_state=0, **settings)
        return fit_pipeline(params, FitData(X, y), Runtime(), cache=cache)

    cache = FitCache()
    for model in ("unary", "struct"):
        shared, alone = fit(model, cache), fit(model, None)
        assert shared.model.active_graph == alone.model.active_graph
        assert shared.history == alone.history
        np.testing.assert_array_equal(shared.predict_proba(X), alone.predict_proba(X))
