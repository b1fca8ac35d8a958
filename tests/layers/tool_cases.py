"""Models and batches for the tests under torch's tools."""

import math

import torch
from torch import nn

from gspen import CRF
from tests.problems import assert_close, gradients, noise_like, randomised

BIOES = ["O", "B-X", "I-X", "E-X", "S-X"]
BATCH, LENGTH = torch.export.Dim("batch"), torch.export.Dim("length")


def layer(batch_first=True, **options):
    return randomised(CRF(5, batch_first, tag_names=BIOES, scheme="BIOES", **options), 1.0)


def batch(size=3, length=4, batch_first=True, seed=0):
    """Emissions, tags and a mask with gaps. The last row is empty, and masked scores are NaN."""
    random = torch.Generator().manual_seed(seed)
    emissions = torch.randn(size, length, 5, generator=random).double()
    emissions[:, ::3, 2] = -math.inf
    tags = 4 * torch.randint(2, (size, length), generator=random)  # O or S-X
    mask = torch.rand(size, length, generator=random) < 0.7
    mask[0, 0], mask[1:][-1:] = True, False
    emissions[~mask], tags[~mask] = math.nan, -100
    return tuple(x if batch_first else x.transpose(0, 1) for x in (emissions, tags, mask))


def partly_unknown(tags):
    return tags.where(torch.arange(tags.shape[1]) % 2 == 0, -100)


class Calls(nn.Module):
    """A model whose forward pass is `function(crf, *inputs)`."""

    def __init__(self, crf, function):
        super().__init__()
        self.crf, self.function = crf, function
        self.eval()

    def forward(self, emissions, tags, mask):
        return self.function(self.crf, emissions, tags, mask)


def every_call(crf, emissions, tags, mask):
    """Every output that is a tensor, with every kind of argument."""
    known = partly_unknown(tags)
    sets = (tags[..., None] == torch.arange(5)) | (torch.arange(5) < 2)
    weights = emissions.nan_to_num(0, 0, 0).square().sum((int(crf.batch_first), 2))
    costs = crf.end_transitions.exp()
    return (
        crf(emissions, tags, mask),
        crf(emissions, known, mask.long(), "none", weights=weights),
        crf(emissions, sets, mask.float(), "mean", weights=weights),
        crf(emissions, tags, mask.byte(), "token_mean", costs=costs),
        crf.marginals(emissions, mask, known=known),
        crf.best_tags(emissions, mask),
        crf.best_tags(emissions.nan_to_num(0, 0, -9), known=sets),
    )


def weighted_total(outputs):
    return sum((x * noise_like(x)).sum() for x in outputs if x.is_floating_point())


def assert_same_with_gradients(recorded, model, emissions, *others):
    results = []
    for module in (recorded, model):
        outputs = module(emissions.requires_grad_(), *others)
        parameters = [parameter for _, parameter in sorted(module.named_parameters())]
        results.append((outputs, gradients(weighted_total(outputs), [emissions, *parameters])))
    assert_close(*results)
