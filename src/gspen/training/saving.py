"""A model as JSON and arrays, and back."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gspen import energies
from gspen.encoders.features import Scaler
from gspen.encoders.tokens.transformer import FineTuned
from gspen.energies.documents import Agreement
from gspen.energies.labels import Cooccurrence
from gspen.errors import InputError
from gspen.graph import Graph
from gspen.limits import MOST_SAVED_STAGES, MOST_SAVED_STEPS
from gspen.regions import Energy
from gspen.storage.checks import require
from gspen.training.model import Model
from gspen.training.randomness import seeded
from gspen.training.recipes import RIVALS, Stage

_ENERGIES = {name: getattr(energies, name) for name in energies.__all__}
_ENERGIES |= {"Agreement": Agreement, "Cooccurrence": Cooccurrence}
_FACTORIES = (torch.empty, torch.ones, torch.randn, torch.zeros)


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
    graph = Graph(description["num_nodes"], state.pop("graph"))
    budget = _Budget(sum(map(torch.numel, state.values())))
    with budget:
        scaler = Scaler(description["num_features"], is_sparse=description["is_sparse"])
    require(isinstance(scaler.is_sparse, bool), "is_sparse is not true or false")
    model, energy = kind(scaler, graph, description["num_states"]), description["energy"]
    require(model.num_states == description["num_states"], "the tags do not match the states")
    # A pretrained model takes its size from its own files.
    pretrained = isinstance(getattr(model, "encoder", None), FineTuned)
    with seeded(0):  # Parts draw initial weights, which must not disturb the caller.
        for stage in _stages(description["stages"]):
            with nullcontext() if pretrained and stage.part == "scores" else budget:
                model.grow(stage, energy and BuiltIn(**energy))
    _check_state(state, model.state_dict())
    model.load_state_dict(state)
    return model.eval()


class _Budget(TorchFunctionMode):
    """Refuses to make far more numbers than the file holds, whatever sizes it declares.

    Building on the meta device would do too, but it imports torch's compiler, which is slow.
    """

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.numbers, self.left = numbers, 2 * numbers + 4096

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            shape = args[0] if isinstance(args[0], tuple | list) else args
            sized = all(isinstance(size, int) and size >= 0 for size in shape)
            require(sized, f"a part's size is {shape!r:.40}")
            self.left -= max(math.prod(shape), 1)
            require(
                self.left >= 0,
                f"its sizes call for more than the {self.numbers:,} weights that it holds",
            )
        return func(*args, **(kwargs or {}))


def _stages(described: list[dict[str, Any]]) -> list[Stage]:
    require(len(described) <= MOST_SAVED_STAGES, f"it has over {MOST_SAVED_STAGES:,} stages")
    stages = [Stage(**stage) for stage in described]
    added = [stage.part for stage in stages if stage.part != "all"]
    in_order = stages and stages[0].part == "scores" and len(set(added)) == len(added)
    require(in_order, "its stages do not add each part once, with the scores first")
    last = stages[-1]  # Its settings are those of prediction.
    unstoppable = last.tol == 0 or last.solver in RIVALS.values()
    most = MOST_SAVED_STEPS if unstoppable else np.iinfo(np.int64).max
    steps = max(last.max_iter or 0, last.sweeps or 0)
    require(steps <= most, f"its solver takes {steps:,} steps; the limit is {most:,}")
    return stages


def _check_state(state: dict[str, torch.Tensor], wanted: dict[str, torch.Tensor]) -> None:
    """torch would silently cast an array of another type."""
    for name, like in wanted.items():
        require(name in state, f"the array {name} is missing")
        found, expected = (f"{each.dtype} {list(each.shape)}" for each in (state[name], like))
        require(found == expected, f"{name} is {found}, and should be {expected}")
