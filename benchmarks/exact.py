"""The time and the errors of `oracle="exact"`, on one thread.

    python benchmarks/exact.py [FOLDER]

FOLDER holds models of the UAI 2014 competition, and their marginals in `.MAR` files.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

import gspen

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.uai import read_marginals, read_model

MODELS = ("Grids_12", "DBN_11", "Segmentation_11")


def milliseconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the least processor time of a few calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def train(graph: gspen.Graph, batch: int, states: int, loss: str, oracle: str) -> None:
    unary = torch.randn(batch, graph.num_nodes, states, requires_grad=True)
    pairwise = torch.randn(graph.num_edges, states, states, requires_grad=True)
    labels = torch.randint(states, unary.shape[:2])
    gspen.GSPEN(graph, loss=loss, oracle=oracle).loss(unary, pairwise, labels).backward()


def refuse(graph: gspen.Graph) -> None:
    with suppress(gspen.InputError):
        gspen.infer(graph, torch.zeros(1, graph.num_nodes, 2), oracle="exact")
        raise AssertionError("the graph was not refused")


def competition(folder: Path) -> None:
    print("| Model | Best score | ms | log₁₀ Z | ms | Largest error of a marginal |")
    print("|---|---|---|---|---|---|")
    for name in MODELS:
        case = read_model(folder / f"{name}.uai")
        best = partial(case.infer, oracle="exact", temperature=0)
        marginals = partial(case.infer, oracle="exact")
        result = marginals()
        error = (result.unary[0] - read_marginals(folder / f"{name}.uai.MAR")).abs().max()
        print(
            f"| {name} | {best().value.item():.4f} | {milliseconds(best):.1f} "
            f"| {result.value.item() / math.log(10):.4f} | {milliseconds(marginals):.1f} "
            f"| {error:.0e} |"
        )


def grids() -> None:
    print('| Loss and backward, batch of 32 | Loss | "exact", ms | "auto", ms |')
    print("|---|---|---|---|")
    for height, width, states in ((4, 4, 2), (8, 8, 2), (2, 50, 10)):
        graph = gspen.Graph.grid(height, width)
        for loss in ("ssvm", "marginal"):
            exact, auto = (
                milliseconds(partial(train, graph, 32, states, loss, oracle))
                for oracle in ("exact", "auto")
            )
            print(f"| {height} × {width}, {states} states | {loss} | {exact:.1f} | {auto:.1f} |")
    refusal = milliseconds(partial(refuse, gspen.Graph.grid(1000, 1000)), repeats=1)
    print(f"\nRefusing a 1,000 × 1,000 grid: {refusal:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if folder is not None:
        competition(folder)
        print()
    grids()


if __name__ == "__main__":
    main()
