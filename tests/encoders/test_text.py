import json
import shutil
import string
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from gspen.encoders import text_pretrained, text_tfidf
from gspen.encoders.text import as_texts
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import RUNTIME, pickled, rebuilt, saved_and_restored

TEXTS = ["a cat sat", "", "the dog ate the cat !", "dogs", "why ?"]


def random_texts(count, seed):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcdefgh"), rng.integers(1, 8))) for _ in range(300)]
    return [" ".join(rng.choice(words, rng.integers(0, 9))) for _ in range(count)]


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def save_tiny_model(folder, seed):
    """A BERT that reads a letter at a time, and at most 12 of them."""
    transformers = pytest.importorskip("transformers")
    letters = string.ascii_lowercase
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=16,
    )
    model = transformers.BertModel(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return str(folder), *save_tiny_model(folder, 0)


@pytest.fixture(params=["tfidf", "pretrained"])
def fitted(request):
    name = "tfidf" if request.param == "tfidf" else request.getfixturevalue("tiny")[0]
    return fit_text_encoder(TEXTS, name, RUNTIME)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        tuple,
        np.array,
        lambda texts: np.array(texts, object)[:, None],
        lambda texts: pd.Series(texts, index=range(5, 0, -1)),
        lambda texts: pd.Series(texts, dtype="category"),
        lambda texts: pd.DataFrame({"text": texts}),
    ],
)
def test_texts_are_found_in_any_container(hold):
    assert as_texts(hold(TEXTS), "X") == TEXTS


@pytest.mark.parametrize(
    "X",
    [
        np.ones((3, 1)),
        np.ones((3, 1), object),
        [[1, 2]],
        [1.5, 2],
        sparse.csr_array(np.ones((3, 1))),
        pd.DataFrame({"a": [1, 2]}),
        pd.DataFrame({"a": ["x"], "b": ["y"]}),
        torch.ones(3, 1, requires_grad=True),
        None,
    ],
)
def test_other_input_is_not_texts(X):
    assert as_texts(X, "X") is None


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("a cat", "X is a single string"),
        ([None, "a"], r"X\[0\] is None"),
        (pd.Series(["a", None]), r"X\[1\] is (nan|None)"),
    ],
)
def test_a_bare_string_or_a_missing_text_is_an_error(X, message):
    with pytest.raises(InputError, match=message):
        as_texts(X, "X")


@pytest.mark.parametrize(("count", "least"), [(10, 1), (300, 2)])
def test_tfidf_agrees_with_scikit_learn(count, least, monkeypatch):
    monkeypatch.setattr(text_tfidf, "_CHARACTERS_PER_BLOCK", 500)
    texts, new = list(dict.fromkeys(random_texts(count, 0))), random_texts(70, 1)
    shared = {"sublinear_tf": True, "min_df": least}
    peer = make_union(
        TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), **shared),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared),
    ).fit(texts)
    encoder, matrix = fit_text_encoder(texts, None, RUNTIME)
    assert isinstance(matrix, sparse.csr_array)
    # The columns are in the order of their hashes.
    words, grams = (part.get_feature_names_out().tolist() for _, part in peer.transformer_list)
    columns = np.r_[encoder.words.find(words), len(words) + encoder.grams.find(grams)]
    assert sorted(columns) == list(range(matrix.shape[1]))
    np.testing.assert_allclose(dense(matrix)[:, columns], dense(peer.transform(texts)), atol=1e-6)
    np.testing.assert_allclose(
        dense(encoder.transform(new, RUNTIME))[:, columns], dense(peer.transform(new)), atol=1e-6
    )


def test_copies_of_texts_change_no_feature():
    texts = random_texts(60, 0)
    _, matrix = fit_text_encoder(texts, None, RUNTIME)
    _, with_copies = fit_text_encoder(texts * 4 + texts[:1] * 9, None, RUNTIME)
    np.testing.assert_array_equal(dense(with_copies[:60]), dense(matrix))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don’t GO!? 😂😂", ["don't", "go", "!", "?", "😂", "😂"]),
        ("我爱猫ok", ["我", "爱", "猫", "ok"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("Cafe\u0301 ＡＢ", ["café", "ab"]),
    ],
)
def test_tokens_keep_punctuation_emoji_and_every_script(text, tokens):
    assert text_tfidf.tokenize(text) == tokens


