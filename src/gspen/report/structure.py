"""What a model's edges and its energy have learned: which labels attract, and which repel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gspen.drawing import Drawing, draw_graph
from gspen.matrices import Indices

_MAX_EDGES_LISTED = 12
_MAX_ATTRACTIONS_DRAWN, _MAX_REPULSIONS_DRAWN = 12, 6
_MAX_TIES_LISTED = 8
_MAX_GROUP_SIZE = 8
_NEGLIGIBLE = 1e-4


class Tie(NamedTuple):
    """Labels that attract each other or, with a negative strength, repel."""

    names: list[str]
    strength: float


class Edges(NamedTuple):
    """The strongest of a graph's edges."""

    num_edges: int
    attractions: list[Tie]
    repulsions: list[Tie]
    drawing: Drawing | None


class EnergyTies(NamedTuple):
    """The strongest ties that an energy makes. With no group and no pair, it makes none."""

    groups: list[Tie]  # held together
    pairs: list[Tie]  # kept apart
    self_attractions: list[Tie]  # of a state to the same state at another node


def strongest_edges(names: Sequence[str], edges: Indices, strengths: np.ndarray) -> Edges:
    """List and draw the strongest of the `edges`, which are `[E, 2]` indices into `names`."""
    order = np.argsort(-np.abs(strengths), kind="stable")

    def ties(chosen: Indices) -> list[Tie]:
        listed = chosen[:_MAX_EDGES_LISTED]
        return [Tie([names[end] for end in edges[edge]], strengths[edge]) for edge in listed]

    attractions = ties(order[strengths[order] > 0])
    repulsions = ties(order[strengths[order] < 0])
    return Edges(len(edges), attractions, repulsions, _draw(names, edges[order], strengths[order]))


def find_ties(names: Sequence[str], coupling: np.ndarray) -> EnergyTies:
    """Summarise a square matrix of what each label adds to each other label's score."""
    strengths = (coupling + coupling.T) / 2
    np.fill_diagonal(strengths, 0)
    if not np.abs(strengths).max() > _NEGLIGIBLE:
        return EnergyTies([], [], [])

    def tie(members: list[int]) -> Tie:
        num_pairs = len(members) * (len(members) - 1)
        mean = strengths[np.ix_(members, members)].sum() / num_pairs
        return Tie([names[member] for member in members], mean)

    diagonal = coupling.diagonal()
    most_self_attracted = np.argsort(-diagonal, kind="stable")[:_MAX_TIES_LISTED]
    return EnergyTies(
        groups=[tie(group) for group in _attracting_groups(strengths)],
        pairs=[tie(pair) for pair in _repelling_pairs(strengths)],
        self_attractions=[Tie([names[label]], diagonal[label]) for label in most_self_attracted],
    )


def _draw(names: Sequence[str], edges: Indices, strengths: np.ndarray) -> Drawing | None:
    """Draw the first edges of each sign, leaving out those from a node to itself."""
    is_pair = edges[:, 0] != edges[:, 1]
    attractions = np.flatnonzero(is_pair & (strengths >= 0))[:_MAX_ATTRACTIONS_DRAWN]
    repulsions = np.flatnonzero(is_pair & (strengths < 0))[:_MAX_REPULSIONS_DRAWN]
    drawn = np.concatenate([attractions, repulsions])
    if not len(drawn):
        return None
    nodes, ends = np.unique(edges[drawn], return_inverse=True)
    return draw_graph([names[node] for node in nodes], ends.reshape(-1, 2), strengths[drawn])


def _attracting_groups(strengths: np.ndarray) -> list[list[int]]:
    """Return disjoint groups, each grown greedily from the strongest pair that is left.

    A label joins if its tie to every member is at least a third of that pair's.
    """
    remaining = strengths.copy()
    groups: list[list[int]] = []
    while len(groups) < _MAX_TIES_LISTED and (strongest := remaining.max()) > _NEGLIGIBLE:
        group = list(divmod(int(remaining.argmax()), len(remaining)))
        while len(group) < _MAX_GROUP_SIZE:
            weakest_ties = remaining[group].min(0)  # A member's is 0, from the diagonal.
            if weakest_ties.max() < strongest / 3:
                break
            group.append(int(weakest_ties.argmax()))
        groups.append(group)
        remaining[group, :] = 0
        remaining[:, group] = 0
    return groups


def _repelling_pairs(strengths: np.ndarray) -> list[list[int]]:
    """Return the pairs whose strength is most negative."""
    first, second = np.triu_indices(len(strengths), 1)
    of_pairs = strengths[first, second]
    lowest = np.argsort(of_pairs)[:_MAX_TIES_LISTED]
    return [[first[pair], second[pair]] for pair in lowest if of_pairs[pair] < 0]
