"""Handwritten letters that are wrong, in words that training saw and in words that it never did.

    python benchmarks/lexicon.py DATA/ocr/letters.npz

Each of five runs leaves out fold 0, and a fifth of the distinct words from all folds.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import gspen
from gspen.experiments.handwriting import read_handwriting
from gspen.tables import table

NUM_GROUPS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    data = read_handwriting(parser.parse_args().path)
    words = sorted({tuple(word) for word in data.letters})
    groups = np.array([words.index(tuple(word)) % NUM_GROUPS for word in data.letters])

    errors: dict[str, list[list[float]]] = {}
    for group in range(NUM_GROUPS):
        is_new, is_test = groups == group, data.folds == 0
        pipeline = (
            gspen.SequenceTagger(random_state=0).fit(*data.part(~is_new & ~is_test)).pipeline_
        )
        models = {
            "unary": pipeline.model.only(),
            "struct": pipeline.model.only("edges"),
            "gspen, without its lexicon": pipeline.model.with_lexicon(None),
            "gspen": pipeline.model,
        }
        parts = data.part(is_test & ~is_new), data.part(is_new)
        for name, model in models.items():
            metrics = [replace(pipeline, model=model).evaluate(*part) for part in parts]
            errors.setdefault(name, []).append([100 * (1 - x["accuracy"]) for x in metrics])
    rows = [
        [name, *(f"{x.mean():.2f} ± {x.std():.2f}" for x in np.transpose(runs))]
        for name, runs in errors.items()
    ]
    print(table(["letters wrong, %", "known words", "new words"], rows, left=1))


if __name__ == "__main__":
    main()
