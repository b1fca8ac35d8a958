"""Flair's files are written here as Flair writes them, so that these tests need no Flair."""

import sys
import types
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn

from gspen.encoders.tokens import flair_names
from gspen.encoders.tokens.flair import Flair
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import RUNTIME, Touch, rebuilt, text_of

LETTERS = ["<unk>", *"\n abct"]
TEXT = text_of(["a Cat"])


def save_language_model(path, kind="LSTM", extra=None, **options):
    """Return the states after each token of TEXT, as it is written and in lower case."""
    torch.manual_seed(0)
    layers = {"encoder": nn.Embedding(len(LETTERS), 4), "rnn": getattr(nn, kind)(4, 6, 2)}
    model = nn.ModuleDict(layers | {"proj": nn.Linear(6, 5), "decoder": nn.Linear(5, len(LETTERS))})
    data = types.ModuleType("flair.data")
    data.Dictionary = type("Dictionary", (), {"__module__": "flair.data"})
    dictionary = data.Dictionary()
    dictionary.item2idx = {letter.encode(): index for index, letter in enumerate(LETTERS)}
    dictionary.item2idx_not_encoded = defaultdict(int, a=3)
    saved = {"state_dict": model.state_dict(), "dictionary": dictionary, "is_forward_lm": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "flair", types.ModuleType("flair"))
        patch.setitem(sys.modules, "flair.data", data)
        torch.save(saved | {"recurrent_type": kind, "extra": extra}, path, **options)

    def states(text):
        ids = torch.tensor([LETTERS.index(x) if x in LETTERS else 0 for x in text])
        return model.proj(model.rnn(model.encoder(ids))[0])[[2, 6]].detach()

    return states("\na Cat "), states("\na cat ")


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_format_is_read_and_none_runs_code(tmp_path, kind, protocol, zipped):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    expected, _ = save_language_model(tmp_path / "lm.pt", kind, Touch(tmp_path / "ran"), **options)
    encoder = Flair.fit(TEXT, str(tmp_path / "lm.pt"), "cpu")
    restored = rebuilt(encoder)
    np.testing.assert_allclose(restored.transform(TEXT, RUNTIME).read(), expected, atol=1e-3)
    assert not (tmp_path / "ran").exists()


def test_a_model_file_that_names_any_other_pickle_runs_nothing(tmp_path):
    torch.save(Touch(tmp_path / "ran"), path := tmp_path / "lm.pt")
    for file, cause in ((str(path), "holds no language model"), (None, "no model of that name")):
        restored = rebuilt(Flair([str(path)], [file], np.ones(5, np.float32)))
        with pytest.raises(InputError, match=cause):
            restored.transform(TEXT, RUNTIME)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "file", "lower"),
    [
        ("news-forward-fast", "lm-news-english-forward-1024-v0.2rc.pt", False),
        ("german-forward", "lm-mix-german-forward-v0.2rc.pt", False),
        ("fr-impresso-hipe-v1-forward", "fr-impresso-hipe-v1-forward/best-lm.pt", True),
    ],
)
def test_a_named_model_is_read_from_flairs_cache_as_data(tmp_path, monkeypatch, name, file, lower):
    monkeypatch.setenv("FLAIR_CACHE_ROOT", str(tmp_path))
    local = {key: f"none:/{url.rpartition('/')[2]}" for key, url in flair_names._URLS.items()}
    monkeypatch.setattr(flair_names, "_URLS", local)  # So that a miss downloads nothing.
    (path := tmp_path / "embeddings" / file).parent.mkdir(parents=True)
    expected = save_language_model(path, extra=Touch(tmp_path / "ran"))[lower]
    encoder = Flair.fit(TEXT, name, "cpu")
    np.testing.assert_allclose(encoder.transform(TEXT, RUNTIME).read(), expected, atol=1e-3)
    assert not (tmp_path / "ran").exists()
