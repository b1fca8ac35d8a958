"""Files that released versions saved, with what they predicted then. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import gspen
from gspen.storage.model_file import FORMAT_VERSION
from tests.toys import marginals

FOLDER = Path(__file__).with_name("released")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.gspen")), ids=lambda path: path.stem)
def test_a_released_model_predicts_what_it_did(path, tmp_path):
    then = json.loads(path.with_suffix(".json").read_text())
    gspen.load(path).save(tmp_path / "again.gspen")
    for model in (gspen.load(path), gspen.load(tmp_path / "again.gspen")):
        if isinstance(model, gspen.SequenceTagger):
            X = list(map(np.array, then["X"]))
            predicted, probabilities = model.predict(X), marginals(model, X)
        else:
            X, known = then["X"], then["known"]
            predicted = model.predict(X, known=known).tolist()
            probabilities = model.predict_proba(X, known=known)
        assert predicted == then["predicted"]
        np.testing.assert_allclose(probabilities, then["probabilities"], atol=1e-4)
        assert [stage["part"] for stage in model.history_] == then["parts"]


def test_every_format_version_has_files():
    assert all(any(FOLDER.glob(f"v{n}-*.gspen")) for n in range(1, FORMAT_VERSION + 1))
