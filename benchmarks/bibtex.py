"""The paper's four models on Bibtex, through the command line: F1, time and memory.

python benchmarks/bibtex.py FOLDER
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gspen
from gspen.experiments.study import percent
from gspen.tables import table

PUBLISHED = {
    "unary": (43.3, 44.1),
    "struct": (45.8, 46.1),
    "spen": (46.6, 46.5),
    "gspen": (47.5, 48.6),
}
GSPEN = [sys.executable, "-m", "gspen"]


def run(folder: Path, model: str, recipe: str, seed: int) -> tuple[float, float, float, float]:
    """Validation F1, test F1, and the training run's seconds and peak gigabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model.gspen")
        options = ["--model", model, "--recipe", recipe, "--seed", str(seed), "--out", out]
        started = time.monotonic()
        command = [*GSPEN, "train", folder / "bibtex-train.arff", *options]
        with subprocess.Popen(command, stdout=sys.stderr) as training:
            _, status, usage = os.wait4(training.pid, 0)
        seconds = time.monotonic() - started
        if status:
            sys.exit("training failed")
        command = [*GSPEN, "evaluate", out, folder / "bibtex-test.arff", "--json"]
        test = json.loads(subprocess.check_output(command))["f1"]
        validation = [stage for stage in gspen.load(out).history_ if stage["kept"]][-1]["score"]
    return validation, test, seconds, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds bibtex-train.arff and bibtex-test.arff")
    parser.add_argument("--models", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--recipe", default="paper-bibtex")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for model in options.models:
        runs = [run(options.folder, model, options.recipe, seed) for seed in range(options.seeds)]
        print(model, runs, file=sys.stderr)
        validation, test, seconds, gigabytes = zip(*runs, strict=True)
        cost = f"{statistics.fmean(seconds):.0f}", f"{max(gigabytes):.2f}"
        published = " / ".join(map(str, PUBLISHED[model]))
        rows.append([model, percent(validation), percent(test), published, *cost])
    print(table(["model", "validation F1", "test F1", "published", "seconds", "GB"], rows))


if __name__ == "__main__":
    main()
