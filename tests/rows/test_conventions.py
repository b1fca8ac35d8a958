"""scikit-learn's own checks, on the default classifier."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from gspen import MultiLabelClassifier

CODED = "its two classes are 1 and 2, where a label is 0 or 1; it runs below, recoded"
ONE_TARGET = "it needs a single target, with a column of probabilities per class"
RESAMPLED = "folds are drawn over the rows, so repeats and weights agree only in distribution"
CANNOT_APPLY = {
    "check_classifier_data_not_an_array": CODED,
    "check_estimators_dtypes": CODED,
    "check_fit2d_1feature": CODED,
    "check_sample_weights_not_an_array": CODED,
    "check_sample_weights_not_overwritten": CODED,
    "check_sample_weights_pandas_series": CODED,
    "check_sample_weights_shape": CODED,
    "check_classifiers_classes": ONE_TARGET,
    "check_classifiers_train": ONE_TARGET,
    "check_estimator_sparse_array": ONE_TARGET,
    "check_estimator_sparse_matrix": ONE_TARGET,
    "check_sample_weight_equivalence_on_dense_data": RESAMPLED,
    "check_sample_weight_equivalence_on_sparse_data": RESAMPLED,
}


class Recoded(MultiLabelClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, np.asarray(y) > 1, sample_weight)


@parametrize_with_checks(
    [MultiLabelClassifier(random_state=0)], expected_failed_checks=lambda _: CANNOT_APPLY
)
def test_scikit_learn_s_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [name for name, why in CANNOT_APPLY.items() if why == CODED])
def test_a_check_that_codes_its_classes_otherwise_passes_once_they_are_recoded(name):
    checks = estimator_checks_generator(Recoded(random_state=0))
    estimator, check = next(pair for pair in checks if pair[1].func.__name__ == name)
    check(estimator)
