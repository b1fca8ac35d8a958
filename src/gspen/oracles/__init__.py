"""Oracles solve the linear problem: maximise ⟨z, p⟩ + τ·H(p) over the local polytope."""

from gspen.oracles.contract import Limits, Marginals, Vertex
from gspen.oracles.oracle import ENTROPIES, ORACLES, Oracle
from gspen.oracles.polytope import Polytope

__all__ = ["ENTROPIES", "ORACLES", "Limits", "Marginals", "Oracle", "Polytope", "Vertex"]
