"""The spans that tags such as B-PER mark, read as conlleval reads them.

A tag has a *prefix*, B, and an entity *type*, PER. Arrays have an entry for the positions of all
sentences in turn, and `starts_sentence` is True where a sentence starts.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.matrices import Flags, Indices
from gspen.schemes import SCHEMES

Strings = NDArray[np.str_]

UNKNOWN_PREFIX = "?"


def parse_tag(tag: object) -> tuple[str, str] | None:
    """Return a tag's prefix and entity type, or None if it belongs to no scheme."""
    if not isinstance(tag, str):
        return None
    prefix, _, entity_type = tag.partition("-")
    if tag == "O" or prefix in tuple(SCHEMES["BIOES"]):
        return prefix, entity_type
    return None


def format_tag(prefix: str, entity_type: str) -> str:
    """Return the tag that `parse_tag` reads as this prefix and entity type."""
    return f"{prefix}-{entity_type}" if entity_type else prefix


class Spans(NamedTuple):
    """For each span its first position, the one after its last, and its entity type."""

    starts: Indices
    stops: Indices
    types: Strings

    def subset(self, chosen: Flags) -> Self:
        return type(self)(self.starts[chosen], self.stops[chosen], self.types[chosen])


class SpanTags(NamedTuple):
    """What the tags say about the span at each position. A span stops beside an unknown tag."""

    prefixes: Strings  # UNKNOWN_PREFIX where the tag is unknown
    types: Strings
    begins: Flags  # a span begins here
    ends: Flags  # a span ends here
    after_same_type: Flags  # this position and the one before lie in spans of one type
    after_unknown: Flags
    before_unknown: Flags

    @classmethod
    def of(cls, codes: Indices, tags: Sequence[object], starts_sentence: Flags) -> Self:
        """Read `codes` into `tags`, where a negative one is unknown.

        A tag of no scheme marks a span of one position, whose type is the whole tag.
        """

        def follows(flags: Flags) -> Flags:
            return np.roll(flags, 1) & ~starts_sentence

        parsed = [parse_tag(tag) or ("S", str(tag)) for tag in tags]
        parsed.append((UNKNOWN_PREFIX, ""))  # The code -1 finds it.
        prefix_of_code, type_of_code = zip(*parsed, strict=True)
        codes = codes.clip(min=-1)
        prefixes = np.array(prefix_of_code)[codes]
        types = np.array(type_of_code)[codes]

        unknown = codes < 0
        inside = ~unknown & (prefixes != "O")
        after_same_type = inside & follows(inside) & (types == np.roll(types, 1))
        after_end = follows((prefixes == "E") | (prefixes == "S"))
        continues = after_same_type & ~after_end & ((prefixes == "I") | (prefixes == "E"))
        return cls(
            prefixes=prefixes,
            types=types,
            begins=inside & ~continues,
            ends=inside & ~np.roll(continues, -1),
            after_same_type=after_same_type,
            after_unknown=follows(unknown),
            before_unknown=np.roll(unknown & ~starts_sentence, -1),
        )

    @property
    def continues_unknown(self) -> Flags:
        """Where an I or an E follows an unknown tag, under which its span may have begun."""
        return np.isin(self.prefixes, ("I", "E")) & self.after_unknown

    @property
    def runs_into_unknown(self) -> Flags:
        """Where a B or an I precedes an unknown tag, under which its span may go on."""
        return np.isin(self.prefixes, ("B", "I")) & self.before_unknown

    def spans(self) -> Spans:
        starts = np.flatnonzero(self.begins)
        return Spans(starts, np.flatnonzero(self.ends) + 1, self.types[starts])

    def detect_scheme(self) -> str:
        """Return the scheme that most spans are written in."""
        if np.isin(self.prefixes, ("E", "S")).any():
            return "BIOES"
        # IOB1 too begins a span with B if it follows one of the same type.
        first_prefixes = self.prefixes[self.begins & ~self.after_same_type & ~self.after_unknown]
        return "IOB1" if 2 * (first_prefixes == "I").sum() > len(first_prefixes) else "BIO"

    def legal_prefixes(self, scheme: str) -> Strings:
        """Return the prefixes that mark these spans in a scheme.

        A span may run on under unknown tags.
        """
        continues = self.continues_unknown
        if scheme == "BIOES":
            runs_on = self.runs_into_unknown
            # One unknown tag cannot both end a span and begin another.
            continues &= ~np.roll(runs_on, 2) | (self.types == np.roll(self.types, 2))
            begins = self.begins & ~continues
            ends = self.ends & ~runs_on
            in_spans = np.array(["I", "E", "B", "S"])[2 * begins + ends]
        elif scheme == "BIO":
            in_spans = np.where(self.begins & ~continues, "B", "I")
        else:
            needs_boundary = self.after_same_type | (self.after_unknown & ~continues)
            in_spans = np.where(self.begins & needs_boundary, "B", "I")
        return np.where(np.isin(self.prefixes, ("O", UNKNOWN_PREFIX)), self.prefixes, in_spans)

    def legal_tags(self, scheme: str) -> tuple[Indices, list[str]]:
        """Return the tags that mark these spans in a scheme: codes, -1 if unknown, and names."""
        prefixes = self.legal_prefixes(scheme)
        suffixes = np.where(self.types == "", "", np.char.add("-", self.types))
        known = prefixes != UNKNOWN_PREFIX
        tags, known_codes = np.unique(np.char.add(prefixes, suffixes)[known], return_inverse=True)
        codes = np.full(len(prefixes), -1)
        codes[known] = known_codes
        return codes, tags.tolist()
