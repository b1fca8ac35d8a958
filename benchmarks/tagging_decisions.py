"""A tagger's decisions: how well its records' confidence is calibrated, and what tuning gives.

python benchmarks/tagging_decisions.py DATA [--documents 200] [--words 1500] [--save FOLDER]
"""

import argparse
from itertools import chain
from pathlib import Path

import numpy as np

import gspen
from gspen.tables import table

PRECISIONS = (0.9, 0.95)


def calibration_error(confidences, right):
    bins = np.minimum(confidences * 10, 9).astype(int)
    return np.abs(np.bincount(bins, confidences - right)).sum() / len(right)


def measure(name, tagger, X, y):
    records = tagger.predict_records(X)
    truth = list(chain.from_iterable(y)) if isinstance(X[0], gspen.Document) else y
    right = np.array([record["tags"] == tags for record, tags in zip(records, truth, strict=True)])
    confidences = np.array([record["confidence"] for record in records])
    metrics = tagger.evaluate(X, y)
    figures = [calibration_error(confidences, right), right.mean(), metrics["accuracy"]]
    figures += [metrics.get(metric) for metric in ("precision", "recall", "f1")]
    return [name, *("" if figure is None else f"{figure:.4f}" for figure in figures)]


def entities(folder, num_documents):
    train, tuning, test = (gspen.read(folder / f"eng.{x}") for x in ("train", "testa", "testb"))
    chosen = np.random.default_rng(0).permutation(len(train.X))[:num_documents]
    X, y = ([items[index] for index in np.sort(chosen)] for items in (train.X, train.y))
    tagger = gspen.SequenceTagger(random_state=0).fit(X, y)
    rows = [
        measure("CoNLL-2003, testa", tagger, tuning.X, tuning.y),
        measure("CoNLL-2003, testb", tagger, test.X, test.y),
    ]
    for goal in ({"metric": "f1"}, *({"precision": precision} for precision in PRECISIONS)):
        tagger.tune(tuning.X, tuning.y, **goal)
        rows.append(measure(f"  tuned on testa: {goal}", tagger, test.X, test.y))
    return tagger, rows


def letters(folder, num_words):
    with np.load(folder / "letters.npz") as file:
        ends = file["lengths"].cumsum()[:-1]
        X = np.split(file["pixels"].astype(np.float32), ends)
        y = [tags.tolist() for tags in np.split(file["labels"], ends)]
    parts = np.split(np.random.default_rng(0).permutation(len(X)), [num_words, num_words + 1000])
    train, tuning, test = (([X[i] for i in part], [y[i] for i in part]) for part in parts)
    tagger = gspen.SequenceTagger(random_state=0).fit(*train)
    rows = [measure("OCR words", tagger, *test)]
    rows.append(measure("  tuned for accuracy", tagger.tune(*tuning, metric="accuracy"), *test))
    return tagger, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--documents", type=int, default=200, help="of CoNLL-2003, to train on")
    parser.add_argument("--words", type=int, default=1500, help="of OCR, to train on")
    parser.add_argument("--save", type=Path, help="a folder for the tuned models")
    options = parser.parse_args()
    results = {
        "entities": entities(options.data / "conll2003", options.documents),
        "letters": letters(options.data / "ocr", options.words),
    }
    headings = ["", "ECE", "exact match", "accuracy", "precision", "recall", "F1"]
    print(table(headings, [row for _, rows in results.values() for row in rows]))
    for name, (tagger, _) in results.items() if options.save else ():
        tagger.save(options.save / f"{name}.gspen")


if __name__ == "__main__":
    main()
