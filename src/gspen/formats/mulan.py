"""Mulan's XML file, which names the labels and may nest them."""

from typing import TypeAlias
from xml.etree import ElementTree

from gspen.errors import InputError
from gspen.formats.text import TextFile

Rule: TypeAlias = tuple[str, str, str]


def read_mulan(source: TextFile) -> tuple[list[str], list[Rule]]:
    """Return the labels' names, and a rule that each nested label implies its parent."""
    try:
        root = ElementTree.fromstring(source.text().lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{source.path}: not valid XML: {error}") from None
    labels = root.findall(".//{*}label")
    rules = (
        ("implies", child.get("name", ""), parent.get("name", ""))
        for parent in labels
        for child in parent.iterfind("{*}label")
    )
    names = (label.get("name", "") for label in labels)
    return list(dict.fromkeys(names)), list(dict.fromkeys(rules))
