"""Tag schemes for spans: which tag may follow which."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.errors import InputError, check_choice

SCHEMES = {"BIO": "BI", "BIOES": "BIES", "IOB1": "BI"}
"""Each scheme, with the prefixes that its tags may have."""


class Moves(NamedTuple):
    """What is legal: as the first tag `[K]`, from one tag to the next `[K, K]`, and last `[K]`."""

    first: NDArray[np.bool_]
    between: NDArray[np.bool_]
    last: NDArray[np.bool_]


def legal_moves(tags: Sequence[str], scheme: str) -> Moves:
    """Return which of these tags may come first, follow each other and come last."""
    check_choice("scheme", scheme, SCHEMES)
    parsed = [_parse(tag, scheme) for tag in tags]
    outside = ("O", "")
    # In every scheme the ends of a sequence behave as an O would.
    return Moves(
        np.array([_may_follow(outside, tag, scheme) for tag in parsed]),
        np.array([[_may_follow(before, tag, scheme) for tag in parsed] for before in parsed]),
        np.array([_may_follow(tag, outside, scheme) for tag in parsed]),
    )


def _parse(tag: str, scheme: str) -> tuple[str, str]:
    """The prefix, and the kind of span."""
    prefix, _, kind = tag.partition("-")
    if tag != "O" and prefix not in tuple(SCHEMES[scheme]):
        forms = ", ".join(f"{letter}-kind" for letter in SCHEMES[scheme])
        raise InputError(
            f"tag {tag!r} does not belong to scheme {scheme}, whose tags are O, {forms}"
        )
    return prefix, kind


def _may_follow(before: tuple[str, str], after: tuple[str, str], scheme: str) -> bool:
    is_open = before[0] in "BI"
    adjoins = is_open and before[1] == after[1]
    if scheme == "BIOES":
        return adjoins if after[0] in "IE" else not is_open
    # In IOB1 a span begins with I, and B only parts it from a span of the same kind.
    return adjoins or after[0] != ("I" if scheme == "BIO" else "B")
