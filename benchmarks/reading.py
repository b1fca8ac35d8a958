"""Seconds that `gspen.read` takes for n and for 10n rows, each in a process of its own.

python benchmarks/reading.py [--rows 100000] [--repeats 3] [csv jsonl parquet conll arff svm]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import streaming

WORDS = [f"w{number}" for number in range(5000)]
# The imports are not timed, since their constant cost would flatter the ratio.
PROGRAM = """
import sys, time, gspen, pandas, pyarrow.parquet
gspen.read(sys.argv[1])
start = time.perf_counter()
data = gspen.read(sys.argv[2])
print(time.perf_counter() - start)
"""
WARM_UP_ROWS = 100


def tickets(count: int) -> Iterator[dict[str, object]]:
    """A mixed table: an id, numbers, a category, a date, a text and labels."""
    rng = random.Random(0)
    for row in range(count):
        yield {
            "id": row,
            "price": round(rng.lognormvariate(3, 1), 2),
            "seats": rng.randint(1, 50),
            "plan": rng.choice(["free", "pro", "team"]),
            "day": f"{rng.randint(2015, 2024)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
            "text": " ".join(rng.choices(WORDS, k=8)),
            "labels": rng.sample("abcdefghij", rng.randint(1, 3)),
        }


def write(path: Path, count: int) -> Path:
    if path.suffix == ".csv":
        frame = pd.DataFrame(tickets(count))
        frame.assign(labels=frame["labels"].str.join("|")).to_csv(path, index=False)
    elif path.suffix == ".parquet":
        pd.DataFrame(tickets(count)).to_parquet(path)
    elif path.suffix == ".jsonl":
        with path.open("w") as file:
            file.writelines(f"{json.dumps(ticket)}\n" for ticket in tickets(count))
    else:
        streaming.write(path, count)
    return path


def seconds(warm_up: Path, data: Path, repeats: int) -> float:
    """The least of several timings."""
    command = [sys.executable, "-c", PROGRAM, warm_up, data]
    return min(float(subprocess.check_output(command)) for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["csv", "jsonl", "parquet", "conll"])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"| Format | Seconds for {options.rows:,} rows | For {10 * options.rows:,} | Ratio |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for form in options.formats:
            warm_up = write(Path(folder, f"warm-up.{form}"), WARM_UP_ROWS)
            small, large = (
                seconds(warm_up, write(Path(folder, f"data.{form}"), count), options.repeats)
                for count in (options.rows, 10 * options.rows)
            )
            print(f"| {form} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
