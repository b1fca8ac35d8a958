"""The reader of an ARFF file."""

from collections.abc import Iterator
from dataclasses import dataclass

from gspen.formats.arff.header import read_header
from gspen.formats.arff.rows import read_rows
from gspen.formats.arff.syntax import content_lines
from gspen.formats.limits import batches
from gspen.formats.table import Table
from gspen.formats.text import TextFile


@dataclass(frozen=True)
class ArffReader:
    """The `TableReader` of an ARFF file."""

    source: TextFile

    def read(self) -> Table:
        """Return all the rows as one table."""
        lines = content_lines(self.source.lines())
        relation, fields = read_header(self.source.path, lines)
        return read_rows(self.source.path, lines, relation, fields)

    def batches(self) -> Iterator[Table]:
        """Yield the rows in tables of a bounded size."""
        lines = content_lines(self.source.lines())
        relation, fields = read_header(self.source.path, lines)
        line_batches = batches(lines)
        yield read_rows(self.source.path, next(line_batches, []), relation, fields)
        for batch in line_batches:
            yield read_rows(self.source.path, batch, relation, fields)
