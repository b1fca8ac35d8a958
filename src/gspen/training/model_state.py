"""The keys that every model's state has: its graph, its stages, its energy and its weights."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gspen.graph import Graph
from gspen.limits import MAX_SAVED_STAGES, MAX_SAVED_STEPS
from gspen.storage.checks import check_number, require
from gspen.storage.state import State, UserObject
from gspen.training.energy_spec import EnergySpec, describe_energy
from gspen.training.examples import ExamplesT
from gspen.training.model import StructuredModel
from gspen.training.randomness import seeded
from gspen.training.recipes import BASELINES, Stage

_TENSOR_FACTORIES = (torch.empty, torch.ones, torch.randn, torch.zeros)


def graph_state(graph: Graph) -> State:
    """Return the arguments of `Graph`."""
    return {"num_nodes": graph.num_nodes, "edges": graph.edges.numpy()}


def get_parts(model: StructuredModel[ExamplesT]) -> State:
    """Return the state of what the model's stages have added."""
    energy = None if model.energy is None else describe_energy(model.energy)
    weights = _weights(model, with_energy=not isinstance(energy, UserObject))
    return {
        "graph": graph_state(model.graph),
        "stages": model.stages,
        "energy": energy,
        "weights": {name: tensor.numpy(force=True) for name, tensor in weights.items()},
    }


def restore_parts(
    model: StructuredModel[ExamplesT], state: State, *, pretrained_scores: bool = False
) -> None:
    """Grow an empty model by the state's stages, and give it the state's weights.

    `pretrained_scores` take their size from their own files, and so are not held to the budget.
    """
    stages, energy = state["stages"], state["energy"]
    _check_stage_order(stages)
    weights = {name: torch.tensor(array) for name, array in state["weights"].items()}
    is_built_in = energy is None or isinstance(energy, EnergySpec)
    factory = energy if is_built_in else lambda *size: energy
    budget = _AllocationBudget(sum(map(torch.numel, weights.values())))
    with seeded(0):  # Parts draw initial weights, which must not disturb the caller.
        for stage in stages:
            with nullcontext() if pretrained_scores and stage.part == "scores" else budget:
                model.grow(stage, factory)

    wanted = _weights(model, with_energy=is_built_in)
    for name in sorted({*wanted, *weights}):
        require(name in weights, f"the array {name} is missing")
        require(name in wanted, f"the array {name:.60} belongs to no part")
        # Torch would silently cast an array of another type.
        actual, expected = (f"{x.dtype} {list(x.shape)}" for x in (weights[name], wanted[name]))
        require(actual == expected, f"{name} is {actual}, and should be {expected}")
    model.load_state_dict(weights, strict=False)
    model.eval()


def check_parts(model: StructuredModel[ExamplesT]) -> None:
    """Check what `restore_parts` has built from a file."""
    for name, tensor in _weights(model, with_energy=True).items():
        require(tensor.isfinite().all(), f"{name} holds NaN or infinity")

    nodes, edges = model.graph.num_nodes, model.graph.num_edges
    fits = getattr(model.energy, "num_nodes", nodes) == nodes
    fits = fits and getattr(model.energy, "num_edges", 0) in (0, edges)
    require(fits, "the energy is for a graph of another size")

    last = model.stages[-1]  # Its settings are those of prediction.
    check_number("the temperature", last.temperature, high=math.inf)
    check_number("the solver's tolerance", last.tol or 0, high=math.inf)
    cannot_stop_early = last.tol == 0 or last.solver in BASELINES.values()
    limit = MAX_SAVED_STEPS if cannot_stop_early else np.iinfo(np.int64).max
    steps = max(last.max_iter or 0, last.sweeps or 0)
    require(steps <= limit, f"its solver takes {steps:,} steps; the limit is {limit:,}")


def _weights(model: StructuredModel[ExamplesT], *, with_energy: bool) -> dict[str, torch.Tensor]:
    parts = ("scores.", "edges.", "mixture.", *(["energy."] if with_energy else []))
    return {name: tensor for name, tensor in model.state_dict().items() if name.startswith(parts)}


def _check_stage_order(stages: list[Stage]) -> None:
    require(len(stages) <= MAX_SAVED_STAGES, f"it has over {MAX_SAVED_STAGES:,} stages")
    added = [stage.part for stage in stages if stage.part != "all"]
    in_order = stages and stages[0].part == "scores" and len(set(added)) == len(added)
    require(in_order, "its stages do not add each part once, with the scores first")


class _AllocationBudget(TorchFunctionMode):
    """Refuses to make far more numbers than the file holds, whatever sizes it declares.

    Building on the meta device would do too, but it imports torch's compiler, which is slow.
    """

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.numbers, self.left = numbers, 2 * numbers + 4096

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func in _TENSOR_FACTORIES and args:
            shape = args[0] if isinstance(args[0], tuple | list) else args
            is_size = all(isinstance(size, int) and size >= 0 for size in shape)
            require(is_size, f"a part's size is {shape!r:.40}")
            self.left -= max(math.prod(shape), 1)
            require(
                self.left >= 0,
                f"its sizes call for more than the {self.numbers:,} weights that it holds",
            )
        return func(*args, **(kwargs or {}))
