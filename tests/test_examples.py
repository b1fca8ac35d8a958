import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def figures(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return list(map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out)))

    return figures


def test_the_handwriting_loop_learns_both_ways(run, data_folder):
    errors = run("handwriting_crf.py", data_folder / "ocr/letters.npz", "--epochs", 1)
    assert len(errors) == 2
    assert max(errors) < 40  # Guessing gets 96% wrong.


def test_the_horses_example_trains_the_four_models(run, data_folder):
    overlaps = run("horses.py", data_folder / "horses/horses32.npz", "--epochs", 2, "--seeds", 1)
    assert len(overlaps) == 4
    assert min(overlaps) > 0
