"""Small data sets and recipes, for tests that train."""

from dataclasses import replace

import numpy as np

from gspen import Recipe, Stage

MODELS = ("unary", "struct", "spen", "gspen")


def recipe(*, scores=None, edges=None, energy=None, **settings):
    """A linear scorer, edge tables and a small energy. A dict changes that stage's fields."""
    common = {"learning_rate": 0.1, "batch_size": 64, "epochs": 2}
    stages = (
        replace(Stage(part="scores", **common), **{"epochs": 8, **(scores or {})}),
        replace(Stage(part="edges", network="table", **common), **(edges or {})),
        replace(
            Stage(part="energy", hidden=(8,), loss="marginal", max_iter=3, **common),
            **(energy or {}),
        ),
    )
    return Recipe(stages=stages, **{"selective": False, **settings})


def chain_recipe(*, edges=None, energy=None, **settings):
    """The same, for sequences of any length."""
    edges = {"network": "shared", **(edges or {})}
    return recipe(edges=edges, energy={"network": "convolutional", **(energy or {})}, **settings)


def signs(count=200, seed=0):
    """Five features; each of three labels says whether its feature is positive."""
    X = np.random.default_rng(seed).normal(size=(count, 5)).astype(np.float32)
    return X, (X[:, :3] > 0).astype(int)


def clear_signs(count=200, seed=0):
    """The same with no feature near 0, so that whatever learns at all gets nearly all right."""
    X, y = signs(count, seed)
    return X + 2 * np.sign(X), y


def words(count=200, seed=0):
    """Sixty 0/1 features, 5% of them on; each of three labels has a third of the features."""
    rng = np.random.default_rng(seed)
    y = (rng.random((count, 3)) < 0.5).astype(int)
    X = np.zeros((count, 3, 20), np.float32)
    for _ in range(2):
        X[np.arange(count)[:, None], np.arange(3), rng.integers(20, size=(count, 3))] = y
    return X.reshape(count, 60), y


def noisy(codes, noise, seed=0):
    """For each sequence of codes 0 to 2, its one-hot rows plus noise."""
    rng = np.random.default_rng(seed)
    return [np.eye(3)[each] + noise * rng.normal(size=(len(each), 3)) for each in codes]


def sentences(count=80, seed=0):
    """One to seven positions each, with tags "a" to "c" that the features show clearly."""
    rng = np.random.default_rng(seed)
    codes = [rng.integers(3, size=length) for length in rng.integers(1, 8, count)]
    return noisy(codes, 0.15, seed), [["abc"[code] for code in each] for each in codes]


def marginals(tagger, X):
    """`predict_marginals` as one `[positions, tags]` array."""
    return np.array([list(row.values()) for rows in tagger.predict_marginals(X) for row in rows])


def twins(count=300, seed=0):
    """Four features and labels. Label 1 copies label 0, which the features predict only roughly."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4)).astype(np.float32)
    y = (X + 1.5 * rng.logistic(size=X.shape) * [1, 1, 0.1, 0.1] > 0).astype(int)
    y[:, 1] = y[:, 0]
    return X, y


def write_arff(path, X, y):
    """With the labels first, as MEKA has them."""
    names = [f"@attribute c{column} numeric" for column in range(y.shape[1] + X.shape[1])]
    header = "\n".join([f"@relation 'toy: -C {y.shape[1]}'", *names, "@data"])
    np.savetxt(path, np.hstack([y, X]), "%.9g", ",", header=header, comments="")
