"""An energy over all the sentences of a document, in time linear in its length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.kernels import agreement
from gspen.kernels.agreement import NUM_RELATIONS
from gspen.kernels.vector import LANES
from gspen.matrices import Indices
from gspen.oracles.bridge import array
from gspen.oracles.derivatives import differentiable_gradients
from gspen.oracles.threads import over_batch
from gspen.regions import Scores, View

_NUM_CLASSES = 8
_NUM_SIZES = 6
_BY_CLASS_SCALE = 0.3  # What all classes share is learned sooner than what sets one apart.


class Agreement(BuiltInEnergy):
    """T = Σᵣ Σᵢ wᵣ(nᵢ) · uᵣᵢ · (the mean of vᵣⱼ over the nᵢ other tokens j in i's group for r).

    u and v are learned projections of a token's beliefs, which depend on its class. So it learns
    which tags go together among related tokens, and whose word to trust. Sums over groups take the
    place of pairs.

    `scores.context` is `[B, N, relations + 1]`: under each relation, the position of the first
    token of the group, and then the class.
    """

    name = "document"
    needs = "mentions"

    def __init__(self, num_states: int, *, hidden: int = 8) -> None:
        super().__init__()
        self.num_states = num_states
        shared = torch.randn(num_states, NUM_RELATIONS, 2, hidden) / 2
        shared[:, :, 0] = 0  # u, which makes a new energy a no-op.
        self.shared = nn.Parameter(shared)
        self.by_class = nn.Parameter(torch.zeros(_NUM_CLASSES, *shared.shape))
        self.log_weights = nn.Parameter(torch.zeros(_NUM_SIZES, NUM_RELATIONS))

    @property
    def hidden(self) -> int:
        return self.shared.shape[-1]

    def bind(self, scores: View) -> Bound:
        assert scores.context is not None
        batch, length, _ = scores.unary.shape
        context, present = scores.context.flatten(0, 1), scores.mask.flatten()
        energy_grad = self.bind_rows(context, np.full(batch, length), present, scores.unary.dtype)

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            gradient = energy_grad(beliefs.unary.flatten(0, 1)).view_as(beliefs.unary)
            return (gradient * beliefs.unary).sum((1, 2)) / 2, lambda: Scores(gradient)

        return value_and_grad

    def bind_rows(
        self,
        context: Tensor,
        lengths: Indices,
        present: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Callable[[Tensor], Tensor]:
        """Return the function from beliefs `[rows, K]` to the gradient, which is linear.

        The rows are those of documents of these `lengths`, one after another.
        """
        bounds = np.append(0, lengths.cumsum())
        context = context.to(torch.long, copy=True)
        firsts = context[:, :-1]
        firsts += torch.from_numpy(bounds[:-1].repeat(lengths)).to(context.device)[:, None]
        counted = torch.ones_like(firsts[:, :1]) if present is None else present[:, None].long()
        sizes = torch.zeros_like(firsts).scatter_add_(0, firsts, counted.expand_as(firsts))
        weights = self._weights_by_size(lengths.max(initial=0), dtype).gather(
            0, sizes.gather(0, firsts) * counted
        )
        # All of a group have one weight, so u hears of the others' v just as v does of their u.
        projection = (self.shared + self.by_class * _BY_CLASS_SCALE).to(dtype)
        parameters = weights, projection.flatten(3), projection.flip(3).flatten(3)
        if context.is_cpu and 2 * self.hidden % LANES == 0:
            return lambda beliefs: _GradByKernel.apply(bounds, context, beliefs, *parameters)
        return lambda beliefs: _grad_in_torch(context, beliefs, *parameters)[0]

    def _weights_by_size(self, largest: int, dtype: torch.dtype) -> Tensor:
        """Return w(n) / n for the groups of each size, or 0 for size 0: `[sizes, relations]`."""
        sizes = torch.arange(largest + 1, device=self.log_weights.device)
        others = (sizes - 1).clamp_min(1).to(dtype)
        weights = self.log_weights.exp()[others.log2().long().clamp_max(_NUM_SIZES - 1)]
        return weights.to(dtype) * ((sizes > 0) / others)[:, None]


def _grad_in_torch(
    context: Tensor, beliefs: Tensor, weights: Tensor, outward: Tensor, inward: Tensor
) -> tuple[Tensor]:
    """Project each token's beliefs, sum over the rest of its groups, and project the sums back."""
    relations = torch.arange(NUM_RELATIONS, device=context.device)
    groups = (context[:, :-1] * NUM_RELATIONS + relations).flatten()
    classes = functional.one_hot(context[:, -1], _NUM_CLASSES).to(outward)[..., None]
    by_class = (classes * beliefs[:, None]).flatten(1)
    projected = (by_class @ outward.flatten(0, 1).flatten(1)).view(len(groups), -1)
    sums = torch.zeros_like(projected).index_add_(0, groups, projected).index_select(0, groups)
    others = ((sums - projected) * weights.reshape(-1, 1)).view(len(context), -1)
    every_class = (others @ inward.flatten(0, 1).flatten(1).T).unflatten(1, (_NUM_CLASSES, -1))
    return ((every_class * classes).sum(1),)


class _GradByKernel(torch.autograd.Function):
    """What `_grad_in_torch` computes, for documents with these `bounds`."""

    @staticmethod
    def forward(ctx: Any, bounds: Indices, *inputs: Tensor) -> Tensor:
        ctx.bounds = bounds
        ctx.save_for_backward(*inputs)
        return _run_kernel(bounds, *inputs)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        bounds, (context, beliefs, weights, outward, inward) = ctx.bounds, ctx.saved_tensors
        if torch.is_grad_enabled():  # The kernels' gradients could not be differentiated again.
            plain = partial(_grad_in_torch, context)
            return None, None, *differentiable_gradients(plain, ctx.saved_tensors[1:], (seed,))

        seed = seed * weights[:, :1].sign()  # An absent token is in a group, without its weight.
        inputs = array(context), array(beliefs), array(weights), array(outward), array(inward)
        seeds, by_weight = array(seed), np.empty_like(inputs[2])

        def task(start: int, stop: int) -> Tensor:
            rooms = outward.new_empty(2, *_room_shape(bounds, outward)).numpy()
            by_table = outward.new_zeros(2, *outward.shape)  # Threads must not share sums.
            outputs = by_weight, by_table.numpy()
            agreement.backward(start, stop, bounds, *inputs, seeds, rooms, *outputs)
            return by_table

        by_table = torch.stack(over_batch(task, len(bounds) - 1, _work(seed), block=1)).sum(0)
        by_belief = None
        if ctx.needs_input_grad[2]:
            by_belief = _run_kernel(bounds, context, seed, weights, inward, outward)
        return None, None, by_belief, torch.from_numpy(by_weight), *by_table


def _run_kernel(
    bounds: Indices,
    context: Tensor,
    beliefs: Tensor,
    weights: Tensor,
    outward: Tensor,
    inward: Tensor,
) -> Tensor:
    inputs = array(context), array(beliefs), array(weights), array(outward), array(inward)
    out = np.empty_like(inputs[1])

    def task(start: int, stop: int) -> None:
        room = outward.new_empty(_room_shape(bounds, outward)).numpy()
        agreement.energy_grad(start, stop, bounds, *inputs, room, out)

    over_batch(task, len(bounds) - 1, _work(beliefs), block=1)
    return torch.from_numpy(out)


def _room_shape(bounds: Indices, table: Tensor) -> tuple[int, ...]:
    return 2, int(np.diff(bounds).max(initial=0)), *table.shape[2:]


def _work(beliefs: Tensor) -> int:
    """Return how many table entries an oracle would visit in the time of a kernel's call."""
    return 8 * beliefs.numel()
