import numpy as np
import pytest
import torch
from torch.nn import functional

from gspen.encoders.tokens import word_vectors
from gspen.encoders.tokens.bilstm_cnn import BilstmCnn
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import (
    RUNTIME,
    SETTINGS,
    pickled,
    save_model,
    saved_and_restored,
    text_of,
)

TEXT = text_of(["the cat sat", "the Dog sat down"], ["a cat"])
VECTORS = "the 1 1\nThe 1 -1\nparis -1 1\n0000 -1 -1\nlate 1 1\ndog 1 -1\n"


@pytest.fixture(params=["none", "file", "model"])
def encoder(request, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(VECTORS)
    if request.param == "model":
        save_model(tmp_path, "bert")
    source = {"none": "", "file": str(path), "model": str(tmp_path)}[request.param]
    fitted = BilstmCnn.fit(TEXT, source, "cpu")
    path.unlink()
    return fitted


def test_scores_survive_saving_and_do_not_depend_on_the_batch(encoder, tmp_path):
    odd = ["", "\ud83d", "x" * 5000, "Paris"]
    text, network = text_of(["the cat"], [odd]), encoder.network(SETTINGS).eval()
    expected = network(encoder.transform(text, RUNTIME), text.lengths)
    restored = saved_and_restored(encoder, tmp_path / "model")
    for other in (restored, pickled(encoder)):
        fresh = other.network(SETTINGS).eval()
        fresh.load_state_dict(network.state_dict())
        parts = [text_of(["the cat"]), text_of(), text_of([odd])]
        actual = torch.cat([fresh(other.transform(part, RUNTIME), part.lengths) for part in parts])
        torch.testing.assert_close(actual, expected)


def test_the_convolution_is_torchs_on_each_word():
    encoder = BilstmCnn.fit(TEXT, "", "cpu")
    network, spellings = (
        encoder.network(SETTINGS).eval(),
        encoder.transform(TEXT, RUNTIME).lexicon.characters,
    )
    kernel = network.filters.weight.view(-1, 3, 30).mT
    expected = [
        functional.conv1d(network.characters(ids).T, kernel, network.filters.bias).amax(1)
        for ids in torch.tensor(spellings.ids).split(spellings.counts.tolist())
    ]
    torch.testing.assert_close(network.convolve(spellings), torch.stack(expected))


@pytest.mark.parametrize(("word", "rate"), [("cat", 1 - 0.4 * 0.93), ("down", 1 - 0.1 * 0.93)])
def test_a_word_often_trains_as_the_unknown_one_and_a_rare_word_more_often(word, rate):
    torch.manual_seed(0)
    encoder, text = BilstmCnn.fit(TEXT, "", "cpu"), text_of([word] * 1000)
    network, looked_up = encoder.network(SETTINGS), []
    network.words.register_forward_pre_hook(lambda _, ids: looked_up.append(ids[0][0]))
    for is_training in (True, False):
        network.train(is_training)(encoder.transform(text, RUNTIME), text.lengths)
    unknown_shares = [(ids == 0).float().mean().item() for ids in looked_up]
    assert unknown_shares == [pytest.approx(rate, abs=0.05), 0]


def test_shapes_tell_case_and_digits_apart_in_any_script():
    text = text_of(["cat éa Cat Éa CAT ÉA McCoy ÉaÉ 12 ٣ -- … b2 é٣"])
    shapes = BilstmCnn.fit(TEXT, "", "cpu").transform(text, RUNTIME).lexicon.shapes
    np.testing.assert_array_equal(shapes[::2], shapes[1::2])
    assert len(np.unique(shapes, axis=0)) == 7


def test_lookup_falls_back_among_the_first_words_and_the_training_words(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "_MAX_WORDS", 4)
    (tmp_path / "vectors").write_text(VECTORS)
    vectors = BilstmCnn.fit(TEXT, str(tmp_path / "vectors"), "cpu").vectors
    actual = vectors.lookup(["The", "THE", "Paris", "1984", "late", "Dog"])
    assert (2 * actual).tolist() == [[1, -1], [1, 1], [-1, 1], [-1, -1], [0, 0], [1, -1]]


def test_a_models_table_gives_the_mean_of_the_subwords_up_to_a_similarity(tmp_path):
    model, tokenizer = save_model(tmp_path, "bert")
    words, table = ["cat", "unseen", "a", "zebra"], model.get_input_embeddings().weight.detach()
    means = [table[tokenizer.encode(word, add_special_tokens=False)].mean(0) for word in words]
    actual = torch.tensor(BilstmCnn.fit(TEXT, str(tmp_path), "cpu").vectors.lookup(words)).float()
    ratios = torch.pdist(actual) / torch.pdist(torch.stack(means))
    np.testing.assert_allclose(ratios, ratios[0], rtol=5e-3)


@pytest.mark.parametrize("source", ["glove.6B.100d.txt", "./vectors"])
def test_a_missing_file_is_not_taken_for_a_models_name(source):
    with pytest.raises(InputError, match=r"(?i)no such file"):
        BilstmCnn.fit(TEXT, source, "cpu")
