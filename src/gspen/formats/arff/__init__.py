"""Weka's Attribute-Relation File Format, dense and sparse."""

from collections.abc import Iterator

from gspen.formats.arff.header import read_header
from gspen.formats.arff.rows import read_rows
from gspen.formats.arff.syntax import content_lines
from gspen.formats.limits import batches
from gspen.formats.table import Table
from gspen.formats.text import TextFile


def read_arff(source: TextFile) -> Table:
    lines = content_lines(source.lines())
    relation, columns = read_header(source.path, lines)
    return read_rows(source.path, lines, relation, columns)


def stream_arff(source: TextFile) -> Iterator[Table]:
    lines = content_lines(source.lines())
    relation, columns = read_header(source.path, lines)
    parts = batches(lines)
    yield read_rows(source.path, iter(next(parts, [])), relation, columns)
    for part in parts:
        yield read_rows(source.path, iter(part), relation, columns)
