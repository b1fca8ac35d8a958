"""scikit-learn's scorers, which guess the kind of target from `classes_`."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline

from gspen import MultiLabelClassifier
from tests.toys import recipe, signs

SCORES = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "neg_log_loss": lambda y, p: -metrics.log_loss(y, p),
}


@pytest.mark.filterwarnings("ignore:.*do not sum to one")
@pytest.mark.parametrize("count", [1, 2, 3])
def test_scorers_and_cross_val_predict_get_every_label_s_probability(count):
    X, y = signs()
    y, folds = y[:, :count], KFold(2)
    classifier = MultiLabelClassifier(model="unary", recipe=recipe(), random_state=0)
    options = {"scoring": list(SCORES), "error_score": "raise", "return_estimator": True}
    found = cross_validate(make_pipeline(classifier), X, y, cv=folds, **options)
    predicted = cross_val_predict(classifier, X, y, cv=folds, method="predict_proba")
    for fold, (_, test) in enumerate(folds.split(X)):
        fitted = found["estimator"][fold]
        assert fitted.classes_.tolist() == list(range(count))
        probabilities = fitted.predict_proba(X[test])
        np.testing.assert_array_equal(predicted[test], probabilities)
        for name, score in SCORES.items():
            assert found[f"test_{name}"][fold] == pytest.approx(score(y[test], probabilities))
