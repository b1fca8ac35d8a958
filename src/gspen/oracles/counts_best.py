"""The best labelling that keeps the counts.

1. Multipliers on the counts are sought, which give a bound and labellings that are nearly legal.
2. Those are repaired, and improved by local moves.
3. Branch and bound goes on from the best of them, for a few milliseconds.
4. HiGHS takes over where there is still no legal labelling, or a small problem has a gap.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gspen.counts import CountMatrix
from gspen.errors import InputError
from gspen.kernels.runtime import Array
from gspen.oracles import multipliers as dual
from gspen.oracles.bridge import array
from gspen.oracles.contract import Progress, Vertex
from gspen.oracles.counts_bridge import CountedBatch, has_edges
from gspen.oracles.polytope import Polytope
from gspen.oracles.topology import topology
from gspen.regions import Scores, choose, first_index

if TYPE_CHECKING:
    from gspen.oracles.oracle import Oracle

_MAX_STEPS = 30
_SWEEPS_PER_STEP = 20
_SMALL_STEP = 1e-3  # relative to the multiplier
_SMALL_PROGRAM = 2500  # node and edge beliefs
_SMALL_WITH_CYCLES = 40  # log₂ of the number of labellings


class _Relaxed(NamedTuple):
    """What the search for multipliers found."""

    labels: Tensor  # the best that are legal, if there are any
    value: Tensor  # their score, or -inf
    illegal_labels: Tensor  # the last that were not
    bound: Tensor
    multipliers: Tensor  # those of the bound
    messages: Tensor | None
    sweeps: Tensor


@torch.no_grad()
def best(oracle: "Oracle", scores: Scores, messages: Tensor | None) -> Vertex:
    """Return the best legal labelling that is found, and a bound on all of them."""
    polytope = oracle.polytope
    unary = scores.unary
    if has_edges(polytope, scores):
        relaxed = _relax(oracle, scores, messages)
    else:
        relaxed = _without_multipliers(polytope, scores)
    labels, value, bound = relaxed.labels, relaxed.value, relaxed.bound
    if (is_open := _has_gap(value, bound)).any():
        with oracle.budget.running():
            labels, value, bound = _search(polytope, scores, relaxed, is_open)
    if oracle.legal_labels and (missing := value.isneginf()).any():
        labels = choose(missing, oracle.legal_labels[0], labels)
        start = relaxed._replace(labels=labels, value=polytope.score(scores, labels), bound=bound)
        labels, value, bound = _search(polytope, scores, start, missing)
    bound = torch.where(_has_gap(value, bound), bound, value)
    gap = torch.where(bound > value, bound - value, 0)
    packed = dual.pack(relaxed.messages, relaxed.multipliers, unary)
    vertex = Vertex(labels, value, Progress(gap, relaxed.sweeps, packed), bound)
    if not (gap > 0).any() or bound.isneginf().any():
        return vertex
    if (missing := value.isneginf()).any():
        vertex = oracle.search_on(scores, vertex, missing, goal="legal")
    # A solver that calls again and again needs no step to be exact.
    if messages is None and not vertex.value.isneginf().any():
        unproved = (vertex.bound > vertex.value) & _is_small(polytope, scores)
        if unproved.any():
            vertex = oracle.search_on(scores, vertex, unproved, goal="better")
    return vertex


def _without_multipliers(polytope: Polytope, scores: Scores) -> _Relaxed:
    """Give each node its best state. With no edges, the kernel seeks the multipliers."""
    assert polytope.counts is not None
    peaks, labels = polytope.blank_nodes(polytope.forbid_entries(scores)[0]).max(2)
    bound = peaks.sum(1)
    value = bound.masked_fill(polytope.counts.broken(labels, polytope.mask).any(1), -math.inf)
    zeros = bound.new_zeros(len(bound), len(polytope.counts))
    return _Relaxed(labels, value, labels, bound, zeros, None, torch.zeros_like(bound).long())


def _relax(oracle: "Oracle", scores: Scores, packed: Tensor | None) -> _Relaxed:
    """Minimise the dual by the signs of its subgradient (Rprop; Riedmiller and Braun 1993).

    A multiplier's step doubles until it first overshoots, so for one count this is bisection.
    """
    polytope = oracle.polytope
    counts = polytope.counts
    assert counts is not None
    inner = oracle.without_counts()
    messages, multipliers = dual.unpack(packed, counts, scores.unary)
    first_step = dual.typical_spread(scores.unary) / 2
    steps = torch.where(multipliers == 0, first_step, multipliers.abs() / 8)
    growth = torch.full_like(steps, 2)
    direction = torch.zeros_like(steps)
    active = torch.ones(len(steps), dtype=torch.bool, device=steps.device)
    found = None
    for _ in range(_MAX_STEPS):
        with oracle.budget.running():
            vertex = inner.best_found(dual.shifted(scores, counts, multipliers), messages)
        messages = None if vertex.progress is None else vertex.progress.messages
        totals = counts.totals_of(vertex.labels, polytope.mask).to(steps)
        is_legal = (dual.subgradient(counts, torch.zeros_like(steps), totals) == 0).all(1)
        value = polytope.score(scores, vertex.labels)
        latest = _Relaxed(
            vertex.labels,
            value.masked_fill(~is_legal | vertex.value.isneginf(), -math.inf),
            vertex.labels,
            _dual_bound(counts, vertex, multipliers, value),
            multipliers,
            messages,
            torch.zeros_like(active).long() if vertex.progress is None else vertex.progress.sweeps,
        )
        found = latest if found is None else _merged(found, latest, active)

        gradient = dual.subgradient(counts, multipliers, totals)
        turn = direction * -gradient.sign()
        direction = -gradient.sign()
        growth = torch.where(turn < 0, 1.2, growth)
        steps = torch.where(turn < 0, steps / 2, torch.where(turn > 0, steps * growth, steps))
        moves = (direction != 0) & (steps > _SMALL_STEP * multipliers.abs())
        active = active & moves.any(1) & _has_gap(found.value, found.bound)
        if oracle.budget.left <= 0 or not active.any():
            break
        step = direction * steps * active[:, None]
        multipliers = (multipliers + step).masked_fill(
            dual.crosses_zero(counts, multipliers, gradient, step), 0
        )
        sweeps = min(oracle.limits.max_iter or _SWEEPS_PER_STEP, _SWEEPS_PER_STEP)
        inner = replace(inner, limits=inner.limits._replace(max_iter=sweeps))
    assert found is not None
    return found


def _merged(found: _Relaxed, latest: _Relaxed, active: Tensor) -> _Relaxed:
    """Keep each `active` example's better labelling and its lower bound."""
    is_better = active & (latest.value >= found.value)
    is_tighter = active & (latest.bound < found.bound)
    messages = found.messages
    if messages is not None and latest.messages is not None:
        messages = choose(active, latest.messages, messages)
    return _Relaxed(
        choose(is_better, latest.labels, found.labels),
        choose(is_better, latest.value, found.value),
        choose(active & latest.value.isneginf(), latest.labels, found.illegal_labels),
        choose(is_tighter, latest.bound, found.bound),
        choose(is_tighter, latest.multipliers, found.multipliers),
        messages,
        found.sweeps + active * latest.sweeps,
    )


