"""Keys of format 1 that no released file has."""

import numpy as np
import pytest

import gspen
from gspen.storage.container import read_container
from tests.storage.samples import RELEASE, write_as

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    ("old_kind", "kind"),
    [("pretrained", "mean-token-vectors"), ("sentence-transformers", "sentence-transformers")],
)
def test_a_text_encoder_keeps_its_kind_and_its_commit(old_kind, kind, tmp_path):
    _, description, arrays = read_container(RELEASE / "bert-texts.gspen")
    description["features"]["texts"] |= {"kind": old_kind, "folder": None, "commit": COMMIT}
    write_as(1, tmp_path / "old.gspen", description, arrays)
    gspen.load(tmp_path / "old.gspen").save(tmp_path / "new.gspen")
    encoder = read_container(tmp_path / "new.gspen").description["preprocessor"]["encoder"]
    assert (encoder["$kind"], encoder["commit"]) == (kind, COMMIT)


def test_a_bilstm_keeps_its_written_forms(tmp_path):
    _, description, arrays = read_container(RELEASE / "bilstm.gspen")
    description["tagging"]["encoder"]["own"]["forms"] = ["2024"]
    words = arrays["scores.words.weight"]
    arrays["scores.words.weight"] = np.vstack([words, words[:1]])
    write_as(1, tmp_path / "old.gspen", description, arrays)
    gspen.load(tmp_path / "old.gspen").save(tmp_path / "new.gspen")
    forms = gspen.load(tmp_path / "new.gspen").pipeline_.model.encoder.forms
    assert forms.find(["2025", "2024"]).tolist() == [-1, 0]
