import numpy as np
import pytest
import torch
from torch.nn import functional

from gspen.kernels.softmax import cross_entropy


@pytest.mark.parametrize("count", [0, 1, 37])
def test_the_loss_and_its_gradient_are_torch_s(count):
    random = np.random.default_rng(0)
    logits = random.normal(size=(5, count), scale=40).astype(np.float32)
    chosen, weights = random.integers(5, size=count), random.random(count, np.float32)
    tracked = torch.tensor(logits.T, requires_grad=True)
    losses = functional.cross_entropy(tracked, torch.tensor(chosen), reduction="none")
    (expected := losses @ torch.tensor(weights)).backward()
    assert cross_entropy(logits, chosen, weights) == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(logits.T, tracked.grad, atol=1e-6)
