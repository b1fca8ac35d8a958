"""Peak memory of `gspen predict` on n and on 10n rows.

python benchmarks/streaming.py [--rows 10000] [csv arff conll jsonl svm]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

FEATURES = 30
NAMES = [f"x{column}" for column in range(FEATURES)]


def rows(count: int) -> Iterator[tuple[list[float], list[int]]]:
    rng = random.Random(0)
    for _ in range(count):
        numbers = [round(rng.gauss(0, 1), 4) for _ in NAMES]
        yield numbers, [int(number > 0) for number in numbers[:3]]


def records(count: int) -> Iterator[dict[str, object]]:
    for row, (numbers, on) in enumerate(rows(count)):
        labels = "|".join(name for name, flag in zip("abc", on, strict=True) if flag)
        words = {"colour": f"c{row % 7}", "note": f"row {row} is of kind {labels}"}
        yield {"id": row, **dict(zip(NAMES, numbers, strict=True)), **words, "labels": labels}


def csv(count: int) -> Iterator[str]:
    yield ",".join(next(records(1)))
    yield from (",".join(map(str, record.values())) for record in records(count))


def jsonl(count: int) -> Iterator[str]:
    return map(json.dumps, records(count))


def arff(count: int) -> Iterator[str]:
    yield "@relation 'toy: -C 3'"
    yield from (f"@attribute {name} numeric" for name in [*"abc", *NAMES])
    yield "@data"
    yield from (",".join(map(str, [*on, *numbers])) for numbers, on in rows(count))


def svm(count: int) -> Iterator[str]:
    for numbers, on in rows(count):
        labels = ",".join(str(label) for label, flag in enumerate(on) if flag)
        yield " ".join([labels, *(f"{at}:{number}" for at, number in enumerate(numbers, 1))])


def conll(count: int) -> Iterator[str]:
    """A row is a sentence of six tokens."""
    for numbers, _ in rows(count):
        yield from (f"Ann{x:.1f} B-PER" if x > 1 else f"w{x:.2f} O" for x in numbers[:6])
        yield ""


WRITERS = {writer.__name__: writer for writer in (csv, arff, conll, jsonl, svm)}


def write(path: Path, count: int) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in WRITERS[path.suffix[1:]](count))
    return path


def run(*arguments: object) -> tuple[float, float]:
    """Peak resident megabytes, and seconds."""
    command, start = [sys.executable, "-m", "gspen", *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    return usage.ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    ), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["csv", "arff", "conll"])
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    print(
        f"| Format | MB at {options.rows:,} rows | MB at {10 * options.rows:,} | Ratio | Seconds |"
    )
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for form in options.formats:
            data, model = Path(folder, f"data.{form}"), Path(folder, f"{form}.gspen")
            run("train", write(data, 100), "--model", "unary", "--out", model)
            (small, _), (large, seconds) = (
                run("predict", model, write(data, count))
                for count in (options.rows, 10 * options.rows)
            )
            cells = form, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}", f"{seconds:.0f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
