"""Marginals that keep the counts in expectation.

The dual is smooth but for a kink at 0, and is minimised by a projected Newton method (Bertsekas
1982). Its Hessian is A·∂p/∂θ·Aᵀ, whose products come from the oracle's own backward pass, so each
step is solved by conjugate gradients. The same system gives the derivatives of the answer.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gspen.counts import CountMatrix
from gspen.errors import warn
from gspen.oracles import multipliers as dual
from gspen.oracles.contract import Limits, Marginals, Progress
from gspen.oracles.counts_bridge import CountedBatch
from gspen.oracles.derivatives import Gradients, once_differentiable
from gspen.regions import Scores, choose, first_index

if TYPE_CHECKING:
    from gspen.oracles.oracle import Oracle

_MAX_STEPS = 200
_PATIENCE = 8  # steps without progress, after which rounding error is taken to be the cause
_FAR = 1e-3  # A count that is off by more, relative to its total, gets a warning.
_COOLING = 8.0
_MAX_COOLINGS = 6


def marginals(
    oracle: "Oracle", scores: Scores, temperature: float, packed: Tensor | None, edges: bool
) -> Marginals:
    """Return the marginals. Their gap includes how far a count is off, relative to its total."""
    counts = oracle.polytope.counts
    assert counts is not None
    if packed is None:  # Legal beliefs do not prove that there is a legal labelling.
        zeros = Scores(torch.zeros_like(scores.unary))
        replace(oracle, limits=Limits(), method="auto").best(zeros)
    inner = _narrowed(oracle, scores)
    messages, multipliers = dual.unpack(packed, counts, scores.unary)
    tol = oracle.limits.for_sweeps(scores.unary.dtype)[1]
    with torch.inference_mode(False), torch.no_grad():
        function = _Dual(_outside_inference(inner), counts, scores.map(_as_constant), temperature)
        start = _as_constant(multipliers), None if messages is None else _as_constant(messages)
        if packed is None:
            start = _cooled(function, *start)
        multipliers, messages = _minimise(function, *start, tol)

    shifted = dual.shifted(scores, counts, multipliers)
    lower, upper = counts.bounds(multipliers)
    binding = (multipliers != 0) | (lower == upper)
    is_tracked = torch.is_grad_enabled() and scores.requires_grad and bool(binding.any())
    if is_tracked:
        shifted.unary.requires_grad_()
    answer = inner.marginals(shifted, temperature, messages, edges=edges)
    totals = counts.totals(answer.unary.detach())
    error = _error(dual.subgradient(counts, multipliers, totals), totals).to(answer.value.dtype)
    if oracle.limits == Limits() and oracle.max_sweeps is None and (error > _FAR).any():
        warn(
            f"the beliefs of example {first_index(error > _FAR)[0]} do not quite keep the counts; "
            "its gap says how far they are off"
        )
    if is_tracked:
        answer = _with_implicit_gradient(answer, shifted.unary, counts, binding, temperature)
    error = error.where(error > tol, 0)
    no_sweeps = Progress(error, torch.zeros_like(error, dtype=torch.long), error[:0])
    gap, sweeps, messages = answer.progress or no_sweeps
    return answer._replace(
        value=answer.value + dual.bound_term(counts, multipliers).to(error),
        progress=Progress(gap.maximum(error), sweeps, dual.pack(messages, multipliers, error)),
    )


def _narrowed(oracle: "Oracle", scores: Scores) -> "Oracle":
    """The oracle without counts, and without the states that would take an infinite multiplier."""
    inner = oracle.without_counts()
    allowed = CountedBatch(oracle.polytope, Scores(scores.unary)).allowed_states()
    possible = torch.from_numpy(allowed).to(scores.unary.device)
    if (mask := inner.polytope.mask) is not None:
        possible = possible | ~mask[..., None]
    return inner if possible.all() else replace(inner, polytope=inner.polytope.given(possible))


def _as_constant(tensor: Tensor) -> Tensor:
    """Detach a tensor. One that was made in inference mode is copied, as autograd refuses it."""
    return tensor.clone() if tensor.is_inference() else tensor.detach()


def _outside_inference(oracle: "Oracle") -> "Oracle":
    parts = {field.name: getattr(oracle.polytope, field.name) for field in fields(oracle.polytope)}
    flags: dict[str, Any] = {
        name: _as_constant(part) for name, part in parts.items() if isinstance(part, Tensor)
    }
    return replace(oracle, polytope=replace(oracle.polytope, **flags))


def _error(gradient: Tensor, totals: Tensor) -> Tensor:
    return (gradient.abs() / totals.clamp_min(1)).amax(1)


class _Hessian:
    """The dual's Hessian where `beliefs` were computed from the node scores `unary`."""

    def __init__(
        self, counts: CountMatrix, unary: Tensor, beliefs: Tensor, temperature: float
    ) -> None:
        self.counts = counts
        self.unary = unary
        self.beliefs = beliefs
        self.temperature = temperature
        constant = beliefs.detach()
        self.diagonal = counts.totals(constant * (1 - constant)).clamp_min(0) / temperature
        """As it would be if all cells were independent."""

    def response(self, outputs: list[Tensor], seeds: list[Tensor]) -> Tensor:
        """A·∂⟨seeds, outputs⟩/∂θ, `[B, C]`."""
        (slopes,) = torch.autograd.grad(outputs, self.unary, seeds, retain_graph=True)
        return self.counts.totals(slopes)

    def times(self, vector: Tensor) -> Tensor:
        # A backward pass that iterates has a fixed tolerance, so its seed must have a fixed size.
        size = vector.abs().amax(1, keepdim=True).clamp_min(torch.finfo(vector.dtype).tiny)
        seed = self.counts.spread(vector / size).to(self.beliefs.dtype)
        return size * self.response([self.beliefs], [seed])

    def solve(self, target: Tensor, free: Tensor, damping: Tensor, tol: Tensor | float) -> Tensor:
        """Solve (H + damping)·x = target for the `free` counts. The rest of x is 0."""
        return _conjugate_gradients(
            lambda vector: (self.times(vector) + damping * vector) * free,
            target * free,
            (self.diagonal + damping).clamp_min(1e-30),
            tol,
        )


