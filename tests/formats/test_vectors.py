import bz2
import gzip
import lzma

import numpy as np
import pytest

from gspen.errors import InputError
from gspen.formats.vectors import read_vectors

TEXT = "1990 0.5 -1\n. . . 2 3e-1\ncafé\xa0noir 4 5\n1990 6 7\n"


@pytest.fixture
def read(tmp_path):
    def read(content, most=9, wanted=()):
        path = tmp_path / "vectors.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_vectors(path, most, wanted)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff4 2\n" + TEXT.replace("\n", " \r\n\r\n"),
        TEXT.replace(" ", "\t").rstrip(),
        *(module.compress(TEXT.encode()) for module in (gzip, bz2, lzma)),
    ],
    ids=["glove", "word2vec", "tabs", "gzip", "bzip2", "xz"],
)
def test_every_form_gives_the_same_vectors(read, content):
    words, vectors = read(content)
    assert words == ["1990", ". . .", "café\xa0noir"]
    np.testing.assert_array_equal(vectors, np.float32([[0.5, -1], [2, 0.3], [4, 5]]))


def test_after_the_first_words_only_wanted_ones_are_kept(read):
    words, _ = read("a 1 2\nb 1 2\nc e 1 2\nc d 1 2\n", 1, {"c d", "z"})
    assert words == ["a", "c d"]


def test_utf_16_gives_the_same_words(read):
    assert read(TEXT.encode("utf-16"))[0] == read(TEXT)[0]


def test_a_word_that_is_not_utf_8_is_left_out_with_a_warning(read):
    with pytest.warns(UserWarning, match="line 2: the word is not UTF-8"):
        assert read(b"a 1 2\ncaf\xc3 3 4\n")[0] == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "the file is empty"),
        ("0 2\n", "holds no word vectors"),
        ("a,1,2\n", "line 1: expected a word and then its numbers"),
        ("a 1 2\n\nb 1\n", "line 3: expected a word and 2 numbers; found 1"),
        ("a 1 2\nb 0.1 0.2 0.3\n", "line 2: expected a word and 2 numbers; found 3"),
        ("a 1 2\n" * 20 + "b 1", "line 21: expected a word and 2 numbers"),
        ("a 1 2\nb 1,5 2\n", "line 2: '1,5' is not a number"),
        ("a 1 2\nb 1 nan\n", "line 2: 'nan' is not a finite"),
        ("3 2\na 1 2\n", "declares 3 words, but 1 follow"),
        (b"1 2\na " + np.float32([0.5, 1]).tobytes(), "word2vec's binary format, convert it"),
        (b"PK\3\4\x14\0", "unzip it"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "damaged or cut short"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InputError, match=rf"vectors\.txt.*{message}"):
        read(content)
