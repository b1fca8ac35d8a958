"""A CRF's best tags and marginals as the ONNX exporters need them: in standard operators."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gspen.errors import InputError
from gspen.layers import crf_torch
from gspen.layers.crf_eager import EagerCRF
from gspen.layers.crf_torch import Sequences, Step, swap_layout
from gspen.solvers.eager import is_jit_tracing
from gspen.solvers.inputs import as_tensor

_WORD = 48  # Bits in a number. It stays exact even in a runtime that divides in float64.


def compute(
    crf: EagerCRF, output: str, emissions: Tensor, mask: Tensor | None, known: Tensor | None
) -> Tensor:
    """Return "best_tags" or "marginals". Input that the layer refuses makes the run fail."""
    if output not in ("best_tags", "marginals"):
        raise RuntimeError(
            "a CRF's log-likelihood does not export to ONNX; export best_tags or marginals"
        )
    _check_shapes(crf, emissions, mask, known)
    batch = Sequences.of(_with_scheme_in_tables(crf), emissions.detach(), mask, known)
    scan = crf_torch.unrolled if is_jit_tracing() else _scan
    if output == "best_tags":
        values, peaks = crf_torch.viterbi(batch.given_tags(), scan)
    else:
        log_marginals = crf_torch.log_marginals(batch.given_tags(), scan)
        values, peaks = log_marginals.exp().where(batch.present, 0), log_marginals.amax(2)

    faults = [~(scores < math.inf) for scores in (batch.emissions, *crf.parameters)]
    faults.append(batch.present[..., 0] & ~(peaks > -math.inf))
    if mask is not None and mask.dtype != torch.bool:
        faults.append(mask != mask.bool().to(mask.dtype))
    return swap_layout(crf, _unless(faults, values))


def _check_shapes(
    crf: EagerCRF, emissions: Tensor, mask: Tensor | None, known: Tensor | None
) -> None:
    crf.check_inputs(emissions, None)
    if mask is not None:
        as_tensor("mask", mask, emissions.shape[:2], emissions)
    if known is not None:
        as_tensor("known", known, emissions.shape[: max(known.ndim, 2)], emissions)
        if known.ndim == 3 and known.dtype != torch.bool:
            raise InputError(f"known with three axes must be boolean; got {known.dtype}")


def _with_scheme_in_tables(crf: EagerCRF) -> EagerCRF:
    """Return an equal CRF with no scheme, and no gradients."""
    tables = [table.detach() for table in crf.parameters]
    if crf.legal is not None:
        pairs = zip(tables, crf.legal, strict=True)
        tables = [
            table.where(_constant(legal).to(table.device), -math.inf) for table, legal in pairs
        ]
    return crf._replace(parameters=tuple(tables), legal=None)


def _constant(flags: NDArray[np.bool_]) -> Tensor:
    """Return flags as a tensor, which the exporter folds into a constant.

    A program that is being lowered can gain numbers but no tensors, so the flags go in as bits.
    """
    bits = np.pad(flags.ravel(), (0, -flags.size % _WORD)).reshape(-1, _WORD)
    numbers = (bits @ 2 ** np.arange(_WORD, dtype=np.int64)).tolist()
    words = torch.cat([torch.full((1, 1), number) for number in numbers])
    unpacked = words // 2 ** torch.arange(_WORD) % 2
    return unpacked.flatten()[: flags.size].view(flags.shape).bool()


def _scan(step: Step, carry: Tensor, scores: Tensor, present: Tensor, moves: Tensor) -> Tensor:
    """A `Scan` by the operator that becomes ONNX's, and so takes any length."""
    # ONNX Runtime cannot scan an empty sequence, so each gets one more position, which is masked.
    positions = [torch.cat([x, x.new_zeros(1, *x.shape[1:])]) for x in (scores, present)]
    return torch.ops.higher_order.scan(step, [carry.contiguous()], positions, (moves,))[1][:-1]


def _unless(faults: list[Tensor], values: Tensor) -> Tensor:
    """Return `values` if no fault is True. ONNX has no assertion, but an index can be too large."""
    count = torch.stack([flags.sum() for flags in faults]).sum()
    return values[None].index_select(0, count[None])[0]
