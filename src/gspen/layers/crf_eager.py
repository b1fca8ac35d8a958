"""What a CRF computes, eagerly: by the chain's kernels where they apply, else by the solvers."""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gspen.errors import InputError, check_count
from gspen.layers.chains import best_paths, random_paths
from gspen.layers.packing import Packing, check_no_nan
from gspen.losses import Loss, check_possible
from gspen.oracles import chain
from gspen.regions import UNKNOWN, Energy, first_index
from gspen.schemes import Moves, legal_moves
from gspen.solvers.infer import Result
from gspen.solvers.inputs import as_mask, as_tensor, check_inputs, check_scores, working_type
from gspen.solvers.objective import Objective
from gspen.solvers.settings import Settings
from gspen.solvers.solve import solve

PARAMETERS = ("start_transitions", "transitions", "end_transitions")
_UNINITIALISED = (
    ". After from_pretrained, a layer that the checkpoint lacks needs reset_parameters()"
)


class EagerCRF(NamedTuple):
    """A `CRF` with its parameters as plain tensors. The methods are documented there."""

    parameters: tuple[Tensor, ...]  # the scores of the first tag, of a move, and of the last tag
    batch_first: bool
    tag_names: list[str]
    scheme: str | None
    legal: Moves | None
    loss: Loss
    settings: Settings = Settings()
    energy: Energy | None = None

    @classmethod
    def from_options(
        cls, parameters: Sequence[Tensor], batch_first: bool, options: str
    ) -> "EagerCRF":
        """Build a CRF with no energy from what `encode_options` wrote."""
        return cls(tuple(parameters), batch_first, *_decode_options(options))

    def compute(
        self, output: str, emissions: Tensor, mask: Any, tags: Any, weights: Any, costs: Any
    ) -> Tensor:
        """Return "best_tags" or "marginals" with `tags` known, or a reduction of `forward`."""
        if output == "best_tags":
            return self.best_tags(emissions, mask, tags)
        if output == "marginals":
            return self.marginals(emissions, mask, tags)
        return self.forward(emissions, tags, mask, output, weights, costs)

    def forward(
        self, emissions: Tensor, tags: Any, mask: Any, reduction: str, weights: Any, costs: Any
    ) -> Tensor:
        emissions, mask = self.check_inputs(emissions, mask)
        if costs is not None:  # Logit adjustment (Menon et al. 2021).
            emissions = emissions - _factors("costs", costs, emissions.shape[2], emissions).log()
        values = None
        if self.energy is None and self.loss.is_likelihood and emissions.is_cpu:
            is_reduced = weights is None and reduction != "none"
            divisor = self._divisor(reduction, emissions, mask) if is_reduced else None
            values = chain.log_likelihood(self._chain(emissions, mask), tags, divisor)
            if values is not None and is_reduced:
                return values
        if values is None:
            packing, objective = self._objective(emissions, mask)
            values = -self.loss(objective, self._possible("tags", tags, packing, objective))
        if weights is not None:
            weights = _factors("weights", weights, len(values), values)
        return self.reduce(values, reduction, weights, emissions, mask)

    def reduce(
        self,
        values: Tensor,
        reduction: str,
        weights: Tensor | None,
        emissions: Tensor,
        mask: Tensor | None,
    ) -> Tensor:
        """Weigh the sequences' `values`, and apply the reduction."""
        if weights is not None:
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

    def decode(self, emissions: Tensor, mask: Any, known: Any) -> list[list[int]]:
        emissions, mask = self.check_inputs(emissions, mask)
        if self.energy is None and emissions.is_cpu:
            decoded = chain.decode(self._chain(emissions, mask, known))
            if decoded is not None:
                return decoded
        packing, labels = self._best_labels(emissions, mask, known)
        return packing.lists(labels)

    def best_tags(self, emissions: Tensor, mask: Any, known: Any) -> Tensor:
        emissions, mask = self.check_inputs(emissions, mask)
        if self.energy is None and emissions.is_cpu:
            tags = chain.best_tags(self._chain(emissions, mask, known))
            if tags is not None:
                return tags
        packing, labels = self._best_labels(emissions, mask, known)
        return packing.unpack(labels, UNKNOWN)

    def marginals(self, emissions: Tensor, mask: Any, known: Any) -> Tensor:
        packing, objective = self._objective(*self.check_inputs(emissions, mask), known)
        return packing.unpack(solve(objective).beliefs.unary)

    @torch.no_grad()
    def topk(
        self, emissions: Tensor, k: int, mask: Any, known: Any
    ) -> list[list[tuple[list[int], float]]]:
        check_count("k", k)
        packing, objective = self._objective(*self.check_inputs(emissions, mask), known)
        # In float32, a long path's score less log Z would be mostly rounding error.
        scores = solve(objective).gradient.map(lambda table: table.cpu().double())
        objective = Objective.of(scores, objective.polytope.cpu(), self.settings)
        paths, totals = best_paths(*objective.polytope.forbid(scores), packing.lengths.cpu(), k)
        ranked = (totals - solve(objective).value[:, None]).clamp_max(0).tolist()
        return [
            [pair for pair in zip(tags, logs, strict=True) if pair[1] > -math.inf]
            if tags[0]
            else [([], 0.0)]
            for tags, logs in zip(packing.lists(paths), ranked, strict=True)
        ]

    @torch.no_grad()
    def sample(
        self,
        emissions: Tensor,
        num_samples: int,
        mask: Any,
        known: Any,
        generator: torch.Generator | None,
    ) -> list[list[list[int]]]:
        check_count("num_samples", num_samples)
        packing, objective = self._objective(*self.check_inputs(emissions, mask), known)
        tables = objective.polytope.forbid(solve(objective).gradient)
        return packing.lists(random_paths(*tables, packing.lengths, num_samples, generator))

    def check_inputs(self, emissions: Tensor, mask: object) -> tuple[Tensor, Tensor | None]:
        """Return the emissions in the type that is computed in, and the mask as booleans."""
        check_scores("emissions", emissions)
        shape = emissions.shape
        transitions = self.parameters[1]
        num_tags = transitions.shape[0]
        if len(shape) != 3 or shape[2] != num_tags:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise InputError(f"emissions must have shape [{axes}, {num_tags}]; got {list(shape)}")
        if self.legal is not None and len(self.tag_names) != num_tags:
            raise InputError(
                f"the transitions are for {num_tags} tags, but scheme {self.scheme} has "
                f"{len(self.tag_names)} tag_names; build a new CRF to change the tags"
            )
        if not (emissions.is_cpu and transitions.is_cpu) and emissions.device != transitions.device:
            raise InputError(
                f"emissions are on {emissions.device}, the CRF on {transitions.device}"
            )
        if emissions.dtype is not (dtype := working_type(emissions, transitions)):
            emissions = emissions.to(dtype)
        return emissions, as_mask("mask", mask, shape[:2], emissions, copy=False)

    def tables(self, dtype: torch.dtype) -> list[Tensor]:
        """The scores of the first tag, of a move and of the last tag, with -inf where illegal."""
        tables = [table.to(dtype) for table in self.parameters]
        if self.legal is None:
            return tables
        return [
            table.where(torch.as_tensor(legal, device=table.device), -math.inf)
            for table, legal in zip(tables, self.legal, strict=True)
        ]

    def _chain(self, emissions: Tensor, mask: Tensor | None, known: object = None) -> chain.Chain:
        if known is not None:
            packing, objective = self._objective(emissions, mask)
            possible = self._possible("known", known, packing, objective)
            emissions = emissions.where(packing.unpack(possible), -math.inf)
        return chain.Chain(emissions, self.parameters, self.legal, mask, self.batch_first)

    def _divisor(self, reduction: str, emissions: Tensor, mask: Tensor | None) -> int:
        """What `reduce` divides the sum by, where there are no weights."""
        if reduction == "sum":
            return 1
        if reduction == "mean":
            return emissions.shape[0 if self.batch_first else 1] or 1
        return (emissions.shape[:2].numel() if mask is None else int(mask.count_nonzero())) or 1

    @torch.no_grad()
    def _best_labels(
        self, emissions: Tensor, mask: Tensor | None, known: object
    ) -> tuple[Packing, Tensor]:
        packing, objective = self._objective(emissions, mask, known)
        if self.energy is None:
            return packing, objective.oracle.best(objective.scores).labels
        return packing, Result(objective).labels

    def _objective(
        self, emissions: Tensor, mask: Tensor | None, known: object = None
    ) -> tuple[Packing, Objective]:
        """Pack the unmasked positions as a batch of chains, for the general solvers."""
        for name, table in zip(PARAMETERS, self.parameters, strict=True):
            check_no_nan(name, table.detach(), _UNINITIALISED)
        first, between, last = self.tables(emissions.dtype)
        packing = Packing(emissions, mask, self.batch_first)
        positions = torch.arange(packing.graph.num_nodes, device=emissions.device)[:, None]
        unary = packing.emissions() + torch.where(positions == 0, first, 0)
        unary = unary + torch.where(positions == packing.lengths[:, None, None] - 1, last, 0)
        problem = check_inputs(packing.graph, unary, between, packing.mask)
        objective = Objective.of(*problem, self.settings, self.energy)
        if known is not None:
            objective = objective.given(self._possible("known", known, packing, objective))
        return packing, objective

    def _possible(self, name: str, tags: object, packing: Packing, objective: Objective) -> Tensor:
        """Return the tags that are possible, `[B, T, K]`, which must leave a legal path."""
        possible = packing.possible(name, tags)
        if self.legal is not None:
            packing.check_moves(name, possible, self.legal, self.tag_names, self.scheme)
        check_possible(possible, objective.scores, objective.polytope)
        return possible


def encode_options(tag_names: list[str], scheme: str | None, loss: Loss) -> str:
    """Return a CRF's options as a string, which an operator can take. Saved programs hold it."""
    options = {"tag_names": tag_names, "scheme": scheme, "loss": loss.name}
    return json.dumps({**options, "margin": float(loss.margin)})


@lru_cache(maxsize=64)
def _decode_options(text: str) -> tuple[list[str], str | None, Moves | None, Loss]:
    options = json.loads(text)
    tag_names, scheme = options["tag_names"], options["scheme"]
    legal = None if scheme is None else legal_moves(tag_names, scheme)
    return tag_names, scheme, legal, Loss(options["loss"], options["margin"])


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
