"""The data of the paper's OCR task: five-letter words, their letters blended onto photo patches."""

import math
from functools import cache
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_images
from torch import Tensor
from torch.nn import functional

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


class Words(NamedTuple):
    images: NDArray[np.float32]  # [n, 5, SIDE * SIDE], about 0 to 1
    letters: list[list[str]]


def draw_words(count: int, blend: float, seed: int) -> Words:
    """Each image is blend·letter + (1 − blend)·patch + noise, so a lower blend is harder to read.

    A letter's font, size, angle and position are random.
    """
    random = torch.Generator().manual_seed(seed)
    words = [WORDS[i] for i in torch.randint(len(WORDS), (count,), generator=random).tolist()]
    letters = torch.tensor([ascii_lowercase.index(letter) for word in words for letter in word])
    fonts = torch.randint(len(_FONTS), letters.shape, generator=random)
    ink = _jitter(_glyphs()[fonts, letters], random)
    images = blend * ink + (1 - blend) * _patches(len(ink), random)
    images += _NOISE * torch.randn(images.shape, generator=random)
    return Words(images.view(count, 5, -1).numpy(), [list(word) for word in words])


@cache
def _glyphs() -> Tensor:
    """`[fonts, 26, SIDE, SIDE]`, white on black."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    glyphs = np.empty((len(_FONTS), len(ascii_lowercase), SIDE, SIDE), np.float32)
    for row, name in enumerate(_FONTS):
        font = ImageFont.truetype(folder / f"{name}.ttf", size=22)
        for column, letter in enumerate(ascii_lowercase):
            left, top, right, bottom = font.getbbox(letter)
            corner = (SIDE - left - right) // 2, (SIDE - top - bottom) // 2
            ImageDraw.Draw(image := Image.new("L", (SIDE, SIDE))).text(corner, letter, 255, font)
            glyphs[row, column] = np.asarray(image) / 255
    return torch.from_numpy(glyphs)


def _jitter(glyphs: Tensor, random: torch.Generator) -> Tensor:
    turn, zoom, across, down = torch.rand(4, len(glyphs), generator=random) * 2 - 1
    angle, scale, reach = math.radians(15) * turn, 1 + 0.15 * zoom, 0.2
    cos, sin = scale * angle.cos(), scale * angle.sin()
    motion = torch.stack([cos, -sin, reach * across, sin, cos, reach * down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(motion, [len(glyphs), 1, SIDE, SIDE], align_corners=False)
    return functional.grid_sample(glyphs[:, None], grid, align_corners=False)[:, 0]


def _patches(count: int, random: torch.Generator) -> Tensor:
    windows = _photos().unfold(1, SIDE, 1).unfold(2, SIDE, 1)
    return windows[tuple(torch.randint(n, (count,), generator=random) for n in windows.shape[:3])]


@cache
def _photos() -> Tensor:
    return torch.tensor(np.array(load_sample_images().images)).float().mean(3) / 255
