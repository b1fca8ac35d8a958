import bz2
import gzip
import lzma
import os
from pathlib import Path

import pytest

from gspen.errors import InputError
from gspen.formats import DataFile, text
from gspen.formats.text import TextFile, read_text

TEXT = "@the café’s price is 3 €\n\nend\n"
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
        (b"PK\3\4\0\0", "not a text file"),
        (b"\x89PNG" + bytes(range(256)), "not a text file"),
    ],
    ids=["gzip", "bzip2", "xz", "zip", "picture"],
)
def test_damaged_and_binary_files_are_refused(tmp_path, content, cause):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=f"data: {cause}"):
        read_text(tmp_path / "data")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read_text(tmp_path / "absent")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("cp949", "배송이 너무 늦어서 주문을 취소하고 싶습니다,배송\n"),
        ("cp932", "請求書の金額が間違っていますので確認してください,請求\n"),
        ("cp1251", "посылка пришла слишком поздно и была открыта,доставка\n"),
        ("cp1252", "die Gebühr für März wurde zweimal abgebucht,Rückgabe\n"),
    ],
)
def test_an_encoding_is_detected_and_named(tmp_path, encoding, content, compress):
    (tmp_path / "data").write_bytes(compress(content.encode(encoding) * 3))
    file = DataFile(tmp_path / "data")
    assert file.open_text().text() == content * 3
    assert "encoding: " in file.describe_encoding()


@pytest.mark.parametrize("words", [["Bodø", "Ålesund"], ["Bjørn", "Jørgen"]])
def test_a_few_names_among_numbers_are_windows_1252(tmp_path, words):
    content = "".join(f"{words[n % 2]},{n / 7},a\n" for n in range(200))
    (tmp_path / "data").write_bytes(content.encode("cp1252"))
    assert read_text(tmp_path / "data") == content


def test_utf_8_may_follow_a_head_of_ascii(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_DETECTION_SIZE", 100)
    (tmp_path / "data").write_bytes(("C+AGE-\n" * 20 + "né").encode())
    file = DataFile(tmp_path / "data")
    assert file.open_text().text().endswith("C+AGE-\nné")
    assert file.describe_encoding() == ""


@pytest.mark.parametrize(
    ("content", "given", "name"),
    [
        ("é\n\ufffd\n".encode("utf-8-sig") + b"caf\xe9 noir\n", None, "UTF-8"),
        ("a\nb\nc".encode("utf-16")[:-1], None, "UTF-16"),
        (b"a\r\nb\r\n\x81", "cp1252", "CP1252"),
    ],
)
def test_invalid_bytes_are_located(tmp_path, content, given, name):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=f"line 3: the text is not valid {name};.*--encoding"):
        TextFile(tmp_path / "data", given).text()


@pytest.mark.parametrize(("encoding", "mark"), [("utf-16-le", "\ufeff"), ("iso8859-15", "")])
def test_a_given_encoding_overrides_detection(tmp_path, encoding, mark):
    (tmp_path / "data").write_bytes(f"{mark}œ €".encode(encoding))
    assert TextFile(tmp_path / "data", encoding).text() == "œ €"


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="A pipe has no name here.")
def test_a_pipe_is_utf_8():
    reader, writer = os.pipe()
    os.write(writer, TEXT.encode("cp1252"))
    os.close(writer)
    with pytest.raises(InputError, match="line 1: the text is not valid UTF-8"):
        read_text(Path(f"/dev/fd/{reader}"))
    os.close(reader)
