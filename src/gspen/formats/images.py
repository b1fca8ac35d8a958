"""Pictures, as cameras and editors save them."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gspen.errors import InputError
from gspen.formats.dataset import Dataset
from gspen.formats.limits import batches
from gspen.formats.table import Field, Table

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif")  # Pillow may lack them, and must then say so.
_ALL_SUFFIXES = (*_SUFFIXES, *_UNREADABLE_SUFFIXES)


def is_image_name(name: str) -> bool:
    return name.strip().lower().endswith(_ALL_SUFFIXES)


def are_image_names(texts: Iterable[str]) -> bool:
    """Return whether most texts are the names of pictures. The rest are then faults."""
    flags = list(map(is_image_name, texts))
    return 2 * sum(flags) > len(flags)


def picture_paths(table: Table, field: Field) -> list[Path]:
    """Return a column's pictures: from the table's folder, or else from the working directory."""
    folders = (table.path.parent, Path())
    paths: list[Path] = []
    for row, name in enumerate(map(str.strip, table.texts(field))):
        spellings = (name, name.replace("\\", "/"))
        candidates = [folder / spelling for folder in folders for spelling in spellings]
        path = next(filter(os.path.isfile, candidates), None)
        if path is None:
            cause = (
                f"there is no picture {candidates[0]}" if name else "the picture's path is empty"
            )
            if row == 0:
                cause += "; if the column is to be read as text, use --encoder tfidf"
            raise table.error(cause, row)
        paths.append(path)
    return paths


def stream_pictures(path: Path) -> Iterator[Dataset]:
    """Yield a folder's pictures in batches, or one picture, without labels."""
    paths = _images_in(path) if path.is_dir() else [path]
    for batch in batches(paths):
        no_labels = np.zeros((len(batch), 0), np.int32)
        yield Dataset(batch, no_labels, [], [], ids=list(map(str, batch)))


def _images_in(folder: Path) -> list[Path]:
    """Return the pictures in and below a folder, apart from hidden ones such as macOS's `._*`."""
    paths = [
        path
        for path in folder.rglob("*")
        if is_image_name(path.name) and not path.is_dir() and not _is_hidden(path, folder)
    ]
    if not paths:
        raise InputError(f"{folder}: this folder holds no picture ({', '.join(_SUFFIXES)})")
    return sorted(paths)


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def image_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return the content of a picture's file."""
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def decode_image(content: bytes, name: object, size: int) -> np.ndarray:
    """Return a picture upright and in RGB, squeezed to `[size, size, 3]`: a crop may lose a tag."""
    try:
        with Image.open(io.BytesIO(content), formats=_formats()) as image:
            image.draft(None, (2 * size, 2 * size))  # A large JPEG decodes far faster so.
            upright = _to_rgb(ImageOps.exif_transpose(image) or image)
            return np.asarray(upright.resize((size, size), Image.Resampling.BICUBIC))
    except UnidentifiedImageError:
        formats = ", ".join(_formats())
        raise InputError(f"{name}: not a picture in one of the formats {formats}") from None
    except Exception as error:  # Each of Pillow's decoders raises its own kinds.
        raise InputError(f"{name}: cannot read the picture: {error}") from None


def _formats() -> list[str]:
    """Return Pillow's names for the formats of our suffixes.

    Pillow goes by a file's content, and some of its other readers start programs, as EPS's does.
    """
    by_suffix = Image.registered_extensions()
    return sorted({by_suffix[suffix] for suffix in _ALL_SUFFIXES if suffix in by_suffix})


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Converting would clip these to white.
        values = np.nan_to_num(np.asarray(image, np.float64)).clip(min=0)
        full = 65535 if image.mode.startswith("I;16") else max(values.max(), 1)
        image = Image.fromarray((values * 255 / full).round().astype(np.uint8))
    if image.has_transparency_data:  # What lies under a clear pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