def _conjugate_gradients(
    times: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor, tol: Tensor | float
) -> Tensor:
    """Solve a system per row, to a relative residual of `tol` (Hestenes and Stiefel 1952)."""
    solution = torch.zeros_like(target)
    residual = target
    direction = residual / diagonal
    size = (residual * direction).sum(1, keepdim=True)
    enough = tol * target.norm(dim=1, keepdim=True)
    active = size > 0
    for _ in range(min(2 * target.shape[1] + 2, _MAX_STEPS)):
        if not active.any():
            break
        image = times(direction * active)
        curvature = (direction * image).sum(1, keepdim=True)
        active = active & (curvature > 0)
        rate = torch.where(active, size / curvature, 0)
        solution = solution + rate * direction
        residual = residual - rate * image
        active = active & (residual.norm(dim=1, keepdim=True) > enough)
        scaled = residual / diagonal
        next_size = (residual * scaled).sum(1, keepdim=True)
        direction = torch.where(active, scaled + next_size / size * direction, 0)
        size = next_size
    return solution


class _Point(NamedTuple):
    """The dual at some multipliers."""

    multipliers: Tensor
    value: Tensor
    noise: Tensor  # how far the value may be off
    gradient: Tensor
    error: Tensor
    hessian: _Hessian
    messages: Tensor | None


class _Dual(NamedTuple):
    """The dual of a batch, as a function of the multipliers."""

    oracle: "Oracle"
    counts: CountMatrix
    scores: Scores
    temperature: float

    def at(self, multipliers: Tensor, messages: Tensor | None) -> _Point:
        shifted = dual.shifted(self.scores, self.counts, multipliers)
        shifted.unary.requires_grad_()
        with torch.enable_grad():
            answer = self.oracle.marginals(shifted, self.temperature, messages)
        totals = self.counts.totals(answer.unary)
        gradient = dual.subgradient(self.counts, multipliers, totals)
        size = answer.value.abs() + self.temperature * shifted.unary.shape[1]
        noise = 8 * torch.finfo(size.dtype).eps * size
        if answer.progress is not None:
            noise = noise + answer.progress.gap * answer.progress.sweeps * size
        return _Point(
            multipliers,
            answer.value + dual.bound_term(self.counts, multipliers),
            noise,
            gradient,
            _error(gradient, totals),
            _Hessian(self.counts, shifted.unary, answer.unary, self.temperature),
            None if answer.progress is None else answer.progress.messages,
        )


