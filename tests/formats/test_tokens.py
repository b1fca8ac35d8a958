import bz2
import gzip
import json
import lzma
import os
import random
import threading
from pathlib import Path

import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, open_tokens

ODD = ["#", "#tag", "#a=b", '"', "\xa0", "a\u2028b", "\x85", "%", "@data", "{", "1", "2", "_", "é"]
TAGS = ["O", "B-PER", "I-PER", "B-creative-work"]


@pytest.fixture
def write(tmp_path):
    def write(text, name="data"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def row(number, form, upos="X", xpos="_", misc="_"):
    return f"{number}\t{form}\t_\t{upos}\t{xpos}\t_\t0\tdep\t_\t{misc}\n"


def as_columns(documents, rng):
    gap, numbered = rng.choice([" ", "\t", "   "]), rng.random() < 0.3
    for document in documents:
        yield f"-DOCSTART-{gap}-X-{gap}O\n" + rng.choice(["", "\n"])
        for sentence in document:
            yield rng.choice(["", "# id = 7\n", "# text = so it is O\n"])
            for number, (token, tag) in enumerate(sentence, 1):
                yield gap.join([str(number)] * numbered + [token, "NN", tag]) + "\n"
            yield rng.choice(["\n", " \n", "\t\n", "\n\n"])


def as_conllu(documents, rng):
    for document in documents:
        yield rng.choice(["# newdoc\n", "# newdoc id = a\n"])
        for sentence in document:
            yield rng.choice(["", row("1-2", "both", "_")])
            yield from (row(number, *pair) for number, pair in enumerate(sentence, 1))
            yield rng.choice(["", row(f"{len(sentence)}.1", "elided")]) + "\n"


def as_jsonl(documents, rng):
    nested, key = rng.random() < 0.5, rng.choice(["tags", "ner_tags", "labels"])
    for number, document in enumerate(documents):
        tokens, tags = part(document, 0), part(document, 1)
        flat = [{"doc_id": number, "tokens": x, key: y} for x, y in zip(tokens, tags, strict=True)]
        for record in [{"tokens": tokens, key: tags}] if nested else flat:
            yield json.dumps(record, ensure_ascii=False) + "\n"


def part(document, index):
    return [[pair[index] for pair in sentence] for sentence in document]


@pytest.mark.parametrize("writer", [as_columns, as_conllu, as_jsonl])
def test_what_is_written_is_read_back_however_it_is_saved(tmp_path, writer):
    for seed in range(150):
        rng = random.Random(seed)

        def some(make, rng=rng):
            return [make() for _ in range(rng.randint(1, 4))]

        def pair(rng=rng):
            return rng.choice([*ODD, "word"]), rng.choice(TAGS)

        documents = some(lambda: some(lambda: [*some(pair), ("end", "O")]))
        text = "".join(writer(documents, rng))
        text = rng.choice([text, text.rstrip("\n")]).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]))
        path = tmp_path / rng.choice(["eng.train", "a.txt", "a.tsv", "a.conll"])
        path.write_bytes(rng.choice([bytes, bytes, gzip.compress, bz2.compress])(content))
        data = gspen.read(path)
        assert [part(document, 0) for document in documents] == data.X, seed
        assert [part(document, 1) for document in documents] == data.y, seed
        assert all(type(x) is gspen.Document for x in data.X)


