"""The default model's beliefs by one kernel. For a few rows, a solver's time is all overhead."""

from typing import cast

import numpy as np

from gspen.energies.labels import Cooccurrence
from gspen.kernels import cooccurrence
from gspen.matrices import Doubles, Floats
from gspen.oracles.topology import topology
from gspen.regions import UNKNOWN
from gspen.rows.association import Association
from gspen.rows.model import LabelSetModel
from gspen.training.examples import RowExamples

_MAX_LABELS = 256  # With more, the solver's matrix products are quicker for a batch.


def fused_beliefs(model: LabelSetModel, examples: RowExamples, *, given: bool) -> Doubles | None:
    """Return each label's belief in being on, as `model.infer` finds it.

    It is None where the kernel does not apply, or something overflows: `infer` will say what.
    """
    if not _has_default_form(model) or not np.isfinite(examples.features).all():
        return None
    log_odds: Floats = np.ascontiguousarray(examples.features, np.float32)
    known = np.full(log_odds.shape, UNKNOWN, np.int8)
    if given:
        known[:] = examples.labels
    lifts = np.empty((len(log_odds), 0, 4), np.float32)
    if isinstance(model.edges, Association):
        lifts = model.edges.lifts(log_odds)
    tree, energy = topology(model.active_graph).tree, cast(Cooccurrence, model.energy).as_arrays()
    beliefs = np.empty(log_odds.shape)
    steps = cast(int, model.stages[-1].max_iter)
    cooccurrence.beliefs(log_odds, known, tree, lifts, energy, steps, beliefs)
    return beliefs if np.isfinite(beliefs).all() else None


def _has_default_form(model: LabelSetModel) -> bool:
    stage, energy = model.stages[-1], model.energy
    return (
        model.scaler is None
        and type(energy) is Cooccurrence
        and energy.has_closed_form()
        and isinstance(model.edges, Association | None)
        and (stage.solver, stage.temperature, stage.tol) == ("auto", 1, 0)
        and stage.entropy != "regions"
        and bool(stage.max_iter)
        and model.device.type == "cpu"
        and model.graph.num_nodes <= _MAX_LABELS
        and topology(model.active_graph).is_forest
    )
