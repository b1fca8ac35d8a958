"""Costly features, kept on disk under a hash of their inputs.

A file holds an array in float16, and then its CRC-32. One that is missing or damaged is computed
again. If the folder cannot be written, features stay in memory.
"""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import platformdirs
import rich.progress
from numpy.typing import NDArray
from rich.console import Console
from torch import nn

from gspen.errors import InputError, warn
from gspen.matrices import Floats, Indices
from gspen.runtime import Runtime
from gspen.storage.atomic import write_atomically

_DTYPE = np.dtype("<f2")
_CHECKSUM_SIZE = 4
_VECTORS_PER_BATCH = 8


class Chunk(NamedTuple):
    """Rows that are computed and cached together."""

    key: str  # the `digest` of everything on which they depend
    num_rows: int
    compute: Callable[[], np.ndarray]


class CachedRows:
    """Some rows of a matrix that lies in blocks. Indexing it reads nothing; `read` does."""

    def __init__(self, blocks: Sequence[np.ndarray], rows: Indices | None = None) -> None:
        self._blocks = blocks
        self._bounds = np.cumsum([0, *map(len, blocks)])
        self._rows = np.arange(self._bounds[-1]) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Indices, /) -> Self:
        return type(self)(self._blocks, self._rows[rows])

    def read(self) -> NDArray[np.float16]:
        """Return the rows as one array."""
        matrix = np.empty((len(self), self._blocks[0].shape[1]), np.float16)
        block_of_row = np.searchsorted(self._bounds, self._rows, side="right") - 1
        for block in np.unique(block_of_row):
            in_block = block_of_row == block
            matrix[in_block] = self._blocks[block][self._rows[in_block] - self._bounds[block]]
        return matrix


def cache_folder() -> Path:
    """Return the folder that GSPEN_CACHE names, or else gspen's in the platform's cache folder."""
    if chosen := os.environ.get("GSPEN_CACHE"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("gspen", appauthor=False, opinion=False)


def digest(parts: Iterable[str | np.ndarray]) -> str:
    """Return a hash of the parts, which also depends on where each ends."""
    combined = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            combined.update(hashlib.sha256(part.encode(errors="surrogatepass")).digest())
        else:
            combined.update(hashlib.sha256(part.ravel().data).digest())
    return combined.hexdigest()


def weights_digest(module: nn.Module) -> str:
    """Return a hash of a module's weights. Its outputs would vary with the number of threads."""
    return digest(weight.detach().cpu().numpy() for weight in module.parameters())


def compute_rows(
    chunks: Sequence[Chunk], width: int, runtime: Runtime, *, cache: bool
) -> CachedRows:
    """Return the chunks' rows. With `cache` they are mapped from files, written if need be."""
    store = _ArrayStore(enabled=cache)
    if runtime.workers.size > 1:
        chunks = _compute_missing_together(chunks, width, store, runtime)
    blocks = []
    with _progress_bar(runtime.verbose) as bar:
        task = bar.add_task("Computing features", total=sum(chunk.num_rows for chunk in chunks))
        for chunk in chunks:
            block = store.get(chunk.key, (chunk.num_rows, width))
            if block is None:
                computed = np.ascontiguousarray(chunk.compute(), _DTYPE)
                store.put(chunk.key, computed)
                mapped = store.get(chunk.key, computed.shape)  # It need not stay in memory.
                block = computed if mapped is None else mapped
            blocks.append(block)
            bar.advance(task, chunk.num_rows)
    return CachedRows(blocks or [np.empty((0, width), _DTYPE)])


def cached_vectors(
    keys: Sequence[str], width: int, compute: Callable[[list[int]], np.ndarray], runtime: Runtime
) -> Floats:
    """Return a vector per key. `compute` is given the indices of a few that are not cached.

    Each vector has its own file, so that any selection of keys finds those it shares with another.
    """
    vectors = np.zeros((len(keys), width), np.float32)

    def fill_shard() -> None:
        store = _ArrayStore(enabled=True)
        missing = []
        for row in runtime.workers.shard(range(len(keys))):
            cached = store.get(keys[row], (width,))
            if cached is None:
                missing.append(row)
            else:
                vectors[row] = cached
        with _progress_bar(runtime.verbose and bool(missing)) as bar:
            task = bar.add_task("Computing features", total=len(missing))
            for start in range(0, len(missing), _VECTORS_PER_BATCH):
                rows = missing[start : start + _VECTORS_PER_BATCH]
                computed = np.ascontiguousarray(compute(rows), _DTYPE)
                vectors[rows] = computed
                for row, vector in zip(rows, computed, strict=True):
                    store.put(keys[row], vector)
                bar.advance(task, len(rows))

    runtime.workers.fill(fill_shard, vectors)
    return vectors


class _ArrayStore:
    """The cache's files. At its first failure to write, it warns and turns itself off."""

    def __init__(self, *, enabled: bool) -> None:
        self._folder: Path | None = None
        if enabled:
            try:
                self._folder = cache_folder()
                self._folder.mkdir(parents=True, exist_ok=True)
            except (OSError, RuntimeError) as error:  # The latter, where the user has no home.
                self._turn_off(error)

    def get(self, key: str, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return the array as a memory map, or None if its file is missing or damaged."""
        if self._folder is None:
            return None
        try:
            content = np.asarray(np.memmap(self._folder / f"{key}.f16", np.uint8, "r"))
            body, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
            if _checksum(body) != checksum.tobytes():
                return None
            return body.view(_DTYPE).reshape(shape)
        except (OSError, ValueError):
            return None

    def put(self, key: str, array: np.ndarray) -> None:
        if self._folder is None:
            return
        try:
            with write_atomically(self._folder / f"{key}.f16") as file:
                file.write(array.data)
                file.write(_checksum(array))
        except (OSError, InputError) as error:
            self._turn_off(error)

    def _turn_off(self, cause: Exception) -> None:
        self._folder = None
        warn(
            f"features stay in memory, since they cannot be cached ({cause}); "
            "set GSPEN_CACHE to a folder that can be written"
        )


def _compute_missing_together(
    chunks: Sequence[Chunk], width: int, store: _ArrayStore, runtime: Runtime
) -> list[Chunk]:
    """Divide among the workers the chunks that any of them lacks, and give all the results."""
    missing_here = [
        index
        for index, chunk in enumerate(chunks)
        if store.get(chunk.key, (chunk.num_rows, width)) is None
    ]
    missing = sorted(set().union(*runtime.workers.gather(missing_here)))
    blocks = runtime.map(None, lambda index: chunks[index].compute().astype(_DTYPE), missing)
    chunks = list(chunks)
    for index, block in zip(missing, blocks, strict=True):
        chunks[index] = chunks[index]._replace(compute=partial(np.asarray, block))
    return chunks


def _progress_bar(visible: bool) -> rich.progress.Progress:
    console = Console(stderr=True, quiet=not visible)
    return rich.progress.Progress(console=console, disable=not visible, redirect_stdout=False)


def _checksum(array: np.ndarray) -> bytes:
    return zlib.crc32(array.data).to_bytes(_CHECKSUM_SIZE, "little")
