"""Files that released versions saved, with what they predicted then. Never regenerate them."""

import numpy as np
import pytest

import gspen
from gspen.storage.container import FORMAT_VERSION, read_container
from tests.storage.samples import FILES, FOLDER, predictions, recorded


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_released_model_predicts_what_it_did(path, tmp_path):
    then = recorded(path)
    gspen.load(path).save(tmp_path / "again.gspen")
    for model in (gspen.load(path), gspen.load(tmp_path / "again.gspen")):
        predicted, probabilities = predictions(model, then)
        assert predicted == then["predicted"]
        np.testing.assert_allclose(probabilities, then["probabilities"], atol=1e-4)
        assert [stage["part"] for stage in model.history_] == then["parts"]
        assert getattr(model, "scheme_", None) == then.get("scheme")


def test_every_format_version_has_files():
    versions = {read_container(path).format_version for path in FOLDER.rglob("*.gspen")}
    assert versions == set(range(1, FORMAT_VERSION + 1))
