"""The parameters of `SequenceTagger`."""

from dataclasses import dataclass

from gspen.base.params import Params
from gspen.storage.state import State


@dataclass(frozen=True, kw_only=True)
class SequenceParams(Params):
    scheme: str | None = "auto"

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        return {"scheme": self.scheme, **super().to_state(built_energy, size)}
