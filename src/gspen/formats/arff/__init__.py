"""Weka's Attribute-Relation File Format, dense and sparse."""

from pathlib import Path

from gspen.formats.arff.header import read_header
from gspen.formats.arff.rows import read_rows
from gspen.formats.arff.syntax import content_lines
from gspen.formats.table import Table
from gspen.formats.text import read_text


def read_arff(path: Path) -> Table:
    lines = content_lines(read_text(path))
    relation, columns = read_header(path, lines)
    return read_rows(path, lines, relation, columns)
