import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gspen.cli.app import app

RELEASED = Path(__file__).parents[1] / "storage" / "released"


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "gspen", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_do_not_import_torch(option):
    assert "typer" in (imported := imported_by(option))
    assert not {"torch", "numpy"} & imported


def test_help_shows_each_commands_summary_whole():
    lines = CliRunner().invoke(app, ["--help"]).output.splitlines()
    commands = lines[lines.index("Commands:") + 1 :]
    assert not [line for line in commands if line.endswith("...")]


def test_prediction_does_not_import_what_only_training_needs(tmp_path):
    (data := tmp_path / "data.txt").write_text("Mr Abcdef said so.")
    assert "torch" in (imported := imported_by("predict", RELEASED / "v1-documents.gspen", data))
    assert not {"sklearn", "pandas", "matplotlib", "transformers", "jinja2"} & imported


def test_inference_does_not_import_what_only_its_display_needs():
    program = (
        "import sys, torch, gspen; gspen.infer(gspen.Graph(2), torch.zeros(1, 2, 2)); "
        "print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "gspen.solvers.infer" in imported
    assert "jinja2" not in imported
