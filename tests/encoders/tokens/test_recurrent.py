import numpy as np
import pytest
import torch

from gspen.encoders.tokens.base import NetworkSettings
from gspen.encoders.tokens.recurrent import Bilstm, variational_dropout


@pytest.mark.parametrize("lengths", [[1], [3, 1, 4, 4], [2] * 20 + [90, 7, 30]])
def test_scores_and_gradients_are_those_of_torchs_bilstm_on_each_sentence(lengths):
    ours = Bilstm(4, NetworkSettings(3, 5, 0, 0))
    peer = torch.nn.LSTM(4, 5, bidirectional=True)
    leftward = {f"{name}_reverse": weight for name, weight in ours.leftward.state_dict().items()}
    peer.load_state_dict(ours.rightward.state_dict() | leftward)
    vectors = torch.randn(sum(lengths), 4, requires_grad=True)
    expected = ours.output(torch.cat([peer(part)[0] for part in vectors.split(lengths)]))
    actual = ours(vectors, np.array(lengths))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(scores.square().sum(), vectors) for scores in (actual, expected))
    )


def test_variational_dropout_has_one_mask_for_each_sentence_and_none_in_prediction():
    torch.manual_seed(0)
    vectors, lengths, dropout = torch.ones(5, 200), np.array([3, 2]), torch.nn.Dropout(0.5)
    first, second = variational_dropout(vectors, lengths, dropout).split([3, 2])
    assert (first == first[0]).all()
    assert (second == second[0]).all()
    assert not torch.equal(first[0], second[0])
    assert first.unique().tolist() == [0, 2]
    assert torch.equal(variational_dropout(vectors, lengths, dropout.eval()), vectors)
