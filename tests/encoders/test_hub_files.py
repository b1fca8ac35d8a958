import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

from gspen.encoders import hub_files
from gspen.encoders.hub import TextReference
from gspen.encoders.images import Pictures
from gspen.encoders.text_choice import fit_text_encoder
from gspen.errors import InputError
from tests.encoders.tokens.pretrained_helpers import RUNTIME, Touch, pickled, rebuilt, save_model

transformers = pytest.importorskip("transformers")

TEXTS = ["a cat", "the dog"]
NAME, FIRST, SECOND = "someone/tiny", "1" * 40, "2" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a commit the latest in a hub's cache that is used offline, and gives its folder."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    root = tmp_path / "models--someone--tiny"

    def publish(commit):
        for folder in ("refs", f"snapshots/{commit}", f".no_exist/{commit}"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(commit)
        (root / ".no_exist" / commit / "modules.json").touch()
        return root / "snapshots" / commit

    return publish


def save_vision_model(folder, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=8, num_hidden_layers=1, **sizes)
    transformers.ViTModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": 0.1 * seed}))


def save_text_model(folder, seed):
    save_model(folder, "bert", seed)
    tokens = (folder / "vocab.txt").read_text().split()
    (folder / "vocab.txt").write_text("\n".join([*tokens[:5], *np.roll(tokens[5:], seed)]))


@pytest.mark.parametrize(
    ("kind", "save"), [(TextReference, save_text_model), (Pictures, save_vision_model)]
)
def test_a_saved_model_loads_its_own_commit_after_the_encoder_changes(publish, kind, save):
    save(publish(FIRST), 0)
    reference = kind.named(NAME, "cpu")
    assert reference.get_state()["commit"] == FIRST

    save(publish(SECOND), 1)
    assert not np.allclose(kind.named(NAME, "cpu").fingerprint, reference.fingerprint, atol=0.01)
    for copy in (rebuilt(reference), pickled(reference)):
        np.testing.assert_array_equal(copy.loaded().fingerprint(), reference.fingerprint)


def test_a_model_without_a_commit_loads_the_latest(publish):
    save_text_model(publish(FIRST), 0)
    encoder, vectors = fit_text_encoder(TEXTS, NAME, RUNTIME)
    unpinned = rebuilt(encoder, commit=None)
    for copy in (unpinned, pickled(unpinned)):
        np.testing.assert_array_equal(copy.transform(TEXTS, RUNTIME), vectors)


def test_a_commit_that_is_gone_or_is_none_is_named(publish):
    save_text_model(folder := publish(FIRST), 0)
    encoder, _ = fit_text_encoder(TEXTS, NAME, RUNTIME)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match=f"at commit {FIRST}"):
        rebuilt(encoder).transform(TEXTS, RUNTIME)
    with pytest.raises(ValueError, match="commit is 'main'"):
        rebuilt(encoder, commit="main")


def test_offline_a_pooling_that_cannot_be_looked_up_is_warned_of(publish):
    save_text_model(folder := publish(FIRST), 0)
    shutil.rmtree(folder.parents[1] / ".no_exist")
    with pytest.warns(UserWarning, match="is read without modules.json"):
        fit_text_encoder(TEXTS, NAME, RUNTIME)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_mirrors_plain_404_means_that_there_is_no_such_file(publish, monkeypatch):
    def download(*_, **__):
        answer = OSError()
        answer.response = SimpleNamespace(status_code=404)
        raise LocalEntryNotFoundError("not found") from answer

    publish(FIRST)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert hub_files.Repository(NAME, FIRST).file("other.json") is None


@pytest.mark.parametrize(
    "setting",
    [
        {"attn_implementation": "someone/kernel"},
        {"attn_implementation": {"": "someone/kernel"}},
        {"_attn_implementation_internal": "someone/kernel"},
        {"experts_implementation": "sonicmoe"},
        {"text_config": {"attn_implementation": "flash_attention_2"}},
        {"quantization_config": {"quant_method": "eetq"}},
        {"trust_remote_code": True},
    ],
)
def test_a_config_that_calls_for_code_is_refused(publish, setting):
    save_text_model(folder := publish(FIRST), 0)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | setting))
    for source in (NAME, folder):
        with pytest.raises(InputError, match=r"code .* is never run"):
            fit_text_encoder(TEXTS, source, RUNTIME)


@pytest.mark.parametrize(
    "tokenizer_class", ["BertTokenizer", "AutoProcessor", "AutoImageProcessor"]
)
def test_code_beside_a_known_model_is_never_imported(tmp_path, tokenizer_class, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    save_text_model(tmp_path, 0)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    classes = dict.fromkeys(("AutoModel", "AutoProcessor", "AutoImageProcessor"), "own.Own")
    for name in ("config.json", "tokenizer_config.json", "preprocessor_config.json"):
        path = tmp_path / name
        settings = json.loads(path.read_text()) if path.exists() else {}
        settings |= {"auto_map": classes, "tokenizer_class": tokenizer_class}
        path.write_text(json.dumps(settings))
    if tokenizer_class == "BertTokenizer":
        assert fit_text_encoder(TEXTS, tmp_path, RUNTIME)[1].shape == (2, 8)
    else:
        with pytest.raises(InputError, match="cannot load encoder"):
            fit_text_encoder(TEXTS, tmp_path, RUNTIME)
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_read_but_not_run(tmp_path):
    model, _ = save_model(tmp_path, "bert")
    _, expected = fit_text_encoder(TEXTS, tmp_path, RUNTIME)
    (tmp_path / "model.safetensors").rename(tmp_path / "unused")
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    np.testing.assert_array_equal(fit_text_encoder(TEXTS, tmp_path, RUNTIME)[1], expected)

    torch.save({"weight": Touch(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot load encoder"):
        fit_text_encoder(TEXTS, tmp_path, RUNTIME)
    assert not (tmp_path / "ran").exists()


def test_an_adapter_is_not_followed_to_another_model(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.utils.is_peft_available", lambda: True)
    save_text_model(tmp_path, 0)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="PEFT adapter"):
        fit_text_encoder(TEXTS, tmp_path, RUNTIME)


def test_a_version_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_files, "_SAFE_VERSIONS", ["torch>=99"])
    with pytest.raises(InputError, match="needs torch>=99, since older versions"):
        fit_text_encoder(TEXTS, tmp_path, RUNTIME)
