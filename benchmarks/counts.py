"""Inference under counts, on one thread, beside `scipy.optimize.milp`.

    python benchmarks/counts.py [PUZZLES.csv]

PUZZLES.csv has the columns `puzzle` and `solution`, each of 81 digits, with 0 for an empty cell.
"""

import argparse
import csv
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from scipy import optimize, sparse

import gspen

Outcome = TypeVar("Outcome")


def timed(function: Callable[[], Outcome], repeats: int = 2) -> tuple[float, Outcome]:
    """Return the least processor time of a few calls in milliseconds, and what they return."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        outcome = function()
        times.append(time.process_time() - start)
    return 1000 * min(times), outcome


def sudoku(path: Path) -> None:
    with path.open(encoding="utf-8") as file:
        digits = [[list(map(int, text)) for text in row] for row in list(csv.reader(file))[1:]]
    hints, solutions = (torch.tensor(digits) - 1).unbind(1)
    allowed = (hints[..., None] < 0) | (hints[..., None] == torch.arange(9))
    unary = torch.where(allowed, 0.0, -math.inf)
    cells = np.arange(81).reshape(9, 9)
    houses = [*cells, *cells.T, *cells.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)]
    counts = [gspen.Count(house, digit, 1, 1) for house in houses for digit in range(9)]
    groups = [9 * house + digit for house in houses for digit in range(9)]
    groups += list(np.arange(729).reshape(81, 9))
    rows = sparse.csc_array(
        sparse.csr_array((np.ones(9 * 324), np.ravel(groups), 9 * np.arange(325)))
    )

    def by_counts(scores: torch.Tensor) -> torch.Tensor:
        return gspen.infer(gspen.Graph(81), scores, temperature=0, constraints=counts).labels

    def by_milp(flags: torch.Tensor) -> torch.Tensor:
        bounds = optimize.Bounds(0, flags.flatten().numpy())
        found = optimize.milp(np.zeros(729), integrality=1, bounds=bounds, constraints=(rows, 1, 1))
        return torch.from_numpy(found.x.reshape(81, 9).argmax(1))

    solvers: dict[str, Callable[[], torch.Tensor]] = {
        "gspen, one batch": lambda: by_counts(unary),
        "gspen, one at a time": lambda: torch.cat([by_counts(one) for one in unary.split(1)]),
        "gspen, hints as scores": lambda: by_counts(allowed.float()),
        "scipy.optimize.milp": lambda: torch.stack([by_milp(flags) for flags in allowed]),
    }
    print(f"| {len(hints)} Sudoku puzzles | Solved | ms |\n|---|---|---|")
    for name, solver in solvers.items():
        milliseconds, labels = timed(solver)
        print(f"| {name} | {(labels == solutions).all(1).sum()} | {milliseconds:.1f} |")
    print()


def hierarchy(labels: int) -> list[gspen.Count]:
    """Each label implies its parent, and at most one of each label's four children is on."""
    counts = [gspen.Count([child, (child - 1) // 4], [0, 1], 1) for child in range(1, labels)]
    siblings = (range(first, min(first + 4, labels)) for first in range(1, labels, 4))
    return counts + [gspen.Count(nodes, at_most=1) for nodes in siblings]


def workloads() -> None:
    def binary(batch: int, nodes: int, mean: float) -> torch.Tensor:
        return torch.stack([torch.zeros(batch, nodes), 2 * torch.randn(batch, nodes) + mean], 2)

    torch.manual_seed(0)
    grid = gspen.Graph.grid(128, 128)
    problems = {
        "256 rows, a hierarchy of 50 labels": (
            gspen.Graph(50),
            binary(256, 50, -2),
            None,
            hierarchy(50),
        ),
        "256 rows, a hierarchy of 2,000": (
            gspen.Graph(2000),
            binary(256, 2000, -4),
            None,
            hierarchy(2000),
        ),
        "64 chains of 50, 9 tags, at most 2 of each of 4": (
            gspen.Graph.chain(50),
            2 * torch.randn(64, 50, 9),
            torch.randn(9, 9),
            [gspen.Count(range(50), tag, at_most=2) for tag in (1, 3, 5, 7)],
        ),
        "64 assignments of 20": (
            gspen.Graph(20),
            torch.randn(64, 20, 20),
            None,
            [gspen.Count(range(20), state, 1, 1) for state in range(20)],
        ),
        "A 128 × 128 grid, a quarter of it on": (
            grid,
            binary(1, grid.num_nodes, 0),
            gspen.Potts(0.7),
            [gspen.Count(range(grid.num_nodes), 1, 4096, 4096)],
        ),
    }
    print("| Workload | Best labels, ms | Proved best | Largest gap | Marginals of up to 16, ms |")
    print("|---|---|---|---|---|")
    for name, (graph, unary, pairwise, counts) in problems.items():
        infer = partial(gspen.infer, graph, pairwise=pairwise, constraints=counts)
        best_time, best = timed(partial(infer, unary, temperature=0))
        marginals_time, _ = timed(partial(infer, unary[:16]))
        proved = f"{(best.gap == 0).sum()} of {len(best.gap)}"
        print(
            f"| {name} | {best_time:.1f} | {proved} | {best.gap.max():.2g} | {marginals_time:.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("puzzles", nargs="?", type=Path)
    puzzles = parser.parse_args().puzzles
    torch.set_num_threads(1)
    if puzzles is not None:
        sudoku(puzzles)
    workloads()


if __name__ == "__main__":
    main()
