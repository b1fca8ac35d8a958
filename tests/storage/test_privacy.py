"""A model file, or a pickle, gives back no word, cell or row that only one example has."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from typer.testing import CliRunner

import gspen
from gspen.cli.app import app
from gspen.runtime import Runtime
from gspen.storage.container import read_container
from gspen.storage.state import KIND, SPARSE, from_tree, to_tree

SECRET = "zqxjkvwy"
SECRET_CELL = 73519.25
COUNT = 90
WORDS = [f"{first}{vowel}{last}" for first in "bdfgh" for vowel in "aeiou" for last in "lmn"]
KINDS = ("texts", "table", "dense", "sparse", "tokens", "feature dicts", "bilstm-cnn")


class Saved(NamedTuple):
    pipeline: object
    X: object
    contents: list[bytes]
    arrays: dict[str, np.ndarray]


def label_set_data(kind, rng):
    """The first example has the secrets."""
    numbers = rng.normal(size=(COUNT, 37))
    y = (numbers[:, :3] > 0).astype(int)
    texts = [" ".join([*rng.choice(WORDS, 6), *np.array(WORDS[:3])[row == 1]]) for row in y]
    texts[0] += f" password {SECRET}"
    if kind == "texts":
        return texts, y
    if kind == "table":
        X = pd.DataFrame(numbers).add_prefix("x")
        plans = [SECRET, *rng.choice(["free", "paid"], COUNT - 1)]
        bonus = [SECRET_CELL, *[np.nan] * (COUNT - 1)]
        return X.assign(note=texts, plan=plans, bonus=bonus), y
    if kind == "sparse":
        numbers = np.hstack([y, rng.random((COUNT, 400)) * (rng.random((COUNT, 400)) < 0.07)])
    return numbers if kind == "dense" else sparse.csr_array(numbers), y


def tagging_data(kind, rng):
    X = [rng.choice(WORDS, 5).tolist() for _ in range(30)]
    X[0][1:3] = SECRET, SECRET.upper()
    y = [["A" if word[0] < "e" else "B" for word in sentence] for sentence in X]
    if kind == "feature dicts":
        X = [[{"word": word} for word in sentence] for sentence in X]
        X[0][0][SECRET] = SECRET_CELL
    return X, y


@pytest.fixture(scope="module", params=KINDS)
def saved(request, tmp_path_factory):
    kind, rng = request.param, np.random.default_rng(0)
    if kind in KINDS[:4]:
        X, y = label_set_data(kind, rng)
        model = gspen.MultiLabelClassifier(random_state=0)
    else:
        X, y = tagging_data(kind, rng)
        encoder = kind if kind == "bilstm-cnn" else None
        model = gspen.SequenceTagger(model="unary", encoder=encoder, random_state=0)
    rows = [*range(len(y)), 0, 0]  # Copies do not make an example public.
    X, y = (
        [part[row] for row in rows] if type(part) is list else rows_of(part, rows)
        for part in (X, y)
    )
    path = tmp_path_factory.mktemp("saved") / "model.gspen"
    model.fit(X, y).save(path)
    contents = [path.read_bytes(), pickle.dumps(model)]
    return Saved(model.pipeline_, X, contents, read_container(path).arrays)


def rows_of(table, rows):
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def matrices(tree, name=""):
    """Yield every array of floats within a tree, dense, with its place."""
    if isinstance(tree, dict) and tree.get(KIND) == SPARSE:
        tree = from_tree(tree, check=False).toarray()
    if isinstance(tree, np.ndarray) and tree.dtype.kind == "f" and tree.size:
        yield (
            name,
            np.nan_to_num(tree.astype(float), posinf=0).reshape(len(np.atleast_1d(tree)), -1),
        )
    elif isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from matrices(tree[key], f"{name}/{key}")


def standardised(vectors):
    centred = vectors - vectors.mean(1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-30)


def highest_correlation(vectors, rows):
    return np.abs(standardised(vectors) @ standardised(rows).T).max()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_no_piece_of_a_secret_can_be_read(saved, encoding):
    pieces = [SECRET[start : start + 5] for start in range(len(SECRET) - 4)]
    for content in saved.contents:
        assert not [piece for piece in pieces if piece.encode(encoding) in content.lower()]


def test_no_statistic_is_a_secret_cell(saved):
    assert not any(str(SECRET_CELL).encode() in content for content in saved.contents)
    shares = SECRET_CELL * np.array([1, 1 / COUNT, 3 / (COUNT + 2)])
    for name, array in saved.arrays.items():
        assert not np.isclose(array.reshape(-1, 1), shares, rtol=1e-6).any(), name


@pytest.mark.parametrize("saved", KINDS[:4], indirect=True)
def test_no_vector_is_a_training_row(saved):
    features = saved.pipeline.preprocessor.transform(saved.X, "X", Runtime())
    scaled = saved.pipeline.stack.scaler.transform(features)
    views = [view.toarray() if sparse.issparse(view) else view for view in (features, scaled)]
    for name, matrix in matrices(to_tree(saved.pipeline)):
        for rows in views:
            for vectors in (matrix, matrix.T):
                if vectors.shape[1] == rows.shape[1]:
                    assert highest_correlation(vectors, rows.clip(-5, 5)) < 0.9, name


@pytest.mark.parametrize("saved", KINDS[:4], indirect=True)
def test_no_array_has_an_entry_for_each_training_row(saved):
    """Rows under a transform that the last test cannot guess would still show by their number."""
    for name, matrix in matrices(to_tree(saved.pipeline)):
        assert not {COUNT, COUNT + 2} & set(matrix.shape), name


@pytest.mark.parametrize("size", ["1", "?"])  # With a missing value, X is a data frame.
def test_an_arff_value_that_one_row_has_is_not_saved(tmp_path, size):
    header = ["@relation 'toy: -C 1'", "@attribute y {0,1}", "@attribute size numeric"]
    header += [f"@attribute colour {{red,blue,{SECRET}}}", "@data"]
    rows = [f"{n % 2},{n},{['red', 'blue'][n % 2]}" for n in range(20)] + [f"1,{size},{SECRET}"]
    (tmp_path / "toy.arff").write_text("\n".join(header + rows))
    command = [
        "train",
        str(tmp_path / "toy.arff"),
        "--model",
        "unary",
        "--out",
        str(tmp_path / "m"),
    ]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    content = (tmp_path / "m").read_bytes()
    assert b"colour=red" in content
    assert SECRET.encode() not in content
