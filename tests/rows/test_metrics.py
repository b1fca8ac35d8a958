import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, hamming_loss

from gspen.errors import InputError
from gspen.rows.metrics import METRICS, label_set_metrics, label_set_score

NAN = np.nan


def label_sets(seed):
    """Sparse enough that some rows, and the last column, are empty on both sides."""
    truth, predicted = (np.random.default_rng(seed).random((2, 60, 7)) < 0.2).astype(int)
    truth[:, -1] = predicted[:, -1] = 0
    return truth, predicted


@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_scikit_learn(seed):
    truth, predicted = label_sets(seed)
    assert label_set_metrics(truth, predicted) == pytest.approx(
        {
            "f1": f1_score(truth, predicted, average="samples", zero_division=1),
            "micro_f1": f1_score(truth, predicted, average="micro"),
            "macro_f1": f1_score(truth, predicted, average="macro", zero_division=1),
            "exact_match": accuracy_score(truth, predicted),
            "hamming_loss": hamming_loss(truth, predicted),
            "wrong_labels": 7 * hamming_loss(truth, predicted),
        }
    )


@pytest.mark.parametrize("weights", [None, np.arange(60) % 4])
def test_scores_agree_with_scikit_learn_and_negate_the_loss(weights):
    sets = label_sets(0)
    assert {m: label_set_score(m, *sets, weights) for m in METRICS} == pytest.approx(
        {
            "f1": f1_score(*sets, average="samples", zero_division=1, sample_weight=weights),
            "macro_f1": f1_score(*sets, average="macro", zero_division=1, sample_weight=weights),
            "micro_f1": f1_score(*sets, average="micro", zero_division=1, sample_weight=weights),
            "exact_match": accuracy_score(*sets, sample_weight=weights),
            "hamming_loss": -hamming_loss(*sets, sample_weight=weights),
        }
    )


def test_unknown_labels_and_wholly_unknown_rows_and_columns_are_skipped():
    truth = [[1, NAN, 0, NAN], [NAN, NAN, NAN, NAN], [1, 1, 0, NAN]]
    predicted = [[1, 1, 0, 1], [1, 0, 1, 0], [1, 0, 1, 1]]
    assert label_set_metrics(truth, predicted) == pytest.approx(
        {
            "f1": (1 + 1 / 2) / 2,
            "micro_f1": 4 / 6,
            "macro_f1": 1 / 3,
            "exact_match": 1 / 2,
            "hamming_loss": 2 / 5,
            "wrong_labels": 1,
        }
    )
    assert label_set_score("f1", truth, predicted, [1, 9, 3]) == pytest.approx(2.5 / 4)
    assert label_set_score("hamming_loss", truth, predicted, [1, 9, 3]) == pytest.approx(-6 / 11)


def test_empty_against_empty_is_perfect():
    metrics = label_set_metrics([[0, 0]], [[0, 0]])
    assert metrics["f1"] == metrics["micro_f1"] == metrics["macro_f1"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("f1", [[NAN]], [[1]]), "no true label is known"),
        (("f1", [[1, 0]], [[1]]), r"got \(1, 2\) and \(1, 1\)"),
        (("f1", [[2]], [[1]]), "true labels must be"),
        (("f1", [[1]], [[0.7]]), "predicted labels must be"),
        (("f1", [[1]], [[1]], [1, 1]), "weights must be 1 finite"),
        (("f1", [[1]], [[1]], [-1]), "at least 0"),
        (("f1", [[1], [NAN]], [[1], [1]], [0, 1]), "has weight 0"),
        (("auc", [[1]], [[1]]), "metric must be one of"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        label_set_score(*arguments)
