"""A file of gazetteers: a row per phrase, with the name of its list first."""

from pathlib import Path

from gspen.formats.delimited import DELIMITERS, declared_delimiter, split_records
from gspen.formats.table import located_error
from gspen.formats.text import TextFile

_HEADER = ["name", "phrase"]


def read_gazetteers(path: Path) -> dict[str, list[str]]:
    """Read rows of `name,phrase`, which may have that header."""
    source = TextFile(path)
    first_line = next(filter(str.strip, source.lines()), "")
    first_delimiter = next((character for character in first_line if character in DELIMITERS), ",")
    gazetteers: dict[str, list[str]] = {}
    for line, row in split_records(source, declared_delimiter(source) or first_delimiter):
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells or (not gazetteers and [cell.lower() for cell in cells] == _HEADER):
            continue
        if len(cells) != len(_HEADER):
            cause = f"the row has {len(cells)} cell(s), but its form is name,phrase"
            raise located_error(path, line, f"{cause}; put a phrase with a comma in quotes")
        gazetteers.setdefault(cells[0], []).append(cells[1])
    if not gazetteers:
        raise located_error(path, None, "it holds no phrases; a row is name,phrase")
    return gazetteers
