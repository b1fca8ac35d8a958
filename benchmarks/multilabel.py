"""The default classifier beside its own `unary` and scikit-learn's peers, on seven public sets.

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
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import multilabel_peers as peers
import numpy as np
from scipy import sparse

import gspen
from gspen.experiments.study import Figures, Study, percent
from gspen.matrices import take
from gspen.rows import fitting
from gspen.rows.metrics import METRICS, label_set_metrics
from gspen.tables import table

SETS = {
    "bibtex": "bibtex-{}.arff",
    "emotions": "emotions-{}.arff",
    "scene": "scene-{}.arff",
    "yeast": "yeast-{}.arff",
    "tmc2007": "tmc2007-500-{}.arff",
    "delicious": "delicious-{}.arff",
    "goemotions": "{}.csv",
}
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


def load(study: Study, name: str, validate: bool) -> Split:
    if name == "generated":
        return generated()
    train = gspen.read(study.find(name, SETS[name].format("train")))
    if validate:
        held = np.random.default_rng(1).permutation(len(train.y)) % 5 == 0
        parts = (np.flatnonzero(~held), np.flatnonzero(held))
        return tuple(take(values, rows) for rows in parts for values in (train.X, train.y))
    test = gspen.read(study.find(name, SETS[name].format("test")))
    return train.X, train.y, test.X, test.y[:, list(map(test.label_names.index, train.label_names))]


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


def run_own(data: Callable[[], Split], seed: int) -> Figures:
    """`unary` reuses the stack of `gspen`, which the same seed would fit alike."""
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

    for model in ("gspen", "unary"):
        started = time.monotonic() - stack_seconds
        with patch.object(fitting, "fit_stack", fit_once):
            fitted = gspen.MultiLabelClassifier(model=model, random_state=seed).fit(X, y)
        results[model] = {"seconds": time.monotonic() - started}
        if model == "gspen":
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            results[model] |= {"GB": peak, "ms": milliseconds_per_row(fitted, new)}

        def decode(metric: str, fitted: Any = fitted) -> np.ndarray:
            # The default recipe trains the same model for every metric.
            fitted.pipeline_.metric = metric
            return fitted.predict(new)

        results[model] |= figures(truth, fitted.predict_proba(new), decode)
        losses = peers.log_losses(fitted.predict_proba(new, known=known), truth)
        informed[model] = (losses * ~shown).sum(1)

    changes, random = informed["gspen"] - informed["unary"], np.random.default_rng(0)
    means = [random.choice(changes, len(changes)).mean() for _ in range(1000)]
    half = informed["unary"].mean(), changes.mean(), *np.quantile(means, [0.025, 0.975])
    results["gspen"]["half_known"] = half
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
                    f"{mean['seconds']:.0f}",
                ]
            )
            if model == "gspen":
                half = "{:.3f};{:+.3f} [{:+.3f}, {:+.3f}]".format(*mean["half_known"]).split(";")
                costs.append([name, *half, f"{max(column['GB']):.1f}", f"{mean['ms']:.1f}"])
    headings = ["set", "model", "F1, %", "exact, %", "Hamming, %", "log loss", "seconds"]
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
