"""ARFF's comments, separators, quotes and escapes."""

import re
from collections.abc import Iterable, Iterator

from gspen.errors import InputError

Lines = Iterator[tuple[int, str]]

QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""

# A quote or a % is special only where a word starts, so that o'clock and 50% are plain words.
_STRING = rf"(?<![^\s,{{]){QUOTED}"
_CONTENT = re.compile(rf"""(?:{_STRING}|[^%]|(?<=[^\s,{{}}'"])%)*+""")
_CELL = re.compile(rf"((?:{_STRING}|[^,])*+),")
_WORD = re.compile(rf"(?:{_STRING}|\S)+")
_WHOLLY_QUOTED = re.compile(QUOTED)
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|[nrt\\'"%])""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def content_lines(lines: Iterable[str]) -> Lines:
    """Yield the lines that hold more than a comment, with their numbers."""
    for number, line in enumerate(lines, start=1):
        if "%" in line and (content := _CONTENT.match(line)):
            line = content[0]
        if line := line.strip():
            yield number, line


def has_quotes(text: str) -> bool:
    return "'" in text or '"' in text


def split_cells(text: str) -> list[str]:
    """Split at the commas outside quotes."""
    return _CELL.findall(text + ",") if has_quotes(text) else text.split(",")


def split_words(text: str) -> list[str]:
    """Split at the white space outside quotes."""
    return _WORD.findall(text) if has_quotes(text) else text.split()


def split_values(text: str) -> list[str]:
    """Split at commas or, where there are none, at white space."""
    cells = split_cells(text)
    return [cell.strip() for cell in cells] if len(cells) > 1 else split_words(text)


def unquote(word: str) -> str:
    """Return a word without its quotes, and with its escapes resolved."""
    if not word.startswith(("'", '"')):
        return word
    if not _WHOLLY_QUOTED.fullmatch(word):
        raise InputError(f"the quotes in {excerpt(word)} do not pair up")
    text = _ESCAPE.sub(_unescape, word[1:-1])
    if "\\u" in word:  # Java escapes each half of a surrogate pair.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def excerpt(text: str) -> str:
    """Return the start of a text, quoted, for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)
