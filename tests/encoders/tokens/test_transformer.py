import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

from gspen.encoders.tokens import recurrent, transformer
from gspen.encoders.tokens.subwords import Frame, Subwords
from gspen.encoders.tokens.transformer import FineTuned, Frozen
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import (
    RUNTIME,
    SETTINGS,
    pickled,
    save_model,
    saved_and_restored,
    text_of,
)

SHORT = text_of(["a cat", "sat on"])
DOCUMENTS = [["a cat", "sat on"], ["why"], ["the quick brown fox jumps over the lazy dog"] * 3]
TEXT = text_of(*DOCUMENTS)


@pytest.fixture(scope="module", params=["bert", "roberta", "gpt2", "t5"])
def tiny(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return str(folder), *save_model(folder, request.param)


def randomised(encoder):
    network = encoder.network(SETTINGS).eval()
    torch.nn.init.normal_(network.output.weight, std=0.1)
    return network


def scores(encoder, network, text):
    with torch.no_grad():
        return network(encoder.transform(text, RUNTIME), text.lengths)


def test_a_token_gets_the_vector_of_its_first_subword_in_the_document(tiny):
    folder, model, tokenizer = tiny
    inputs = tokenizer(" a cat sat on", return_tensors="pt")
    firsts = [inputs.char_to_token(start) for start in (1, 3, 7, 11)]
    with torch.no_grad():
        output = model(inputs["input_ids"], output_hidden_states=True)
    layers = functional.layer_norm(torch.cat(output.hidden_states[-4:]), [8])
    frozen = Frozen.fit(SHORT, folder, "cpu")
    np.testing.assert_allclose(
        frozen.transform(SHORT, RUNTIME).read(), layers.mean(0)[firsts], atol=2e-3
    )

    tuned = FineTuned(frozen.reference)
    network = randomised(tuned)
    expected = transformer._HEAD_SCALE * network.output(output[0][0, firsts]).detach()
    torch.testing.assert_close(scores(tuned, network, SHORT), expected)


@pytest.mark.parametrize("size", [1, 4, 12, 510])
def test_each_token_is_read_once_where_it_has_most_context(size):
    rng = np.random.default_rng(size)
    counts, documents = rng.integers(1, 4, 900), np.array([1, 7, 892])
    subwords = Subwords(np.arange(counts.sum()), counts)
    windows = list(Frame([-1], [-2], size, 0).windows(subwords, documents))
    assert np.concatenate([window.tokens for window in windows]).tolist() == list(range(900))
    spans = [(window.ids[1], window.ids[-2]) for window in windows]
    for window, (first, last) in zip(windows, spans, strict=True):
        assert last - first < size
        assert window.ids[window.positions].tolist() == subwords.starts[window.tokens].tolist()
        for position in subwords.starts[window.tokens]:
            assert min(position - first, last - position) == max(
                min(position - a, b - position) for a, b in spans
            )


@pytest.mark.parametrize("kind", [Frozen, FineTuned])
def test_scores_do_not_depend_on_the_batch_nor_on_a_copy(tiny, kind, tmp_path):
    encoder = kind.fit(TEXT, tiny[0], "cpu")
    network = randomised(encoder)
    expected = scores(encoder, network, TEXT)
    lazy = pickled(encoder)
    with ThreadPoolExecutor(3) as pool:
        apart = list(pool.map(lambda one: scores(lazy, network, text_of(one)), DOCUMENTS))
    torch.testing.assert_close(torch.cat(apart), expected, atol=1e-3, rtol=0)

    restored = saved_and_restored(encoder, tmp_path / "model")
    fresh = restored.network(SETTINGS).eval()
    fresh.load_state_dict({k: torch.tensor(v.numpy()) for k, v in network.state_dict().items()})
    for other in (fresh, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        torch.testing.assert_close(scores(restored, other, TEXT), expected)


@pytest.mark.parametrize("kind", [Frozen, FineTuned])
def test_odd_tokens_and_no_tokens_get_finite_scores(tiny, kind):
    encoder = kind.fit(TEXT, tiny[0], "cpu")
    for text in (text_of([["", "\u200b", "\ud83d", "a b", "a " * 2000, "z"]]), text_of()):
        actual = scores(encoder, randomised(encoder), text)
        assert actual.shape == (len(text.tokens), 3)
        assert actual.isfinite().all()


def test_an_empty_token_is_unknown_and_a_special_one_is_text(tiny):
    folder, _, tokenizer = tiny
    special = tokenizer.pad_token or tokenizer.eos_token
    subwords = FineTuned.fit(TEXT, folder, "cpu").transform(text_of([["", special]]), RUNTIME)
    assert subwords.ids[0] == tokenizer.unk_token_id
    assert tokenizer.convert_tokens_to_ids(special) not in subwords.ids[1:]


def test_fine_tuning_trains_all_but_the_table_and_leaves_the_original_alone(tiny):
    encoder = FineTuned.fit(TEXT, tiny[0], "cpu")
    network = randomised(encoder).train()
    network(encoder.transform(TEXT, RUNTIME), TEXT.lengths).square().sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())
    torch.optim.Adam(network.parameters(), 0.1).step()
    table = tiny[1].get_input_embeddings().weight
    saved = network.state_dict().values()
    assert all(weight.shape != table.shape for weight in saved)
    assert len({weight.data_ptr() for weight in saved}) == len(saved)
    assert network.transformer.get_input_embeddings().weight.equal(table)
    np.testing.assert_allclose(
        encoder.reference.loaded().fingerprint(), encoder.reference.fingerprint, atol=1e-6
    )


def test_cached_features_serve_only_the_same_model_and_documents(tmp_path, monkeypatch):
    monkeypatch.setenv("GSPEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(recurrent, "_TOKENS_PER_CHUNK", 4)
    save_model(tmp_path, "roberta")
    encoder = Frozen.fit(TEXT, str(tmp_path), "cpu")
    exact = encoder.transform(TEXT, RUNTIME).read()
    assert not (tmp_path / "cache").exists()
    cached = encoder.transform(TEXT, RUNTIME, cache=True).read()
    np.testing.assert_allclose(cached, exact, atol=0.15)

    monkeypatch.setattr(transformer, "_frozen_features", lambda *_: 1 / 0)
    again = Frozen.fit(TEXT, str(tmp_path), "cpu")
    np.testing.assert_array_equal(again.transform(TEXT, RUNTIME, cache=True).read(), cached)
    with pytest.raises(ZeroDivisionError):
        again.transform(text_of(["a cat"], ["sat on"]), RUNTIME, cache=True)
    save_model(tmp_path, "roberta", seed=1)
    with pytest.raises(ZeroDivisionError):
        Frozen.fit(TEXT, str(tmp_path), "cpu").transform(TEXT, RUNTIME, cache=True)
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        saved_and_restored(encoder, tmp_path / "model").transform(TEXT, RUNTIME)


def test_a_model_must_be_named():
    with pytest.raises(InputError, match="as in 'fine-tune:"):
        FineTuned.fit(TEXT, "", "cpu")
