"""A linear-chain CRF with pytorch-crf's interface, and an optional energy on top."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gspen.errors import InputError, check_choice, check_count
from gspen.layers.chains import best_paths, random_paths
from gspen.layers.packing import Packing, check_no_nan
from gspen.losses import Loss, check_possible
from gspen.oracles import chain
from gspen.regions import Energy, first_index
from gspen.schemes import Moves, legal_moves
from gspen.solvers.eager import uncompiled
from gspen.solvers.infer import Result
from gspen.solvers.inputs import as_mask, as_tensor, check_inputs, check_scores, working_type
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings
from gspen.solvers.solve import solve

_PARAMETERS = ("start_transitions", "transitions", "end_transitions")
_UNINITIALISED = (
    ". After from_pretrained, a layer that the checkpoint lacks needs reset_parameters()"
)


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

    @uncompiled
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
        emissions, mask = self._check_inputs(emissions, mask)
        if costs is not None:  # Logit adjustment (Menon et al. 2021).
            emissions = emissions - _factors("costs", costs, self.num_tags, emissions).log()
        values = self._log_likelihood(emissions, tags, mask)
        if weights is not None:
            weights = _factors("weights", weights, len(values), values)
            values = values * weights
        if reduction == "none":
            return values
        if reduction == "sum":
            return values.sum()

        counts = torch.ones_like(values)
        axis = int(self.batch_first)
        if reduction == "token_mean":
            counts = counts * (emissions.shape[axis] if mask is None else mask.sum(axis))
        total = counts.sum() if weights is None else (counts * weights).sum()
        return values.sum() / torch.where(total > 0, total, 1)

    @uncompiled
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
        emissions, mask = self._check_inputs(emissions, mask)
        has_fast_path = known is None and self.energy is None and emissions.is_cpu
        if has_fast_path and (decoded := chain.decode(self._chain(emissions, mask))) is not None:
            return decoded
        with torch.no_grad():
            packing, objective = self._objective(emissions, mask, known)
            if self.energy is None:
                return packing.lists(objective.oracle.best(objective.scores).labels)
            return packing.lists(Result(objective).labels)

    @uncompiled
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
        packing, objective = self._objective(*self._check_inputs(emissions, mask), known)
        return packing.unpack(solve(objective).beliefs.unary)

    @uncompiled
    @torch.no_grad()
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
        check_count("k", k)
        packing, objective = self._objective(*self._check_inputs(emissions, mask), known)
        # In float32, a long path's score less log Z would be mostly rounding error.
        scores = solve(objective).gradient.map(lambda table: table.cpu().double())
        objective = Objective.of(scores, objective.polytope.cpu(), self._settings)
        paths, totals = best_paths(*objective.polytope.forbid(scores), packing.lengths.cpu(), k)
        ranked = (totals - solve(objective).value[:, None]).clamp_max(0).tolist()
        return [
            [pair for pair in zip(tags, logs, strict=True) if pair[1] > -math.inf]
            if tags[0]
            else [([], 0.0)]
            for tags, logs in zip(packing.lists(paths), ranked, strict=True)
        ]

    @uncompiled
    @torch.no_grad()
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
        check_count("num_samples", num_samples)
        packing, objective = self._objective(*self._check_inputs(emissions, mask), known)
        tables = objective.polytope.forbid(solve(objective).gradient)
        return packing.lists(random_paths(*tables, packing.lengths, num_samples, generator))

    def extra_repr(self) -> str:
        scheme = f", scheme={self._scheme!r}" if self._scheme else ""
        return f"num_tags={self.num_tags}{scheme}"

    def _check_inputs(self, emissions: Tensor, mask: object) -> tuple[Tensor, Tensor | None]:
        check_scores("emissions", emissions)
        shape = emissions.shape
        if len(shape) != 3 or shape[2] != self.num_tags:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise InputError(
                f"emissions must have shape [{axes}, {self.num_tags}]; got {list(shape)}"
            )
        transitions = self.transitions
        if emissions.device != transitions.device:
            raise InputError(
                f"emissions are on {emissions.device}, the CRF on {transitions.device}"
            )
        if emissions.dtype is not (dtype := working_type(emissions, transitions)):
            emissions = emissions.to(dtype)
        return emissions, as_mask("mask", mask, shape[:2], emissions, copy=False)

    def _chain(self, emissions: Tensor, mask: Tensor | None) -> chain.Chain:
        parameters = self.start_transitions, self.transitions, self.end_transitions
        return chain.Chain(emissions, parameters, self._legal, mask, self.batch_first)

    def _log_likelihood(self, emissions: Tensor, tags: object, mask: Tensor | None) -> Tensor:
        has_fast_path = self.energy is None and self._loss.is_likelihood and emissions.is_cpu
        if has_fast_path:
            values = chain.log_likelihood(self._chain(emissions, mask), tags)
            if values is not None:
                return values
        packing, objective = self._objective(emissions, mask)
        return -self._loss(objective, self._possible("tags", tags, packing, objective))

    def _objective(
        self, emissions: Tensor, mask: Tensor | None, known: object = None
    ) -> tuple[Packing, Objective]:
        """Pack the unmasked positions as a batch of chains, for the general solvers."""
        first, between, last = self._tables(emissions)
        packing = Packing(emissions, mask, self.batch_first)
        positions = torch.arange(packing.graph.num_nodes, device=emissions.device)[:, None]
        unary = packing.emissions() + torch.where(positions == 0, first, 0)
        unary = unary + torch.where(positions == packing.lengths[:, None, None] - 1, last, 0)
        problem = check_inputs(packing.graph, unary, between, packing.mask)
        objective = Objective.of(*problem, self._settings, self.energy)
        if known is not None:
            objective = objective.given(self._possible("known", known, packing, objective))
        return packing, objective

    def _tables(self, emissions: Tensor) -> list[Tensor]:
        """The scores of the first tag, of a move and of the last tag, with -inf where illegal."""
        tables = []
        for index, name in enumerate(_PARAMETERS):
            table = getattr(self, name).to(emissions.dtype)
            check_no_nan(name, table.detach(), _UNINITIALISED)
            if self._legal is not None:
                legal = torch.as_tensor(self._legal[index], device=table.device)
                table = torch.where(legal, table, -math.inf)
            tables.append(table)
        return tables

    def _possible(self, name: str, tags: object, packing: Packing, objective: Objective) -> Tensor:
        """Return the tags that are possible, `[B, T, K]`, which must leave a legal path."""
        possible = packing.possible(name, tags)
        if self._legal is not None:
            packing.check_moves(name, possible, self._legal, self._names, self._scheme)
        check_possible(possible, objective.scores, objective.polytope)
        return possible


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


def _factors(name: str, values: object, count: int, like: Tensor) -> Tensor:
    """Return weights or costs as a checked tensor."""
    factors = as_tensor(name, values, (count,), like).to(like.dtype)
    in_range = factors > 0 if name == "costs" else factors >= 0
    condition = "above 0" if name == "costs" else "at least 0"
    if (invalid := ~(in_range & factors.isfinite())).any():
        (index,) = first_index(invalid)
        raise InputError(
            f"{name}[{index}] is {factors[index].item()}; it must be finite and {condition}"
        )
    return factors


def _reset(part: object) -> None:
    """Reset a module, or else those of its children that can be."""
    if hasattr(part, "reset_parameters"):
        part.reset_parameters()
    elif isinstance(part, nn.Module):
        for child in part.children():
            _reset(child)
