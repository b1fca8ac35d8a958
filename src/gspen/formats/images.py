"""Pictures, as cameras and editors save them."""

import io
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gspen.errors import InputError
from gspen.formats.dataset import Dataset
from gspen.formats.table import located_error

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".avif")  # Pillow may lack them, and must then say so.


def is_image_name(name: str) -> bool:
    return name.strip().lower().endswith((*_SUFFIXES, *_UNREADABLE_SUFFIXES))


def name_images(cells: Iterable[str]) -> bool:
    """Whether most of these are the names of pictures. The rest are then faults, not texts."""
    flags = list(map(is_image_name, cells))
    return 2 * sum(flags) > len(flags)


def with_pictures(data: Dataset, table: Path, lines: list[int]) -> Dataset:
    """With X as paths: from the table's folder or, failing that, from the working directory."""
    paths: list[Path] = []
    for name, line in zip(map(str.strip, data.X), lines, strict=True):
        places = [
            base / each
            for base in (table.parent, Path())
            for each in (name, name.replace("\\", "/"))
        ]
        if (found := next(filter(os.path.isfile, places), None)) is None:
            cause = f"there is no picture {places[0]}" if name else "the picture's path is empty"
            advice = "; if the column is to be read as text, use --encoder tfidf" * (not paths)
            raise located_error(table, line, cause + advice)
        paths.append(found)
    return replace(data, X=paths, ids=data.ids or list(map(str, data.X)))


def unlisted_pictures(path: Path) -> Dataset:
    """A folder's pictures, or one picture, without labels."""
    paths = _images_in(path) if path.is_dir() else [path]
    nothing = np.zeros((len(paths), 0), np.int32)
    return Dataset(paths, nothing, [], [], None, "the model", [], {}, ids=list(map(str, paths)))


def _images_in(folder: Path) -> list[Path]:
    """In it and below it, by name. Hidden files, such as macOS's `._` ones, are no pictures."""
    found = (path for path in folder.rglob("*") if is_image_name(path.name) and not path.is_dir())
    shown = [p for p in found if not any(x.startswith(".") for x in p.relative_to(folder).parts)]
    if not shown:
        raise InputError(f"{folder}: this folder holds no picture ({', '.join(_SUFFIXES)})")
    return sorted(shown)


def image_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def decode_image(content: bytes, name: object, size: int) -> np.ndarray:
    """Upright and in RGB, `[size, size, 3]`. It is squeezed, since a crop could lose a tag."""
    try:
        with Image.open(io.BytesIO(content), formats=_formats()) as image:
            image.draft(None, (2 * size, 2 * size))  # A large JPEG decodes far faster so.
            upright = _in_colour(ImageOps.exif_transpose(image) or image)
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
    suffixes = (*_SUFFIXES, *_UNREADABLE_SUFFIXES)
    return sorted({by_suffix[suffix] for suffix in suffixes if suffix in by_suffix})


def _in_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Converting would clip these to white.
        values = np.nan_to_num(np.asarray(image, np.float64)).clip(min=0)
        full = 65535 if image.mode.startswith("I;16") else max(values.max(), 1)
        image = Image.fromarray((values * 255 / full).round().astype(np.uint8))
    if image.has_transparency_data:  # What lies under a clear pixel is arbitrary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
