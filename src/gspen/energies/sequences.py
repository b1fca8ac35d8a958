"""Energies for sequences of any length. Padding does not change them, as it reads as 0."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gspen.energies.base import Bound, BuiltInEnergy, ValueAndGrad
from gspen.errors import InputError, check_count
from gspen.regions import Scores, View


class _Sequential(BuiltInEnergy):
    """One hidden layer over `span` vectors of the states' size."""

    def __init__(self, num_states: int, span: int, hidden: int, with_scores: bool) -> None:
        super().__init__()
        check_count("num_states", num_states)
        check_count("hidden", hidden)
        self.num_states = int(num_states)
        self.with_scores = bool(with_scores)
        shape = hidden, span * num_states
        self.weight = nn.Parameter(torch.empty(shape))
        self.score_weight = nn.Parameter(torch.empty(shape)) if with_scores else None
        self.bias = nn.Parameter(torch.empty(hidden))
        self.output = nn.Parameter(torch.empty(hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters anew, which makes the energy a no-op again."""
        nn.init.normal_(self.weight, std=(self.weight.shape[1] / self.num_states) ** -0.5)
        for parameter in (self.score_weight, self.bias, self.output):
            if parameter is not None:
                nn.init.zeros_(parameter)

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return len(self.bias)

    def _layer(self, scores: View) -> tuple[Tensor, Tensor, Tensor]:
        """The weight, the output weight, and the part of the hidden layer that the scores fix."""
        if scores.unary.shape[2] != self.num_states:
            raise InputError(f"{self} was given {scores.unary.shape[2]} states")
        dtype = scores.unary.dtype
        offset = self.bias.to(dtype)
        if self.score_weight is not None:
            # As probabilities: raw scores have no fixed scale, and no fixed zero.
            probabilities = scores.unary.softmax(2) * scores.mask[..., None]
            offset = offset + self._read(probabilities, scores.mask) @ self.score_weight.to(dtype).T
        return self.weight.to(dtype), self.output.to(dtype), offset

    def _read(self, unary: Tensor, mask: Tensor) -> Tensor:
        """The hidden layer's inputs, as a matrix."""
        raise NotImplementedError


class Convolutional(_Sequential):
    """An energy that learns patterns of nearby tags, in sequences of any length.

    T = Σₜ w · softplus(W·(the beliefs at the `width` positions around t) + b). It can learn the
    pieces of a lexicon's words, for example. It starts as a no-op, with w = 0.

    Args:
        num_states: The number of tags.
        width: The number of positions in a window.
        hidden: The number of hidden units.
        with_scores: Whether the hidden layer also reads the softmax of the scores in the window.

    Examples:
        >>> import gspen, torch
        >>> energy = gspen.energies.Convolutional(3, width=3, hidden=8)
        >>> crf = gspen.CRF(3, batch_first=True, energy=energy)
        >>> crf.decode(5 * torch.eye(3)[None])
        [[0, 1, 2]]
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
        batch, length, states = scores.unary.shape
        present = scores.mask.flatten()[:, None]
        scaled_weight = weight * output[:, None]

        def gradient(hidden: Tensor) -> Scores:
            by_window = (hidden.sigmoid() @ scaled_weight) * present
            # Overlap and add: the adjoint of taking windows.
            total = functional.fold(
                by_window.view(batch, length, self.width * states).mT,
                (1, (length + self.width - 1) * states),
                (1, self.width * states),
                stride=(1, states),
            ).view(batch, length + self.width - 1, states)
            return Scores(total.narrow(1, (self.width - 1) // 2, length))

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            hidden = torch.addmm(offset, self._read(beliefs.unary, beliefs.mask), weight.T)
            values = (functional.softplus(hidden) @ output) * present[:, 0]
            return values.view(batch, length).sum(1), lambda: gradient(hidden)

        return value_and_grad


class Pooled(_Sequential):
    """An energy that learns which tags go together in a sequence, and how often each occurs.

    T = w · softplus(W·(each tag's share, and log(1 + its count)) + b), however far apart the tags
    are. It starts as a no-op, with w = 0.

    Args:
        num_states: The number of tags.
        hidden: The number of hidden units.
        with_scores: Whether the hidden layer also reads the same summary of the scores' softmax.

    Examples:
        >>> import gspen, torch
        >>> crf = gspen.CRF(3, batch_first=True, energy=gspen.energies.Pooled(3, hidden=8))
        >>> crf.decode(5 * torch.eye(3)[None])
        [[0, 1, 2]]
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

        def value_and_grad(beliefs: View) -> ValueAndGrad:
            hidden = torch.addmm(offset, self._read(beliefs.unary, beliefs.mask), weight.T)
            return functional.softplus(hidden) @ output, lambda: gradient(beliefs, hidden)

        return value_and_grad
