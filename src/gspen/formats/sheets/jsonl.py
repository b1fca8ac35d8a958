"""JSON Lines or a JSON array, with an object per example. An absent key is a missing value."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from gspen.errors import InputError, warn
from gspen.formats.limits import MAX_CELLS, check_size
from gspen.formats.sheets.sheet import Record, Sheet, untyped_fields
from gspen.formats.table import Cell, located_error
from gspen.formats.text import TextFile

_MAX_KEYS = 100_000
_SPARE_DEPTH = 20  # A cell is turned into text further down the stack than it is parsed.
_GAP = re.compile(r"\s*,?\s*")
_ARRAY_END = re.compile(r"\]\s*\Z")


def open_jsonl(source: TextFile) -> Sheet:
    """Return the reader. The columns are the keys of all objects, so this reads the whole file."""
    keys: dict[str, None] = {}
    num_filled = 0
    for num_rows, (line, row) in enumerate(_objects(source), 1):
        keys |= dict.fromkeys(row)
        num_filled += len(row)
        check_size(source.path, len(keys), _MAX_KEYS, "keys", line)
        check_size(source.path, num_rows * len(keys) - num_filled, MAX_CELLS, "empty cells", line)
    if not keys:
        raise located_error(source.path, None, "the file is empty")
    if num_rows == 1 and all(isinstance(value, dict) for value in row.values()):
        cause = "it has an object per column, not per example; in pandas, give orient='records'"
        raise located_error(source.path, None, cause)

    def records() -> Iterator[Record]:
        for line, row in _objects(source):
            for key in () if source.is_whole else sorted(row.keys() - keys.keys()):
                warn(f"{source.path}: the key {key!r} is ignored, as the first lines lacked it")
            yield Record(line, list(map(row.get, keys)))

    is_array = _is_array(source)
    return Sheet(source.path, untyped_fields(keys), records, column_noun="key", is_array=is_array)


def _is_array(source: TextFile) -> bool:
    return next(filter(str.strip, source.lines()), "").lstrip().startswith("[")


def _objects(source: TextFile) -> Iterator[tuple[int, dict[str, Cell]]]:
    is_array = _is_array(source)
    lines = enumerate(source.lines(), source.first_line)
    items = _array_items(source) if is_array and source.is_whole else lines
    for number, (line, text) in enumerate(items, 1):
        if not text.strip():
            continue
        try:
            row = _parse_object(text)
        except (ValueError, RecursionError) as error:
            place = f"in the array, as row {number}" if is_array else "per line"
            cause = f"expected one whole JSON object {place} ({getattr(error, 'msg', error)})"
            raise located_error(source.path, line, cause) from None
        yield line, row


def _array_items(source: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the first line and the text of each item of the file's one array."""
    text = source.text()
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, text.index("[") + 1
    try:
        while (gap := _GAP.match(text, end)) and not _ARRAY_END.match(text, gap.end()):
            line += text.count("\n", start, gap.end())
            start = gap.end()
            _, end = decoder.raw_decode(text, start)
            yield line, text[start:end]
    except (ValueError, RecursionError) as error:
        cause = f"expected one JSON array of objects ({getattr(error, 'msg', error)})"
        raise located_error(source.path, getattr(error, "lineno", line), cause) from None


def _parse_object(text: str) -> dict[str, Cell]:
    row = json.loads(text, object_pairs_hook=_without_repeats)
    if "\\u" in text or text.count("[") > 100:
        # Half a surrogate pair, or very deep nesting, would fail later, where no line is known.
        nested: object = row
        for _ in range(_SPARE_DEPTH):
            nested = [nested]
        json.dumps(nested, ensure_ascii=False).encode()
    if not isinstance(row, dict):
        raise InputError('it is not an object, such as {"text": "...", "labels": []}')
    return row


def _without_repeats(pairs: list[tuple[str, Cell]]) -> dict[str, Cell]:
    row = dict(pairs)
    if len(row) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the key {repeated[:40]!r} is given twice")
    return row
