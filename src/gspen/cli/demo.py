"""`gspen demo`."""

import json
import sys
from pathlib import Path

from gspen.experiments.demo import run
from gspen.storage import check_writable, write_atomically
from gspen.tables import table


def demo(out: Path, blend: float, seed: int, as_json: bool) -> None:
    check_writable(out)
    print("Training four models to read noisy words. A first run also compiles.", file=sys.stderr)
    results, picture = run(blend, seed)
    if as_json:
        print(json.dumps(results))
    else:
        rows = [[name, *(f"{x:.1%}" for x in scores.values())] for name, scores in results.items()]
        print(table(["model", "letters right", "words right"], rows))
    with write_atomically(out) as file:
        file.write(picture)
    print(f"saved {out}", file=sys.stderr)
