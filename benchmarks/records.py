"""Whole records that are right in `references`, for gspen's models and for CRFsuite.

    python benchmarks/records.py DATA [--sizes 100 all] [--seeds 3]

With fewer records than all, each seed draws its own. `struct` and `gspen` share their first stages.
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pycrfsuite
from crfsuite_features import described

from gspen.base.bootstrap import ratio_interval
from gspen.base.params import FitData
from gspen.experiments.ablations import fit_together
from gspen.sequence.params import SequenceParams


def read_records(path: Path) -> tuple[list[str], list[list[tuple[int, int, str]]]]:
    records = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    spans = [[(x["start"], x["end"], x["label"]) for x in record["spans"]] for record in records]
    return [record["text"] for record in records], spans


def as_tags(text: str, spans: list) -> tuple[list[dict], list[str]]:
    """Return the features and the BIO tags of the words between the spaces."""
    words = list(re.finditer(r"\S+", text))
    features = described([word[0] for word in words])
    tags = ["O"] * len(words)
    for at, word in enumerate(words):
        features[at]["place"] = str(10 * at // len(words))
        for start, end, label in spans:
            if start <= word.start() < end:
                tags[at] = f"{'B' if word.start() == start else 'I'}-{label}"
    return features, tags


def crfsuite_is_right(train: tuple, test: tuple) -> list[bool]:
    trainer = pycrfsuite.Trainer(
        verbose=False, params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}
    )
    for features, tags in map(as_tags, *train):
        trainer.append(features, tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        tagger = pycrfsuite.Tagger()
        with tagger.open(f"{folder}/model"):
            return [tagger.tag(features) == tags for features, tags in map(as_tags, *test)]


def compare(train: tuple, test: tuple, size: int, seeds: int) -> None:
    is_right: dict[str, list] = {"CRFsuite": [], "gspen": [], "struct": []}
    seconds = []
    for seed in range(seeds):
        chosen = np.sort(np.random.default_rng(seed).permutation(len(train[0]))[:size])
        sample = tuple([column[row] for row in chosen] for column in train)
        if size < len(train[0]) or not seed:
            is_right["CRFsuite"].append(crfsuite_is_right(sample, test))
        variants = {x: SequenceParams(model=x, random_state=seed) for x in ("gspen", "struct")}
        start = time.perf_counter()
        for model, pipeline in fit_together(variants, FitData(*sample)):
            if model == "gspen":
                seconds.append(time.perf_counter() - start)
            pairs = zip(pipeline.predict(test[0]), test[1], strict=True)
            is_right[model].append([sorted(found) == sorted(spans) for found, spans in pairs])

    print(f"{size:,} records; gspen trains in {np.mean(seconds):.0f} s")
    for name, runs in is_right.items():
        shares = 100 * np.mean(runs, 1)
        print(f"  {name:<18}{shares.mean():5.1f} ± {shares.std():.1f}")
    gains = 100 * (np.mean(is_right["gspen"], 0) - np.mean(is_right["struct"], 0))
    low, high = ratio_interval(gains, np.ones(len(gains)))
    print(f"  gspen less struct {gains.mean():+5.1f} ({low:+.1f} to {high:+.1f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["100", "all"])
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    train, test = (read_records(args.data / "references" / f"{x}.jsonl") for x in ("train", "test"))
    for size in args.sizes:
        compare(train, test, len(train[0]) if size == "all" else int(size), args.seeds)


if __name__ == "__main__":
    main()
