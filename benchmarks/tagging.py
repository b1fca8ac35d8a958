"""The default tagger beside sklearn-crfsuite: accuracy, training time, memory and tagging speed.

python benchmarks/tagging.py DATA [--sets conll2003 wnut17 ud-ewt]
"""

import argparse
import resource
import time
from pathlib import Path

import sklearn_crfsuite
from crfsuite_features import described
from seqeval.metrics import accuracy_score, f1_score

import gspen
from gspen.tables import table

FILES = {
    "conll2003": ("eng.train", "eng.testa", "eng.testb"),
    "wnut17": ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    "ud-ewt": ("en_ewt-ud-train.conllu.xz", "en_ewt-ud-dev.conllu", "en_ewt-ud-test.conllu"),
}


def flat(X, nested):
    return [
        list(s)
        for x, each in zip(X, nested, strict=True)
        for s in (each if isinstance(x, gspen.Document) else [each])
    ]


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def compare(folder, names):
    train, valid, test = (gspen.read(folder / name) for name in names)
    ours, peer = (
        gspen.SequenceTagger(random_state=0),
        sklearn_crfsuite.CRF(c1=0.1, c2=0.1, max_iterations=100),
    )
    _, our_seconds = timed(ours.fit, train.X, train.y, X_val=valid.X, y_val=valid.y)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    _, peer_seconds = timed(
        lambda: peer.fit(list(map(described, flat(train.X, train.X))), flat(train.X, train.y))
    )

    sentences, truth = flat(test.X, test.X), flat(test.X, test.y)
    calls = (lambda: ours.predict(test.X)), (lambda: peer.predict(list(map(described, sentences))))
    rounds = [[timed(call) for call in calls] for _ in range(7)]
    predictions = flat(test.X, rounds[0][0][0]), list(map(list, rounds[0][1][0]))
    metric, tokens = f1_score if ours.scheme_ else accuracy_score, sum(map(len, sentences))
    rates = [tokens / min(each[which][1] for each in rounds) for which in range(2)]
    return [
        folder.name,
        " / ".join(f"{100 * metric(truth, each):.1f}" for each in predictions),
        f"{our_seconds:.0f} / {peer_seconds:.0f}",
        f"{rates[0]:,.0f} / {rates[1]:,.0f} = {rates[0] / rates[1]:.1f}",
        f"{gigabytes:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=FILES, default=list(FILES))
    options = parser.parse_args()
    rows = [compare(options.data / name, FILES[name]) for name in options.sets]
    headings = ["F1 or accuracy", "seconds to train", "tokens a second", "peak GB so far"]
    print(table(["gspen / CRFsuite", *headings], rows))


if __name__ == "__main__":
    main()
