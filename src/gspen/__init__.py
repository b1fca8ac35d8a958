"""Graph Structured Prediction Energy Networks: predict labels that depend on each other.

The names in `__all__` are the public interface. Each is imported on first use, so that the command
line can answer `--help` without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gspen import forks  # noqa: F401 (it must see whether torch was imported before gspen)
from gspen.import_hook import import_after
from gspen.storage.migration.old_modules import install_stand_ins

if TYPE_CHECKING:
    from gspen import energies
    from gspen.counts import Count
    from gspen.documents import Document
    from gspen.errors import InputError
    from gspen.formats import read
    from gspen.graph import Graph
    from gspen.graph_data import GraphData
    from gspen.layers.crf import CRF
    from gspen.layers.gspen import GSPEN
    from gspen.nodes.estimator import NodeClassifier
    from gspen.regions import Potts
    from gspen.rows.estimator import MultiLabelClassifier
    from gspen.sequence.estimator import SequenceTagger
    from gspen.solvers.infer import infer
    from gspen.targets.estimator import MultiTargetClassifier
    from gspen.tasks import load
    from gspen.training.recipes import Recipe, Stage

__version__ = "0.2.0"

__all__ = [
    "CRF",
    "GSPEN",
    "Count",
    "Document",
    "Graph",
    "GraphData",
    "InputError",
    "MultiLabelClassifier",
    "MultiTargetClassifier",
    "NodeClassifier",
    "Potts",
    "Recipe",
    "SequenceTagger",
    "Stage",
    "energies",
    "infer",
    "load",
    "read",
]

_HOMES = {
    "CRF": "layers.crf",
    "GSPEN": "layers.gspen",
    "Count": "counts",
    "Document": "documents",
    "Graph": "graph",
    "GraphData": "graph_data",
    "InputError": "errors",
    "MultiLabelClassifier": "rows.estimator",
    "MultiTargetClassifier": "targets.estimator",
    "NodeClassifier": "nodes.estimator",
    "Potts": "regions",
    "Recipe": "training.recipes",
    "SequenceTagger": "sequence.estimator",
    "Stage": "training.recipes",
    "infer": "solvers.infer",
    "load": "tasks",
    "read": "formats",
}

# Here, because this is all that pickle imports before it looks for a module of release 0.1.
install_stand_ins()

# A saved program that holds a CRF can be loaded only once torch knows its operator.
import_after("torch", "gspen.layers.crf_operator")


def __getattr__(name: str) -> Any:
    if name == "energies":
        return import_module("gspen.energies")
    if name not in _HOMES:
        raise AttributeError(f"module 'gspen' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gspen.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
