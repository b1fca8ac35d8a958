"""The parameters of `SequenceTagger`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

from gspen.base.params import Params
from gspen.encoders.tokens.gazetteers import Gazetteers
from gspen.errors import InputError, check_choice
from gspen.formats.tokens.segmenter import TOKENIZERS
from gspen.sequence.rules import RuleList
from gspen.storage.state import State


@dataclass(frozen=True, kw_only=True)
class SequenceParams(Params):
    scheme: str | None = "auto"
    tokenizer: str = "auto"
    gazetteers: Mapping[str, Iterable[str]] | Gazetteers | None = None  # once fitted, hashed
    rules: RuleList | None = None  # once fitted, as `check_rules` lists them
    entity_ratio: float | None = None

    def __post_init__(self) -> None:
        check_choice("tokenizer", self.tokenizer, ("auto", *TOKENIZERS))
        ratio: object = self.entity_ratio
        if ratio is not None and not (isinstance(ratio, Real) and 0 < float(ratio) < 1):
            raise InputError(
                "entity_ratio is the share of all tokens that lie in entities, above 0 and below "
                f"1, such as 0.15; got {ratio!r:.40}"
            )

    def to_state(self, built_energy: object, size: tuple[int, ...]) -> State:
        """Return all but the gazetteers, which the encoder holds."""
        return {
            "scheme": self.scheme,
            "tokenizer": self.tokenizer,
            "rules": self.rules,
            "entity_ratio": self.entity_ratio,
            **super().to_state(built_energy, size),
        }
