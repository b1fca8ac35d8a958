"""Graphs chosen from 0/1 labels `[n, L]`, in which any other value means unknown."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import xlogy

from gspen.graph import Graph


def star(labels: NDArray[np.integer]) -> Graph:
    """The paper's graph: a star around the most frequent label."""
    return Graph.star(labels.shape[1], hub=int((labels == 1).sum(0).argmax()))


def chow_liu(labels: NDArray[np.integer]) -> Graph:
    """The spanning tree with the most mutual information (Chow and Liu 1968)."""
    # SciPy reads a weight of 0 as no edge, and information is at most log 2.
    tree = minimum_spanning_tree(np.triu(1 - _mutual_information(labels), k=1))
    return Graph(labels.shape[1], sorted(zip(*tree.nonzero(), strict=True)))


def _mutual_information(labels: NDArray[np.integer]) -> NDArray[np.float64]:
    """`[L, L]`, each over the rows in which both labels are known."""
    states = [(labels == state).astype(np.float32) for state in (0, 1)]
    counts = np.array([[first.T @ second for second in states] for first in states], np.float64)
    joint = counts / np.maximum(counts.sum((0, 1)), 1)
    first, second = joint.sum(1), joint.sum(0)
    return xlogy(joint, joint).sum((0, 1)) - (xlogy(first, first) + xlogy(second, second)).sum(0)
