"""Weka's Attribute-Relation File Format, dense and sparse."""

from gspen.formats.arff.header import read_header
from gspen.formats.arff.rows import read_rows
from gspen.formats.arff.syntax import content_lines
from gspen.formats.table import Table
from gspen.formats.text import TextFile


def read_arff(source: TextFile) -> Table:
    lines = content_lines(source.text())
    relation, columns = read_header(source.path, lines)
    return read_rows(source.path, lines, relation, columns)
