"""Handwritten words (Kassel 1995; Taskar, Guestrin and Koller 2003)."""

import hashlib
import zipfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gspen.base.params import FitData
from gspen.errors import InputError
from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.tables import table
from gspen.training.recipes import ABLATIONS, Recipe

_WORD_GROUPS = 5
_QUICK_WORDS = 300

_CAVEAT = """\
The same {} words recur in every fold, so an energy can learn the lexicon.
The last column tests on words that training never saw, a fifth of them at a time."""


class Handwriting(NamedTuple):
    images: list[NDArray[Any]]  # [letters, 128] per word
    letters: list[list[int]]
    folds: NDArray[np.integer]

    def part(self, chosen: NDArray[np.bool_]) -> tuple[list[NDArray[Any]], list[list[int]]]:
        rows = np.flatnonzero(chosen)
        return [self.images[row] for row in rows], [self.letters[row] for row in rows]


def read_handwriting(path: Path) -> Handwriting:
    try:
        with np.load(path) as file:
            pixels, labels, lengths, folds = (
                file[name] for name in ("pixels", "labels", "lengths", "folds")
            )
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must hold pixels, labels, lengths and folds: {error}") from None
    if not len(pixels) == len(labels) == lengths.sum() or len(folds) != len(lengths):
        raise InputError(f"{path}: pixels and labels need a row per letter, and folds one per word")
    ends = lengths.cumsum()[:-1]
    letters = [word.tolist() for word in np.split(labels, ends)]
    return Handwriting(np.split(pixels.reshape(len(pixels), -1), ends), letters, folds)


def reproduce(study: Study) -> Findings:
    path = study.find("ocr", "letters.npz")
    data, recipe = read_handwriting(path), study.recipe(SEQUENCE_RECIPES["default"])
    lexicon = {word: rank for rank, word in enumerate(sorted(set(map(tuple, data.letters))))}
    groups = np.array([lexicon[tuple(word)] % _WORD_GROUPS for word in data.letters])
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()

    figures: Figures = {}
    for split, parts in (("folds", data.folds), ("unseen_words", groups)):
        runs = [
            study.run(
                f"handwriting {split} {part} seed {seed}",
                (recipe, checksum),
                partial(_letter_errors, data, parts == part, recipe, seed, study.quick),
            )
            for seed in range(study.seeds)
            for part in np.unique(parts)[: 1 if study.quick else None]
        ]
        figures[split] = {model: [run[model] for run in runs] for model in ABLATIONS}

    rows = [[model, *(percent(each[model], 2) for each in figures.values())] for model in ABLATIONS]
    errors = table(["letter error, %", "folds", "unseen words"], rows)
    return Findings({"letter_error": figures}, f"{errors}\n\n{_CAVEAT.format(len(lexicon))}")


def _letter_errors(
    data: Handwriting, tested: NDArray[np.bool_], recipe: Recipe, seed: int, quick: bool
) -> Figures:
    trained = ~tested
    if quick:
        trained &= np.random.default_rng(seed).permutation(len(tested)) < _QUICK_WORDS
    fitted = fit_together(four_models(recipe, seed), FitData(*data.part(trained)))
    test = data.part(tested)
    return {model: 1 - accuracies(tagger, *test)["char_accuracy"] for model, tagger in fitted}
