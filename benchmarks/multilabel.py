"""The default classifier beside `unary`, itself less each part, and scikit-learn's peers.

python benchmarks/multilabel.py DATA

Finished runs are kept in results/runs, and are not repeated. With --validate it never opens a test
file, and scores a fifth of the training file: use that to choose defaults.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import multilabel_peers as peers
import numpy as np
import pandas as pd
from scipy import sparse

import gspen
from gspen.experiments.study import Figures, Study, percent
from gspen.matrices import take
from gspen.rows import fitting
from gspen.rows.metrics import label_set_metrics
from gspen.rows.recipes import LABEL_SET_RECIPES
from gspen.tables import table

SETS = {
    "bibtex": "bibtex-{}.arff",
    "emotions": "emotions-{}.arff",
    "scene": "scene-{}.arff",
    "yeast": "yeast-{}.arff",
    "tmc2007": "tmc2007-500-{}.arff",
    "delicious": "delicious-{}.arff",
    "goemotions": "{}.csv",
    "thyroid": "{}.csv",
}
METRICS = ("f1", "exact_match", "hamming_loss")
Split = tuple[Any, np.ndarray, Any, np.ndarray]


def generated(rows: int = 110_000, features: int = 100_000, labels: int = 200) -> Split:
    """Documents of 60 words. A quarter come from their labels' own words, the rest by Zipf's law.

    A document has a topic, and one to four of that topic's labels. The last 10,000 are the test.
    """
    random = np.random.default_rng(0)
    topics, own = (
        random.integers(labels, size=(40, 10)),
        random.integers(features, size=(labels, 300)),
    )
    chosen = topics[random.integers(40, size=(rows, 1)), random.zipf(1.5, (rows, 4)) % 10]
    chosen = np.where(random.random(chosen.shape) < 0.6, chosen, chosen[:, :1])
    y = np.zeros((rows, labels), np.int32)
    np.put_along_axis(y, chosen, 1, axis=1)
    sources = np.take_along_axis(chosen, random.integers(4, size=(rows, 60)), axis=1)
    topical = own[sources, random.zipf(1.1, sources.shape) % 300]
    common = random.zipf(1.05, sources.shape) % features
    words = np.where(
        random.random(sources.shape) < 0.25 * random.random((rows, 1)), topical, common
    )
    entries = np.ones(words.size, np.float32), (np.arange(rows).repeat(60), words.ravel())
    X = sparse.csr_array(sparse.csr_matrix(entries, (rows, features)))
    return X[:-10_000], y[:-10_000], X[-10_000:], y[-10_000:]


def read(study: Study, name: str, part: str) -> tuple[Any, pd.DataFrame]:
    """Return X and y. Thyroid's seven targets are one label set, with a label per column=value."""
    path = study.find(name, SETS[name].format(part))
    if name != "thyroid":
        data = gspen.read(path)
        return data.X, pd.DataFrame(data.y, columns=data.label_names)
    frame = pd.read_csv(path)
    targets = frame.filter(regex="^y_")
    return frame.drop(columns=targets.columns), pd.get_dummies(targets, prefix_sep="=", dtype=int)


def load(study: Study, name: str, validate: bool) -> Split:
    if name == "generated":
        return generated()
    X, y = read(study, name, "train")
    if validate:
        held = np.random.default_rng(1).permutation(len(y)) % 5 == 0
        parts = (np.flatnonzero(~held), np.flatnonzero(held))
        return tuple(take(values, rows) for rows in parts for values in (X, y.to_numpy()))
    new, truth = read(study, name, "test")
    return X, y.to_numpy(), new, truth.reindex(columns=y.columns, fill_value=0).to_numpy()


def figures(truth: np.ndarray, probabilities: np.ndarray, decode: Callable[[str], Any]) -> Figures:
    """Each metric scores the labels that were decoded for it."""
    scores = {metric: label_set_metrics(truth, decode(metric))[metric] for metric in METRICS}
    return scores | {"log_loss": peers.log_losses(probabilities, truth).sum(1).mean()}


def run_peer(data: Callable[[], Split], name: str) -> Figures:
    (X, y, new, truth), started = data(), time.monotonic()
    probabilities, threshold = peers.run(name, X, y, new)
    seconds = time.monotonic() - started
    chosen = dict.fromkeys(METRICS, probabilities > 0.5) | {"f1": probabilities > threshold}
    return {name: figures(truth, probabilities, chosen.get) | {"seconds": seconds}}


def without_energy() -> gspen.Recipe:
    """The default recipe with an energy that stays a no-op, so that the memory still follows."""
    recipe = LABEL_SET_RECIPES["default"]
    stages = [replace(s, epochs=0) if s.part == "energy" else s for s in recipe.stages]
    return replace(recipe, stages=tuple(stages))


