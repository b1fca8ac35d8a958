"""A tagger's rules: how many spans of a type an example may have."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from gspen.errors import InputError, check_count
from gspen.formats.rules import AT_MOST, read_rules
from gspen.sequence.corpus import as_list
from gspen.sequence.tagset import Tagset

RuleList = Iterable[Sequence[str | int]] | str | os.PathLike[str]
SpanRule = tuple[str, int, str]


def check_rules(rules: object, tagset: Tagset) -> list[SpanRule] | None:
    """Return the rules of a list or a file, once checked against a model's types; or None."""
    if rules is None:
        return None
    if isinstance(rules, str | os.PathLike):
        located = [(os.fspath(rules), rule) for rule in read_rules(rules)]
    else:
        listed = as_list(rules, "rules", "rules such as ('at_most', 1, 'title')")
        located = [(f"rules[{index}]", rule) for index, rule in enumerate(listed)]
    return [_check_rule(place, rule, tagset) for place, rule in located] or None


def span_limits(rules: list[SpanRule] | None) -> dict[str, int] | None:
    """Return the most spans that checked rules allow of each type that they name."""
    if not rules:
        return None
    return {entity_type: limit for _, limit, entity_type in sorted(rules, reverse=True)}


def _check_rule(place: str, rule: object, tagset: Tagset) -> SpanRule:
    if not isinstance(rule, list | tuple) or len(rule) != 3 or rule[0] != AT_MOST:
        raise InputError(
            f"{place}: a tagger's rule is ('at_most', k, type), with one type; got {rule!r:.80}"
        )
    _, limit, entity_type = rule
    check_count(f"{place}: k", limit, least=0)
    if tagset.scheme is None:
        raise InputError(f"{place}: rules count spans, but this tagger's tags mark none")
    types = [
        tagset.fields[field] for field in np.unique(tagset.field_of_state[tagset.counted_states])
    ]
    if str(entity_type) not in types:
        raise InputError(
            f"{place}: no span of training has the type {entity_type!r}; the types are "
            f"{', '.join(types):.200}"
        )
    return AT_MOST, int(limit), str(entity_type)
