"""The spans that tags such as B-PER mark, read as conlleval reads them.

All sequences come one after another, and `opens` is True where one begins.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.schemes import SCHEMES

Flags = NDArray[np.bool_]
Codes = NDArray[np.int64]


def parse(tag: object) -> tuple[str, str] | None:
    """The prefix and the kind of span, if the tag is O or has a scheme's prefix."""
    if not isinstance(tag, str):
        return None
    prefix, _, kind = tag.partition("-")
    return (prefix, kind) if tag == "O" or prefix in tuple(SCHEMES["BIOES"]) else None


class Marks(NamedTuple):
    """What the tags say of each position. Beside an unknown tag, a span is taken to stop."""

    prefixes: NDArray[np.str_]  # "?" where the tag is unknown
    kinds: NDArray[np.str_]
    begins: Flags
    ends: Flags
    adjoins: Flags  # the position before lies in a span of the same kind
    after_unknown: Flags
    before_unknown: Flags

    @classmethod
    def of(cls, codes: Codes, tags: Sequence[Any], opens: Flags) -> Self:
        """A code below 0 is unknown. A tag of no scheme marks a span of its own."""
        parsed = [*(parse(tag) or ("S", str(tag)) for tag in tags), ("?", "")]
        prefixes, kinds = (np.array(each)[codes.clip(min=-1)] for each in zip(*parsed, strict=True))
        unknown = codes < 0
        inside = ~unknown & (prefixes != "O")
        adjoins = inside & _before(inside, opens) & (kinds == np.roll(kinds, 1))
        closed = _before((prefixes == "E") | (prefixes == "S"), opens)
        continues = adjoins & ~closed & ((prefixes == "I") | (prefixes == "E"))
        return cls(
            prefixes,
            kinds,
            inside & ~continues,
            inside & ~np.roll(continues, -1),
            adjoins,
            _before(unknown, opens),
            np.roll(unknown & ~opens, -1),
        )

    def spans(self) -> tuple[Codes, Codes, NDArray[np.str_]]:
        """Each span's first position, the one after its last, and its kind."""
        starts = np.flatnonzero(self.begins)
        return starts, np.flatnonzero(self.ends) + 1, self.kinds[starts]

    def scheme(self) -> str:
        """The one that most spans are written in."""
        if np.isin(self.prefixes, ("E", "S")).any():
            return "BIOES"
        telling = self.prefixes[self.begins & ~self.adjoins & ~self.after_unknown]
        return "IOB1" if 2 * (telling == "I").sum() > len(telling) else "BIO"

    def written(self, scheme: str) -> NDArray[np.str_]:
        """The prefixes that mark these spans legally. A span may run on under unknown tags."""
        goes_on = np.isin(self.prefixes, ("I", "E")) & self.after_unknown
        if scheme == "BIOES":  # One unknown tag cannot both end a span and begin another.
            left_open = np.isin(self.prefixes, ("B", "I")) & self.before_unknown
            goes_on &= ~np.roll(left_open, 2) | (self.kinds == np.roll(self.kinds, 2))
            begins, ends = self.begins & ~goes_on, self.ends & ~left_open
            inner = np.array(["I", "E", "B", "S"])[2 * begins + ends]
        elif scheme == "BIO":
            inner = np.where(self.begins & ~goes_on, "B", "I")
        else:
            parts = self.adjoins | (self.after_unknown & ~goes_on)
            inner = np.where(self.begins & parts, "B", "I")
        return np.where(np.isin(self.prefixes, ("O", "?")), self.prefixes, inner)


def rewrite(marks: Marks, scheme: str) -> tuple[Codes, list[str]]:
    """The legal tags for these spans: a code per position, -1 if unknown, and the codes' tags."""
    prefixes = marks.written(scheme)
    joined = np.char.add(prefixes, np.where(marks.kinds == "", "", np.char.add("-", marks.kinds)))
    tags, codes = np.unique(joined[prefixes != "?"], return_inverse=True)
    everywhere = np.full(len(prefixes), -1)
    everywhere[prefixes != "?"] = codes
    return everywhere, tags.tolist()


def continuations(tags: Sequence[Any]) -> tuple[NDArray[Any], Flags]:
    """Each tag's kind, None for O; and for each pair, whether the second continues a span."""
    count = len(tags)
    pairs = np.indices((count, count)).reshape(2, -1).T.ravel()
    marks = Marks.of(pairs, tags, np.arange(len(pairs)) % 2 == 0)
    inside = (marks.prefixes != "O")[1::2].reshape(count, count)
    kinds = np.where(inside[0], marks.kinds[1 : 2 * count : 2].astype(object), None)  # type: ignore[call-overload]
    return kinds, inside & ~marks.begins[1::2].reshape(count, count)


def _before(flags: Flags, opens: Flags) -> Flags:
    return np.roll(flags, 1) & ~opens
