import csv
import json
from pathlib import Path

import pytest

import gspen
from tests.cli.test_tagging import call, records

AUTHORS, TITLES = ["Lind, B.", "Moss, A. C.", "Ek, T."], ["On ice. A study.", "Why rain?", "Tides."]


def reference(number):
    fields = {
        "author": AUTHORS[number % 3],
        "date": f"({1990 + number}).",
        "title": TITLES[number % 2],
    }
    text = " ".join(fields.values())
    spans = [[text.index(x), text.index(x) + len(x), name] for name, x in fields.items()]
    return {"id": f"r{number}", "text": text, "label": spans}


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write("train.jsonl", map(reference, range(24)))
        Path("names.csv").write_text('name,phrase\nperson,"Lind, B."\n')
        Path("rules.csv").write_text("at_most,1,title\n")
        options = "--model struct --gazetteer names.csv --rules rules.csv"
        assert not call(patch, f"train train.jsonl {options} --out m")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(command, status=0):
        assert (call(monkeypatch, command) or 0) == status
        return capsys.readouterr()

    monkeypatch.chdir(folder)
    return run


def test_a_record_gets_one_line_with_its_id(run):
    rows = [reference(30), reference(31)]
    write("new.jsonl", [{"id": row["id"], "text": row["text"]} for row in rows])
    Path("new.txt").write_text("\n\n".join(row["text"] for row in rows))
    for name, ids in (("new.jsonl", ["r30", "r31"]), ("new.txt", [0, 2])):
        lines = records(run(f"predict m {name}").out)
        assert [line["id"] for line in lines] == ids
        spans = [
            [[x["start_char"], x["end_char"], x["type"]] for x in y["entities"]] for y in lines
        ]
        assert spans == [row["label"] for row in rows]
    assert json.loads(run("evaluate m train.jsonl --json").out)["f1"] == 1


def test_lines_without_spaces_are_records_and_not_a_column_of_tokens(run):
    Path("codes.txt").write_text("AB-12\nCD-34\n")
    assert [line["id"] for line in records(run("predict m codes.txt").out)] == [0, 1]


def test_the_model_holds_its_options(run):
    model = gspen.load("m")
    assert (model.rules, model.gazetteers.names) == ([("at_most", 1, "title")], ["person"])


def test_known_spans_are_kept_and_a_fault_has_its_line(run):
    rows = [{"text": "Ek, T. (2001). Tides.", "label": [[7, 14, name]]} for name in ("author", "x")]
    write("known.jsonl", rows[:1])
    (line,) = records(run("predict m known.jsonl --known").out)
    assert ("author", "(2001).") in [(x["type"], x["text"]) for x in line["entities"]]
    write("known.jsonl", rows)
    assert "known.jsonl, line 2: the model has no" in run("predict m known.jsonl --known", 2).err


def test_a_model_of_numbered_tags_names_them_and_cuts_text_as_its_tokens_were(run):
    tokens = ["Lind,", "B.", "(2001).", "Tides.", "Oslo:", "Pax."]
    write("numbers.jsonl", [{"tokens": tokens, "ner_tags": [1, 2, 0, 0, 0, 0]}] * 12)
    assert "names only 0 to 1" in run("train numbers.jsonl --tag-names O,B-A --out n", 2).err
    run("train numbers.jsonl --tag-names O,B-A,I-A --model unary --out n")
    assert json.loads(run("evaluate n numbers.jsonl --json").out)["f1"] == 1
    write("raw.jsonl", [{"text": " ".join(tokens)}] * 2)
    lines = records(run("predict n raw.jsonl").out)
    assert [(line["id"], line["tokens"]) for line in lines] == [(0, tokens), (1, tokens)]
    assert lines[0]["entities"][0]["text"] == "Lind, B."
    Path("raw.csv").write_text(f"id,text\n0,  {' '.join(tokens).replace(',', '')}\n")
    assert records(run("predict n raw.csv").out)[0]["entities"][0]["start_char"] == 2


def test_offsets_count_every_character_of_a_cell_of_csv(run):
    texts = [start + reference(30)["text"] for start in ("", "  ", "\r\n")]
    texts.append("  Why rain? Tides.")  # Without a comma, it gets no quotes.
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    for text, line in zip(texts, records(run("predict m new.csv").out), strict=True):
        assert line["entities"]
        assert all(text[x["start_char"] : x["end_char"]] == x["text"] for x in line["entities"])


def test_a_model_of_spans_is_scored_on_them_beside_a_set_of_labels(run):
    write("batch.jsonl", [reference(3) | {"tags": ["batch1"]}])
    assert json.loads(run("evaluate m batch.jsonl --json").out)["f1"] == 1


def test_a_file_that_is_one_document_has_an_id(run):
    text = "Ann left the town in the morning. " * 15
    spans = [[start, start + 3, "PER"] for start in range(0, len(text), 34)]
    write("prose.jsonl", [{"text": text, "label": spans}] * 4)
    printed = run("train prose.jsonl --model unary --out prose")
    assert "a document of sentences" in printed.out + printed.err
    Path("prose.txt").write_text("Ann left.\nAnn came back.\n")
    assert [line["id"] for line in records(run("predict prose prose.txt").out)] == [0]
