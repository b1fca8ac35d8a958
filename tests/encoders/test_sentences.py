import json

import numpy as np
import pytest
import torch

from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import RUNTIME, pickled, rebuilt, save_model

library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

TEXTS = ["a cat", "", " The Dog ", "why", "far too long a text to be read to its very end " * 3]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTED = {"prompts": {"query": "q ", "topic": "on "}, "default_prompt_name": "topic"}


def save_pipeline(tmp_path, *layers, family="bert", pooling=None, safe=True, **settings):
    (base := tmp_path / "base").mkdir()
    save_model(base, family)
    transformer = modules.Transformer(str(base), max_seq_length=10)
    pipeline = [transformer, modules.Pooling(8, **(pooling or {})), *layers]
    model = library.SentenceTransformer(modules=pipeline, device="cpu", **settings)
    model.save(str(tmp_path / "model"), create_model_card=False, safe_serialization=safe)
    return tmp_path / "model"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def assert_vectors_are_the_librarys(folder):
    expected = library.SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    encoder, vectors = fit_text_encoder(TEXTS, folder, RUNTIME)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    for copy in (rebuilt(encoder), pickled(encoder)):
        np.testing.assert_array_equal(copy.transform(TEXTS, RUNTIME), vectors)
    assert encoder.transform([], RUNTIME).shape == (0, expected.shape[1])


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_a_prompt_is_the_librarys(tmp_path, family, include_prompt):
    pooling = {"pooling_mode": MODES, "include_prompt": include_prompt}
    folder = save_pipeline(tmp_path, family=family, pooling=pooling, **PROMPTED)
    assert_vectors_are_the_librarys(folder)


@pytest.mark.parametrize("safe", [True, False])
def test_dense_layers_normalisation_and_a_cut_width_are_the_librarys(tmp_path, safe):
    torch.manual_seed(0)
    plain = modules.Dense(6, 5, bias=False, activation_function=torch.nn.Identity())
    layers = modules.Dense(8, 6), plain, modules.Normalize()
    assert_vectors_are_the_librarys(save_pipeline(tmp_path, *layers, safe=safe, truncate_dim=4))


def test_files_in_the_older_layout_give_the_librarys_vectors(tmp_path):
    folder = save_pipeline(tmp_path, family="roberta")
    flags = {f"pooling_mode_{mode}": True for mode in ("mean_tokens", "cls_token", "max_tokens")}
    (folder / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": 8, **flags})
    )
    settings = {"max_seq_length": 7, "do_lower_case": True}
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
    assert_vectors_are_the_librarys(folder)


def test_a_model_saved_with_the_mean_keeps_it(tmp_path):
    folder = save_pipeline(tmp_path, modules.Normalize(), pooling={"pooling_mode": "cls"})
    (folder / "modules.json").rename(tmp_path / "aside")
    encoder, means = fit_text_encoder(TEXTS, folder, RUNTIME)
    (tmp_path / "aside").rename(folder / "modules.json")
    assert not np.allclose(fit_text_encoder(TEXTS, folder, RUNTIME)[1], means, atol=0.1)
    np.testing.assert_array_equal(rebuilt(encoder).transform(TEXTS, RUNTIME), means)


def test_a_changed_pooling_is_noticed(tmp_path):
    folder = save_pipeline(tmp_path)
    encoder, _ = fit_text_encoder(TEXTS, folder, RUNTIME)
    edit(folder / "1_Pooling/config.json", lambda config: config.update(pooling_mode="max"))
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        rebuilt(encoder).transform(TEXTS, RUNTIME)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("modules.json", lambda listed: listed[2].update(type="own.Dense"), "own.Dense"),
        ("modules.json", lambda listed: listed[1].update(type="own.Pooling"), "own.Pooling"),
        ("2_Dense/config.json", lambda c: c.update(activation_function="own.Tanh"), "own.Tanh"),
        ("2_Dense/config.json", lambda c: c.update(use_residual=True), "use_residual"),
        ("1_Pooling/config.json", lambda c: c.update(pooling_mode="median"), "median"),
        (
            "sentence_bert_config.json",
            lambda config: config.update(model_args={"weights_only": False}),
            "model_args",
        ),
    ],
)
def test_an_unknown_class_or_setting_is_refused_by_name(tmp_path, file, change, cause):
    folder = save_pipeline(tmp_path, modules.Dense(8, 6))
    edit(folder / file, change)
    with pytest.raises(InputError, match=f"does not run sentence-transformers models .*{cause}"):
        fit_text_encoder(TEXTS, folder, RUNTIME)
