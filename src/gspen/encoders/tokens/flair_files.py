"""Flair's files of language models, read as data.

They are pickles, which Flair loads in a way that lets them run code, and whose protocol
`torch.load(weights_only=True)` cannot read. Here nothing that a file names is ever imported.
"""

import math
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_DTYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8"}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class LanguageModelFile(NamedTuple):
    """A file's content. The weights are of `encoder` (the embedding), `rnn` and perhaps `proj`."""

    weights: dict[str, Tensor]
    characters: dict[str, int]
    is_forward: bool
    delimiter: str
    recurrent_type: str


def read_language_model(path: Path) -> LanguageModelFile:
    """Read what Flair's `LanguageModel.save` wrote, in either of torch's formats."""
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        saved, storages = _read_zip(file) if is_zip else _read_legacy(file)
    if not isinstance(saved, dict) or not {"state_dict", "dictionary"} <= saved.keys():
        raise ValueError("it holds no language model")
    byte_ids = saved["dictionary"].state["item2idx"]
    return LanguageModelFile(
        weights={name: _tensor(call, storages) for name, call in saved["state_dict"].items()},
        characters={key.decode(): int(index) for key, index in byte_ids.items()},
        is_forward=bool(saved["is_forward_lm"]),
        delimiter=str(saved.get("document_delimiter", "\n")),
        recurrent_type=str(saved.get("recurrent_type", "LSTM")).upper(),
    )


class _Call(dict[Any, Any]):
    """Stands for every class and function that a pickle names, and only notes what it is given."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        if self.name == "OrderedDict":
            self.update(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    """Builds a `_Call` in place of any object, and gives a tensor's storage as its key."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # This is how protocol 2 writes bytes.
            return lambda text, encoding: text.encode("latin-1")
        return type("Call", (_Call,), {"name": name})

    def persistent_load(self, reference: Any) -> str:
        _, storage_type, key, *_ = reference
        self.storage_types[key] = storage_type.name
        return key

    def dtype(self, key: str) -> np.dtype[Any]:
        if (storage_type := self.storage_types[key]) not in _DTYPES:
            raise ValueError(f"it holds weights of the type {storage_type}")
        return np.dtype(_DTYPES[storage_type])


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    """Read the pickle and the storages, which are files in the archive's one folder."""
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as content:
            unpickler = _DataUnpickler(content)
            saved = unpickler.load()
        return saved, {
            key: np.frombuffer(archive.read(f"{folder}/data/{key}"), unpickler.dtype(key))
            for key in unpickler.storage_types
        }


def _read_legacy(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    """Read five pickles, and then the storages, each after its number of entries."""
    if _DataUnpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("it was not saved by torch")
    for _ in ("the format's version", "the system's sizes"):
        _DataUnpickler(file).load()
    unpickler = _DataUnpickler(file)
    saved = unpickler.load()
    storages = {}
    for key in _DataUnpickler(file).load():
        count = int.from_bytes(file.read(8), "little")
        dtype = unpickler.dtype(key)
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype)
    return saved, storages


def _tensor(call: _Call, storages: dict[str, np.ndarray]) -> Tensor:
    """Return the float32 tensor that a call of torch's own would have rebuilt."""
    if call.name == "_rebuild_parameter":
        call = call.arguments[0]
    key, offset, shape, strides, *_ = call.arguments
    if math.prod(shape) > len(storages[key]):
        raise ValueError("a tensor is larger than its storage")
    storage = torch.from_numpy(storages[key].astype(np.float32))
    return storage.as_strided(shape, strides, offset).clone()
