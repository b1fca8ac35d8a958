"""Time and memory on generated files with the layout and size of Bookmarks and MIRFLICKR-25k.

python benchmarks/stand_ins.py bookmarks|tagging FOLDER [--epochs N]

The labels are made up, so the scores mean nothing. The photos go through a tiny random network
with vectors as wide as the default's: a real one's time depends only on the number of photos.
"""

import argparse
import resource
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from gspen.experiments import bookmarks, tagging
from gspen.experiments.study import Study


@dataclass(frozen=True)
class Brief(Study):
    epochs: int = 1

    def recipe(self, recipe):
        stages = (replace(each, epochs=min(each.epochs, self.epochs)) for each in recipe.stages)
        return replace(recipe, stages=tuple(stages))


def write_bookmarks(folder, features=2150, labels=208, words=125):
    rng, names = np.random.default_rng(0), [f"TAG_{n}" for n in range(labels)]
    topics = rng.integers(features, size=(labels, 20))
    listed = "".join(f'<label name="{name}"/>' for name in names)
    (folder / "bookmarks.xml").write_text(f"<labels>{listed}</labels>")
    with (folder / "bookmarks.arff").open("w") as file:
        file.write("@relation bookmarks\n")
        file.writelines(f"@attribute {name} {{0,1}}\n" for name in [*range(features), *names])
        file.write("@data\n")
        for _ in range(bookmarks.ROWS):
            on = np.unique((labels * rng.random(1 + rng.poisson(1)) ** 2).astype(int))
            cues = rng.choice(topics[on].ravel(), 10)
            columns = np.unique([*rng.integers(features, size=words - 10), *cues, *features + on])
            file.write("{" + ",".join(f"{column} 1" for column in columns.tolist()) + "}\n")


def write_photos(folder):
    from transformers import ResNetConfig, ResNetModel

    rng = np.random.default_rng(0)
    colours = rng.random((tagging.PHOTOS, 3))
    for name in ("mirflickr", tagging.ANNOTATIONS):
        (folder / name).mkdir(exist_ok=True)
    for number, colour in enumerate((255 * colours).astype(int).tolist(), 1):
        Image.new("RGB", (500, 375), tuple(colour)).save(folder / "mirflickr" / f"im{number}.jpg")
    odds = (colours - 0.5) @ rng.normal(0, 8, (3, 24)) - 3 + rng.logistic(size=(tagging.PHOTOS, 24))
    for tag, column in enumerate(odds.T):
        np.savetxt(
            folder / tagging.ANNOTATIONS / f"tag{tag}.txt", np.flatnonzero(column > 0) + 1, "%d"
        )
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 1536], depths=[1, 1])
    ResNetModel(config).save_pretrained(folder / "encoder")
    (folder / "encoder" / "preprocessor_config.json").write_text('{"size": 8}')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["bookmarks", "tagging"])
    parser.add_argument("folder", type=Path, help="where the files are made")
    parser.add_argument("--epochs", type=int, default=1, help="the most for each stage")
    options = parser.parse_args()
    folder, is_tagging = options.folder, options.experiment == "tagging"
    (folder / "results" / "runs").mkdir(parents=True, exist_ok=True)
    (write_photos if is_tagging else write_bookmarks)(folder)
    encoders, started = (str(folder / "encoder"),) * is_tagging, time.monotonic()
    study = Brief(folder / "results", folder, encoders=encoders, epochs=options.epochs)
    (tagging if is_tagging else bookmarks).reproduce(study)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.monotonic() - started:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
