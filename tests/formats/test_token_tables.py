import json
import random
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gspen
from gspen.base.delimited import tag_table
from gspen.errors import InputError
from gspen.formats import DataFile, Dataset, open_tokens
from gspen.formats.tokens import read_tokens

WORDS = ["word", "Total", "NA", "None", "7", "1.50", '"', "'", ",", "n't", "[", "]", "é", "@ann"]
SPANS = [["O"], ["O"], ["B-PER"], ["B-LOC", "I-LOC"]]
PARTS_OF_SPEECH = [["NOUN"], ["VERB"], ["DET", "NOUN"], [","]]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
}


def corpus(seed, pieces=SPANS):
    rng = random.Random(seed)
    y = [list(chain(*rng.choices(pieces, k=rng.randint(2, 7)))) for _ in range(12)]
    return [[*rng.choices(WORDS, k=len(tags) - 1), "."] for tags in y], y


def rows_of(X, y):
    return [
        (number, position, token, tag)
        for number, sentence in enumerate(zip(X, y, strict=True))
        for position, (token, tag) in enumerate(zip(*sentence, strict=True))
    ]


def lists(X, y):
    return pd.DataFrame({"id": range(len(X)), "text": X, "labels": y})


def lists_under_any_keys(X, y):
    return pd.DataFrame({"slots": y, "pieces": X})


def arrays(X, y):
    return pd.DataFrame({"words": list(map(np.array, X)), "tags": list(map(np.array, y))})


def spaced(X, y):
    return pd.DataFrame({"sentence": map(" ".join, X), "tags": map(" ".join, y)})


def numbered_sentences(X, y):
    return pd.DataFrame(rows_of(X, y), columns=["sentence_id", "n", "words", "labels"]).drop(
        columns="n"
    )


def numbered_tokens(X, y):
    return pd.DataFrame(rows_of(X, y), columns=["s", "token_id", "token", "tag"]).drop(columns="s")


def kaggle(X, y):
    rows = [(None if n else f"Sentence: {s}", word, "NN", tag) for s, n, word, tag in rows_of(X, y)]
    return pd.DataFrame(rows, columns=["Sentence #", "Word", "POS", "Tag"])


def blank_rows(X, y):
    rows = []
    for sentence in zip(X, y, strict=True):
        rows += [*zip(*sentence, strict=True), (None, None)]
    return pd.DataFrame(rows, columns=["word", "tags"])


LAYOUTS = [lists, lists_under_any_keys, arrays, spaced]
LAYOUTS += [numbered_sentences, numbered_tokens, kaggle, blank_rows]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", WRITERS)
def test_tokens_are_read_back_from_any_layout_in_any_container(tmp_path, layout, suffix):
    path = tmp_path / f"data.{suffix}"
    for seed, pieces in enumerate([SPANS, PARTS_OF_SPEECH] * 2):
        X, y = corpus(seed, pieces)
        if layout is blank_rows and suffix == "tsv":  # That is CoNLL, which has no quoting.
            X = [[token.replace('"', "q") for token in tokens] for tokens in X]
        if layout is blank_rows and suffix == "csv":
            layout(X, y).to_csv(path, index=False)
        else:
            WRITERS[suffix](layout(X, y), path)
        for data in (gspen.read(path), read_tokens(open_tokens(DataFile(path)), None)):
            assert (X, y) == (data.X, data.y), seed
        assert [x.tokens for x in open_tokens(DataFile(path), ["O"]).sentences()] == X


@pytest.mark.parametrize("layout", [lists, lists_under_any_keys, numbered_sentences, kaggle])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_tokens_are_found_without_their_tags(tmp_path, layout, suffix):
    X, y = corpus(0)
    frame = layout(X, y).drop(columns=["labels", "slots", "Tag", "POS"], errors="ignore")
    if suffix == "tsv" and layout is lists_under_any_keys:
        suffix = "csv"
    WRITERS[suffix](frame, path := tmp_path / f"data.{suffix}")
    assert [x.tokens for x in open_tokens(DataFile(path), ["O"]).sentences()] == X


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out"])
def test_the_table_that_predict_writes_is_read_back(tmp_path, name):
    X, y = corpus(1)
    rows = [("same id", zip(*sentence, strict=True)) for sentence in zip(X, y, strict=True)]
    lines = tag_table(["sentence_id", "token", "tag"], rows, name[4:] or "csv")
    (tmp_path / name).write_text("".join(lines), newline="")
    data = gspen.read(tmp_path / name)
    assert (X, y) == (data.X, data.y)


def test_hugging_faces_numbers_get_their_names(tmp_path):
    feature = {"feature": {"names": ["O", "B-X"], "_type": "ClassLabel"}, "_type": "Sequence"}
    notes = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    columns = {"tokens": [["a", "b"], ["c"]], "pos_tags": [[4, 2], [2]], "ner_tags": [[0, 1], [-1]]}
    parquet.write_table(pa.table(columns, metadata=notes), path := tmp_path / "data.parquet")
    assert gspen.read(path).y == [["O", "B-X"], [None]]
    assert gspen.read(path, labels="pos_tags").y == [[4, 2], [2]]


