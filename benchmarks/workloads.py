"""The five workloads, with normal scores in float32, and how they are timed."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import gspen


class Workload(NamedTuple):
    graph: gspen.Graph
    unary: Tensor
    pairwise: Tensor

    def infer(self, **options: Any) -> Any:
        return gspen.infer(*self, **options)

    def best(self) -> Tensor:
        return self.infer(temperature=0).labels

    def marginals(self) -> Tensor:
        return self.infer().unary

    def bound(self, sweeps: int) -> Tensor:
        result = self.infer(temperature=0, max_iter=sweeps)
        return result.value + result.gap


def workload(graph: gspen.Graph, batch: int, states: int = 2) -> Workload:
    random = torch.Generator().manual_seed(0)
    unary = torch.randn(batch, graph.num_nodes, states, generator=random)
    pairwise = torch.randn(batch, graph.num_edges, states, states, generator=random)
    return Workload(graph, unary, pairwise)


def words(batch: int = 128, nodes: int = 5) -> Workload:
    return workload(gspen.Graph.chain(nodes), batch, 26)


def star(batch: int = 128, nodes: int = 159) -> Workload:
    return workload(gspen.Graph.star(nodes), batch)


def complete(batch: int = 128, nodes: int = 24) -> Workload:
    return workload(gspen.Graph.complete(nodes), batch)


def grid(batch: int = 8, height: int = 32) -> Workload:
    return workload(gspen.Graph.grid(height, 32), batch)


class Sentences(NamedTuple):
    crf: gspen.CRF
    emissions: Tensor
    tags: Tensor
    mask: Tensor

    def decode(self) -> list[list[int]]:
        with torch.no_grad():
            return self.crf.decode(self.emissions, self.mask)

    def gradient(self) -> Tensor:
        """The loss and its backward pass."""
        self.emissions.grad = None
        self.crf(self.emissions, self.tags, self.mask).backward()
        return self.emissions.grad


def sentences(batch: int = 32, stretch: int = 1) -> Sentences:
    """Lengths of mean 15 and at most 60, each times `stretch`, and 17 tags."""
    lengths = np.random.default_rng(0).gamma(2, 6.5, 32).round().clip(1, 60).astype(int)
    lengths[0] = 60
    lengths = torch.from_numpy(np.resize(lengths, batch)) * stretch
    mask = torch.arange(60 * stretch) < lengths[:, None]
    torch.manual_seed(0)
    crf = gspen.CRF(17, batch_first=True)
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    emissions = torch.randn(*mask.shape, 17, requires_grad=True)
    return Sentences(crf, emissions, torch.randint(17, mask.shape), mask)


def unpadded() -> Sentences:
    """32 sequences of 40 positions and 17 tags."""
    crf = sentences().crf
    emissions = torch.randn(32, 40, 17, requires_grad=True)
    return Sentences(crf, emissions, torch.randint(17, (32, 40)), torch.ones(32, 40, dtype=bool))


def microseconds(call: Callable[[], Any], seconds: float = 1.0) -> float:
    """The least of as many runs as fit in `seconds`, after one that may compile."""
    call()
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1e6 * min(times)


def in_turns(*timings: Callable[[float], float], turns: int = 8) -> list[float]:
    """Each takes a number of seconds to measure for. A shared machine's speed drifts, so figures
    that are to be compared take turns, and each keeps its least.
    """
    return np.min([[timing(0.15) for timing in timings] for _ in range(turns)], axis=0).tolist()


def together(*calls: Callable[[], Any]) -> list[float]:
    return in_turns(*(partial(microseconds, call) for call in calls))
