"""Declares `gspen::crf`, the operator by which torch's tools record a CRF with no energy.

Saved programs hold its name and arguments, so those must not change. They can be loaded only once
it is declared, so this module is imported with torch, and leaves all else until the first call.
"""

from importlib import import_module
from typing import Any

import torch

ARGUMENTS = (
    "str output, str options, bool batch_first, "
    "Tensor start_transitions, Tensor transitions, Tensor end_transitions, "
    "Tensor emissions, Tensor? mask, Tensor? tags, Tensor? weights, Tensor? costs"
)
"""`options` is from `encode_options`. `output` and the last five are as in `EagerCRF.compute`."""


def _lower(*arguments: Any) -> torch.Tensor:
    return import_module("gspen.layers.crf_lowering").lower(*arguments)


_LIBRARY = torch.library.Library("gspen", "FRAGMENT")
_LIBRARY.define(f"crf({ARGUMENTS}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_LIBRARY.impl("crf", _lower, "CompositeImplicitAutograd")
_LIBRARY.impl("crf", _lower, "FuncTorchBatchedDecomposition")
