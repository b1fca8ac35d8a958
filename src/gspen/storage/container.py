"""A model file's container: safetensors, with a JSON description, a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from gspen.errors import InputError
from gspen.storage.atomic import write_atomically
from gspen.streams import open_input

FORMAT_VERSION = 2

# The only metadata key: safetensors writes several in an order that changes from run to run.
_KEY = "gspen"
_HEADER_START = 8  # The JSON header follows its length, a little-endian 64-bit integer.
_ALTERED = "the model file is damaged: it was altered after it was saved"
_CUT_SHORT = "the model file is cut short; copy or save it again"
_MALFORMED = (SafetensorError, LookupError, RecursionError, TypeError, ValueError)


class Contents(NamedTuple):
    """What a container holds."""

    format_version: int
    description: Any  # any JSON
    arrays: dict[str, np.ndarray]  # writable, and independent of the file


def write_container(
    path: str | os.PathLike[str], description: object, arrays: Mapping[str, np.ndarray]
) -> None:
    """Save atomically. The same description and arrays always give the same bytes."""
    # safetensors copies an array's memory as it lies, whatever its strides.
    packed = {
        name: np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    record = {"format_version": FORMAT_VERSION, "description": description}
    metadata = json.dumps({**record, "sha256": _checksum(record, packed)})
    content = save(packed, metadata={_KEY: metadata})
    with write_atomically(path) as file:
        file.write(content)


def read_container(path: str | os.PathLike[str]) -> Contents:
    """Read a file, and verify its version and its checksum."""
    try:
        with open_input(path) as file:
            start = file.read(_HEADER_START + 2)  # A wrong file may be huge.
            _check_start(start)
            return _unpack(start + file.read())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _unpack(content: bytes) -> Contents:
    header, data_size = _read_header(content)
    metadata = header.pop("__metadata__", None)
    if not isinstance(metadata, dict) or _KEY not in metadata:
        raise InputError("this safetensors file is not a gspen model")
    try:
        record = json.loads(metadata[_KEY])
        if record["format_version"] > FORMAT_VERSION and not _version_was_altered(record, content):
            raise InputError(
                f"the model file has format version {record['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade gspen"
            )
        if any(entry["data_offsets"][1] > data_size for entry in header.values()):
            raise InputError(_CUT_SHORT)
        arrays = {name: array.copy() for name, array in sorted(load(content).items())}
        if record.pop("sha256") != _checksum(record, arrays):
            raise InputError(_ALTERED)
        return Contents(record["format_version"], record["description"], arrays)
    except InputError:
        raise
    except _MALFORMED:
        raise InputError(_ALTERED) from None


def _version_was_altered(record: dict[str, Any], content: bytes) -> bool:
    """Return whether the checksum is that of the same file with a version that is known."""
    try:
        arrays = load(content)
        summed = {key: record[key] for key in record if key != "sha256"}
        return any(
            _checksum(summed | {"format_version": version}, arrays) == record["sha256"]
            for version in range(1, FORMAT_VERSION + 1)
        )
    except _MALFORMED:
        return False


def _check_start(start: bytes) -> None:
    if not start:
        raise InputError("the file is empty")
    if not start.startswith(b'\0\0\0\0{"', _HEADER_START - 4):
        raise InputError("not a gspen model file; those are written by `save` or `gspen train`")


def _read_header(content: bytes) -> tuple[dict[str, Any], int]:
    """Return the safetensors header, and how many bytes follow it."""
    # The library gives the header's metadata only by mapping the file.
    end = _HEADER_START + int.from_bytes(content[:_HEADER_START], "little")
    if end > len(content):
        raise InputError(_CUT_SHORT)
    try:
        return json.loads(content[_HEADER_START:end]), len(content) - end
    except _MALFORMED:
        raise InputError(_ALTERED) from None


def _checksum(record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    names = sorted(arrays)
    layout = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
    digest = hashlib.sha256(json.dumps([record, layout]).encode())
    for name in names:
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
