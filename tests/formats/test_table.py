"""What the readers give, before any column has a role."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import DataFile, Schema, stream_for_model
from gspen.formats.opening import open_sheet

FRAME = pd.DataFrame({"x": [1.5], "on": [True], "code": ["007"], "day": [datetime(2024, 2, 3)]})
WRITERS = {
    "a.parquet": FRAME.to_parquet,
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "a.jsonl": lambda path: FRAME.iloc[:, :3].to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_typed_file_s_cells_keep_their_types(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = open_sheet(DataFile(tmp_path / name), name[2:], lambda heading: False).read()
    cells = [table.cells(field)[0] for field in table.fields]
    assert cells[:3] == [1.5, True, "007"]
    assert cells[3:] == ([] if name == "a.jsonl" else [datetime(2024, 2, 3)])


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_stored_number_is_never_taken_for_thousands(tmp_path, name):
    frame = pd.DataFrame({"stored": [1.234, 2], "written": ["1.234", "0,5"], "labels": "a"})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert gspen.read(tmp_path / name).X.to_numpy().tolist() == [[1.234, 1234], [2, 0.5]]


def test_a_text_file_is_opened_once(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text(",x,day,labels\n" + "0,1.5,13/02/2024,a\n" * 20)
    opened, open_path = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda self, *mode: opened.append(self) or open_path(self, *mode)
    )
    gspen.read(path)
    assert opened == [path]
    list(stream_for_model(DataFile(path), Schema(["x", "day"], 2, ["a"], types=["number", "date"])))
    assert opened == [path, path]


def test_numbers_and_texts_are_read_for_a_model_without_pandas(tmp_path):
    (tmp_path / "numbers.csv").write_text('x,z\n"$1,200.50",2\n')
    (tmp_path / "texts.csv").write_text("body\nSo good\n31 Dec 2024\nNot at all\n")
    program = """if True:
        import sys
        from pathlib import Path
        from gspen.formats import DataFile, Schema, stream_for_model
        numbers, texts = DataFile(Path("numbers.csv")), DataFile(Path("texts.csv"))
        print(next(stream_for_model(numbers, Schema(None, 2, ["a"]))).X.tolist())
        print(len(next(stream_for_model(texts, Schema(None, None, ["a"]))).X))
        print("pandas" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.splitlines() == ["[[1200.5, 2.0]]", "3", "False"]


def test_closed_standard_input_is_an_input_error(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="cannot read -: standard input is closed"):
        gspen.read("-")