@pytest.mark.parametrize(
    ("text", "X", "y"),
    [
        ("a O\nb B-X\n\nc O", [["a", "b"], ["c"]], [["O", "B-X"], ["O"]]),
        ("New York\tB-LOC\nis\tO\n \tO\n", [["New York", "is", " "]], [["B-LOC", "O", "O"]]),
        ("a NN\tO\nb VB\tB-X\n", [["a", "b"]], [["O", "B-X"]]),
        ("#\turl\t[2009]\n1\ta\tO\tO\n2\t#\tO\tB-X\n", [["a", "#"]], [["O", "B-X"]]),
        ("# id 3f-a\tdomain=en\na _ _ O\n", [["a"]], [["O"]]),
        ("# a comment\na DT B-NP\n\n# # I-NP\n", [["a"], ["#"]], [["B-NP"], ["I-NP"]]),
        ("# #\n5 CD\n\n#go HT\n", [["#", "5"], ["#go"]], [["#", "CD"], ["HT"]]),
        ("1 CD\nday NN\n\n1 CD\n2 CD\n", [["1", "day"], ["1", "2"]], [["CD", "NN"], ["CD", "CD"]]),
        ("1-2 ab _\n1 a X\n2 b Y\n3 c Z\n", [["a", "b", "c"]], [["X", "Y", "Z"]]),
        ("word\ttag\na\tO\n", [["a"]], [["O"]]),
        ("@relation O\n% O\n", [["@relation", "%"]], [["O", "O"]]),
        ("a O\n-DOCSTART-\nb O\n-DOCSTART- O\n", [[["a"]], [["b"]]], [[["O"]], [["O"]]]),
        ('{"tokens": ["a", "b", "c"], "tags": [3, null, -100]}', [[*"abc"]], [[3, None, None]]),
        ('{"tokens": [], "tags": []}\n{"tokens": ["a"], "tags": null}', [[], ["a"]], [[], [None]]),
    ],
)
def test_layouts(write, text, X, y):
    data = gspen.read(write(text))
    assert (X, y) == (data.X, data.y)


def test_a_last_byte_that_is_not_utf8_decides_the_encoding(tmp_path):
    (tmp_path / "data").write_bytes(lzma.compress(b"a O\n\n" * 3000 + b"caf\xe9 O\n\x1a", preset=0))
    assert gspen.read(tmp_path / "data").X[-1] == ["café"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize(
    "text",
    ["a O\n", "@relation 'r: -C 1'\n@attribute y {0,1}\n@attribute x real\n@data\n1,2\n"],
)
def test_a_pipe_is_read_once(tmp_path, text):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    assert len(gspen.read(pipe).y) == 1


@pytest.mark.parametrize(
    ("labels", "tags"),
    [
        (None, ["PROPN", None]),
        ("xpos", ["NNP", "VBZ"]),
        (5, ["NNP", "VBZ"]),
        ("5", ["NNP", "VBZ"]),
        ("NE", ["B-PER", "O"]),
        ("Lang", [None, "en"]),
    ],
)
def test_a_conllu_column_is_chosen_by_name_number_or_key(write, labels, tags):
    text = row(1, "Al", "PROPN", "NNP", "A=1|NE=B-PER") + row(2, "is", "_", "VBZ", "Lang=en")
    assert gspen.read(write(text), labels=labels).y == [tags]


def test_other_columns_and_keys_can_be_chosen(write):
    data = gspen.read(write("1 a DT O\n2 b NN O\n"), labels=3)
    assert data.y == [["DT", "NN"]]
    assert list(data.roles.values()) == ["token numbers", "tokens", "tags", "ignored"]
    record = '{"tokens": ["a"], "tags": ["O"], "pos": ["DT"]}'
    assert gspen.read(write(record), labels="pos").y == [["DT"]]
    plus = "# global.columns = ID FORM NE\n1\ta\tO\n"
    assert gspen.read(write(plus), labels="NE").y == [["O"]]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("text\tlabels\ngood\tO\nbad\tX\n\nfine\tO\n", None),
        ("word\tmood\ngood\thappy\nbad\tsad\nfine\thappy\n", "2"),
        ("word\tmood\ngood\thappy\nbad\tsad\n\nfine\thappy\n", "mood"),
    ],
)
def test_a_tsv_with_a_header_is_still_a_table_of_texts(write, text, labels):
    assert gspen.read(write(text, "a.tsv"), labels=labels).X == ["good", "bad", "fine"]


