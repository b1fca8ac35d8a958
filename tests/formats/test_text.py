import bz2
import gzip
import lzma

import pytest

from gspen.errors import InputError
from gspen.formats.text import read_text

TEXT = "@café €\n\nend\n"
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_encodings_and_line_ends_give_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "data").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "data") == TEXT


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_known_by_content(tmp_path, compress):
    (tmp_path / "data").write_bytes(compress(TEXT.encode()))
    assert read_text(tmp_path / "data") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((compress(TEXT.encode())[:-9], "the compressed file") for compress in COMPRESSORS),
        (TEXT.encode("utf-16")[:-1], "cannot decode"),
        (b"PK\3\4\0\0", "not a text file"),
    ],
    ids=["gzip", "bzip2", "xz", "utf-16", "zip"],
)
def test_damaged_and_binary_files_are_refused(tmp_path, content, cause):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=f"data: {cause}"):
        read_text(tmp_path / "data")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read_text(tmp_path / "absent")