def _dual_bound(counts: CountMatrix, vertex: Vertex, multipliers: Tensor, value: Tensor) -> Tensor:
    """The dual's value, plus its rounding error where the multipliers dwarf `value`."""
    eps = torch.finfo(value.dtype).eps
    error = 4 * eps * dual.bound_term(counts, multipliers.abs())
    error = error.where(error > 64 * eps * value.abs(), 0)
    bound = (vertex.bound + dual.bound_term(counts, multipliers) + error).to(value)
    return bound.where(bound.isfinite() | (multipliers == 0).all(1), math.inf)


def _search(
    polytope: Polytope, scores: Scores, relaxed: _Relaxed, is_open: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the kernels on the open examples. Return the labels, their value and the bound."""
    batch = CountedBatch(polytope, scores)
    tables = polytope.forbid_entries(scores)
    chosen = array(is_open)

    def value_of(labels: Array, keeps_counts: Array) -> Tensor:
        nodes, edges = polytope.terms(tables, torch.from_numpy(labels).to(is_open.device))
        is_kept = torch.from_numpy(keeps_counts).to(is_open.device)
        return (nodes.sum(1) + edges.sum(1)).where(is_kept, -math.inf)

    labels = array(relaxed.labels).copy()
    value = relaxed.value
    multipliers = None
    if has_edges(polytope, scores):
        multipliers = array(relaxed.multipliers)
        for start in (relaxed.labels, relaxed.illegal_labels):
            repaired = array(start).copy()
            reached = value_of(repaired, batch.repair(repaired, chosen))
            labels = np.where(array(reached > value)[:, None], repaired, labels)
            value = value.maximum(reached)
    gaps = np.where(chosen, array(relaxed.bound - value), 0).astype(np.float64)
    batch.search(labels, gaps, multipliers)

    value = value_of(labels, np.isfinite(gaps)).where(is_open, relaxed.value)
    gap = torch.from_numpy(gaps).to(value)
    searched = torch.where(gap.isfinite(), value + gap, gap)
    bound = relaxed.bound.minimum(searched.where(is_open, math.inf))
    if (is_unproved := np.isfinite(gaps) & (gaps > 0)).any():
        value = value.maximum(value_of(labels, batch.repair(labels, is_unproved)))
    return torch.from_numpy(labels).to(is_open.device), value, bound


def _has_gap(value: Tensor, bound: Tensor) -> Tensor:
    """Where the bound is above the value, by more than rounding error."""
    error = 2 * torch.finfo(value.dtype).eps * value.abs()
    return bound > torch.where(value.isfinite(), value + error, value)


def _is_small(polytope: Polytope, scores: Scores) -> Tensor:
    """Which examples' integer programs are so small that HiGHS is quick."""
    batch, nodes, states = scores.unary.shape
    present = np.full(batch, nodes) if polytope.mask is None else array(polytope.mask.sum(1))
    edges = (
        polytope.graph.num_edges if polytope.edge_mask is None else array(polytope.edge_mask.sum(1))
    )
    is_small = present * states + edges * states**2 <= _SMALL_PROGRAM
    is_easy = topology(polytope.graph).forests | (present * math.log2(states) <= _SMALL_WITH_CYCLES)
    return torch.from_numpy(is_small & is_easy).to(scores.unary.device)


def check_legal(oracle: "Oracle", scores: Scores, vertex: Vertex) -> None:
    """Name an example that has no legal labelling or, if none is proved to, one that lacks it."""
    if not (missing := vertex.value.isneginf()).any():
        return
    polytope = oracle.polytope
    assert polytope.counts is not None
    possible = polytope.possible_states(scores.unary)
    if (failure := polytope.counts.out_of_reach(possible)) is not None:
        raise InputError(f"example {failure[0]} has no legal labelling: {failure[1]}")
    if (impossible := vertex.bound.isneginf()).any():
        rules = "the counts and what is forbidden or known" if polytope.forbids else "the counts"
        raise InputError(
            f"example {first_index(impossible)[0]} has no legal labelling: "
            f"{rules} contradict each other"
        )
    raise InputError(
        f"no legal labelling was found for example {first_index(missing)[0]} within the "
        f"time_limit of {oracle.budget.limit:g} s, though there may be one"
    )
