import string

import numpy as np
import pytest
import torch

from gspen.encoders.tokens import flair_model
from gspen.encoders.tokens.flair import Flair
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import (
    RUNTIME,
    SETTINGS,
    pickled,
    saved_and_restored,
    text_of,
)

SENTENCES = ["the cat sat", "why", "a dog ate Zoë " * 30]
TEXT = text_of(SENTENCES)


def train_language_model(path, forward):
    flair = pytest.importorskip("flair")
    dictionary = flair.data.Dictionary()
    for character in string.ascii_lowercase + " \n":
        dictionary.add_item(character)
    model = flair.models.LanguageModel(dictionary, forward, 8, 1, embedding_size=4, dropout=0)
    text = "\nthe cat sat and a dog ate "[:: 1 if forward else -1]
    ids = torch.tensor(dictionary.get_idx_for_items(list(text)), device=flair.device)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(10):
        optimiser.zero_grad()
        scores = model(ids[:-1, None], model.init_hidden(1))[0][:, 0]
        torch.nn.functional.cross_entropy(scores, ids[1:]).backward()
        optimiser.step()
    model.save(path)
    return path


@pytest.fixture
def files(tmp_path):
    return [train_language_model(tmp_path / f"{way}.pt", way) for way in (True, False)]


@pytest.fixture
def encoder(files):
    return Flair.fit(TEXT, ", ".join(map(str, files)), "cpu")


@pytest.mark.parametrize("cache", [False, True])
def test_features_are_flairs_own(files, encoder, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(flair_model, "_SENTENCES_PER_BATCH", 2)
    flair = pytest.importorskip("flair")
    peer = flair.embeddings.StackedEmbeddings(list(map(flair.embeddings.FlairEmbeddings, files)))
    sentences = [flair.data.Sentence(sentence.split()) for sentence in SENTENCES]
    peer.embed(sentences)
    expected = torch.stack([token.embedding for sentence in sentences for token in sentence])
    np.testing.assert_allclose(
        encoder.transform(TEXT, RUNTIME, cache=cache).read(), expected.cpu(), atol=1e-3
    )
    assert (tmp_path / "cache").exists() == cache


def test_odd_tokens_get_the_same_scores_after_saving(encoder, tmp_path):
    text, network = text_of([["", "\u200b", "\ud83d", "a b"]]), encoder.network(SETTINGS).eval()
    expected = network(encoder.transform(text, RUNTIME), text.lengths)
    assert expected.shape == (4, 3)
    restored = saved_and_restored(encoder, tmp_path / "model")
    for other in (restored, pickled(encoder)):
        torch.testing.assert_close(network(other.transform(text, RUNTIME), text.lengths), expected)


def test_a_missing_damaged_or_changed_file_is_an_error_on_first_use(files, encoder, tmp_path):
    files[0].unlink()
    restored = saved_and_restored(encoder, tmp_path / "model")
    with pytest.raises(InputError, match="which is missing"):
        restored.transform(TEXT, RUNTIME)
    files[0].write_text("words")
    with pytest.raises(InputError, match=r"cannot load .* as a Flair language model"):
        restored.transform(TEXT, RUNTIME)
    train_language_model(files[0], True)
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        restored.transform(TEXT, RUNTIME)
