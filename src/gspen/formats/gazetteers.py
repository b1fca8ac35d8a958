"""A file of gazetteers: a row per phrase, with the name of its list first."""

from pathlib import Path

from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

_HEADER = ["name", "phrase"]


def read_gazetteers(path: Path) -> dict[str, list[str]]:
    """Read rows of `name,phrase`, or in the order that such a header gives."""
    source = TextFile(path)
    first_line = next(filter(str.strip, source.lines()), "")
    first_delimiter = next((character for character in first_line if character in DELIMITERS), ",")
    gazetteers: dict[str, list[str]] = {}
    is_reversed = False
    for line, row in split_records(source, declared_delimiter(source) or first_delimiter):
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells:
            continue
        if not gazetteers and sorted(cell.lower() for cell in cells) == _HEADER:
            is_reversed = cells[0].lower() == "phrase"
            continue
        if len(cells) != len(_HEADER):
            cause = f"the row has {len(cells)} cell(s), but its form is name,phrase"
            raise located_error(path, line, f"{cause}; put a phrase with a comma in quotes")
        name, phrase = reversed(cells) if is_reversed else cells
        gazetteers.setdefault(name, []).append(phrase)
    if not gazetteers:
        raise located_error(path, None, "it holds no phrases; a row is name,phrase")
    return gazetteers
