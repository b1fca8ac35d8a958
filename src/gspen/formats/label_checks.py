"""Checks that a file's label names make sense, as those of a misread file do not."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

from gspen.errors import warn
from gspen.formats.table import Table

SEPARATOR_OPTION = "separator= (--separator on the command line)"

_MARKS = re.compile(r" and |[\W_]+")
_USUAL_IN_NAMES = (" ", " and ", "-", "_", "/", "&", "+", ".", ":", ">", "'")
_SPACED_CODES = re.compile(r"(?:(?:\d+|\w[\w-]*\.\w[\w-]*)(?: +|$)){2,}")  # 16 0, or cs.AI cs.LG
# So many names, and such a share, are not all made of other names by chance.
_MANY_JOINS, _MIN_SHARE_OF_JOINS = 20, 0.02
_MIN_SORTED_PAIRS = 7  # Under one time in a hundred are so many pairs of words all in order.
# The share of parts that must act as members. It is higher for a mark that names often hold.
_MIN_MEMBERS, _MIN_MEMBERS_IF_USUAL = 0.5, 0.8


def check_not_joined(
    table: Table, first_rows: Mapping[str, int], known: Collection[str], *, is_split: bool
) -> None:
    """Refuse names that are other names, joined by a separator that was not given.

    Args:
        table: The file.
        first_rows: Where each name first occurs.
        known: A model's labels, which are names for certain.
        is_split: Whether the file lists labels in another way. If so, `pop rock` is one name.
    """
    names = {*first_rows, *known}
    holders = defaultdict(list)
    for name in first_rows:
        runs = [] if name in known else _MARKS.findall(name)
        marks = {run if run == " and " else run.strip() or " " for run in runs}
        for mark in marks.union(*filter(lambda mark: mark != " and ", marks)):
            if len(_parts(name, mark)) > 1 and not (is_split and mark in _USUAL_IN_NAMES):
                holders[mark].append(name)

    marks = {mark for mark in holders if _separates(mark, holders[mark], names, bool(known))}
    if " " in holders and _are_spaced_sets(holders[" "], table.num_rows):
        marks = {" "}
    if marks:
        mark = max(sorted(marks), key=lambda mark: (len(holders[mark]), len(mark)))
        name = holders[mark][0]
        raise table.error(
            f"{name[:40]!r} may be one label or several. If {mark!r} separates labels, give "
            f"--separator {mark!r} (separator= in Python); if not, give --separator '|'",
            first_rows[name],
        )


def warn_of_lookalikes(table: Table, first_rows: Mapping[str, int], known: Collection[str]) -> None:
    """Warn of names that may be a slip. They are not merged, as `US` and `us` may be two labels."""
    spellings = {_normalize(name): name for name in known}
    for name, row in first_rows.items():
        other = spellings.setdefault(_normalize(name), name)
        if other != name and name not in known:
            cause = f"{name!a} and {other!a} are spelt differently, so they are two labels"
            warn(str(table.error(cause, row)))


def _separates(mark: str, holders: list[str], names: set[str], has_model: bool) -> bool:
    """Return whether the names that hold a mark are sets, whose members the mark separates.

    A set's member also occurs alone, or at several places. A part of a name, as in `hard rock` or
    in a hierarchy's `news/sport`, keeps its place.
    """
    sets = [_parts(name, mark) for name in holders]
    if sum(map(names.issuperset, sets)) >= max(_MANY_JOINS, _MIN_SHARE_OF_JOINS * len(sets)):
        return True
    places = defaultdict(set)
    for parts in sets:
        for place, part in enumerate(parts):
            places[part].add(place)
    share = sum(part in names or len(places[part]) > 1 for part in places) / len(places)
    singles = names.difference(holders)
    if len(singles.union(places)) >= len(names):  # Splitting would make the labels no fewer.
        return False
    if mark not in _USUAL_IN_NAMES:
        return share > _MIN_MEMBERS
    are_pairs = not singles and len(set(map(len, sets))) == 1  # As en-de and de-en are.
    are_codes = any(parts[0] == parts[1] for parts in sets)  # As 1.1 and 1.2 are.
    is_exception = len(sets) == 1 and len(singles) > 2 and not has_model
    return share > _MIN_MEMBERS_IF_USUAL and not (are_pairs or are_codes or is_exception)


def _are_spaced_sets(holders: list[str], num_rows: int) -> bool:
    """Return whether names with spaces are lists of codes, sorted lists, or hardly ever recur."""
    pairs = {pair for name in holders for pair in pairwise(name.split())}
    are_sorted = len(pairs) >= _MIN_SORTED_PAIRS and all(first < second for first, second in pairs)
    are_unique = len(holders) >= max(_MANY_JOINS, num_rows / 2)
    return are_sorted or are_unique or all(map(_SPACED_CODES.fullmatch, holders))


def _parts(name: str, mark: str) -> list[str]:
    return [part.strip() for part in name.split(mark) if part.strip()]


def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
