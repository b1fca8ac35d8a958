"""Binary pairwise models in the format of the UAI competitions."""

import numpy as np
import torch

from gspen import Graph
from tests.problems import Case


def read_model(path):
    words = iter(path.read_text().split()[1:])

    def counted(kind):
        return [kind(next(words)) for _ in range(int(next(words)))]

    sizes = counted(int)
    assert set(sizes) == {2}
    scopes = [tuple(counted(int)) for _ in range(int(next(words)))]
    unary, edges = torch.zeros(len(sizes), 2).double(), {}
    for scope in scopes:
        table = torch.tensor(counted(float), dtype=torch.float64).log().view([2] * len(scope))
        if len(scope) == 1:
            unary[scope] += table
        else:
            pair = tuple(sorted(scope))
            edges[pair] = edges.get(pair, 0) + (table if pair == scope else table.T)
    return Case(Graph(len(sizes), list(edges)), unary[None], torch.stack([*edges.values()])[None])


def read_marginals(path):
    """`[N, 2]`."""
    return torch.from_numpy(np.array(path.read_text().split()[2:], float).reshape(-1, 3)[:, 1:])
