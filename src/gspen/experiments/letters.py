"""The data of the paper's OCR task: five-letter words, their letters blended onto photo patches."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_images
from torch import Tensor
from torch.nn import functional

from gspen.base.params import FitData
from gspen.matrices import Floats

SIDE = 28

_LEXICON = """
    about after again apple beach black brave bread chair clock cloud dance dream eagle earth
    field flame fruit ghost glass grape heart house index jelly judge knife lemon light magic
    money night ocean paper piano plant queen quick river round smile stone table tiger uncle
    voice water world young zebra
"""
WORDS = _LEXICON.split()

_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
_NOISE = 0.1
_MAX_ANGLE, _MAX_ZOOM, _MAX_SHIFT = math.radians(15), 0.15, 0.2


class Words(NamedTuple):
    """Pictures of words, and their spellings."""

    images: Floats  # [n, 5, SIDE * SIDE], about 0 to 1
    letters: list[list[str]]


def draw_words(count: int, blend: float, seed: int) -> Words:
    """Draw random words, with a random font, size, angle and position for each letter.

    An image is blend·letter + (1 − blend)·patch + noise, so a lower blend is harder to read.
    """
    random = torch.Generator().manual_seed(seed)
    choices = torch.randint(len(WORDS), (count,), generator=random)
    words = [WORDS[choice] for choice in choices.tolist()]
    letters = torch.tensor([ascii_lowercase.index(letter) for word in words for letter in word])
    fonts = torch.randint(len(_FONTS), letters.shape, generator=random)
    ink = _jitter(_glyphs()[fonts, letters], random)
    images = blend * ink + (1 - blend) * _patches(len(ink), random)
    images += _NOISE * torch.randn(images.shape, generator=random)
    return Words(images.view(count, 5, -1).numpy(), [list(word) for word in words])


def draw_splits(sizes: Sequence[int], blend: float, seed: int) -> list[Words]:
    """Draw the training, validation and test words. No two of any seeds' parts are the same."""
    return [draw_words(size, blend, len(sizes) * seed + part) for part, size in enumerate(sizes)]


def fit_data(training: Words, validation: Words) -> FitData:
    """Return the words as the arguments of a fit."""
    return FitData(
        training.images, training.letters, X_val=validation.images, y_val=validation.letters
    )


@cache
def _glyphs() -> Tensor:
    """Return the alphabet in each font, white on black: `[fonts, 26, SIDE, SIDE]`."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    glyphs = np.empty((len(_FONTS), len(ascii_lowercase), SIDE, SIDE), np.float32)
    for row, name in enumerate(_FONTS):
        font = ImageFont.truetype(folder / f"{name}.ttf", size=22)
        for column, letter in enumerate(ascii_lowercase):
            left, top, right, bottom = font.getbbox(letter)
            corner = (SIDE - left - right) // 2, (SIDE - top - bottom) // 2
            image = Image.new("L", (SIDE, SIDE))
            ImageDraw.Draw(image).text(corner, letter, 255, font)
            glyphs[row, column] = np.asarray(image) / 255
    return torch.from_numpy(glyphs)


def _jitter(glyphs: Tensor, random: torch.Generator) -> Tensor:
    """Turn, scale and shift each glyph a little."""
    turn, zoom, across, down = torch.rand(4, len(glyphs), generator=random) * 2 - 1
    angle, scale = _MAX_ANGLE * turn, 1 + _MAX_ZOOM * zoom
    cos, sin = scale * angle.cos(), scale * angle.sin()
    entries = [cos, -sin, _MAX_SHIFT * across, sin, cos, _MAX_SHIFT * down]
    motion = torch.stack(entries, 1).view(-1, 2, 3)
    grid = functional.affine_grid(motion, [len(glyphs), 1, SIDE, SIDE], align_corners=False)
    return functional.grid_sample(glyphs[:, None], grid, align_corners=False)[:, 0]


def _patches(count: int, random: torch.Generator) -> Tensor:
    """Cut squares out of the photos, at random."""
    windows = _photos().unfold(1, SIDE, 1).unfold(2, SIDE, 1)
    photos, tops, lefts = (
        torch.randint(size, (count,), generator=random) for size in windows.shape[:3]
    )
    return windows[photos, tops, lefts]


@cache
def _photos() -> Tensor:
    """Return scikit-learn's two sample photos, in grey."""
    return torch.tensor(np.array(load_sample_images().images)).float().mean(3) / 255
