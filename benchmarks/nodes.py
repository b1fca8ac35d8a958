"""The share of nodes that are right, for gspen's models and for its peers.

    python benchmarks/nodes.py DATA [forms snakes cora wisconsin] [--peers] [--seeds 3]

Intervals are paired 95% bootstraps, over the test graphs or, in one graph, over its hidden nodes.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from node_peers import run_peers, union

import gspen
from gspen.base.bootstrap import ratio_interval

SETS = ("forms", "snakes", "cora", "wisconsin")
MODELS = ("unary", "spen", "struct", "gspen")


class Split(NamedTuple):
    """`truth` has the test graphs' nodes in turn, with None for those that are not scored."""

    train: list
    labels: list
    test: list
    known: list | None
    truth: np.ndarray


def read_split(folder: Path) -> Split:
    if (folder / "truth.csv").exists():
        data = gspen.read(folder / "nodes.csv", edges=folder / "edges.csv")
        truth = pd.read_csv(folder / "truth.csv", dtype=str, index_col="id")["label"]
        hidden = np.where(pd.isna(data.y[0]), truth[data.X[0].ids].to_numpy(object), None)
        return Split(data.X, data.y, data.X, data.y, hidden)
    train, test = (
        gspen.read(folder / f"{part}-nodes.csv", edges=folder / f"{part}-edges.csv")
        for part in ("train", "test")
    )
    return Split(train.X, train.y, test.X, None, np.concatenate(test.y))


def score_models(split: Split, models: list[str], seeds: int) -> None:
    is_scored = pd.notna(split.truth)
    shares = {}
    for model in models:
        is_right, seconds, kept = [], [], []
        for seed in range(seeds):
            start = time.perf_counter()
            classifier = gspen.NodeClassifier(model=model, random_state=seed)
            classifier.fit(split.train, split.labels)
            seconds.append(time.perf_counter() - start)
            predicted = np.concatenate(classifier.predict(split.test, known=split.known))
            is_right.append((predicted == split.truth)[is_scored])
            kept.append([stage["model"] for stage in classifier.history_ if stage["kept"]][-1])
        shares[model], by_seed = np.mean(is_right, 0), 100 * np.mean(is_right, 1)
        print(
            f"  {model:<34}{by_seed.mean():5.1f} ± {by_seed.std():.1f}  {np.mean(seconds):4.0f} s  "
            f"kept: {', '.join(kept)}",
            flush=True,
        )
    if {"struct", "gspen"} <= shares.keys():
        graphs = np.repeat(np.arange(len(split.test)), list(map(len, split.test)))[is_scored]
        units = graphs if len(split.test) > 1 else np.arange(len(graphs))
        gains = 100 * (shares["gspen"] - shares["struct"])
        low, high = ratio_interval(np.bincount(units, gains), np.bincount(units))
        print(f"  {'gspen less struct':<34}{gains.mean():+5.2f} ({low:+.2f} to {high:+.2f})")


def score_peers(split: Split) -> None:
    codes, classes = pd.factorize(np.concatenate(split.labels))
    graphs = split.train
    if split.known is None:
        graphs, codes = graphs + split.test, np.append(codes, np.full(len(split.truth), -1))
    for name, predicted in run_peers(union(graphs, codes)).items():
        is_right = classes[predicted[-len(split.truth) :]] == split.truth
        print(f"  {name:<34}{100 * is_right[pd.notna(split.truth)].mean():5.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peers", action="store_true")
    args = parser.parse_args()
    for name in args.sets:
        print(name, flush=True)
        split = read_split(args.data / name)
        score_models(split, args.models, args.seeds)
        if args.peers:
            score_peers(split)


if __name__ == "__main__":
    main()
