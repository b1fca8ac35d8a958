"""Tags of photos in MIRFLICKR-25k (Huiskes and Lew 2008), or in a part of it."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gspen import MultiLabelClassifier
from gspen.encoders.images import DEFAULT_ENCODER, Pictures
from gspen.errors import InputError
from gspen.estimators.validation import summary
from gspen.experiments.comparison import Split, checksum, compare
from gspen.experiments.study import Figures, Findings, Study, mean_and_spread
from gspen.formats import read
from gspen.formats.table import located_error
from gspen.formats.text import read_text
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.runtime import Runtime
from gspen.tables import table

PHOTOS, TRAINING_PHOTOS = 25_000, 15_000  # The recipe validates on the last 5,000 of the latter.
ANNOTATIONS = "mirflickr25k_annotations_v080"

_PUBLISHED = {"spen": "2.158", "nlstruct": "2.037", "gspen": "2.029"}
_QUICK_PHOTOS = 24
_CAVEAT = (
    "The published figures are for all 25,000 photos and another network, so they do not compare."
)


def reproduce(study: Study) -> Findings:
    if len(study.encoders) > 1:
        raise InputError("tagging takes one --encoder at a time")
    encoder, (photos, files) = (*study.encoders, DEFAULT_ENCODER)[0], _photos(study)
    data = checksum(files), encoder

    @cache
    def split() -> Split:
        runtime, rows = Runtime(verbose=True), slice(_QUICK_PHOTOS if study.quick else None)
        pictures = Pictures.named(encoder, runtime.device)
        training = pictures.transform(photos.X[rows], runtime, training=True)
        test = pictures.transform(photos.X_test[rows], runtime)
        return Split(training, photos.y[rows], test, photos.y_test[rows])

    fractions, count = (
        compare(study, "tagging", "paper-tagging", "hamming_loss", split, data),
        photos.y.shape[1],
    )
    paper = {model: [count * each for each in own["test"]] for model, own in fractions.items()}
    recipe = study.recipe(LABEL_SET_RECIPES["default"])
    runs = [
        study.run(
            f"tagging default seed {seed}", (recipe, data), partial(_default, split, recipe, seed)
        )
        for seed in range(study.seeds)
    ]
    wrong = {model: np.array([run[model] for run in runs]) for model in runs[0]}
    terms = [{"wrong": (each.mean(0), np.ones(each.shape[1]))} for each in wrong.values()]
    change = summary(terms[1], terms[0])["changes"]["wrong"]
    default = {model: each.mean(1).tolist() for model, each in wrong.items()}

    rows = [
        ["paper-tagging", m, mean_and_spread(x, 3), _PUBLISHED.get(m, "–")]
        for m, x in paper.items()
    ]
    rows += [["default", model, mean_and_spread(each, 3), "–"] for model, each in default.items()]
    text = (
        f"{table(['recipe', 'model', 'wrong tags per image', 'published'], rows, left=2)}\n\n"
        "The default gspen less its unary: {:+.3f}, with a 95% interval of {:+.3f} to {:+.3f}.\n"
    ).format(*change)
    figures = {"paper": paper, "default": default, "change": change, "published": _PUBLISHED}
    return Findings({"wrong_labels": figures, "encoder": encoder}, text + _CAVEAT)


def _default(split: Any, recipe: Any, seed: int) -> Figures:
    """The number of wrong tags in each test photo."""
    data, figures = split(), {}
    for model in ("unary", "gspen"):
        settings = {
            "model": model,
            "metric": "hamming_loss",
            "recipe": recipe,
            "random_state": seed,
        }
        predicted = MultiLabelClassifier(**settings).fit(data.X, data.y).predict(data.X_test)
        figures[model] = (predicted != data.y_test).sum(1).tolist()
    return figures


def _photos(study: Study) -> tuple[Split, list[Path]]:
    """Paths and tags, and the files that they were read from."""
    if study.data is not None and (study.data / ANNOTATIONS).is_dir():
        return _whole_set(study.data)
    files = [study.find("mirflickr", name) for name in ("train.csv", "test.csv")]
    training, test = map(read, files)
    names = sorted({*training.label_names, *test.label_names})

    def tags(data: Any) -> np.ndarray:
        matrix = np.zeros((len(data.y), len(names)), np.int8)
        matrix[:, np.searchsorted(names, data.label_names)] = data.y
        return matrix

    return Split(training.X, tags(training), test.X, tags(test)), files


def _whole_set(folder: Path) -> tuple[Split, list[Path]]:
    """A file per tag lists its photos' numbers. Those named `_r1` are a stricter second opinion."""
    files = sorted((folder / ANNOTATIONS).glob("*.txt"))
    files = [path for path in files if path.stem != "README" and not path.stem.endswith("_r1")]
    if not files:
        raise InputError(f"{folder / ANNOTATIONS} holds no list of photos, such as sky.txt")
    tags = np.zeros((PHOTOS, len(files)), np.int8)
    for column, path in enumerate(files):
        for line, text in enumerate(map(str.strip, read_text(path).split("\n")), 1):
            if text and not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= PHOTOS):
                raise located_error(path, line, f"{text[:20]!r} is not a number from 1 to {PHOTOS}")
            if text:
                tags[int(text) - 1, column] = 1
    paths, cut = [folder / "mirflickr" / f"im{n + 1}.jpg" for n in range(PHOTOS)], TRAINING_PHOTOS
    return Split(paths[:cut], tags[:cut], paths[cut:], tags[cut:]), files
