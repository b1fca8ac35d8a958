"""Structured entropic mirror descent (Graber and Schwing 2019)."""

import math

import torch
from torch import Tensor

from gspen.oracles import Marginals, Vertex
from gspen.regions import Beliefs, Scores, choose
from gspen.solvers.objective import BoundEnergy, Objective, Solution, Stopping


def mirror_descent(objective: Objective, energy: BoundEnergy, stopping: Stopping) -> Solution:
    """From z = 0, repeat z ← (1 − ατ)·z + α·g and p = O₁(z), with α = min(1/√t, 1/τ).

    The paper keeps log p, which underflows in float32. The scores z give the same beliefs.
    """
    scores, oracle, temperature = objective.scores, objective.oracle, objective.settings.temperature
    dual = scores * 0.0
    iterations = torch.zeros(len(dual.unary), dtype=torch.long, device=dual.unary.device)
    active, messages, gap_messages = iterations == 0, None, None
    ends: list[Tensor] = []
    final = scores
    for step in range(stopping.most + 1):
        marginals = oracle.marginals(dual, 1.0, messages, edges=True)
        beliefs = oracle.beliefs(marginals, dual, 1.0)
        height, pull = energy.with_gradient(beliefs)
        gradient, messages = scores + pull, _messages(marginals)

        if step >= stopping.least:
            entropy = temperature * (marginals.value - dual.dot(beliefs))
            value = scores.dot(beliefs) + height + entropy
            with torch.no_grad():
                best, linear = _upper_bound(objective, gradient, gap_messages)
                gap, gap_messages = best - gradient.dot(beliefs) - entropy, _messages(linear)
                sources = (each for each in (marginals, linear) if isinstance(each, Marginals))
                gap = oracle.safe_gap(gap, value, *sources)
            now = [beliefs.unary, beliefs.pairwise, value, gap]
            if not active.all():  # Examples that have stopped keep what they stopped with.
                now = [choose(active, *pair) for pair in zip(now, ends, strict=True)]
                gradient = gradient.where(active, final)
            ends, final, active = now, gradient, active & stopping.unfinished(gap, value)
            if step == stopping.most or not active.any():
                break

        rate = 1 / max(math.sqrt(step + 1), temperature)
        following = dual * (1 - rate * temperature) + gradient * rate
        dual = following if active.all() else following.where(active, dual)
        iterations += active

    unary, pairwise, value, gap = ends
    beliefs, messages = Beliefs(unary, lambda: pairwise), oracle.resumable(marginals)
    return Solution(beliefs, value, gap, iterations, final, (dual, 1.0), messages=messages)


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
