"""A list of rules as the user wrote it, checked and resolved to column numbers."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gspen.errors import InputError

IMPLIES, EXCLUDES = "implies", "excludes"

_FORM = 'a rule is ("implies", a, b) or ("excludes", a, b)'


class Rule(NamedTuple):
    kind: str
    first: int
    second: int


def resolve_rules(listed: object, label_names: Sequence[str]) -> list[Rule]:
    """Return the distinct rules, in order. They may give labels by name or by column."""
    if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
        raise InputError(f"rules must be a list, in which {_FORM}; got {listed!r}")
    columns = {name: column for column, name in enumerate(label_names)}
    rules = (_resolve_rule(rule, columns, len(label_names)) for rule in listed)
    return list(dict.fromkeys(rules))


def _resolve_rule(rule: object, columns: dict[str, int], num_labels: int) -> Rule:
    parts = list(rule) if isinstance(rule, tuple | list | np.ndarray) else []
    if len(parts) != 3 or not isinstance(parts[0], str) or parts[0] not in (IMPLIES, EXCLUDES):
        raise InputError(f"rule {rule!r} is malformed; {_FORM}")
    kind, *labels = parts
    first, second = (_resolve_label(label, rule, columns, num_labels) for label in labels)
    return Rule(str(kind), first, second)


def _resolve_label(label: object, rule: object, columns: dict[str, int], num_labels: int) -> int:
    if isinstance(label, str):
        if label in columns:
            return columns[label]
        similar = get_close_matches(label, columns, n=1)
        hint = f"; did you mean {similar[0]!r}?" if similar else ""
        raise InputError(f"rule {rule!r}: there is no label {label!r}{hint}")
    if isinstance(label, bool) or not isinstance(label, Integral):
        raise InputError(f"rule {rule!r}: a label is a name or a column number; got {label!r}")
    if not 0 <= int(label) < num_labels:
        raise InputError(
            f"rule {rule!r}: the labels' columns are 0 to {num_labels - 1}; got {label}"
        )
    return int(label)
