"""`gspen predict MODEL -` on a real pipe, which stays open between the messages."""

import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gspen import InputError, MultiLabelClassifier, SequenceTagger
from gspen.formats import DataFile, arriving
from gspen.tasks import task_of
from tests.corpora import cued_news, token_recipe
from tests.toys import clear_signs, recipe

PATIENCE = 120  # seconds
CONLLU_ROW = "{}\t{}\t_\t_\t_\t_\t0\t_\t_\t_\n"


@pytest.fixture(scope="module")
def models():
    X, y = clear_signs(60)
    texts = [" ".join(f"word{n}" for n in np.flatnonzero(row > 0)) + " and so on" for row in X]
    classifier = {"model": "unary", "recipe": recipe(), "random_state": 0}
    return {
        "table": MultiLabelClassifier(**classifier).fit(pd.DataFrame(X[:, :2], columns=[*"ab"]), y),
        "texts": MultiLabelClassifier(**classifier).fit(texts, y),
        "tagger": SequenceTagger(recipe=token_recipe(), random_state=0).fit(*cued_news()),
    }


def predicted(model, file, output_format):
    pipeline = model.pipeline_
    return task_of(pipeline).predict(pipeline, file, output_format, None, known=False)


@pytest.fixture
def converse(monkeypatch):
    """Send each message only once the answers so far are flushed, and return each one's answer."""
    monkeypatch.setattr(arriving, "_FIRST_WAIT", 0.01)

    def converse(model, messages, output_format="jsonl", **options):
        reading, writing = os.pipe()
        unsent, answers = iter(messages), []
        with open(reading) as stdin, open(writing, "wb", 0) as pipe, ThreadPoolExecutor() as pool:  # noqa: PTH123

            def send():
                answers.append("")
                message = next(unsent, None)
                if message is None:
                    pipe.close()
                else:
                    pipe.write(message.encode(errors="surrogateescape"))

            def listen():
                file = DataFile(Path("-"), **options, flush=send)
                for line in predicted(model, file, output_format):
                    answers[-1] += line

            monkeypatch.setattr(sys, "stdin", stdin)
            send()
            try:
                pool.submit(listen).result(PATIENCE)
            finally:
                pipe.close()
        return answers

    return converse


def in_parts(text):
    """Return the text in parts, with its numbers as numbers: batches differ in their rounding."""
    parts = re.split(r"(\d\.\d+(?:e-\d+)?|\de-\d+)", text)
    parts[1::2] = map(float, parts[1::2])
    return parts


def assert_same(text, expected):
    assert in_parts(text) == pytest.approx(in_parts(expected), abs=2e-4)


CONVERSATIONS = {
    "JSON": ("table", ['{"id": 1, "a": 1, "b": 2}\n', '{"b": 1, "a": -3, "id": 2}\n']),
    "CSV": ("table", ["id,a,b\r\nx,1,2\r\n", "y,-1,2\r\nz,", "3,-2\r\n", "w,1,1\r\n"]),
    "TSV": ("table", ["b\ta\n1\t2\n", "-1\t2\n3\t-2\n"]),
    "one notation": ("table", ["a;b\n1,5;-2\n", "1,234;-0,002\n"]),
    "quotes": ("texts", ['id,text\n1,a 5" word1\n2,"word0\n', 'and ""word2"""\n', "3,word1\n"]),
    "texts": ("texts", ["word0 and so on\n", "word1\n", "text\n"]),
    "tokens": ("tagger", ['{"tokens": ["Mr", "Abc", "said"]}\n', '{"tokens": ["in", "Déf"]}\n']),
    "documents": (
        "tagger",
        ['{"id": 1, "text": "Mr Abc said. So."}\n', '{"id": 2, "text": "A"}\n'],
    ),
    "CoNLL": ("tagger", ["Mr O\nAbc B-PER\nsaid O\n\nin O\n", "Def B-LOC\n\n", "we O\n\n"]),
    "lone token": ("tagger", ["Mr\nAbc\n\n", "in\nDef\ntoday\n\n"]),
    "CoNLL-U": ("tagger", [f"# sent_id = {x}\n{CONLLU_ROW.format(1, x)}\n" for x in "abc"]),
    "DOCSTART": (
        "tagger",
        ["-DOCSTART- O\n\nMr O\nAb O\n\nAb O\n\n-DOCSTART- O\n", "\nin O\n\n-DOCSTART- O\n"],
    ),
}


