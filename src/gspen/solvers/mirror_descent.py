"""Structured entropic mirror descent (Graber and Schwing 2019)."""

import math

import torch
from torch import Tensor

from gspen.oracles import Marginals, Vertex
from gspen.regions import Beliefs, PottsTables, Scores, choose
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping


def mirror_descent(objective: Objective, energy: BoundEnergy, stopping: Stopping) -> Solution:
    """From z = 0, repeat z ← (1 − ατ)·z + α·g and p = O₁(z), with α = min(1/√t, 1/τ).

    The paper keeps log p, which underflows in float32. The scores z give the same beliefs.
    """
    scores = objective.scores
    oracle = objective.oracle
    temperature = objective.settings.temperature
    dual = scores * 0.0
    iterations = torch.zeros(len(dual.unary), dtype=torch.long, device=dual.unary.device)
    active = iterations == 0
    messages = None
    gap_messages = None
    kept: list[Tensor] = []
    kept_gradient = scores
    for step in range(stopping.max_steps + 1):
        with_tables = not isinstance(dual.pairwise, PottsTables)
        marginals = oracle.marginals(dual, 1.0, messages, edges=with_tables)
        beliefs = oracle.beliefs(marginals, dual, 1.0)
        energy_value, energy_grad = energy.with_gradient(beliefs)
        gradient = scores + energy_grad
        messages = _messages(marginals)

        if step >= stopping.min_steps:
            entropy = temperature * (marginals.value - dual.dot(beliefs))
            value = scores.dot(beliefs) + energy_value + entropy
            with torch.no_grad():
                best, linear = _upper_bound(objective, gradient, gap_messages)
                gap = best - gradient.dot(beliefs) - entropy
                gap_messages = _messages(linear)
                sources = [marginals, linear] if isinstance(linear, Marginals) else [marginals]
                gap = oracle.safe_gap(gap, value, *sources)
            is_potts = isinstance(gradient.pairwise, PottsTables)
            current = [beliefs.unary, beliefs.same if is_potts else beliefs.pairwise, value, gap]
            if not active.all():  # Examples that have stopped keep what they stopped with.
                current = [choose(active, *pair) for pair in zip(current, kept, strict=True)]
                gradient = gradient.where(active, kept_gradient)
            kept = current
            kept_gradient = gradient
            active = active & stopping.unfinished(gap, value)
            if step == stopping.max_steps or not active.any():
                break

        rate = 1 / max(math.sqrt(step + 1), temperature)
        next_dual = dual * (1 - rate * temperature) + gradient * rate
        dual = next_dual if active.all() else next_dual.where(active, dual)
        iterations += active

    unary, by_edge, value, gap = kept
    if is_potts:  # An example that stopped has kept its z, so the last call gives its tables too.
        last = beliefs
        beliefs = Beliefs(unary, lambda: last.pairwise, lambda: by_edge)
    else:
        beliefs = Beliefs(unary, lambda: by_edge)
    messages = oracle.resumable(marginals)
    return Solution(beliefs, value, gap, iterations, kept_gradient, (dual, 1.0), messages=messages)


def _upper_bound(
    objective: Objective, gradient: Scores, messages: Tensor | None
) -> tuple[Tensor, Marginals | Vertex]:
    """The value of the linear problem under `gradient`, and the oracle's whole answer."""
    if (temperature := objective.settings.temperature) > 0:
        marginals = objective.oracle.marginals(gradient, temperature, messages)
        return marginals.value, marginals
    vertex = objective.oracle.best(gradient, messages)
    return vertex.bound, vertex


def _messages(answer: Marginals | Vertex) -> Tensor | None:
    return None if answer.progress is None else answer.progress.messages
