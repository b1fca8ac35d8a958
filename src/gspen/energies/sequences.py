"""Energies for sequences of any length. Padding does not change them, as it reads as 0."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy
from gspen.errors import InputError, check_count
from gspen.regions import Scores, View


class _Sequential(BuiltInEnergy):
    """One hidden layer over `span` vectors of the states' size."""

    def __init__(self, num_states: int, span: int, hidden: int, with_scores: bool) -> None:
        super().__init__()
        check_count("num_states", num_states)
        check_count("hidden", hidden)
        self.num_states, self.with_scores = int(num_states), bool(with_scores)
        shape = hidden, span * num_states
        self.weight = nn.Parameter(torch.empty(shape))
        self.score_weight = nn.Parameter(torch.empty(shape)) if with_scores else None
        self.bias = nn.Parameter(torch.empty(hidden))
        self.output = nn.Parameter(torch.empty(hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=(self.weight.shape[1] / self.num_states) ** -0.5)
        for parameter in (self.score_weight, self.bias, self.output):
            if parameter is not None:
                nn.init.zeros_(parameter)

    @property
    def hidden(self) -> int:
        return len(self.bias)

    def _layer(self, scores: View) -> tuple[Tensor, Tensor, Tensor]:
        """The weight, the output weight, and the part of the hidden layer that the scores fix."""
        if scores.unary.shape[2] != self.num_states:
            raise InputError(f"{self} was given {scores.unary.shape[2]} states")
        dtype = scores.unary.dtype
        offset = self.bias.to(dtype)
        if self.score_weight is not None:
            # As probabilities: raw scores have no fixed scale, and no fixed zero.
            alone = scores.unary.softmax(2) * scores.mask[..., None]
            offset = offset + self._read(alone, scores.mask) @ self.score_weight.to(dtype).T
        return self.weight.to(dtype), self.output.to(dtype), offset

    def _read(self, unary: Tensor, mask: Tensor) -> Tensor:
        """The hidden layer's inputs, as a matrix."""
        raise NotImplementedError


class Convolutional(_Sequential):
    """T = Σₜ w · softplus(W·(the beliefs at the `width` positions around t) + b).

    It learns patterns of tags, such as the pieces of a lexicon's words. `with_scores`, the hidden
    layer also reads the softmax of the scores in the window.
    """

    name = "convolutional"

    def __init__(
        self, num_states: int, *, width: int = 5, hidden: int = 128, with_scores: bool = False
    ) -> None:
        check_count("width", width)
        super().__init__(num_states, width, hidden, with_scores)
        self.width = int(width)

    def _read(self, unary: Tensor, mask: Tensor) -> Tensor:
        padded = functional.pad(unary, (0, 0, (self.width - 1) // 2, self.width // 2))
        windows = padded.flatten(1).unfold(1, self.width * self.num_states, self.num_states)
        return windows.flatten(0, 1)

    def bind(self, scores: View) -> Bound:
        weight, output, offset = self._layer(scores)
        (batch, length, states), present = scores.unary.shape, scores.mask.flatten()[:, None]
        backward = weight * output[:, None]

        def gradient(hidden: Tensor) -> Scores:
            by_window = (hidden.sigmoid() @ backward) * present
            # Overlap and add: the adjoint of taking windows.
            total = functional.fold(
                by_window.view(batch, length, self.width * states).mT,
                (1, (length + self.width - 1) * states),
                (1, self.width * states),
                stride=(1, states),
            ).view(batch, length + self.width - 1, states)
            return Scores(total.narrow(1, (self.width - 1) // 2, length))

        def bound(beliefs: View) -> Any:
            hidden = torch.addmm(offset, self._read(beliefs.unary, beliefs.mask), weight.T)
            values = (functional.softplus(hidden) @ output) * present[:, 0]
            return values.view(batch, length).sum(1), lambda: gradient(hidden)

        return bound


class Pooled(_Sequential):
    """T = w · softplus(W·(each tag's share, and log(1 + its count)) + b), over the whole sequence.

    It learns which tags go together, and how often each occurs, however far apart they are.
    `with_scores` is as in `Convolutional`.
    """

    name = "pooled"

    def __init__(self, num_states: int, *, hidden: int = 64, with_scores: bool = False) -> None:
        super().__init__(num_states, 2, hidden, with_scores)

    def _read(self, unary: Tensor, mask: Tensor) -> Tensor:
        counts = unary.sum(1)
        return torch.cat([counts / mask.sum(1, keepdim=True).clamp_min(1), counts.log1p()], 1)

    def bind(self, scores: View) -> Bound:
        weight, output, offset = self._layer(scores)
        lengths = scores.mask.sum(1, keepdim=True).clamp_min(1)

        def gradient(beliefs: View, hidden: Tensor) -> Scores:
            by_share, by_log = ((hidden.sigmoid() * output) @ weight).chunk(2, 1)
            by_count = by_share / lengths + by_log / (1 + beliefs.unary.sum(1))
            return Scores(by_count[:, None].expand_as(beliefs.unary))

        def bound(beliefs: View) -> Any:
            hidden = torch.addmm(offset, self._read(beliefs.unary, beliefs.mask), weight.T)
            return functional.softplus(hidden) @ output, lambda: gradient(beliefs, hidden)

        return bound
