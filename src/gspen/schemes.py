"""Tag schemes for spans: how their tags are spelt, and which tag may follow which.

A tag has a *role* in a span of some entity *type*. The roles are named by the letters of BIOES,
however the tag is spelt: L-PER and PER_E both have the role E.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.errors import InputError, check_choice

SCHEMES = {
    "BIO": "BI",
    "BIOES": "BIES",
    "IOB1": "BI",
    "IOE": "IE",
    "IOE1": "IE",
    "BILOU": "BILU",
    "BMES": "BMES",
    "BMEWO": "BMEW",
}
"""Each scheme, with the letters that its tags may have."""

ROLES = "BIES"

_ROLE_OF_LETTER = dict(zip("BIMELSUW", "BIIEESSS", strict=True))
_OUTSIDE_NAMES = ("O", "-", "o", "0", "_", "--", "*", "OTHER", "Other", "other", "OUT", "NONE")


@dataclass(frozen=True)
class Spelling:
    """How tags are written.

    Attributes:
        joiner: What stands between the letter and the type. It is empty if no tag has a type.
        is_suffix: Whether the letter comes after the type, as in PER_B.
        is_lower: Whether the letter is a small one.
        outside: The tag of a position that is in no span.
        letters: Those that `format` writes for the roles B, I, E and S.
    """

    joiner: str = "-"
    is_suffix: bool = False
    is_lower: bool = False
    outside: str = "O"
    letters: str = ROLES

    def split(self, tag: object) -> tuple[str, str] | None:
        """Return a tag's capital letter and its type, or None if it is not spelt in this way."""
        if not isinstance(tag, str):
            return None
        if tag == self.outside:
            return "O", ""
        if not self.joiner:
            return (tag, "") if tag in _ROLE_OF_LETTER else None
        parts = tag.rpartition(self.joiner)[::-1] if self.is_suffix else tag.partition(self.joiner)
        letter, joiner, entity_type = parts
        if not joiner and letter not in tuple(ROLES):
            return None
        if letter.upper() not in _ROLE_OF_LETTER or letter.islower() != self.is_lower:
            return None
        return letter.upper(), entity_type

    def parse(self, tag: object) -> tuple[str, str] | None:
        """Return a tag's role and its type, or None if it is not spelt in this way."""
        parts = self.split(tag)
        return parts and (_ROLE_OF_LETTER.get(parts[0], "O"), parts[1])

    def format(self, role: str, entity_type: str) -> str:
        """Return the tag that has this role and type."""
        if role == "O":
            return self.outside
        letter = self.letters[ROLES.index(role)]
        if not entity_type:
            return letter
        parts = [letter.lower() if self.is_lower else letter, entity_type]
        return self.joiner.join(reversed(parts) if self.is_suffix else parts)

    def letters_by_type(self, tags: Iterable[object]) -> dict[str, set[str]]:
        """Return each entity type, with the letters that it has among these tags."""
        letters = defaultdict(set)
        for letter, entity_type in filter(None, map(self.split, tags)):
            if letter != "O":
                letters[entity_type].add(letter)
        return dict(letters)


class Moves(NamedTuple):
    """What is legal: as the first tag `[K]`, from one tag to the next `[K, K]`, and last `[K]`."""

    first: NDArray[np.bool_]
    between: NDArray[np.bool_]
    last: NDArray[np.bool_]


def spelling_of(tags: Iterable[object], scheme: str | None = None) -> Spelling:
    """Return the spelling that fits most of these tags. It writes the letters of `scheme`."""
    spelling = _best_spelling(frozenset(tag for tag in tags if isinstance(tag, str)))
    if scheme is not None and grammar_of(scheme) == "BIOES":
        return replace(spelling, letters=SCHEMES[scheme])
    return spelling


def grammar_of(scheme: str) -> str:
    """Return "BIOES" for a scheme that differs from it only in its letters, or else the scheme."""
    return "BIOES" if len(SCHEMES[scheme]) == len(ROLES) else scheme


def scheme_with_letters(letters: set[str]) -> str | None:
    """Return the first scheme that has all these letters, if any has."""
    if letters == {"I", "E"} or letters == {"E"}:
        return "IOE"
    return next((name for name, allowed in SCHEMES.items() if letters <= set(allowed)), None)


