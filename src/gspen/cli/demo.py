"""`gspen demo`."""

import json
import os
import sys
from pathlib import Path

from gspen.cli.files import format_by_name, is_standard_output, open_output
from gspen.errors import InputError
from gspen.experiments.demo import run
from gspen.storage.atomic import check_writable
from gspen.tables import table

_FORMATS = {
    f".{name}": name for name in ("png", "jpg", "jpeg", "tif", "tiff", "webp", "svg", "pdf")
}


def demo(out: Path, blend: float, seed: int, as_json: bool) -> None:
    check_writable(out)
    form = format_by_name(out, _FORMATS, "png")
    piped = is_standard_output(out) and out != Path(os.devnull)
    if piped and as_json:
        raise InputError("--json and the picture cannot share standard output; give --out a file")
    print("Training four models to read noisy words. A first run also compiles.", file=sys.stderr)
    results, picture = run(blend, seed, form)
    if as_json:
        print(json.dumps(results))
    else:
        rows = [[name, *(f"{x:.1%}" for x in scores.values())] for name, scores in results.items()]
        print(
            table(["model", "letters right", "words right"], rows),
            file=sys.stderr if piped else sys.stdout,
        )
    with open_output(out) as file:
        file.write(picture)
    print(f"saved {out}", file=sys.stderr)
