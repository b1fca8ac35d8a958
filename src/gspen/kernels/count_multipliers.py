"""Multipliers for counts over nodes that have no edges, by coordinate descent on the dual.

With the others fixed, a count's best multiplier lies between the margins of the last node that it
has room for and of the next. Taking the middle spreads the slack, as in min-sum diffusion.
"""

import numpy as np

from gspen.kernels.count_moves import Counts, Example
from gspen.kernels.count_propagation import Domains
from gspen.kernels.runtime import Array, routine, subroutine

PENALTY = 1e8
"""A score this large is taken to stand for -inf, and so says nothing of the others' scale."""

_MAX_PASSES = 100
_SMALL_CHANGE = 1e-3  # relative to the multiplier; it does not wake the counts nearby


@routine
def is_open(example: Example, domains: Domains, row: int) -> bool:
    """Whether some labelling within the domains breaks the count."""
    return domains.sure[row] < example.lower[row] or domains.possible[row] > example.upper[row]


@routine
def set_multiplier(counts: Counts, domains: Domains, scores: Array, row: int, value: float) -> None:
    """Change a multiplier, and with it the `scores` `[N·K]` of the count's undecided nodes."""
    states = domains.costs.shape[1]
    for entry in range(counts.starts[row], counts.starts[row + 1]):
        if domains.labels[counts.cells[entry] // states] < 0:
            scores[counts.cells[entry]] -= value - domains.multipliers[row]
    domains.multipliers[row] = value


@routine
def _ranked(values: Array, size: int, rank: int) -> float:
    """The `rank`-th largest of the first `size` values, counting from 1 (Hoare 1961)."""
    if rank < 1 or rank > size:
        return np.inf if rank < 1 else -np.inf
    left, right = 0, size - 1
    while left < right:
        pivot, low, high = values[(left + right) // 2], left, right
        while low <= high:
            while values[low] > pivot:
                low += 1
            while values[high] < pivot:
                high -= 1
            if low <= high:
                values[low], values[high] = values[high], values[low]
                low, high = low + 1, high - 1
        left, right = (low if high < rank - 1 else left), (high if rank - 1 < low else right)
    return values[rank - 1]


@routine
def _best_multipliers(
    example: Example, counts: Counts, domains: Domains, scores: Array, margins: Array, row: int
) -> tuple[float, float]:
    """The least and the most multiplier that minimise the dual. One that can, stays at 0."""
    states = example.unary.shape[1]
    current = domains.multipliers[row]
    lower, upper = example.lower[row] - domains.sure[row], example.upper[row] - domains.sure[row]
    size, willing, eager = 0, 0, 0
    entry, stop = counts.starts[row], counts.starts[row + 1]
    while entry < stop:
        node = counts.cells[entry] // states
        inside, outside = -np.inf, -np.inf
        for cell in range(node * states, (node + 1) * states):
            if entry < stop and counts.cells[entry] == cell:
                inside, entry = max(inside, scores[cell]), entry + 1
            else:
                outside = max(outside, scores[cell])
        if domains.labels[node] >= 0 or inside == -np.inf:
            continue
        if outside == -np.inf:
            lower, upper = lower - 1, upper - 1
            continue
        margins[size] = inside + current - outside
        willing, eager = willing + (margins[size] >= 0), eager + (margins[size] > 0)
        size += 1
    if current == 0 and lower <= willing and eager <= upper:
        return 0.0, 0.0
    least = min(max(_ranked(margins, size, upper + 1), 0.0), _ranked(margins, size, lower + 1))
    most = min(max(_ranked(margins, size, upper), 0.0), _ranked(margins, size, lower))
    return least, most


@subroutine
def descend(example: Example, counts: Counts, domains: Domains, scores: Array) -> None:
    """Update each count's multiplier in turn, for as long as the counts near it change."""
    states = example.unary.shape[1]
    margins = np.empty(len(domains.labels))
    is_awake = np.ones(len(domains.multipliers), np.bool_)
    reach = 0.0  # Half way to a penalty, a multiplier would round the other scores away.
    for score in scores:
        reach = max(reach, abs(score)) if abs(score) < PENALTY else reach
    for _ in range(_MAX_PASSES):
        has_changed = False
        for row in range(len(is_awake)):
            if not (is_awake[row] and is_open(example, domains, row)):
                continue
            least, most = _best_multipliers(example, counts, domains, scores, margins, row)
            nearest = min(max(least, 0.0), most)
            value = (max(least, nearest - 2 * reach) + min(most, nearest + 2 * reach)) / 2
            if abs(value - domains.multipliers[row]) > _SMALL_CHANGE * abs(value):
                has_changed = True
                set_multiplier(counts, domains, scores, row, value)
                for entry in range(counts.starts[row], counts.starts[row + 1]):
                    first_cell = counts.cells[entry] // states * states
                    stop = counts.cell_starts[first_cell + states]
                    for place in range(counts.cell_starts[first_cell], stop):
                        is_awake[counts.rows[counts.cell_entries[place]]] = True
            is_awake[row] = False
        if not has_changed:
            break
