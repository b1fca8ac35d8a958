"""A linear-chain CRF with pytorch-crf's interface, and an optional energy on top."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from gspen.errors import InputError, check_choice, check_count
from gspen.layers.crf_eager import PARAMETERS, EagerCRF, encode_options
from gspen.layers.crf_lowering import call_crf
from gspen.losses import Loss
from gspen.regions import UNKNOWN, Energy
from gspen.schemes import Moves, legal_moves
from gspen.solvers.eager import is_eager, is_simply_transformed, is_transformed, uncompiled
from gspen.solvers.inputs import check_scores
from gspen.solvers.settings import Settings
from gspen.solvers.transforms import Untransformed

_TABLES = itemgetter(*PARAMETERS)
_USE_A_TENSOR = "CRF.best_tags gives the best tags as a tensor."


class CRF(nn.Module):
    """A linear-chain conditional random field, which takes the place of `torchcrf.CRF`.

    Emissions are `[T, B, num_tags]`, or `[B, T, num_tags]` if `batch_first`. Tags and masks have
    the same first two axes. A masked position is skipped, and its neighbours are joined.

    Args:
        num_tags: How many tags there are.
        batch_first: Whether the first axis is the batch, and not the position.
        energy: `energy(beliefs, scores) -> [B]`, over the unmasked positions moved to the front.
        tag_names: The tags' names, in order.
        scheme: "BIO", "BIOES", "BILOU", "BMES", "BMEWO", "IOB1", "IOE" or "IOE1". It forbids the
            moves between `tag_names` that are illegal. They may be spelt as B-PER, B_PER or PER_B.
        loss: "ssvm", which with no energy and no margin is the negative log-likelihood, or
            "marginal".
        margin: The weight of the Hamming term in "ssvm".
        max_iter: The most steps that the solver takes for an energy.

    Attributes:
        start_transitions: `[num_tags]`, the score of beginning with each tag.
        transitions: `[num_tags, num_tags]`. Entry `[a, b]` scores tag a followed by tag b.
        end_transitions: `[num_tags]`, the score of ending with each tag.

    References:
        Lafferty, McCallum and Pereira, "Conditional Random Fields: Probabilistic Models for
        Segmenting and Labeling Sequence Data", ICML 2001.

    Examples:
        "I-PER" scores best at the second position, but may not follow "O":

        >>> import gspen, torch
        >>> crf = gspen.CRF(3, batch_first=True, tag_names=["O", "B-PER", "I-PER"], scheme="BIO")
        >>> emissions = torch.tensor([[[9.0, 0.0, 0.0], [0.0, 2.0, 3.0]]])
        >>> crf.decode(emissions)
        [[0, 1]]
        >>> loss = -crf(emissions, torch.tensor([[0, 1]]))
        >>> loss.backward()
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        energy: Energy | None = None,
        tag_names: Sequence[str] | None = None,
        scheme: str | None = None,
        loss: str = "ssvm",
        margin: float = 0.0,
        max_iter: int | None = None,
    ) -> None:
        super().__init__()
        check_count("num_tags", num_tags)
        self.num_tags = int(num_tags)
        self.batch_first = batch_first
        self._names = _checked_names(tag_names, num_tags, scheme)
        self._scheme = scheme
        # Arrays, not buffers: from_pretrained would leave a buffer as uninitialised memory.
        self._legal: Moves | None = None if scheme is None else legal_moves(self._names, scheme)
        self._loss = Loss(loss, margin)
        self._settings = Settings(max_iter=max_iter)
        self._loss.check(self._settings.temperature)
        self._options = encode_options(self._names, scheme, self._loss)
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self.reset_parameters()
        self.energy = energy  # Last, so that an energy that has been trained stays as it is.

    def reset_parameters(self) -> None:
        """Draw the transitions anew, from U(−0.1, 0.1), and reset the energy."""
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -0.1, 0.1)
        _reset(getattr(self, "energy", None))

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: str = "sum",
        *,
        weights: Tensor | None = None,
        costs: Tensor | None = None,
    ) -> Tensor:
        """Compute the log-likelihood of `tags` or, with an energy or another loss, minus the loss.

        Args:
            emissions: Each tag's score at each position.
            tags: A tag per position, with -100 where it is unknown. Or else booleans, shaped as
                the emissions, that are True for each tag that is possible.
            mask: False or 0 at the positions to skip.
            reduction: "none", "sum", "mean" over the sequences, or "token_mean".
            weights: `[B]`. A sequence of weight 2 counts as if it were there twice.
            costs: `[num_tags]`, positive. Training with them makes `decode` choose a tag as if it
                were that many times as common.

        Returns:
            A scalar, or `[B]` with the reduction "none".
        """
        check_choice("reduction", reduction, ("none", "sum", "mean", "token_mean"))
        if is_eager():
            return self._eager().forward(emissions, tags, mask, reduction, weights, costs)
        return self._under_tools(reduction, emissions, mask, tags, weights, costs)

    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, known: Tensor | None = None
    ) -> list[list[int]]:
        """Find the best tags: by the Viterbi algorithm, if there is no energy.

        Args:
            emissions: Each tag's score at each position.
            mask: False or 0 at the positions to skip.
            known: Tags to keep to, in either form that `forward` takes.

        Returns:
            For each sequence, a list with a tag for each unmasked position.
        """
        if is_eager():
            return self._eager().decode(emissions, mask, known)
        return self._decode_under_tools(emissions, mask, known)

    def best_tags(
        self, emissions: Tensor, mask: Tensor | None = None, *, known: Tensor | None = None
    ) -> Tensor:
        """Find the tags that `decode` does, as a tensor, which can be compiled and exported.

        Args:
            emissions: Each tag's score at each position.
            mask: False or 0 at the positions to skip.
            known: Tags to keep to, in either form that `forward` takes.

        Returns:
            An int64 tensor, shaped as the mask, that is -100 where masked.
        """
        if is_eager():
            return self._eager().best_tags(emissions, mask, known)
        return self._under_tools("best_tags", emissions, mask, known)

    def marginals(
        self, emissions: Tensor, mask: Tensor | None = None, *, known: Tensor | None = None
    ) -> Tensor:
        """Compute each tag's probability at each position.

        Args:
            emissions: Each tag's score at each position.
            mask: False or 0 at the positions to skip.
            known: Tags to keep to, in either form that `forward` takes.

        Returns:
            A differentiable tensor, shaped as the emissions, that is 0 where masked.
        """
        if is_eager():
            return self._eager().marginals(emissions, mask, known)
        return self._under_tools("marginals", emissions, mask, known)

    @uncompiled("CRF.topk, which returns lists,", _USE_A_TENSOR)
    def topk(
        self, emissions: Tensor, k: int, mask: Tensor | None = None, *, known: Tensor | None = None
    ) -> list[list[tuple[list[int], float]]]:
        """Find the `k` likeliest lists of tags.

        Args:
            emissions: Each tag's score at each position.
            k: How many to find. A sequence that has fewer legal ones gives fewer.
            mask: False or 0 at the positions to skip.
            known: Tags to keep to, in either form that `forward` takes.

        Returns:
            For each sequence, pairs of (tags, log-probability), best first.
        """
        _check_not_transformed("topk")
        return self._eager().topk(emissions, k, mask, known)

    @uncompiled("CRF.sample, which returns lists,", _USE_A_TENSOR)
    def sample(
        self,
        emissions: Tensor,
        num_samples: int = 1,
        mask: Tensor | None = None,
        *,
        known: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> list[list[list[int]]]:
        """Draw lists of tags independently, each with its probability.

        Args:
            emissions: Each tag's score at each position.
            num_samples: How many to draw for each sequence.
            mask: False or 0 at the positions to skip.
            known: Tags to keep to, in either form that `forward` takes.
            generator: The source of random numbers, in place of torch's global one.

        Returns:
            For each sequence, `num_samples` lists of tags.
        """
        _check_not_transformed("sample")
        return self._eager().sample(emissions, num_samples, mask, known, generator)

    def extra_repr(self) -> str:
        scheme = f", scheme={self._scheme!r}" if self._scheme else ""
        return f"num_tags={self.num_tags}{scheme}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._options = encode_options(self._names, self._scheme, self._loss)  # 0.1 had none.

    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.start_transitions, self.transitions, self.end_transitions

    def _tables_quickly(self) -> tuple[Tensor, ...]:
        """`_tables`, without the search for attributes that takes a tenth of a short call."""
        if type(self) is not CRF or not self.__dict__.keys().isdisjoint(PARAMETERS):
            return self._tables()  # A property or a plain attribute may stand in for a parameter.
        try:
            return _TABLES(self._parameters)
        except KeyError:  # One has been made a buffer.
            return self._tables()

    def _eager(self) -> EagerCRF:
        return EagerCRF(
            self._tables_quickly(),
            self.batch_first,
            self._names,
            self._scheme,
            self._legal,
            self._loss,
            self._settings,
            self.energy,
        )

    def _under_tools(
        self,
        output: str,
        emissions: Tensor,
        mask: object,
        tags: object,
        weights: object = None,
        costs: object = None,
    ) -> Tensor:
        """`EagerCRF.compute`, for a call that one of torch's tools records or transforms."""
        # For first derivatives, a loop over the kernels is quicker than the operator's plain torch.
        if self.energy is not None or is_simply_transformed():
            return self._outside_graphs(output, emissions, mask, tags, weights, costs)
        check_scores("emissions", emissions)
        inputs = (
            values if values is None or isinstance(values, Tensor) else torch.as_tensor(values)
            for values in (mask, tags, weights, costs)
        )
        options = output, self._options, bool(self.batch_first)
        return call_crf(*options, *self._tables(), emissions, *inputs)

    @uncompiled("A CRF with an energy", "Call it on the emissions that your program returns.")
    def _outside_graphs(self, output: str, *inputs: Any) -> Tensor:
        crf = self._eager()
        if not is_transformed():
            return crf.compute(output, *inputs)

        def compute(first: Tensor, between: Tensor, last: Tensor, *others: Any) -> Tensor:
            *arguments, energy = others
            unwrapped = crf._replace(parameters=(first, between, last), energy=energy)
            return unwrapped.compute(output, *arguments)

        return Untransformed((*crf.parameters, *inputs), self.energy).call(compute)

    @uncompiled("CRF.decode, which returns lists,", _USE_A_TENSOR)
    def _decode_under_tools(
        self, emissions: Tensor, mask: Tensor | None, known: Tensor | None
    ) -> list[list[int]]:
        if not is_transformed():
            return self._eager().decode(emissions, mask, known)
        tags = self.best_tags(emissions, mask, known=known)
        try:
            rows = (tags if self.batch_first else tags.T).tolist()
        except RuntimeError as error:
            message = f"CRF.decode returns lists, which this transform cannot. {_USE_A_TENSOR}"
            raise RuntimeError(message) from error
        return [[tag for tag in row if tag != UNKNOWN] for row in rows]


def _checked_names(names: Sequence[str] | None, count: int, scheme: str | None) -> list[str]:
    if names is None:
        if scheme is not None:
            raise InputError(f"scheme {scheme!r} needs tag_names")
        return []
    if isinstance(names, str | dict | set) or not all(isinstance(name, str) for name in names):
        raise InputError("tag_names must be a list of strings, in the order of the tags")
    if len(names) != count:
        raise InputError(f"tag_names has {len(names)} names, but num_tags is {count}")
    return list(map(str, names))


def _check_not_transformed(method: str) -> None:
    if is_transformed():
        raise RuntimeError(
            f"CRF.{method} returns lists, which torch.func cannot transform. {_USE_A_TENSOR}"
        )


def _reset(part: object) -> None:
    """Reset a module, or else those of its children that can be."""
    if hasattr(part, "reset_parameters"):
        part.reset_parameters()
    elif isinstance(part, nn.Module):
        for child in part.children():
            _reset(child)
