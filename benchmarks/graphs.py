"""A graph per example beside a call per graph, and the time to prepare and train a large graph.

    python benchmarks/graphs.py FORMS

FORMS is a folder with `train-nodes.csv` and `train-edges.csv`. Times are one thread's CPU time.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import gspen
from gspen import Graph
from gspen.oracles import bridge
from gspen.oracles.topology import topology

STATES = 4
BATCH = 32
FEW_SWEEPS = {"loss": "marginal", "entropy": "bethe", "max_iter": 5}


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """Return the least CPU time of several runs, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times[1:])


def read_graphs(folder: Path) -> list[Graph]:
    with (folder / "train-nodes.csv").open(encoding="utf-8", newline="") as file:
        sizes = Counter(row["graph"] for row in csv.DictReader(file))
    pairs = defaultdict(list)
    with (folder / "train-edges.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            pairs[row["graph"]].append((int(row["source"]), int(row["target"])))
    indices = {name: np.array(pairs[name], int).reshape(-1, 2).T for name in sizes}
    return [Graph.from_edge_index(indices[name], size)[0] for name, size in sizes.items()]


def random_problem(graphs: list[Graph], states: int) -> tuple[torch.Tensor, ...]:
    """Return padded node scores, edge scores and labels."""
    nodes = len(graphs), max(graph.num_nodes for graph in graphs)
    edges = len(graphs), max(graph.num_edges for graph in graphs)
    pairwise = torch.randn(*edges, states, states) / 2
    return torch.randn(*nodes, states), pairwise, torch.randint(states, nodes)


def predicting(**options: object) -> Callable[..., object]:
    return lambda graph, unary, pairwise, _: gspen.infer(graph, unary, pairwise, **options)


def training(**options: object) -> Callable[..., object]:
    layer = gspen.GSPEN(**options)

    def step(graph: object, unary: torch.Tensor, pairwise: torch.Tensor, labels: object) -> None:
        scores = unary.detach().requires_grad_(), pairwise.detach().requires_grad_()
        layer.loss(*scores, labels, graph=graph).backward()

    return step


def compare_batches(graphs: list[Graph]) -> None:
    batches = []
    singles = []
    for start in range(0, len(graphs), BATCH):
        part = graphs[start : start + BATCH]
        unary, pairwise, labels = random_problem(part, STATES)
        batches.append((part, unary, pairwise, labels))
        for row, graph in enumerate(part):
            nodes = row, None, slice(graph.num_nodes)
            edges = row, None, slice(graph.num_edges)
            singles.append((graph, unary[nodes], pairwise[edges], labels[nodes]))
    workloads = {
        "best labelling": predicting(temperature=0),
        'marginals, "tree"': predicting(),
        'marginals, "bethe"': predicting(entropy="bethe"),
        '"ssvm" and backward': training(),
        '"marginal" and backward, 5 sweeps': training(**FEW_SWEEPS),
    }
    print(f"{len(graphs)} graphs, {STATES} states, in batches of {BATCH} beside one call each")
    for name, call in workloads.items():
        together = seconds(lambda call=call: [call(*problem) for problem in batches])
        apart = seconds(lambda call=call: [call(*problem) for problem in singles])
        print(f"  {name:36}{together * 1e3:7.1f} ms{apart * 1e3:8.1f} ms{apart / together:6.1f}x")


def prepare(graph: Graph) -> None:
    """Work out all that the first call of `infer` needs, with the default entropy."""
    shape = topology(graph)
    _ = shape.adjacency, shape.trees if shape.is_forest else shape.forest_shares


def time_preparation() -> None:
    size = 1_000_000
    grid = Graph.grid(1000, 1000).edges.T
    both_ways = torch.cat([grid, grid.flip(0)], 1)
    scattered = torch.randint(size, (2, 2 * size))
    builders = {
        "Graph.chain": lambda: Graph.chain(size),
        "Graph.grid": lambda: Graph.grid(1000, 1000),
        "from_edge_index, a grid both ways": lambda: Graph.from_edge_index(both_ways, size)[0],
        "from_edge_index, 2,000,000 at random": lambda: Graph.from_edge_index(scattered, size)[0],
    }
    print("Preparing a graph of 1,000,000 nodes")
    for name, build in builders.items():
        print(f"  {name:38}{seconds(lambda build=build: prepare(build()), 1):5.2f} s")


def time_large_graph(*, compare: bool) -> None:
    graph, _ = Graph.from_edge_index(torch.randint(100_000, (2, 500_000)), 100_000)
    problem = graph, *random_problem([graph], 7)
    workloads = {
        "best labelling, 5 sweeps": predicting(temperature=0, max_iter=5),
        'marginals, 5 sweeps of "bethe"': predicting(entropy="bethe", max_iter=5),
        '"marginal" and backward, 5 sweeps': training(**FEW_SWEEPS),
    }
    print("One graph of 100,000 nodes, 500,000 edges and 7 states")
    for name, call in workloads.items():
        line = f"  {name:38}{seconds(lambda call=call: call(*problem), 2):5.2f} s"
        if compare:
            with mock.patch.object(bridge, "_LARGE_GRAPH", float("inf")):
                line += f"{seconds(lambda call=call: call(*problem), 1):7.2f} s by examples"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", type=Path)
    parser.add_argument(
        "--compare",
        action="store_true",
        help="also time the large graph with the examples along the lanes, which takes 6 GB",
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    compare_batches(read_graphs(arguments.forms))
    time_preparation()
    time_large_graph(compare=arguments.compare)


if __name__ == "__main__":
    main()
