"""An energy over all the sentences of a document, in time linear in its length."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.kernels import agreement
from gspen.kernels.vector import LANES
from gspen.oracles.bridge import array
from gspen.oracles.threads import over_batch
from gspen.regions import Scores, View

NUM_RELATIONS = 5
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
        context = scores.context
        dtype = scores.unary.dtype
        assert context is not None
        firsts = context[..., :-1]
        present = scores.mask[..., None].expand_as(firsts)
        sizes = torch.zeros_like(firsts).scatter_add_(1, firsts, present.long()).gather(1, firsts)
        others = (sizes - 1).clamp_min(1).to(dtype).flatten(0, 1)
        weights = self.log_weights.exp().gather(0, others.log2().long().clamp_max(_NUM_SIZES - 1))
        weights = (weights / others).view_as(firsts) * present
        # All of a group have one weight, so u hears of the others' v just as v does of their u.
        projection = (self.shared + self.by_class * _BY_CLASS_SCALE).to(dtype)
        outward = projection.flatten(2)
        inward = projection.flip(3).flatten(2).mT

        compiled = context.is_cpu and 2 * self.hidden % LANES == 0 and not torch.is_grad_enabled()
        make_grad = _grad_by_kernel if compiled else _grad_in_torch
        energy_grad = make_grad(context, weights, outward, inward)

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            gradient = energy_grad(beliefs.unary)
            return (gradient * beliefs.unary).sum((1, 2)) / 2, lambda: Scores(gradient)

        return value_and_grad


def _grad_in_torch(
    context: Tensor, weights: Tensor, outward: Tensor, inward: Tensor
) -> Callable[[Tensor], Tensor]:
    """Return the function from node beliefs to the gradient, which is linear. Differentiable."""
    batch, length, _ = context.shape
    examples, relations = (torch.arange(n, device=context.device) for n in (batch, NUM_RELATIONS))
    firsts = context[..., :-1] + length * examples[:, None, None]
    groups = (firsts * NUM_RELATIONS + relations).flatten()
    classes = functional.one_hot(context[..., -1].flatten(), _NUM_CLASSES).to(outward)[..., None]

    def energy_grad(beliefs: Tensor) -> Tensor:
        by_class = (classes * beliefs.flatten(0, 1)[:, None]).flatten(1)
        projected = (by_class @ outward.flatten(0, 1)).view(len(groups), -1)
        sums = torch.zeros_like(projected).index_add_(0, groups, projected).index_select(0, groups)
        others = ((sums - projected) * weights.reshape(-1, 1)).view(batch * length, -1)
        every_class = (others @ inward.transpose(0, 1).flatten(1)).unflatten(1, (_NUM_CLASSES, -1))
        return (every_class * classes).sum(1).view_as(beliefs)

    return energy_grad


def _grad_by_kernel(*tensors: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the same function as `_grad_in_torch` does, but compiled and not differentiable."""
    arrays = list(map(array, tensors))

    def energy_grad(beliefs: Tensor) -> Tensor:
        out = beliefs.new_empty(beliefs.shape)
        inputs = array(beliefs), *arrays, out.numpy()
        work = beliefs.numel() * arrays[-1].shape[1] // 4
        over_batch(lambda start, stop: agreement.energy_grad(start, stop, *inputs), len(out), work)
        return out

    return energy_grad
