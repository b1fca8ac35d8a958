"""How good `labels` is under an energy at temperature 0, against enumeration, and what it costs.

    python benchmarks/labels.py [--seed 0]

The time added is that of the search for the labels, as a share of the rest of the call.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from workloads import together

import gspen
from gspen.solvers.infer import Result
from gspen.solvers.inputs import check_inputs
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings

EXAMPLES = 100
BATCHES = (8, 100)
GRAPHS = {
    "grid 4×4": (gspen.Graph.grid(4, 4), 2),
    "chain 16": (gspen.Graph.chain(16), 2),
    "chain 8, 4 states": (gspen.Graph.chain(8), 4),
}


def count(beliefs: SimpleNamespace) -> Tensor:
    return beliefs.unary[..., 1].sum(1)


def budget(beliefs: SimpleNamespace, costs: Tensor) -> Tensor:
    """A knapsack: each node that is on gains 2, and spending over 20 is penalised."""
    return 2 * count(beliefs) - 3 * (beliefs.unary[..., 1] @ costs - 20).relu()


def randomised(energy: torch.nn.Module, scale: float) -> torch.nn.Module:
    for parameter in energy.parameters():
        torch.nn.init.normal_(parameter, std=scale)
    return energy


def definite(nodes: int, states: int, sign: int) -> torch.nn.Module:
    """A quadratic of full rank, convex or concave, about the uniform beliefs."""
    energy = gspen.energies.Quadratic(nodes, states)
    factor = torch.randn_like(energy.weight)
    energy.weight.data = sign * 2 * factor @ factor.T / len(factor)
    energy.bias.data = -energy.weight.data.sum(1) / states
    return energy


def trained(graph: gspen.Graph, states: int) -> torch.nn.Module:
    """An MLP that has learned eight patterns from noisy scores."""
    patterns = torch.randint(states, (8, graph.num_nodes))
    layer = gspen.GSPEN(graph, energy=gspen.energies.MLP(graph.num_nodes, states), max_iter=5)
    optimizer = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(150):
        labels = patterns[torch.randint(8, (32,))]
        unary = torch.eye(states)[labels] + torch.randn(*labels.shape, states)
        optimizer.zero_grad()
        layer.loss(unary, None, labels).backward()
        optimizer.step()
    return layer.energy


def energies(graph: gspen.Graph, states: int) -> Iterator[tuple[str, Callable]]:
    nodes = graph.num_nodes
    yield "concave count", lambda beliefs, _: -((count(beliefs) - 3) ** 2)
    yield "concave, with a kink", lambda beliefs, _: -2 * (count(beliefs) - 3).abs()
    costs = torch.randint(1, 10, (nodes,)).float()
    yield "concave budget", lambda beliefs, _: budget(beliefs, costs)
    yield "concave quadratic", definite(nodes, states, -1)
    yield "convex count", lambda beliefs, _: (count(beliefs) - nodes / 2) ** 2 / 4
    yield "all equal (Pⁿ Potts)", lambda beliefs, _: 20 * beliefs.unary.prod(1).sum(1)
    yield "convex quadratic", definite(nodes, states, 1)
    yield "random quadratic", randomised(gspen.energies.Quadratic(nodes, states), 1.0)
    yield "random MLP", randomised(gspen.energies.MLP(nodes, states), 0.7)
    yield "random convolution", randomised(gspen.energies.Convolutional(states, hidden=16), 0.7)
    yield "trained MLP", trained(graph, states)


def best_scores(graph: gspen.Graph, unary: Tensor, pairwise: Tensor, energy: Callable) -> Tensor:
    """By enumeration. None of the energies reads the scores, so one pass serves every example."""
    _, nodes, states = unary.shape
    labels = torch.from_numpy(np.indices([states] * nodes).reshape(nodes, -1).T.copy())
    one_hot = torch.eye(states)[labels]
    view = SimpleNamespace(unary=one_hot, mask=torch.ones_like(labels, dtype=torch.bool))
    first, second = graph.edges.T
    shared = pairwise[labels[:, first], labels[:, second]].sum(1) + energy(view, view)
    return (unary.flatten(1) @ one_hot.flatten(1).T + shared).amax(1)


def solve(graph: gspen.Graph, unary: Tensor, pairwise: Tensor, energy: Callable) -> Result:
    """All of a call but the search, which runs when `labels` or `score` is read."""
    scores, polytope = check_inputs(graph, unary, pairwise)
    return Result(Objective.of(scores, polytope, Settings(temperature=0), energy))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    times = []
    for graph_name, (graph, states) in GRAPHS.items():
        torch.manual_seed(options.seed)
        unary, pairwise = torch.randn(EXAMPLES, graph.num_nodes, states), torch.eye(states)
        for name, energy in energies(graph, states):
            with torch.no_grad():
                found = gspen.infer(graph, unary, pairwise, energy=energy, temperature=0).score
                shortfall = (best_scores(graph, unary, pairwise, energy) - found).clamp_min(0)
                line = f"{graph_name:18} {name:21} shortfall {shortfall.mean():.3f}, "
                line += f"best in {(shortfall < 1e-3).float().mean():4.0%}"
                for batch in () if options.no_timing else BATCHES:
                    call = partial(solve, graph, unary[:batch], pairwise, energy)
                    without, whole = together(call, lambda call=call: call().score)
                    times.append((without, whole))
                    line += f"; {batch}: {without / 1e3:5.1f} ms {whole / without - 1:+4.0%}"
            print(line, flush=True)
    if times:
        without, whole = np.sum(times, axis=0)
        print(f"all calls together: {whole / without - 1:+.0%}")


if __name__ == "__main__":
    main()
