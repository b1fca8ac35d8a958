"""Costly features, computed a chunk at a time and kept on disk under a hash of their inputs."""

import hashlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import rich.progress
from numpy.typing import NDArray
from rich.console import Console
from torch import nn

from gspen.errors import InputError, warn
from gspen.runtime import Runtime
from gspen.storage.atomic import write_atomically

# A file is a chunk's rows in this type, and then their CRC-32.
_HALF = np.dtype("<f2")
_CHECKSUM_SIZE = 4
_VECTORS_AT_ONCE = 8


class Chunk(NamedTuple):
    """`key` is the `digest` of everything on which the result of `compute` depends."""

    key: str
    num_rows: int
    compute: Callable[[], np.ndarray]


class CachedRows:
    """Some rows of a matrix that lies in blocks. Taking rows reads nothing; `read` does."""

    def __init__(self, blocks: Sequence[np.ndarray], rows: NDArray[np.int64] | None = None) -> None:
        self._blocks = blocks
        self._bounds = np.cumsum([0, *map(len, blocks)])
        self._rows = np.arange(self._bounds[-1]) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: NDArray[np.int64], /) -> Self:
        return type(self)(self._blocks, self._rows[rows])

    def read(self) -> NDArray[np.float16]:
        matrix = np.empty((len(self), self._blocks[0].shape[1]), np.float16)
        owners = np.searchsorted(self._bounds, self._rows, side="right") - 1
        for owner in np.unique(owners):
            owned = owners == owner
            matrix[owned] = self._blocks[owner][self._rows[owned] - self._bounds[owner]]
        return matrix


def features(chunks: Sequence[Chunk], width: int, runtime: Runtime, *, cache: bool) -> CachedRows:
    """The chunks' rows in float16: with `cache`, mapped from files that are written if need be."""
    folder = _usable_folder() if cache else None
    blocks = []
    if runtime.workers.size > 1:
        chunks = _shared_out(chunks, width, folder, runtime)
    with _progress_bar(runtime.verbose) as bar:
        task = bar.add_task("Computing features", total=sum(chunk.num_rows for chunk in chunks))
        for chunk in chunks:
            path = folder / f"{chunk.key}.f16" if folder else None
            block = _mapped(path, (chunk.num_rows, width)) if path else None
            if block is None:
                block = np.ascontiguousarray(chunk.compute(), _HALF)
                if path and not _written(path, block):
                    folder = None
                elif path and (mapped := _mapped(path, block.shape)) is not None:
                    block = mapped
            blocks.append(block)
            bar.advance(task, chunk.num_rows)
    return CachedRows(blocks or [np.empty((0, width), _HALF)])


def _shared_out(
    chunks: Sequence[Chunk], width: int, folder: Path | None, runtime: Runtime
) -> list[Chunk]:
    """With those that any of the processes lacks already computed, each by one of them."""
    lacking = [
        at
        for at, chunk in enumerate(chunks)
        if not folder or _mapped(folder / f"{chunk.key}.f16", (chunk.num_rows, width)) is None
    ]
    places = sorted(set().union(*runtime.workers.gather(lacking)))
    blocks = runtime.map(None, lambda at: chunks[at].compute().astype(_HALF), places)
    ready = {at: partial(np.asarray, block) for at, block in zip(places, blocks, strict=True)}
    return [each._replace(compute=ready.get(at, each.compute)) for at, each in enumerate(chunks)]


def cached_vectors(
    keys: Sequence[str], width: int, compute: Callable[[list[int]], np.ndarray], runtime: Runtime
) -> NDArray[np.float32]:
    """A vector per key, each in a file of its own, so that any selection finds those it shares."""
    vectors = np.zeros((len(keys), width), np.float32)
    runtime.workers.fill(partial(_write_vectors, vectors, keys, compute, runtime), vectors)
    return vectors


def _write_vectors(
    vectors: np.ndarray,
    keys: Sequence[str],
    compute: Callable[[list[int]], np.ndarray],
    runtime: Runtime,
) -> None:
    folder, missing = _usable_folder(), []
    for row in runtime.workers.shard(range(len(keys))):
        if (
            folder
            and (found := _mapped(folder / f"{keys[row]}.f16", vectors.shape[1:])) is not None
        ):
            vectors[row] = found
        else:
            missing.append(row)
    with _progress_bar(runtime.verbose and bool(missing)) as bar:
        task = bar.add_task("Computing features", total=len(missing))
        for first in range(0, len(missing), _VECTORS_AT_ONCE):
            rows = missing[first : first + _VECTORS_AT_ONCE]
            vectors[rows] = block = np.ascontiguousarray(compute(rows), _HALF)
            for row, vector in zip(rows, block, strict=True):
                if folder and not _written(folder / f"{keys[row]}.f16", vector):
                    folder = None
            bar.advance(task, len(rows))


def _progress_bar(visible: bool) -> rich.progress.Progress:
    console = Console(stderr=True, quiet=not visible)
    return rich.progress.Progress(console=console, disable=not visible, redirect_stdout=False)


def cache_folder() -> Path:
    if chosen := os.environ.get("GSPEN_CACHE"):
        return Path(chosen).expanduser()
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or usual).expanduser() / "gspen"


def digest(parts: Iterable[str | np.ndarray]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        content = (
            part.encode(errors="surrogatepass") if isinstance(part, str) else part.ravel().data
        )
        whole.update(hashlib.sha256(content).digest())
    return whole.hexdigest()


def weights_digest(module: nn.Module) -> str:
    """Exact, whereas a module's outputs change in their last bits with the number of threads."""
    return digest(weight.detach().cpu().numpy() for weight in module.parameters())


def _usable_folder() -> Path | None:
    try:
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # The latter, where the user has no home.
        _warn(error)
        return None
    return folder


def _mapped(path: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    """None if the file is missing or damaged."""
    try:
        content = np.asarray(np.memmap(path, np.uint8, "r"))
        body, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
        return body.view(_HALF).reshape(shape) if _checksum(body) == checksum.tobytes() else None
    except (OSError, ValueError):
        return None


def _written(path: Path, block: np.ndarray) -> bool:
    try:
        with write_atomically(path) as file:
            file.write(block.data)
            file.write(_checksum(block))
    except (OSError, InputError) as error:
        _warn(error)
        return False
    return True


def _checksum(array: np.ndarray) -> bytes:
    return zlib.crc32(array.data).to_bytes(_CHECKSUM_SIZE, "little")


def _warn(cause: Exception) -> None:
    warn(
        f"features stay in memory, since they cannot be cached ({cause}); "
        "set GSPEN_CACHE to a folder that can be written"
    )
