"""The released model files, each with some examples and what it predicted for them."""

import json
from pathlib import Path

import numpy as np

import gspen
from tests.corpora import sentences_of

FOLDER = Path(__file__).with_name("released")
FILES = sorted(FOLDER.glob("*.gspen"))


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


def predictions(model, then):
    """The labels, and a row of probabilities for each example or position."""
    X, takes = then["X"], then.get("takes", "arrays")
    if not isinstance(model, gspen.SequenceTagger):
        known = then["known"]
        return model.predict(X, known=known).tolist(), model.predict_proba(X, known=known)
    X = list(map({"arrays": np.array, "documents": gspen.Document, "features": list}[takes], X))
    found = model.predict_marginals(X)
    found = sentences_of(found) if takes == "documents" else found
    return model.predict(X), np.array([list(row.values()) for rows in found for row in rows])