def run_own(data: Callable[[], Split], seed: int) -> Figures:
    """All models share the stack of `gspen`, which the same seed would fit alike."""
    X, y, new, truth = data()
    fit_stack, stacked, stack_seconds = fitting.fit_stack, None, 0.0
    shown = np.random.default_rng(0).random(truth.shape) < 0.5
    known, results, informed = np.where(shown, truth, np.nan), {}, {}

    def fit_once(*arguments: Any) -> Any:
        nonlocal stacked, stack_seconds
        if stacked is None:
            started = time.monotonic()
            stacked = fit_stack(*arguments)
            stack_seconds = time.monotonic() - started
        return stacked

    def fit(**settings: Any) -> tuple[Any, float]:
        started = time.monotonic() - stack_seconds
        with patch.object(fitting, "fit_stack", fit_once):
            fitted = gspen.MultiLabelClassifier(random_state=seed, **settings).fit(X, y)
        return fitted, time.monotonic() - started

    def score(name: str, fitted: Any, seconds: float) -> None:
        def decode(metric: str) -> np.ndarray:
            # The default recipe trains the same model for these metrics.
            fitted.pipeline_.metric = metric
            return fitted.predict(new)

        losses = peers.log_losses(fitted.predict_proba(new, known=known), truth)
        informed[name] = (losses * ~shown).sum(1)
        results[name] = figures(truth, fitted.predict_proba(new), decode)
        results[name] |= {"log_loss_half_known": informed[name].mean(), "seconds": seconds}

    whole, seconds = fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    costs = {"GB": peak, "ms": milliseconds_per_row(whole, new)}
    score("gspen", whole, seconds)
    score("unary", *fit(model="unary"))
    score("no edges", *fit(model="spen"))
    score("no energy", *fit(recipe=without_energy()))
    whole.pipeline_.decoder = replace(whole.pipeline_.decoder, mixture=None)
    score("no memory", whole, seconds)
    del results["no memory"]["seconds"]  # It was not trained apart.

    changes, random = informed["gspen"] - informed["unary"], np.random.default_rng(0)
    means = [random.choice(changes, len(changes)).mean() for _ in range(1000)]
    half = informed["unary"].mean(), changes.mean(), *np.quantile(means, [0.025, 0.975])
    results["gspen"] |= costs | {"half_known": half}
    return results


def milliseconds_per_row(fitted: Any, X: Any) -> float:
    times = []
    for row in (X[index : index + 1] for index in range(100)):
        started = time.perf_counter()
        fitted.predict(row)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def apart(*call: Any) -> Figures:
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(*call).result()


def optional(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def report(results: dict[str, list[Figures]]) -> str:
    scores, costs = [], []
    for name, runs in results.items():
        for model in dict.fromkeys(model for run in runs for model in run):
            own = [run[model] for run in runs if model in run]
            column = {key: [each[key] for each in own] for key in own[0]}
            mean = {key: np.mean(values, axis=0) for key, values in column.items()}
            scores.append(
                [
                    *(name, model, percent(column["f1"]), f"{100 * mean['exact_match']:.1f}"),
                    *(f"{100 * mean['hamming_loss']:.3f}", f"{mean['log_loss']:.3f}"),
                    optional(mean.get("log_loss_half_known"), ".3f"),
                    optional(mean.get("seconds"), ".0f"),
                ]
            )
            if model == "gspen":
                half = "{:.3f};{:+.3f} [{:+.3f}, {:+.3f}]".format(*mean["half_known"]).split(";")
                costs.append([name, *half, f"{max(column['GB']):.1f}", f"{mean['ms']:.1f}"])
    headings = ["set", "model", "F1, %", "exact, %", "Hamming, %"]
    headings += ["log loss", "half known", "seconds"]
    others = ["set", "unary, half known", "gspen's change", "training, GB", "one row, ms"]
    return f"{table(headings, scores, left=2)}\n\n{table(others, costs)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds a folder for each set")
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "generated"], default=list(SETS))
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--seeds", type=int, default=3, help="of our own models; a peer runs once")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    study, results = Study(options.out, options.data), {}
    (study.out / "runs").mkdir(parents=True, exist_ok=True)
    for name in options.sets:
        data = partial(load, study, name, options.validate)
        calls = {f"seed {seed}": (run_own, data, seed) for seed in range(options.seeds)}
        calls |= {peer: (run_peer, data, peer) for peer in options.peers}
        results[name] = [
            study.run(f"{name} {what}", options.validate, partial(apart, *call))
            for what, call in calls.items()
        ]
    print(report(results))


if __name__ == "__main__":
    main()
