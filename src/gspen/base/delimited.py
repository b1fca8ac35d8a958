"""Lines of CSV and TSV for `predict`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

DELIMITERS = {"csv": ",", "tsv": "\t"}

# How a cell that a spreadsheet would run begins. A signed number, or signs alone, run nothing.
_FORMULA = re.compile(r"(?!([-+]\d+(\.\d+)?|[-+=@]+)\Z)(\s*[-+=@＝＋－＠]|[\t\r\n])")


def table_line(cells: Iterable[object], output_format: str) -> str:
    """Return a row as a line of the format "csv" or "tsv". No cell of it runs as a formula."""
    texts = map(str, cells)
    inert = [f"'{text}" if _FORMULA.match(text) else text for text in texts]
    line = io.StringIO()
    csv.writer(line, delimiter=DELIMITERS[output_format]).writerow(inert)
    return line.getvalue()


def tag_table(
    columns: Sequence[str],
    sequences: Iterable[tuple[object, Iterable[Sequence[object]]]],
    output_format: str,
) -> Iterator[str]:
    """Yield a header and then a line per position, from each sequence's id and its rows."""
    id_column, *other_columns = columns
    yield table_line([id_column, "position", *other_columns], output_format)
    for identifier, rows in sequences:
        for position, row in enumerate(rows):
            yield table_line([identifier, position, *row], output_format)