def are_span_tags(names: Iterable[object]) -> bool:
    """Return whether these names are, beyond doubt, the tags of a span scheme.

    A few may be strays, such as X or [CLS]. Names that only resemble such tags, as blood groups,
    shirt_S or B-cell do, are not enough.
    """
    tags = set(names)
    spelling = spelling_of(tags)
    letters_by_type = spelling.letters_by_type(tags)
    num_strays = sum(spelling.split(tag) is None for tag in tags)
    if not spelling.joiner:
        letters = letters_by_type.get("", set())
        has_enough = any(letters >= set(needed) for needed in ("BI", "BME", "BES"))
        return has_enough and not num_strays and scheme_with_letters(letters) is not None
    if 2 * num_strays >= len(tags):
        return False
    if any(map(_has_start_and_inside, letters_by_type.values())):
        return True
    if spelling.outside not in tags:
        return False
    if spelling.outside == "O" and not spelling.is_suffix and not num_strays:
        return True
    return sum(not letters.isdisjoint("BI") for letters in letters_by_type.values()) > 1


def legal_moves(tags: Sequence[str], scheme: str) -> Moves:
    """Return which of these tags may come first, follow each other and come last."""
    check_choice("scheme", scheme, SCHEMES)
    spelling = spelling_of(tags, scheme)
    parsed = [_parse(tag, spelling, scheme) for tag in tags]
    grammar = grammar_of(scheme)
    outside = ("O", "")
    # In every scheme the ends of a sequence behave as an O would.
    roles, types = np.array([*parsed, outside]).T
    in_span = roles != "O"
    has_same_type = (types[:, None] == types) & in_span[:, None] & in_span
    follows = _may_follow(roles[:, None], roles, has_same_type, grammar)
    return Moves(follows[-1, :-1].copy(), follows[:-1, :-1].copy(), follows[:-1, -1].copy())


@lru_cache(maxsize=16)
def _best_spelling(tags: frozenset[str]) -> Spelling:
    outside = next((name for name in _OUTSIDE_NAMES if name in tags), "O")

    def count_typed(spelling: Spelling) -> int:
        return sum(spelling.joiner in tag and bool(spelling.split(tag)) for tag in tags - {outside})

    forms = product((False, True), (False, True), "-_")
    candidates = [Spelling(joiner, suffix, lower, outside) for lower, suffix, joiner in forms]
    best = max(candidates, key=count_typed)
    if not count_typed(best):
        return Spelling(joiner="", outside=outside)
    # Beside tags that clearly mark spans, the one that does not is the outside, whatever its name.
    others = [tag for tag in tags if best.split(tag) is None]
    marks_spans = any(map(_has_start_and_inside, best.letters_by_type(tags).values()))
    if outside not in tags and len(others) == 1 and marks_spans:
        return replace(best, outside=others[0])
    return best


def _has_start_and_inside(letters: set[str]) -> bool:
    return any(letters >= set(pair) for pair in ("BI", "BM", "BL", "IE", "BES"))


def _parse(tag: str, spelling: Spelling, scheme: str) -> tuple[str, str]:
    """Return the role and the type of a tag that must belong to the scheme."""
    letter, entity_type = spelling.split(tag) or ("?", "")
    if letter not in f"O{SCHEMES[scheme]}":
        typed = replace(spelling, joiner=spelling.joiner or "-")
        forms = ", ".join(typed.format(_ROLE_OF_LETTER[x], "kind") for x in SCHEMES[scheme])
        raise InputError(
            f"tag {tag!r} does not belong to scheme {scheme}, whose tags are {spelling.outside}, "
            f"{forms}"
        )
    return _ROLE_OF_LETTER.get(letter, "O"), entity_type


def _may_follow(
    before: np.ndarray, after: np.ndarray, has_same_type: np.ndarray, grammar: str
) -> np.ndarray:
    """Return which roles may follow which. The arrays broadcast."""
    if grammar == "BIOES":
        is_open = np.isin(before, ("B", "I"))
        return np.where(np.isin(after, ("I", "E")), is_open & has_same_type, ~is_open)
    # IOB1 has B, and IOE1 has E, only to part two spans of one type.
    if grammar in ("BIO", "IOB1"):
        return has_same_type | (after != ("I" if grammar == "BIO" else "B"))
    return has_same_type | (before != ("I" if grammar == "IOE" else "E"))
