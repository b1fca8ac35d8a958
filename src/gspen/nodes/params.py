"""The parameters of `NodeClassifier`."""

from dataclasses import dataclass

from gspen.base.params import Params
from gspen.storage.state import State


@dataclass(frozen=True, kw_only=True)
class NodeParams(Params):
    metric: str = "accuracy"

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        return {"metric": self.metric, **super().to_state(built_energy, size)}
