"""The parameters of `MultiTargetClassifier`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from gspen.base.class_values import value_from_state, value_state
from gspen.base.params import Params
from gspen.graph import Graph
from gspen.storage.state import State, UserObject
from gspen.training.model_state import graph_state

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

RuleList = Iterable[Sequence[object]] | str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class TargetParams(Params):
    metric: str = "exact_match"
    graph: Graph | str = "auto"
    base: "BaseEstimator | None" = None
    rules: RuleList | None = None  # once fitted, as `TargetRules.listed`

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        return {
            "base": None if self.base is None else UserObject(self.base, "base classifier"),
            "metric": self.metric,
            "graph": graph_state(self.graph) if isinstance(self.graph, Graph) else self.graph,
            "rules": list(map(value_state, self.rules)) if isinstance(self.rules, list) else None,
            **super().to_state(built_energy, size),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        if isinstance(state["graph"], dict):
            state["graph"] = Graph(**state["graph"])
        if state["rules"] is not None:
            state["rules"] = list(map(value_from_state, state["rules"]))
        return cls(**state)
