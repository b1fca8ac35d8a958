"""Handwritten words (Kassel 1995; Taskar, Guestrin and Koller 2003)."""

import hashlib
import zipfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gspen.base.params import FitData
from gspen.errors import InputError
from gspen.experiments.ablations import accuracies, fit_together, four_models
from gspen.experiments.study import Figures, Findings, Study, percent
from gspen.matrices import Flags, Indices
from gspen.sequence.recipes import SEQUENCE_RECIPES
from gspen.tables import table
from gspen.training.recipes import ABLATIONS, Recipe

_WORD_GROUPS = 5
_QUICK_WORDS = 300

_CAVEAT = """\
The same {} words recur in every fold, so an energy can learn the lexicon.
The last column tests on words that training never saw, a fifth of them at a time."""


class Handwriting(NamedTuple):
    """The data set. Each field has an entry per word."""

    images: list[np.ndarray]  # [letters, 128]
    letters: list[list[int]]
    folds: Indices

    def part(self, chosen: Flags) -> tuple[list[np.ndarray], list[list[int]]]:
        """Return X and y of the chosen words."""
        rows = np.flatnonzero(chosen)
        return [self.images[row] for row in rows], [self.letters[row] for row in rows]


def read_handwriting(path: Path) -> Handwriting:
    """Read the arrays that docs/results.md describes."""
    try:
        with np.load(path) as file:
            pixels, labels = file["pixels"], file["labels"]
            lengths, folds = file["lengths"], file["folds"]
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must hold pixels, labels, lengths and folds: {error}") from None
    if not len(pixels) == len(labels) == lengths.sum() or len(folds) != len(lengths):
        raise InputError(f"{path}: pixels and labels need a row per letter, and folds one per word")
    ends = lengths.cumsum()[:-1]
    images = np.split(pixels.reshape(len(pixels), -1), ends)
    letters = [word.tolist() for word in np.split(labels, ends)]
    return Handwriting(images, letters, folds)


def reproduce(study: Study) -> Findings:
    """Cross-validate the four models: over the standard folds, and over groups of the lexicon."""
    path = study.find("ocr", "letters.npz")
    data = read_handwriting(path)
    recipe = study.recipe(SEQUENCE_RECIPES["default"])
    settings = recipe, hashlib.sha256(path.read_bytes()).hexdigest()
    lexicon = sorted({tuple(word) for word in data.letters})
    group_of = {word: rank % _WORD_GROUPS for rank, word in enumerate(lexicon)}
    word_groups = np.array([group_of[tuple(word)] for word in data.letters])

    errors = {}
    for split, folds in {"folds": data.folds, "unseen_words": word_groups}.items():
        test_folds = np.unique(folds)[:1] if study.quick else np.unique(folds)
        runs = []
        for seed, fold in product(range(study.seeds), test_folds):
            compute = partial(_letter_errors, data, folds == fold, recipe, seed, study.quick)
            runs.append(study.run(f"handwriting {split} {fold} seed {seed}", settings, compute))
        errors[split] = {model: [run[model] for run in runs] for model in ABLATIONS}

    rows = [[model, *(percent(errors[split][model], 2) for split in errors)] for model in ABLATIONS]
    text = table(["letter error, %", "folds", "unseen words"], rows)
    return Findings({"letter_error": errors}, f"{text}\n\n{_CAVEAT.format(len(lexicon))}")


def _letter_errors(
    data: Handwriting, is_test: Flags, recipe: Recipe, seed: int, quick: bool
) -> Figures:
    """Train each model on the other words, and return its share of wrong letters in the test's."""
    is_training = ~is_test
    if quick:
        is_training &= np.random.default_rng(seed).permutation(len(is_test)) < _QUICK_WORDS
    training, test = data.part(is_training), data.part(is_test)
    return {
        model: 1 - accuracies(pipeline, *test)["char_accuracy"]
        for model, pipeline in fit_together(four_models(recipe, seed), FitData(*training))
    }
