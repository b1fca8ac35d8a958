"""A model as JSON and arrays, and back."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from gspen import energies
from gspen.encoders.features import Scaler
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.training.model import EnergyFactory, Model
from gspen.training.recipes import Stage

_ENERGIES = {name: getattr(energies, name) for name in energies.__all__}


def describe(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    description = {
        "num_features": len(model.scaler.spread),
        "is_sparse": bool(model.scaler.is_sparse),
        "num_nodes": model.graph.num_nodes,
        "num_states": model.num_states,
        "stages": [asdict(stage) for stage in model.stages],
        "energy": None if model.energy is None else _describe_energy(model.energy),
    }
    tensors = {"graph": model.graph.edges, **model.state_dict()}
    return description, {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def restore(kind: type[Model], description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    scaler = Scaler(description["num_features"], is_sparse=description["is_sparse"])
    graph = Graph(description["num_nodes"], state.pop("graph"))
    model, energy = kind(scaler, graph, description["num_states"]), description["energy"]
    with torch.random.fork_rng(
        []
    ):  # Parts draw initial weights, which must not disturb the caller.
        for stage in description["stages"]:
            model.grow(Stage(**stage), energy and energy_factory(energy))
    model.load_state_dict(state)
    return model.eval()


def energy_factory(description: dict[str, Any]) -> EnergyFactory:
    """Builds an energy like the one described, for a problem of any size."""
    options = description["arguments"].items()
    size = ("num_nodes", "num_states")
    return partial(_ENERGIES[description["name"]], **{k: v for k, v in options if k not in size})


def _describe_energy(energy: Any) -> dict[str, Any]:
    name = getattr(energy, "__name__", type(energy).__name__)
    if _ENERGIES.get(name) is not type(energy):
        raise InputError(
            f"a model file holds no code, so it cannot hold your own energy, {name}; "
            "save this estimator with pickle"
        )
    return {"name": name, "arguments": energy._arguments()}
