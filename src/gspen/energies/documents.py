"""An energy over all the sentences of a document, in time linear in its length."""

from typing import Any

import torch
from torch import Tensor, nn

from gspen.energies.gradient import Bound, ClosedForm
from gspen.regions import Scores, View

NUM_RELATIONS = 5
_NUM_CLASSES = 8
_NUM_SIZES = 6


class Agreement(ClosedForm):
    """T = Σᵣ Σᵢ wᵣ(nᵢ) · uᵣᵢ · (the mean of vᵣⱼ over the nᵢ other tokens j in i's group for r).

    u and v are learned projections of a token's beliefs, scaled by gates for its class. So it
    learns which tags go together among related tokens, and whose word to trust. Sums over groups
    take the place of pairs.

    `scores.context` is `[B, N, relations + 1]`: under each relation, the position of the first
    token of the group, and then the class.
    """

    def __init__(self, num_states: int, *, hidden: int = 8) -> None:
        super().__init__()
        self.num_states, self.rank = num_states, hidden
        width = NUM_RELATIONS * hidden
        self.listening = nn.Parameter(torch.zeros(num_states, width))
        self.speaking = nn.Parameter(torch.randn(num_states, width) / 2)
        self.gates = nn.Parameter(torch.ones(2, _NUM_CLASSES, width))
        self.log_weights = nn.Parameter(torch.zeros(_NUM_SIZES, NUM_RELATIONS))

    def _arguments(self) -> dict[str, Any]:
        return {"num_states": self.num_states, "hidden": self.rank}

    def _bind(self, scores: View) -> Bound:
        assert scores.context is not None
        (batch, length, _), device = scores.unary.shape, scores.unary.device
        firsts = (
            scores.context[..., :-1] + length * torch.arange(batch, device=device)[:, None, None]
        )
        groups = (firsts * NUM_RELATIONS + torch.arange(NUM_RELATIONS, device=device)).flatten()
        present = scores.mask[..., None].expand_as(firsts).reshape(-1, 1).to(scores.unary.dtype)

        def of_others(values: Tensor) -> Tensor:
            sums = torch.zeros_like(values).index_add_(0, groups, values)
            return sums.index_select(0, groups).sub_(values)

        others = of_others(present[:, 0]).view(-1, NUM_RELATIONS).clamp_min(1)
        sizes = others.log2().long().clamp_max(_NUM_SIZES - 1)
        weights = (self.log_weights.exp().gather(0, sizes) / others).view(-1, 1)
        classes = scores.context[..., -1].flatten()
        ears, voices = (gate.index_select(0, classes).view(-1, self.rank) for gate in self.gates)
        ears = ears * weights  # All of a group have one weight, so either side may carry it.

        def bound(beliefs: View) -> Any:
            flat = beliefs.unary.flatten(0, 1)
            heard = of_others((flat @ self.speaking).view_as(voices) * voices) * ears
            pull = (heard.view(len(flat), -1) @ self.listening.T).view_as(beliefs.unary)

            def gradient() -> Scores:
                echoed = of_others((flat @ self.listening).view_as(ears) * ears) * voices
                return Scores(pull + (echoed.view(len(flat), -1) @ self.speaking.T).view_as(pull))

            return (pull * beliefs.unary).sum((1, 2)), gradient

        return bound
