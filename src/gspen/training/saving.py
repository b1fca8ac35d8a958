"""A model as JSON and arrays, and back."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from gspen import energies
from gspen.encoders.features import Scaler
from gspen.energies.documents import Agreement
from gspen.energies.labels import Cooccurrence
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.regions import Energy
from gspen.training.model import Model
from gspen.training.randomness import seeded
from gspen.training.recipes import Stage

_ENERGIES = {name: getattr(energies, name) for name in energies.__all__}
_ENERGIES |= {"Agreement": Agreement, "Cooccurrence": Cooccurrence}


@dataclass(frozen=True)
class BuiltIn:
    """A built-in energy as data. Called as an estimator's `energy`, it adapts to the size."""

    name: str
    arguments: dict[str, Any]

    @classmethod
    def of(cls, energy: Any) -> Self:
        name = getattr(energy, "__name__", type(energy).__name__)
        if _ENERGIES.get(name) is not type(energy):
            raise InputError(
                f"a model file holds no code, so it cannot hold your own energy, {name}; "
                "save this estimator with pickle"
            )
        return cls(name, energy._arguments())

    def __call__(self, *size: int) -> Energy:
        # Label sets give both numbers, and sequences only the last.
        given = dict(zip(("num_states", "num_nodes"), reversed(size), strict=False))
        return _ENERGIES[self.name](**{k: given.get(k, v) for k, v in self.arguments.items()})


def describe(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    description = {
        "num_features": len(model.scaler.spread),
        "is_sparse": bool(model.scaler.is_sparse),
        "num_nodes": model.graph.num_nodes,
        "num_states": model.num_states,
        "stages": [asdict(stage) for stage in model.stages],
        "energy": None if model.energy is None else asdict(BuiltIn.of(model.energy)),
    }
    tensors = {"graph": model.graph.edges, **model.state_dict()}
    return description, {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def restore(
    kind: Callable[[Scaler, Graph, int], Model],
    description: dict[str, Any],
    arrays: dict[str, np.ndarray],
) -> Model:
    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    scaler = Scaler(description["num_features"], is_sparse=description["is_sparse"])
    graph = Graph(description["num_nodes"], state.pop("graph"))
    model, energy = kind(scaler, graph, description["num_states"]), description["energy"]
    with seeded(0):  # Parts draw initial weights, which must not disturb the caller.
        for stage in description["stages"]:
            model.grow(Stage(**stage), energy and BuiltIn(**energy))
    model.load_state_dict(state)
    return model.eval()
