from functools import partial

import pytest
import torch
from torch import nn

from gspen.training.update_rules import adam_step, sgd_step, sparse_step


def descend(step, peer_class, gradients):
    """Return where the step and torch's own optimiser take the same table."""
    ours, theirs = (nn.Parameter(torch.ones_like(gradients[0].to_dense())) for _ in range(2))
    moments, peer = {}, peer_class([theirs], lr=0.01, weight_decay=0.1)
    for number, gradient in enumerate(gradients, 1):
        ours.grad, theirs.grad = gradient.clone(), gradient.to_dense()
        with torch.no_grad():
            if step is sparse_step:
                step(ours, moments, 0.01, 0.1, number)
            else:
                step([ours], [moments], 0.01, 0.1)
        peer.step()
    return ours, theirs


@pytest.mark.parametrize(
    ("step", "peer_class"),
    [(adam_step, torch.optim.AdamW), (sgd_step, partial(torch.optim.SGD, momentum=0.9))],
)
def test_dense_steps_are_those_of_torch(step, peer_class):
    gradients = torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(*descend(step, peer_class, gradients))


def test_sparse_steps_are_nearly_those_of_adamw_without_momentum():
    generator = torch.Generator().manual_seed(0)
    is_read = torch.rand(160, 4, 1, generator=generator) < torch.tensor([[0], [0.05], [0.3], [1]])
    dense = torch.randn(160, 4, 9, generator=generator) * is_read
    peer_class = partial(torch.optim.AdamW, betas=(0.0, 0.999))
    ours, theirs = descend(sparse_step, peer_class, [step.to_sparse(1) for step in dense])
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)
