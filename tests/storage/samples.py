"""The released model files, each with some examples and what it predicted for them."""

import json
from pathlib import Path
from unittest import mock

import numpy as np

import gspen
from gspen.storage import container
from tests.corpora import sentences_of

FOLDER = Path(__file__).with_name("released")
FILES = sorted(FOLDER.glob("*.gspen"))
RELEASES = sorted(path for path in FOLDER.iterdir() if path.is_dir())
RELEASE = FOLDER / "0.1.0"


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


def predictions(model, then):
    """The labels, and a row of probabilities for each example or position."""
    X, takes = then["X"], then.get("takes", "arrays")
    if not isinstance(model, gspen.SequenceTagger):
        known = then["known"]
        return model.predict(X, known=known).tolist(), model.predict_proba(X, known=known)
    X = list(map({"arrays": np.array, "documents": gspen.Document, "features": list}[takes], X))
    marginals = model.predict_marginals(X)
    sentences = sentences_of(marginals) if takes == "documents" else marginals
    return model.predict(X), np.array([list(row.values()) for rows in sentences for row in rows])


def write_as(version, path, description, arrays):
    """Write a file of any format version, with a checksum that fits."""
    with mock.patch.object(container, "FORMAT_VERSION", version):
        container.write_container(path, description, arrays)
