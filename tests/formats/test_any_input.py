"""Whatever a file holds, a reader gives a result or an InputError, and within its limits."""

import gzip
import io
import os
import random
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import gspen
from gspen.errors import InputError
from gspen.formats import (
    DataFile,
    Schema,
    limits,
    open_tokens,
    read_for_model,
    read_rules,
    stream_for_model,
    text,
)

ROUNDS = int(os.environ.get("GSPEN_FUZZ_ROUNDS", "60"))
FRAME = pd.DataFrame(
    {"id": [1, 2], "x": [1.5, None], "d": ["13/02/2024"] * 2, "t": ["a b", "c"], "labels": "0|1"}
)
HEADER = (
    "@relation 'r -C -2'\n@attribute x real\n@attribute d date 'yyyy-MM'\n@attribute t string\n"
)
LABELS = "@attribute 0 {0,1}\n@attribute 1 {no,yes}\n@data\n"


def saved(write):
    write(content := io.BytesIO())
    return content.getvalue()


SAMPLES = {
    "a.csv": FRAME.to_csv(index=False).encode(),
    "a.tsv": ("Title\n\n" + FRAME.to_csv(sep="\t", decimal=",")).encode(),
    "a.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "a.csv.gz": gzip.compress(FRAME.to_csv().encode(), mtime=0),
    "a.xlsx": saved(FRAME.to_excel),
    "a.parquet": saved(FRAME.to_parquet),
    "a.arff": f"{HEADER}{LABELS}?,2020-01,'a b',1,no\n{{0 2,1 2020-02,3 1}},{{2}}\n".encode(),
    "a.txt": b"2 3 2\n0,1 0:1.5 2:-2\n 1:3 # note\n",
    "a.svm": b"0,1 1:1.5 3:-2\n1 qid:1 2:3\n",
    "a.npz": saved(lambda to: np.savez(to, features=np.eye(2), lengths=[2], labels=["a", "b"])),
    "a.conll": b"-DOCSTART- O\n\n# id = 1\nAnn B-PER\nleft O\n\n1 O\n",
    "a.conllu": b"# newdoc\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n1\ta\ta\tX\t_\t_\t0\troot\t_\tNE=O\n",
    "tokens.jsonl": b'{"id": 1, "doc_id": 1, "tokens": [["a", "b"]], "tags": [["O", null]]}\n',
    "prose.txt": b"Dr. Ann left. She can't pay $1,200.50!\n\nNo.",
    "rules.csv": b"kind;a;b\nimplies;x;y\n",
}
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t ,;|:\"'\\{}[]?%#-.0\0\xff\x1a"),
    *(b"\n\n", b"9" * 30, b"9" * 5000, b"1e999", b"nan", b"null", b"[" * 2000, b"\\ud800"),
    *("²".encode(), "٣".encode(), "\u2028".encode(), b"sep=", b"labels", b"true"),
]
MODELS = [
    Schema(["x", "d", "t"], 3, ["0", "1"], types=["number", "date", "text"]),
    Schema(["x"], 1, ["0", "1"], means=np.zeros(1)),
    Schema(None, 3, ["0", "1"], labels_are_named=False),
    Schema(None, None, ["0", "1"]),
]


def mutated(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(content))
        end = start + rng.choice([0, 0, 1, 1, 3, 12, len(content) * (rng.random() < 0.3)])
        other = content[rng.randint(0, len(content)) :][:12]
        content = content[:start] + rng.choice([b"", other, *rng.sample(PIECES, 4)]) + content[end:]
    return content


def within_archive(content, rng):
    """Past the checksums, which would catch nearly any change to the archive's own bytes."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        chosen = rng.choice([x for x in old.namelist() if "sheet" in x or x.endswith("npy")])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return out.getvalue()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_result_or_an_input_error(tmp_path, name):
    rng, path, sample = random.Random(name), tmp_path / name, SAMPLES[name]
    readers = [
        lambda: gspen.read(path),
        lambda: read_for_model(DataFile(path), rng.choice(MODELS)),
        lambda: list(stream_for_model(DataFile(path), rng.choice(MODELS))),
        lambda: list(open_tokens(DataFile(path), ["O"]).documents()),
        lambda: read_rules(path),
    ]
    is_archive = sample.startswith(b"PK")
    for _ in range(ROUNDS // (1 + 3 * is_archive)):
        change = within_archive if is_archive and rng.random() < 0.7 else mutated
        path.write_bytes(change(sample, rng))
        for read in readers:
            with suppress(InputError):
                read()


@pytest.mark.parametrize("name", ["a.csv", "a.arff", "a.conll", "a.jsonl"])
def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 2**20)
    (tmp_path / name).write_text("a\nb\n" + "x" * (2**20 + 1) + "\n")
    with pytest.raises(InputError, match="line 3: the line is longer than the limit"):
        gspen.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.npz", "a.parquet"])
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_UNCHECKED_SIZE", 2**16)
    monkeypatch.setattr(limits, "MAX_EXPANSION", 10)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"\n" * 2**21))
    pd.DataFrame({"x": np.zeros(2**17)}).to_parquet(tmp_path / "a.parquet")
    np.savez_compressed(tmp_path / "a.npz", features=np.zeros(2**17))
    (tmp_path / "a.xlsx").write_bytes((tmp_path / "a.npz").read_bytes())
    with pytest.raises(InputError, match=rf"^\S*{name}: it unpacks to over 10 times its size"):
        gspen.read(tmp_path / name)
