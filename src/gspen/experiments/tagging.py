"""Tags of photos in MIRFLICKR-25k (Huiskes and Lew 2008), or in a part of it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gspen.base.bootstrap import paired_interval
from gspen.base.params import FitData
from gspen.encoders.images import DEFAULT_ENCODER, Pictures
from gspen.errors import InputError
from gspen.experiments.comparison import Split, compare_models
from gspen.experiments.study import Figures, Findings, Study, checksum, mean_and_spread
from gspen.formats import Dataset, read
from gspen.formats.table import located_error
from gspen.formats.text import read_text
from gspen.rows.fitting import fit_pipeline
from gspen.rows.params import LabelSetParams
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from gspen.tables import table
from gspen.training.recipes import Recipe

PHOTOS, TRAINING_PHOTOS = 25_000, 15_000  # The recipe validates on the last 5,000 of the latter.
ANNOTATIONS = "mirflickr25k_annotations_v080"

_PUBLISHED = {"spen": "2.158", "nlstruct": "2.037", "gspen": "2.029"}
_DEFAULT_MODELS = ("unary", "gspen")  # Those that the default recipe trains here.
_QUICK_PHOTOS = 24
_CAVEAT = (
    "The published figures are for all 25,000 photos and another network, so they do not compare."
)


class Photos(NamedTuple):
    """Photos' files, and a matrix of their tags."""

    paths: list[Path]
    tags: np.ndarray


class PhotoSet(NamedTuple):
    """The data, and the files that list it."""

    training: Photos
    test: Photos
    sources: list[Path]


def reproduce(study: Study) -> Findings:
    """Compare the six models under the paper's recipe, and two of them under the default one."""
    if len(study.encoders) > 1:
        raise InputError("tagging takes one --encoder at a time")
    encoder = study.encoders[0] if study.encoders else DEFAULT_ENCODER
    photos = read_photos(study)
    version = checksum(photos.sources), encoder
    load_split = cache(partial(_embed, photos, encoder, study.quick))

    scores = compare_models(study, "tagging", "paper-tagging", "hamming_loss", load_split, version)
    num_tags = photos.training.tags.shape[1]
    paper = {model: [num_tags * loss for loss in scores[model]["test"]] for model in scores}

    recipe = study.recipe(LABEL_SET_RECIPES["default"])
    compute = partial(_count_wrong_tags, load_split, recipe)
    runs = study.run_seeds("tagging default", (recipe, version), compute)
    # Each is [seeds, photos].
    wrong = {model: np.array([run[model] for run in runs]) for model in _DEFAULT_MODELS}
    default = {model: counts.mean(1).tolist() for model, counts in wrong.items()}
    differences = (wrong["gspen"] - wrong["unary"]).mean(0)
    change = [float(differences.mean()), *paired_interval(np.mean, differences)]

    figures = {"paper": paper, "default": default, "change": change, "published": _PUBLISHED}
    return Findings({"wrong_labels": figures, "encoder": encoder}, _text(paper, default, change))


def read_photos(study: Study) -> PhotoSet:
    """Read the whole data set if it is there, and otherwise a train.csv and a test.csv."""
    if study.data is not None and (study.data / ANNOTATIONS).is_dir():
        return _read_whole_set(study.data)
    sources = [study.find("mirflickr", name) for name in ("train.csv", "test.csv")]
    training, test = map(_read_label_sets, sources)
    names = sorted({*training.label_names, *test.label_names})
    return PhotoSet(_with_tags(training, names), _with_tags(test, names), sources)


def _read_label_sets(path: Path) -> Dataset:
    data = read(path)
    if not isinstance(data, Dataset):
        raise InputError(f"{path}: it must list photos with their tags")
    return data


def _with_tags(data: Dataset, names: list[str]) -> Photos:
    """Return a table's photos with a column for each of the sorted `names`."""
    tags = np.zeros((len(data.y), len(names)), np.int8)
    tags[:, np.searchsorted(names, data.label_names)] = data.y
    return Photos(data.X, tags)


def _read_whole_set(folder: Path) -> PhotoSet:
    """Read the list of photos for each tag. Those named `_r1`, a second opinion, are left out."""
    lists = sorted((folder / ANNOTATIONS).glob("*.txt"))
    lists = [path for path in lists if path.stem != "README" and not path.stem.endswith("_r1")]
    if not lists:
        raise InputError(f"{folder / ANNOTATIONS} holds no list of photos, such as sky.txt")
    tags = np.zeros((PHOTOS, len(lists)), np.int8)
    for column, path in enumerate(lists):
        tags[_listed_rows(path), column] = 1
    paths = [folder / "mirflickr" / f"im{row + 1}.jpg" for row in range(PHOTOS)]
    training = Photos(paths[:TRAINING_PHOTOS], tags[:TRAINING_PHOTOS])
    test = Photos(paths[TRAINING_PHOTOS:], tags[TRAINING_PHOTOS:])
    return PhotoSet(training, test, lists)


def _listed_rows(path: Path) -> list[int]:
    """Return the rows of the photos that a file lists, one to a line, by their numbers from 1."""
    rows = []
    for line, text in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not text:
            continue
        if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= PHOTOS):
            raise located_error(path, line, f"{text[:20]!r} is not a number from 1 to {PHOTOS}")
        rows.append(int(text) - 1)
    return rows


def _embed(photos: PhotoSet, encoder: str, quick: bool) -> Split:
    """Return the encoder's features of the photos, with their tags."""
    runtime = Runtime(verbose=True)
    rows = slice(_QUICK_PHOTOS if quick else None)
    pictures = Pictures.named(encoder, runtime.device)
    X = pictures.transform(photos.training.paths[rows], runtime, training=True)
    X_test = pictures.transform(photos.test.paths[rows], runtime)
    return Split(X, photos.training.tags[rows], X_test, photos.test.tags[rows])


def _count_wrong_tags(load_split: Callable[[], Split], recipe: Recipe, seed: int) -> Figures:
    """Train each of the default models, and return its number of wrong tags in each test photo."""
    split = load_split()
    counts = {}
    for model in _DEFAULT_MODELS:
        params = LabelSetParams(
            model=model, metric="hamming_loss", recipe=recipe, random_state=seed
        )
        pipeline = fit_pipeline(params, FitData(split.X, split.y), Runtime())
        predicted = pipeline.predict(split.X_test).labels
        counts[model] = (predicted != split.y_test).sum(1).tolist()
    return counts


def _text(
    paper: dict[str, list[float]], default: dict[str, list[float]], change: list[float]
) -> str:
    rows = [
        ["paper-tagging", model, mean_and_spread(wrong, 3), _PUBLISHED.get(model, "–")]
        for model, wrong in paper.items()
    ]
    rows += [["default", model, mean_and_spread(wrong, 3), "–"] for model, wrong in default.items()]
    mean, low, high = change
    return (
        f"{table(['recipe', 'model', 'wrong tags per image', 'published'], rows, left=2)}\n\n"
        f"The default gspen less its unary: {mean:+.3f}, "
        f"with a 95% interval of {low:+.3f} to {high:+.3f}.\n{_CAVEAT}"
    )
