"""The default tagger beside sklearn-crfsuite: accuracy, training time, memory and tagging speed.

python benchmarks/tagging.py DATA [--sets conll2003 wnut17 ud-ewt] [--threads 1]

Both start from tokens, so their times include their features. A fit of a few sentences comes first,
so that gspen's kernels are compiled. CRFsuite always has one thread.
"""

import argparse
import resource
import time
from pathlib import Path
from typing import NamedTuple

import sklearn_crfsuite
import torch
from crfsuite_features import described
from seqeval.metrics import accuracy_score, f1_score
from threadpoolctl import threadpool_limits

import gspen
from gspen.tables import table

FILES = {
    "conll2003": ("eng.train", "eng.testa", "eng.testb"),
    "wnut17": ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    "ud-ewt": ("en_ewt-ud-train.conllu.xz", "en_ewt-ud-dev.conllu", "en_ewt-ud-test.conllu"),
}
TAGGING_ROUNDS = 7
WARM_UP_SENTENCES = 30


class Row(NamedTuple):
    """One data set's figures. A pair is gspen's and then CRFsuite's."""

    name: str
    scores: tuple[float, float]  # entity F1, or else accuracy
    training_seconds: tuple[float, float]
    tagging_seconds: tuple[float, float]  # for the test set, in the best round
    num_tokens: int  # of the test set
    gigabytes: float  # the process's peak, once gspen has trained


def sentences_of(X, nested):
    return [
        list(sentence)
        for x, example in zip(X, nested, strict=True)
        for sentence in (example if isinstance(x, gspen.Document) else [example])
    ]


def timed(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def compare(folder: Path, name: str) -> Row:
    train, valid, test = (gspen.read(folder / name / file) for file in FILES[name])
    tokens, tags = sentences_of(train.X, train.X), sentences_of(train.X, train.y)
    gspen.SequenceTagger(random_state=0).fit(tokens[:WARM_UP_SENTENCES], tags[:WARM_UP_SENTENCES])

    ours = gspen.SequenceTagger(random_state=0)
    _, our_training = timed(lambda: ours.fit(train.X, train.y, X_val=valid.X, y_val=valid.y))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    peer = sklearn_crfsuite.CRF(c1=0.1, c2=0.1, max_iterations=100)
    _, peer_training = timed(lambda: peer.fit(list(map(described, tokens)), tags))

    sentences, truth = sentences_of(test.X, test.X), sentences_of(test.X, test.y)
    our_times, peer_times = [], []
    for _ in range(TAGGING_ROUNDS):
        our_tags, seconds = timed(lambda: ours.predict(test.X))
        our_times.append(seconds)
        peer_tags, seconds = timed(lambda: peer.predict(list(map(described, sentences))))
        peer_times.append(seconds)
    metric = f1_score if ours.scheme_ else accuracy_score
    return Row(
        name,
        (metric(truth, sentences_of(test.X, our_tags)), metric(truth, list(map(list, peer_tags)))),
        (our_training, peer_training),
        (min(our_times), min(peer_times)),
        sum(map(len, sentences)),
        gigabytes,
    )


def measure(folder: Path, sets=tuple(FILES), threads: int = 1) -> list[Row]:
    """Return a row for each set. It leaves torch with this many threads."""
    torch.set_num_threads(threads)
    with threadpool_limits(threads):
        return [compare(folder, name) for name in sets]


def cells(row: Row) -> list[str]:
    our_training, peer_training = row.training_seconds
    our_rate, peer_rate = (row.num_tokens / seconds for seconds in row.tagging_seconds)
    return [
        row.name,
        " / ".join(f"{100 * score:.1f}" for score in row.scores),
        f"{our_training:.1f} / {peer_training:.1f}",
        f"{peer_training / our_training:.2f}",
        f"{our_rate:,.0f} / {peer_rate:,.0f}",
        f"{our_rate / peer_rate:.1f}",
        f"{row.gigabytes:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    rows = measure(options.data, options.sets, options.threads)
    headings = ["gspen / CRFsuite", "F1 or accuracy", "seconds to train", "times as fast"]
    headings += ["tokens a second", "times as fast", "peak GB so far"]
    print(table(headings, list(map(cells, rows))))


if __name__ == "__main__":
    main()
