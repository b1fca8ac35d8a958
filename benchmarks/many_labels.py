"""Time and peak memory of the commands on thousands of labels.

python benchmarks/many_labels.py [--csv many-labels.csv] [--rows 10000] [--labels 10000]

It trains on the CSV file, if one is given, and on a generated sparse set. It then runs the other
commands on each. The targets for training are 5 minutes and 2 GB on the file, and 4 GB on 10,000
rows of 10,000 labels.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gspen.tables import table

FEATURES, TOPIC_SIZE, LABELS_PER_ROW = 20_000, 20, 5


def write_generated(path: Path, rows: int, labels: int) -> None:
    """Write LIBSVM. A row has one label in turn, so all occur, and a few more of that one's topic.

    Its words are two of each label's own three, and twenty by Zipf's law.
    """
    random = np.random.default_rng(0)
    own_words = random.integers(FEATURES, size=(labels, 3))
    with path.open("w") as file:
        for row in range(rows):
            first = row * max(labels, rows) // rows % labels
            topic = first - first % TOPIC_SIZE
            others = topic + random.zipf(1.5, LABELS_PER_ROW - 1) % TOPIC_SIZE
            chosen = np.unique(np.append(others, first).clip(max=labels - 1))
            telling = random.permuted(own_words[chosen], axis=1)[:, :2]
            words = np.unique(np.append(telling, random.zipf(1.1, 20) % FEATURES))
            print(",".join(map(str, chosen)), *(f"{word + 1}:1" for word in words), file=file)


def measure(*arguments: object) -> list[str]:
    """Run a command, and return its seconds and its peak resident memory in GB."""
    started = time.monotonic()
    command = [sys.executable, "-m", "gspen", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return [f"{time.monotonic() - started:.0f}", f"{usage.ru_maxrss * unit / 1e9:.2f}"]


def run(name: str, data: Path, folder: Path, commands: list[str]) -> list[list[str]]:
    model = folder / f"{data.stem}.gspen"
    cost = measure("train", data, "--out", model)
    rows = [[name, "train", *cost, f"{model.stat().st_size / 1e6:.1f}"]]
    options = {
        "predict": ["--top", 5, "--out", model.with_suffix(".jsonl")],
        "evaluate": [],
        "report": ["--out", model.with_suffix(".html")],
    }
    for command in commands:
        rows.append([name, command, *measure(command, model, data, *options[command]), ""])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, help="a table with thousands of labels")
    parser.add_argument("--rows", type=int, default=10_000, help="0 skips the generated set")
    parser.add_argument("--labels", type=int, default=10_000)
    others = ["predict", "evaluate", "report"]
    parser.add_argument("--commands", nargs="*", choices=others, default=others, help="after train")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.csv:
            rows += run(options.csv.name, options.csv, folder, options.commands)
        if options.rows:
            data = folder / "generated.svm"
            write_generated(data, options.rows, options.labels)
            rows += run(f"{options.rows:,} × {options.labels:,}", data, folder, options.commands)
    print(table(["data", "command", "seconds", "GB", "model, MB"], rows, left=2))


if __name__ == "__main__":
    main()
