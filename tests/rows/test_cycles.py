"""The classifier on a graph with cycles."""

import numpy as np
import pytest

import gspen
from gspen import Graph, MultiLabelClassifier
from tests.toys import clear_signs, recipe


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "struct", "recipe": recipe(), "metric": "exact_match"},
        {"recipe": recipe()},
        {"recipe": recipe(edges={"entropy": "bethe"}, energy={"entropy": "bethe", "sweeps": 5})},
    ],
    ids=["struct", "tree", "bethe"],
)
def test_a_cyclic_graph_is_fitted_saved_and_loaded(settings, tmp_path):
    (X, y), graph = clear_signs(), Graph.complete(3)
    fitted = MultiLabelClassifier(graph=graph, random_state=0, **settings).fit(X, y)
    fitted.save(tmp_path / "model.gspen")
    loaded = gspen.load(tmp_path / "model.gspen")
    fresh, truth = clear_signs(seed=1)
    assert loaded.graph_ == fitted.graph_ == graph
    assert np.array_equal(loaded.predict_proba(fresh), fitted.predict_proba(fresh))
    assert (loaded.predict(fresh) == truth).mean() > 0.9
