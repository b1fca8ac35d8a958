import numpy as np
import pytest

from gspen.errors import InputError
from gspen.sequence.metrics import sequence_metrics


@pytest.mark.parametrize(
    ("weights", "accuracy", "exact_match"), [(None, 3 / 4, 1 / 2), ([1, 9, 3, 9], 7 / 8, 3 / 4)]
)
def test_sequence_metrics_skip_unknown_tags_and_empty_sequences(weights, accuracy, exact_match):
    right, known = np.array([[1, 0, 1, 0, 1, 0], [1, 1, 1, 0, 1, 0]], bool)
    metrics = sequence_metrics(right, known, np.array([2, 0, 3, 1]), weights)
    assert metrics == pytest.approx({"accuracy": accuracy, "exact_match": exact_match})


def test_sequences_without_a_known_tag_cannot_be_scored():
    with pytest.raises(InputError, match="no true tag is known"):
        sequence_metrics(np.ones(2, bool), np.zeros(2, bool), np.array([2]))