@pytest.mark.parametrize(
    ("text", "X", "y"),
    [
        ("word,tag\na,B-X\nb,O\n\nc,\n", [["a", "b"], ["c"]], [["B-X", "O"], [None]]),
        ("sent,w,t\n\n1,a,X_B\n\n1,b,X_I\n\n2,c,-\n", [["a", "b"], ["c"]], [["X_B", "X_I"], ["-"]]),
        ("file;term;ne\nf;a;B-X\nf;b;O\ng;c;O\n", [["a", "b"], ["c"]], [["B-X", "O"], ["O"]]),
        ('sentence,word_labels\n"a , b","O,O,B-X"\n', [["a", ",", "b"]], [["O", "O", "B-X"]]),
        ('tokens,tags\n"{a,"",""}","{O,B-X}"\n', [["a", ","]], [["O", "B-X"]]),
        ("tokens,ner_tags\n['a' 'b'],[ 3 10]\n", [["a", "b"]], [[3, 10]]),
        (
            "doc_id,sent_id,word,ner\n1,1,a,B-X\n1,1,b,O\n2,1,c,O\n2,2,d,O\n",
            [[["a", "b"]], [["c"], ["d"]]],
            [[["B-X", "O"]], [["O"], ["O"]]],
        ),
    ],
)
def test_other_layouts(tmp_path, text, X, y):
    (tmp_path / "data.csv").write_text(text)
    data = gspen.read(tmp_path / "data.csv")
    assert (X, y) == (data.X, data.y)


@pytest.mark.parametrize(
    "columns",
    [
        {"word": ["cat", "run", "red"], "labels": ["noun", "noun|verb", "adjective"]},
        {"word": ["cat", "run", "red"], "labels": [["noun"], ["verb"], ["adjective"]]},
        {"topic": [*"aabb"], "word": ["cat", "dog", "red", "tan"], "labels": [*"xyxz"]},
        {"sentence_id": [1, 2, 3], "text": ["yes", "no", "hi"], "labels": [*"aba"]},
        {"sentence_id": [1, 1, 2, 2], "text": ["yes", "yes", "no", "no"], "labels": [*"abac"]},
        {"keywords": [["a", "b"], ["c"]], "labels": [["x", "y"], ["x"]]},
        {"keywords": [["a", "b", "c"], ["d", "e", "f"]], "labels": [[0, 1, 0], [1, 1, 0]]},
        {"tokens": [["a", "b", "c"], ["d", "e"]], "labels": [["x"], ["y"]]},
        {"text": ["good one", "bad"], "tokens": [2, 1], "labels": [["x", "y"], ["x"]]},
        {"text": ["red shirt", "blue"], "tags": [["B-cell", "T-cell"], ["B-cell"]]},
        {"name": ["ann", "bob", "cy", "di"], "labels": ["A", "B", "O", "AB"]},
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_sets_of_labels_stay_sets(tmp_path, columns, suffix):
    WRITERS[suffix](pd.DataFrame(columns), path := tmp_path / f"data.{suffix}")
    assert isinstance(gspen.read(path), Dataset)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,word,labels\n1,a,x\n1,b,y\n2,c,x\n2,d,y\n", "or sets of labels.*sentence_id"),
        ("words,labels\n['a' 'b'],['x' 'y']\n['c'],['x']\n", "or sets of labels.*--separator"),
        ("word,tag\n" + "a,B-X\nb,O\n" * 60, "nothing says where a sentence ends"),
        ("sentence_id,word,tag\n" + "1,a,B-X\n2,b,O\n" * 3, "next to each other"),
        ("sentence_id,word,tag\n1,a,B-X\n1,,O\n", "line 3: the token.*is empty"),
        ("text,tags\na b,B-X O\nc d,O O\ne f g,O O\n", r"line 4: there are 3 token\(s\), but 2"),
        ("tokens,tags\n['a' ... 'b'],['O' ... 'O']\n", "line 2: NumPy has left out"),
        ("Ann,B-PER\nleft,O\n\nBob,B-PER\n", "--no-header"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        gspen.read(tmp_path / "data.csv")


def test_a_lexicon_that_is_sorted_by_topic_has_no_sentences(tmp_path):
    (path := tmp_path / "data.csv").write_text("topic,word,pos\na,cat,N\na,run,V\nb,red,A\nb,tan,A")
    assert isinstance(gspen.read(path, labels="pos"), Dataset)


def test_the_options_that_the_messages_name_settle_the_doubt(tmp_path):
    (path := tmp_path / "data.csv").write_text("id,word,labels\n1,a,x\n1,b,y\n2,c,x\n2,d,y\n")
    assert isinstance(gspen.read(path, separator="|"), Dataset)
    data = read_tokens(open_tokens(DataFile(path, input_format="table")), None)
    assert data.X == [["a", "b"], ["c", "d"]]
    path.write_text("Ann,B-PER\nleft,O\n\nBob,B-PER\n")
    assert gspen.read(path, header=False).X == [["Ann", "left"], ["Bob"]]


@pytest.mark.parametrize("input_format", [None, "table", "jsonl"])
@pytest.mark.parametrize("model_tags", [None, ["O"]])
def test_a_sheet_is_refused_for_tokens_outside_a_workbook(tmp_path, input_format, model_tags):
    (path := tmp_path / "data.jsonl").write_text('{"tokens": ["a"], "tags": ["O"]}')
    with pytest.raises(InputError, match=r"--sheet.* is for workbooks"):
        open_tokens(DataFile(path, input_format=input_format, sheet="1"), model_tags)


def test_empty_json_lines_have_no_sentences_to_tag(tmp_path):
    (path := tmp_path / "data.jsonl").write_text("\n")
    assert not list(open_tokens(DataFile(path), ["O"]).sentences())