def _cooled(
    function: _Dual, multipliers: Tensor, messages: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Start from higher temperatures, if at this one the dual is nearly piecewise linear."""
    spread = dual.typical_spread(function.scores.unary)
    for power in range(_MAX_COOLINGS, 0, -1):
        temperature = function.temperature * _COOLING**power
        if (temperature < spread).any():
            warmer = function._replace(temperature=temperature)
            multipliers, messages = _minimise(warmer, multipliers, messages, 1e-2)
    return multipliers, messages


def _minimise(
    function: _Dual, multipliers: Tensor, messages: Tensor | None, tol: float
) -> tuple[Tensor, Tensor | None]:
    """Take Newton steps within a radius, which shrinks where a step fails and else grows."""
    point = function.at(multipliers, messages)
    radius = torch.full_like(point.error, 8 * function.temperature)
    record = point.error
    stalls = torch.zeros_like(record)
    near = torch.finfo(function.scores.unary.dtype).eps ** 0.5
    for _ in range(_MAX_STEPS):
        active = (point.error > tol) & (stalls < _PATIENCE)
        if not active.any():
            break
        step = _newton_step(function.counts, point, radius, active)
        trial = function.at(point.multipliers + step, point.messages)
        noise = point.noise + trial.noise
        is_level = trial.value <= point.value + noise
        is_closer = trial.gradient.norm(dim=1) < point.gradient.norm(dim=1)
        has_fallen = (trial.value < point.value - noise) | ((trial.gradient * step).sum(1) < 0)
        accepted = has_fallen | (is_level & is_closer)
        radius = torch.where(accepted, radius * 4, step.abs().amax(1).minimum(radius) / 4)
        if not (accepted | ~active).all():
            messages = point.messages
            if messages is not None and trial.messages is not None:
                messages = choose(accepted, trial.messages, messages)
            trial = function.at(choose(accepted, trial.multipliers, point.multipliers), messages)
        is_stuck = (trial.error > 0.9 * record) & (is_level | (trial.error < near))
        is_stuck &= (trial.error < near) | (trial.value > point.value - noise)
        stalls = torch.where(is_stuck | ~active, stalls + 1, 0)
        record = record.minimum(trial.error)
        point = trial
    return point.multipliers, point.messages


def _newton_step(counts: CountMatrix, point: _Point, radius: Tensor, active: Tensor) -> Tensor:
    """A damped step. Multipliers that it would take past 0 stop there, and the rest adapt."""
    multipliers, hessian = point.multipliers, point.hessian
    gradient = point.gradient * active[:, None]
    lower, upper = counts.bounds(multipliers)
    free = ((multipliers != 0) | (gradient != 0) | (lower == upper)) & active[:, None]
    damping = (gradient.abs().amax(1) / radius).nan_to_num(0)[:, None]
    accuracy = point.error.sqrt().clamp(1e-3, 0.1)[:, None]
    step = hessian.solve(-gradient, free, damping, accuracy)
    stopped = torch.zeros_like(free)
    for _ in range(3):
        if not (crossing := dual.crosses_zero(counts, multipliers, gradient, step)).any():
            return step
        stopped |= crossing
        to_zero = -multipliers * stopped
        again = crossing.any(1, keepdim=True)
        target = -gradient - hessian.times(to_zero)
        rest = hessian.solve(target, free & ~stopped & again, damping, accuracy)
        step = torch.where(again, to_zero + rest, step)
    return torch.where(dual.crosses_zero(counts, multipliers, gradient, step), -multipliers, step)


def _with_implicit_gradient(
    answer: Marginals, unary: Tensor, counts: CountMatrix, binding: Tensor, temperature: float
) -> Marginals:
    """Let the answer's gradients allow for how the multipliers follow the scores."""
    outputs = {
        name: output
        for name, output in answer._asdict().items()
        if isinstance(output, Tensor) and output.requires_grad
    }
    hessian = _Hessian(counts, unary, answer.unary, temperature)
    replaced = _Constrained.apply(hessian, binding, *outputs.values())
    return answer._replace(**dict(zip(outputs, replaced, strict=True)))


class _Constrained(torch.autograd.Function):
    """The identity on (value, node beliefs, ...), differentiated with the binding totals held.

    By the implicit function theorem, that takes Aᵀv from the node beliefs' gradient, where v solves
    H·v = A·∂(loss)/∂θ. The value needs no correction, as the multipliers minimise it.
    """

    @staticmethod
    def forward(ctx: Any, hessian: _Hessian, binding: Tensor, *outputs: Tensor) -> Gradients:
        ctx.save_for_backward(*outputs)
        ctx.hessian = hessian
        ctx.binding = binding
        ctx.set_materialize_grads(False)
        return tuple(output.clone() for output in outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *seeds: Tensor | None) -> Gradients:
        given = [index for index in range(1, len(seeds)) if seeds[index] is not None]
        if not given:
            return None, None, *seeds
        hessian: _Hessian = ctx.hessian
        outputs = ctx.saved_tensors
        along: list[Any] = [seeds[index] for index in given]
        target = hessian.response([outputs[index] for index in given], along)
        eps = torch.finfo(outputs[1].dtype).eps
        # Counts may depend on each other, or be at a bound already. Either makes H singular.
        damping = eps * (16 * hessian.diagonal + 1 / hessian.temperature)
        solution = hessian.solve(target, ctx.binding, damping, eps**0.65)
        correction = hessian.counts.spread(solution).to(outputs[1].dtype)
        along_unary = -correction if seeds[1] is None else seeds[1] - correction
        return None, None, seeds[0], along_unary, *seeds[2:]
