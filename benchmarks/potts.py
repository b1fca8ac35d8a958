"""Potts weights on 128 × 128 pixels with 21 states, on one thread.

python benchmarks/potts.py [labels] [training] [--sweeps 5]

`labels` runs beside PyMaxflow's alpha-expansion, and `training` beside dense tables. Times are CPU
times. Each training step runs in a process of its own, so that its memory can be read.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from maxflow import GraphFloat
from maxflow.fastmin import aexpansion_grid
from scaling import kilobytes
from scipy.ndimage import gaussian_filter

import gspen
from gspen.tables import table

SIDE, STATES = 128, 21


def blobs(side: int = SIDE) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return noisy scores for smooth regions, contrast-sensitive weights up to 1, and the truth."""
    random = np.random.default_rng(0)
    truth = gaussian_filter(random.normal(size=(STATES, side, side)), (0, 10, 10)).argmax(0)
    picture = random.random((STATES, 3))[truth] + 0.1 * random.normal(size=(side, side, 3))
    scores = 2 * np.eye(STATES)[truth] + random.normal(size=(side, side, STATES))
    contrasts = np.concatenate(
        [(np.diff(picture, axis=axis) ** 2).sum(2).ravel() for axis in (1, 0)]
    )
    return scores, np.exp(-contrasts / (2 * contrasts.mean())), truth


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def weighted_expansion(scores: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Alpha-expansion on PyMaxflow's cuts, since `aexpansion_grid` has no weight per edge."""
    costs = -scores.reshape(-1, STATES)
    nodes, (first, second) = np.arange(len(costs)), edges.T
    labels = costs.argmin(1)
    while True:
        before = labels
        for state in range(STATES):
            near, far = labels[first], labels[second]
            now = weights * (near != far)
            if_first, if_second = weights * (far != state), weights * (near != state)
            change = costs[:, state] - costs[nodes, labels]
            change += np.bincount(first, if_first - now, len(nodes))
            change -= np.bincount(second, if_first, len(nodes))
            cut = GraphFloat(len(nodes), len(edges))
            cut.add_nodes(len(nodes))
            cut.add_edges(first, second, if_first + if_second - now, np.zeros_like(now))
            cut.add_grid_tedges(nodes, change.clip(0), (-change).clip(0))
            cut.maxflow()
            labels = np.where(cut.get_grid_segments(nodes), state, labels)
        if np.array_equal(labels, before):
            return labels


def labellings() -> Iterator[list[str]]:
    graph = gspen.Graph.grid(SIDE, SIDE)
    edges = graph.edges.numpy()
    regions, contrast, _ = blobs()
    noise = np.random.default_rng(0).normal(size=regions.shape)
    cases = [("blobs, contrast", regions, strength, contrast) for strength in (1, 4)]
    cases += [("blobs", regions, strength, None) for strength in (0.5, 1, 2)]
    cases += [("normal", noise, strength, None) for strength in (0.5, 1, 1.5, 2, 4)]
    for name, scores, strength, shape in cases:
        weights = strength * (np.ones(len(edges)) if shape is None else shape)
        unary = torch.tensor(scores, dtype=torch.float32).view(1, -1, STATES)
        potts = gspen.Potts(torch.tensor(weights, dtype=torch.float32))
        own = partial(gspen.infer, graph, unary, potts, temperature=0)
        peer = partial(weighted_expansion, scores, weights, edges)
        if shape is None:
            peer = partial(aexpansion_grid, -scores, strength * (1 - np.eye(STATES)))
        own()
        result, own_time = timed(own)
        theirs, peer_time = timed(peer)
        totals = []
        for labels in (result.labels[0].numpy(), theirs.ravel().astype(int)):
            nodes = scores.reshape(-1, STATES)[np.arange(len(labels)), labels].sum()
            totals.append(nodes + weights @ np.equal(*labels[edges.T]))
        figures = *totals, float(result.gap), own_time * 1e3, peer_time * 1e3
        yield [
            f"{name} × {strength}",
            *(f"{x:,.1f}" for x in figures),
            f"{peer_time / own_time:.1f}×",
        ]


def training_step(form: str, loss: str, sweeps: int | None) -> tuple[float, float, float]:
    """Return the loss, and the seconds and the further megabytes that it and its gradient take."""
    torch.set_num_threads(1)
    problems = {side: blobs(side) for side in (8, SIDE)}

    def step(side: int) -> float:
        scores, contrast, truth = problems[side]
        unary = torch.tensor(scores, dtype=torch.float32).view(1, -1, STATES).requires_grad_()
        weights = torch.tensor(1.0 if form == "[K, K]" else contrast).float()
        weights.requires_grad_()
        layer = gspen.GSPEN(gspen.Graph.grid(side, side), loss=loss, max_iter=sweeps)
        is_potts = form == "Potts"
        pairwise = (
            gspen.Potts(weights) if is_potts else weights[..., None, None] * torch.eye(STATES)
        )
        value = layer.loss(unary, pairwise, torch.from_numpy(truth).view(1, -1))
        value.backward()
        return value.item()

    step(8)  # Load the kernels.
    megabytes = kilobytes((), partial(step, SIDE)) / 1024
    return *timed(partial(step, SIDE)), megabytes


def training(sweeps: int) -> Iterator[list[str]]:
    runs = [("[K, K]", sweeps), ("[E, K, K]", sweeps), ("Potts", sweeps), ("Potts", None)]
    for loss in ("ssvm", "marginal"):
        for form, limit in runs:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                value, seconds, megabytes = pool.submit(training_step, form, loss, limit).result()
            figures = f"{value:,.1f}", f"{seconds * 1e3:,.0f}", f"{megabytes:,.0f}"
            yield [loss, form, str(limit or "default"), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["labels", "training"])
    parser.add_argument("--sweeps", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if "labels" in arguments.parts:
        header = ["Scores", "gspen", "Peer", "Gap", "gspen, ms", "Peer, ms", "Speed"]
        print(table(header, list(labellings())))
    if "training" in arguments.parts:
        header = ["Loss", "Edges", "Sweeps", "Value", "ms", "MB"]
        print(table(header, list(training(arguments.sweeps))))


if __name__ == "__main__":
    main()
