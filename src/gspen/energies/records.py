"""An energy for records, in which a field is there or not, and seldom twice."""

import torch
from torch import Tensor, nn

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.regions import Scores, View

_STEEPNESS = 4.0  # A count of 1 is 98% present.
_SHARED_SCALE = 3.0  # That fields seldom repeat is learned sooner than which of them do.


class Record(BuiltInEnergy):
    """T = Σₖ (aₖ·xₖ + bₖ·(cₖ − xₖ)) + Σₖ<ₗ wₖₗ·xₖ·xₗ, for counts c and their presence x = 1 − e⁻⁴ᶜ.

    It scores which states occur, which occur again, and which occur together. A tagger counts the
    fields of whole labellings in place of states, and reranks the chain's best labellings by it.
    """

    name = "record"

    def __init__(self, num_states: int) -> None:
        super().__init__()
        self.num_states = num_states
        self.present = nn.Parameter(torch.zeros(num_states))
        self.repeated = nn.Parameter(torch.zeros(num_states))
        self.any_repeated = nn.Parameter(torch.zeros(()))
        self.together = nn.Parameter(torch.zeros(num_states, num_states))

    @property
    def repeat_scores(self) -> Tensor:
        """b: what each further occurrence adds."""
        return self.repeated + _SHARED_SCALE * self.any_repeated

    @property
    def pair_scores(self) -> Tensor:
        """w, as a symmetric matrix with 0 on its diagonal."""
        upper = self.together.triu(1)
        return upper + upper.T

    def of_counts(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return T for counts `[..., K]`, and its gradient."""
        present, repeat, pairs = (
            weights.to(counts) for weights in (self.present, self.repeat_scores, self.pair_scores)
        )
        absence = (-_STEEPNESS * counts).exp()
        presence = 1 - absence
        from_others = presence @ pairs
        value = ((present - repeat + from_others / 2) * presence + repeat * counts).sum(-1)
        return value, repeat + _STEEPNESS * absence * (present - repeat + from_others)

    def bind(self, scores: View) -> Bound:
        def value_and_grad(beliefs: View) -> ValueAndGrad:
            value, slopes = self.of_counts(beliefs.unary.sum(1))
            return value, lambda: Scores(slopes[:, None].expand_as(beliefs.unary))

        return value_and_grad
