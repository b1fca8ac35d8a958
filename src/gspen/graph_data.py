"""One example for `NodeClassifier`: a graph, with the features of its nodes and edges."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class GraphData:
    """A graph whose nodes are to be labelled."""

    nodes: Any
    edges: Any
    edge_features: Any = None
