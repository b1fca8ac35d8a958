import numpy as np
import pytest
import torch

from gspen.encoders.tokens.mentions import mentions
from gspen.encoders.tokens.spelling import Spelling
from gspen.energies.documents import Agreement
from gspen.energies.gradient import linearise
from gspen.kernels.agreement import NUM_RELATIONS
from gspen.kernels.hashing import find, first_alike, index
from gspen.regions import View


def problem(states, rank):
    torch.manual_seed(0)
    energy, rng = Agreement(states, hidden=rank).double(), np.random.default_rng(0)
    for parameter in energy.parameters():
        torch.nn.init.normal_(parameter)
    keys = rng.integers(3, size=(2, 7, NUM_RELATIONS))
    firsts = (keys[:, :, None] == keys[:, None]).argmax(2)
    context = torch.tensor(np.concatenate([firsts, rng.integers(8, size=(2, 7, 1))], 2))
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    beliefs = torch.randn(2, 7, states).double().softmax(2) * mask[..., None]
    return energy, beliefs, View(beliefs, None, mask, context * mask[..., None])


def by_pairs(energy, beliefs, scores):
    tables, values = energy.shared + 0.3 * energy.by_class, []
    for p, context, mask in zip(beliefs, scores.context, scores.mask, strict=True):
        u, v = torch.einsum("ik,ikrsd->sird", p, tables[context[:, -1]])
        total = 0
        for i in range(int(mask.sum())):
            for r in range(NUM_RELATIONS):
                group = [
                    j for j in range(int(mask.sum())) if j != i and context[j, r] == context[i, r]
                ]
                if group:
                    weight = energy.log_weights[len(group).bit_length() - 1, r].exp()
                    total = total + weight * u[i, r] @ v[group, r].mean(0)
        values.append(total)
    return torch.stack(values)


@pytest.mark.parametrize(("states", "rank"), [(3, 8), (17, 16), (5, 3)])  # 3 takes plain torch.
def test_sums_over_groups_give_what_the_sum_over_pairs_does(states, rank):
    energy, beliefs, scores = problem(states, rank)
    expected = by_pairs(energy, beliefs.requires_grad_(), scores)
    (slope,) = torch.autograd.grad(expected.sum(), beliefs, create_graph=True)
    value, gradient = linearise(energy, scores)(View(beliefs, None, scores.mask))
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(gradient.unary, slope)

    inputs, seed = [beliefs, *energy.parameters()], torch.randn_like(slope)
    actual, wanted = (torch.autograd.grad(x, inputs, seed) for x in (gradient.unary, slope))
    torch.testing.assert_close(actual[0][scores.mask], wanted[0][scores.mask])
    torch.testing.assert_close(actual[1:], wanted[1:])


def test_tokens_are_related_by_word_neighbour_outline_and_case():
    tokens = ["New", "York", "won", "NEW", "YORK", "york", "Old", "York", "lost"]
    opens = np.isin(np.arange(9), [0, 3, 5, 6])
    keys = mentions(Spelling.of(tokens), opens).T.copy()
    assert [first_alike(row, np.array([9])).tolist() for row in keys[:NUM_RELATIONS]] == [
        [0, 1, 2, 0, 1, 1, 6, 1, 8],
        [0, 1, 2, 0, 1, 5, 6, 7, 8],
        [0, 1, 2, 0, 4, 4, 6, 7, 8],
        [0, 1, 2, 3, 4, 5, 0, 1, 2],
        [0, 0, 2, 3, 3, 2, 0, 0, 2],
    ]


def test_the_hash_tables_agree_with_pythons():
    keys = np.random.default_rng(0).integers(40, size=300).astype(np.uint64) << np.uint64(50)
    runs = np.split(keys, [1, 1, 120])
    expected = [run.tolist().index(key) for run in runs for key in run.tolist()]
    assert first_alike(keys, np.array(list(map(len, runs)))).tolist() == expected
    known = np.unique(keys[:20])
    places = {key: place for place, key in enumerate(known.tolist())}
    assert find(index(known), known, keys).tolist() == [places.get(k, -1) for k in keys.tolist()]
