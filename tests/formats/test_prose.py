import random

import pytest

from gspen.formats.tokens.prose import sentences_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann's dog can't, won't. I cannot!", "Ann 's dog ca n't , wo n't . | I can not !"),
        ("Mr. J. O'Neil left the U.S. on Jan. 5.", "Mr. J. O'Neil left the U.S. on Jan. 5 ."),
        ("It was Acme Inc. The rest left.", "It was Acme Inc. | The rest left ."),
        ("Pay $1,200.50 (3.5%) by 10:30.", "Pay $ 1,200.50 ( 3.5 % ) by 10:30 ."),
        (
            "See https://example.org/a?b=1. Or a@example.org.",
            "See https://example.org/a?b=1 . | Or a@example.org .",
        ),
        ('"Why?" he asked. "Go." She went.', '" Why ? " he asked . | " Go . " | She went .'),
        ("AT&T is Dallas-based -- #news @ann", "AT&T is Dallas-based -- #news @ann"),
        ("it rains. we stay...", "it rains . | we stay ..."),
        ("A title\r\n\r\nand a text", "A title | and a text"),
        ("Ann met Bob\nCy met Di", "Ann met Bob | Cy met Di"),
        (
            "A long line that an editor has wrapped near New\nYork.",
            "A long line that an editor has wrapped near New York .",
        ),
        ("Jose\u0301\u2019s caf\xe9", "Jose\u0301 \u2019s caf\xe9"),
        (" \n", ""),
    ],
)
def test_text_is_cut_as_in_the_treebank(text, expected):
    assert " | ".join(" ".join(sentence.tokens) for sentence in sentences_of(text)) == expected


def test_tokens_are_slices_of_the_text_and_lose_none_of_it():
    pieces = [*"aB1.,'\"-@#?() \n\r\t\xa0é😀", "n't", "'s", "Mr.", "http://", "cannot"]
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=30))
        sentences = list(sentences_of(text))
        tokens = [token for sentence in sentences for token in sentence.tokens]
        assert tokens == [text[a:b] for sentence in sentences for a, b in sentence.offsets]
        assert all(tokens)
        assert "".join(tokens) == "".join(text.split())