def test_a_reading_that_is_probably_not_the_intended_one_is_warned_of(write):
    with pytest.warns(UserWarning, match="may hold words and not tags"):
        gspen.read(write("".join(f"Ann met {name}\n" for name in "abcdefghijkl")))


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("a O\nb\nc O\n", None, r"line 2: the row has 1 column.*line 1, have 2"),
        ("a b O\nb O\nc O\n", None, r"line 1: the row has 3 column.*put tabs"),
        ("a\tO\n#tag\nc\tO\n", None, r"line 2: the row has 1 column"),
        ("a\tO\n\tO\nc\tO\n", None, r"line 2: the token.*is empty"),
        ("a\tN\tO\nb\t\tO\n", 2, r"line 2: the tag.*is empty"),
        ("1 a O\n2 b O\nx c O\n", None, "line 3: expected the token's number"),
        (row("x", "a") + row(2, "b") + row(3, "c"), None, "line 1: expected the ID 1"),
        ("a\nb\n", None, "no column of tags"),
        ("1 a\n2 b\n", None, "no column of tags"),
        ("a O\n", 3, "there is no column 3"),
        ("a O\n", 1, "column 1 holds the tokens"),
        ("a O\n", "NER", "no column is named 'NER'"),
        ("a N O\n", [2, 3], "one column of tags"),
        ("-DOCSTART- O\n\n", None, "no tokens"),
        ("", None, "empty"),
        (row(1, "a") + row(2, "b") + "3\tc\n", None, "line 3: the row has 2 column"),
        (row(1, "a") + row(1, "b"), None, "line 2: expected the ID 2.*blank line"),
        (row(1, "a"), "NER", "neither a column nor a key"),
        ('{"tokens": ["a"], "tags": []}', None, "line 1: there are 1 token.*0 tag"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": [', None, "line 2: expected one whole"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tags": ["O"]}', None, "line 2: .* no tokens"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": "b"}', None, "line 2: .* must be a list"),
        ('{"tokens": ["a", "b"], "tags": ["O", 1]}', None, "line 1: some tags are text"),
        ('{"tokens": ["a"], "tags": [true]}', None, "line 1: a tag must be"),
        ('{"tokens": ["\\ud83d"], "tags": ["O"]}', None, "line 1: .*surrogate"),
        ('{"tokens": ["a"], "tags": [1], "labels": [1]}', None, "any of"),
    ],
)
def test_faults_are_named(write, text, labels, message):
    with pytest.raises(InputError, match=f"data[:,] .*{message}"):
        gspen.read(write(text), labels=labels)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Ann met Bob\nBob met Cy\nCy met Di\n", "plain text"),
        ("Ann left .\nBob came .\n\nCy sang .\n", "plain text"),
        ("He joined IBM\nShe left NATO\n", "plain text"),
        ("MARKETS FALL\nBANKS RISE\n", "plain text"),
        ("Hello.\nThanks!\n", "plain text"),
        ("Paris", "plain text"),
        ("# Notes\n", "plain text"),
        ("\tAnn left\n\tBob came\n", "plain text"),
        ("1 Ann left\n2 Bob came\n", "plain text"),
        ("Ann\nleft\n.\n\nBob\ncame\n", "CoNLL columns"),
        ("Ann B-PER\nleft O\nat noon O\n", "CoNLL columns"),
        ("Ann NNP\nleft VBD\n. .\n", "CoNLL columns"),
        ("Ann name\nleft verb\n", "CoNLL columns"),
        ("Ann\tx\nleft\ty\n", "CoNLL columns"),
        ("1\tAnn\n2\tleft\n", "CoNLL columns"),
        (row(1, "Ann", "_"), "CoNLL-U"),
        ('{"text": "Ann left"}', "a table with a text per row, under 'text'"),
    ],
)
def test_prose_is_told_from_columns(write, text, name):
    assert open_tokens(DataFile(write(text)), ["name", "verb", "."]).format_name == name


@pytest.mark.skipif("GSPEN_DATA" not in os.environ, reason="needs the public data: set GSPEN_DATA")
@pytest.mark.parametrize(
    ("name", "documents", "sentences"),
    [
        ("conll2003/eng.testa", 216, 3250),
        ("conll2003/eng.testb", 231, 3453),
        ("wnut17/wnut17train.conll", None, 3394),
        ("wnut17/uh_ritual", None, 1287),
        ("ud-ewt/en_ewt-ud-test.conllu", 316, 2077),
    ],
)
def test_public_corpora_have_their_published_sizes(name, documents, sentences):
    data = gspen.read(Path(os.environ["GSPEN_DATA"]) / name)
    assert len(data.X) == (documents or sentences)
    assert not documents or sum(map(len, data.X)) == sentences
