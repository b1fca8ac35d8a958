"""The linear problem over the local polytope of any graph, by SciPy and Newton's method."""

import numpy as np
import torch
from scipy import linalg, optimize, sparse

from gspen.oracles.topology import topology
from tests.enumeration import Answer, constraints, flatten, unflatten


def _examples(case):
    """For each: its scores as a vector, which entries may have belief, and their A·p = b."""
    for example in range(len(case.unary)):
        one = case[example : example + 1]
        nodes, edges = one.present
        present = Answer(
            None,
            nodes[..., None].expand_as(one.unary),
            edges[..., None, None].expand_as(one.tables),
        )
        scores = flatten(Answer(None, one.unary, one.tables))[0].double().numpy()
        free = flatten(present)[0].numpy() & (scores > -np.inf)
        matrix, target = constraints(one)
        yield one, scores, free, matrix[:, free], target


def linear_optimum(case, *_):
    values, points = [], []
    for _, scores, free, matrix, target in _examples(case):
        point = np.zeros_like(scores)
        if free.any():
            point[free] = optimize.linprog(-scores[free], A_eq=matrix, b_eq=target).x
        values.append(scores[free] @ point[free])
        points.append(point)
    return unflatten(case, torch.tensor(values), torch.from_numpy(np.array(points)))


def _interior(matrix, target):
    """A solution p ≥ 0 that is positive wherever any is: maximise Σ min(q, 1) with A·q = s·b."""
    count, matrix = matrix.shape[1], sparse.csr_array(matrix)
    solution = optimize.linprog(
        np.r_[-np.ones(count), np.zeros(count + 1)],
        A_eq=sparse.hstack([matrix, matrix, sparse.csr_array(-target[:, None])]),
        b_eq=0 * target,
        bounds=[(0, 1)] * count + [(0, None)] * (count + 1),
    ).x
    return np.where(solution[:count] > 0.5, solution[:count] + solution[count:-1], 0) / solution[-1]


def counts(case, entropy):
    """The weight of each flat entry's −p log p, `[B, M]`."""
    edges = case.present[1].double()
    if entropy == "tree":
        edges = edges * torch.from_numpy(topology(case.graph).forest_shares)
    nodes = case.present[0].double()
    for ends in case.graph.edges.T if entropy != "regions" else ():
        nodes = nodes.index_add(1, ends, -edges)
    by_node, by_edge = nodes[..., None], edges[..., None, None]
    return flatten(Answer(None, by_node.expand_as(case.unary), by_edge.expand_as(case.tables)))


def entropy_of(case, beliefs, entropy):
    return (counts(case, entropy) * torch.special.entr(flatten(beliefs))).sum(1)


def smooth_optimum(case, temperature, entropy):
    """The stationary point of ⟨θ, p⟩ + τ·H(p), which is the maximum if H is concave."""
    values, points = [], []
    for one, scores, free, matrix, target in _examples(case):
        point, weights = np.zeros_like(scores), temperature * counts(one, entropy)[0].numpy()
        if free.any():
            point[free] = _interior(matrix, target)
            matrix, free = linalg.orth(matrix[:, point[free] > 0].T).T, point > 0
            nodes = free[: one.unary.numel()].sum()
            point[free] = _newton(point[free], scores[free], weights[free], matrix, nodes)
        values.append(point[free] @ (scores[free] - weights[free] * np.log(point[free])))
        points.append(point)
    return unflatten(case, torch.tensor(values), torch.from_numpy(np.array(points)))


def _newton(point, scores, weights, matrix, nodes):
    """A node's weight may be 0 or less, so only the edges' entries are eliminated."""
    target, (near, far) = matrix @ point, np.split(matrix, [nodes], 1)
    for _ in range(300):
        slope, ease = scores - weights * (1 + np.log(point)), point[nodes:] / weights[nodes:]
        system = np.block(
            [[np.diag((weights / point)[:nodes]), near.T], [near, -far * ease @ far.T]]
        )
        wanted = np.r_[slope[:nodes], target - matrix @ point - far @ (ease * slope[nodes:])]
        by_node, multipliers = np.split(np.linalg.solve(system, wanted), [nodes])
        step = np.r_[by_node, ease * (slope[nodes:] - multipliers @ far)]
        if np.abs(step).max() < 1e-11:
            return point
        point = point + step / max(1, (-step / point).max() / 0.9)
    raise AssertionError("Newton's method did not converge")
