"""Word vectors in the text formats of GloVe, word2vec and fastText, read a line at a time."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gspen.errors import InputError, warn
from gspen.formats.notation import MAX_FLOAT32, parse_number
from gspen.formats.text import NotTextError, TextFile

_HEADER = re.compile(r" *([0-9]+) +([1-9][0-9]*)")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+([eE][-+]?[0-9]+)?")
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_vectors(
    path: Path, most: int, wanted: Collection[str] = ()
) -> tuple[list[str], NDArray[np.float32]]:
    """Return the first `most` words and any `wanted` ones after them, and a vector for each."""
    lines = _lines(path)
    number, line = next(lines, (0, ""))
    if not line:
        raise InputError(f"{path}: the file is empty")
    if header := _HEADER.fullmatch(line):
        width = int(header[2])
    else:
        width = _width(line, f"{path}, line {number}")
        lines = chain([(number, line)], lines)

    # Parsing numbers takes nearly all the time, so a line is first judged by how it starts.
    starts = {word.partition(" ")[0] for word in wanted}
    vectors: dict[str, NDArray[np.float32]] = {}
    undecoded, count = [], 0
    for number, line in lines:
        count += 1
        if count > most and line.partition(" ")[0] not in starts:
            continue
        word, vector = _parse(line, width, f"{path}, line {number}")
        if _UNDECODED.search(word):  # word2vec itself cuts long words within a character.
            undecoded.append(number)
        elif word and (count <= most or word in wanted):
            vectors.setdefault(word, vector)

    if header and count != int(header[1]):
        raise InputError(
            f"{path}: the header declares {header[1]} words, but {count} follow; "
            "if the file was cut on purpose, delete its first line"
        )
    if not vectors:
        raise InputError(f"{path}: the file holds no word vectors")
    _parse(line, width, f"{path}, line {number}")  # Where a file that was cut short shows it.
    if undecoded:
        warn(
            f"{path}, line {undecoded[0]}: the word is not UTF-8; "
            f"such words are left out ({len(undecoded)} in all)"
        )
    return list(vectors), np.stack(list(vectors.values()))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers."""
    try:
        for number, line in enumerate(TextFile(path, errors="surrogateescape").lines(), 1):
            # A word may hold any other white space.
            if content := line.replace("\t", " ").rstrip(" "):
                yield number, content
    except NotTextError:
        raise InputError(
            f"{path}: not a text file. If it is a zip archive, unzip it, and name one of its "
            "files. If it is in word2vec's binary format, convert it with gensim: "
            "KeyedVectors.load_word2vec_format(path, binary=True)"
            '.save_word2vec_format("vectors.txt")'
        ) from None


def _width(line: str, place: str) -> int:
    """Return how many numbers end the line, after a word that may itself be a number."""
    fields = _fields(line)
    width = 0
    while width < len(fields) - 1 and parse_number(fields[-1 - width]) is not None:
        width += 1
    if not width:
        raise InputError(
            f"{place}: expected a word and then its numbers, separated by spaces; "
            f"found {line[:60]!r}"
        )
    return width


def _parse(line: str, width: int, place: str) -> tuple[str, NDArray[np.float32]]:
    """Return a line's word and its vector."""
    fields = _fields(line)
    word, numbers = fields[:-width], fields[-width:]
    blank = line.startswith(" ") and len(fields) == width  # The vector of the space itself.
    if not (word or blank) or (len(word) > 1 and _DECIMAL.fullmatch(word[-1])):
        raise InputError(f"{place}: expected a word and {width} numbers; found {len(fields) - 1}")
    try:
        vector = np.array(numbers, np.float64)
    except ValueError:
        fault = next(field for field in numbers if parse_number(field) is None)
        raise InputError(f"{place}: {fault[:60]!r} is not a number") from None
    is_finite = np.abs(vector) <= MAX_FLOAT32
    if not is_finite.all():
        raise InputError(f"{place}: {numbers[is_finite.argmin()]!r} is not a finite float32")
    return " ".join(word), vector.astype(np.float32)


def _fields(line: str) -> list[str]:
    return list(filter(None, line.split(" ")))
