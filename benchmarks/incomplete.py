"""Entity F1 on CoNLL-2003, where only a random share of training's entities are marked.

python benchmarks/incomplete.py DATA [--marked 0.3] [--entity-ratio 0.15] [--score eng.testa]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import gspen


def partly_marked(tags: list[str], share: float, rng: np.random.Generator) -> list[str]:
    """Return a sentence's IOB1 tags in BIO, with each entity kept by chance."""
    marked, is_kept = [], False
    for before, tag in zip(["O", *tags], tags, strict=False):
        begins = tag != "O" and (tag[0] == "B" or tag[2:] != before[2:])
        is_kept = rng.random() < share if begins else is_kept and tag != "O"
        marked.append(f"{'B' if begins else 'I'}{tag[1:]}" if is_kept else "O")
    return marked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--marked", type=float, default=0.3)
    parser.add_argument("--entity-ratio", type=float, nargs="+", default=[0.15], help="0 for none")
    parser.add_argument("--model", default="gspen")
    parser.add_argument("--score", default="eng.testb")
    args = parser.parse_args()
    train, test = (gspen.read(args.data / "conll2003" / name) for name in ("eng.train", args.score))
    rng = np.random.default_rng(0)
    y = [[partly_marked(tags, args.marked, rng) for tags in document] for document in train.y]
    for ratio in args.entity_ratio:
        tagger = gspen.SequenceTagger(model=args.model, entity_ratio=ratio or None, random_state=0)
        start = time.perf_counter()
        tagger.fit(train.X, y)
        seconds, metrics = time.perf_counter() - start, tagger.evaluate(test.X, test.y)
        figures = ", ".join(
            f"{name} {100 * metrics[name]:.1f}" for name in ("f1", "precision", "recall")
        )
        print(f"entity_ratio {ratio}: {figures}; trained in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
