"""The speed of TF-IDF beside scikit-learn's, and the size of its vocabulary in a model file.

    python benchmarks/tfidf.py TEXTS [--count 2000]

TEXTS is a file of labelled texts that `gspen.read` takes.
"""

import argparse
import tempfile
import timeit
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

import gspen
from gspen.encoders.text_tfidf import Tfidf
from gspen.runtime import Runtime
from gspen.storage.model_file import write_file

_NUM_SINGLE_TEXTS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    texts = gspen.read(options.texts).X[: options.count]
    singles = [[text] for text in texts[:_NUM_SINGLE_TEXTS]]

    runtime = Runtime()
    encoder, _ = Tfidf.fit(texts)
    peer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True),
    )
    contenders = {
        "gspen": (
            lambda: Tfidf.fit(texts),
            lambda: [encoder.transform(x, runtime) for x in singles],
        ),
        "scikit-learn": (
            lambda: peer.fit_transform(texts),
            lambda: [*map(peer.transform, singles)],
        ),
    }
    for name, jobs in contenders.items():
        fit, encode = (min(timeit.repeat(job, number=1, repeat=3)) for job in jobs)
        print(f"{name}: fit {1e3 * fit:.0f} ms, one text {1e6 * encode / len(singles):.0f} µs")
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "encoder"), encoder)
        print(f"saved: {path.stat().st_size / 1e3:.0f} kB for {encoder.num_features:,} terms")


if __name__ == "__main__":
    main()