@pytest.mark.parametrize(
    ("name", "output_format"),
    [
        (name, output_format)
        for name, (model, _) in CONVERSATIONS.items()
        for output_format in ("jsonl", "csv", "conll")[: 3 if model == "tagger" else 2]
    ],
)
def test_each_message_is_answered_as_in_a_file(name, output_format, models, converse, tmp_path):
    model, messages = CONVERSATIONS[name]
    answers = converse(models[model], messages, output_format)
    assert all(answers[: len(messages)])
    (path := tmp_path / "data").write_bytes("".join(messages).encode())
    expected = "".join(predicted(models[model], DataFile(path), output_format))
    assert_same("".join(answers), expected)


def test_a_first_text_may_be_short(models, converse):
    assert converse(models["texts"], ["Thanks!\n"])[0].count("\n") == 1


def test_a_tagger_takes_each_typed_line_for_a_text(models, converse):
    first, second, _ = converse(models["tagger"], ["Mr Abc said\n", "in Def today\nand more\n"])
    assert json.loads(first)["entities"][0]["text"] == "Abc"
    assert [json.loads(line)["tokens"][0] for line in second.splitlines()] == ["in", "and"]


def test_a_row_that_is_the_sum_of_those_before_is_answered(models, converse):
    answers = converse(models["table"], ["a,b\n1,2\n2,3\n3,1\n6,6\n"])
    assert answers[0].count("\n") == 4


def test_a_key_that_comes_late_is_not_ignored_silently(models, converse):
    with pytest.warns(UserWarning, match="'id' is ignored"):
        converse(models["table"], ['{"a": 1, "b": 2}\n', '{"a": 1, "b": 2, "id": 7}\n'])


@pytest.mark.parametrize(
    ("model", "messages"),
    [
        ("table", ["a,b\n1,2\n", "\n1,2\n", "1,2,3\n"]),
        ("table", ['{"a": 1, "b": 2}\n' * 2, '{"a": 1, "b": 2}\n' * 2, "{]\n"]),
        ("texts", ["one and so on\n", "two\nthree\n", "four\n\udcff\n"]),
        ("tagger", ["a O\nb O\n\n", "c O\nd O O\n\n"]),
    ],
)
def test_a_fault_has_its_line_in_the_whole_input(model, messages, models, converse):
    with pytest.raises(InputError, match="-, line 5:"):
        converse(models[model], messages)


@pytest.mark.parametrize(
    ("model", "content"),
    [
        ("table", b'[\n{"a": 1, "b": 2},\n{"a": -1, "b": 2}\n]\n'),
        ("table", gzip.compress(b"a,b\n1,2\n-1,2\n", mtime=0)),
        ("table", b"a,b\n" + b"1,2\n-1,2\n" * 20),
        ("tagger", b"sentence_id,token\n1,Mr\n1,Abc\n1,said\n2,in\n2,Def\n2,today\n"),
        ("tagger", b"We have seen that the words of Mr Abc, who said\nso, run on. They do."),
    ],
)
def test_a_file_that_is_piped_in_small_blocks_gives_the_same(
    model, content, models, monkeypatch, tmp_path
):
    monkeypatch.setattr(arriving, "_BLOCK_SIZE", 13)
    monkeypatch.setattr(arriving, "_MAX_PIECE_SIZE", 39)
    (path := tmp_path / "data").write_bytes(content)
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    with open(reading) as stdin:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", stdin)
        piped = "".join(predicted(models[model], DataFile(Path("-"), flush=list), "jsonl"))
    assert_same(piped, "".join(predicted(models[model], DataFile(path), "jsonl")))


def test_the_command_serves_as_a_co_process(models, tmp_path):
    models["table"].save(tmp_path / "model")
    command = [sys.executable, "-m", "gspen", "predict", tmp_path / "model", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, **pipes) as process:
        try:
            for number in range(3):
                process.stdin.write(b'{"id": %d, "a": 1, "b": 2}\n' % number)
                process.stdin.flush()
                answer = pool.submit(process.stdout.readline).result(PATIENCE)
                assert json.loads(answer)["id"] == str(number)
        finally:
            process.stdin.close()
        assert process.wait(PATIENCE) == 0
