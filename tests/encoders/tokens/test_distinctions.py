"""Tokens that differ in any way can be given different tags."""

import numpy as np
import pytest

import gspen
from gspen.encoders.tokens.lexical import Lexical
from gspen.encoders.tokens.spelling import Spelling
from tests.encoders.tokens.pretrained_helpers import RUNTIME, text_of

# Each pair is alike but for its digits or its case. The last three also have the same trigrams.
TOKENS = [
    *("301", "418", "000", "v1.2", "v3.4", "٣", "٧", "mW", "MW"),
    *("12131", "13121", "100001", "1000001", "aaaAAaaaAaaa", "aaaAaaaAAaaa"),
]


@pytest.mark.parametrize("encoder", ["lexical", "bilstm-cnn"])
def test_tokens_that_differ_only_in_digits_or_case_get_their_own_tags(encoder, tmp_path):
    X = [["got", token] for token in TOKENS]
    y = [["O", f"B-{number}"] for number in range(len(TOKENS))]
    tagger = gspen.SequenceTagger(encoder=encoder, model="unary", random_state=0)
    tagger.fit(X * 20, y * 20, X_val=X, y_val=y).save(tmp_path / "model")
    assert gspen.load(tmp_path / "model").predict(X) == y


def test_an_unseen_number_is_tagged_by_its_first_digit_in_documents_too():
    rng = np.random.default_rng(0)

    def documents(endings):
        kinds = rng.choice([2, 4, 5], (30, 8))
        X = [[["got", f"{kind}{rng.choice(endings)}"] for kind in row] for row in kinds]
        y = [[["O", f"B-{kind}"] for kind in row] for row in kinds]
        return list(map(gspen.Document, X)), y

    tagger = gspen.SequenceTagger(random_state=0).fit(*documents(range(10, 60)))
    assert tagger.score(*documents(range(60, 100))) == 1


def written_numbers(sentences, tags):
    """Which of the numbers the default encoder tells from one that it has never seen."""
    text = text_of(sentences)._replace(tags=np.array(tags).ravel())
    numbers = sorted({token for token in text.tokens if token.isdigit()})
    encoder = Lexical.fit(text, "", "cpu")
    features = encoder.transform(text_of([["9", *numbers]]), RUNTIME).matrix.toarray()
    return [n for n, row in zip(numbers, features[1:], strict=True) if (row != features[0]).any()]


def test_digits_are_kept_just_where_some_tag_depends_on_them():
    sentences = ["a 1 b", "a 2 b"] * 40
    assert written_numbers(sentences, [[0, 1, 0], [0, 1, 0]] * 40) == []
    assert written_numbers(sentences, [[0, 1, 0], [0, -1, 0]] * 40) == []
    assert written_numbers(sentences[:2], [[0, 1, 0], [0, 2, 0]]) == ["1", "2"]
    assert written_numbers(sentences, [[0, 0, 1], [0, 0, 2]] * 40) == ["1", "2"]
    # Here they matter only after "port", and most numbers have no tag.
    ports, tags = ["port 1 b", "port 2 b"] * 20, [[0, 1, 0], [0, 2, 0]] * 20
    assert written_numbers(sentences + ports, [[0, 0, 0]] * 80 + tags) == ["1", "2"]


def test_a_vocabulary_without_written_digits_reads_all_numbers_alike():
    keys = np.setdiff1d(Spelling.of(["404", "200"]).keys, [0]).astype(np.uint64)
    bags = Lexical(keys, np.ones(len(keys), np.int64)).transform(text_of(["404 200 000"]), RUNTIME)
    assert bags.matrix.toarray().all()
