"""A file's text, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path

from gspen.errors import InputError

_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ\0": lzma.decompress,
}


def read_text(path: Path) -> str:
    """The text, with "\\n" ending its lines."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        text = _decode(_decompress(content))
    except UnicodeDecodeError:
        raise InputError(f"{path}: cannot decode the file; save it as UTF-8 text") from None
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError):
        raise InputError(f"{path}: the compressed file is damaged or cut short") from None
    if "\0" in text:
        raise InputError(f"{path}: not a text file, nor one compressed by gzip, bzip2 or xz")
    # DOS tools end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decompress(content: bytes) -> bytes:
    for signature, decompress in _DECOMPRESSORS.items():
        if content.startswith(signature):
            return decompress(content)
    return content


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if content[:2].count(0) == 1:  # An ASCII character in UTF-16, with no byte-order mark.
        return content.decode("utf-16-le" if content[0] else "utf-16-be")
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("cp1252")
