"""The parameters of `MultiLabelClassifier`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from gspen.base.params import Params
from gspen.graph import Graph
from gspen.storage.state import State, UserObject
from gspen.training.model_state import graph_state

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from gspen.rows.rules import LabelRules

RuleList = Iterable[Sequence[str | int]] | str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class LabelSetParams(Params):
    metric: str = "f1"
    graph: Graph | str = "auto"
    base: "BaseEstimator | None" = None
    rules: "RuleList | LabelRules | None" = None  # once fitted, as `LabelRules.listed`

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        return {
            "base": None if self.base is None else UserObject(self.base, "base classifier"),
            "metric": self.metric,
            "graph": graph_state(self.graph) if isinstance(self.graph, Graph) else self.graph,
            "rules": self.rules,
            **super().to_state(built_energy, size),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        if isinstance(state["graph"], dict):
            state["graph"] = Graph(**state["graph"])
        return cls(**state)
