"""`gspen demo`."""

import json
import os
import sys
from pathlib import Path

from gspen.cli.files import format_by_name, is_standard_output, open_output
from gspen.errors import InputError
from gspen.experiments.demo import TRAINING_WORDS, run_demo
from gspen.storage.atomic import check_writable
from gspen.tables import table

_FORMATS = {
    f".{name}": name for name in ("png", "jpg", "jpeg", "tif", "tiff", "webp", "svg", "pdf")
}


def demo(out: Path, blend: float, seed: int, as_json: bool) -> None:
    """Run the demo, print the models' accuracies, and save the picture."""
    check_writable(out)
    image_format = format_by_name(out, _FORMATS, "png")
    is_piped = is_standard_output(out) and out != Path(os.devnull)
    if is_piped and as_json:
        raise InputError("--json and the picture cannot share standard output; give --out a file")

    print(
        f"Training four models to read {TRAINING_WORDS:,} noisy words, the paper's middle setting. "
        "A first run also compiles.",
        file=sys.stderr,
    )
    accuracies, picture = run_demo(blend, seed, image_format)
    text = json.dumps(accuracies) if as_json else _accuracy_table(accuracies)
    print(text, file=sys.stderr if is_piped else sys.stdout)
    with open_output(out) as file:
        file.write(picture)
    print(f"saved {out}", file=sys.stderr)


def _accuracy_table(accuracies: dict[str, dict[str, float]]) -> str:
    rows = [
        [model, f"{scores['char_accuracy']:.1%}", f"{scores['word_accuracy']:.1%}"]
        for model, scores in accuracies.items()
    ]
    return table(["model", "letters right", "words right"], rows)
