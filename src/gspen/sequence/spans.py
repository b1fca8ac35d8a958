"""The spans that tags such as B-PER mark, read as conlleval reads them.

A tag has a *role*, B, and an entity *type*, PER, as `schemes` reads them. Arrays have an entry for
the positions of all sentences in turn, and `starts_sentence` is True where a sentence starts.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gspen.matrices import Flags, Indices
from gspen.schemes import Spelling, grammar_of, spelling_of

Strings = NDArray[np.str_]

UNKNOWN_ROLE = "?"


class Spans(NamedTuple):
    """For each span its first position, the one after its last, and its entity type."""

    starts: Indices
    stops: Indices
    types: Strings

    def subset(self, chosen: Flags) -> Self:
        return type(self)(self.starts[chosen], self.stops[chosen], self.types[chosen])

    def hold_any(self, flags: Flags) -> Flags:
        """Return which spans hold a flagged position."""
        flagged_before = np.append(0, flags.cumsum())
        return flagged_before[self.starts] != flagged_before[self.stops]


class SpanTags(NamedTuple):
    """What the tags say about the span at each position. A span stops beside an unknown tag."""

    roles: Strings  # UNKNOWN_ROLE where the tag is unknown
    types: Strings
    begins: Flags  # a span begins here
    ends: Flags  # a span ends here
    after_same_type: Flags  # this position and the one before lie in spans of one type
    after_unknown: Flags
    before_unknown: Flags

    @classmethod
    def of(
        cls,
        codes: Indices,
        tags: Sequence[object],
        starts_sentence: Flags,
        spelling: Spelling | None = None,
    ) -> Self:
        """Read `codes` into `tags`, where a negative one is unknown.

        A tag of no scheme marks a span of one position, whose type is the whole tag.
        """

        def follows(flags: Flags) -> Flags:
            return np.roll(flags, 1) & ~starts_sentence

        spelling = spelling or spelling_of(tags)
        parsed = [spelling.parse(tag) or ("S", str(tag)) for tag in tags]
        parsed.append((UNKNOWN_ROLE, ""))  # The code -1 finds it.
        role_of_code, type_of_code = zip(*parsed, strict=True)
        codes = codes.clip(min=-1)
        roles = np.array(role_of_code)[codes]
        types = np.array(type_of_code)[codes]

        unknown = codes < 0
        inside = ~unknown & (roles != "O")
        after_same_type = inside & follows(inside) & (types == np.roll(types, 1))
        after_end = follows((roles == "E") | (roles == "S"))
        continues = after_same_type & ~after_end & ((roles == "I") | (roles == "E"))
        return cls(
            roles=roles,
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
        return np.isin(self.roles, ("I", "E")) & self.after_unknown

    @property
    def runs_into_unknown(self) -> Flags:
        """Where a B or an I precedes an unknown tag, under which its span may go on."""
        return np.isin(self.roles, ("B", "I")) & self.before_unknown

    @property
    def before_same_type(self) -> Flags:
        """Where this position and the next lie in spans of one type."""
        return np.roll(self.after_same_type, -1)

    def spans(self) -> Spans:
        starts = np.flatnonzero(self.begins)
        return Spans(starts, np.flatnonzero(self.ends) + 1, self.types[starts])

    def detect_grammar(self) -> str:
        """Return the scheme that most spans are written in, apart from its letters."""
        if np.isin(self.roles, ("E", "S")).any():
            if np.isin(self.roles, ("B", "S")).any():
                return "BIOES"
            last_roles = self.roles[self.ends & ~self.before_same_type & ~self.before_unknown]
            return "IOE1" if 2 * (last_roles == "I").sum() > len(last_roles) else "IOE"
        # IOB1 too begins a span with B if it follows one of the same type.
        first_roles = self.roles[self.begins & ~self.after_same_type & ~self.after_unknown]
        return "IOB1" if 2 * (first_roles == "I").sum() > len(first_roles) else "BIO"

    def legal_roles(self, scheme: str) -> Strings:
        """Return the roles that mark these spans in a scheme.

        A span may run on under unknown tags.
        """
        continues = self.continues_unknown
        runs_on = self.runs_into_unknown
        if grammar_of(scheme) == "BIOES":
            # One unknown tag cannot both end a span and begin another.
            continues &= ~np.roll(runs_on, 2) | (self.types == np.roll(self.types, 2))
            begins = self.begins & ~continues
            ends = self.ends & ~runs_on
            in_spans = np.array(["I", "E", "B", "S"])[2 * begins + ends]
        elif scheme == "BIO":
            in_spans = np.where(self.begins & ~continues, "B", "I")
        elif scheme == "IOE":
            in_spans = np.where(self.ends & ~runs_on, "E", "I")
        elif scheme == "IOE1":
            needs_boundary = self.before_same_type | (self.before_unknown & ~runs_on)
            in_spans = np.where(self.ends & needs_boundary, "E", "I")
        else:
            needs_boundary = self.after_same_type | (self.after_unknown & ~continues)
            in_spans = np.where(self.begins & needs_boundary, "B", "I")
        return np.where(np.isin(self.roles, ("O", UNKNOWN_ROLE)), self.roles, in_spans)

    def written(self, roles: Strings, spelling: Spelling) -> tuple[Indices, list[str]]:
        """Return the tags that have these roles and its types: codes, -1 if unknown, and names."""
        known = roles != UNKNOWN_ROLE
        pairs, pair_codes = np.unique(np.char.add(roles, self.types)[known], return_inverse=True)
        names = [spelling.format(pair[0], pair[1:]) for pair in pairs.tolist()]
        tags, code_of_pair = np.unique(names, return_inverse=True)
        codes = np.full(len(roles), -1)
        codes[known] = code_of_pair[pair_codes]
        return codes, tags.tolist()
