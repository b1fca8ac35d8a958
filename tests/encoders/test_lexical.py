import re

import numpy as np
import pycrfsuite
import pytest
import torch

from gspen.encoders.tokens import bags
from gspen.encoders.tokens.attributes import flatten_features
from gspen.encoders.tokens.base import Lengths, NetworkSettings, TokenizedText
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.spelling import Spelling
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


def test_the_short_way_of_prediction_gives_what_training_computes(monkeypatch):
    monkeypatch.setattr(bags, "_FEATURE_DROPOUT", 0)
    text = TokenizedText(WORDS * 2, Lengths(np.array([1, 10, 2, 9]), np.array([11, 11])))
    encoder = Lexical.fit(text, "", "cpu")
    network = encoder.network(NetworkSettings(3, 8, 0, 0))
    torch.nn.init.normal_(network.embeddings)
    network.keep_probabilities.fill_(1)
    trained = network(encoder.transform(text, Runtime()), text.lengths)
    torch.testing.assert_close(
        network.eval()(encoder.transform(text, Runtime()), text.lengths), trained
    )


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
