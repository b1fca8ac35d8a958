"""Standard input and output, outputs that are inputs, formats by name, and signals."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gspen
from tests.cli.test_commands import call, records, write_npz
from tests.toys import sentences, signs

RELEASED = Path(__file__).parents[1] / "storage" / "released"
NAMES = ["a,b", 'say "é"', "c"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    X, y = signs()
    table = pd.DataFrame(X).add_prefix("x").rename_axis("id")
    table["labels"] = [json.dumps(np.array(NAMES)[row == 1].tolist()) for row in y]
    table.to_csv(folder / "in.csv")
    write_npz(folder / "in.npz", *sentences())
    shutil.copy(RELEASED / "v1-documents.gspen", folder / "tokens")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert not call(patch, "train in.csv --model unary --out sets")
        assert not call(patch, "train in.npz --model unary --out arrays")
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsysbinary):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, stdin=os.devnull, code=0):
        capsysbinary.readouterr()
        with Path(stdin).open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            assert call(monkeypatch, command) == code
        return capsysbinary.readouterr()

    return run


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("decoy", [Path.touch, Path.mkdir], ids=["file", "folder"])
def test_a_dash_is_the_stream_whatever_has_that_name(run, decoy):
    decoy(Path("-"))
    before = contents()
    expected = run("predict sets in.csv").out
    assert run("predict sets - --out -", "in.csv").out == expected
    assert run("predict - in.csv", "sets").out == expected
    assert run("evaluate sets -", "in.csv").out == run("evaluate sets in.csv").out
    assert run("train - --model unary --out -", "in.csv").out == Path("sets").read_bytes()
    assert contents() == before


def test_a_report_goes_to_standard_output_or_into_a_compressed_file(run):
    page = run("report sets in.csv --out -").out
    assert page.lower().startswith(b"<!doctype html>")
    run("report sets in.csv --out page.html.gz")
    assert gzip.decompress(Path("page.html.gz").read_bytes()).lower().startswith(b"<!doctype html>")


def test_a_file_named_dash_is_reached_through_its_folder(run):
    assert not run("predict sets in.csv --format csv --out ./-").out
    assert Path("-").read_text(encoding="utf-8").startswith("id,labels,")
    shutil.copy("in.csv", "-")
    assert run("predict sets ./-").out == run("predict sets in.csv").out


def test_validation_data_and_rules_may_come_from_standard_input(run):
    train = "train in.csv --model unary --out -"
    assert run(f"{train} --valid -", "in.csv").out == run(f"{train} --valid in.csv").out
    Path("tree").write_text('<labels><label name="c"><label name="a,b"/></label></labels>')
    assert b"rules, from -: 1 implies" in run(f"{train} --rules -", "tree").err


@pytest.mark.parametrize(
    ("content", "labels", "tokens"),
    [
        ("text;Tags\nhello there;a\nbye now;b\n", None, False),
        ("text\ttopic\nhello there\ta\nbye now\tb\n", "topic", False),
        ("Ann\tB-PER\nleft\tO\n\nBob\tB-PER\n", None, True),
        ("Export\n\ntext,labels\nhello there,a\nbye now,b\n", None, False),
        ("Ann B-PER\ntags, O\nleft O\n", None, True),
        ("tags O\n, O\nAnn B-PER\n", None, True),
    ],
)
def test_a_compressed_stream_is_a_table_if_its_header_says_so(monkeypatch, content, labels, tokens):
    packed = gzip.compress(content.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    data = gspen.read("-", labels=labels)
    assert data.label_names == (["B-PER", "O"] if tokens else ["a", "b"])


@pytest.mark.parametrize(
    "command",
    [
        "predict sets - --out in.csv",
        "predict sets - --out soft.csv",
        "predict sets hard.csv --out in.csv",
        "train - --out in.csv",
        "train in.npz --valid - --out hard.csv",
        "report sets - --out in.csv",
        "train in.csv --out in.xml",
        "train hard.csv --labels in.xml --out in.xml",
        "train in.npz --encoder bilstm-cnn:in.xml --out in.xml",
        "train pictures.csv --out cat.png",
    ],
)
def test_no_input_is_overwritten(run, command):
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    Path("in.xml").write_text('<labels><label name="c"/></labels>')
    Image.new("RGB", (4, 4)).save("cat.png")
    Path("pictures.csv").write_text("photo,labels\ncat.png,cat\ncat.png,pet\n")
    before = contents()
    assert b"would overwrite the input" in run(command, "in.csv", code=2).err
    assert contents() == before


def test_standard_output_is_not_appended_to_the_input(run, monkeypatch):
    before = contents()
    with Path("in.csv").open("a") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert b"standard output would overwrite" in run("predict sets in.csv", code=2).err
    assert contents() == before


@pytest.mark.parametrize("name", ["x.csv", "x.CSV", "x.tsv", "x.csv.gz", "x.tsv.bz2", "x.csv.xz"])
def test_label_sets_are_written_as_the_name_says_and_can_be_read_again(run, name):
    expected = records(run("predict sets in.csv").out.decode())
    assert not run(f"predict sets in.csv --out {name}").err
    table = pd.read_csv(name, sep="\t" if "tsv" in name else ",")
    assert list(table) == [
        "id",
        "labels",
        *(f"p({label})" for label in sorted(NAMES)),
        "confidence",
    ]
    probabilities = [list(line["probabilities"].values()) for line in expected]
    np.testing.assert_allclose(table.iloc[:, 2:-1], probabilities, atol=2e-6)
    data = gspen.read(name)
    label_sets = [np.array(data.label_names)[row == 1].tolist() for row in data.y]
    assert label_sets == [line["labels"] for line in expected]
    assert data.ids == [line["id"] for line in expected]


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ("x.txt", open),
        ("x.jsonl.bz2", bz2.open),
        ("x.xz", lzma.open),
        ("--format jsonl x.csv", open),
    ],
)
def test_json_lines_are_written_if_asked_for_or_the_name_says_nothing(run, options, read):
    *more, name = options.split()
    run(f"predict sets in.csv {' '.join(more)} --out {name}")
    with read(name, "rb") as file:
        assert file.read() == run("predict sets in.csv").out


def test_a_table_of_tags_has_a_row_per_position(run):
    lines = [{"id": "first", "tokens": ["Mr", "-", "a,b"]}, {"tokens": ['"', "=A1"]}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    expected = records(run("predict tokens in.jsonl").out.decode())
    run("predict tokens in.jsonl --out x.csv")
    assert pd.read_csv("x.csv").to_dict("list") == {
        "sentence_id": ["first"] * 3 + ["1"] * 2,
        "position": [0, 1, 2, 0, 1],
        "token": ["Mr", "-", "a,b", '"', "'=A1"],
        "tag": [tag for line in expected for tag in line["tags"]],
    }
    run("predict arrays in.npz --out x.tsv")
    tags = pd.read_csv("x.tsv", sep="\t").groupby("sequence_id").tag.agg(list).tolist()
    assert tags == gspen.load("arrays").predict(gspen.read("in.npz").X)


def test_conll_is_written_by_name_and_conll_u_only_from_itself(run):
    Path("in.txt").write_text("Mr Abcdef said so.")
    run("predict tokens in.txt --out x.conll")
    assert Path("x.conll").read_bytes() == run("predict tokens in.txt --format conll").out
    assert b"only for input in CoNLL-U" in run("predict tokens in.txt --out x.conllu", code=2).err
    Path("in.conllu").write_text("1\tMr" + "\t_" * 8 + "\n")
    run("predict tokens in.conllu --out x.conllu")
    assert Path("x.conllu").read_bytes() == run("predict tokens in.conllu --format conll").out


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "out"), [("SIGTERM", "x.csv"), ("SIGHUP", "x.csv"), ("SIGKILL", "-")]
)
def test_a_piped_prediction_that_is_stopped_leaves_nothing(run, tmp_path, name, out):
    Path("x.csv").write_text("old")
    Path("scratch").mkdir()
    before = contents()
    command = [sys.executable, "-m", "gspen", "predict", "sets", "-", "--out", out]
    env = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": env}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Undoes nohup.
    with subprocess.Popen(command, **options) as process:
        process.stdin.write(b"x" * 2**21)  # More than a pipe holds, so the copying has begun.
        process.stdin.flush()
        assert (contents() != before) == (out != "-")  # So has the output.
        process.send_signal(number := getattr(signal, name))
        process.stdin.close()
        assert (process.wait(60), process.stderr.read()) == (-number, b"")
    assert contents() == before
