import re

import numpy as np
import pycrfsuite
import pytest
import torch
from scipy import sparse

from gspen.encoders.tokens import bags
from gspen.encoders.tokens.attributes import flatten_features
from gspen.encoders.tokens.base import Lengths, NetworkSettings, TokenizedText
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.spelling import Spelling
from gspen.kernels.draws import drop_out, sample_rows
from gspen.kernels.sparse_rows import take
from gspen.runtime import Runtime

WORDS = [
    "Paris",
    "paris",
    "PARIS",
    "Pa",
    "",
    "1996-08",
    "2001-12",
    "İz",
    "Louis",
    "a\ud800",
    "東京",
]


def features(word):
    exact = re.sub(r"\d", "0", word)
    lower = exact.lower()
    shape = "".join("X" if c.isupper() else "x" if c.islower() else c for c in exact)
    runs = [re.sub(r"(.)\1{4,}", r"\1" * 4, shape), re.sub(r"(.)\1+", r"\1", shape)]
    prefixes = [lower[:n] if n < len(lower) else None for n in range(1, 5)]
    return [
        exact,
        lower,
        *runs,
        *prefixes,
        *(lower[-n:] if n < len(lower) else None for n in range(1, 6)),
    ]


def test_hashes_are_equal_just_where_the_features_are():
    pairs = {
        ((column, text) if text is not None else None, int(key))
        for word, keys in zip(WORDS, Spelling.of(WORDS).keys, strict=True)
        for column, (text, key) in enumerate(zip(features(word), keys, strict=True))
    }
    assert len(pairs) == len({text for text, _ in pairs}) == len({key for _, key in pairs})
    assert (None, 0) in pairs


def random_network(settings):
    """A network, what it reads, and the same as a dense matrix with a row per token."""
    torch.manual_seed(0)
    text = TokenizedText(WORDS * 2, Lengths(np.array([1, 10, 2, 9]), np.array([11, 11])))
    encoder = Lexical.fit(text, "", "cpu")
    network, tokens = encoder.network(settings), encoder.transform(text, Runtime())
    torch.nn.init.normal_(network.embeddings, std=0.3)
    return network, (tokens, text.lengths), torch.tensor(tokens.matrix.toarray()[tokens.rows])


def by_formula(network, features, lengths):
    vectors = features @ network.embeddings
    padded = (torch.nn.functional.pad(x, (0, 0, 2, 2)) for x in vectors.split(lengths.tolist()))
    hidden = network.hidden(torch.cat([x.unfold(0, 5, 1).mT.flatten(1) for x in padded]))
    if network.context is not None:
        hidden = hidden + network.context(bags._surroundings(vectors, lengths))
    return network.output(hidden.relu()) + network.direct(vectors)


def gradients(network, scores, seed):
    by_parameter = torch.autograd.grad(scores, list(network.parameters()), seed)
    return torch.cat([gradient.to_dense().flatten() for gradient in by_parameter])


@pytest.mark.parametrize("reads_whole_sequence", [False, True], ids=["kernels", "torch"])
def test_the_window_network_is_its_formula(reads_whole_sequence):
    network, inputs, features = random_network(
        NetworkSettings(3, 21, 0.5, 0.5, reads_whole_sequence)
    )
    scores, expected = network.eval()(*inputs), by_formula(network, features, inputs[1].sentences)
    torch.testing.assert_close(scores, expected)
    seed = torch.rand_like(scores) + 1  # Gradients of like size are never sampled.
    torch.testing.assert_close(gradients(network, scores, seed), gradients(network, expected, seed))


def test_the_backward_pass_drops_what_the_forward_one_did():
    network, inputs, _ = random_network(NetworkSettings(3, 21, 0.5, 0.5))

    def total():
        torch.manual_seed(1)
        return network(*inputs).sum()

    slopes, step = gradients(network, total(), None), 1e-3
    start = torch.nn.utils.parameters_to_vector(network.parameters())
    totals = []
    for sign in (1, -1):
        moved = start + sign * step * slopes / slopes.norm()
        torch.nn.utils.vector_to_parameters(moved, network.parameters())
        totals.append(total().item())
    assert (totals[0] - totals[1]) / (2 * step) == pytest.approx(slopes.norm().item(), rel=5e-3)


def test_dropout_keeps_each_value_by_its_own_chance():
    values = np.ones((2, 100_000), np.float32)
    for seed, row in zip((5, 2**32 - 9_000), values, strict=True):
        drop_out(row, 0.3, seed)
    assert np.unique(values).tolist() == pytest.approx([0, 1 / 0.7])
    products = values[0], values[0] * values[1], values[0, 1:] * values[0, :-1]
    assert list(map(np.mean, products)) == pytest.approx([1, 1, 1], abs=0.015)


def test_features_are_kept_by_their_own_probabilities():
    matrix = sparse.csr_array(np.ones((10_000, 3), np.float32))
    entries, chances = (matrix.indptr, matrix.indices, matrix.data), np.array([0, 0.25, 1])
    _, columns, _ = take(entries, np.arange(10_000), chances, 7)
    assert np.bincount(columns) / 10_000 == pytest.approx(chances, abs=0.015)


def test_a_sample_of_gradients_is_small_and_right_in_expectation():
    sizes = np.repeat(np.float32([1, 0.2, 0.03, 0.01]), 20_000)
    rows, sample = sample_rows(sizes[:, None] * np.float32([1, -2]), 0.1, 3)
    assert np.bincount(rows // 20_000) / 20_000 == pytest.approx([1, 1, 0.3, 0.1], rel=0.07)
    means = np.bincount(rows // 20_000, sample[:, 1]) / 20_000
    assert means == pytest.approx([-2, -0.4, -0.06, -0.02], rel=0.07)


@pytest.mark.parametrize(
    "item",
    [
        {"bias": 1.0, "word": "New", "title": True, "digit": False, "length": 3, b"raw": b"x"},
        {"previous": {"word": "in", "size": 0.5}, "affixes": ["N", "Ne"], "lists": {"city"}},
        ["w=New", "title"],
    ],
)
def test_features_are_read_as_crfsuite_reads_them(item):
    assert dict(flatten_features(item)) == pycrfsuite.ItemSequence([item]).items()[0]
