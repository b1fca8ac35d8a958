import io
import json
import random
import shutil
import sys
import warnings
from pathlib import Path

import pytest

import gspen
from gspen.cli import main
from gspen.sequence import token_files

PEOPLE, PLACES = ["Ann", "Bob"], ["Paris", "New York"]


def corpus(documents, seed=0):
    """Rows of a token, its entity tag and its case, so the tags are not in the last column."""
    rng, text = random.Random(seed), ""
    for _ in range(documents):
        text += "-DOCSTART- O -X-\n\n"
        for _ in range(3):
            place = zip(rng.choice(PLACES).split(), ["B-LOC", "I-LOC"], strict=False)
            rows = [(rng.choice(PEOPLE), "B-PER"), ("saw", "O"), *place, (".", "O")]
            text += "".join(f"{word} {tag} {word.istitle()}\n" for word, tag in rows) + "\n"
    return text


def call(patch, command):
    patch.setattr(sys, "argv", ["gspen", *command.split()])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    (folder / "train").write_text(corpus(30))
    (folder / "test").write_text(corpus(3, seed=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert not call(patch, "train train --valid test --labels 2 --model struct --out ner")
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, data=None, code=0):
        if data is not None:
            Path("data").write_bytes(data.encode())
        capsys.readouterr()
        assert call(monkeypatch, command) == code
        return capsys.readouterr()

    return run


def test_evaluate_reads_the_column_of_training_unless_told_otherwise(run):
    out, err = run("evaluate ner test --json")
    assert json.loads(out)["f1"] == 1
    assert "3 documents, 9 sentences" in err
    assert "tokens: column 1\n  tags: column 2\n  ignored: column 3" in err
    out, _ = run("evaluate ner data --json --labels 3", "Ann O B-PER\nsaw O O\n")
    assert json.loads(out)["accuracy"] == 1


def test_predictions_do_not_depend_on_the_size_of_a_chunk(run, monkeypatch):
    data = gspen.read("test", labels=2)
    monkeypatch.setattr(token_files, "_TOKENS_PER_CHUNK", 1)
    lines = records(run("predict ner test").out)
    assert [x["tokens"] for x in lines] == [x for document in data.X for x in document]
    assert [x["tags"] for x in lines] == [y for document in data.y for y in document]


def test_entities_in_plain_text_have_offsets_into_the_file(run):
    text = "Ann saw Paris.\r\n\r\nBob saw New  York.\r\n"
    out, err = run("predict ner data", text)
    assert "read as plain text" in err
    entities = [entity for record in records(out) for entity in record["entities"]]
    slices = [text[entity["start_char"] : entity["end_char"]] for entity in entities]
    assert slices == ["Ann", "Paris", "Bob", "New  York"]
    last = entities[-1]
    assert (last["type"], last["text"], last["start"], last["end"]) == ("LOC", "New  York", 2, 4)
    assert 0 < last["confidence"] <= 1


def test_every_record_of_text_keeps_its_id(run):
    data = '{"id": 1, "text": "Ann saw Paris. Bob saw Paris."}\n{"id": "b", "text": ""}\n'
    lines = records(run("predict ner data", data).out)
    assert [record["id"] for record in lines] == [1, 1, "b"]
    assert lines[1]["entities"][0]["start_char"] == 15


def test_tune_takes_the_format_of_its_file_as_evaluate_does(run):
    command = "tune ner test --metric f1 --out tuned --input-format"
    assert "after" in run(f"{command} conll").out
    assert "plain text has no tags" in run(f"{command} text", code=2).err


def test_standard_input_is_read_and_its_format_can_be_given(run, monkeypatch):
    for option in ("", "--input-format text"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Ann\nsaw\n.\n\nBob\n")))
        lines = records(run(f"predict ner - {option}").out)
        assert lines[0]["tokens"] == ["Ann", "saw", "."]
        assert ("start_char" in lines[0]["entities"][0]) == bool(option)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (
            "-DOCSTART- x\r\n# id = 1\r\nAnn  x\r\nsaw\tx\r\n \r\n\r\n",
            "-DOCSTART- x O\r\n# id = 1\r\nAnn  x B-PER\r\nsaw\tx\tO\r\n \r\n\r\n",
        ),
        ("Ann\nsaw", "Ann\tB-PER\nsaw\tO\n"),
        ("Ann saw Paris.", "Ann\tB-PER\nsaw\tO\nParis\tB-LOC\n.\tO\n\n"),
        (
            "1-2\tAnnsaw~_\n1\tAnn~A=1|NER=O\n2\tsaw~_\n\n",
            "1-2\tAnnsaw~_\n1\tAnn~A=1|NER=B-PER\n2\tsaw~NER=O\n\n",
        ),
        ("", ""),
    ],
)
def test_conll_output_keeps_the_lines_of_the_input(run, data, expected):
    between = "\t_" * 7 + "\t"
    run("predict ner data --format conll --out out", data.replace("~", between))
    assert Path("out").read_bytes().decode() == expected.replace("~", between)


def test_a_model_of_conllu_writes_into_its_own_column(run):
    rows = "1\tAnn\t_\tPROPN\t{}\t_\t2\tnsubj\t_\t_\n2\tsaw\t_\tVERB\t{}\t_\t0\troot\t_\t_\n\n"
    Path("data").write_text(rows.format("B-PER", "O"))
    tagger = gspen.load("ner")
    tagger.pipeline_.tag_column = gspen.read("data", labels=5).tag_column
    tagger.save("xpos")
    out, _ = run("predict xpos data --format conll", rows.format("_", "_"))
    assert out == rows.format("B-PER", "O")


def test_a_model_of_feature_dicts_is_refused(run):
    X, y = [[{"word": "a"}, {"word": "b"}]] * 10, [["A", "B"]] * 10
    gspen.SequenceTagger(model="unary").fit(X, y).save("own")
    for command in ("predict", "evaluate"):
        assert "use it from Python" in run(f"{command} own test", code=2).err


@pytest.mark.parametrize(
    ("command", "data", "message"),
    [
        ("train data --out out", "a O\nb\nc O\n", "data, line 2: the row has 1 column"),
        ("train train --out out --valid data", "a O\n", "data: none of its tags"),
        ("train train --out out --separator ,", None, "separator"),
        ("train data --out out --input-format text", "a O\n", "plain text has no tags"),
        ("predict ner data", "a O\nb O O\nc O\n", "data, line 2: the row has 3 column"),
        ("predict ner data", '{"text": 7}', "data, line 1: the row has no tokens"),
        ("predict ner data", "@relation r\n", "data: the model tags tokens"),
        ("predict ner absent", None, "cannot read absent"),
        ("predict ner test --top 1", None, "for label sets"),
        ("evaluate ner data", "a\nb\n", "data: the file has tokens, but no column of tags"),
        ("evaluate ner test --labels 3", None, "test: none of its tags"),
        ("reproduce words --encoder lexical", None, "--encoder is for ner"),
    ],
)
def test_bad_input_exits_with_its_cause(run, command, data, message):
    assert message in run(command, data, code=2).err
