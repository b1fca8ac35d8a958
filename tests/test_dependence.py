"""Graphs learned from labels, against scikit-learn's mutual information and networkx's trees."""

import itertools
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import mutual_info_score

from gspen import Graph
from gspen.dependence import MutualInformation
from gspen.errors import InputError


def related(states=2, unknown=0.0, rows=400):
    """Seven columns, each of which often copies an earlier one."""
    rng = np.random.default_rng(states)
    labels = rng.integers(states, size=(rows, 7)).astype(float)
    for column in range(1, 7):
        copied = rng.random(rows) < rng.uniform(0.3, 0.9)
        labels[copied, column] = labels[copied, rng.integers(column)]
    return np.where(rng.random(labels.shape) < unknown, np.nan, labels)


def mutual_information(labels):
    information = MutualInformation(labels)
    return np.array([information.of(label) for label in range(information.num_labels)])


def by_pair(labels):
    actual = {}
    for pair in itertools.combinations(range(labels.shape[1]), 2):
        both = labels[:, pair]
        actual[pair] = mutual_info_score(*both[~np.isnan(both).any(1)].astype(int).T)
    return actual


@pytest.mark.parametrize(
    ("states", "unknown", "rows"), [(2, 0, 20_000), (2, 0.3, 400), (4, 0.2, 400)]
)
def test_learned_graphs_follow_the_mutual_information_of_known_labels(states, unknown, rows):
    labels = related(states, unknown, rows)
    expected, actual = by_pair(labels), mutual_information(labels)
    assert {pair: actual[pair] for pair in expected} == pytest.approx(expected)
    tree = nx.maximum_spanning_tree(nx.Graph([(*p, {"weight": w}) for p, w in expected.items()]))
    assert Graph.chow_liu(labels).edges.tolist() == sorted(map(sorted, tree.edges))
    ranked = [list(pair) for pair in sorted(expected, key=expected.get, reverse=True)]
    for k in (0, 9, 100):
        assert Graph.strongest_pairs(labels, k).edges.tolist() == ranked[:k]


@pytest.mark.parametrize("seed", range(5))
def test_ties_go_to_the_earlier_pair_as_in_kruskal_s_algorithm(seed):
    labels = np.random.default_rng(seed).random((6, 25)) < 0.3
    information = {pair: round(value, 9) for pair, value in by_pair(labels.astype(float)).items()}
    ranked = sorted(information, key=information.get, reverse=True)
    tree = nx.minimum_spanning_tree(nx.Graph([(*p, {"weight": k}) for k, p in enumerate(ranked)]))
    assert Graph.chow_liu(labels).edges.tolist() == sorted(map(sorted, tree.edges))
    assert Graph.strongest_pairs(labels, 40).edges.tolist() == list(map(list, ranked[:40]))


@pytest.mark.parametrize(
    "convert", [np.bool_, np.uint8, np.ndarray.tolist, torch.tensor, sparse.csr_array, pd.DataFrame]
)
def test_labels_may_come_in_any_container(convert):
    assert Graph.chow_liu(convert(related())) == Graph.chow_liu(related())


def test_minus_100_is_unknown_like_nan():
    labels = related(unknown=0.3)
    coded = np.nan_to_num(labels, nan=-100).astype(int)
    assert np.array_equal(mutual_information(coded), mutual_information(labels))


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("nodes", [1, 4])
def test_labels_that_say_nothing_still_give_a_spanning_tree(fill, nodes):
    assert Graph.chow_liu(np.full((5, nodes), fill)) == Graph.star(nodes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "must be a matrix of numbers"),
        ([[0, 1], [1]], "must be a matrix of numbers"),
        ([["a", "b"]], "must be a matrix of numbers"),
        (np.empty((0, 3)), "must be a matrix of numbers"),
        ([[0, 1], [0.5, 1]], "labels[1, 0] is 0.5"),
        ([[0, -1]], "labels[0, 1] is -1"),
        ([[0, np.inf]], "labels[0, 1] is inf"),
        (np.arange(30_000).reshape(-1, 3), "too many to compare"),
    ],
)
def test_bad_labels_are_an_error_that_names_the_cause(labels, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Graph.chow_liu(labels)
