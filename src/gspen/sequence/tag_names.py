"""Names for the tags of a file that has only their numbers, as Hugging Face's data sets do."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gspen.errors import InputError
from gspen.formats import SequenceDataset
from gspen.formats.tokens.character_spans import Span
from gspen.regions import UNKNOWN

_INTEGER = re.compile(r"-?[0-9]{1,18}")


def parse_tag_names(option: str) -> list[str]:
    """Return the names that `--tag-names` lists, for the numbers from 0."""
    names = [name.strip(" '\"") for name in option.strip("[] ").split(",")]
    if len(names) < 2 or not all(names) or len(set(names)) < len(names):
        raise InputError(
            "--tag-names takes a different name for each of the tags 0, 1, 2, ..., such as "
            f"O,B-PER,I-PER; got {option!r:.80}"
        )
    return names


def with_tag_names(data: SequenceDataset, names: list[str] | None, path: Path) -> SequenceDataset:
    """Return the data with names for its tags, if they are all numbers."""
    if names is None or not are_numbers(data.label_names):
        return data
    label_names = sorted(name_tags(data.label_names, names, path))
    return replace(data, y=name_tags(data.y, names, path), label_names=label_names)


def are_numbers(tags: list[Any]) -> bool:
    return all(_INTEGER.fullmatch(str(tag)) for tag in tags)


def as_numbers(tags: Any) -> Any:
    """Return a tag, or nested lists of them, with integers for those that spell one."""
    if isinstance(tags, list):
        return list(map(as_numbers, tags))
    return int(tags) if isinstance(tags, str) and _INTEGER.fullmatch(tags) else tags


def name_tags(tags: Any, names: list[str], path: Path) -> Any:
    """Return a tag or a span, or nested lists of them, with a name for each number."""
    if isinstance(tags, list):
        return [name_tags(tag, names, path) for tag in tags]
    if isinstance(tags, Span):
        return tags._replace(type=name_tags(tags.type, names, path))
    if not are_numbers([tags]):
        return tags
    if int(tags) == UNKNOWN:
        return None
    if not 0 <= int(tags) < len(names):
        raise InputError(
            f"{path}: it has the tag {tags}, but --tag-names names only 0 to {len(names) - 1}"
        )
    return names[int(tags)]