@pytest.mark.parametrize(
    "texts", [("我喜欢猫", "今天下雨", "猫很好"), ("ฉันรักแมว", "ฝนตก", "แมวดำ")]
)
def test_texts_without_spaces_are_alike_if_they_share_a_word(texts):
    encoder, matrix = fit_text_encoder(texts[:2], None, RUNTIME)
    related, unrelated = dense(matrix @ encoder.transform(texts[2:], RUNTIME).T)[:, 0]
    assert related > unrelated


def test_the_vocabulary_keeps_only_the_commonest_terms(monkeypatch):
    monkeypatch.setattr(text_tfidf, "_MAX_TERMS", 2)
    encoder, matrix = fit_text_encoder(["x y z", "z b y", "z"], None, RUNTIME)
    assert (sorted(encoder.words.find(["y", "z"])), matrix.shape) == ([0, 1], (3, 4))


def test_nothing_is_learned_from_empty_texts():
    with pytest.raises(InputError, match="every text is empty"):
        fit_text_encoder(["", " "], None, RUNTIME)


def test_an_encoder_survives_the_model_file_and_pickle(fitted, tmp_path):
    encoder, matrix = fitted
    restored = saved_and_restored(encoder, tmp_path / "model")
    for copy in (restored, pickled(encoder)):
        np.testing.assert_array_equal(dense(copy.transform(TEXTS, RUNTIME)), dense(matrix))


def test_threads_that_encode_a_text_each_agree_with_one_batch(fitted):
    encoder = pickled(fitted[0])
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda text: dense(encoder.transform([text], RUNTIME))[0], TEXTS * 4))
    np.testing.assert_allclose(rows, np.tile(dense(fitted[1]), (4, 1)), atol=1e-5)


@pytest.mark.parametrize("texts", [[], [""], ["\ud83d", "\0", "日本"]])
def test_no_texts_and_odd_texts_give_finite_float32(fitted, texts):
    vectors = dense(fitted[0].transform(texts, RUNTIME))
    assert (vectors.shape, vectors.dtype) == ((len(texts), fitted[1].shape[1]), np.float32)
    assert np.isfinite(vectors).all()


def test_a_pretrained_vector_is_the_mean_over_all_windows(tiny, monkeypatch):
    monkeypatch.setattr(text_pretrained, "_SUBWORDS_PER_BATCH", 30)
    folder, model, tokenizer = tiny
    windows = [["cat"], ["abcdef ghijkl", "mnopqr stuvwx", "yzabcd efghij"], [""], ["a dog sat"]]
    with torch.no_grad():
        expected = [
            model(**tokenizer(parts, return_tensors="pt"))[0].mean((0, 1)) for parts in windows
        ]
    _, vectors = fit_text_encoder([" ".join(parts) for parts in windows], folder, RUNTIME)
    np.testing.assert_allclose(vectors, torch.stack(expected), atol=1e-5)


def test_another_model_or_none_under_the_name_is_an_error_on_first_use(tiny, tmp_path):
    folder = shutil.copytree(tiny[0], tmp_path / "encoder")
    encoder, _ = fit_text_encoder(TEXTS, folder, RUNTIME)
    shutil.rmtree(folder)
    restored = rebuilt(encoder)
    with pytest.raises(InputError, match="which is missing"):
        restored.transform(TEXTS, RUNTIME)
    save_tiny_model(folder, 1)
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        restored.transform(TEXTS, RUNTIME)


def test_a_relative_folder_is_found_from_elsewhere_and_after_a_move(tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny[0], tmp_path / "old" / "encoder")
    monkeypatch.chdir(tmp_path / "old")
    encoder, matrix = fit_text_encoder(TEXTS, "encoder", RUNTIME)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(rebuilt(encoder).transform(TEXTS, RUNTIME), matrix)
    shutil.copytree(tiny[0], tmp_path / "encoder")
    shutil.rmtree(tmp_path / "old", ignore_errors=True)
    np.testing.assert_array_equal(rebuilt(encoder).transform(TEXTS, RUNTIME), matrix)


def test_a_model_that_needs_its_own_code_is_refused(tiny, tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="code of its own, which is never run"):
        fit_text_encoder(TEXTS, tmp_path, RUNTIME)


def test_a_folder_without_a_tokenizer_is_refused(tiny, tmp_path):
    tiny[1].save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot load encoder"):
        fit_text_encoder(TEXTS, tmp_path, RUNTIME)


def test_without_transformers_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install "\.\[transformers\]"'):
        fit_text_encoder(TEXTS, "some/model", RUNTIME)
