"""What rules cost, in CPU time on one thread: checking them, and deciding under them.

python benchmarks/rules.py
"""

import time
from collections.abc import Callable

import numpy as np
import torch

from gspen.rows.labels import as_rules
from gspen.rows.rules import LabelRules

Listed = list[tuple[str | int, ...]]


def hierarchy(count: int) -> Listed:
    return [("implies", child, (child - 1) // 8) for child in range(1, count)]


def exclusive_siblings(count: int) -> Listed:
    firsts = range(1, count - 1, 8)
    return [("at_most", 1, *range(first, min(first + 8, count))) for first in firsts]


CASES: dict[str, tuple[int, Listed]] = {
    "one_of and at_most": (20, [("one_of", *range(8)), ("at_most", 2, *range(6, 20))]),
    "hierarchy": (5000, hierarchy(5000)),
    "derived parents": (5000, [("implies", leaf, f"p{leaf // 8}") for leaf in range(5000)]),
    "hierarchy, exclusive siblings": (2000, hierarchy(2000) + exclusive_siblings(2000)),
}


def milliseconds(work: Callable[..., object], *arguments: object) -> str:
    start = time.process_time()
    work(*arguments)
    return f"{1000 * (time.process_time() - start):,.1f}"


def decide(rules: LabelRules, probabilities: np.ndarray) -> None:
    rules.best(rules.project(probabilities)[:, : rules.num_trained] - 0.2)


def main() -> None:
    torch.set_num_threads(1)
    print("| Rules | Labels | Checking, ms | One row, ms | 256 rows, ms |\n|---|---|---|---|---|")
    for name, (count, listed) in CASES.items():
        names = [f"label {label}" for label in range(count)]
        probabilities = np.random.default_rng(0).beta(3 / count, 1, (256, count))
        rules = LabelRules(listed, names)
        decide(rules, probabilities[:8])  # Kernels load, and the counts are built.
        figures = [
            milliseconds(as_rules, listed, names),
            milliseconds(decide, rules, probabilities[:1]),
            milliseconds(decide, rules, probabilities),
        ]
        print(f"| {name} | {count:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
