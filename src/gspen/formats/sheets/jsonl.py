"""JSON Lines, with an object per example. A key that a record lacks is a missing value."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gspen.errors import InputError
from gspen.formats.delimited import Record
from gspen.formats.limits import MAX_CELLS, check_size
from gspen.formats.sheets.sheet import Sheet, as_cells
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

_MAX_KEYS = 100_000


def open_jsonl(source: TextFile) -> Sheet:
    keys: dict[str, None] = {}
    count = given = 0
    for line, record in _objects(source):
        keys |= dict.fromkeys(record)
        count, given = count + 1, given + len(record)
        check_size(source.path, len(keys), _MAX_KEYS, "keys", line)
        check_size(source.path, count * len(keys) - given, MAX_CELLS, "empty cells", line)
    if not keys:
        raise located_error(source.path, None, "the file is empty")

    def records() -> Iterator[Record]:
        return (Record(line, as_cells(map(each.get, keys))) for line, each in _objects(source))

    return Sheet(source.path, [key.strip() for key in keys], records)


def _objects(source: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(source.lines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, object_pairs_hook=_without_repeats)
            if "\\u" in line or line.count("[") > 100:
                json.dumps([[[record]]], ensure_ascii=False).encode()
            if not isinstance(record, dict):
                raise InputError('it is not an object, such as {"text": "...", "labels": []}')
        except (ValueError, RecursionError) as error:
            cause = f"expected one whole JSON object per line ({getattr(error, 'msg', error)})"
            raise located_error(source.path, number, cause) from None
        yield number, record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the key {repeated[:40]!r} is given twice")
    return record
